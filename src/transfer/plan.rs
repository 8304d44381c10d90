//! A plan made ready for arrays with particular strides. It never changes, and a run takes its
//! buffers from pools.

use super::{
    Endpoints, PerArray,
    chunks::{Chunks, Ends},
};
use crate::{
    runtime::{Context, Peer, Team},
    sys::{memory::Strides, mpi::Queues},
};
use smallvec::SmallVec;
use std::{ops::Range, rc::Rc};

/// How the ranks of a transfer know that they are in the same call.
#[derive(Clone, Copy)]
pub enum Check<'a> {
    /// They have agreed already.
    Done,
    /// The team agrees while the first data travels.
    Team(&'a Team),
    /// Each rank checks with the peers that it exchanges cells with. If the exchange overlaps with
    /// the user's code, MPI gets no pointer into the arrays.
    Neighbors { overlaps: bool },
}

/// What becomes of a cell that arrives.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Replace,
    /// In a fixed order: this rank's own cells, and then the peers' by world rank.
    Combine,
}

/// An element that is combined must fit one chunk.
pub const LARGEST_COMBINED_BYTES: usize = Queues::LARGEST_CHUNK;

pub struct CompiledPlan {
    pub(super) context: &'static Context,
    /// For each array, its two ends, and whether each is in a window.
    pub(super) arrays: Vec<[(Rc<Strides>, bool); 2]>,
    pub(super) local: Chunks,
    pub(super) sends: Routes,
    pub(super) receives: Routes,
    /// What we put in the node's queues, and what we do with what we find there.
    pub(super) pushes: Vec<Task<Push>>,
    pub(super) pops: Vec<Task<Pop>>,
    /// For a check between neighbours: all peers, by world rank.
    pub(super) neighbors: Vec<&'static Peer>,
    /// For a combine: the receives, in the order in which they count.
    pub(super) order: Vec<usize>,
    /// Whether this rank has no destination, as in a gather, whose root is then the busy one.
    pub(super) only_gives: bool,
    pub(super) bytes_sent: usize,
    /// About how much memory all this takes.
    pub(super) bytes: usize,
}

/// All that is packed for one peer, or unpacked from it.
pub struct CompiledRoute {
    pub peer: &'static Peer,
    pub chunks: Chunks,
}

/// First those that are one chunk and travel with a header, then those that go by messages of their
/// own, and then those on the node.
#[derive(Default)]
pub struct Routes {
    pub all: Vec<CompiledRoute>,
    pub attached: Range<usize>,
    pub messages: Range<usize>,
}

impl Routes {
    /// The index of the route that travels with the header to or from this peer.
    #[inline]
    pub fn attached_for(&self, peer: &Peer) -> Option<usize> {
        let attached = &self.all[self.attached.clone()];
        attached.binary_search_by_key(&peer.world_rank, |route| route.peer.world_rank).ok()
    }
}

/// One job in the node's queues.
pub struct Task<T> {
    pub peer: &'static Peer,
    pub job: T,
    /// An earlier task in the same queue, which must be finished first.
    pub after: Option<u32>,
}

pub enum Push {
    /// The index of a route, and the node ranks of all that read its chunks.
    Pack(usize, SmallVec<usize, 1>),
    /// The source or the destination.
    Lend(usize),
}

pub enum Pop {
    /// The index of a route.
    Unpack(usize),
    /// Reads the peer's source, or writes its destination, which has these strides.
    Borrow(usize, Rc<Strides>, Chunks),
}

impl CompiledPlan {
    /// The data that goes from this rank to others.
    #[inline]
    pub fn bytes_sent(&self) -> usize {
        self.bytes_sent
    }

    /// Whether the plan was made for arrays that lie in memory as these do.
    #[inline]
    pub fn fits(&self, arrays: &[Endpoints]) -> bool {
        let mut ends = self.arrays.iter().flatten().zip(arrays.iter().flatten());
        self.arrays.len() == arrays.len()
            && ends.all(|((strides, is_in_window), end)| {
                *is_in_window == end.window.is_some() && end.view.bind(strides).is_some()
            })
    }

    /// Gives `work` the memory of arrays that the plan [`fits`](Self::fits).
    #[inline(always)]
    pub(super) fn with_bound<'a, R>(
        &'a self,
        arrays: &[Endpoints<'a>],
        work: impl FnOnce(&[Ends<'a>]) -> R,
    ) -> R {
        let mut bound = PerArray::new();
        for (known, ends) in self.arrays.iter().zip(arrays) {
            let bind = |end: usize| ends[end].view.bind(&known[end].0).expect("the plan fits");
            bound.push([bind(0), bind(1)]);
        }
        work(&bound)
    }
}
