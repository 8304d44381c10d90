//! Sending a message, waiting for one, and receiving it.

use super::{Arrival, CHUNK_BYTES, CommId, LONG, Place, inbox::cost_of, signatures::Signature};
use crate::{
    error::Result,
    runtime::{Call, Context, ElementType, Peer, Tag, deadlock::Item, waiting::Awaited},
    sys::{
        memory::Unfilled,
        mpi::{Request, Requests},
    },
};
use bytemuck::{Pod, bytes_of, cast_slice_mut};

/// Up to this size, copying a message once more takes less time than probing for it.
const POSTED_BYTES: usize = 1024;

impl Context {
    #[inline]
    pub(super) fn message_chunk(&self) -> usize {
        CHUNK_BYTES.min(self.chunk_limit())
    }

    /// Sends `data`, and runs `meanwhile` before it waits for that to end.
    #[inline]
    pub fn send_message<R>(
        &'static self,
        call: &Call,
        (comm, element): (CommId, ElementType),
        data: &[u8],
        to: &'static Peer,
        meanwhile: impl FnOnce() -> R,
    ) -> R {
        let messages = &self.messages;
        Requests::scope(|requests| {
            let (tag, number) = messages.begin_message(to, Signature::new(comm, element), requests);
            if data.len() <= self.message_chunk() {
                requests.send_eagerly(data, messages.address(to, tag));
            } else {
                let announcement = [tag as usize, data.len()];
                requests.push(messages.send_copy(to, LONG, bytes_of(&announcement)));
                let body = self.network.address(to, Tag::Body);
                data.chunks(self.message_chunk()).for_each(|chunk| requests.send(chunk, body));
            }
            let result = meanwhile();
            while !requests.is_empty() {
                self.wait(call, Awaited::From(to, Item::Receipt(number)), || {
                    let finished = requests.finish_oldest();
                    if finished.is_none() {
                        // Ranks that all send first, to one or two neighbours, need no proof.
                        self.buffer_what_fits(2 * cost_of(data.len()));
                    }
                    finished.map(drop)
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
        expected_bytes: Option<usize>,
    ) -> Result<Arrival> {
        let messages = &self.messages;
        loop {
            if let Some((signature, bytes)) = messages.inbox.borrow().oldest(comm, from.rank) {
                return Ok(Arrival { signature, bytes, place: Place::Buffered });
            }
            if expected_bytes.is_some_and(|bytes| bytes <= POSTED_BYTES) {
                messages.post_receive(from);
            }
            let number = messages.taken_from(from) + 1;
            let with_mpi = self.wait(call, Awaited::From(from, Item::Message(number)), || {
                // The wait itself may buffer the message.
                let is_buffered = messages.taken_from(from) >= number;
                if is_buffered { Some(None) } else { messages.peek(from).map(Some) }
            });
            match with_mpi {
                Some(arrival) if arrival.signature.comm == comm => return Ok(arrival),
                Some(other) => self.buffer_message(from, &other)?,
                None => {}
            }
        }
    }

    /// [`receive_message`](Self::receive_message) into a new vector, which is not zeroed first.
    #[inline]
    pub fn receive_message_vec<T: Pod>(&self, from: &Peer, arrival: &Arrival) -> Result<Vec<T>> {
        let (room, chunk) = (Unfilled::new(arrival.bytes / size_of::<T>())?, self.message_chunk());
        let values = match arrival.place {
            Place::Short(tag) if arrival.bytes > 0 => {
                self.messages.comm.receive_unfilled(from.rank, tag, room, chunk)
            }
            Place::Long => self.network.receive_unfilled(from, Tag::Body, room, chunk),
            _ => {
                let mut values = room.zeroed();
                self.receive_message(from, arrival, cast_slice_mut(&mut values));
                return Ok(values);
            }
        };
        self.messages.count_as_taken(from, arrival);
        Ok(values)
    }

    /// Keeps a message that was just received for the next receive.
    pub fn put_back(&self, from: &Peer, arrival: Arrival, data: Vec<u8>) {
        self.messages.inbox.borrow_mut().put_back(from.rank, arrival.signature, data);
    }

    /// Receives a message that [`next_message`](Self::next_message) found.
    #[inline]
    pub fn receive_message(&self, from: &Peer, arrival: &Arrival, into: &mut [u8]) {
        let messages = &self.messages;
        match arrival.place {
            Place::Short(tag) => messages.comm.receive(from.rank, tag, into),
            Place::Posted => messages.with(from, |state| {
                into.copy_from_slice(
                    state.posted.as_ref().and_then(Request::data).expect("a message that has come"),
                );
                state.posted = None;
            }),
            Place::Long => {
                for chunk in into.chunks_mut(self.message_chunk()) {
                    self.network.receive(from, Tag::Body, chunk);
                }
            }
            Place::Buffered => {
                return messages.inbox.borrow_mut().pop(arrival.signature.comm, from.rank, into);
            }
        }
        messages.count_as_taken(from, arrival);
    }
}
