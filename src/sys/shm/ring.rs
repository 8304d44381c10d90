//! Space in a fixed range, given back in the order in which it was taken.

use std::{collections::VecDeque, ops::Range};

/// Space is given out in whole cache lines.
pub const LINE: usize = 64;

pub struct Ring<T> {
    space: Range<usize>,
    /// Several entries in a row may have one place, which is free once all are gone.
    live: VecDeque<(Range<usize>, T)>,
}

impl<T> Ring<T> {
    pub fn new(space: Range<usize>, usual_entries: usize) -> Self {
        Self { space, live: VecDeque::with_capacity(usual_entries) }
    }

    /// Free space for `bytes`. It is taken by [`push`](Self::push).
    #[inline]
    pub fn place(&self, bytes: usize) -> Option<Range<usize>> {
        let (len, Range { start, end }) = (bytes.max(1).next_multiple_of(LINE), self.space.clone());
        assert!(start + len <= end);
        let (Some((oldest, _)), Some((newest, _))) = (self.live.front(), self.live.back()) else {
            return Some(start..start + len);
        };
        let has_wrapped = newest.end <= oldest.start;
        let first = match has_wrapped {
            false if newest.end + len <= end => newest.end,
            false if start + len <= oldest.start => start,
            true if newest.end + len <= oldest.start => newest.end,
            _ => return None,
        };
        Some(first..first + len)
    }

    #[inline]
    pub fn push(&mut self, place: Range<usize>, value: T) {
        self.live.push_back((place, value));
    }

    /// Whether another entry would have to allocate.
    #[inline]
    pub fn is_at_capacity(&self) -> bool {
        self.live.len() == self.live.capacity()
    }

    /// Frees the oldest entries for as long as `is_done` says so.
    pub fn free_while(&mut self, is_done: impl Fn(&T) -> bool) {
        while self.live.front().is_some_and(|(_, value)| is_done(value)) {
            self.live.pop_front();
        }
    }

    pub fn pop_newest(&mut self) {
        self.live.pop_back();
    }
}
