//! Arrays with known answers. `random_arrays` covers the general case.

use crate::support::{assert_mentions, assert_refused, both_ways};
use bytemuck::{Pod, Zeroable};
use procmesh::{
    DistArray, Error, Layout, Max, ProcessMesh, Split, Sum,
    ndarray::{Array, Array1, Array2, Array3, Axis, array, s},
    num_complex::Complex,
    testing::on_ranks,
};
use rayon::prelude::*;
use std::assert_matches;

#[test]
fn uneven_blocks_are_gathered_without_padding() {
    both_ways(6, |world| {
        let tiles =
            Layout::new(&ProcessMesh::new(world, [3, 2], ["y", "x"])?, [10, 10], ["y", "x"])?;
        assert_eq!(
            tiles.local_ranges(),
            [
                [0..4, 4..7, 7..10][world.rank() / 2].clone(),
                [0..5, 5..10][world.rank() % 2].clone()
            ]
        );
        let block = Array2::from_elem(tiles.local_dim(), world.rank() as f32);
        let expected = Array2::from_shape_fn((10, 10), |(i, j)| {
            (2 * (usize::from(i >= 4) + usize::from(i >= 7)) + j / 5) as f32
        });
        for root in 0..6 {
            assert_eq!(
                tiles.gather(block.view(), root)?,
                (world.rank() == root).then(|| expected.clone())
            );
        }
        assert_mentions(&tiles, &["array [10, 10] split (y, x)", "\n   4..7     2      3\n"]);
        Ok(())
    });
}

#[test]
fn a_matrix_times_a_vector() {
    on_ranks(6, |world| {
        let mesh = ProcessMesh::new(world, [2, 3], ["row", "column"])?;
        let (entry, x_at) = (|(i, j)| (7 * i + j * j) as i64, |j| 3 - j as i64);
        let a = DistArray::from_fn(&Layout::new(&mesh, [7, 11], ["row", "column"])?, entry)?;
        let mut x = DistArray::from_fn(&Layout::new(&mesh, 11, ["column"])?, |j| {
            if world.rank() < 3 { x_at(j) } else { 0 }
        })?;
        mesh.comm_along("row")?.broadcast(&mut x.local_mut(), 0)?;
        let mut y = a.local().dot(&x.local());
        mesh.comm_along("column")?.all_reduce_in_place(&mut y, Sum)?;
        let serial = Array2::from_shape_fn((7, 11), entry).dot(&Array1::from_shape_fn(11, x_at));
        assert_eq!(Layout::new(&mesh, 7, ["row"])?.all_gather(y.view())?, serial);
        Ok(())
    });
}

#[test]
fn empty_blocks_are_ordinary() {
    both_ways(4, |world| {
        let line = ProcessMesh::balanced(world, ["p"])?;
        for rows in [2, 0] {
            let layout = Layout::new(&line, [rows, 3], [Some("p"), None])?.with_halo(1);
            let whole = Array2::from_shape_fn((rows, 3), |(i, j)| (3 * i + j) as i32);
            let mut array = DistArray::scatter(&layout, Some(whole.view()), 3)?;
            assert_eq!(array.local().dim(), (usize::from(world.rank() < rows), 3));
            array.exchange_halo()?;
            assert_eq!(array.gather(2)?, (world.rank() == 2).then(|| whole.clone()));
            assert_eq!(
                array
                    .redistribute(&Layout::new(&line, [rows, 3], [None, Some("p")])?)?
                    .all_gather()?,
                whole
            );
            assert_eq!((array.sum()?, array.min()?), (whole.sum(), (rows > 0).then_some(0)));
            let path = procmesh::testing::scratch_folder().join("empty.npy");
            array.write_npy(&path)?;
            assert_eq!(DistArray::<i32, _>::read_npy(&layout, &path)?.local(), array.local());
        }
        Ok(())
    });
}

