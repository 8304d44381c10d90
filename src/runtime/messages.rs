//! Users' messages between two ranks, on a private communicator.
//!
//! A message's tag stands for a [`Label`]: its communicator and its element type, which the sender
//! spells out the first time that it uses them. So the data needs no header, and is checked in full.
//!
//! A large send waits for its receiver, as in MPI. So that no program depends on how large is
//! large, a rank that is itself waiting takes messages into memory: a few freely, and more once the
//! deadlock detector shows that their senders cannot go on otherwise.

use super::{Call, Context, Element, Peer, Tag, deadlock::Item, waiting::Awaited};
use crate::{
    error::Result,
    sys::{
        memory::{Buffer, Pool, zeroed_vec},
        mpi::{Address, Communicator, Mode, Request, Requests, environment},
    },
};
use bytemuck::{bytes_of, bytes_of_mut, pod_read_unaligned};
use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    ffi::c_int,
    rc::Rc,
};

/// The tags below this stand for labels. The oldest is given a new meaning when all are in use.
const LABELS: usize = 32;
/// A tag's new meaning: the tag, the communicator, and the element's size and name.
const DEFINITION: c_int = LABELS as c_int;
/// The tag and the length of a long message, whose chunks follow as [`Tag::Body`].
const LONG: c_int = DEFINITION + 1;
/// A sender that sees chunks go knows not to sleep.
const CHUNK_BYTES: usize = 4 << 20;
/// What a waiting rank buffers without proof that it must.
const FREE_BYTES: usize = 4 << 20;
/// About what keeping a message costs beyond its data.
const OVERHEAD: usize = 64;

/// A communicator: its team, and its number within that.
pub type CommId = (u64, u64);

#[derive(PartialEq)]
pub struct Label {
    comm: CommId,
    pub element_size: usize,
    pub element_name: Cow<'static, str>,
}

impl Label {
    #[inline]
    pub fn is_of(&self, element: Element) -> bool {
        self.element_size == element.size && self.element_name == element.name
    }
}

/// The next message from a peer on a communicator.
#[derive(Clone)]
pub struct Arrival {
    pub label: Rc<Label>,
    pub bytes: usize,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Still with MPI, under this tag.
    Short(c_int),
    Long,
    Buffered,
}

/// What has passed between us and one peer.
#[derive(Default)]
struct Correspondent {
    sent: u64,
    taken: u64,
    our_labels: Vec<Label>,
    definitions_sent: usize,
    their_labels: Vec<Rc<Label>>,
    /// Its oldest message that MPI still holds, once we have seen it.
    next: Option<Arrival>,
}

type Buffered = VecDeque<(Rc<Label>, Vec<u8>)>;

pub struct Messages {
    comm: Communicator,
    correspondents: RefCell<BTreeMap<usize, Correspondent>>,
    /// The communicators that can still receive, and the newest number of each team.
    open: RefCell<(BTreeSet<CommId>, BTreeMap<u64, u64>)>,
    has_ended: Cell<bool>,
    /// By communicator and sender.
    buffered: RefCell<BTreeMap<(CommId, usize), Buffered>>,
    buffered_bytes: Cell<usize>,
    /// The length and the sender of each long message whose chunks we have not asked for.
    long_ones: RefCell<BTreeSet<(usize, usize)>>,
    /// Senders, and the numbers of their messages that hold up a circle.
    needed: RefCell<Vec<(usize, u64)>>,
    /// What this wait has been shown to need, doubled so that few proofs are called for.
    allowance: Cell<usize>,
    /// The memory of the last buffered message. New pages would cost more than the copy.
    spare: Cell<Vec<u8>>,
}

impl Messages {
    pub(super) fn new(comm: Communicator) -> Self {
        Self {
            comm,
            correspondents: RefCell::default(),
            open: RefCell::default(),
            has_ended: Cell::new(false),
            buffered: RefCell::default(),
            buffered_bytes: Cell::new(0),
            long_ones: RefCell::default(),
            needed: RefCell::default(),
            allowance: Cell::new(0),
            spare: Cell::default(),
        }
    }

    #[inline]
    fn with<R>(&self, peer: &Peer, work: impl FnOnce(&mut Correspondent) -> R) -> R {
        work(self.correspondents.borrow_mut().entry(peer.rank).or_default())
    }

    pub(super) fn sent_to(&self, peer: &Peer) -> u64 {
        self.with(peer, |state| state.sent)
    }

    pub(super) fn taken_from(&self, peer: &Peer) -> u64 {
        self.with(peer, |state| state.taken)
    }

    pub(super) fn open(&self, comm: CommId) {
        let (open, newest) = &mut *self.open.borrow_mut();
        open.insert(comm);
        newest.insert(comm.0, comm.1);
    }

    /// Discards the communicator's messages, now and when more come.
    pub(super) fn close(&self, comm: CommId) {
        self.open.borrow_mut().0.remove(&comm);
        self.buffered.borrow_mut().retain(|(id, _), messages| {
            if *id == comm {
                let bytes: usize = messages.iter().map(|(_, data)| data.len() + OVERHEAD).sum();
                self.buffered_bytes.set(self.buffered_bytes.get() - bytes);
            }
            *id != comm
        });
    }

