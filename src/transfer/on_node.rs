//! The part of a run between ranks that share memory.

use super::{
    Endpoints,
    chunks::{Chunks, Cursor, DESTINATION},
    plan::{Pop, Push, Task},
    state::{Arrivals, Target},
};
use crate::{
    runtime::Peer,
    sys::{
        memory::Packing,
        mpi::{Loans, Queues},
        shm::Outbox,
    },
};

pub struct OnNode<'r, 'a> {
    pub queues: &'r Queues,
    pub loans: &'r Loans<'r, 'a>,
    pub target: Target<'r, 'a>,
    /// Only a transfer of one array lends it.
    pub first: &'r Endpoints<'a>,
}

/// Moves each task that may go on by one step, and tells whether any did. `attempt` gives a task's
/// state after the step, or `None` if the queue is not ready for it.
#[inline]
fn step_each<T>(
    tasks: &[Task<T>],
    states: &mut [Option<Cursor>],
    is_ready: impl Fn(&Peer) -> bool,
    mut attempt: impl FnMut(&Task<T>, usize, Cursor) -> Option<Option<Cursor>>,
) -> bool {
    let mut has_moved = false;
    for (index, task) in tasks.iter().enumerate() {
        if let Some(at) = states[index]
            && task.after.is_none_or(|earlier| states[earlier as usize].is_none())
            && is_ready(task.peer)
            && let Some(next) = attempt(task, task.peer.node_rank.expect("a peer on the node"), at)
        {
            (states[index], has_moved) = (next, true);
        }
    }
    has_moved
}

#[inline]
fn unless_over(chunks: &Chunks, at: Cursor) -> Option<Cursor> {
    (!chunks.is_over(at)).then_some(at)
}

impl OnNode<'_, '_> {
    /// Gives each peer that `is_ready` one chunk or loan, if there is room.
    #[inline]
    pub fn push(
        &self,
        states: &mut [Option<Cursor>],
        outbox: Outbox,
        is_ready: impl Fn(&Peer) -> bool,
    ) -> bool {
        let Target { plan, arrays, .. } = self.target;
        step_each(&plan.pushes, states, is_ready, |task, peer, at| match &task.job {
            Push::Pack(route, readers) => {
                let chunks = &plan.sends.all[*route].chunks;
                let chunk = chunks.at(at)?;
                let how =
                    Packing { run_bytes: chunk.run_bytes(), has_time_to_spare: plan.only_gives };
                (self.queues)
                    .push(readers, outbox, chunk.bytes(), how, |packed| chunk.pack(arrays, packed))
                    .then(|| unless_over(chunks, chunk.next))
            }
            &Push::Lend(end) => {
                let block = (arrays[0][end], self.first[end].window.expect("the plan fits"));
                self.loans.lend(peer, outbox, block, end == DESTINATION).then_some(None)
            }
        })
    }

    /// Takes one chunk from each peer that `is_ready`, if it has come.
    #[inline]
    pub fn pop(
        &self,
        states: &mut [Option<Cursor>],
        arrivals: &mut Arrivals,
        is_ready: impl Fn(&Peer) -> bool,
    ) -> bool {
        let Target { plan, arrays, .. } = self.target;
        step_each(&plan.pops, states, is_ready, |task, peer, at| match &task.job {
            &Pop::Unpack(route) => {
                let chunks = &plan.receives.all[route].chunks;
                let has_come = self
                    .queues
                    .pop(peer, |packed| arrivals.deliver(self.target, route, at, packed));
                has_come.then(|| unless_over(chunks, chunks.at(at)?.next))
            }
            Pop::Borrow(their_end, strides, chunks) => {
                let (chunk, window) = (chunks.at(at)?, self.first[*their_end].window);
                let (next, lender) =
                    (unless_over(chunks, chunk.next), (peer, task.peer.world_rank));
                let window = window.expect("the plan fits");
                let has_come = self.queues.borrow(lender, window, strides, |theirs| {
                    let mut ends = arrays[0];
                    ends[*their_end] = theirs;
                    chunk.apply(None, |_| ends);
                    next.is_none()
                });
                has_come.then_some(next)
            }
        })
    }
}
