//! Finding ranks that wait for each other in a circle. This is a plain state machine, with no MPI
//! and no clock; `docs/architecture.md` gives its argument.
//!
//! A rank that has waited for a while tells the peer that it waits for. A waiting rank passes to
//! the ranks that wait for it, and whom it has not served, its own wait and those that it hears of.
//! A wait that comes back to its rank has proved a circle. A wait for a message from any of several
//! peers must come back from each of them that has not ended, or else be part of a knot: a set of such
//! waits, each of which can end only after another of them.

use crate::geometry::digest;
use smallvec::SmallVec;
use std::{collections::BTreeSet, mem::discriminant};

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

/// The kinds of wait, from the lowest priority to the highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ForOne,
    ForAny,
    Sending,
}

/// One wait of one rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WaitId {
    pub kind: Kind,
    pub rank: u64,
    pub number: u64,
}

impl WaitId {
    /// A rank passes on only waits that outrank its own, so just one goes round a circle, and a
    /// sender's if there is one. The scrambled order keeps the others' paths short.
    fn priority(&self) -> (Kind, u64) {
        (self.kind, digest(&self.rank))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notice {
    /// The sender waits for this item. It is urgent if a blocked send depends on it.
    Waiting { item: Item, is_urgent: bool },
    /// The sender cannot give this item before that wait has ended.
    Blocked { item: Item, by: WaitId },
    /// The sender's wait belongs to the knot with this digest, as far as it can see.
    InKnot { item: Item, knot: u64 },
    /// The sender's program has ended without giving this item.
    Ended { item: Item },
    /// The sender's message with this number holds up a circle.
    Buffer { message: u64 },
}

/// Why a wait can never end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Deadlock,
    PeerHasEnded,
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
    kind: Kind,
    /// The peer that it waits for. In a wait for any, the peers that it has turned to so far.
    sources: SmallVec<Source<P>, 1>,
    /// Whether those are all that could end the wait.
    has_all_sources: bool,
    /// The digest and the size of the knot that the sources' answers point to.
    knot: Option<(u64, usize)>,
    /// The waits that this one is known to depend on.
    known: Vec<WaitId>,
}

struct Source<P> {
    peer: P,
    item: Item,
    /// Whether we have told the peer, and whether urgently.
    announced: Option<bool>,
    answer: Answer,
    /// Another rank's wait for any that it depends on, and the knot that it says it is in.
    behind: Option<WaitId>,
    knot: Option<u64>,
}

impl<P> Source<P> {
    fn new(peer: P, item: Item) -> Self {
        Self { peer, item, announced: None, answer: Answer::None, behind: None, knot: None }
    }
}

/// The source that a notice is about, unless the notice is from an earlier wait.
fn find_source<P: PartialEq>(
    sources: &mut [Source<P>],
    peer: P,
    item: Item,
) -> Option<&mut Source<P>> {
    sources.iter_mut().rfind(|source| source.peer == peer && source.item == item)
}

impl<P> Wait<P> {
    /// This wait with those that hold up its sources, if each source is accounted for.
    fn find_knot(&self, own: WaitId) -> Option<(u64, usize)> {
        if self.kind != Kind::ForAny || !self.has_all_sources {
            return None;
        }
        let open = self.sources.iter().filter(|source| source.answer < Answer::WaitsForUs);
        let others = open.map(|source| source.behind).chain([Some(own)]);
        let waits: BTreeSet<_> =
            others.map(|wait| wait.map(|id| (id.rank, id.number))).collect::<Option<_>>()?;
        Some((digest(&waits), waits.len()))
    }
}

/// The most that a source has shown of why it does not give its item.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    None,
    Waits,
    WaitsForUs,
    HasEnded,
}

struct Waiter<P> {
    peer: P,
    item: Item,
    is_urgent: bool,
    /// How many waits it has been told of: our own, and then the known ones.
    told: usize,
    told_knot: Option<u64>,
}

impl<P: Copy + PartialEq> Detector<P> {
    pub const fn new() -> Self {
        Self { rank: 0, waits: 0, has_ended: false, wait: None, waiters: Vec::new() }
    }

    /// Until the item comes, this rank must send no header and no message.
    pub fn begin_wait(&mut self, rank: usize, peer: P, item: Item) {
        let kind = if let Item::Receipt(_) = item { Kind::Sending } else { Kind::ForOne };
        let source = Source::new(peer, item);
        let sources = [source].into();
        self.begin(
            rank,
            Wait { kind, sources, has_all_sources: true, knot: None, known: Vec::new() },
        );
    }

    /// The same for a wait that any one of several items ends; see [`widen`](Self::widen).
    pub fn begin_wait_for_any(&mut self, rank: usize) {
        let (sources, known) = (SmallVec::new(), Vec::new());
        self.begin(
            rank,
            Wait { kind: Kind::ForAny, sources, has_all_sources: false, knot: None, known },
        );
    }

    fn begin(&mut self, rank: usize, wait: Wait<P>) {
        (self.rank, self.waits, self.wait) = (rank as u64, self.waits + 1, Some(wait));
        self.waiters.iter_mut().for_each(|waiter| waiter.told = 0);
    }

    /// Turns a wait for any to its `next` peer, once the one before has answered. While that one is
    /// at work there is nothing to prove, so a busy job pays one notice, however many ranks it has.
    /// Tells whether there was no next peer.
    pub fn widen(&mut self, next: impl FnOnce() -> Option<(P, Item)>) -> bool {
        let Some((own, wait)) = self.own_wait().zip(self.wait.as_mut()) else { return false };
        if wait.has_all_sources
            || wait.sources.last().is_some_and(|last| last.answer == Answer::None)
        {
            return false;
        }
        match next() {
            Some((peer, item)) => {
                wait.sources.push(Source::new(peer, item));
            }
            None => wait.has_all_sources = true,
        }
        wait.knot = wait.find_knot(own);
        wait.has_all_sources
    }