    pub(super) fn close_all(&self) {
        self.has_ended.set(true);
    }

    /// A message can also come before we have finished making its communicator.
    fn is_closed(&self, comm: CommId) -> bool {
        let (open, newest) = &*self.open.borrow();
        let was_made = newest.get(&comm.0).is_some_and(|&newest| comm.1 <= newest);
        self.has_ended.get() || (was_made && !open.contains(&comm))
    }

    pub(super) fn must_buffer(&self, from: &Peer, message: u64) {
        self.needed.borrow_mut().push((from.rank, message));
    }

    pub(super) fn end_wait(&self) {
        self.allowance.set(0);
    }

    /// Sends the meaning of a tag if the peer lacks it. Returns the tag, and the message's number.
    #[inline]
    fn label(&self, to: &Peer, label: Label, requests: &mut Requests) -> (c_int, u64) {
        self.with(to, |state| {
            let known = state.our_labels.iter().position(|known| *known == label);
            let tag = known.unwrap_or_else(|| {
                let tag = state.definitions_sent % LABELS;
                let words = [tag as u64, label.comm.0, label.comm.1, label.element_size as u64];
                let text = [bytes_of(&words), label.element_name.as_bytes()].concat();
                requests.push(self.start(to, DEFINITION, &text));
                state.definitions_sent += 1;
                put(&mut state.our_labels, tag, label);
                tag
            });
            state.sent += 1;
            (tag as c_int, state.sent)
        })
    }

    fn start(&self, to: &Peer, tag: c_int, data: &[u8]) -> Request {
        let copy = Buffer::holding(Pool::Sends, data, data.len());
        Request::with_buffer(Mode::Send, copy, Address { comm: &self.comm, rank: to.rank, tag })
    }

    /// The peer's oldest message that MPI still holds, on any communicator.
    #[inline]
    fn peek(&self, from: &Peer) -> Option<Arrival> {
        self.with(from, |state| {
            while state.next.is_none() {
                let envelope = self.comm.probe(Some(from.rank), None)?;
                let (mut tag, mut bytes, mut place) =
                    (envelope.tag as usize, envelope.bytes, Place::Short(envelope.tag));
                if envelope.tag == DEFINITION {
                    let (tag, label) = parse_definition(&self.comm.receive_vec(envelope));
                    put(&mut state.their_labels, tag, Rc::new(label));
                    continue;
                } else if envelope.tag == LONG {
                    let mut words = [0usize; 2];
                    self.comm.receive(from.rank, LONG, bytes_of_mut(&mut words));
                    ([tag, bytes], place) = (words, Place::Long);
                    self.long_ones.borrow_mut().insert((bytes, from.rank));
                }
                state.next = Some(Arrival { label: state.their_labels[tag].clone(), bytes, place });
            }
            state.next.clone()
        })
    }
}

/// Sets an entry of a list that grows by one at a time.
fn put<T>(list: &mut Vec<T>, index: usize, value: T) {
    match list.get_mut(index) {
        Some(entry) => *entry = value,
        None => list.push(value),
    }
}

fn parse_definition(text: &[u8]) -> (usize, Label) {
    let (words, name) = text.split_at(size_of::<[u64; 4]>());
    let [tag, team, number, size]: [u64; 4] = pod_read_unaligned(words);
    let element_name = String::from_utf8_lossy(name).into_owned().into();
    (tag as usize, Label { comm: (team, number), element_size: size as usize, element_name })
}

impl Context {
    fn message_chunk(&self) -> usize {
        CHUNK_BYTES.min(self.chunk_limit())
    }

    /// Sends `data`, and runs `meanwhile` before it waits for that to end.
    #[inline]
    pub fn send_message<R>(
        &'static self,
        call: &Call,
        (comm, element): (CommId, Element),
        data: &[u8],
        to: &'static Peer,
        meanwhile: impl FnOnce() -> R,
    ) -> R {
        let messages = &self.messages;
        Requests::scope(|requests| {
            let label =
                Label { comm, element_size: element.size, element_name: element.name.into() };
            let (tag, number) = messages.label(to, label, requests);
            if data.len() <= self.message_chunk() {
                requests.send(data, Address { comm: &messages.comm, rank: to.rank, tag });
            } else {
                requests.push(messages.start(to, LONG, bytes_of(&[tag as usize, data.len()])));
                let body = self.network.address(to, Tag::Body);
                data.chunks(self.message_chunk()).for_each(|chunk| requests.send(chunk, body));
            }
            let result = meanwhile();
            while !requests.is_empty() {
                self.wait(call, Awaited::From(to, Item::Receipt(number)), || {
                    // Ranks that all send first, to one or two neighbours, need not wait for proof.
                    requests.finish_oldest().map(drop).or_else(|| {
                        self.buffer_what_fits(2 * (data.len() + OVERHEAD));
                        None
                    })
                });
            }
            result
        })
    }

