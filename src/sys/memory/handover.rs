//! Writing bytes that another core will read.
//!
//! An ordinary store must first take its line from the core that read it last. Between cores that
//! share a cache, that is cheap. Between others, it is about three times faster to stream the bytes
//! to memory. A virtual machine hides which is the case, and moves its cores, so now and then we
//! time both ways. That never changes what is written.

use super::{
    Buffer, Memory, Pool,
    kernel::{LONG_RUN, copy_in_runs},
};
use std::{
    cell::Cell,
    ops::Range,
    sync::atomic::{Ordering::SeqCst, fence},
    time::{Duration, Instant},
};

/// Less goes through the cache, whose latency is lower.
const LEAST_STREAMED: usize = 2 << 10;
/// Less cannot be timed.
const LEAST_TIMED: usize = 8 << 10;
/// More would only make the slower way cost more.
const MOST_TIMED: usize = 64 << 10;
const CHUNKS_PER_TRIAL: u32 = 64;
/// Shorter runs are put together in a buffer first, since partly written lines are slow both ways.
const SHORTEST_DIRECT_RUN: usize = 512;
/// A chunk this small is put together in the first-level cache, from which `memcpy` is fastest.
const SMALL_CHUNK: usize = 24 << 10;
/// Chunks this large belong to long transfers, in which `memcpy` falls behind wherever our loops do.
const LARGE_CHUNK: usize = 128 << 10;
/// No core reads from memory much faster than this.
const READ_BYTES_PER_NANOSECOND: usize = 50;
/// Enough for any chunk of a node's queues.
const SCRATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Handover {
    /// For our own loops, and for `memcpy`. On some processors the latter writes whole lines without
    /// taking them first, so it may be fast where they are not.
    choices: [Choice; 2],
    /// Where a chunk is packed first. It is kept here, since a trial may fall on a chunk of any size.
    scratch: Cell<Option<Buffer>>,
}

/// Whether one way to copy should give way to streaming.
#[derive(Default)]
struct Choice {
    streams: Cell<bool>,
    /// Whether the last trial spoke against `streams`. It takes two, since one may be interrupted.
    is_in_doubt: Cell<bool>,
    until_trial: Cell<u32>,
}

/// How a chunk is to be written.
#[derive(Clone, Copy)]
pub struct Packing {
    /// How many bytes are copied at a time.
    pub run_bytes: usize,
    /// Streaming saves the writer time at the reader's cost. So a writer with time to spare streams only
    /// where even `memcpy` is slow.
    pub has_time_to_spare: bool,
}

impl Handover {
    /// Has `pack` fill `place`.
    #[inline]
    pub fn write(&self, place: &mut [u8], how: Packing, pack: impl FnOnce(Memory)) {
        let Packing { run_bytes, has_time_to_spare } = how;
        if place.len() < LEAST_STREAMED {
            return pack(Memory::writing(place));
        }
        // A writer with time to spare always arranges for `memcpy`, and so follows the trials of that.
        let wants_memcpy = place.len() <= SMALL_CHUNK || has_time_to_spare;
        let is_direct = run_bytes >= if wants_memcpy { LONG_RUN } else { SHORTEST_DIRECT_RUN };
        let written_run = if is_direct { run_bytes } else { place.len() };
        let by_memcpy = written_run >= LONG_RUN && (place.len() < LARGE_CHUNK || has_time_to_spare);
        let choice = &self.choices[usize::from(by_memcpy)];
        let is_trial = place.len() >= LEAST_TIMED && choice.is_trial_due();
        if is_direct && !is_trial {
            return pack(Memory::writing(place).bypassing_cache(choice.streams.get()));
        }
        let kept = self.scratch.take().filter(|scratch| scratch.len() >= place.len());
        let mut scratch =
            kept.unwrap_or_else(|| Buffer::new(Pool::Sends, place.len().max(SCRATCH_BYTES)));
        let packed = &mut scratch[..place.len()];
        pack(Memory::writing(packed));
        let timed = if is_trial { place.len().min(MOST_TIMED) } else { 0 };
        if is_trial {
            let run_bytes = if by_memcpy { written_run } else { LONG_RUN / 2 };
            choice.try_both_ways(&packed[..timed], &mut place[..timed], run_bytes);
        }
        if timed < place.len() {
            copy_in_runs(&packed[timed..], &mut place[timed..], packed.len(), choice.streams.get());
        }
        self.scratch.set(Some(scratch));
    }
}

impl Choice {
    /// Counts a chunk.
    #[inline]
    fn is_trial_due(&self) -> bool {
        self.until_trial.replace(self.until_trial.get().saturating_sub(1)) == 0
    }

    #[cold]
    fn try_both_ways(&self, packed: &[u8], place: &mut [u8], run_bytes: usize) {
        let half = (packed.len() / 2).next_multiple_of(64);
        let mut time = |part: Range<usize>, run_bytes, streams| {
            let start = Instant::now();
            copy_in_runs(&packed[part.clone()], &mut place[part], run_bytes, streams);
            // The clock does not wait for stores that are still in the processor's queue.
            fence(SeqCst);
            start.elapsed()
        };
        let streamed = time(0..half, half, true);
        let cached = time(half..packed.len(), run_bytes, false);

        // Streamed bytes cost their reader a fetch from memory as well.
        let fetch = Duration::from_nanos((half / READ_BYTES_PER_NANOSECOND) as u64);
        let disagrees = (cached > streamed + fetch) != self.streams.get();
        let was_in_doubt = self.is_in_doubt.get();
        self.streams.set(self.streams.get() ^ (disagrees && was_in_doubt));
        self.is_in_doubt.set(disagrees && !was_in_doubt);
        self.until_trial.set(if self.is_in_doubt.get() { 0 } else { CHUNKS_PER_TRIAL });
    }
}
