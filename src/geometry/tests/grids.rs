use super::seeded;
use crate::{Error, Group, RankGrid, Result, balanced_shape, default_names, shape_for_array};
use ndarray::{Array, ArrayD, Axis, Slice, array};
use proptest::prelude::*;
use std::{
    assert_matches,
    collections::{BTreeSet, HashSet},
};

fn lines(grid: &RankGrid, dim: &str) -> Vec<Vec<usize>> {
    let through = |id| grid.submesh_of(id, [dim]).unwrap().process_ids();
    grid.process_ids().into_iter().map(through).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn fixing_dimensions() -> Result<()> {
    let grid = RankGrid::new([2, 3], ["x", "y"])?;
    assert_eq!(grid.select("x", 0)?, RankGrid::from_ranks([0, 1, 2], ["y"])?);
    assert_eq!(grid.select("y", 1)?, RankGrid::from_ranks([1, 4], ["x"])?);
    let one = grid.select("x", 1)?.select("y", 1)?;
    assert_eq!((one.ndim(), one.process_ids()), (0, vec![4]));
    Ok(())
}

#[test]
fn look_ups() -> Result<()> {
    let grid = RankGrid::new([2, 3], ["x", "y"])?;
    assert_eq!((grid.dim_size("x")?, grid.dim_size(1)?), (2, 3));
    assert!(grid.contains(0) && !grid.contains(6));
    let along = |id, dim: usize| grid.coordinates_of(id).map(|coordinates| coordinates[dim]);
    assert_eq!(
        [along(2, 0), along(4, 1), along(5, 1), along(8, 0)],
        [Some(0), Some(1), Some(2), None]
    );
    assert_eq!(grid.id_at([0, 0])?, 0);
    Ok(())
}

#[test]
fn unique_id_follows_the_table_alone() -> Result<()> {
    let grid = RankGrid::new([2, 3], ["x", "y"])?;
    let unnamed = RankGrid::new([2, 3], default_names(2))?;
    assert_eq!(unnamed.dim_names(), ["d0", "d1"]);
    assert_eq!(grid.unique_id(), unnamed.unique_id());
    assert_eq!(grid.unique_id(), 8_599_139_559_930_583_280, "it must not change between runs");
    let others = [
        RankGrid::new([3, 2], ["x", "y"])?,
        RankGrid::from_ranks(array![[1, 0, 2], [3, 4, 5]], ["x", "y"])?,
    ];
    assert!(others.iter().all(|other| other.unique_id() != grid.unique_id()));
    let distinct: HashSet<_> =
        [grid.clone(), grid.with_periodic(["x"])?, unnamed, RankGrid::new([2, 3], ["x", "y"])?]
            .into();
    assert_eq!(distinct.len(), 3);
    Ok(())
}

#[test]
fn reordering_flattening_and_unflattening() -> Result<()> {
    let moved = RankGrid::new([2, 4, 4], ["dp", "pp", "mp"])?.reorder(["pp"])?;
    assert_eq!(moved.shape(), [4, 2, 4]);
    assert!(
        moved
            .process_ids()
            .into_iter()
            .take(16)
            .eq([0..4, 16..20, 4..8, 20..24].into_iter().flatten())
    );
    assert_eq!(moved.select("pp", 0)?.table(), array![[0, 1, 2, 3], [16, 17, 18, 19]].into_dyn());

    let cube = RankGrid::new([2, 2, 2], ["dp", "cp", "tp"])?;
    assert_eq!(lines(&cube.flatten(["dp", "cp"], "both")?, "both"), [[0, 2, 4, 6], [1, 3, 5, 7]]);
    assert_eq!(lines(&cube.flatten(["dp", "tp"], "both")?, "both"), [[0, 1, 4, 5], [2, 3, 6, 7]]);

    let flat = RankGrid::new([4, 2], ["dp", "tp"])?;
    let split = flat.unflatten("dp", [2, 2], ["a", "b"])?;
    assert_eq!((split.shape(), lines(&split, "tp")), (&[2, 2, 2][..], lines(&flat, "tp")));
    Ok(())
}

#[test]
fn neighbors_wrap_only_where_periodic() -> Result<()> {
    let grid = RankGrid::new([3, 3], ["y", "x"])?.with_periodic(["x"])?;
    assert_eq!((grid.neighbor_of(0, [1, -1])?, grid.neighbor_of(0, [-1, 1])?), (Some(5), None));
    assert_eq!(
        grid.shift_of(4, "x", isize::MIN)?.destination,
        Some(3 + (1 + isize::MIN.rem_euclid(3) as usize) % 3)
    );
    assert!(grid.slice("x", ..)?.is_periodic("x")? && !grid.slice("x", 1..)?.is_periodic("x")?);
    Ok(())
}

#[test]
fn bad_grids_are_named() -> Result<()> {
    let grid = RankGrid::new([2, 3], ["x", "y"])?;
    let refused = [
        (RankGrid::new([2, 0], ["x", "y"]), "[2, 0]"),
        (RankGrid::new([usize::MAX, 2], ["x", "y"]), "too large"),
        (grid.select("x", 2), "index 2"),
        (grid.slice("y", 1..=3), "1..4"),
        (grid.slice("y", 1..1), "at least 1"),
        (grid.reorder(["x", "x"]), "\"x\" is given twice"),
        (grid.flatten(["x"], "y"), "\"y\" is given twice"),
        (grid.unflatten("y", [2, 2], ["a", "b"]), "[2, 2]"),
        (grid.submesh_of(9, ["x"]), "process id 9"),
    ];
    for (result, words) in refused {
        let text = result.unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
    }
    Ok(())
}

#[test]
fn balanced_shapes() -> Result<()> {
    for shape in [&[9, 8][..], &[15, 12], &[5, 5], &[4, 2, 2], &[7, 1], &[1024, 1024], &[]] {
        assert_eq!(balanced_shape(shape.iter().product(), vec![None; shape.len()])?, shape);
    }
    assert_eq!(balanced_shape(24, [Some(3), None, None])?, [3, 4, 2]);
    assert_matches!(balanced_shape(7, [Some(2), None]), Err(Error::Invalid { .. }));
    assert_matches!(balanced_shape(7, [Some(0), None]), Err(Error::Invalid { .. }));
    assert_matches!(balanced_shape(8, [Some(2)]), Err(Error::ShapeDoesNotFit { .. }));
    assert_eq!(balanced_shape(61_261_200, [None; 32])?[..2], [17, 13]);
    assert_eq!(shape_for_array(2, [100, 100])?, [2, 1]);
    Ok(())
}

fn pairs_on_different_nodes(grid: &RankGrid, node_of: impl Fn(usize) -> usize) -> usize {
    let table = grid.table();
    let along = |axis| {
        table
            .lanes(Axis(axis))
            .into_iter()
            .map(|line| {
                line.windows(2)
                    .into_iter()
                    .filter(|pair| node_of(pair[0]) != node_of(pair[1]))
                    .count()
            })
            .sum::<usize>()
    };
    (0..grid.ndim()).map(along).sum()
}

#[test]
fn tiles_keep_neighbors_on_their_node() -> Result<()> {
    let nodes: Vec<Vec<usize>> =
        (0..64).map(|node| (64 * node..64 * node + 64).collect()).collect();
    assert_eq!(pairs_on_different_nodes(&RankGrid::new([64, 64], ["y", "x"])?, |id| id / 64), 4032);
    assert_eq!(
        pairs_on_different_nodes(&RankGrid::tiled(&nodes, [64, 64], ["y", "x"])?, |id| id / 64),
        896
    );

    let node_of = |id: usize| (id % 256) / 60;
    let unequal: Vec<Vec<usize>> =
        (0..5).map(|node| (0..256).filter(|&id| node_of(id) == node).collect()).collect();
    let tiled =
        pairs_on_different_nodes(&RankGrid::tiled(&unequal, [16, 16], ["y", "x"])?, node_of);
    assert!(tiled < pairs_on_different_nodes(&RankGrid::new([16, 16], ["y", "x"])?, node_of));
    Ok(())
}

#[test]
fn drawing() -> Result<()> {
    let grid =
        RankGrid::from_ranks(array![[2, 4, 15], [0, 1, 3]], ["x", "y"])?.with_periodic(["y"])?;
    assert_eq!(
        grid.to_string(),
        "mesh (x: 2, y: 3 periodic)\n       y=0  y=1  y=2\n  x=0    2    4   15\n  x=1    0    1    3"
    );
    assert_eq!(RankGrid::new([1024, 1024], ["y", "x"])?.to_string().lines().count(), 13);
    Ok(())
}

#[test]
fn groups_keep_mpi_order() -> Result<()> {
    let all = Group::new(10..16);
    let (a, b) = (all.include([4, 0, 2])?, all.exclude([0, 3])?);
    assert_eq!(a.union(&b).world_ranks(), [14, 10, 12, 11, 15]);
    assert_eq!(a.intersection(&b).world_ranks(), [14, 12]);
    assert_eq!(b.difference(&a).world_ranks(), [11, 15]);
    assert_eq!(a.translate([0, 1], &b)?, [Some(2), None]);
    assert_matches!(a.include([3]), Err(Error::RankOutOfRange { rank: 3, size: 3, .. }));
    Ok(())
}

/// A table of shuffled ids with gaps, and a shuffled order of its axes.
fn tables() -> impl Strategy<Value = (ArrayD<usize>, Vec<usize>)> {
    prop::collection::vec(1..4usize, 1..5).prop_flat_map(|shape| {
        let ids = Just((0..shape.iter().product()).map(|id| 3 * id).collect::<Vec<usize>>())
            .prop_shuffle();
        let order = Just((0..shape.len()).collect::<Vec<_>>()).prop_shuffle();
        (ids.prop_map(move |ids| Array::from_shape_vec(&shape[..], ids).unwrap()), order)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn algebra_matches_ndarray((table, order) in tables(), a in 0..100usize, b in 0..100usize) {
        let grid = RankGrid::from_ranks(&table, default_names(table.ndim()))?;
        let (dim, len) = (order[0], table.shape()[order[0]]);
        let (low, high) = ((a % len).min(b % len), (a % len).max(b % len));
        prop_assert_eq!(grid.select(dim, low)?.table().to_owned(), table.index_axis(Axis(dim), low));
        prop_assert_eq!(grid.slice(dim, low..=high)?.table().to_owned(), table.slice_axis(Axis(dim), Slice::from(low..=high)));
        prop_assert_eq!(grid.reorder(&order)?.table().to_owned(), table.view().permuted_axes(&order[..]));

        let (index, &id) = table.indexed_iter().nth(a % table.len()).unwrap();
        let kept = &order[..=b % order.len()];
        let mut through = table.view().permuted_axes(&order[..]);
        for &dropped in &order[kept.len()..] {
            through = through.index_axis_move(Axis(kept.len()), index[dropped]);
        }
        let submesh = grid.submesh_of(id, kept)?;
        prop_assert_eq!(submesh.table(), &through);
        prop_assert_eq!(submesh.submesh_of(id, [0])?, grid.submesh_of(id, [dim])?);
        prop_assert_eq!(grid.id_at(grid.coordinates_of(id).unwrap())?, id);

        let joined = grid.flatten(kept, "joined")?;
        prop_assert!(joined.submesh_of(id, ["joined"])?.process_ids().iter().eq(&through));
        let parted = joined.unflatten("joined", submesh.shape(), submesh.dim_names())?;
        prop_assert_eq!(parted.reorder(grid.dim_names())?, grid);
    }

    #[test]
    fn shapes_beat_every_other_factorization(processes in 1..400usize, lens in prop::array::uniform3(400..5000usize)) {
        let pairs = (1..=processes).flat_map(|a| (1..=processes / a).map(move |b| (a, b)));
        let all: Vec<[usize; 3]> = pairs.filter(|(a, b)| processes % (a * b) == 0).map(|(a, b)| [a, b, processes / a / b]).collect();
        let spread = |shape: &[usize]| shape.iter().max().unwrap() - shape.iter().min().unwrap();
        let cut_area = |shape: &[usize]| (0..3).map(|axis| (shape[axis] - 1) * lens[(axis + 1) % 3] * lens[(axis + 2) % 3]).sum::<usize>();
        prop_assert_eq!(Some(spread(&balanced_shape(processes, [None; 3])?)), all.iter().map(|shape| spread(shape)).min());
        prop_assert_eq!(Some(cut_area(&shape_for_array(processes, lens)?)), all.iter().map(|shape| cut_area(shape)).min());
    }
}