    /// Waits for the peer's next message on `comm`. Its earlier ones on others are buffered.
    #[inline]
    pub fn next_message(
        &'static self,
        call: &Call,
        comm: CommId,
        from: &'static Peer,
    ) -> Result<Arrival> {
        let messages = &self.messages;
        let buffered = || {
            let all = messages.buffered.borrow();
            let (label, data) = all.get(&(comm, from.rank))?.front()?;
            Some(Arrival { label: label.clone(), bytes: data.len(), place: Place::Buffered })
        };
        loop {
            if let Some(arrival) = buffered() {
                return Ok(arrival);
            }
            let taken = messages.taken_from(from);
            // The wait itself may buffer the message.
            let arrival = self.wait(call, Awaited::From(from, Item::Message(taken + 1)), || {
                if messages.taken_from(from) > taken {
                    Some(None)
                } else {
                    messages.peek(from).map(Some)
                }
            });
            match arrival {
                Some(arrival) if arrival.label.comm == comm => return Ok(arrival),
                Some(other) => self.buffer_message(from, &other)?,
                None => {}
            }
        }
    }

    /// Receives a message that [`next_message`](Self::next_message) found.
    #[inline]
    pub fn receive_message(&self, from: &Peer, arrival: &Arrival, into: &mut [u8]) {
        let messages = &self.messages;
        match arrival.place {
            Place::Short(tag) => messages.comm.receive(from.rank, tag, into),
            Place::Long => into
                .chunks_mut(self.message_chunk())
                .for_each(|chunk| self.network.receive(from, Tag::Body, chunk)),
            Place::Buffered => {
                let (mut all, key) =
                    (messages.buffered.borrow_mut(), (arrival.label.comm, from.rank));
                let queue = all.get_mut(&key).expect("a buffered message");
                let (_, data) = queue.pop_front().expect("a buffered message");
                if queue.is_empty() {
                    all.remove(&key);
                }
                into.copy_from_slice(&data);
                messages.buffered_bytes.set(messages.buffered_bytes.get() - data.len() - OVERHEAD);
                return messages.spare.set(data);
            }
        }
        self.count_as_taken(from, arrival);
    }

    #[inline]
    fn count_as_taken(&self, from: &Peer, arrival: &Arrival) {
        if arrival.place == Place::Long {
            self.messages.long_ones.borrow_mut().remove(&(arrival.bytes, from.rank));
        }
        self.messages.with(from, |state| (state.next, state.taken) = (None, state.taken + 1));
    }

    /// Takes a message from MPI into memory, which releases its sender.
    pub fn buffer_message(&self, from: &Peer, arrival: &Arrival) -> Result<()> {
        let messages = &self.messages;
        if arrival.place == Place::Buffered {
            return Ok(());
        } else if arrival.place == Place::Long && messages.is_closed(arrival.label.comm) {
            let mut chunk = zeroed_vec(self.message_chunk())?;
            for _ in 0..arrival.bytes.div_ceil(chunk.len()) {
                self.network.receive(from, Tag::Body, &mut chunk);
            }
            self.count_as_taken(from, arrival);
            return Ok(());
        }
        let mut data = messages.spare.take();
        if (arrival.bytes..=2 * arrival.bytes).contains(&data.capacity()) {
            data.resize(arrival.bytes, 0);
        } else {
            drop(data);
            data = zeroed_vec(arrival.bytes)?;
        }
        self.receive_message(from, arrival, &mut data);
        if !messages.is_closed(arrival.label.comm) {
            messages.buffered_bytes.set(messages.buffered_bytes.get() + data.len() + OVERHEAD);
            let mut all = messages.buffered.borrow_mut();
            let queue = all.entry((arrival.label.comm, from.rank)).or_default();
            queue.push_back((arrival.label.clone(), data));
        }
        Ok(())
    }

    /// Buffers a message that is needed, or that fits what we may hold and `extra` bytes more.
    /// Tells whether there was one.
    pub(super) fn buffer_what_fits(&self, extra: usize) -> bool {
        let messages = &self.messages;
        let next_of =
            |rank| Some(self.peers.by_rank(rank)).and_then(|p| Some((p, messages.peek(p)?)));

        let mut needed = messages.needed.borrow_mut();
        needed.retain(|&(rank, number)| messages.taken_from(self.peers.by_rank(rank)) < number);
        if let Some((from, arrival)) = needed.iter().find_map(|&(rank, _)| next_of(rank)) {
            if let Err(error) = self.buffer_message(from, &arrival) {
                let sender = from.world_rank;
                environment::abort(&format!(
                    "must buffer a message that rank {sender} is blocked in sending, but {error}"
                ));
            }
            messages.allowance.set(2 * messages.buffered_bytes.get());
            return true;
        }

        let limit = FREE_BYTES.max(messages.allowance.get()) + extra;
        let any_sender = messages.comm.probe(None, None).map(|envelope| envelope.rank);
        let shortest_long = messages.long_ones.borrow().first().map(|&(_, rank)| rank);
        any_sender.into_iter().chain(shortest_long).filter_map(next_of).any(|(from, arrival)| {
            let fits = messages.buffered_bytes.get() + arrival.bytes <= limit;
            (fits || messages.is_closed(arrival.label.comm))
                && self.buffer_message(from, &arrival).is_ok()
        })
    }
}
