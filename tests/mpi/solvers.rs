//! What the random tests of the calls for grid solvers cannot show: rounding, limits and errors.

use crate::support::{Outcome, assert_refused, both_ways, in_small_chunks};
use procmesh::{
    Comm, DistArray, Error, Layout, ProcessMesh, Product, Sum,
    ndarray::{Array1, s},
    testing::on_ranks,
};
use std::{assert_matches, num::Wrapping, thread::sleep, time::Duration};

#[test]
fn accumulated_floats_do_not_depend_on_who_is_late() {
    both_ways(4, |world| {
        let ring = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
        let layout = Layout::new(&ring, 8, ["x"])?.with_halo(9);
        let mut rng = fastrand::Rng::with_seed(world.rank() as u64);
        let start = Array1::from_shape_simple_fn(20, || (40.0 * rng.f64()).exp2());
        let mut results = Vec::new();
        for late in [0, 0, 1, 2, 3] {
            sleep(Duration::from_millis(if late == world.rank() { 20 } else { 0 }));
            let mut padded = start.clone();
            layout.accumulate_halo(padded.view_mut(), Sum)?;
            results.push(padded);
        }
        assert!(results.iter().all(|result| *result == results[0] && *result != start));
        Ok(())
    });
}

#[test]
fn accumulated_integers_are_exact_or_refused() {
    both_ways(3, |world| {
        // Each rank has one cell, which gets a ghost from either neighbour.
        let ring = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
        let layout = Layout::new(&ring, 3, ["x"])?.with_halo(1);
        let padded = |cells: [i64; 3]| Array1::from_vec(cells.into());

        let mut cancelling = padded([i64::MAX, i64::MAX - world.rank() as i64, -i64::MAX]);
        layout.accumulate_halo(cancelling.view_mut(), Sum)?;
        assert_eq!(cancelling[1], i64::MAX - world.rank() as i64);

        let before = padded([1 << 31, world.rank() as i64, 1 << 31]);
        let mut factors = before.clone();
        let result = layout.accumulate_halo(factors.view_mut(), Product);
        assert_matches!(result, Err(Error::Overflow { sum, .. }) if sum == 1 << 63);
        assert_eq!(factors, before);

        let mut wrapping = before.mapv(Wrapping);
        layout.accumulate_halo(wrapping.view_mut(), Product)?;
        assert_eq!(wrapping[1].0, [0, 1 << 62, i64::MIN][world.rank()]);
        Ok(())
    });
}

#[test]
fn a_patch_never_takes_other_cells_for_its_own() {
    on_ranks(4, |world| {
        let line = ProcessMesh::balanced(world, ["x"])?;
        let cells = Layout::new(&line, 64, ["x"])?.with_halo(1);
        let (patch, first) = (cells.patch(), 16 * world.rank());
        let unaligned = Layout::new(&line, 65, ["x"])?.with_halo(1);
        for faces in [unaligned.clone(), unaligned.shared(), cells.resized(65)?] {
            let mut flux = DistArray::from_fn(&faces, |i| i)?;
            flux.exchange_halo()?;
            let sum = &patch.of(&flux)? + &patch.shifted(&flux, [1])?;
            assert_eq!(sum[0], 2 * first + 1);
            let is_same_block = faces.local_ranges() == cells.local_ranges();
            assert_eq!(patch.of(flux.padded()).is_ok(), is_same_block);
            assert_eq!(patch.of(flux.local_mut()).is_ok(), is_same_block);
            assert_refused(patch.shifted(&flux, [isize::MAX]), &["wider halo"]);
        }
        // A part that the caller has cut out is the caller's business.
        let everywhere = DistArray::from_fn(&Layout::new(&line, 64, [None])?, |i| i)?;
        assert_eq!(patch.of(everywhere.local().slice_move(s![first..first + 16]))?[0], first);

        let mesh = ProcessMesh::balanced(world, ["y", "x"])?.with_periodic(["y", "x"])?;
        let star = Layout::new(&mesh, [8, 8], ["y", "x"])?.with_halo(1).faces_only();
        let u = DistArray::<f64, _>::zeros(&star)?;
        assert_refused(star.patch().shifted(&u, [1, -1]), &["faces_only"]);
        assert_refused(star.patch().shifted(u.padded(), [1, -1]), &["faces_only"]);
        assert_eq!(star.interior().shifted(&u, [1, -1])?.dim(), (2, 2));
        Ok(())
    });
}

#[test]
fn bad_factors_and_axes_are_refused() {
    on_ranks(2, |world| {
        let line = ProcessMesh::balanced(world, ["p"])?;
        let rows = Layout::new(&line, [6, 5], [Some("p"), None])?;
        assert_refused(rows.coarsened([2, 0]), &["[2, 0]", "at least 1"]);
        assert_refused(rows.refined([2]), &["factors", "must be 2"]);
        assert_refused(rows.refined([usize::MAX, 1]), &["too large"]);
        assert_eq!(Layout::new(&line, [6, 5], rows.splits())?, rows);
        assert!(rows != rows.shared() && rows != rows.with_halo(1));

        let a = DistArray::<f64, _>::zeros(&rows)?;
        assert_refused(a.transpose([1, 1], &rows), &["axis 1 is given twice"]);
        assert_refused(a.transpose([0, 2], &rows), &["axis 2 is out of bounds"]);
        assert_refused(a.transpose([1, 0], &rows), &["[6, 5]", "[5, 6]"]);
        Ok(())
    });
}

#[test]
fn large_elements_are_accumulated_up_to_the_limit() {
    fn check<const N: usize>(world: &Comm) -> Outcome {
        let ring = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
        let layout = Layout::new(&ring, [3, 5], [Some("x"), None])?.with_halo_widths([1, 0]);
        let mut array = DistArray::<[f64; N], _>::zeros(&layout)?;
        for element in array.padded_mut() {
            (0..N).for_each(|at| element[at] = (at + world.rank()) as f64);
        }
        array.accumulate_halo(Sum)?;
        for element in array.local() {
            assert!((0..N).all(|at| element[at] == (3 * at + 3) as f64));
        }
        Ok(())
    }
    in_small_chunks(3, check::<30>);
    both_ways(3, |world| {
        assert_refused(
            check::<33_000>(world).map_err(|error| error.downcast().unwrap()),
            &["262144"],
        );
        check::<9000>(world)
    });
}
