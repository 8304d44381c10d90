//! From the plans of some arrays to one [`CompiledPlan`]: how each peer is reached, and in what
//! chunks. The two ends of a route make the same choices, each for itself.

use super::{
    Endpoints,
    chunks::{Chunks, CompiledPiece, DESTINATION, SOURCE},
    plan::{Check, CompiledPlan, CompiledRoute, Operation, Pop, Push, Routes, Task},
};
use crate::{
    comm::Comm,
    geometry::{Dims, Offsets, Piece, Plan, Repeat, padded},
    runtime::{Context, Header, Peer},
    sys::{
        memory::{Cells, End, Patterns, Strides},
        mpi::{InPlace, Queues},
    },
};
use smallvec::SmallVec;
use std::{collections::HashMap, rc::Rc};

/// A destination this large does not stay in the cache, so writes should not go through it.
const OUT_OF_CACHE_BYTES: usize = 16 << 20;
/// Several messages of this size keep both ends busy, and each stays in the cache.
const MESSAGE_BYTES: usize = 512 << 10;
/// Up to this size, a second message costs more than it overlaps.
const ONE_MESSAGE_BYTES: usize = 5 << 18;
/// Past this size, we pack what we send faster than MPI does through a datatype.
const DATATYPE_SEND_BYTES: usize = 128 << 10;
/// A piece this large gets messages of its own, which may then need no packing.
const OWN_MESSAGE_BYTES: usize = 16 << 10;
/// Past this size, sending a collective's data with its header saves less than packing it costs.
const ATTACHED_BYTES: usize = 48 << 10;
/// With a header, the most that Open MPI sends over TCP without a handshake.
const EAGER_BYTES: usize = (64 << 10) - 128;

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

    fn attached_and_messages(
        &mut self,
        all: &[Traffic],
        our_end: usize,
        with_datatypes: bool,
    ) -> Routes {
        let limit = self.context.chunk_limit();
        let (mut attached, others): (Vec<_>, Vec<_>) =
            all.iter().partition(|one| self.is_attached(one));
        attached.sort_unstable_by_key(|traffic| traffic.peer.world_rank);
        let mut routes = Vec::with_capacity(all.len());
        let in_one = ChunkSizes { chunk_bytes: usize::MAX, alone_bytes: usize::MAX };
        let mut second_parts = Vec::new();
        for &traffic in &attached {
            let Some(parts) = self.in_two_eager_parts(traffic) else {
                routes.push(self.route(traffic, our_end, in_one));
                continue;
            };
            let [first, second] = parts.each_ref().map(|part| {
                let pieces = part.iter().map(|(array, piece)| (*array, piece)).collect();
                self.route(&Traffic { pieces, ..*traffic }, our_end, in_one)
            });
            routes.push(first);
            second_parts.push(second);
        }
        routes.append(&mut second_parts);

        let may_be_in_place = !matches!(self.check, Check::Neighbors { overlaps: true })
            && (our_end == SOURCE || self.operation == Operation::Replace);
        for traffic in others.into_iter().filter(|one| one.peer.node_rank.is_none()) {
            let bytes = self.bytes(&traffic.pieces);
            let is_long = bytes > ONE_MESSAGE_BYTES;
            let chunk_bytes = if is_long { MESSAGE_BYTES } else { ONE_MESSAGE_BYTES }.min(limit);
            let cuts = ChunkSizes { chunk_bytes, alone_bytes: OWN_MESSAGE_BYTES };
            let is_packed_faster = our_end == SOURCE && bytes > DATATYPE_SEND_BYTES;
            let with_datatypes = with_datatypes && !is_packed_faster;
            let mut route = self.route(traffic, our_end, cuts);
            let alone = route.chunks.0.chunk_by_mut(|_, next| next.joins_previous);
            for [piece] in alone.filter_map(|chunk| <&mut [_; 1]>::try_from(chunk).ok()) {
                let describe =
                    || may_be_in_place.then(|| InPlace::new(&piece.copy, with_datatypes));
                let known = self.in_place.entry(piece.copy.pattern_id());
                piece.in_place = known.or_insert_with(|| describe()?.map(Rc::new)).clone();
            }
            routes.push(route);
        }
        Routes { attached: 0..attached.len(), messages: attached.len()..routes.len(), all: routes }
    }

    /// Whether the traffic travels with a header.
    fn is_attached(&self, Traffic { peer, pieces, .. }: &Traffic) -> bool {
        let most = match self.check {
            Check::Done => return false,
            Check::Team(team) if !team.is_partner(peer) => return false,
            _ if peer.node_rank.is_some() => self.context.slot_limit(),
            Check::Team(_) => ATTACHED_BYTES,
            Check::Neighbors { .. } => Header::MOST_PAYLOAD,
        };
        self.bytes(pieces) <= most.min(self.context.chunk_limit())
    }

    /// Two faces for one peer share a message, unless that would need a handshake which two messages,
    /// as hand-written code sends them, do not.
    fn in_two_eager_parts(&self, traffic: &Traffic) -> Option<[Vec<(usize, Piece)>; 2]> {
        let (bytes, is_off_node) = (self.bytes(&traffic.pieces), traffic.peer.node_rank.is_none());
        if !(traffic.is_on_both_sides && is_off_node && bytes > EAGER_BYTES) {
            return None;
        }
        let (mut first, mut second, mut first_bytes) = (Vec::new(), Vec::new(), 0);
        for &(array, piece) in &traffic.pieces {
            let element = self.arrays[array][DESTINATION].view.element().max(1);
            // The pieces keep their order, which decides how sums round.
            let room = if second.is_empty() { EAGER_BYTES - first_bytes } else { 0 };
            let [fits, rest] = piece.split(room / element)?;
            first_bytes += fits.cells() * element;
            first.extend((fits.cells() > 0).then_some((array, fits)));
            second.extend((rest.cells() > 0).then_some((array, rest)));
        }
        (bytes - first_bytes <= EAGER_BYTES).then_some([first, second])
    }

    /// Ordinary arrays go through the sender's outbox, a chunk at a time. An array in a shared
    /// window is lent to the peer instead, which copies once.
    fn on_node<'t>(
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
