//! The routes that travel with a header, or as MPI messages of their own.

use super::{ChunkSizes, Compiler, Traffic};
use crate::{
    geometry::Piece,
    runtime::Header,
    sys::mpi::InPlace,
    transfer::{
        chunks::{DESTINATION, SOURCE},
        plan::{Check, Operation, Routes},
    },
};
use std::rc::Rc;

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
/// On a node it is copied twice more than a chunk is, which soon outweighs a chunk's later start.
const ATTACHED_ON_NODE_BYTES: usize = 1 << 9;
const ATTACHED_HALO_ON_NODE_BYTES: usize = 5 << 9;
/// With a header, the most that Open MPI sends over TCP without a handshake.
const EAGER_BYTES: usize = (64 << 10) - 128;

impl Compiler<'_> {
    pub(super) fn attached_and_messages(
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
    pub(super) fn is_attached(&self, Traffic { peer, pieces, .. }: &Traffic) -> bool {
        let (is_on_node, slot_limit) = (peer.node_rank.is_some(), self.context.slot_limit());
        let most = match self.check {
            Check::Done => return false,
            Check::Team(team) if !team.is_partner(peer) => return false,
            Check::Team(_) if is_on_node => slot_limit.min(ATTACHED_ON_NODE_BYTES),
            Check::Neighbors { .. } if is_on_node => slot_limit.min(ATTACHED_HALO_ON_NODE_BYTES),
            Check::Team(_) => ATTACHED_BYTES,
            Check::Neighbors { .. } => Header::MOST_PAYLOAD,
        };
        self.bytes(pieces) <= most.min(self.context.chunk_limit())
    }

    /// Two faces for one peer share a message, unless that would need a handshake which two messages,
    /// as hand-written code sends them, do not.
    fn in_two_eager_parts(&self, traffic: &Traffic) -> Option<[Vec<(usize, Piece)>; 2]> {
        let (bytes, is_off_node) = (self.bytes(&traffic.pieces), traffic.peer.node_rank.is_none());
        let takes_two = bytes.div_ceil(EAGER_BYTES) == 2;
        if !(traffic.is_on_both_sides && is_off_node && takes_two) {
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
}
