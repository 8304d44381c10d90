//! Where the time goes: `PROCMESH_PROFILE` and `PROCMESH_TRACE`.
//!
//! Each public call holds a [`Span`], which is the one hook. While both variables are unset, that
//! costs a look at one flag. [`recorder`] keeps what a rank has done, [`collect`] brings it to the
//! first rank at the end, and [`table`] and [`timeline`] write it out.

mod collect;
mod recorder;
mod table;
mod timeline;

use super::{deadlock::Item, waiting::Awaited};
use recorder::Recorder;
use std::{
    cell::{Cell, RefCell},
    mem::ManuallyDrop,
    time::Instant,
};

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    /// MPI may be finalized in an exit handler, so this has no destructor.
    static RECORDER: ManuallyDrop<RefCell<Option<Recorder>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

#[inline]
pub fn is_on() -> bool {
    IS_ON.get()
}

#[cold]
fn record<R>(work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    RECORDER.with(|recorder| recorder.borrow_mut().as_mut().map(work))
}

/// One call, until it is dropped. The calls that it is made of count as part of it.
#[must_use]
pub struct Span {
    is_recorded: bool,
}

impl Span {
    /// `place` names the communicator or the mesh.
    #[inline]
    pub fn new<'a>(operation: &'static str, place: impl FnOnce() -> &'a str, bytes: usize) -> Self {
        let begin = || record(|recorder| recorder.begin(operation, place(), bytes));
        Self { is_recorded: is_on() && begin() == Some(true) }
    }

    /// For bytes that were not known at the start.
    #[inline]
    pub fn add_bytes(&self, bytes: usize) {
        if self.is_recorded {
            add_bytes(bytes);
        }
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if self.is_recorded {
            record(Recorder::pause);
        }
    }
}

/// Adds bytes to whichever call this is part of.
#[inline]
pub fn add_bytes(bytes: usize) {
    if is_on() {
        record(|recorder| recorder.add_bytes(bytes));
    }
}

/// Runs a user's code in the middle of a call. Its time is not the call's, and its calls are its own.
#[inline]
pub fn outside<R>(work: impl FnOnce() -> R) -> R {
    let paused = if is_on() { record(Recorder::pause).flatten() } else { None };
    let result = work();
    if let Some(row) = paused {
        record(|recorder| recorder.resume(row));
    }
    result
}

/// Has `wait` poll, and counts the time until its last poll as waiting, if a peer was due.
#[cold]
pub(super) fn time_wait(
    awaited: Awaited,
    is_done: &mut dyn FnMut() -> bool,
    wait: &dyn Fn(&mut dyn FnMut() -> bool),
) {
    if is_done() {
        return;
    }
    let (start, mut last_poll) = (Instant::now(), Instant::now());
    wait(&mut || {
        last_poll = Instant::now();
        is_done()
    });
    let waited = last_poll - start;
    record(|recorder| match awaited {
        Awaited::From(peer, Item::Receipt(_)) => {
            recorder.wait_for_receiver(peer.world_rank, waited)
        }
        Awaited::From(peer, _) => recorder.wait(Some(peer.world_rank), waited),
        Awaited::FromAny(_) => recorder.wait(None, waited),
        Awaited::Progress => {}
    });
}

/// Names the rank that a wait for any sender turned out to be for.
#[inline]
pub(super) fn waited_for(world_rank: usize) {
    if is_on() {
        record(|recorder| recorder.blame(world_rank));
    }
}
