//! A 64-bit hash that is the same on every rank and in every run.

use std::hash::{Hash, Hasher};

/// Inlined, the digest of a constant is found at compile time.
#[inline(always)]
pub fn digest(value: &impl Hash) -> u64 {
    let mut hasher = Digest(0x243f_6a88_85a3_08d3);
    value.hash(&mut hasher);
    hasher.finish()
}

struct Digest(u64);

impl Hasher for Digest {
    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }

    /// Each step is a bijection, so inputs that differ in one word never collide.
    #[inline]
    fn write_u64(&mut self, word: u64) {
        let mixed = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
        self.0 = mixed ^ (mixed >> 29);
    }

    #[inline]
    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<8>();
        words.iter().for_each(|word| self.write_u64(u64::from_le_bytes(*word)));
        if !rest.is_empty() {
            self.write_u64(rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)));
        }
    }
}
