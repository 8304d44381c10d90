//! The messages that have been taken from MPI before their receives. It calls no MPI itself.

use super::{CommId, signatures::Signature};
use crate::{error::Result, sys::memory::zeroed_vec};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    rc::Rc,
};

const LARGEST_SPARE: usize = 256 << 20;

type Queue = VecDeque<(Rc<Signature>, Vec<u8>)>;

#[derive(Default)]
pub struct Inbox {
    /// By communicator and sender. None is empty.
    queues: BTreeMap<(CommId, usize), Queue>,
    cost: usize,
    /// The first sender that a receive from any looks at.
    turn: usize,
    /// The memory of the last message that was read. New pages would cost more than the copy.
    spare: Vec<u8>,
    /// The communicators that can still receive.
    open: BTreeSet<CommId>,
    /// The number of each team's newest communicator.
    newest: BTreeMap<u64, u64>,
    has_ended: bool,
}

/// About what it takes to keep a message of this many bytes.
#[inline]
pub fn cost_of(bytes: usize) -> usize {
    bytes + 64
}

impl Inbox {
    /// The [`cost_of`] all that it holds.
    pub fn cost(&self) -> usize {
        self.cost
    }

    pub fn open(&mut self, comm: CommId) {
        let (team, number) = comm;
        self.open.insert(comm);
        self.newest.insert(team, number);
    }

    /// Discards the communicator's messages, now and when more come.
    pub fn close(&mut self, comm: CommId) {
        self.open.remove(&comm);
        let senders = self.queues.range((comm, 0)..=(comm, usize::MAX));
        for key in Vec::from_iter(senders.map(|(&key, _)| key)) {
            let discarded = self.queues.remove(&key).unwrap_or_default();
            self.cost -= discarded.iter().map(|(_, data)| cost_of(data.len())).sum::<usize>();
        }
    }

    /// Discards all messages that come from now on.
    pub fn close_all(&mut self) {
        self.has_ended = true;
    }

    /// A communicator that is not open need not be closed: its first message can come before we
    /// have finished making it.
    pub fn is_closed(&self, comm: CommId) -> bool {
        let (team, number) = comm;
        let was_made = self.newest.get(&team).is_some_and(|&newest| number <= newest);
        self.has_ended || (was_made && !self.open.contains(&comm))
    }

    /// Memory to receive a message into.
    pub fn room_for(&mut self, bytes: usize) -> Result<Vec<u8>> {
        let mut spare = mem::take(&mut self.spare);
        if (bytes..=2 * bytes).contains(&spare.capacity()) {
            spare.resize(bytes, 0);
            return Ok(spare);
        }
        drop(spare);
        zeroed_vec(bytes)
    }

    pub fn push(&mut self, sender: usize, signature: Rc<Signature>, data: Vec<u8>) {
        self.cost += cost_of(data.len());
        self.queues.entry((signature.comm, sender)).or_default().push_back((signature, data));
    }

    /// The signature and the length of the sender's oldest message on `comm`.
    #[inline]
    pub fn oldest(&self, comm: CommId, sender: usize) -> Option<(Rc<Signature>, usize)> {
        let (signature, data) = self.queues.get(&(comm, sender))?.front()?;
        Some((signature.clone(), data.len()))
    }

    /// Puts a message that was read back, to be the sender's next.
    pub fn put_back(&mut self, sender: usize, signature: Rc<Signature>, data: Vec<u8>) {
        (self.cost, self.turn) = (self.cost + cost_of(data.len()), sender);
        self.queues.entry((signature.comm, sender)).or_default().push_front((signature, data));
    }

    /// The next sender that has a message on `comm` here, or `None` once after the last of them.
    #[inline]
    pub fn next_in_turn(&mut self, comm: CommId) -> Option<usize> {
        let next = self.queues.range((comm, self.turn)..=(comm, usize::MAX)).next();
        let sender = next.map(|(&(_, sender), _)| sender);
        self.turn = sender.map_or(0, |sender| sender + 1);
        sender
    }

    /// Moves the [`oldest`](Self::oldest) message out.
    pub fn pop(&mut self, comm: CommId, sender: usize, into: &mut [u8]) {
        let queue = self.queues.get_mut(&(comm, sender)).expect("a buffered message");
        let (_, data) = queue.pop_front().expect("no queue is empty");
        if queue.is_empty() {
            self.queues.remove(&(comm, sender));
        }
        into.copy_from_slice(&data);
        self.cost -= cost_of(data.len());
        if data.len() <= LARGEST_SPARE {
            self.spare = data;
        }
    }
}
