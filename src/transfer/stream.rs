//! The pieces for one peer, as a row of chunks of bounded size.
//!
//! Small pieces share a chunk and large ones are cut into slabs. The cuts depend on shapes alone,
//! so the sender and the receiver make the same ones.

use crate::sys::memory::{Cells, End, Memory, StridedCopy};

#[derive(Clone, Copy)]
pub struct Cutting {
    pub chunk_bytes: usize,
    /// A piece this large shares its chunks with no other.
    pub alone_bytes: usize,
}

pub struct Stream {
    pub batches: Vec<Batch>,
}

/// One chunk of several pieces, or the chunks of one piece.
pub struct Batch {
    copies: Vec<StridedCopy>,
    /// Of the pieces before the last.
    leading_bytes: usize,
    /// Where the piece lies in our array, if there is only one.
    pub only: Option<Cells>,
}

#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub batch: usize,
    pub slab: usize,
}

impl Stream {
    pub fn new(
        pieces: impl Iterator<Item = (Option<Cells>, Option<Cells>)>,
        cutting: Cutting,
        bypass_cache: bool,
    ) -> Self {
        let mut batches: Vec<Batch> = Vec::new();
        let mut filled = None;
        for (from, to) in pieces {
            let cells = from.as_ref().or(to.as_ref());
            let bytes = cells.map_or(0, Cells::bytes);
            let is_small = bytes < cutting.alone_bytes.min(cutting.chunk_bytes);
            let start = filled
                .filter(|filled| is_small && filled + bytes <= cutting.chunk_bytes)
                .unwrap_or(0);
            let [from, to] =
                [&from, &to].map(|cells| cells.as_ref().map_or(End::Packed(start), End::Array));
            let copy = StridedCopy::new(from, to, cutting.chunk_bytes, bypass_cache);
            match batches.last_mut().filter(|_| start > 0) {
                Some(batch) => {
                    batch.copies.push(copy);
                    (batch.leading_bytes, batch.only) = (start, None);
                }
                None => batches.push(Batch {
                    copies: vec![copy],
                    leading_bytes: 0,
                    only: cells.cloned(),
                }),
            }
            filled = is_small.then_some(start + bytes);
        }
        Self { batches }
    }

    #[inline]
    pub fn is_over(&self, at: Cursor) -> bool {
        at.batch == self.batches.len()
    }

    /// The chunk after `at`, unless that was the last.
    #[inline]
    pub fn next(&self, at: Cursor) -> Option<Cursor> {
        if at.slab + 1 < self.batches[at.batch].copies[0].slabs() {
            return Some(Cursor { slab: at.slab + 1, ..at });
        }
        (at.batch + 1 < self.batches.len()).then_some(Cursor { batch: at.batch + 1, slab: 0 })
    }

    #[inline]
    pub fn bytes(&self, at: Cursor) -> usize {
        let batch = &self.batches[at.batch];
        batch.leading_bytes + batch.copies[batch.copies.len() - 1].bytes(at.slab)
    }

    /// The bytes at a time that the chunk's first piece is copied in.
    #[inline]
    pub fn run_bytes(&self, at: Cursor) -> usize {
        self.batches[at.batch].copies[0].run_bytes()
    }

    #[inline]
    pub fn copy(&self, at: Cursor, from: Memory, to: Memory) {
        self.batches[at.batch].copies.iter().for_each(|copy| copy.run(at.slab, from, to));
    }

    /// Copies one chunk, unless the stream is over.
    #[inline]
    pub fn copy_next(&self, at: &mut Cursor, from: Memory, to: Memory) -> bool {
        if self.is_over(*at) {
            return false;
        }
        self.copy(*at, from, to);
        *at = self.next(*at).unwrap_or(Cursor { batch: self.batches.len(), slab: 0 });
        true
    }
}
