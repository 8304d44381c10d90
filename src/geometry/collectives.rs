//! Plans for the steps of collectives on flat data. Peers are ranks of one communicator.

use super::{Piece, Plan, Route, even_range};
use std::ops::Range;

impl Plan {
    /// This rank's part in some moves, each of pieces from a sender to a receiver.
    fn of_moves(me: usize, moves: impl IntoIterator<Item = (usize, usize, Vec<Piece>)>) -> Self {
        let mut plan = Self::default();
        for (sender, receiver, mut pieces) in moves {
            pieces.retain(|piece| piece.cells() > 0);
            let route = |peer, pieces| Route { peer, pieces, ..Route::default() };
            match (sender == me, receiver == me) {
                _ if pieces.is_empty() => {}
                (true, true) => plan.local = pieces,
                (true, false) => plan.sends.push(route(receiver, pieces)),
                (false, true) => plan.receives.push(route(sender, pieces)),
                (false, false) => {}
            }
        }
        plan
    }

    /// `len` cells from `root` to the same place on the others of `ranks`.
    pub fn broadcast(len: usize, root: usize, ranks: &[usize], me: usize) -> Self {
        let others = ranks.iter().filter(|&&rank| rank != root);
        Self::of_moves(me, others.map(|&rank| (root, rank, vec![run(0..len, 0)])))
    }

    /// Each of `ranks` sends each of the first `owners` that one's share of its `len` cells. A share
    /// keeps its place, or with `to_start` moves to the start of the destination. An owner's own
    /// cells do not move.
    pub fn to_shares(
        len: usize,
        owners: usize,
        to_start: bool,
        ranks: &[usize],
        me: usize,
    ) -> Self {
        let share = |index: usize| {
            let range = even_range(len, owners, index);
            vec![run(range.clone(), if to_start { 0 } else { range.start })]
        };
        let owners = ranks[..owners].iter().copied().enumerate();
        let sends = owners.clone().map(|(index, owner)| (me, owner, share(index)));
        let own = owners.filter(|&(_, owner)| owner == me);
        let receives =
            own.flat_map(|(index, _)| ranks.iter().map(move |&rank| (rank, me, share(index))));
        Self::of_moves(me, sends.chain(receives).filter(|(sender, receiver, _)| sender != receiver))
    }

    /// The first `owners` of `ranks` each send `root` their share of `len` cells, from the start of
    /// their source to its place.
    pub fn from_shares(len: usize, owners: usize, root: usize, ranks: &[usize], me: usize) -> Self {
        let from_owner = |(index, &owner): (usize, &usize)| {
            let range = even_range(len, owners, index);
            (owner, root, vec![run(0..range.len(), range.start)])
        };
        Self::of_moves(me, ranks[..owners].iter().enumerate().map(from_owner))
    }

    /// Each sender gives `root` its rows of `len` cells, in order, for the rows that are listed.
    pub fn gather_rows<'a>(
        len: usize,
        senders: impl Iterator<Item = (usize, &'a [usize])>,
        root: usize,
        me: usize,
    ) -> Self {
        let from_sender = |(sender, rows): (usize, &[usize])| {
            let mut sent = 0;
            let piece = |adjacent: &[usize]| {
                let (shape, from, to) =
                    ([adjacent.len(), len], [sent, 0], [adjacent[0] as isize, 0]);
                sent += adjacent.len() as isize;
                Piece {
                    shape: shape[..].into(),
                    from: from[..].into(),
                    to: to[..].into(),
                    repeats: Vec::new(),
                }
            };
            (sender, root, rows.chunk_by(|row, next| row + 1 == *next).map(piece).collect())
        };
        Self::of_moves(
            me,
            senders.filter(|&(sender, _)| me == root || me == sender).map(from_sender),
        )
    }
}

fn run(from: Range<usize>, to: usize) -> Piece {
    let (shape, from, to) = ([from.len()], [from.start as isize], [to as isize]);
    Piece { shape: shape[..].into(), from: from[..].into(), to: to[..].into(), repeats: Vec::new() }
}
