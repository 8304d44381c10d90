//! The routes that go through the node's queues, as chunks or as loans.

use super::{Compiler, Place, Traffic};
use crate::{
    geometry::{Piece, padded},
    runtime::Peer,
    sys::memory::Strides,
    transfer::{
        chunks::{DESTINATION, SOURCE},
        plan::{Check, CompiledPlan, Operation, Pop, Push, Task},
    },
};

impl Compiler<'_> {
    /// Ordinary arrays go through the sender's outbox, a chunk at a time. An array in a shared
    /// window is lent to the peer instead, which copies once.
    pub(super) fn on_node<'t>(
        &mut self,
        plan: &mut CompiledPlan,
        sends: &[Traffic<'t>],
        receives: &[Traffic<'t>],
    ) {
        let in_queues = |one: &&Traffic| one.peer.node_rank.is_some() && !self.is_attached(one);
        let [sends, receives] =
            [sends, receives].map(|all| Vec::from_iter(all.iter().filter(in_queues)));
        // A queue can hold a task from each direction. Both ends put the lent destination first.
        for &traffic in &receives {
            if self.lent_end(traffic, DESTINATION) == Some(DESTINATION) {
                add(&mut plan.pushes, traffic.peer, Push::Lend(DESTINATION));
            }
        }
        let mut last_packed: Option<&Traffic> = None;
        for traffic @ &Traffic { peer, .. } in sends {
            match self.lent_end(traffic, SOURCE) {
                Some(SOURCE) => add(&mut plan.pushes, peer, Push::Lend(SOURCE)),
                Some(_) => add(&mut plan.pops, peer, self.borrowing(traffic, DESTINATION)),
                None => match plan.pushes.last_mut() {
                    Some(Task { job: Push::Pack(_, readers), .. })
                        if last_packed.is_some_and(|last| self.can_share(last, traffic)) =>
                    {
                        readers.extend(peer.node_rank);
                    }
                    _ => {
                        let job =
                            Push::Pack(plan.sends.all.len(), peer.node_rank.into_iter().collect());
                        let cuts = self.cuts_on_node(&traffic.pieces);
                        plan.sends.all.push(self.route(traffic, SOURCE, cuts));
                        add(&mut plan.pushes, peer, job);
                        last_packed = Some(traffic);
                    }
                },
            }
        }
        for traffic @ &Traffic { peer, .. } in receives {
            match self.lent_end(traffic, DESTINATION) {
                Some(SOURCE) => add(&mut plan.pops, peer, self.borrowing(traffic, SOURCE)),
                Some(_) => {}
                None => {
                    add(&mut plan.pops, peer, Pop::Unpack(plan.receives.all.len()));
                    let cuts = self.cuts_on_node(&traffic.pieces);
                    plan.receives.all.push(self.route(traffic, DESTINATION, cuts));
                }
            }
        }
    }

    /// Whether two peers get the same cells, and can read the same chunks.
    fn can_share(&self, one: &Traffic, other: &Traffic) -> bool {
        let is_same = |(a, b): (&(usize, &Piece), &(usize, &Piece))| {
            (a.0, &a.1.shape, &a.1.from, &a.1.repeats) == (b.0, &b.1.shape, &b.1.from, &b.1.repeats)
        };
        // A neighbour must not wait for another, nor a chunk pass a loan in its queue.
        !matches!(self.check, Check::Neighbors { .. })
            && self.arrays[0][DESTINATION].window.is_none()
            && one.pieces.len() == other.pieces.len()
            && one.pieces.iter().zip(&other.pieces).all(is_same)
    }

    /// Which end of some traffic is lent, if either.
    fn lent_end(&self, traffic: &Traffic, our_end: usize) -> Option<usize> {
        let ([ends], Operation::Replace) = (self.arrays, self.operation) else { return None };
        [SOURCE, DESTINATION].into_iter().find(|&end| {
            let row = || match end == our_end {
                true => ends[end].view.shape().last().copied(),
                false => padded(traffic.peer_block, ends[end].origin).last().copied(),
            };
            ends[end].window.is_some_and(|window| window.is_mapped_by(traffic.peer.world_rank))
                && !is_sparse(&traffic.pieces, row().unwrap_or(1), ends[end].view.element())
        })
    }

    fn borrowing(&mut self, traffic: &Traffic, their_end: usize) -> Pop {
        let end = &self.arrays[0][their_end];
        let known = self.peer_strides.entry(padded(traffic.peer_block, end.origin));
        let theirs = known
            .or_insert_with_key(|shape| Strides::row_major(shape.clone(), end.view.element()))
            .clone();
        let mut places = [Place::Ours; 2];
        places[their_end] = Place::Theirs(&theirs);
        let chunks = self.chunks(&traffic.pieces, places, self.cuts_on_node(&traffic.pieces));
        Pop::Borrow(their_end, theirs, chunks)
    }
}

fn add<T>(tasks: &mut Vec<Task<T>>, peer: &'static Peer, job: T) {
    let after = tasks.iter().position(|task| task.peer.world_rank == peer.world_rank);
    tasks.push(Task { peer, job, after: after.map(|index| index as u32) });
}

/// Whether most cells lie in short runs with gaps between them. Packed, those take fewer cache
/// lines from one core to the other, and share none with cells that their owner is writing.
fn is_sparse(pieces: &[(usize, &Piece)], row: usize, element: usize) -> bool {
    const LINE: usize = 64;
    let pieces = pieces.iter().map(|(_, piece)| *piece);
    let cells: usize = pieces.clone().map(Piece::cells).sum();
    // In a large transfer the second copy weighs more.
    let (short_run, wide_gap) =
        if cells * element < 64 << 10 { (8 * LINE, 1) } else { (LINE, LINE) };
    let is_thin = |piece: &&Piece| {
        let len = piece.shape.last();
        len.is_some_and(|&len| len * element < short_run && (row - len) * element >= wide_gap)
    };
    2 * pieces.filter(is_thin).map(Piece::cells).sum::<usize>() > cells
}
