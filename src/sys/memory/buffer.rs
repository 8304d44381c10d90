//! Byte buffers that are used again, so that a repeated call allocates nothing.

use std::{
    cell::RefCell,
    mem::{self, ManuallyDrop},
    ops::{Deref, DerefMut, Range},
};

const SMALLEST: usize = 256;
const BY_FOURS_BELOW: usize = 64 << 10;
/// Buffers start on a cache line, since a copy between misaligned addresses can be much slower.
const LINE: usize = 64;

/// Sends and receives finish in no fixed order, so each has its own pool. The number of buffers
/// that a call takes from a pool is then the same every time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    Sends,
    Receives,
}

/// For each pool, the idle buffers by the logarithm of their size.
type Idle = [[Vec<Box<[u8]>>; usize::BITS as usize]; 2];

thread_local! {
    /// MPI may be finalized in an exit handler, so this has no destructor.
    static IDLE: ManuallyDrop<RefCell<Idle>> = const {
        ManuallyDrop::new(RefCell::new([const { [const { Vec::new() }; _] }; _]))
    };
}

/// Bytes with unspecified values, which go back to their pool on drop.
pub struct Buffer {
    memory: Box<[u8]>,
    used: Range<usize>,
    pool: Pool,
}

impl Buffer {
    /// For sizes that the crate bounds, not for a user's.
    #[inline]
    pub fn new(pool: Pool, len: usize) -> Self {
        let capacity = capacity_for(len);
        let idle =
            IDLE.with(|idle| idle.borrow_mut()[pool as usize][capacity.ilog2() as usize].pop());
        let memory: Box<[u8]> = idle.unwrap_or_else(|| bytemuck::zeroed_slice_box(capacity + LINE));
        let start = memory.as_ptr().addr().wrapping_neg() % LINE;
        Self { memory, used: start..start + len, pool }
    }

    /// A copy of `bytes` that can grow to `capacity`.
    #[inline]
    pub fn holding(pool: Pool, bytes: &[u8], capacity: usize) -> Self {
        let mut buffer = Self::new(pool, capacity);
        buffer.keep(0..0);
        buffer.append(bytes);
        buffer
    }

    /// Narrows the buffer to a part of what it holds.
    #[inline]
    pub fn keep(&mut self, part: Range<usize>) {
        assert!(part.start <= part.end && part.end <= self.used.len());
        self.used = self.used.start + part.start..self.used.start + part.end;
    }

    /// There must be room.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        let old_len = self.used.len();
        self.used.end += bytes.len();
        self[old_len..].copy_from_slice(bytes);
    }
}

/// Each size has its own idle buffers, and adds to them whenever a call needs more than any before.
/// The fewer sizes there are, the sooner that ends, so small ones go up by fours.
#[inline]
fn capacity_for(len: usize) -> usize {
    let power = len.max(SMALLEST).next_power_of_two();
    if power < BY_FOURS_BELOW { power << (power.ilog2() % 2) } else { power }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.memory[self.used.clone()]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.used.clone()]
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        let (class, memory) = (self.memory.len().ilog2(), mem::take(&mut self.memory));
        IDLE.with(|idle| idle.borrow_mut()[self.pool as usize][class as usize].push(memory));
    }
}