#[test]
fn a_layout_is_put_together_from_blocks() {
    on_ranks(4, |world| {
        let mesh = ProcessMesh::new(world, [2, 2], ["y", "x"])?;
        let (first, rows) = [(0, 1), (1, 4), (5, 0), (5, 2)][world.rank()];
        let block = Array2::from_shape_fn((rows, 2), |(i, j)| 2 * (first + i) + j);
        let layout =
            Layout::from_blocks(&mesh, block.dim(), [Split::over(["y", "x"]), Split::whole()])?;
        let array = DistArray::from_local(&layout, block.view())?;
        assert_eq!(array.all_gather()?, Array::from_iter(0..14).into_shape_with_order((7, 2))?);
        assert_refused(
            Layout::from_blocks(&mesh, block.dim(), ["y", "x"]),
            &["process id 1", "[4, 2]", "[1, 2]"],
        );

        let short = Layout::new(&mesh, 3, [Split::over(["y", "x"])])?;
        assert_eq!([0, 1, 2, 3].map(|index| short.owner(index)), [Some(0), Some(1), Some(2), None]);
        assert_eq!(short.local_dim()[0], usize::from(world.rank() < 3));
        Ok(())
    });
}

#[test]
fn broadcast_views_are_read_in_logical_order() {
    both_ways(3, |world| {
        let rows = Layout::new(&ProcessMesh::balanced(world, ["p"])?, [7, 400], [Some("p"), None])?;
        let row = Array1::from_shape_fn(400, |j| (1000 * world.rank() + j) as u32);
        let whole = rows.all_gather(row.broadcast(rows.local_dim()).unwrap())?;
        assert_eq!(
            whole,
            Array2::from_shape_fn((7, 400), |(i, j)| (1000 * [0, 0, 0, 1, 1, 2, 2][i] + j) as u32)
        );
        let block = rows.scatter(row.broadcast((7, 400)), 2)?;
        assert!(block.rows().into_iter().all(|found| found == whole.row(6)));
        Ok(())
    });
}

