//! The ordered stream of headers between each pair of ranks.
//!
//! Every collective call begins with headers and waits for those of its peers, so two ranks of a
//! correct program make their common calls in the same order, whatever the communicators. One stream
//! for each pair therefore serves them all, and shows when the order differs. It goes through shared
//! memory on a node, and as MPI messages otherwise.

use super::{Call, Context, Peer, Tag, deadlock::Item, waiting::Awaited};
use crate::sys::{
    memory::{Buffer, Pool},
    mpi::{Mode, Request, Requests},
    shm::LINE,
};
use bytemuck::{bytes_of, pod_read_unaligned};
use std::cell::RefCell;

/// What a rank says about the call that it is in.
#[derive(Clone, Copy)]
pub struct Header {
    pub team: u64,
    pub digest: u64,
    /// The numbers of the call's arrays, or [`Self::ANY_ARRAY`].
    pub arrays: [u64; 2],
    pub flags: u32,
}

type Words = [u64; 5];

impl Header {
    /// A rank with no part in an array agrees with any number.
    const ANY_ARRAY: u64 = u64::MAX;
    /// The room that a header takes before a message's payload, which it leaves aligned.
    pub const BYTES: usize = size_of::<Words>().next_multiple_of(16);
    /// The most bytes that travel in one MPI message with a header. A rank cannot know what call
    /// its peer is in, so it always posts a receive of this size; unused pages cost no memory.
    pub const MOST_PAYLOAD: usize = (1 << 20) - Self::BYTES;

    #[inline]
    pub fn new(team: u64, call: &Call, flags: u32) -> Self {
        let arrays = call.arrays.map(|number| number.unwrap_or(Self::ANY_ARRAY));
        Self { team, digest: call.digest, arrays, flags }
    }

    /// Takes in what another rank knows, and tells whether the two calls are the same.
    #[inline]
    pub fn merge(&mut self, other: &Self) -> bool {
        let mut is_same = self.digest == other.digest;
        for (ours, theirs) in self.arrays.iter_mut().zip(other.arrays) {
            is_same &= *ours == theirs || theirs.max(*ours) == Self::ANY_ARRAY;
            *ours = theirs.min(*ours);
        }
        self.flags |= other.flags;
        is_same
    }

    /// Both ends mix in how many exchanges they have open with each other. That cancels out, unless
    /// only one of them makes this call inside an exchange.
    #[inline]
    fn encode(&self, to: &Peer, payload_len: usize) -> Words {
        let team = self.team ^ u64::from(to.open_exchanges.get());
        let last = (payload_len as u64) << 32 | u64::from(self.flags);
        [team, self.digest, self.arrays[0], self.arrays[1], last]
    }

    /// Also gives the payload's length.
    #[inline]
    fn decode([team, digest, first, second, last]: Words, from: &Peer) -> (Self, usize) {
        let team = team ^ u64::from(from.open_exchanges.get());
        (Self { team, digest, arrays: [first, second], flags: last as u32 }, (last >> 32) as usize)
    }
}

