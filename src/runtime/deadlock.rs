//! Finding ranks that wait for each other in a circle. This is a plain state machine, with no MPI
//! and no clock; `docs/architecture.md` gives its argument.
//!
//! A rank that has waited for a while tells the peer that it waits for. A waiting rank passes to
//! the ranks that wait for it, and whom it has not served, its own wait and those that it hears of.
//! A wait that comes back to its rank has proved a circle.

use crate::geometry::digest;
use std::mem::discriminant;

#[cfg(test)]
mod tests;

/// What one rank waits for from another. Each kind is counted from 1 between the two.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Item {
    Header(u64),
    Message(u64),
    /// That the peer takes our message. MPI may complete the send sooner, and a peer can do it
    /// without leaving its own wait, so this is never part of a deadlock.
    Receipt(u64),
}

/// One wait of one rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WaitId {
    pub is_sending: bool,
    pub rank: u64,
    pub number: u64,
}

impl WaitId {
    /// A rank passes on only waits that outrank its own, so just one goes round a circle, and a
    /// sender's if there is one. The scrambled order keeps the others' paths short.
    fn priority(&self) -> (bool, u64) {
        (self.is_sending, digest(&self.rank))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notice {
    /// The sender waits for this item. It is urgent if a blocked send depends on it.
    Waiting { item: Item, is_urgent: bool },
    /// The sender cannot give this item before that wait has ended.
    Blocked { item: Item, by: WaitId },
    /// The sender's program has ended without giving this item.
    Ended { item: Item },
    /// The sender's message with this number holds up a circle.
    Buffer { message: u64 },
}

/// What a notice calls for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Deadlock,
    PeerHasEnded,
    /// Take the peer's messages up to this one into memory.
    Buffer(u64),
}

/// The state of one rank. `P` names a peer.
pub struct Detector<P> {
    rank: u64,
    waits: u64,
    has_ended: bool,
    wait: Option<Wait<P>>,
    waiters: Vec<Waiter<P>>,
}

struct Wait<P> {
    peer: P,
    item: Item,
    /// Whether we have told the peer, and whether urgently.
    announced: Option<bool>,
    /// The waits that this one is known to depend on.
    known: Vec<WaitId>,
}

struct Waiter<P> {
    peer: P,
    item: Item,
    is_urgent: bool,
    /// How many waits it has been told of: our own, and then the known ones.
    told: usize,
}

impl<P: Copy + PartialEq> Detector<P> {
    pub const fn new() -> Self {
        Self { rank: 0, waits: 0, has_ended: false, wait: None, waiters: Vec::new() }
    }

    /// Until the item comes, this rank must send no header and no message.
    pub fn begin_wait(&mut self, rank: usize, peer: P, item: Item) {
        (self.rank, self.waits) = (rank as u64, self.waits + 1);
        self.wait = Some(Wait { peer, item, announced: None, known: Vec::new() });
        self.waiters.iter_mut().for_each(|waiter| waiter.told = 0);
    }

    pub fn end_wait(&mut self) {
        self.wait = None;
    }

    /// From now on this rank sends only the headers of the program's end.
    pub fn end_program(&mut self) {
        self.has_ended = true;
    }

    fn own_wait(&self) -> Option<WaitId> {
        let is_sending = matches!(self.wait.as_ref()?.item, Item::Receipt(_));
        Some(WaitId { is_sending, rank: self.rank, number: self.waits })
    }

