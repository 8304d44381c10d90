//! An all-gather in a logarithmic number of messages per process.

use super::{Dims, Distribution, Piece, Plan, Route, shape_of, volume};

/// The steps that spread each replica's blocks over it, once every process has its own block in
/// its copy of the whole array. Each step doubles what a process holds along one axis. Pieces count
/// from the start of the whole array on both sides.
pub fn doubling_plans(blocks: &Distribution, me: usize) -> Vec<Plan> {
    let Some(place) = blocks.place(me) else { return Vec::new() };
    let whole: Dims = blocks.axes.iter().map(|cuts| cuts.len).collect();
    let mut held = blocks.region(&place.block);
    let mut plans = Vec::new();
    // The last axis goes first, so that the later and larger steps are contiguous.
    for (axis, cuts) in blocks.axes.iter().enumerate().rev() {
        let (parts, mine) = (cuts.parts, place.block[axis]);
        for step in (0..).map(|power| 1 << power).take_while(|&step| step < parts) {
            let route = |peer_index: usize, first: usize| {
                let past = first + step.min(parts - step);
                let runs = [first..past.min(parts), 0..past.saturating_sub(parts)];
                let pieces = runs.into_iter().filter(|run| !run.is_empty()).filter_map(|run| {
                    let mut region = held.clone();
                    region[axis] = cuts.range(run.start).start..cuts.range(run.end - 1).end;
                    let corner = || region.iter().map(|range| range.start as isize).collect();
                    let piece = Piece {
                        shape: shape_of(&region)[..].into(),
                        from: corner(),
                        to: corner(),
                        repeats: Vec::new(),
                    };
                    (volume(&piece.shape) > 0).then_some(piece)
                });
                let mut block = place.block.clone();
                block[axis] = peer_index;
                let peer = blocks.holder(&block, place.replica);
                let (peer_block, pieces) = (whole[..].into(), pieces.collect());
                let route = Route { peer, peer_block, pieces, is_on_both_sides: false };
                if route.pieces.is_empty() { Vec::new() } else { vec![route] }
            };
            let (behind, ahead) = ((mine + parts - step) % parts, (mine + step) % parts);
            plans.push(Plan {
                local: Vec::new(),
                sends: route(behind, mine),
                receives: route(ahead, ahead),
            });
        }
        held[axis] = 0..cuts.len;
    }
    plans
}
