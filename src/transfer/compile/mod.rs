//! From the plans of some arrays to one [`CompiledPlan`]: how each peer is reached, and in what
//! chunks. The two ends of a route make the same choices, each for itself.

mod messages;
mod queues;

use super::{
    Endpoints,
    chunks::{Chunks, CompiledPiece, DESTINATION, SOURCE},
    plan::{Check, CompiledPlan, CompiledRoute, Operation},
};
use crate::{
    comm::Comm,
    geometry::{Dims, Offsets, Piece, Plan, Repeat},
    runtime::{Context, Peer},
    sys::{
        memory::{Cells, End, Patterns, Strides},
        mpi::{InPlace, Queues},
    },
};
use smallvec::SmallVec;
use std::{collections::HashMap, rc::Rc};

/// A destination this large does not stay in the cache, so writes should not go through it.
const OUT_OF_CACHE_BYTES: usize = 16 << 20;

/// The pieces of all arrays that go to one peer, or come from it.
struct Traffic<'a> {
    peer: &'static Peer,
    peer_block: &'a [usize],
    pieces: SmallVec<(usize, &'a Piece), 1>,
    is_on_both_sides: bool,
}

#[derive(Clone, Copy)]
struct ChunkSizes {
    chunk_bytes: usize,
    /// A piece this large shares its chunks with no other.
    alone_bytes: usize,
}

struct Compiler<'a> {
    context: &'static Context,
    check: Check<'a>,
    operation: Operation,
    arrays: &'a [Endpoints<'a>],
    strides: Vec<[Rc<Strides>; 2]>,
    bypass_cache: bool,
    patterns: Patterns,
    in_place: HashMap<usize, Option<Rc<InPlace>>>,
    peer_strides: HashMap<Dims, Rc<Strides>>,
    piece_count: usize,
}

impl CompiledPlan {
    /// There is one plan for each array. Their peers are ranks of `comm`.
    pub fn new(
        plans: &[Plan],
        arrays: &[Endpoints],
        comm: &Comm,
        check: Check,
        operation: Operation,
    ) -> Self {
        let (sends, receives) = (by_peer(plans, comm, SOURCE), by_peer(plans, comm, DESTINATION));
        let of_array =
            |(array, plan): (usize, &'_ Plan)| (0..plan.local.len()).map(move |at| (array, at));
        let local = plans.iter().enumerate().flat_map(of_array);
        let local: Vec<_> = local.map(|(array, at)| (array, &plans[array].local[at])).collect();
        let mut compiler = Compiler {
            context: comm.context(),
            check,
            operation,
            arrays,
            strides: arrays.iter().map(|ends| ends.map(|end| end.view.strides())).collect(),
            bypass_cache: false,
            patterns: Patterns::default(),
            in_place: HashMap::new(),
            peer_strides: HashMap::new(),
            piece_count: 0,
        };
        let arriving =
            receives.iter().map(|traffic| compiler.bytes(&traffic.pieces)).sum::<usize>();
        compiler.bypass_cache = arriving + compiler.bytes(&local) >= OUT_OF_CACHE_BYTES;
        compiler.finish(&local, &sends, &receives)
    }
}

/// The sends or the receives. Everyone serves its peers in order of distance, so that no bounded
/// queue waits for a later one.
fn by_peer<'a>(plans: &'a [Plan], comm: &Comm, our_end: usize) -> Vec<Traffic<'a>> {
    let (me, ranks) = (comm.rank(), comm.size());
    let mut routes = Vec::new();
    for (array, plan) in plans.iter().enumerate() {
        let of_array = if our_end == SOURCE { &plan.sends } else { &plan.receives };
        routes.extend(of_array.iter().map(|route| (array, route)));
    }
    let distance = |peer| if our_end == SOURCE { ranks + peer - me } else { ranks + me - peer };
    routes.sort_by_key(|(_, route)| distance(route.peer) % ranks);
    let traffic = routes.chunk_by(|a, b| a.1.peer == b.1.peer).map(|same| Traffic {
        peer: comm.peer(same[0].1.peer),
        peer_block: &same[0].1.peer_block,
        pieces: (same.iter())
            .flat_map(|&(array, route)| route.pieces.iter().map(move |piece| (array, piece)))
            .collect(),
        is_on_both_sides: same.iter().any(|(_, route)| route.is_on_both_sides),
    });
    traffic.collect()
}

