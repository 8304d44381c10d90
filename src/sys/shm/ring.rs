//! Space in a fixed buffer, given back in the order in which it was taken.

use std::{collections::VecDeque, ops::Range};

pub struct Ring<T> {
    capacity: usize,
    most_entries: usize,
    live: VecDeque<(Range<usize>, T)>,
}

impl<T> Ring<T> {
    pub fn new(capacity: usize, most_entries: usize) -> Self {
        Self { capacity, most_entries, live: VecDeque::with_capacity(most_entries) }
    }

    /// Free space for `bytes`, in whole cache lines. It is taken by [`push`](Self::push).
    pub fn place(&self, bytes: usize) -> Option<Range<usize>> {
        let len = bytes.max(1).next_multiple_of(64);
        assert!(len <= self.capacity);
        let (Some((oldest, _)), Some((newest, _))) = (self.live.front(), self.live.back()) else {
            return Some(0..len);
        };
        let start = match newest.end > oldest.start {
            _ if self.live.len() == self.most_entries => return None,
            true if newest.end + len <= self.capacity => newest.end,
            true if len <= oldest.start => 0,
            false if newest.end + len <= oldest.start => newest.end,
            _ => return None,
        };
        Some(start..start + len)
    }

    pub fn push(&mut self, place: Range<usize>, value: T) {
        self.live.push_back((place, value));
    }

    /// Frees the oldest entry if `is_done` says so.
    pub fn pop_oldest_if(
        &mut self,
        is_done: impl FnOnce(&mut T) -> bool,
    ) -> Option<(Range<usize>, T)> {
        is_done(&mut self.live.front_mut()?.1).then(|| self.live.pop_front())?
    }

    pub fn pop_newest(&mut self) -> Option<T> {
        self.live.pop_back().map(|(_, value)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }
}
