//! Waiting for other ranks: first by spinning, then by yielding the core, then by sleeping.
//!
//! A rank that waits for more than a moment also does what others may need of it. It buffers
//! messages, drives the deadlock detector, and says where it is when the job is ending.

use super::{
    Call, Context, Peer, Tag,
    deadlock::{Item, Verdict},
    notices, profile,
    report::{Asking, end_job, join_report},
};
use std::{
    hint, thread,
    time::{Duration, Instant},
};

/// Polls before a rank starts to yield its core: some tens of microseconds.
const SPINS: u32 = 2000;
const LONGEST_SPIN: Duration = Duration::from_millis(1);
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
pub enum Awaited<'a> {
    From(&'static Peer, Item),
    /// A message from any of these world ranks. The wait must end when any message is seen or taken, and
    /// when [`notices::verdict`] says that they have all ended.
    FromAny(&'a [usize]),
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
        if !profile::is_on() {
            return self.poll_until(call, awaited, poll);
        }
        let mut result = None;
        let mut is_done = || {
            result = poll();
            result.is_some()
        };
        self.wait_profiled(call, awaited, &mut is_done);
        result.expect("the wait ended with a result")
    }

    #[cold]
    fn wait_profiled(
        &'static self,
        call: &Call,
        awaited: Awaited,
        is_done: &mut dyn FnMut() -> bool,
    ) {
        profile::time_wait(awaited, is_done, &|is_done| {
            self.poll_until(call, awaited, || is_done().then_some(()))
        });
    }

    #[inline]
    fn poll_until<R>(
        &'static self,
        call: &Call,
        awaited: Awaited,
        mut poll: impl FnMut() -> Option<R>,
    ) -> R {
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
        while start.elapsed() < self.extra_spin.get() {
            if is_done() {
                return;
            }
            hint::spin_loop();
        }
        let mut senders = [].iter().copied();
        match awaited {
            Awaited::From(peer, item) => notices::begin_wait(self, peer, item),
            Awaited::FromAny(all) => {
                notices::begin_wait_for_any(self);
                senders = all.iter().copied();
            }
            Awaited::Progress => {}
        }
        let is_sending = matches!(awaited, Awaited::From(_, Item::Receipt(_)));
        let overdue = if is_sending { SEND_OVERDUE } else { OVERDUE };
        for round in 1u64.. {
            self.yield_core();
            if is_done() {
                break;
            }
            // Calling MPI can cost another yield, so most rounds only look.
            if round % 8 != 0 {
                continue;
            }
            if let Some(verdict) = notices::verdict() {
                end_hopeless_wait(call, awaited, verdict);
            }
            // This also moves the user's own pending messages along.
            let had_work = Self::running().fold(false, |had, context| had | context.serve(call));
            let waited = start.elapsed();
            if let Awaited::FromAny(members) = awaited
                && notices::widen(self, &mut senders)
            {
                self.uncover(members);
            }
            notices::send_due(waited > overdue);
            if let Some(limit) = self.settings.time_limit.filter(|limit| waited > *limit) {
                let reason = format!("waited longer than PROCMESH_TIMEOUT, {limit:?}, in {call}");
                end_job(&reason, Asking::Everyone(None));
            }
            // Data that is on its way may need our polls, but a peer that is late does not.
            if waited > FIRST_SLEEP && !had_work && !matches!(awaited, Awaited::Progress) {
                thread::sleep(LONGEST_SLEEP.min(waited / 256));
            }
        }
        notices::end_wait();
        Self::running().for_each(|context| context.messages.end_wait());
    }

    /// A busy thread on our core keeps it for a whole time slice, and ranks that wait for us then
    /// lose theirs too. So after a slow yield, waits spin for longer. They spin for only a part of
    /// that time, or two jobs that share a core would drive each other to ever longer spins.
    fn yield_core(&self) {
        let before = Instant::now();
        thread::yield_now();
        if !self.node.is_crowded {
            self.extra_spin.set(LONGEST_SPIN.min(before.elapsed() / 4));
        }
    }

    /// Does what other ranks have asked of us, and tells whether that was anything.
    fn serve(&'static self, call: &Call) -> bool {
        if self.network.try_receive(None, Tag::Stop).is_some() {
            join_report(call);
        }
        let buffered = (0..BUFFERED_IN_A_ROW).take_while(|_| self.buffer_what_fits(0)).count();
        notices::read_all(self) || buffered > 0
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

fn end_hopeless_wait(call: &Call, awaited: Awaited, verdict: Verdict) -> ! {
    let peer = if let Awaited::From(peer, _) = awaited { Some(peer) } else { None };
    let other = peer.map_or("any rank".into(), |peer| format!("rank {}", peer.world_rank));
    let reason = match verdict {
        Verdict::PeerHasEnded => {
            format!("waits in {call} for {other}, which has ended (it is at the end of program)")
        }
        Verdict::Deadlock => format!(
            "deadlock: ranks wait for each other in a circle; this one waits for {other} in {call}"
        ),
    };
    end_job(&reason, Asking::Everyone(peer))
}
