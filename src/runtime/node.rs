//! The ranks that share memory with this one.

use super::settings::Settings;
use crate::{
    error::Result,
    sys::{
        memory::online_cores,
        mpi::{Communicator, Max, Queues, Reduce, Window},
        process::{CoreSet, allowed_cores},
    },
};
use bytemuck::{bytes_of, cast_slice_mut};
use std::{
    array::from_fn,
    cell::{Ref, RefCell},
};

pub struct Node {
    /// World ranks, sorted.
    pub ranks: Vec<usize>,
    /// Whether there are more ranks than cores that they may use.
    pub is_crowded: bool,
    /// The size of a header with its payload; the same on all nodes.
    pub slot_bytes: usize,
    queues: RefCell<Option<Queues>>,
}

impl Node {
    /// Collective over `everyone`.
    pub fn new(everyone: &Communicator, me: usize, settings: &Settings) -> Result<Self> {
        let comm = everyone.split_shared()?;
        let mut ranks = vec![0; comm.size];
        comm.gather(bytes_of(&me), cast_slice_mut(&mut ranks), None);

        // Each pair of ranks has its own slots, so they shrink on a large node. They are never a whole
        // page: a load waits for any unfinished store at the same offset in another page.
        let mut largest_node = [ranks.len() as i64];
        everyone.reduce(None, &mut largest_node, Max, Reduce::All);
        let slot_bytes =
            ((128 << 10) / largest_node[0] as usize).next_power_of_two().clamp(512, 4096 - 128);

        let bytes = Queues::bytes_for(ranks.len(), slot_bytes);
        let window = (settings.use_windows && ranks.len() > 1)
            .then(|| Window::allocate(&comm, &ranks, bytes, ranks.len(), settings.time_limit));
        let barrier = || mpi::traits::CommunicatorCollectives::barrier(comm.as_mpi());
        let queues = window.flatten().map(|window| Queues::new(window, slot_bytes, barrier));
        let is_crowded = ranks.len() > usable_cores(&comm);
        comm.free();
        Ok(Self { ranks, is_crowded, slot_bytes, queues: queues.into() })
    }

    /// The ranks that we reach through the queues.
    pub fn ranks_in_queues(&self) -> &[usize] {
        if self.queues.borrow().is_some() { &self.ranks } else { &[] }
    }

    /// For each rank of `everyone`, the least world rank that it shares queues with, or its own.
    /// Collective.
    pub fn leaders(&self, everyone: &Communicator, me: usize) -> Vec<u32> {
        let ours = *self.ranks_in_queues().first().unwrap_or(&me) as u32;
        let mut leaders = vec![0; everyone.size];
        everyone.gather(bytes_of(&ours), cast_slice_mut(&mut leaders), None);
        leaders
    }

    /// Only for peers that have a place in them.
    #[inline]
    pub fn queues(&self) -> Ref<'_, Queues> {
        Ref::map(self.queues.borrow(), |queues| queues.as_ref().expect("a peer is on the node"))
    }

    /// Collective over the node.
    pub fn free_queues(&self) {
        self.queues.take().into_iter().for_each(Queues::free);
    }
}

/// How many cores the ranks of a node may use between them. Collective.
fn usable_cores(node: &Communicator) -> usize {
    let mut sets = vec![CoreSet::default(); node.size];
    node.gather(bytes_of(&allowed_cores()), cast_slice_mut(&mut sets), None);
    let union = sets.into_iter().reduce(|a, b| from_fn(|word| a[word] | b[word]));
    let allowed: u32 = union.into_iter().flatten().map(u64::count_ones).sum();
    online_cores().min(allowed as usize)
}
