//! A set of ranks that make collective calls together, whichever communicator, mesh or array a
//! call is on.

use super::{
    Context, Peer,
    peers::Counter,
    rounds::{Round, rounds},
};
use crate::geometry::digest;
use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, VecDeque},
    rc::{Rc, Weak},
};

/// Through shared memory a header costs far less than a round does, so more ranks meet in each.
const RADIX_ON_NODE: usize = 8;

/// Every rank gets all values that travel with an agreement. Past this size, MPI's own algorithms are
/// worth their rounds.
const VALUE_BYTES: usize = 2 << 10;
/// A round costs more between nodes. Where each rank has a link to itself, it may send this much in all
/// rounds together.
const BYTES_BETWEEN_NODES: usize = 48 << 10;

#[derive(Clone)]
pub struct Team(Rc<Inner>);

struct Inner {
    context: &'static Context,
    id: u64,
    /// World ranks, sorted.
    members: Vec<usize>,
    position: usize,
    is_on_node: bool,
    value_limit: usize,
    rounds: Vec<Round<&'static Peer>>,
    history: Rc<History>,
}

/// What a team has done. It is never dropped, so it is the same on all members.
#[derive(Default)]
pub(super) struct History {
    communicators: Counter,
    arrays: Counter,
    /// The digests of the latest distinct exchanges between neighbours.
    pub exchanges: RefCell<VecDeque<u64>>,
    /// How many communicators this rank had dropped when the team last freed idle ones.
    pub drops_seen: Cell<u64>,
}

/// Every team that this rank has been in, by id.
#[derive(Default)]
pub(super) struct Teams(RefCell<HashMap<u64, KnownTeam>>);

/// What a team has done, and the team itself while anything holds it.
type KnownTeam = (Rc<History>, Weak<Inner>);

impl Team {
    /// Local. This rank is among `world_ranks`.
    pub fn new(context: &'static Context, world_ranks: impl IntoIterator<Item = usize>) -> Self {
        let mut members: Vec<usize> = world_ranks.into_iter().collect();
        members.sort_unstable();
        members.dedup();
        let id = digest(&members);
        let mut teams = context.teams.0.borrow_mut();
        let (history, known) = teams.entry(id).or_default();
        if let Some(team) = known.upgrade() {
            return Self(team);
        }
        let position = members.binary_search(&context.me()).expect("a member of the team");
        let is_on_node = members.iter().all(|&member| context.peers.node_rank(member).is_some());
        let radix = if is_on_node { RADIX_ON_NODE } else { 2 };
        let rounds = rounds(members.len(), position, radix, |other| context.peer(members[other]));
        let history = history.clone();
        let value_limit = value_limit(context, &members);
        let inner =
            Inner { context, id, members, position, is_on_node, value_limit, rounds, history };
        let team = Rc::new(inner);
        *known = Rc::downgrade(&team);
        Self(team)
    }

    #[inline]
    pub fn context(&self) -> &'static Context {
        self.0.context
    }

    /// Whether all members reach each other through shared memory.
    #[inline]
    pub fn is_on_node(&self) -> bool {
        self.0.is_on_node
    }

    /// The most bytes of values that an agreement carries; the same on all members.
    #[inline]
    pub fn value_limit(&self) -> usize {
        self.0.value_limit
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// World ranks, sorted.
    #[inline]
    pub fn members(&self) -> &[usize] {
        &self.0.members
    }

    /// Our index among the [`members`](Self::members).
    #[inline]
    pub fn position(&self) -> usize {
        self.0.position
    }

    /// Whether we send this member a header in each agreement, and get one from it.
    pub fn is_partner(&self, peer: &Peer) -> bool {
        self.rounds().iter().flat_map(|round| &round.sends).any(|to| std::ptr::eq(*to, peer))
    }

    #[inline]
    pub(super) fn rounds(&self) -> &[Round<&'static Peer>] {
        &self.0.rounds
    }

    #[inline]
    pub(super) fn history(&self) -> &History {
        &self.0.history
    }

    /// The next number for a communicator or a grouping. All members must take it, after they have
    /// agreed.
    pub fn number_communicator(&self) -> u64 {
        self.history().communicators.next()
    }

    /// The same for an array.
    pub fn number_array(&self) -> u64 {
        self.history().arrays.next()
    }
}

fn value_limit(context: &Context, members: &[usize]) -> usize {
    let rounds = members.len().next_power_of_two().ilog2() as usize;
    if rounds > 0 && context.peers.are_on_separate_nodes(members) {
        (BYTES_BETWEEN_NODES / rounds).max(VALUE_BYTES).min(context.chunk_limit())
    } else {
        VALUE_BYTES.min(context.slot_limit())
    }
}
