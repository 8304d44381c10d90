//! Waiting for other ranks: first by spinning, then by yielding the core, then by sleeping.
//!
//! A rank that waits for more than a moment also does what others may need of it. It buffers
//! messages, drives the deadlock detector, and says where it is when the job is ending.

use super::{
    Call, Context, Peer, Tag,
    deadlock::Item,
    notices,
    report::{Asking, end_job, join_report},
};
use std::{
    hint, thread,
    time::{Duration, Instant},
};

/// Polls before a rank starts to yield its core: some tens of microseconds.
const SPINS: u32 = 2000;
/// When a wait is announced to the detector. A blocked send is announced soon, since a correct
/// program may be waiting for it to be buffered.
const OVERDUE: Duration = Duration::from_millis(500);
const SEND_OVERDUE: Duration = Duration::from_millis(1);
/// After this long a rank sleeps between polls, for at most 1/256 of what it has waited, so that
/// waking late costs little even through many rounds.
const FIRST_SLEEP: Duration = Duration::from_millis(50);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Looking for notices takes MPI longer the more messages it holds, so many are buffered in a row.
const BUFFERED_IN_A_ROW: usize = 1024;

/// What ends a wait.
#[derive(Clone, Copy)]
pub enum Awaited {
    From(&'static Peer, Item),
    /// Work by ranks that are known to be in the same call.
    Progress,
}

impl Context {
    #[inline]
    pub fn wait<R>(
        &'static self,
        call: &Call,
        awaited: Awaited,
        mut poll: impl FnMut() -> Option<R>,
    ) -> R {
        notices::clear_now_and_then(self);
        for _ in 0..if self.node.is_crowded { 1 } else { SPINS } {
            if let Some(result) = poll() {
                return result;
            }
            hint::spin_loop();
        }
        let mut result = None;
        self.wait_long(call, awaited, &mut || {
            result = poll();
            result.is_some()
        });
        result.expect("the wait ended with a result")
    }

    #[inline]
    pub fn wait_until(&'static self, call: &Call, mut is_done: impl FnMut() -> bool) {
        self.wait(call, Awaited::Progress, || is_done().then_some(()));
    }

    #[cold]
    fn wait_long(&'static self, call: &Call, awaited: Awaited, is_done: &mut dyn FnMut() -> bool) {
        let start = Instant::now();
        let mut overdue = OVERDUE;
        if let Awaited::From(peer, item) = awaited {
            notices::begin_wait(self, peer, item);
            overdue = if matches!(item, Item::Receipt(_)) { SEND_OVERDUE } else { OVERDUE };
        }
        for round in 1u64.. {
            thread::yield_now();
            if is_done() {
                break;
            }
            // Calling MPI can cost another yield, so most rounds only look.
            if round % 8 != 0 {
                continue;
            }
            // This also moves the user's own pending messages along.
            let had_work = Self::running().fold(false, |had, context| had | context.serve(call));
            let waited = start.elapsed();
            notices::send_due(waited > overdue);
            if let Some(limit) = self.settings.time_limit.filter(|limit| waited > *limit) {
                let reason = format!("waited longer than PROCMESH_TIMEOUT, {limit:?}, in {call}");
                end_job(&reason, Asking::Everyone(None));
            }
            // Data that is on its way may need our polls, but a peer that is late does not.
            if waited > FIRST_SLEEP && !had_work && matches!(awaited, Awaited::From(..)) {
                thread::sleep(LONGEST_SLEEP.min(waited / 256));
            }
        }
        notices::end_wait();
        Self::running().for_each(|context| context.messages.end_wait());
    }

    /// Does what other ranks have asked of us, and tells whether that was anything.
    fn serve(&'static self, call: &Call) -> bool {
        if self.network.try_receive(None, Tag::Stop).is_some() {
            join_report(call);
        }
        let buffered = (0..BUFFERED_IN_A_ROW).take_while(|_| self.buffer_what_fits(0)).count();
        notices::read_all(self, call) || buffered > 0
    }

    /// Receives the notices and messages that are still on their way, which MPI requires before it
    /// ends. Collective, once all ranks have ended.
    pub(super) fn drain(&'static self) {
        let discard_until = |is_done: &mut dyn FnMut() -> bool| {
            while !is_done() {
                self.network.try_receive(None, Tag::Notice);
                self.buffer_what_fits(0);
                thread::yield_now();
            }
        };
        discard_until(&mut || self.notices.are_all_received());
        let mut all_have_sent = self.network.start_barrier();
        discard_until(&mut || all_have_sent.is_done() && !self.buffer_what_fits(0));
    }
}
