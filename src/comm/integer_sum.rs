//! The sum of many integers in 128 bits, at about the speed of one that wraps.

use super::integers::Integer;
use crate::sys::memory::vectorized;
use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use std::hint::black_box;

/// The halves of so many words cannot overflow a word.
const MOST_WORDS: usize = 1 << 16;
/// The largest block of values that is added at once: four vectors of AVX2.
const BLOCK_BYTES: usize = 128;

pub trait SumInLanes: Integer {
    /// Each run has at least `BYTES`.
    fn sum_in_blocks<const BYTES: usize>(runs: &[&[Self]]) -> i128;

    /// The runs hold at most half of [`MOST_WORDS`] values together.
    #[inline]
    fn sum(runs: &[&[Self]]) -> i128 {
        vectorized(
            #[inline(always)]
            || match runs.iter().map(|run| size_of_val(*run)).min() {
                Some(BLOCK_BYTES..) => Self::sum_in_blocks::<BLOCK_BYTES>(runs),
                Some(32..) => Self::sum_in_blocks::<32>(runs),
                Some(8..) => Self::sum_in_blocks::<8>(runs),
                _ => runs.iter().copied().flatten().map(|value| value.widen()).sum(),
            },
        )
    }
}

/// `$word` is the unsigned type, of at least 32 bits, in which values are added.
macro_rules! sums {
    ($($type:ty: $unsigned:ty, $word:ty;)*) => {$(
        impl SumInLanes for $type {
            /// Vectors have no wide carry. So we keep a sum of words that wraps, and the sum of their
            /// upper halves, from which that of the lower halves follows. Narrow values are read
            /// several to a word, since widening each would take longer than adding it.
            #[inline(always)]
            fn sum_in_blocks<const BYTES: usize>(runs: &[&[Self]]) -> i128 {
                const WORD: usize = size_of::<$word>();
                const HALF: u32 = <$word>::BITS / 2;
                const PER_WORD: usize = WORD / size_of::<$type>();
                const EVEN_BYTES: $word = 0x00ff_00ff;
                // Flipping its sign bit makes a value its distance from the least one.
                const SIGN_BITS: $word =
                    <$word>::MAX / <$unsigned>::MAX as $word * (<$type>::MIN as $unsigned as $word);
                if Self::BITS == 64 && Self::MIN != 0 && let Some(sum) = modest_sum::<BYTES, _>(runs) {
                    return sum;
                }
                // There are lanes for the largest block.
                let [mut wrapped, mut upper] = [[0 as $word; BLOCK_BYTES / WORD]; 2];
                let bytes = for_each_block::<BYTES, _>(runs, #[inline(always)] |block| {
                    for (lane, &bytes) in block.as_chunks().0.iter().enumerate() {
                        let mut word = <$word>::from_ne_bytes(bytes) ^ SIGN_BITS;
                        if PER_WORD == 4 {
                            word = (word & EVEN_BYTES) + (word >> 8 & EVEN_BYTES);
                        }
                        wrapped[lane] = wrapped[lane].wrapping_add(word);
                        upper[lane] += word >> HALF;
                    }
                });
                let words = bytes / WORD;
                assert!(words <= MOST_WORDS);
                // Seen from the loop above, these steps would make the compiler choose narrower vectors.
                let total = |lanes: [$word; BLOCK_BYTES / WORD]| lanes.into_iter().fold(0, <$word>::wrapping_add);
                let [wrapped, upper] = black_box([wrapped, upper]).map(total);
                let lower = wrapped.wrapping_sub(upper << HALF) as i128;
                let upper = (upper as i128) << if PER_WORD == 1 { HALF } else { 0 };
                upper + lower + (words * PER_WORD) as i128 * Self::MIN as i128
            }
        }
    )*};
}

sums! {
    i8: u8, u32; i16: u16, u32; i32: u32, u32; i64: u64, u64; isize: usize, usize;
    u8: u8, u32; u16: u16, u32; u32: u32, u32; u64: u64, u64; usize: usize, usize;
}

/// The sum of values of type `i64`, in half the steps, unless the sum of a lane ever gets past ±2⁶¹.
/// From within that range, no value can wrap a sum around and back into it.
#[inline(always)]
fn modest_sum<const BYTES: usize, T: Pod>(runs: &[&[T]]) -> Option<i128> {
    const START: i64 = 1 << 61;
    let (mut sums, mut bits_seen) = ([START; BLOCK_BYTES / 8], [0; BLOCK_BYTES / 8]);
    for_each_block::<BYTES, _>(
        runs,
        #[inline(always)]
        |block| {
            for (lane, &bytes) in block.as_chunks().0.iter().enumerate() {
                sums[lane] = sums[lane].wrapping_add(i64::from_ne_bytes(bytes));
                bits_seen[lane] |= sums[lane];
            }
        },
    );
    let (sums, bits_seen) = black_box((sums, bits_seen));
    let is_modest = (0..2 * START).contains(&bits_seen.iter().fold(0, |all, bits| all | bits));
    is_modest.then(|| sums[..BYTES / 8].iter().map(|sum| i128::from(sum - START)).sum())
}

/// Visits runs of at least `BYTES` in blocks of that size, and tells how many bytes that was. The
/// last block of a run is filled up with zeros.
#[inline(always)]
fn for_each_block<const BYTES: usize, T: Pod>(
    runs: &[&[T]],
    mut visit: impl FnMut(&[u8; BYTES]),
) -> usize {
    let (masks, mut bytes) = (const { &[[0; BYTES], [u8::MAX; BYTES]] }.as_flattened(), 0);
    for &run in runs {
        let run: &[u8] = cast_slice(run);
        let (whole, rest) = run.as_chunks::<BYTES>();
        for block in whole {
            // This keeps the compiler from making vectors across blocks, in place of within each.
            black_box(());
            visit(block);
        }
        if !rest.is_empty() {
            // Masking the bytes before the rest is much faster than copying the rest.
            let (last, mask) = (&run[run.len() - BYTES..], &masks[rest.len()..][..BYTES]);
            let mut block = [0; BYTES];
            for at in (0..BYTES).step_by(8) {
                let word = |bytes: &[u8]| pod_read_unaligned::<u64>(&bytes[at..at + 8]);
                block[at..at + 8].copy_from_slice(&(word(last) & word(mask)).to_ne_bytes());
            }
            visit(&block);
        }
        bytes += run.len().next_multiple_of(BYTES);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::{MOST_WORDS, SumInLanes};

    fn check<T: SumInLanes>(edges: [T; 2], mut random: impl FnMut() -> T) {
        for len in [0, 1, 14, 33, 100, 400, MOST_WORDS / 2] {
            let mixed = (0..len).map(|_| random()).collect();
            for values in [vec![edges[0]; len], vec![edges[1]; len], mixed] {
                let (first, second) = values.split_at(len / 3);
                let expected: i128 = values.iter().map(|value| value.widen()).sum();
                assert_eq!(T::sum(&[first, second]), expected);
            }
        }
    }

    #[test]
    fn sums_equal_the_plain_loop() {
        let mut random = fastrand::Rng::with_seed(1);
        macro_rules! each {
            ($($type:ident)*) => { $(check([$type::MIN, $type::MAX], || random.$type(..));)* };
        }
        each!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
    }

    #[test]
    fn sums_are_exact_on_both_sides_of_the_modest_range() {
        let mut random = fastrand::Rng::with_seed(2);
        for shift in 0..16 {
            let edges = [-1 << 61, (1 << 61) - 1].map(|edge: i64| edge >> shift);
            check(edges, || random.i64(..) >> shift);
        }
    }
}
