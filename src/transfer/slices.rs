//! A transfer of slices whose lengths change from call to call, so that no plan is kept.

use super::{Check, CompiledPlan, Endpoint, Operation};
use crate::{comm::Comm, geometry::Plan, runtime::Call, sys::memory::RawView};
use ndarray::{ArrayView1, ArrayViewMut1};

/// A shorter message has arrived before its plan would be compiled.
const LEAST_PLANNED_BYTES: usize = 64 << 10;

/// [`Comm::exchange`], in which long slices go through the node's shared memory.
pub fn exchange_slices<'a, 'b>(
    comm: &Comm,
    call: &Call,
    sends: impl IntoIterator<Item = (usize, &'a [u8])>,
    receives: impl IntoIterator<Item = (usize, &'b mut [u8])>,
) {
    let me = comm.rank();
    let is_planned = |rank: usize, slice: &[u8]| {
        slice.len() >= LEAST_PLANNED_BYTES && rank != me && comm.peer(rank).node_rank.is_some()
    };
    let (sources, other_sends): (Vec<_>, Vec<_>) =
        sends.into_iter().partition(|(to, slice)| is_planned(*to, slice));
    let (targets, other_receives): (Vec<_>, Vec<_>) =
        receives.into_iter().partition(|(from, slice)| is_planned(*from, slice));
    comm.exchange(call, other_sends, other_receives);
    if sources.is_empty() && targets.is_empty() {
        return;
    }

    // Each slice is an array of its own, with a plan of one piece.
    let whole = |slice: &[u8], from, to| Plan::broadcast(slice.len(), from, &[to], me);
    let sending = sources.iter().map(|(to, slice)| whole(slice, me, *to));
    let receiving = targets.iter().map(|(from, slice)| whole(slice, *from, me));
    let plans = Vec::from_iter(sending.chain(receiving));
    let sources = Vec::from_iter(sources.into_iter().map(|(_, slice)| ArrayView1::from(slice)));
    let mut targets =
        Vec::from_iter(targets.into_iter().map(|(_, slice)| ArrayViewMut1::from(slice)));
    let nothing = RawView::nothing(1);
    let reading = sources.iter().map(|source| [RawView::reading(source), nothing]);
    let writing = targets.iter_mut().map(|target| [nothing, RawView::writing(target)]);
    let arrays = Vec::from_iter(reading.chain(writing).map(|views| views.map(Endpoint::plain)));
    let plan = CompiledPlan::new(&plans, &arrays, comm, Check::Done, Operation::Replace);
    plan.run(call, None, &arrays, None).expect("only an agreement can fail");
}
