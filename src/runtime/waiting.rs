//! Waiting for other ranks: first by spinning, then by yielding the core, then by sleeping.
//!
//! A rank that waits for more than a moment also does what others may need of it. It buffers
//! messages, drives the deadlock detector, and says where it is when the job is ending.

use super::{
    Call, Context, Peer, Tag,
    deadlock::{Detector, Item, Notice, Verdict},
    report::{Asking, end_job, join_report},
};
use crate::sys::mpi::Mode;
use bytemuck::{bytes_of, pod_read_unaligned};
use std::{
    cell::RefCell,
    hint,
    mem::ManuallyDrop,
    ptr, thread,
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

/// A rank that is always the late one never waits long, but notices for it must not pile up. So it
/// reads them this often, and looks at the clock once in this many waits.
const CLEARING_INTERVAL: Duration = Duration::from_millis(20);
const WAITS_PER_LOOK: u64 = 32;
/// Looking for notices takes MPI longer the more messages it holds, so many are buffered in a row.
const BUFFERED_IN_A_ROW: usize = 1024;

/// What ends a wait.
#[derive(Clone, Copy)]
pub enum Awaited {
    From(&'static Peer, Item),
    /// Work by ranks that are known to be in the same call.
    Progress,
}

/// A peer within one of our contexts. A circle may pass through several.
#[derive(Clone, Copy)]
struct Contact(&'static Context, &'static Peer);

impl PartialEq for Contact {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.1, other.1)
    }
}

thread_local! {
    /// MPI may be finalized in an exit handler, so this has no destructor.
    static DETECTOR: ManuallyDrop<RefCell<Detector<Contact>>> =
        const { ManuallyDrop::new(RefCell::new(Detector::new())) };
}

fn with_detector<R>(work: impl FnOnce(&mut Detector<Contact>) -> R) -> R {
    DETECTOR.with(|detector| work(&mut detector.borrow_mut()))
}

/// Tells ranks that wait for this one, from now on, that it has ended.
pub(super) fn end_program() {
    with_detector(Detector::end_program);
}

impl Context {
    #[inline]
    pub fn wait<R>(
        &'static self,
        call: &Call,
        awaited: Awaited,
        mut poll: impl FnMut() -> Option<R>,
    ) -> R {
        if self.waits.next().is_multiple_of(WAITS_PER_LOOK) {
            self.clear_old_notices();
        }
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
            with_detector(|detector| detector.begin_wait(self.me(), Contact(self, peer), item));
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
            with_detector(|detector| detector.step(waited > overdue, owes, send_notice));
            if let Some(limit) = self.settings.time_limit.filter(|limit| waited > *limit) {
                let reason = format!("waited longer than PROCMESH_TIMEOUT, {limit:?}, in {call}");
                end_job(&reason, Asking::Everyone(None));
            }
            // Data that is on its way may need our polls, but a peer that is late does not.
            if waited > FIRST_SLEEP && !had_work && matches!(awaited, Awaited::From(..)) {
                thread::sleep(LONGEST_SLEEP.min(waited / 256));
            }
        }
        with_detector(Detector::end_wait);
        Self::running().for_each(|context| context.messages.end_wait());
    }

    /// Does what other ranks have asked of us, and tells whether that was anything.
    fn serve(&'static self, call: &Call) -> bool {
        if self.network.try_receive(None, Tag::Stop).is_some() {
            join_report(call);
        }
        let buffered = (0..BUFFERED_IN_A_ROW).take_while(|_| self.buffer_what_fits(0)).count();
        let mut had_work = buffered > 0;
        while let Some((peer, verdict)) = self.read_notice() {
            had_work = true;
            let other = peer.world_rank;
            let reason = match verdict {
                None | Some(Verdict::Buffer(_)) => continue,
                Some(Verdict::PeerHasEnded) => format!(
                    "waits in {call} for rank {other}, which has ended (it is at the end of program)"
                ),
                Some(Verdict::Deadlock) => format!(
                    "deadlock: ranks wait for each other in a circle; \
                     this one waits for rank {other} in {call}"
                ),
            };
            end_job(&reason, Asking::Everyone(Some(peer)));
        }
        had_work
    }

    /// Gives the detector a notice, if one has come, and notes any message that must be buffered.
    fn read_notice(&'static self) -> Option<(&'static Peer, Option<Verdict>)> {
        let (rank, bytes) = self.network.try_receive(None, Tag::Notice)?;
        let (peer, notice) = (self.peers.by_rank(rank), Notice::decode(pod_read_unaligned(&bytes)));
        let verdict = with_detector(|d| d.receive(Contact(self, peer), notice, send_notice));
        if let Some(Verdict::Buffer(message)) = verdict {
            self.messages.must_buffer(peer, message);
        }
        Some((peer, verdict))
    }

    /// Between two waits no notice can end the job. The detector keeps those that still matter.
    #[cold]
    fn clear_old_notices(&'static self) {
        if self.notices_cleared.get().elapsed() < CLEARING_INTERVAL {
            return;
        }
        while self.read_notice().is_some() {}
        with_detector(|detector| detector.step(false, owes, send_notice));
        self.notices_cleared.set(Instant::now());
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
        discard_until(&mut || self.sent_notices.borrow_mut().are_done());
        let mut all_have_sent = self.network.start_barrier();
        discard_until(&mut || all_have_sent.is_done() && !self.buffer_what_fits(0));
    }
}

fn owes(Contact(context, peer): Contact, item: Item) -> bool {
    match item {
        Item::Header(number) => peer.headers_sent.get() < number,
        Item::Message(number) => context.messages.sent_to(peer) < number,
        Item::Receipt(number) => context.messages.taken_from(peer) < number,
    }
}

fn send_notice(Contact(context, peer): Contact, notice: Notice) {
    let mut sent = context.sent_notices.borrow_mut();
    // Asking frees the buffers of those that have gone.
    sent.are_done();
    // It counts as sent only once it is received, so that none is left over at the end.
    let words = notice.encode();
    sent.push(context.network.start(Mode::SynchronousSend, peer, Tag::Notice, bytes_of(&words)));
}
