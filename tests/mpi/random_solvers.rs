//! The calls for grid solvers against serial formulas, over seeded random meshes and layouts.

use crate::{
    random_arrays::{Case, Check, run_cases, with_strided},
    support::{Outcome, both_ways, in_small_chunks},
};
use fastrand::Rng;
use procmesh::{
    DistArray, Error, Max, ProcessMesh, Sum,
    ndarray::{ArrayD, Dimension, IxDyn, indices},
};
use std::ops::Range;

/// The global index of each cell and ghost of a block, in row-major order.
fn padded_indices(case: &Case, block: &[Range<usize>]) -> Vec<Vec<isize>> {
    let axes = || block.iter().zip(&case.widths);
    let shape: Vec<usize> = axes().map(|(range, width)| range.len() + 2 * width).collect();
    let global = |padded: IxDyn| {
        let along = axes().zip(padded.slice());
        along.map(|((range, &width), at)| (range.start + at) as isize - width as isize).collect()
    };
    indices(shape).into_iter().map(global).collect()
}

/// On how many axes an index lies outside a block.
fn ghost_axes(block: &[Range<usize>], index: &[isize]) -> usize {
    let is_inside = |range: &Range<usize>, at: isize| at >= 0 && range.contains(&(at as usize));
    block.iter().zip(index).filter(|&(range, &at)| !is_inside(range, at)).count()
}

/// The cell that a block's cell or ghost counts for, if any.
fn counts_for(case: &Case, block: &[Range<usize>], index: &[isize]) -> Option<Vec<usize>> {
    if block.iter().any(Range::is_empty) || (ghost_axes(block, index) > 1 && !case.corners) {
        return None;
    }
    let wrap = |axis: usize| {
        let (at, len) = (index[axis], case.shape[axis] as isize);
        (case.periodic[axis] || (0..len).contains(&at)).then(|| at.rem_euclid(len) as usize)
    };
    (0..index.len()).map(wrap).collect()
}

/// What a process holds at first, in row-major order: values from 0 to `most`.
fn deposits(id: usize, most: u64) -> impl Iterator<Item = u64> {
    let mut rng = Rng::with_seed(id as u64);
    std::iter::repeat_with(move || rng.u64(..=most))
}

/// Each replica's whole array after an accumulation.
fn accumulated(
    case: &Case,
    replicas: &[usize],
    most: u64,
    op: fn(u64, u64) -> u64,
) -> Vec<ArrayD<u64>> {
    let mut wholes = vec![ArrayD::zeros(&case.shape[..]); case.layout.mesh().size()];
    for id in case.layout.mesh().process_ids() {
        let block = case.layout.ranges_of(id).expect("a member");
        for (index, value) in padded_indices(case, &block).iter().zip(deposits(id, most)) {
            if let Some(cell) = counts_for(case, &block, index) {
                let total = &mut wholes[replicas[id]][&cell[..]];
                *total = op(*total, value);
            }
        }
    }
    wholes
}

fn accumulation(case: &Case, _: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome {
    let (layout, me, most) = (&case.layout, case.layout.mesh().process_id(), rng.u64(1..100));
    let mut floats = DistArray::<f64, _>::zeros(layout)?;
    let Some(block) = &case.block else { return Ok(floats.accumulate_halo(Sum)?) };
    let mut replicas = vec![0; layout.mesh().parent().size()];
    let splitting: Vec<String> =
        layout.splits().iter().flat_map(|split| split.dims().to_vec()).collect();
    for id in layout.mesh().process_ids() {
        let (mesh, at) = (layout.mesh(), layout.mesh().coordinates_of(id).expect("a member"));
        let unused = (0..mesh.ndim()).filter(|&dim| !splitting.contains(&mesh.dim_names()[dim]));
        replicas[id] = unused.fold(0, |number, dim| number * mesh.shape()[dim] + at[dim]);
    }
    assert_eq!(replicas[me], case.replica);

    let held = padded_indices(case, block);
    let padded = |values: Vec<u64>| ArrayD::from_shape_vec(layout.padded_dim(), values).unwrap();
    let before = padded(deposits(me, most).take(held.len()).collect());
    let after = |wholes: &[ArrayD<u64>]| {
        let value = |(index, &old): (&Vec<isize>, &u64)| match ghost_axes(block, index) {
            0 => wholes[case.replica][&counts_for(case, block, index).unwrap()[..]],
            _ => old,
        };
        padded(held.iter().zip(&before).map(value).collect())
    };
    let sums = accumulated(case, &replicas, most, |a, b| a + b);

    floats.padded_mut().assign(&before.mapv(|value| value as f64));
    floats.accumulate_halo(Sum)?;
    assert_eq!(floats.padded().mapv(|value| value as u64), after(&sums), "{layout:?}");

    let mut bytes = before.mapv(|value| value as u8);
    let result = layout.accumulate_halo(bytes.view_mut(), Sum);
    let greatest = sums.iter().flatten().max().map_or(0, |&sum| i128::from(sum));
    if greatest > 255 {
        assert!(
            matches!(result, Err(Error::Overflow { sum, .. }) if sum == greatest),
            "{result:?}"
        );
        assert_eq!(bytes.mapv(u64::from), before);
    } else {
        result?;
        assert_eq!(bytes.mapv(u64::from), after(&sums), "{layout:?}");
    }

    with_strided(own, before.shape(), |mut view| {
        view.assign(&before);
        layout.accumulate_halo(view.view_mut(), Max)?;
        assert_eq!(view, after(&accumulated(case, &replicas, most, u64::max)), "{layout:?}");
        Ok(())
    })
}

fn access_by_index(case: &Case, _: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let mut array = case.filled()?;
    let held = case.block.as_ref().map_or(Vec::new(), |block| padded_indices(case, block));
    for (position, index) in held.iter().enumerate() {
        *array.get_mut(index).expect("a cell or a ghost") = position as u64;
    }
    assert!(case.block.is_none() || array.padded().iter().copied().eq(0..held.len() as u64));
    for _ in 0..20 {
        let near = |&len: &usize| rng.isize(-3..len as isize + 3);
        let index: Vec<isize> = case.shape.iter().map(near).collect();
        let position = held.iter().position(|other| *other == index);
        assert_eq!(array.get(&index).map(|&value| value as usize), position);
    }
    assert_eq!(array.get([0; 6]).or(array.get([isize::MIN])).or(array.get([isize::MAX])), None);
    Ok(())
}

const CHECKS: &[Check] = &[accumulation, access_by_index];

#[test]
fn solver_calls_match_the_serial_formula() {
    for (ranks, cases) in [(1, 30), (2, 40), (4, 20), (6, 12), (7, 8)] {
        both_ways(ranks, |world| run_cases(world, cases, CHECKS));
    }
    in_small_chunks(3, |world| run_cases(world, 15, CHECKS));
}
