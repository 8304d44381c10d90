//! The one planner: what moves is `(have[sender] + k·period) ∩ want[receiver]`.

use super::{Cuts, Dims, Distribution, region::unravel, shape_of, volume};
use smallvec::SmallVec;
use std::{
    collections::{BTreeMap, HashMap},
    mem::swap,
};

/// Ghost cells around each block.
#[derive(Clone, Debug, Hash, PartialEq)]
pub struct Halo {
    pub widths: Dims,
    pub periodic: Vec<bool>,
    pub corners: bool,
}

impl Halo {
    /// How many periods of an axis its ghosts reach, to either side.
    pub fn wraps(&self, axis: usize, len: usize) -> usize {
        if self.periodic[axis] && len > 0 { self.widths[axis].div_ceil(len) } else { 0 }
    }
}

/// Which replica a receiver reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replica {
    First,
    /// Its own, or the first if it has none.
    Own,
}

/// One value for each axis. A large job has many pieces, so this is smaller than [`Dims`].
pub type PerAxis<T> = SmallVec<T, 3>;

/// A box of cells that moves. Its corners count from the start of each side's block, so ghosts
/// can be negative.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub shape: PerAxis<usize>,
    pub from: PerAxis<isize>,
    pub to: PerAxis<isize>,
    pub repeats: Vec<Repeat>,
}

/// More boxes like the first, along one axis. A halo that is wider than a period repeats its cells,
/// and the opposite faces of the last axis, which share cache lines, are copied in one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Repeat {
    pub axis: usize,
    /// With the first.
    pub count: usize,
    /// From one box to the next, at the sender and at the receiver.
    pub from: isize,
    pub to: isize,
}

impl Piece {
    pub fn cells(&self) -> usize {
        self.repeats.iter().fold(volume(&self.shape), |cells, repeat| cells * repeat.count)
    }

    /// The first cells, at most `most_cells`, and the rest. Either may be empty. The cut is across an
    /// axis without repeats, so that boxes which overlap keep their order.
    pub fn split(&self, most_cells: usize) -> Option<[Self; 2]> {
        let is_single = |axis: &usize| self.repeats.iter().all(|repeat| repeat.axis != *axis);
        let axis = (0..self.shape.len()).filter(is_single).max_by_key(|&axis| self.shape[axis])?;
        let layer_cells = self.cells() / self.shape[axis];
        let layers = self.shape[axis].min(most_cells / layer_cells);
        let (mut first, mut rest) = (self.clone(), self.clone());
        first.shape[axis] = layers;
        rest.shape[axis] -= layers;
        rest.from[axis] += layers as isize;
        rest.to[axis] += layers as isize;
        Some([first, rest])
    }

    fn reverse(&mut self) {
        swap(&mut self.from, &mut self.to);
        self.repeats.iter_mut().for_each(|repeat| swap(&mut repeat.from, &mut repeat.to));
    }
}

/// All that goes to one peer, or comes from it. Both list the same pieces in the same order.
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub peer: usize,
    pub peer_block: PerAxis<usize>,
    pub pieces: Vec<Piece>,
    /// Whether the peer is a halo's neighbour twice, as the other of two blocks on a periodic axis.
    pub is_on_both_sides: bool,
}

/// One process's part in a transfer.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub local: Vec<Piece>,
    pub sends: Vec<Route>,
    pub receives: Vec<Route>,
}

impl Plan {
    /// Fills every block of `want` from the blocks of `have`.
    pub fn between(have: &Distribution, want: &Distribution, replica: Replica, me: usize) -> Self {
        Planner { have, want, halo: None, replica, me }.plan()
    }

    /// Fills the ghosts around every block.
    pub fn halo(blocks: &Distribution, halo: &Halo, me: usize) -> Self {
        Planner { have: blocks, want: blocks, halo: Some(halo), replica: Replica::Own, me }.plan()
    }

