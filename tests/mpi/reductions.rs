//! Dot products, norms, exact sums, `argmax` and the reductions that give arrays, against serial ones.

use crate::{
    migration::sends,
    random_arrays::{Case, random_mesh, run_cases, with_strided},
    support::{Outcome, assert_refused, both_ways, by_messages},
};
use fastrand::Rng;
use procmesh::{
    DistArray, Error, Layout, Max, Min, ProcessMesh, Product, Split, Sum,
    bytemuck::Pod,
    ndarray::{Array1, ArrayD, Axis, Dimension, Ix1, IxDyn},
    num_complex::Complex,
    testing::on_ranks,
};
use std::assert_matches;
use xsum::XsumExt;

/// Ghosts hold `junk`, as do all replicas but the first.
fn spread<T: Pod>(
    case: &Case,
    whole: &ArrayD<T>,
    junk: T,
) -> procmesh::Result<DistArray<T, IxDyn>> {
    let mut array = DistArray::zeros(&case.layout)?;
    array.padded_mut().fill(junk);
    if case.replica == 0 {
        array.indexed_iter_mut().for_each(|(index, cell)| *cell = whole[index]);
    }
    Ok(array)
}

fn products(case: &Case, _: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome {
    let [a, b] = [(); 2].map(|()| ArrayD::from_shape_simple_fn(&case.shape[..], || rng.u64(..50)));
    let (x, y) = (spread(case, &a, 77)?, spread(case, &b, 77)?);
    let floats = spread(case, &a.mapv(|value| value as f64), f64::NAN)?;
    if case.block.is_none() {
        assert_matches!(x.dot(&y), Err(Error::NotInMesh { .. }));
        return Ok(());
    }
    let (dot, squares) = ((&a * &b).sum(), (&a * &a).sum() as f64);
    assert_eq!((x.dot(&y)?, x.norm()?), (dot, squares.sqrt()));
    assert_eq!((floats.dot(&floats)?, floats.norm()?), (squares, squares.sqrt()));
    assert_eq!(floats.sum()?, a.sum() as f64);
    let first = |value: Option<&u64>| {
        a.indexed_iter().find(|cell| Some(cell.1) == value).map(|(index, &value)| (index, value))
    };
    assert_eq!(x.argmax()?, first(a.iter().max()));
    with_strided(own, x.local().shape(), |mut view| {
        view.assign(&x.local());
        assert_eq!(case.layout.dot(view.view(), y.padded())?, dot);
        assert_eq!(case.layout.reduce(view.view(), Sum)?.unwrap_or(0), a.sum());
        assert_eq!(case.layout.argmin(view.view())?, first(a.iter().min()));
        Ok(())
    })
}

fn exact_sums(case: &Case, _: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let (least, range) = (rng.u64(..1500), [1, 20, 32, 34, 500][rng.usize(..5)]);
    let mut random =
        || f64::from_bits(rng.u64(..) & !(0x7ff << 52) | (least + rng.u64(..=range)) << 52);
    let a = ArrayD::from_shape_simple_fn(&case.shape[..], &mut random);
    let b = ArrayD::from_shape_simple_fn(&case.shape[..], || rng.f64());
    let (x, y) = (spread(case, &a, f64::NAN)?, spread(case, &b, f64::NAN)?);
    if case.block.is_some() {
        // `xsum` can be one bit off when a sum is negative, so it is given the positive one.
        let serial = |terms: ArrayD<f64>| {
            let with_sign =
                |sign: f64| terms.iter().map(|term| sign * term).collect::<Vec<_>>().xsum();
            let sign = with_sign(1.0).signum();
            sign * with_sign(sign)
        };
        assert_eq!(x.dot_exact(&y)?, serial(&a * &b));
        assert_eq!(x.sum_exact()?, serial(a));
    }
    Ok(())
}

fn along_an_axis(case: &Case, _: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome {
    let (axis, array) = (rng.usize(..case.shape.len().max(1)), case.filled()?);
    if case.shape.get(axis).is_none_or(|&len| len == 0) {
        assert_refused(array.reduce_axis(axis, Sum), &["array axis"]);
        return Ok(());
    }
    let whole =
        ArrayD::from_shape_fn(&case.shape[..], |index| case.value(index.slice(), case.replica));
    let (sums, expected) = (array.reduce_axis(axis, Sum)?, whole.sum_axis(Axis(axis)));
    assert_eq!(sums.layout().shape(), expected.shape());
    assert!(sums.indexed_iter().all(|(index, &sum)| sum == expected[index]), "{:?}", case.layout);
    with_strided(own, array.local().shape(), |mut view| {
        view.assign(&array.local());
        let least = case.layout.reduce_axis(view.view(), axis, Min)?;
        assert_eq!(least.shape(), sums.local().shape());
        for ((index, _), &least) in sums.indexed_iter().zip(&least) {
            assert_eq!(least, whole.index_axis(Axis(axis), 0)[index]);
        }
        Ok(())
    })
}

fn across_replicas(case: &Case, line: &ProcessMesh, rng: &mut Rng, _: &mut Rng) -> Outcome {
    let mesh = random_mesh(rng, line)?;
    let (to, array) = (Case::new(rng, &mesh, &case.shape)?, case.filled()?);
    let blocks = (0..case.shape.len()).map(|axis| case.layout.block_ranges(axis).unwrap().len());
    let replicas = case.layout.mesh().size() / blocks.product::<usize>();
    let sums = array.reduce_replicas(Sum, &to.layout)?;
    let greatest = case.layout.reduce_replicas(array.padded(), Max, &to.layout)?;
    assert_eq!(greatest.shape(), sums.local().shape());
    for ((index, &sum), &greatest) in sums.indexed_iter().zip(&greatest) {
        let parts = || (0..replicas).map(|replica| case.value(index.slice(), replica));
        assert_eq!((sum, Some(greatest)), (parts().sum(), parts().max()), "{:?}", case.layout);
    }
    Ok(())
}

#[test]
fn reductions_match_the_serial_ones() {
    let checks = [products, exact_sums, along_an_axis, across_replicas];
    for (ranks, cases) in [(1, 40), (2, 60), (4, 20), (6, 10)] {
        on_ranks(ranks, |world| run_cases(world, cases, &checks));
    }
    // An exact sum is then too long to travel with the agreement.
    by_messages(3).env("PROCMESH_CHUNK_LIMIT", "64").run(|world| run_cases(world, 8, &checks));
}

fn line_of<T: Pod>(mesh: &ProcessMesh, values: &[T]) -> DistArray<T, Ix1> {
    DistArray::from_fn(&Layout::new(mesh, values.len(), ["p"]).unwrap(), |i| values[i]).unwrap()
}

#[test]
fn long_exact_sums_of_unlike_values_round_once() {
    on_ranks(2, |world| {
        let (mesh, count) = (ProcessMesh::balanced(world, ["p"])?, 10_001);
        for value in [1.999_999_999_999_7, -0.3, 3e-320, f64::MAX, f64::NEG_INFINITY] {
            let values = [1e200, value, -1e200].repeat(count);
            // A product is rounded once too.
            assert_eq!(line_of(&mesh, &values).sum_exact()?, count as f64 * value);
        }
        Ok(())
    });
}

#[test]
fn long_replicas_add_up() {
    on_ranks(3, |world| {
        let whole = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 100_003, [None::<&str>])?;
        let partial = DistArray::from_fn(&whole, |i| (i << world.rank()) as f64)?;
        let sums = partial.reduce_replicas(Sum, &whole)?;
        assert!(sums.indexed_iter().all(|(i, &sum)| sum == (7 * i) as f64));
        Ok(())
    });
}

#[test]
fn exact_sums_round_once() {
    on_ranks(3, |world| {
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        let (half, tiny, max, inf) = (f64::EPSILON / 2.0, 5e-324, f64::MAX, f64::INFINITY);
        for (values, sum) in [
            (&[1.0, half][..], 1.0),
            (&[1.0, half, tiny], 1.0 + f64::EPSILON),
            (&[-1.0, -half, -tiny], -1.0 - f64::EPSILON),
            (&[1.0 + f64::EPSILON, half, -tiny], 1.0 + f64::EPSILON),
            (&[max, max, tiny, -max, -max, tiny], 2.0 * tiny),
            (&[max, max, -max], max),
            (&[max, max], inf),
            (&[-inf, max, max], -inf),
            (&[inf, 1.0, -inf], f64::NAN),
            (&[1.0, -f64::NAN], f64::NAN),
            (&[], 0.0),
        ] {
            assert_eq!(line_of(&mesh, values).sum_exact()?.to_bits(), sum.to_bits(), "{values:?}");
        }
        // Full groups of values about as far apart in size as the vector loop allows.
        for gap in 30..36 {
            let (large, small) = (2f64.powi(gap + 1).next_down(), 1.0 + f64::EPSILON);
            let mut values = vec![large - 0.99 * 2f64.powi(gap - 42); 3072];
            values[1536..].iter_mut().for_each(|value| *value = -*value);
            (values[0], values[3071]) = (small, -1.0);
            assert_eq!(line_of(&mesh, &values).sum_exact()?, f64::EPSILON);
        }
        // Rounded to `f64` first, this would be a tie, and go down.
        let above_a_tie = [1.0, f32::EPSILON / 2.0, 1e-30];
        assert_eq!(line_of(&mesh, &above_a_tie).sum_exact()?, 1.0 + f32::EPSILON);
        assert_eq!(line_of(&mesh, &[f32::MAX, 1e-45, -f32::MAX]).sum_exact()?, 1e-45);
        let complex =
            [(1e30, 2.0), (1.0, 1e30), (-1e30, -1e30)].map(|(re, im)| Complex::new(re, im));
        assert_eq!(line_of(&mesh, &complex).sum_exact()?, Complex::new(1.0_f32, 2.0));
        Ok(())
    });
}

#[test]
fn norms_and_products_hold_at_the_limits_of_their_types() {
    both_ways(3, |world| {
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        for unit in [5e-324, 2f64.powi(-600), 2f64.powi(-513), 2f64.powi(463), 2f64.powi(1021)] {
            assert_eq!(line_of(&mesh, &[3.0 * unit, 0.0, -4.0 * unit]).norm()?, 5.0 * unit);
        }
        for unit in [1e-45, 2f32.powi(125)] {
            assert_eq!(line_of(&mesh, &[Complex::new(3.0 * unit, 4.0 * unit)]).norm()?, 5.0 * unit);
        }
        assert_eq!(line_of(&mesh, &[1e-300, f64::INFINITY, 1.0]).norm()?, f64::INFINITY);
        let with_nans = line_of(&mesh, &[9.0, 1.0, 1e300, f64::NAN, f64::NAN, -9.0]);
        assert!(with_nans.norm()?.is_nan());
        assert_eq!([with_nans.argmax()?, with_nans.argmin()?].map(|best| best.unwrap().0), [3, 3]);

        let z = line_of(&mesh, &[Complex::new(1.0, 2.0), Complex::new(0.0, -3.0)]);
        assert_eq!([z.dot(&z)?, z.dot_exact(&z)?], [Complex::new(14.0, 0.0); 2]);
        let big = line_of(&mesh, &[i64::MAX; 7]);
        let signs = [1, 1, 1, -1, -1, -1].map(|sign| sign * i64::MAX);
        assert_eq!(big.dot(&line_of(&mesh, &[&signs[..], &[-1]].concat()))?, -i64::MAX);
        assert_matches!(big.dot(&big), Err(Error::Overflow { sum: i128::MAX, .. }));

        let uneven = Layout::new(&mesh, 7, [Split::from("p").with_sizes([3, 1, 3])])?;
        assert_refused(big.dot(&big.redistribute(&uneven)?), &["line up", "redistribute"]);
        assert_refused(big.dot(&line_of(&mesh, &signs)), &["[6]", "[7]"]);
        Ok(())
    });
}

#[test]
fn long_blocks_keep_their_accuracy() {
    on_ranks(2, |world| {
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        for (shape, halo) in [([700, 701], 0), ([700, 701], 1), ([4, 40_003], 1), ([30_000, 3], 1)]
        {
            let layout = Layout::new(&mesh, shape, [Some("p"), None])?.with_halo(halo);
            let (mut tenths, mut bytes) = (DistArray::zeros(&layout)?, DistArray::zeros(&layout)?);
            tenths.padded_mut().fill(0.1_f32);
            bytes.padded_mut().fill(-3_i8);
            let cells = shape[0] * shape[1];
            let squares = tenths.dot_exact(&tenths)?;
            assert_eq!(tenths.sum_exact()?, (cells as f64 * f64::from(0.1_f32)) as f32);
            for ratio in [
                tenths.sum()? / tenths.sum_exact()?,
                tenths.dot(&tenths)? / squares,
                tenths.norm()? / squares.sqrt(),
            ] {
                assert!((ratio - 1.0).abs() < 5e-6, "{ratio} for {shape:?}");
            }
            assert!(
                matches!(bytes.sum(), Err(Error::Overflow { sum, .. }) if sum == -3 * cells as i128)
            );
        }
        Ok(())
    });
}

#[test]
fn arrays_of_results_are_exact_and_in_a_fixed_order() {
    both_ways(4, |world| {
        let mesh = ProcessMesh::new(world, [2, 2], ["y", "x"])?;
        let tiles = Layout::new(&mesh, [2, 4], ["y", "x"])?;
        let rows = |rows: [[i8; 4]; 2]| DistArray::from_fn(&tiles, |(i, j)| rows[i][j]);
        let cancelling = rows([[100, 100, -100, -99], [100, 100, 0, -100]])?;
        assert_eq!(cancelling.reduce_axis(1, Sum)?.all_gather()?.to_vec(), [1, 100]);
        let one_misfit = rows([[1, 2, 3, 4], [100, 100, 0, 0]])?;
        assert_matches!(one_misfit.reduce_axis(1, Sum), Err(Error::Overflow { sum: 200, .. }));
        assert_eq!(one_misfit.reduce_axis(1, Product)?.all_gather()?.to_vec(), [24, 0]);

        let (copies, pieces) = (Layout::new(&mesh, 5, [None])?, Layout::new(&mesh, 5, ["x"])?);
        let bytes = DistArray::from_fn(&copies, |i| 16 * i as u8)?;
        let result = bytes.reduce_replicas(Sum, &pieces);
        assert_matches!(result, Err(Error::Overflow { sum: 256, .. }));
        let parts = DistArray::from_fn(&copies, |_| [1e20, 2.0, -1e20, 1.0][world.rank()])?;
        assert_eq!(parts.reduce_replicas(Sum, &copies)?.local(), Array1::from_elem(5, 1.0));
        Ok(())
    });
}

#[test]
fn each_reduction_to_a_number_is_one_agreement() {
    by_messages(4).run(|world| {
        let u = line_of(&ProcessMesh::balanced(world, ["p"])?, &[1e300; 9]);
        let costs = [
            sends(|| u.dot(&u)),
            sends(|| u.norm()),
            sends(|| u.sum_exact()),
            sends(|| u.dot_exact(&u)),
            sends(|| u.argmax()),
        ];
        assert_eq!(costs, [sends(|| world.barrier()); 5]);
        Ok(())
    });
}
