//! How the collectives move data: through the shared window on each node, and between one rank of
//! each node. Long data goes a segment at a time, so that one node can work on a segment while
//! another has the next, and so that buffers stay small.

use super::Nodes;
use crate::{
    comm::Reduction,
    error::Result,
    geometry::{Plan, digest, even_range},
    runtime::{Call, Team},
    sys::{
        memory::{Buffer, Combiner, Pool, RawView, elementwise},
        mpi::Reduce,
    },
    transfer::{Check, CompiledPlan, Endpoint, Operation},
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndarray::{ArrayView1, ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis};
use std::{hash::Hash, slice};

const SEGMENT_BYTES: usize = 4 << 20;
/// What one rank reduces at a time on a single node, where only the cache matters.
const SHARE_BYTES: usize = 256 << 10;
/// A smaller share is not worth an entry in the queue of every rank of the node.
const LEAST_SHARE_BYTES: usize = 1 << 10;

/// One step of a collective. With the length and the root it picks a plan.
#[derive(Clone, Copy, Hash, PartialEq)]
enum Step {
    Broadcast,
    /// The owners combine everyone's shares, in place or at the start of a buffer.
    Combine {
        to_start: bool,
    },
    SpreadShares,
    CollectShares,
    /// Rows between the ranks of a node and one of them, and between those and the root.
    Rows {
        between_nodes: bool,
        is_scatter: bool,
    },
}

impl Nodes {
    fn on_my_node(&self) -> &[usize] {
        &self.ranks()[self.index()]
    }

    /// The rank that holds this node's data: the root on its node, and elsewhere the leader.
    fn collector(&self, root: usize) -> usize {
        if self.0.places[root].0 == self.index() { root } else { self.on_my_node()[0] }
    }

    /// How many ranks of each node reduce a share. Their peers span all nodes.
    fn owners(&self, bytes: usize) -> usize {
        (bytes / LEAST_SHARE_BYTES).clamp(1, self.0.smallest_node)
    }

    fn plan(&self, step: Step, len: usize, element: usize, root: usize) -> Plan {
        let (ranks, me, owners) =
            (self.on_my_node(), self.parent().rank(), self.owners(len * element));
        match step {
            Step::Broadcast => Plan::broadcast(len, self.collector(root), ranks, me),
            Step::Combine { to_start } => Plan::to_shares(len, owners, to_start, ranks, me),
            Step::SpreadShares => Plan::to_shares(len, owners, false, ranks, me).reversed(),
            Step::CollectShares => Plan::from_shares(len, owners, root, ranks, me),
            Step::Rows { between_nodes, is_scatter } => {
                let (collector, in_relay) = (self.collector(root), Vec::from_iter(0..ranks.len()));
                let plan = if between_nodes {
                    let others = self.ranks().iter().filter(|node| !node.contains(&root));
                    Plan::gather_rows(len, others.map(|node| (node[0], &node[..])), root, me)
                } else {
                    let rows = if collector == root { ranks } else { &in_relay };
                    let senders = ranks.iter().copied().zip(rows.iter().map(slice::from_ref));
                    Plan::gather_rows(len, senders, collector, me)
                };
                if is_scatter { plan.reversed() } else { plan }
            }
        }
    }

    /// Runs one step on `len` cells. With a team, the call is agreed on meanwhile; that is only for
    /// a step within the node.
    #[inline]
    fn run(
        &self,
        call: &Call,
        yet_to_agree: Option<&Team>,
        (step, len, root): (Step, usize, usize),
        views: [RawView; 2],
        combine: Option<Combiner>,
    ) -> Result<()> {
        let ends = [views.map(Endpoint::plain)];
        let steps = self.0.plans.get(digest(&(step, len, root)), &ends, || {
            let operation = if combine.is_some() { Operation::Combine } else { Operation::Replace };
            let plan = self.plan(step, len, views[0].element(), root);
            vec![CompiledPlan::new(&[plan], &ends, self.parent(), Check::Done, operation)]
        });
        steps[0].run(call, yet_to_agree, &ends, combine)
    }

    /// The team that has yet to agree on `call`. On one node the first data does not wait for that.
    pub(super) fn begin(&self, call: &Call) -> Result<Option<&Team>> {
        self.parent().context().check_running()?;
        let team = self.parent().team();
        if self.count() == 1 { Ok(Some(team)) } else { team.agree(call, Ok(None)) }
    }

    /// Agrees on `call` and broadcasts. One rank of a node writes each chunk, and all read it.
    pub(super) fn broadcast_in_levels(
        &self,
        call: &Call,
        data: &mut [u8],
        root: usize,
    ) -> Result<()> {
        let (yet_to_agree, root_node) = (self.begin(call)?, self.0.places[root].0);
        let segment_bytes = if self.count() == 1 { data.len() } else { SEGMENT_BYTES };
        for segment in data.chunks_mut(segment_bytes) {
            let step = (Step::Broadcast, segment.len(), root);
            let on_node = |segment: &mut [u8]| {
                self.run(
                    call,
                    yet_to_agree,
                    step,
                    [RawView::writing(&mut ArrayViewMut1::from(segment)); 2],
                    None,
                )
            };
            if self.index() == root_node {
                on_node(segment)?;
            }
            if self.is_leader() && self.count() > 1 {
                self.peers().unchecked().broadcast(segment, root_node);
            }
            if self.index() != root_node {
                on_node(segment)?;
            }
        }
        Ok(())
    }

    /// An owner may have to hold a share from each rank of its node, so that bounds the shares.
    fn segment_len<T>(&self) -> usize {
        let share = SEGMENT_BYTES.div_ceil(self.0.largest_node);
        let share = if self.count() == 1 { share.min(SHARE_BYTES) } else { share };
        (share * self.0.smallest_node).div_ceil(size_of::<T>())
    }

    /// The part of a segment that this rank reduces, which may be none.
    fn own_share<T>(&self, segment: &[T]) -> std::ops::Range<usize> {
        let (owners, local_rank) = (self.owners(size_of_val(segment)), self.local().rank());
        if local_rank < owners { even_range(segment.len(), owners, local_rank) } else { 0..0 }
    }

    /// Each rank reduces a share, on its node and then with its peers, and all ranks of the node
    /// read it.
    pub(super) fn all_reduce_in_levels<T: Pod, R: Reduction<T>>(
        &self,
        call: &Call,
        mut yet_to_agree: Option<&Team>,
        values: &mut [T],
        op: R,
    ) -> Result<()> {
        let combine = elementwise(|a, b| op.combine(a, b));
        for segment in values.chunks_mut(self.segment_len::<T>()) {
            let (len, share) = (segment.len(), self.own_share(segment));
            let mut on_node = |segment: &mut [T], step, combine| {
                let mut view = ArrayViewMut1::from(segment);
                let views = [RawView::writing(&mut view); 2];
                self.run(call, yet_to_agree.take(), (step, len, 0), views, combine)
            };
            on_node(segment, Step::Combine { to_start: false }, Some(&combine))?;
            if self.count() > 1 {
                self.peers().unchecked().reduce(None, &mut segment[share], op, Reduce::All);
            }
            on_node(segment, Step::SpreadShares, None)?;
        }
        Ok(())
    }

    /// The same to one rank, whose `result` is filled.
    pub(super) fn reduce_in_levels<T: Pod, R: Reduction<T>>(
        &self,
        call: &Call,
        mut yet_to_agree: Option<&Team>,
        mine: &[T],
        result: &mut [T],
        op: R,
        root: usize,
    ) -> Result<()> {
        let (root_node, mut results) =
            (self.0.places[root].0, result.chunks_mut(self.segment_len::<T>()));
        let combine = elementwise(|a, b| op.combine(a, b));
        for segment in mine.chunks(self.segment_len::<T>()) {
            let (len, own) = (segment.len(), cast_slice(&segment[self.own_share(segment)]));
            let mut partial = Buffer::holding(Pool::Sends, own, own.len());
            let (from, mut to) =
                (ArrayView1::from(segment), ArrayViewMut1::<T>::from(cast_slice_mut(&mut partial)));
            let views = [RawView::reading(&from), RawView::writing(&mut to)];
            let step = (Step::Combine { to_start: true }, len, 0);
            self.run(call, yet_to_agree.take(), step, views, Some(&combine))?;

            if self.count() > 1 {
                let mut total = Buffer::new(Pool::Receives, partial.len());
                let (input, output) = (cast_slice::<_, T>(&partial), cast_slice_mut(&mut total));
                self.peers().unchecked().reduce(Some(input), output, op, Reduce::To(root_node));
                partial = total;
            }
            if self.index() == root_node {
                let from = ArrayView1::<T>::from(cast_slice(&partial));
                let mut to = ArrayViewMut1::from(results.next().unwrap_or_default());
                let views = [RawView::reading(&from), RawView::writing(&mut to)];
                self.run(call, None, (Step::CollectShares, len, root), views, None)?;
            }
        }
        Ok(())
    }

    /// How many bytes of each rank's share go at a time, so that a leader's relay stays small.
    fn columns(&self, share: usize) -> usize {
        if self.count() == 1 {
            share
        } else {
            SEGMENT_BYTES.div_ceil(self.0.largest_node).min(share)
        }
    }

    /// Room for a segment of this node's shares, on a leader that passes them on.
    fn relay(&self, root: usize, columns: usize) -> (Buffer, [usize; 2]) {
        let passes_on =
            self.collector(root) == self.parent().rank() && self.parent().rank() != root;
        let rows = if passes_on { self.local().size() } else { 0 };
        (Buffer::new(Pool::Sends, rows * columns), [rows, columns])
    }

    /// Agrees on `call` and gathers. `all` is empty off the root.
    pub(super) fn gather_in_levels(
        &self,
        call: &Call,
        mine: &[u8],
        all: &mut [u8],
        root: usize,
    ) -> Result<()> {
        let (yet_to_agree, columns) = (self.begin(call)?, self.columns(mine.len()));
        let mut all = rows_mut([all.len() / mine.len(), mine.len()], all);
        for (part, mut all) in mine.chunks(columns).zip(all.axis_chunks_iter_mut(Axis(1), columns))
        {
            let (mut relay, shape) = self.relay(root, part.len());
            let (mut relay, part) = (rows_mut(shape, &mut relay), rows([1, part.len()], part));
            let (relay, all) = (RawView::writing(&mut relay), RawView::writing(&mut all));
            let step =
                |between_nodes| (Step::Rows { between_nodes, is_scatter: false }, shape[1], root);
            let collected = if self.parent().rank() == root { all } else { relay };
            self.run(call, yet_to_agree, step(false), [RawView::reading(&part), collected], None)?;
            if self.count() > 1 {
                self.run(call, None, step(true), [relay, all], None)?;
            }
        }
        Ok(())
    }

    /// Agrees on `call` and scatters: the steps of a gather, backwards.
    pub(super) fn scatter_in_levels(
        &self,
        call: &Call,
        all: &[u8],
        mine: &mut [u8],
        root: usize,
    ) -> Result<()> {
        let (yet_to_agree, columns) = (self.begin(call)?, self.columns(mine.len()));
        let all = rows([all.len() / mine.len(), mine.len()], all);
        for (part, all) in mine.chunks_mut(columns).zip(all.axis_chunks_iter(Axis(1), columns)) {
            let (mut relay, shape) = self.relay(root, part.len());
            let (mut relay, mut part) =
                (rows_mut(shape, &mut relay), rows_mut([1, part.len()], part));
            let (relay, all) = (RawView::writing(&mut relay), RawView::reading(&all));
            let step =
                |between_nodes| (Step::Rows { between_nodes, is_scatter: true }, shape[1], root);
            if self.count() > 1 {
                self.run(call, None, step(true), [all, relay], None)?;
            }
            let collected = if self.parent().rank() == root { all } else { relay };
            self.run(
                call,
                yet_to_agree,
                step(false),
                [collected, RawView::writing(&mut part)],
                None,
            )?;
        }
        Ok(())
    }
}

fn rows(shape: [usize; 2], bytes: &[u8]) -> ArrayView2<'_, u8> {
    ArrayView2::from_shape(shape, bytes).expect("whole rows")
}

fn rows_mut(shape: [usize; 2], bytes: &mut [u8]) -> ArrayViewMut2<'_, u8> {
    ArrayViewMut2::from_shape(shape, bytes).expect("whole rows")
}
