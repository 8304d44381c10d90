//! The chunks of one direction that go as MPI messages of their own.
//!
//! Each end decides for itself whether a chunk is contiguous, a subarray datatype, or packed: the
//! bytes that travel are the same.

use super::{
    chunks::{Chunk, Cursor, Ends, SOURCE},
    plan::Routes,
};
use crate::{
    runtime::{Network, Peer, Tag},
    sys::{
        memory::{Buffer, Memory, Pool},
        mpi::{Mode, Request, Requests},
    },
};

/// What a collective call keeps in flight in each direction. An exchange between neighbours posts
/// everything, so that a late neighbour holds up no other.
const MOST_MESSAGES: usize = 128;
const MOST_PACKED_BYTES: usize = 3 << 19;

/// A route, and a chunk of it.
type Position = (usize, Cursor);

/// Messages are posted and finished in the same order.
pub struct MessageStream<'r, 'a> {
    routes: &'r Routes,
    our_end: usize,
    tag: Tag,
    requests: &'r mut Requests<'a>,
    to_post: Position,
    to_finish: Position,
    in_flight: usize,
    packed_bytes: usize,
}

impl<'r, 'a> MessageStream<'r, 'a> {
    #[inline]
    pub fn new(
        routes: &'r Routes,
        our_end: usize,
        tag: Tag,
        requests: &'r mut Requests<'a>,
    ) -> Self {
        let start = (routes.messages.start, Cursor::default());
        let (to_post, to_finish) = (start, start);
        Self { routes, our_end, tag, requests, to_post, to_finish, in_flight: 0, packed_bytes: 0 }
    }

    /// The chunk at a position, its peer, and the next position.
    #[inline]
    fn at(&self, (route, cursor): Position) -> Option<(Chunk<'r>, &'static Peer, Position)> {
        let found = self.routes.all[..self.routes.messages.end].get(route)?;
        let chunk = found.chunks.at(cursor)?;
        let is_last = found.chunks.is_over(chunk.next);
        Some((
            chunk,
            found.peer,
            if is_last { (route + 1, Cursor::default()) } else { (route, chunk.next) },
        ))
    }

    /// Posts as many as may be in flight, and tells whether that was any. `lasting` are the arrays
    /// again, if the plan has MPI work on them in place.
    #[inline]
    pub fn post(&mut self, network: &Network, arrays: &[Ends], lasting: &[Ends<'a>]) -> bool {
        let (before, is_bounded) = (self.in_flight, matches!(self.tag, Tag::Data));
        while let Some((chunk, peer, next)) = self.at(self.to_post) {
            let (address, first) = (network.address(peer, self.tag), &chunk.pieces[0]);
            let packed_bytes = if first.in_place.is_some() { 0 } else { chunk.bytes() };
            let is_full = self.in_flight == MOST_MESSAGES
                || self.packed_bytes + packed_bytes > MOST_PACKED_BYTES;
            if is_bounded && is_full {
                break;
            } else if let Some(how) = &first.in_place {
                let array = lasting[first.array as usize][self.our_end];
                self.requests.start_in_place((&first.copy, chunk.slab), how, array, address);
            } else if self.our_end == SOURCE {
                let mut packed = Buffer::new(Pool::Sends, packed_bytes);
                chunk.pack(arrays, Memory::writing(&mut packed));
                self.requests.push(Request::with_buffer(Mode::Send, packed, address));
            } else {
                let room = Buffer::new(Pool::Receives, packed_bytes);
                self.requests.push(Request::with_buffer(Mode::Receive, room, address));
            }
            self.to_post = next;
            self.in_flight += 1;
            self.packed_bytes += packed_bytes;
        }
        self.in_flight > before
    }

    /// Finishes the oldest message if it is done. `deliver` gets it, with its route, if it is packed.
    #[inline]
    pub fn finish_oldest(&mut self, deliver: impl FnOnce(usize, Cursor, Buffer)) -> bool {
        let Some(mut request) = self.requests.finish_oldest() else { return false };
        let (route, cursor) = self.to_finish;
        self.to_finish = self.at(self.to_finish).expect("a request has a chunk").2;
        self.in_flight -= 1;
        if let Some(packed) = request.take_buffer() {
            self.packed_bytes -= packed.len();
            deliver(route, cursor, packed);
        }
        true
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.to_finish.0 == self.routes.messages.end
    }

    /// The peer of each message in flight.
    pub fn peers_in_flight(&self) -> Vec<&'static Peer> {
        let all = std::iter::successors(self.at(self.to_finish), |(.., next)| self.at(*next));
        all.take(self.in_flight).map(|(_, peer, _)| peer).collect()
    }

    /// For a call that has failed.
    pub fn have_left(&mut self) -> bool {
        self.requests.are_done()
    }
}