impl Compiler<'_> {
    fn finish<'t>(
        mut self,
        local: &[(usize, &Piece)],
        sends: &[Traffic<'t>],
        receives: &[Traffic<'t>],
    ) -> CompiledPlan {
        let has_messages = |all: &[Traffic]| all.iter().any(|one| one.peer.node_rank.is_none());
        // In an exchange both ways, packing measures faster than MPI's datatypes.
        let with_datatypes = !(has_messages(sends) && has_messages(receives));
        let mut plan = CompiledPlan {
            context: self.context,
            arrays: (self.strides.iter().zip(self.arrays))
                .map(|(strides, ends)| {
                    [0, 1].map(|e| (strides[e].clone(), ends[e].window.is_some()))
                })
                .collect(),
            local: self.chunks(local, [Place::Ours; 2], self.local_cuts(local)),
            sends: self.attached_and_messages(sends, SOURCE, with_datatypes),
            receives: self.attached_and_messages(receives, DESTINATION, with_datatypes),
            pushes: Vec::new(),
            pops: Vec::new(),
            neighbors: Vec::new(),
            order: Vec::new(),
            only_gives: self.arrays.iter().all(|ends| ends[DESTINATION].view.shape().contains(&0)),
            bytes_sent: sends.iter().map(|traffic| self.bytes(&traffic.pieces)).sum(),
            bytes: 0,
        };
        self.on_node(&mut plan, sends, receives);
        if matches!(self.check, Check::Neighbors { .. }) {
            plan.neighbors = sends.iter().chain(receives).map(|traffic| traffic.peer).collect();
            plan.neighbors.sort_unstable_by_key(|peer| peer.world_rank);
            plan.neighbors.dedup_by_key(|peer| peer.world_rank);
        }
        if self.operation == Operation::Combine {
            plan.order = (0..plan.receives.all.len()).collect();
            plan.order.sort_by_key(|&route| plan.receives.all[route].peer.world_rank);
        }
        plan.sends.all.shrink_to_fit();
        plan.receives.all.shrink_to_fit();
        plan.pushes.shrink_to_fit();
        plan.pops.shrink_to_fit();
        plan.bytes = size_of::<CompiledPlan>()
            + (sends.len() + receives.len()) * size_of::<CompiledRoute>()
            + size_of_val(&plan.pushes[..])
            + size_of_val(&plan.pops[..])
            + self.piece_count * size_of::<CompiledPiece>()
            + self.patterns.bytes();
        plan
    }

    fn bytes(&self, pieces: &[(usize, &Piece)]) -> usize {
        let element = |array: usize| self.arrays[array][DESTINATION].view.element();
        pieces.iter().map(|&(array, piece)| piece.cells() * element(array)).sum()
    }

    /// Several chunks keep both ends busy, and large ones cost less each, as long as they fit the
    /// second-level cache.
    fn cuts_on_node(&self, pieces: &[(usize, &Piece)]) -> ChunkSizes {
        const CHUNKS: usize = 4;
        // A ghost often shares its cache line with a cell that is sent, so it must come soon after.
        let is_halo = matches!(self.check, Check::Neighbors { .. });
        let largest = if is_halo { 64 << 10 } else { Queues::LARGEST_CHUNK };
        let bytes = (self.bytes(pieces) / CHUNKS).clamp(48 << 10, largest);
        let chunk_bytes = bytes.min(self.context.chunk_limit());
        ChunkSizes { chunk_bytes, alone_bytes: chunk_bytes }
    }

    /// A transpose wants many rows at once, so that it writes whole cache lines.
    fn local_cuts(&self, pieces: &[(usize, &Piece)]) -> ChunkSizes {
        let transposes = |[from, to]: &[Rc<Strides>; 2]| from.densest_axis() != to.densest_axis();
        let cuts = self.cuts_on_node(pieces);
        let factor = if self.strides.iter().any(transposes) { 12 } else { 1 };
        ChunkSizes { chunk_bytes: factor * cuts.chunk_bytes, ..cuts }
    }

    fn route(&mut self, traffic: &Traffic, our_end: usize, cuts: ChunkSizes) -> CompiledRoute {
        let mut places = [Place::Packed; 2];
        places[our_end] = Place::Ours;
        CompiledRoute { peer: traffic.peer, chunks: self.chunks(&traffic.pieces, places, cuts) }
    }

    fn chunks(
        &mut self,
        pieces: &[(usize, &Piece)],
        places: [Place; 2],
        cuts: ChunkSizes,
    ) -> Chunks {
        // Elements are combined whole, however large they are.
        let least = match self.operation {
            Operation::Combine => {
                self.arrays.iter().map(|ends| ends[DESTINATION].view.element()).max()
            }
            Operation::Replace => None,
        };
        let cuts = ChunkSizes { chunk_bytes: cuts.chunk_bytes.max(least.unwrap_or(0)), ..cuts };
        let bypass_cache = self.bypass_cache && !matches!(places[DESTINATION], Place::Packed);
        // The bytes in the latest chunk, if another piece may join it.
        let mut filled = None;
        let mut compiled = Vec::with_capacity(pieces.len());
        for &(array, piece) in pieces {
            let cells = [SOURCE, DESTINATION].map(|end| self.cells(array, piece, end, places[end]));
            let bytes = self.bytes(&[(array, piece)]);
            let is_small = bytes < cuts.alone_bytes.min(cuts.chunk_bytes);
            let start = filled.filter(|filled| is_small && filled + bytes <= cuts.chunk_bytes);
            let packed = End::Packed(start.unwrap_or(0));
            let ends = cells.each_ref().map(|cells| cells.as_ref().map_or(packed, End::Array));
            compiled.push(CompiledPiece {
                copy: self.patterns.copy(ends, cuts.chunk_bytes, bypass_cache),
                array: array as u32,
                joins_previous: start.is_some(),
                in_place: None,
            });
            filled = is_small.then(|| start.unwrap_or(0) + bytes);
        }
        self.piece_count += compiled.len();
        Chunks(compiled.into())
    }

    fn cells(&self, array: usize, piece: &Piece, end: usize, place: Place) -> Option<Cells> {
        let strides = match place {
            Place::Ours => &self.strides[array][end],
            Place::Theirs(strides) => strides,
            Place::Packed => return None,
        };
        let origin = |axis| self.arrays[array][end].origin.get(axis).map_or(0, |&at| at as isize);
        let in_block = [&piece.from, &piece.to][end].iter();
        let corner: Offsets = in_block.enumerate().map(|(axis, at)| at + origin(axis)).collect();
        let step: [fn(&Repeat) -> isize; 2] = [|repeat| repeat.from, |repeat| repeat.to];
        Some(Cells::new(strides, &corner, &piece.shape, &piece.repeats, step[end]))
    }
}

/// Where one end of a copy is.
#[derive(Clone, Copy)]
enum Place<'a> {
    Ours,
    /// In a block that the peer lends.
    Theirs(&'a Rc<Strides>),
    Packed,
}