    /// Takes in a notice, however late. `send` posts one.
    pub fn receive(
        &mut self,
        from: P,
        notice: Notice,
        send: impl FnOnce(P, Notice),
    ) -> Option<Verdict> {
        let own = self.own_wait();
        let wait_for = |item| self.wait.as_ref().filter(|w| w.peer == from && w.item == item);
        match notice {
            Notice::Waiting { item, is_urgent } => {
                self.add_waiter(Waiter { peer: from, item, is_urgent, told: 0 });
            }
            Notice::Ended { item } if !self.has_ended => {
                return wait_for(item).map(|_| Verdict::PeerHasEnded);
            }
            Notice::Ended { .. } => {}
            Notice::Buffer { message } => return Some(Verdict::Buffer(message)),
            Notice::Blocked { item, by } => {
                let (own, is_news) = (own?, !wait_for(item)?.known.contains(&by));
                match item {
                    Item::Receipt(message) if by == own => send(from, Notice::Buffer { message }),
                    _ if by == own => return Some(Verdict::Deadlock),
                    _ if is_news && by.priority() > own.priority() => {
                        self.wait.as_mut()?.known.push(by);
                    }
                    _ => {}
                }
            }
        }
        None
    }

    /// Keeps a peer's latest wait for each kind of item. We give items in order, so it has left the
    /// earlier ones, of which a rank that seldom waits may hear thousands at once.
    fn add_waiter(&mut self, new: Waiter<P>) {
        let is_same_kind = |old: &&mut Waiter<P>| {
            old.peer == new.peer && discriminant(&old.item) == discriminant(&new.item)
        };
        match self.waiters.iter_mut().find(is_same_kind) {
            None => self.waiters.push(new),
            Some(old) if old.item < new.item => *old = new,
            // The wait was begun again or has become urgent, and must hear everything anew.
            Some(old) if old.item == new.item => {
                old.is_urgent |= new.is_urgent;
                old.told = 0;
            }
            Some(_) => {}
        }
    }

    /// Sends the notices that are due. `is_overdue` says that our wait has lasted long enough to
    /// announce, and `owes` whether we have yet to give a peer an item.
    pub fn step(
        &mut self,
        is_overdue: bool,
        owes: impl Fn(P, Item) -> bool,
        mut send: impl FnMut(P, Notice),
    ) {
        self.waiters.retain(|waiter| owes(waiter.peer, waiter.item));
        if self.has_ended {
            // An ended rank discards all messages, so it blocks no sender.
            for Waiter { peer, item, .. } in self.waiters.drain(..) {
                if !matches!(item, Item::Receipt(_)) {
                    send(peer, Notice::Ended { item });
                }
            }
            return;
        }
        let (Some(own), Some(wait)) = (self.own_wait(), &mut self.wait) else { return };

        let holds_up_a_send = self.waiters.iter().any(|waiter| waiter.is_urgent);
        let is_urgent = own.is_sending || holds_up_a_send;
        if (is_overdue || holds_up_a_send) && wait.announced < Some(is_urgent) {
            wait.announced = Some(is_urgent);
            send(wait.peer, Notice::Waiting { item: wait.item, is_urgent });
        }
        for waiter in &mut self.waiters {
            for &by in [own].iter().chain(&wait.known).skip(waiter.told) {
                send(waiter.peer, Notice::Blocked { item: waiter.item, by });
            }
            waiter.told = 1 + wait.known.len();
        }
    }
}

impl Notice {
    pub fn encode(self) -> [u64; 6] {
        let (kind, item, flag, wait) = match self {
            Self::Waiting { item, is_urgent } => (0, item, is_urgent, [0; 2]),
            Self::Blocked { item, by } => (1, item, by.is_sending, [by.rank, by.number]),
            Self::Ended { item } => (2, item, false, [0; 2]),
            Self::Buffer { message } => (3, Item::Receipt(message), false, [0; 2]),
        };
        let (item_kind, count) = match item {
            Item::Header(count) => (0, count),
            Item::Message(count) => (1, count),
            Item::Receipt(count) => (2, count),
        };
        [kind, item_kind, count, flag.into(), wait[0], wait[1]]
    }

    pub fn decode([kind, item_kind, count, flag, rank, number]: [u64; 6]) -> Self {
        let item = [Item::Header, Item::Message, Item::Receipt][item_kind as usize](count);
        match kind {
            0 => Self::Waiting { item, is_urgent: flag == 1 },
            1 => Self::Blocked { item, by: WaitId { is_sending: flag == 1, rank, number } },
            2 => Self::Ended { item },
            _ => Self::Buffer { message: count },
        }
    }
}
