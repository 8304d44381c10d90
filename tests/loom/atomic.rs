//! Loom's atomic in place of the standard one, with a way to weaken one place that uses it.

pub use std::sync::atomic::Ordering;
use std::{cell::Cell, panic::Location};

/// A line of source with a release store or an acquire load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Site {
    pub file_name: &'static str,
    pub line: u32,
}

thread_local! {
    /// Loom runs all threads of a model on the thread of its test, so tests do not share this.
    pub static WEAKENED: Cell<Option<Site>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct AtomicU64(loom::sync::atomic::AtomicU64);

impl AtomicU64 {
    #[track_caller]
    pub fn load(&self, order: Ordering) -> u64 {
        self.0.load(unless_weakened(order))
    }

    #[track_caller]
    pub fn store(&self, value: u64, order: Ordering) {
        self.0.store(value, unless_weakened(order));
    }
}

#[track_caller]
fn unless_weakened(order: Ordering) -> Ordering {
    let caller = Location::caller();
    let is_here =
        |site: Site| caller.line() == site.line && caller.file().ends_with(site.file_name);
    if WEAKENED.get().is_some_and(is_here) { Ordering::Relaxed } else { order }
}
