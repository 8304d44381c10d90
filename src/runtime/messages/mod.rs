//! Users' messages between two ranks, on a private communicator.
//!
//! This module keeps track of what has passed between us and each peer, for [`send_and_receive`].
//! [`signatures`] says what the tags mean, and [`buffering`] when a message goes to the [`inbox`]
//! before its receive. [`any_sender`] finds one from no given rank.

mod any_sender;
mod buffering;
mod inbox;
mod send_and_receive;
mod signatures;

use super::{Peer, peers::Counter};
use crate::sys::{
    memory::{Buffer, Pool},
    mpi::{Address, Communicator, Mode, Request, Requests},
};
use buffering::Needs;
use bytemuck::pod_read_unaligned;
use inbox::Inbox;
use signatures::{OurSignatures, SIGNATURE_TAGS, Signature, TheirSignatures};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    ffi::c_int,
    rc::Rc,
};

/// Gives a tag a new meaning.
const DEFINITION: c_int = SIGNATURE_TAGS;
/// Announces the tag and the length of a long message, whose chunks follow as [`Tag::Body`].
const LONG: c_int = DEFINITION + 1;
/// A sender that sees chunks go knows not to sleep.
const CHUNK_BYTES: usize = 4 << 20;

/// A communicator: its team, and its number within that.
pub type CommId = (u64, u64);

/// The next message from a peer on a communicator.
#[derive(Clone)]
pub struct Arrival {
    pub signature: Rc<Signature>,
    pub bytes: usize,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Still with MPI, under this tag.
    Short(c_int),
    /// Still with MPI, in chunks.
    Long,
    /// In the buffer of a receive that was posted for it.
    Posted,
    /// In the inbox.
    Buffered,
}

/// What has passed between us and one peer.
#[derive(Default)]
struct Correspondent {
    sent: u64,
    /// How many of its messages we have taken from MPI, to receive, buffer or discard them.
    taken: u64,
    our_signatures: OurSignatures,
    their_signatures: TheirSignatures,
    /// Its oldest message that we have not taken, once we have seen it.
    next: Option<Arrival>,
    /// A receive for its next message, and then that message.
    posted: Option<Request>,
}

pub struct Messages {
    comm: Communicator,
    /// By rank. Each is made on first use.
    correspondents: RefCell<Vec<Option<Box<Correspondent>>>>,
    /// The length and the sender of each message that a probe no longer finds: a long one whose
    /// announcement we have read, or a posted one that there was no memory to buffer.
    past_probing: RefCell<BTreeSet<(usize, usize)>>,
    /// How often a message has been seen or taken, from any peer.
    news: Counter,
    /// The world rank whose message was the last to be received from any.
    latest_sender: Cell<usize>,
    inbox: RefCell<Inbox>,
    needs: Needs,
}

impl Messages {
    pub(super) fn new(comm: Communicator) -> Self {
        Self {
            correspondents: RefCell::new((0..comm.size).map(|_| None).collect()),
            comm,
            past_probing: RefCell::default(),
            news: Counter::default(),
            latest_sender: Cell::new(0),
            inbox: RefCell::default(),
            needs: Needs::default(),
        }
    }

    #[inline]
    fn with<R>(&self, peer: &Peer, work: impl FnOnce(&mut Correspondent) -> R) -> R {
        work(self.correspondents.borrow_mut()[peer.rank].get_or_insert_default())
    }

    pub(super) fn sent_to(&self, peer: &Peer) -> u64 {
        self.with(peer, |state| state.sent)
    }

    #[inline]
    pub(super) fn taken_from(&self, peer: &Peer) -> u64 {
        self.with(peer, |state| state.taken)
    }

    pub(super) fn open(&self, comm: CommId) {
        self.inbox.borrow_mut().open(comm);
    }

    /// Discards the communicator's messages, now and when more come.
    pub(super) fn close(&self, comm: CommId) {
        self.inbox.borrow_mut().close(comm);
    }

    pub(super) fn close_all(&self) {
        self.inbox.borrow_mut().close_all();
    }

    #[inline]
    fn address(&self, peer: &Peer, tag: c_int) -> Address<'_> {
        Address { comm: &self.comm, rank: peer.rank, tag }
    }

    fn send_copy(&self, to: &Peer, tag: c_int, data: &[u8]) -> Request {
        Request::with_copy(Mode::Send, data, self.address(to, tag))
    }

    /// Sends the meaning of a tag if the peer lacks it. Returns the tag, and the message's number.
    #[inline]
    fn begin_message(
        &self,
        to: &Peer,
        signature: Signature,
        requests: &mut Requests,
    ) -> (c_int, u64) {
        self.with(to, |state| {
            let define = |text: &[u8]| requests.push(self.send_copy(to, DEFINITION, text));
            state.sent += 1;
            (state.our_signatures.tag_of(signature, define), state.sent)
        })
    }

    /// The peer's oldest message that we have not taken, on any communicator.
    #[inline]
    fn peek(&self, from: &Peer) -> Option<Arrival> {
        self.with(from, |state| {
            if state.next.is_none() {
                state.next = self.find_next(from, state);
            }
            state.next.clone()
        })
    }

    /// Has MPI receive the peer's next message, whichever it is. The caller must wait for that.
    #[inline]
    fn post_receive(&self, from: &Peer) {
        self.with(from, |state| {
            if state.next.is_none() {
                // Unused pages cost no memory.
                let room = Buffer::new(Pool::Receives, CHUNK_BYTES);
                state.posted = Some(Request::with_any_tag(room, &self.comm, from.rank));
            }
        });
    }

    /// Asks MPI for the peer's next message, and reads the definitions that come before it.
    #[inline]
    fn find_next(&self, from: &Peer, state: &mut Correspondent) -> Option<Arrival> {
        loop {
            let (tag, bytes) = match &mut state.posted {
                Some(request) => request.finish_message()?,
                None => {
                    self.comm.probe(Some(from.rank), None).map(|found| (found.tag, found.bytes))?
                }
            };
            let mut receive = || match state.posted.take() {
                Some(mut request) => request.take_buffer().expect("a message that has come"),
                None => {
                    let mut data = Buffer::new(Pool::Receives, bytes);
                    self.comm.receive(from.rank, tag, &mut data);
                    data
                }
            };
            let (tag, bytes, place) = match tag {
                DEFINITION => {
                    state.their_signatures.define(&receive());
                    continue;
                }
                LONG => {
                    let [tag, bytes]: [usize; 2] = pod_read_unaligned(&receive());
                    self.past_probing.borrow_mut().insert((bytes, from.rank));
                    (tag as c_int, bytes, Place::Long)
                }
                _ if state.posted.is_some() => (tag, bytes, Place::Posted),
                _ => (tag, bytes, Place::Short(tag)),
            };
            self.news.next();
            return Some(Arrival { signature: state.their_signatures.get(tag), bytes, place });
        }
    }

    #[inline]
    fn count_as_taken(&self, from: &Peer, arrival: &Arrival) {
        if matches!(arrival.place, Place::Long | Place::Posted) {
            self.past_probing.borrow_mut().remove(&(arrival.bytes, from.rank));
        }
        self.news.next();
        self.with(from, |state| {
            state.next = None;
            state.taken += 1;
        });
    }
}