    pub fn end_wait(&mut self) {
        self.wait = None;
    }

    /// From now on this rank sends only the headers of the program's end.
    pub fn end_program(&mut self) {
        self.has_ended = true;
    }

    fn own_wait(&self) -> Option<WaitId> {
        Some(WaitId { kind: self.wait.as_ref()?.kind, rank: self.rank, number: self.waits })
    }

    /// Why no source can ever end this rank's wait, once that is proved.
    pub fn verdict(&self) -> Option<Verdict> {
        let wait = self.wait.as_ref().filter(|wait| wait.has_all_sources)?;
        match wait.sources.iter().map(|source| source.answer).min() {
            None | Some(Answer::HasEnded) => Some(Verdict::PeerHasEnded),
            Some(Answer::WaitsForUs) => Some(Verdict::Deadlock),
            Some(Answer::None | Answer::Waits) => {
                let (knot, size) = wait.knot?;
                let others = wait.sources.iter().filter(|source| source.knot == Some(knot));
                (others.count() + 1 == size).then_some(Verdict::Deadlock)
            }
        }
    }

    /// Takes in a notice, however late. `send` posts one. A number that it returns is that of the
    /// peer's message up to which this rank must take them into memory.
    pub fn receive(
        &mut self,
        from: P,
        notice: Notice,
        send: impl FnOnce(P, Notice),
    ) -> Option<u64> {
        let (item, by) = match notice {
            Notice::Waiting { item, is_urgent } => {
                self.add_waiter(Waiter { peer: from, item, is_urgent, told: 0, told_knot: None });
                return None;
            }
            Notice::Buffer { message } => return Some(message),
            Notice::InKnot { item, knot } => {
                find_source(&mut self.wait.as_mut()?.sources, from, item)?.knot = Some(knot);
                return None;
            }
            Notice::Ended { .. } if self.has_ended => return None,
            Notice::Ended { item } => (item, None),
            Notice::Blocked { item, by } => (item, Some(by)),
        };
        let (own, wait) = (self.own_wait()?, self.wait.as_mut()?);
        let source = find_source(&mut wait.sources, from, item)?;
        let answer = match (by, item) {
            (None, _) => Answer::HasEnded,
            (Some(by), Item::Receipt(message)) if by == own => {
                send(from, Notice::Buffer { message });
                Answer::Waits
            }
            (Some(by), _) if by == own => Answer::WaitsForUs,
            (Some(by), _) => {
                let is_newer =
                    source.behind.is_none_or(|old| old.rank != by.rank || old.number < by.number);
                if by.kind == Kind::ForAny && by.rank != own.rank && is_newer {
                    source.behind = Some(by);
                }
                // Another peer may end a wait for any, so that proves nothing of others' waits. It
                // passes on only those of senders, which at worst has a message buffered.
                let may_pass = own.kind != Kind::ForAny || by.kind == Kind::Sending;
                if may_pass && by.priority() > own.priority() && !wait.known.contains(&by) {
                    wait.known.push(by);
                }
                Answer::Waits
            }
        };
        source.answer = source.answer.max(answer);
        wait.knot = wait.find_knot(own);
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
                (old.told, old.told_knot) = (0, None);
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
        let is_urgent = own.kind == Kind::Sending || holds_up_a_send;
        if is_overdue || holds_up_a_send {
            let untold = wait.sources.iter_mut().rev();
            for source in untold.take_while(|source| source.announced < Some(is_urgent)) {
                source.announced = Some(is_urgent);
                send(source.peer, Notice::Waiting { item: source.item, is_urgent });
            }
        }
        for waiter in &mut self.waiters {
            for &by in [own].iter().chain(&wait.known).skip(waiter.told) {
                send(waiter.peer, Notice::Blocked { item: waiter.item, by });
            }
            waiter.told = 1 + wait.known.len();
            if let Some((knot, _)) = wait.knot.filter(|&(knot, _)| waiter.told_knot != Some(knot)) {
                waiter.told_knot = Some(knot);
                send(waiter.peer, Notice::InKnot { item: waiter.item, knot });
            }
        }
    }
}

impl Notice {
    pub fn encode(self) -> [u64; 6] {
        let (kind, item, flag, wait) = match self {
            Self::Waiting { item, is_urgent } => (0, item, is_urgent.into(), [0; 2]),
            Self::Blocked { item, by } => (1, item, by.kind as u64, [by.rank, by.number]),
            Self::Ended { item } => (2, item, 0, [0; 2]),
            Self::InKnot { item, knot } => (4, item, knot, [0; 2]),
            Self::Buffer { message } => (3, Item::Receipt(message), 0, [0; 2]),
        };
        let (item_kind, count) = match item {
            Item::Header(count) => (0, count),
            Item::Message(count) => (1, count),
            Item::Receipt(count) => (2, count),
        };
        [kind, item_kind, count, flag, wait[0], wait[1]]
    }

    pub fn decode([kind, item_kind, count, flag, rank, number]: [u64; 6]) -> Self {
        let item = [Item::Header, Item::Message, Item::Receipt][item_kind as usize](count);
        match kind {
            0 => Self::Waiting { item, is_urgent: flag == 1 },
            1 => {
                let kind = [Kind::ForOne, Kind::ForAny, Kind::Sending][flag as usize];
                Self::Blocked { item, by: WaitId { kind, rank, number } }
            }
            2 => Self::Ended { item },
            3 => Self::Buffer { message: count },
            _ => Self::InKnot { item, knot: flag },
        }
    }
}
