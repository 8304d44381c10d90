//! When a waiting rank takes messages into memory.
//!
//! A large send waits for its receiver, as in MPI. So that no program depends on how large is
//! large, a rank that is itself waiting buffers messages: a few freely, and more once the deadlock
//! detector shows that their senders cannot go on otherwise.

use super::{Arrival, Messages, Place};
use crate::{
    error::Result,
    runtime::{Context, Peer, Tag},
    sys::{memory::zeroed_vec, mpi::environment},
};
use std::cell::{Cell, RefCell};

/// What a waiting rank buffers without proof that it must.
const FREE_BYTES: usize = 4 << 20;
/// MPI takes messages this short from their senders at once, so leaving them with it saves no
/// memory. It would slow down every probe, since some MPIs search all messages that they hold.
const EAGER_BYTES: usize = 1024;
/// But an MPI may make even those senders wait, and then this bounds what we take from them.
const MOST_EAGER_BYTES: usize = 256 << 20;

/// What the deadlock detector has shown.
#[derive(Default)]
pub struct Needs {
    /// Senders, and the numbers of their messages that hold up a circle.
    messages: RefCell<Vec<(&'static Peer, u64)>>,
    /// What this wait has been shown to need, doubled so that few proofs are called for.
    allowance: Cell<usize>,
}

impl Messages {
    /// Has the peer's messages buffered up to this one, whatever their size.
    pub fn must_buffer(&self, from: &'static Peer, message: u64) {
        self.needs.messages.borrow_mut().push((from, message));
    }

    pub fn end_wait(&self) {
        self.needs.allowance.set(0);
    }

    /// A message that holds up a circle, or that stands before one which does.
    fn next_needed(&self) -> Option<(&'static Peer, Arrival)> {
        let mut needed = self.needs.messages.borrow_mut();
        needed.retain(|&(from, number)| self.taken_from(from) < number);
        needed.iter().find_map(|&(from, _)| Some((from, self.peek(from)?)))
    }
}

impl Context {
    /// Buffers a message that is needed, or that fits what we may hold and `extra` bytes more.
    /// Tells whether there was one.
    pub(in crate::runtime) fn buffer_what_fits(&self, extra: usize) -> bool {
        self.buffer_needed() || self.buffer_within(extra)
    }

    fn buffer_needed(&self) -> bool {
        let messages = &self.messages;
        let Some((from, arrival)) = messages.next_needed() else { return false };
        if let Err(error) = self.buffer_message(from, &arrival) {
            let sender = from.world_rank;
            environment::abort(&format!(
                "must buffer a message that rank {sender} is blocked in sending, but {error}"
            ));
        }
        messages.needs.allowance.set(2 * messages.inbox.borrow().cost());
        true
    }

    fn buffer_within(&self, extra: usize) -> bool {
        let messages = &self.messages;
        let limit = FREE_BYTES.max(messages.needs.allowance.get()) + extra;
        let fits = |arrival: &Arrival| {
            let inbox = messages.inbox.borrow();
            (arrival.bytes <= EAGER_BYTES && inbox.cost() < MOST_EAGER_BYTES)
                || inbox.cost() + arrival.bytes <= limit
                || inbox.is_closed(arrival.signature.comm)
        };
        let any_sender = messages.comm.probe(None, None).map(|envelope| envelope.rank);
        let shortest_unseen = messages.past_probing.borrow().first().map(|&(_, rank)| rank);
        any_sender.into_iter().chain(shortest_unseen).any(|rank| {
            let from = self.peers.by_rank(rank);
            let fitting = messages.peek(from).filter(fits);
            fitting.is_some_and(|arrival| self.buffer_message(from, &arrival).is_ok())
        })
    }

    /// Takes a message from MPI into memory, which releases its sender.
    pub fn buffer_message(&self, from: &Peer, arrival: &Arrival) -> Result<()> {
        let inbox = &self.messages.inbox;
        if arrival.place == Place::Buffered {
            return Ok(());
        } else if inbox.borrow().is_closed(arrival.signature.comm) {
            return self.discard_message(from, arrival);
        }
        let mut data = inbox.borrow_mut().room_for(arrival.bytes).inspect_err(|_| {
            if arrival.place == Place::Posted {
                self.messages.past_probing.borrow_mut().insert((arrival.bytes, from.rank));
            }
        })?;
        self.receive_message(from, arrival, &mut data);
        inbox.borrow_mut().push(from.rank, arrival.signature.clone(), data);
        Ok(())
    }

    /// Takes no more memory than one chunk.
    fn discard_message(&self, from: &Peer, arrival: &Arrival) -> Result<()> {
        let mut chunk = zeroed_vec(arrival.bytes.min(self.message_chunk()))?;
        if arrival.place == Place::Long {
            for _ in 0..arrival.bytes.div_ceil(chunk.len()) {
                self.network.receive(from, Tag::Body, &mut chunk);
            }
            self.messages.count_as_taken(from, arrival);
        } else {
            self.receive_message(from, arrival, &mut chunk);
        }
        Ok(())
    }
}
