//! The deadlock detector at work, with its notices as MPI messages.

use super::{
    Context, Peer, Tag,
    deadlock::{Detector, Item, Notice, Verdict},
    peers::Counter,
};
use crate::sys::mpi::{Mode, Request, Requests};
use bytemuck::{bytes_of, pod_read_unaligned};
use std::{
    cell::{Cell, RefCell},
    mem::ManuallyDrop,
    ptr,
    time::{Duration, Instant},
};

/// A rank that is always the late one never waits long, but notices for it must not pile up. So it
/// reads them this often, and looks at the clock once in this many waits.
const CLEARING_INTERVAL: Duration = Duration::from_millis(20);
const WAITS_PER_LOOK: u64 = 32;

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

/// The notices of one context.
pub struct Notices {
    sent: RefCell<Requests<'static>>,
    waits: Counter,
    last_cleared: Cell<Instant>,
}

impl Notices {
    pub fn new() -> Self {
        Self {
            sent: RefCell::default(),
            waits: Counter::default(),
            last_cleared: Instant::now().into(),
        }
    }

    pub fn are_all_received(&self) -> bool {
        self.sent.borrow_mut().are_done()
    }
}

pub fn begin_wait(context: &'static Context, peer: &'static Peer, item: Item) {
    with_detector(|detector| detector.begin_wait(context.me(), Contact(context, peer), item));
}

pub fn begin_wait_for_any(context: &'static Context) {
    with_detector(|detector| detector.begin_wait_for_any(context.me()));
}

/// Lets a wait for a message from any rank turn to the next of its `senders`, which are world ranks.
/// Tells whether it has just come to their end.
pub fn widen(context: &'static Context, senders: &mut impl Iterator<Item = usize>) -> bool {
    let next_message = |peer| Item::Message(context.messages.taken_from(peer) + 1);
    // What this rank sends to itself can end the wait only if it is already on its way.
    let is_to_be_asked = |peer: &&'static Peer| {
        let has_sent = || !owes(Contact(context, peer), next_message(peer));
        (peer.world_rank != context.me() || has_sent()) && !context.has_message_from(peer)
    };
    let mut next = || senders.map(|sender| context.peer(sender)).find(is_to_be_asked);
    with_detector(|detector| {
        detector.widen(|| next().map(|peer| (Contact(context, peer), next_message(peer))))
    })
}

/// Why this rank's wait can never end, once that is proved.
pub fn verdict() -> Option<Verdict> {
    with_detector(|detector| detector.verdict())
}

pub fn end_wait() {
    with_detector(Detector::end_wait);
}

/// Tells ranks that wait for this one, from now on, that it has ended.
pub fn end_program() {
    with_detector(Detector::end_program);
}

/// Sends the notices that are due.
pub fn send_due(is_overdue: bool) {
    with_detector(|detector| detector.step(is_overdue, owes, send));
}

/// Reads all notices that have come, and tells whether there were any.
pub fn read_all(context: &'static Context) -> bool {
    let mut has_read = false;
    while read_one(context) {
        has_read = true;
    }
    has_read
}

/// Between two waits no notice can end the job. The detector keeps those that still matter.
#[inline]
pub fn clear_now_and_then(context: &'static Context) {
    #[cold]
    fn clear(context: &'static Context) {
        if context.notices.last_cleared.get().elapsed() > CLEARING_INTERVAL {
            read_all(context);
            send_due(false);
            context.notices.last_cleared.set(Instant::now());
        }
    }
    if context.notices.waits.next().is_multiple_of(WAITS_PER_LOOK) {
        clear(context);
    }
}

/// Gives the detector a notice, if one has come, and notes any message that must be buffered.
fn read_one(context: &'static Context) -> bool {
    let Some((rank, bytes)) = context.network.try_receive(None, Tag::Notice) else { return false };
    let (peer, notice) = (context.peers.by_rank(rank), Notice::decode(pod_read_unaligned(&bytes)));
    let needed = with_detector(|detector| detector.receive(Contact(context, peer), notice, send));
    if let Some(message) = needed {
        context.messages.must_buffer(peer, message);
    }
    true
}

fn owes(Contact(context, peer): Contact, item: Item) -> bool {
    match item {
        Item::Header(number) => peer.headers_sent.get() < number,
        Item::Message(number) => context.messages.sent_to(peer) < number,
        Item::Receipt(number) => context.messages.taken_from(peer) < number,
    }
}

fn send(Contact(context, peer): Contact, notice: Notice) {
    let mut sent = context.notices.sent.borrow_mut();
    // Asking frees the buffers of those that have gone.
    sent.are_done();
    // It counts as sent only once it is received, so that none is left over at the end.
    let address = context.network.address(peer, Tag::Notice);
    sent.push(Request::with_copy(Mode::SynchronousSend, bytes_of(&notice.encode()), address));
}
