//! The calls for grid solvers against serial formulas, over seeded random meshes and layouts.

use crate::{
    random_arrays::{Case, Check, random_mesh, run_cases, with_strided},
    support::{Outcome, both_ways, in_small_chunks},
};
use fastrand::Rng;
use procmesh::{
    DistArray, Edge, Error, Max, ProcessMesh, Sum,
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

fn aligned_layouts(case: &Case, _: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let (layout, shape) = (&case.layout, &case.shape);
    let factors: Vec<usize> = shape.iter().map(|_| rng.usize(1..=3)).collect();
    let other: Vec<usize> = shape.iter().map(|&len| rng.usize(..len + 3)).collect();
    let (coarse, fine) = (layout.coarsened(&factors)?, layout.refined(&factors)?);
    let resized = layout.resized(&other[..])?;
    assert_eq!((resized.shape(), &fine.coarsened(&factors)?), (&other[..], layout));
    assert_eq!(resized == *layout, other == *shape);
    assert_eq!((coarse.halo_widths(), coarse.periodic()), (&case.widths[..], &case.periodic[..]));
    for _ in 0..30 {
        let index: Vec<usize> = shape.iter().map(|&len| rng.usize(..=len)).collect();
        let holds = |id: &usize| {
            let block = layout.ranges_of(*id).expect("a member");
            block.iter().zip(&index).all(|(range, at)| range.contains(at))
        };
        let owner = layout.mesh().process_ids().into_iter().find(holds);
        assert_eq!(layout.owner(&index[..]), owner);

        let scaled: Vec<usize> = index.iter().zip(&factors).map(|(at, by)| at * by).collect();
        assert_eq!(coarse.owner(&index[..]), layout.owner(&scaled[..]));
        assert_eq!(fine.owner(&scaled[..]), owner);
        if let Some(both) = resized.owner(&index[..]).zip(owner) {
            assert_eq!(both.0, both.1);
        }
    }
    Ok(())
}

fn patches(case: &Case, _: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let other = Case::new(rng, case.layout.mesh(), &case.shape)?;
    let mut array = case.filled()?;
    array.padded_mut().iter_mut().zip(0..).for_each(|(cell, position)| *cell = position);
    let offsets: Vec<isize> = case.shape.iter().map(|_| rng.isize(-1..=1)).collect();
    let Some(block) = &case.block else { return Ok(()) };
    let held = padded_indices(case, block);
    for patch in case.layout.rim().chain([other.layout.patch(), other.layout.interior()]) {
        let ranges = patch.ranges();
        let shape: Vec<usize> = ranges.iter().map(Range::len).collect();
        let position = |local: IxDyn| {
            let along = |axis: usize| (ranges[axis].start + local[axis]) as isize + offsets[axis];
            let index: Vec<isize> = (0..shape.len()).map(along).collect();
            let is_filled = case.corners || ghost_axes(block, &index) < 2;
            held.binary_search(&index).ok().filter(|_| is_filled).map(|position| position as u64)
        };
        let cells: Option<Vec<u64>> = indices(&shape[..]).into_iter().map(position).collect();
        let expected = cells.map(|cells| ArrayD::from_shape_vec(shape, cells).unwrap());
        assert_eq!(patch.shifted(&array, &offsets).ok().map(|cells| cells.to_owned()), expected);
        assert_eq!(
            patch.shifted(&mut array, &offsets).ok().map(|cells| cells.to_owned()),
            expected
        );
    }
    Ok(())
}

fn walls(case: &Case, _: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let mut array = case.filled()?;
    array.padded_mut().iter_mut().zip(0..).for_each(|(cell, position)| *cell = position);
    let (axis, edge) = (rng.usize(..=case.shape.len()), [Edge::Low, Edge::High][rng.usize(..2)]);
    let result = array.fill_boundary(axis, edge, |inner| !inner);
    let len = case.shape.get(axis).filter(|&&len| !case.periodic[axis] && case.widths[axis] <= len);
    assert_eq!(result.is_ok(), len.is_some(), "{result:?}");
    let Some(block) = &case.block else { return Ok(()) };
    let held = padded_indices(case, block);
    let expected = held.iter().zip(0..).map(|(index, position)| {
        let mut image = index.clone();
        match (edge, len.map(|&len| len as isize)) {
            (Edge::Low, Some(_)) if index[axis] < 0 => image[axis] = -1 - index[axis],
            (Edge::High, Some(len)) if index[axis] >= len => {
                image[axis] = 2 * len - 1 - index[axis]
            }
            _ => return position,
        }
        !(held.binary_search(&image).expect("the image is held") as u64)
    });
    assert!(array.padded().iter().copied().eq(expected), "{edge:?} {axis} of {:?}", case.layout);
    Ok(())
}

fn transposition(case: &Case, line: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome {
    let mut axes: Vec<usize> = (0..case.shape.len()).collect();
    rng.shuffle(&mut axes);
    let whole = case.serial(&case.everything(), case.replica).permuted_axes(&axes[..]);
    let mesh = if rng.bool() { case.layout.mesh().clone() } else { random_mesh(rng, line)? };
    let (array, to) = (case.filled()?, Case::new(rng, &mesh, whole.shape())?);
    let moved = array.transpose(&axes[..], &to.layout)?;
    let block = case.layout.transpose(array.padded(), &axes[..], &to.layout)?;
    assert_eq!(block, moved.local());
    if let Some(ranges) = &to.block {
        let expected = whole.slice_each_axis(|axis| ranges[axis.axis.index()].clone().into());
        assert_eq!(block, expected, "{axes:?} of {:?}", case.layout);
    }
    with_strided(own, block.shape(), |mut view| {
        case.layout.transpose_into(array.local(), &axes[..], &to.layout, view.view_mut())?;
        assert!(to.block.is_none() || view == block);
        Ok(())
    })
}

const CHECKS: &[Check] =
    &[accumulation, access_by_index, aligned_layouts, patches, walls, transposition];

#[test]
fn solver_calls_match_the_serial_formula() {
    for (ranks, cases) in [(1, 20), (2, 30), (4, 16), (6, 10), (7, 6)] {
        both_ways(ranks, |world| run_cases(world, cases, CHECKS));
    }
    in_small_chunks(3, |world| run_cases(world, 15, CHECKS));
}