    /// Takes the ghosts to the cells that they mirror, except those around an empty block.
    pub fn accumulation(blocks: &Distribution, halo: &Halo, me: usize) -> Self {
        if blocks.region_of(me).is_none_or(|block| volume(&shape_of(&block)) == 0) {
            return Self::default();
        }
        let mut plan = Self::halo(blocks, halo, me).reversed();
        plan.receives.retain(|route| volume(&route.peer_block) > 0);
        plan
    }

    /// The same cells, moving the other way. Several may then have one destination.
    pub fn reversed(mut self) -> Self {
        swap(&mut self.sends, &mut self.receives);
        let routes = self.sends.iter_mut().chain(&mut self.receives);
        routes.flat_map(|route| &mut route.pieces).chain(&mut self.local).for_each(Piece::reverse);
        self
    }
}

struct Planner<'a> {
    have: &'a Distribution,
    want: &'a Distribution,
    halo: Option<&'a Halo>,
    replica: Replica,
    me: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Sender,
    Receiver,
}

/// Where our block meets one of the other side's, on one axis.
struct Overlap {
    their_block: usize,
    len: usize,
    from: isize,
    to: isize,
    is_ghost: bool,
    /// In how many periods in a row the receiver gets these same cells.
    periods: usize,
}

impl Overlap {
    /// Whether the overlap of the same two blocks in the next period has the same ghosts.
    fn goes_on_as(&self, next: &Self) -> bool {
        self.is_ghost && next.is_ghost && (self.len, self.from) == (next.len, next.from)
    }
}