#[test]
fn eight_ranks_hand_over_to_three() {
    both_ways(8, |world| {
        let cube = ProcessMesh::balanced(world, ["z", "y", "x"])?;
        let three = ProcessMesh::from_ranks(world, [6, 1, 3], ["p"])?;
        // Large enough for many parcels to each peer.
        let whole =
            Array3::from_shape_fn((61, 67, 131), |(i, j, k)| (i << 20 | j << 10 | k) as u64);
        let blocks = Layout::new(&cube, whole.dim(), ["z", "y", "x"])?;
        let slabs = Layout::new(&three, whole.dim(), [None, Some("p"), None])?.with_halo(2);
        for (from, to) in [
            (blocks.clone(), slabs.clone()),
            (blocks.shared(), slabs.clone()),
            (blocks.clone(), slabs.shared()),
        ] {
            let moved = DistArray::from_fn(&from, |index| whole[index])?.redistribute(&to)?;
            assert_eq!(moved.local().is_empty(), !three.is_member());
            assert!(moved.indexed_iter().all(|(index, value)| whole[index] == *value));
            let back = moved.redistribute(&from)?;
            assert_eq!(back.all_gather()?, whole);
            let plane = back.gather_region([0..61, 40..41, 0..131], 5)?;
            assert_eq!(
                plane,
                (world.rank() == 5).then(|| whole.slice(s![.., 40..41, ..]).to_owned())
            );
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    kind: [u8; 8],
}

#[test]
fn elements_are_any_plain_data_and_views_work_with_rayon() {
    both_ways(3, |world| {
        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, [5, 8], [None, Some("p")])?;
        let particle =
            |(i, j)| Particle { position: [i as f32, j as f32, 0.5], kind: [j as u8; 8] };
        assert_eq!(
            DistArray::from_fn(&layout, particle)?.all_gather()?,
            Array2::from_shape_fn((5, 8), particle)
        );

        let mut waves = DistArray::<Complex<f64>, _>::zeros(&layout)?;
        waves
            .indexed_iter_mut()
            .for_each(|((i, j), cell)| *cell = Complex::new(i as f64, j as f64));
        waves
            .local_mut()
            .axis_iter_mut(Axis(0))
            .par_bridge()
            .for_each(|mut row| row.mapv_inplace(|cell| 2.0 * cell));
        assert_eq!(waves.sum()?, Complex::new(160.0, 280.0));
        Ok(())
    });
}

#[test]
fn a_long_float_sum_keeps_its_digits() {
    on_ranks(1, |world| {
        let layout =
            Layout::new(&ProcessMesh::balanced(world, ["p"])?, [1000, 3000], [Some("p"), None])?;
        let tenth = array![[0.1f32]];
        let sum = layout.reduce(tenth.broadcast((1000, 3000)).unwrap(), Sum)?.unwrap();
        assert!((sum / 300_000.0 - 1.0).abs() < 1e-4, "{sum}");
        assert!(
            layout
                .reduce(array![[f32::NAN]].broadcast((1000, 3000)).unwrap(), Max)?
                .unwrap()
                .is_nan()
        );
        Ok(())
    });
}

#[test]
fn bad_layouts_and_arguments_are_named() {
    on_ranks(2, |world| {
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        assert_refused(Layout::new(&mesh, [4, 4], ["p"]), &["splits", "must be 2, not 1"]);
        assert_refused(Layout::new(&mesh, [4, 4], ["p", "p"]), &["\"p\"", "twice"]);
        assert_refused(Layout::new(&mesh, 4, ["q"]), &["\"q\"", "[\"p\"]"]);
        assert_refused(
            Layout::new(&mesh, 4, [Split::from("p").with_sizes([1, 2])]),
            &["[1, 2]", "axis of 4"],
        );
        let layout = Layout::new(&mesh, 4, ["p"])?;
        assert_refused(
            DistArray::<u8, _>::zeros(&layout.with_periodic([true, true])),
            &["periodic flags", "1, not 2"],
        );
        assert_refused(
            DistArray::<u8, _>::zeros(&layout.with_halo_widths([1, 1])),
            &["halo widths", "1, not 2"],
        );
        assert_refused(
            DistArray::<u8, _>::zeros(&layout.with_halo(1 << 30).with_periodic([true])),
            &["periodic copies"],
        );

        let array = DistArray::<u8, _>::zeros(&layout)?;
        assert_matches!(array.gather(2), Err(Error::RootNotInMesh { root: 2, .. }));
        assert_refused(array.gather_into(None, 1), &["world rank 1", "passed None"]);
        assert_refused(array.gather_region(std::iter::once(2..5), 0), &["2..5", "0..4"]);
        assert_refused(array.redistribute(&Layout::new(&mesh, 5, ["p"])?), &["[5]", "[4]"]);
        let reversed = ProcessMesh::balanced(&world.split(0, 1 - world.rank())?, ["p"])?;
        assert_refused(
            array.redistribute(&Layout::new(&reversed, 4, ["p"])?),
            &["one communicator"],
        );
        assert_refused(
            array.gather_slabs(1, 0, |_, _| anyhow::bail!("the plot failed")),
            &["world rank 0", "the plot failed"],
        );
        assert_eq!(array.all_gather()?, array![0, 0, 0, 0]);
        Ok(())
    });
}

#[test]
fn an_integer_sum_is_exact_or_an_error() {
    both_ways(3, |world| {
        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 400, ["p"])?;
        assert_refused(DistArray::from_fn(&layout, |_| 1u8)?.sum(), &["400", "u8", "fold"]);
        assert!(
            matches!(DistArray::from_fn(&layout, |_| i64::MIN)?.sum(), Err(Error::Overflow { sum, .. }) if sum == -400 << 63)
        );
        assert_eq!(
            DistArray::from_fn(&layout, |i| if i < 200 { i64::MAX } else { -i64::MAX })?.sum()?,
            0
        );
        assert_eq!(DistArray::from_fn(&layout, |i| if i < 200 { -3i16 } else { 1 })?.sum()?, -400);
        Ok(())
    });
}
