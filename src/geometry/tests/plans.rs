use super::seeded;
use crate::geometry::{
    Cuts, Dims, Distribution, Halo, Piece, Plan, RankGrid, Replica, Slabs, default_names,
    doubling_plans, even_range,
    region::{ravel, unravel},
    shape_of, volume,
};
use proptest::prelude::*;
use std::collections::BTreeMap;

pub fn blocks(shape: &[usize], parts: &[usize]) -> Distribution {
    let grid = RankGrid::new(parts, default_names(parts.len())).unwrap();
    let axes =
        shape.iter().enumerate().map(|(axis, &len)| Cuts::even(len, &grid, vec![axis])).collect();
    Distribution::new(grid, axes)
}

/// Each cell of a piece, from the start of the sender's and of the receiver's block.
fn cells(piece: &Piece) -> impl Iterator<Item = [Vec<isize>; 2]> {
    let counts: Vec<usize> = piece
        .shape
        .iter()
        .copied()
        .chain(piece.repeats.iter().map(|repeat| repeat.count))
        .collect();
    (0..volume(&counts)).map(move |position| {
        let index = unravel(position, &counts);
        let (in_box, steps) = index.split_at(piece.shape.len());
        let [mut from, mut to] = [&piece.from, &piece.to].map(|corner| {
            corner.iter().zip(in_box).map(|(start, &at)| start + at as isize).collect::<Vec<_>>()
        });
        for (repeat, &step) in piece.repeats.iter().zip(steps) {
            from[repeat.axis] += step as isize * repeat.from;
            to[repeat.axis] += step as isize * repeat.to;
        }
        [from, to]
    })
}

/// For each receiver, the global index that lands in each cell. Checks that senders and receivers
/// list the same pieces, and that no cell is written twice or read outside its block.
fn deliver(have: &Distribution, plans: &[Plan]) -> Vec<BTreeMap<Vec<isize>, Vec<isize>>> {
    assert_eq!(
        plans.iter().map(|plan| plan.sends.len()).sum::<usize>(),
        plans.iter().map(|plan| plan.receives.len()).sum()
    );
    let arrivals = |(me, plan): (usize, &Plan)| {
        for route in &plan.receives {
            assert_eq!(
                plans[route.peer]
                    .sends
                    .iter()
                    .find(|sent| sent.peer == me)
                    .map(|sent| &sent.pieces),
                Some(&route.pieces)
            );
        }
        let mut landed = BTreeMap::new();
        for (sender, pieces) in
            plan.receives.iter().map(|route| (route.peer, &route.pieces)).chain([(me, &plan.local)])
        {
            for [from, to] in pieces.iter().flat_map(cells) {
                let block = have.region_of(sender).unwrap();
                assert!(
                    block
                        .iter()
                        .zip(&from)
                        .all(|(range, &at)| (0..range.len() as isize).contains(&at))
                );
                let global =
                    block.iter().zip(from).map(|(range, at)| range.start as isize + at).collect();
                assert_eq!(landed.insert(to, global), None);
            }
        }
        landed
    };
    plans.iter().enumerate().map(arrivals).collect()
}

fn shapes_and_parts() -> impl Strategy<Value = (Vec<usize>, Vec<usize>, Vec<usize>)> {
    prop::collection::vec((0..7usize, 1..4usize, 1..4usize), 0..4)
        .prop_map(|axes| axes.into_iter().collect())
}

#[test]
fn the_first_blocks_get_the_extra_cells() {
    assert_eq!([0, 1, 2, 3].map(|block| even_range(10, 4, block)), [0..3, 3..6, 6..8, 8..10]);
    assert_eq!([0, 1, 2, 3].map(|block| even_range(2, 4, block).len()), [1, 1, 0, 0]);
}

#[test]
fn a_plan_among_a_million_ranks_lists_only_partners() {
    let tiles = blocks(&[1 << 20, 1 << 20], &[1024, 1024]);
    let halo = Halo { widths: [1, 1][..].into(), periodic: vec![true; 2], corners: true };
    let peers: Vec<usize> =
        Plan::halo(&tiles, &halo, 0).sends.iter().map(|route| route.peer).collect();
    assert_eq!(peers, [1, 1023, 1024, 1025, 2047, 1023 << 10, (1023 << 10) + 1, (1 << 20) - 1]);
    assert_eq!(
        doubling_plans(&tiles, 12345).iter().map(|plan| plan.sends.len()).sum::<usize>(),
        20
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn redistribution_fills_each_cell_once((shape, from, to) in shapes_and_parts()) {
        let (have, want) = (blocks(&shape, &from), blocks(&shape, &to));
        let plans: Vec<Plan> = (0..volume(&from).max(volume(&to))).map(|me| Plan::between(&have, &want, Replica::Own, me)).collect();
        for (me, landed) in deliver(&have, &plans).into_iter().enumerate() {
            let block = want.region_of(me);
            prop_assert_eq!(landed.len(), block.as_ref().map_or(0, |block| volume(&shape_of(block))));
            for (cell, global) in landed {
                prop_assert!(block.iter().flatten().zip(cell).map(|(range, at)| range.start as isize + at).eq(global));
            }
        }
    }

    /// Overlapped exchanges count on the first half: users read the block while it runs.
    #[test]
    fn a_halo_writes_only_ghosts_and_all_of_them((shape, parts, widths) in shapes_and_parts()) {
        let tiles = blocks(&shape, &parts);
        let halo = Halo { widths: widths[..].into(), periodic: vec![true; shape.len()], corners: true };
        let plans: Vec<Plan> = (0..volume(&parts)).map(|me| Plan::halo(&tiles, &halo, me)).collect();
        for (me, landed) in deliver(&tiles, &plans).into_iter().enumerate() {
            let block = tiles.region_of(me).unwrap();
            let padded: Dims = block.iter().zip(&widths).map(|(range, width)| range.len() + 2 * width).collect();
            prop_assert_eq!(landed.len(), if volume(&shape) == 0 { 0 } else { volume(&padded) - volume(&shape_of(&block)) });
            for (cell, global) in landed {
                prop_assert!(block.iter().zip(&cell).any(|(range, at)| !(0..range.len() as isize).contains(at)));
                prop_assert!((0..shape.len()).all(|axis| (block[axis].start as isize + cell[axis]).rem_euclid(shape[axis] as isize) == global[axis]));
            }
        }
    }

    #[test]
    fn slabs_and_file_shares_are_contiguous((shape, _, _) in shapes_and_parts(), most in 1..40usize) {
        let positions = |region: &[std::ops::Range<usize>]| -> Vec<usize> {
            let index = |position| unravel(position, &shape_of(region)).into_iter().zip(region).map(|(at, range)| range.start + at).collect::<Dims>();
            (0..volume(&shape_of(region))).map(|position| ravel(&index(position), &shape)).collect()
        };
        let slabs = Slabs::new(&shape, most);
        prop_assert!(slabs.iter().all(|slab| (1..=most).contains(&volume(&shape_of(&slab)))));
        prop_assert!(slabs.iter().flat_map(|slab| positions(&slab)).eq(0..volume(&shape)));
        let shares = Distribution::contiguous(&Vec::from_iter(0..40), most, &shape, &Vec::from_iter(0..shape.len()));
        prop_assert!((0..40).filter_map(|id| shares.region_of(id)).flat_map(|share| positions(&share)).eq(0..volume(&shape)));
    }
}
