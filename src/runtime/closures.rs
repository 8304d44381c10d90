//! Running a user's closure in the middle of a collective call.

use super::{
    Call, Team, panics, profile,
    report::{Asking, end_job},
};
use crate::error::Error;
use std::{
    any::Any,
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

thread_local! {
    static OPEN_OVERLAPS: Cell<u32> = const { Cell::new(0) };
}

/// Whether this rank is inside [`overlapped`].
pub(super) fn is_overlapping() -> bool {
    OPEN_OVERLAPS.get() > 0
}

/// Runs `work` while something is `under_way` that cannot be taken back. A panic ends the job.
pub fn overlapped<R>(under_way: &str, work: impl FnOnce() -> R) -> R {
    OPEN_OVERLAPS.set(OPEN_OVERLAPS.get() + 1);
    let work = || profile::outside(work);
    let result = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let reason = panics::describe(&*payload);
        end_job(&format!("{reason} (it panicked while {under_way} was under way)"), Asking::Nobody)
    });
    OPEN_OVERLAPS.set(OPEN_OVERLAPS.get() - 1);
    result
}

impl Team {
    /// Runs `work`, after which the members must agree on `call`. If it panics, that is done here,
    /// and then the panic goes on. So all are in step even if the caller catches it.
    #[inline]
    pub fn refusing_on_panic<R>(&self, call: &Call, work: impl FnOnce() -> R) -> R {
        panic::catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|payload| self.refuse_and_resume(call, payload))
    }

    /// Fails `call` on all members for a panic that was caught, and lets the panic go on.
    #[cold]
    pub fn refuse_and_resume(&self, call: &Call, payload: Box<dyn Any + Send>) -> ! {
        let reason = anyhow::anyhow!("a closure panicked: {}", panics::message(&*payload));
        self.refuse(call, Error::Closure(reason));
        panic::resume_unwind(payload)
    }
}