impl Planner<'_> {
    fn plan(&self) -> Plan {
        let mut receives = self.routes(Role::Receiver);
        let local = receives.iter().position(|route| route.peer == self.me);
        let local = local.map_or_default(|index| receives.remove(index).pieces);
        let mut sends = self.routes(Role::Sender);
        sends.retain(|route| route.peer != self.me);
        Plan { local, sends, receives }
    }

    fn routes(&self, role: Role) -> Vec<Route> {
        let (ours, theirs) =
            if role == Role::Sender { (self.have, self.want) } else { (self.want, self.have) };
        let Some(place) = ours.place(self.me) else { return Vec::new() };
        if role == Role::Sender && self.replica == Replica::First && place.replica != 0 {
            return Vec::new();
        }
        let overlaps: Vec<Vec<Overlap>> = (theirs.axes.iter().enumerate())
            .map(|(axis, cuts)| {
                self.overlaps(role, axis, &ours.axes[axis], place.block[axis], cuts)
            })
            .collect();
        let counts: Dims = overlaps.iter().map(Vec::len).collect();
        let same_replicas = self.replica == Replica::Own
            && self.have.grid.unique_id() == self.want.grid.unique_id()
            && self.have.replica_dims == self.want.replica_dims;
        let replicas = match role {
            Role::Receiver => self.replica_read_by(self.me)..self.replica_read_by(self.me) + 1,
            Role::Sender if same_replicas => place.replica..place.replica + 1,
            Role::Sender => 0..theirs.replicas(),
        };

        let mut routes = BTreeMap::new();
        for combination in 0..volume(&counts) {
            let picks = unravel(combination, &counts);
            let axes = || overlaps.iter().zip(&picks).map(|(all, &pick)| &all[pick]);
            let ghost_axes = axes().filter(|overlap| overlap.is_ghost).count();
            if self.halo.is_some_and(|halo| ghost_axes == 0 || (ghost_axes > 1 && !halo.corners)) {
                continue;
            }
            let block: Dims = axes().map(|overlap| overlap.their_block).collect();
            let (shape, from, to) =
                axes().map(|overlap| (overlap.len, overlap.from, overlap.to)).collect();
            let repeats = axes().enumerate().filter(|(_, overlap)| overlap.periods > 1);
            let repeats = repeats.map(|(axis, overlap)| Repeat {
                axis,
                count: overlap.periods,
                from: 0,
                to: ours.axes[axis].len as isize,
            });
            let piece = Piece { shape, from, to, repeats: repeats.collect() };
            for peer in replicas.clone().map(|replica| theirs.holder(&block, replica)) {
                if role == Role::Receiver || self.replica_read_by(peer) == place.replica {
                    let route = || Route {
                        peer,
                        peer_block: shape_of(&theirs.region(&block))[..].into(),
                        pieces: Vec::with_capacity(1),
                        is_on_both_sides: (0..block.len()).any(|axis| {
                            block[axis] != place.block[axis] && self.is_ring_of_two(axis)
                        }),
                    };
                    routes.entry(peer).or_insert_with(route).pieces.push(piece.clone());
                }
            }
        }
        routes.into_values().map(|route| Route { pieces: pair_up(route.pieces), ..route }).collect()
    }

    fn is_ring_of_two(&self, axis: usize) -> bool {
        self.halo.is_some_and(|halo| halo.periodic[axis]) && self.have.axes[axis].parts == 2
    }

    fn replica_read_by(&self, receiver: usize) -> usize {
        match self.replica {
            Replica::First => 0,
            Replica::Own => self.have.place(receiver).map_or(0, |place| place.replica),
        }
    }

    fn overlaps(
        &self,
        role: Role,
        axis: usize,
        ours: &Cuts,
        our_block: usize,
        theirs: &Cuts,
    ) -> Vec<Overlap> {
        let signed =
            |cuts: &Cuts, block| (cuts.range(block).start as isize, cuts.range(block).end as isize);
        let (width, wraps) = self.halo.map_or((0, 0), |halo| {
            (halo.widths[axis] as isize, halo.wraps(axis, ours.len) as isize)
        });
        let mine = signed(ours, our_block);
        let mut overlaps = Vec::<Overlap>::new();
        // For each of their blocks, where its latest overlap is.
        let mut latest = HashMap::<usize, usize>::new();
        for period in (-wraps..=wraps).map(|k| k * ours.len as isize) {
            let shift = if role == Role::Sender { period } else { -period };
            for their_block in theirs.between(mine.0 + shift - width, mine.1 + shift + width) {
                let other = signed(theirs, their_block);
                let (have, want) = if role == Role::Sender { (mine, other) } else { (other, mine) };
                let low = (have.0 + period).max(want.0 - width);
                let high = (have.1 + period).min(want.1 + width);
                if low >= high {
                    continue;
                }
                let next = Overlap {
                    their_block,
                    len: (high - low) as usize,
                    from: low - period - have.0,
                    to: low - want.0,
                    is_ghost: period != 0 || their_block != our_block,
                    periods: 1,
                };
                match latest.get(&their_block).map(|&index| &mut overlaps[index]) {
                    Some(last) if last.goes_on_as(&next) => last.periods += 1,
                    _ => {
                        latest.extend((wraps > 1).then_some((their_block, overlaps.len())));
                        overlaps.push(next);
                    }
                }
            }
        }
        overlaps
    }
}

/// Puts the pieces in the receiver's order, and joins opposite faces.
fn pair_up(mut pieces: Vec<Piece>) -> Vec<Piece> {
    pieces.sort_unstable_by(|a, b| a.to.cmp(&b.to));
    let mut paired: Vec<Piece> = Vec::with_capacity(pieces.len());
    for piece in pieces {
        let last = piece.shape.len().saturating_sub(1);
        let is_opposite = |first: &&mut Piece| {
            first.repeats.is_empty()
                && piece.repeats.is_empty()
                && first.shape == piece.shape
                && first.to[..last] == piece.to[..last]
        };
        match paired.iter_mut().rev().take(2).find(is_opposite) {
            Some(first) => {
                let (from, to) =
                    (piece.from[last] - first.from[last], piece.to[last] - first.to[last]);
                first.repeats.push(Repeat { axis: last, count: 2, from, to });
            }
            None => paired.push(piece),
        }
    }
    paired
}
