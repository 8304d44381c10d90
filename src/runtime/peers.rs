//! The other ranks of a context, and what has passed between us and each of them.

use std::{
    cell::{Cell, OnceCell},
    collections::HashSet,
};

/// One other rank, or this one.
pub struct Peer {
    pub world_rank: usize,
    /// Its rank in the context's private communicators.
    pub(super) rank: usize,
    /// Its number in the node's queues, if data goes that way.
    pub node_rank: Option<usize>,
    pub(super) headers_sent: Counter,
    pub(super) headers_expected: Counter,
    /// The payload of our latest header to it on the node.
    pub(super) latest_payload_len: Cell<usize>,
    /// How many `exchange_halo_while` with it are running their closures.
    pub(super) open_exchanges: Cell<u32>,
}

/// Peers are made on first use, since most ranks of a large job never talk to each other.
pub struct Peers {
    /// World ranks, sorted.
    members: Vec<usize>,
    /// Those that we reach through shared memory, sorted.
    in_queues: Vec<usize>,
    /// For each member, the first of the ranks that it shares memory with.
    leaders: Vec<u32>,
    table: Vec<OnceCell<Box<Peer>>>,
}

impl Peers {
    pub fn new(members: Vec<usize>, in_queues: Vec<usize>, leaders: Vec<u32>) -> Self {
        let table = members.iter().map(|_| OnceCell::new()).collect();
        Self { members, in_queues, leaders, table }
    }

    /// Whether no two of these ranks share memory. Every rank finds the same.
    pub fn are_on_separate_nodes(&self, world_ranks: &[usize]) -> bool {
        let mut seen = HashSet::new();
        world_ranks.iter().all(|&member| seen.insert(self.leaders[self.rank_of(member)]))
    }

    pub fn members(&self) -> &[usize] {
        &self.members
    }

    pub fn node_rank(&self, world_rank: usize) -> Option<usize> {
        self.in_queues.binary_search(&world_rank).ok()
    }

    /// A member's rank in the context's private communicators.
    #[inline]
    pub fn rank_of(&self, world_rank: usize) -> usize {
        match self.members.get(world_rank) {
            Some(&same) if same == world_rank => same,
            _ => self.members.binary_search(&world_rank).expect("a member of the context"),
        }
    }

    #[inline]
    pub fn by_world_rank(&self, world_rank: usize) -> &Peer {
        self.by_rank(self.rank_of(world_rank))
    }

    #[inline]
    pub fn by_rank(&self, rank: usize) -> &Peer {
        self.table[rank].get_or_init(|| {
            Box::new(Peer {
                world_rank: self.members[rank],
                rank,
                node_rank: self.node_rank(self.members[rank]),
                headers_sent: Counter::default(),
                headers_expected: Counter::default(),
                latest_payload_len: Cell::new(0),
                open_exchanges: Cell::new(0),
            })
        })
    }
}

#[derive(Default)]
pub struct Counter(Cell<u64>);

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.get()
    }

    /// Counts one more, and returns the new count.
    #[inline]
    pub fn next(&self) -> u64 {
        self.0.set(self.get() + 1);
        self.get()
    }
}