/// The headers that MPI has not finished sending.
#[derive(Default)]
pub struct SentHeaders(RefCell<Requests<'static>>);

/// A claim on a peer's next header.
pub struct Expected {
    pub from: &'static Peer,
    sequence: u64,
    request: Option<Request>,
}

impl Context {
    /// For a peer on the node, the payload is at most [`Self::slot_limit`] bytes.
    #[inline]
    pub(super) fn send_header(&self, to: &Peer, header: &Header, payload: &[u8]) {
        let Some(node_rank) = to.node_rank else {
            return self
                .send_header_with(to, header, payload.len(), |room| room.copy_from_slice(payload));
        };
        let words = header.encode(to, payload.len());
        to.latest_payload_len.set(payload.len());
        self.node.queues().headers().send(node_rank, to.headers_sent.next(), &words, payload);
    }

    /// `fill` writes the payload, which for a peer off the node may be up to [`Header::MOST_PAYLOAD`].
    #[inline]
    pub(super) fn send_header_with(
        &self,
        to: &Peer,
        header: &Header,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        assert!(payload_len <= Header::MOST_PAYLOAD);
        if let Some(node_rank) = to.node_rank {
            if payload_len == 0 {
                return self.send_header(to, header, &[]);
            }
            // The slot comes while we pack. The peer may be polling its first line.
            let (sequence, end) = (to.headers_sent.get() + 1, Header::BYTES + payload_len);
            self.node.queues().headers().prefetch(node_rank, sequence, LINE..end);
            let mut payload = Buffer::new(Pool::Sends, payload_len);
            fill(&mut payload);
            return self.send_header(to, header, &payload);
        }
        let mut message = Buffer::new(Pool::Sends, Header::BYTES + payload_len);
        message[..size_of::<Words>()].copy_from_slice(bytes_of(&header.encode(to, payload_len)));
        fill(&mut message[Header::BYTES..]);
        to.headers_sent.next();
        let address = self.network.address(to, Tag::Header);
        self.sent_headers.0.borrow_mut().push(Request::with_buffer(Mode::Send, message, address));
    }

    /// Call this before sending the peer our own header. A rank that has its peer's header then
    /// knows that its own can be delivered, however long it is.
    #[inline(always)]
    pub(super) fn expect_header(&self, from: &'static Peer) -> Expected {
        let request = from.node_rank.is_none().then(|| {
            let room = Buffer::new(Pool::Receives, Header::BYTES + Header::MOST_PAYLOAD);
            Request::with_buffer(Mode::Receive, room, self.network.address(from, Tag::Header))
        });
        Expected { from, sequence: from.headers_expected.next(), request }
    }

    #[inline]
    pub(super) fn has_header(&self, expected: &mut Expected) -> bool {
        match expected.from.node_rank {
            Some(node_rank) => {
                self.node.queues().headers().poll(node_rank, expected.sequence).is_some()
            }
            None => expected.request.as_mut().is_some_and(Request::is_done),
        }
    }

    /// Reads a header that [has come](Self::has_header), and its payload unless that is empty.
    #[inline(always)]
    pub(super) fn take_header(&self, expected: &mut Expected) -> (Header, Option<Buffer>) {
        let from = expected.from;
        let Some(node_rank) = from.node_rank else {
            let mut message =
                expected.request.as_mut().and_then(Request::take_buffer).expect("a header");
            let words = pod_read_unaligned(&message[..size_of::<Words>()]);
            let (header, payload_len) = Header::decode(words, from);
            message.keep(Header::BYTES..Header::BYTES + payload_len);
            return (header, (payload_len > 0).then_some(message));
        };
        let queues = self.node.queues();
        let slot = queues.headers().poll(node_rank, expected.sequence).expect("a header");
        // The peer is done with the slot of our next header, which may well be as long as our last.
        let likely = 0..(Header::BYTES + from.latest_payload_len.get()).min(8 * LINE);
        queues.headers().prefetch(node_rank, from.headers_sent.get() + 1, likely);
        if slot.payload_len == 0 {
            return (Header::decode(slot.read(&mut []), from).0, None);
        }
        let mut payload = Buffer::new(Pool::Receives, self.slot_limit());
        payload.keep(0..slot.payload_len);
        (Header::decode(slot.read(&mut payload), from).0, Some(payload))
    }

    /// Waits until our headers have left, since peers need them even if we call MPI no more.
    #[inline]
    pub(super) fn flush_headers(&'static self, call: &Call) {
        self.wait_until(call, || self.sent_headers.0.borrow_mut().are_done());
    }

    /// Takes the unfinished sends out of the reach of [`flush_headers`](Self::flush_headers).
    pub(super) fn set_headers_aside<R>(&self, meanwhile: impl FnOnce() -> R) -> R {
        Requests::scope(|aside| {
            self.sent_headers.0.borrow_mut().progress();
            std::mem::swap(aside, &mut self.sent_headers.0.borrow_mut());
            let result = meanwhile();
            std::mem::swap(aside, &mut self.sent_headers.0.borrow_mut());
            result
        })
    }
}

impl Expected {
    #[inline]
    pub fn awaited(&self) -> Awaited<'static> {
        Awaited::From(self.from, Item::Header(self.sequence))
    }
}
