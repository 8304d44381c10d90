//! An array's `fold` and reductions against serial formulas.

use crate::support::{Outcome, assert_job_ends, assert_refused, both_ways, by_messages};
use procmesh::{
    Comm, DistArray, Layout, Max, ProcessMesh, Product, Split, Sum,
    bytemuck::{Pod, bytes_of},
    ndarray::{Array3, Ix1, array, s},
    num_complex::Complex,
    testing::{Job, on_ranks},
};
use std::{
    fmt::Debug,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// `values` along a mesh whose order is not that of the world's ranks.
fn spread<T: Pod>(world: &Comm, values: &[T]) -> anyhow::Result<DistArray<T, Ix1>> {
    let mesh = ProcessMesh::balanced(&world.split(0, 2 * world.rank() % world.size())?, ["p"])?;
    Ok(DistArray::from_fn(&Layout::new(&mesh, values.len(), ["p"])?, |index| values[index])?)
}

fn check_fold<T: Pod, A: Pod + Debug>(
    world: &Comm,
    values: &[T],
    start: A,
    add: fn(A, T) -> A,
    merge: fn(A, A) -> A,
) -> Outcome {
    let found = spread(world, values)?.fold(start, add, merge)?;
    let expected = values.iter().copied().fold(start, add);
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
    Ok(())
}

/// Maps `x` to `scale * x + shift`, and then applies the other. The order matters.
fn compose([scale, shift]: [u64; 2], [then_scale, then_shift]: [u64; 2]) -> [u64; 2] {
    [scale.wrapping_mul(then_scale), shift.wrapping_mul(then_scale).wrapping_add(then_shift)]
}

#[test]
fn a_start_that_is_not_neutral_is_refused_on_any_number_of_ranks() {
    for job in [Job::new(1), Job::new(2), Job::new(5), by_messages(5)] {
        job.run(|world| {
            // Five ranks make groups of every size up to five.
            for (cut, len) in (0..3).flat_map(|cut| [1, 10, 3000].map(|len| (cut, len))) {
                let group = world.split(usize::from(world.rank() < cut), 0)?;
                let array = spread(&group, &Vec::from_iter(1..=len))?;
                let sum = |start| array.fold(start, |a, x| a + x, |a, b| a + b);
                assert_refused(sum(100u64), &["not neutral", "u64"]);
                assert_refused(array.fold(1, |n, _| n + 1, |a, b| a + b), &["not neutral"]);
                let from_a_constant = array.fold([0, 9], |map, x| compose(map, [3, x]), compose);
                assert_refused(from_a_constant, &["not neutral"]);
                assert_eq!(sum(0)?, len * (len + 1) / 2);
            }
            check_fold(world, &[0; 0], 100, |a, x| a + x, |a, b| a + b)
        });
    }
}

#[test]
fn correct_folds_equal_the_serial_one() {
    for ranks in [1, 3, 7] {
        on_ranks(ranks, |world| {
            for values in [&[-0.0, -0.0][..], &[f64::NAN], &[f64::INFINITY, 2.0], &[3.0, -8.0, 5.5]]
            {
                for zero in [0.0, -0.0] {
                    check_fold(world, values, zero, |a, x| a + x, |a, b| a + b)?;
                }
                for start in [4.0, -9.0, f64::NAN] {
                    check_fold(world, values, start, f64::min, f64::min)?;
                }
                check_fold(world, values, 1.0, |a, x| a * x, |a, b| a * b)?;
            }
            check_fold(world, &[i32::MAX, -5], 0, |a, x| a + x, |a, b| a + b)?;
            let infinite = [Complex::new(f64::INFINITY, 0.0)];
            check_fold(world, &infinite, Complex::new(1.0, 0.0), |a, x| a * x, |a, b| a * b)?;

            for len in [2, 5000] {
                let values = Vec::from_iter(1..=len);
                check_fold(world, &values, 0, |count, _| count + 1, |a, b| a + b)?;
                check_fold(world, &values, [1, 0], |map, x| compose(map, [3, x]), compose)?;
                check_fold(world, &values, 77, |_, last| last, |_, last| last)?;
                check_fold(world, &values, 0, |a, x| if a == 0 { x } else { a }, |first, _| first)?;
            }
            Ok(())
        });
    }
}

#[test]
fn a_merge_that_rounds_gives_every_rank_the_same_bits() {
    on_ranks(5, |world| {
        // A count and a mean. Merging two starts divides zero by zero.
        let merge = |[n, a]: [f64; 2], [m, b]: [f64; 2]| [n + m, (n * a + m * b) / (n + m)];
        let values: Vec<f64> = (0..3001).map(|index| 0.1 * f64::from(index)).collect();
        let found = spread(world, &values)?.fold([0.0; 2], |a, x| merge(a, [1.0, x]), merge)?;
        assert!(found[0] == 3001.0 && (found[1] - 150.0).abs() < 1e-10, "{found:?}");
        assert!(world.all_gather(found)?.iter().all(|other| bytes_of(other) == bytes_of(&found)));
        Ok(())
    });
}

#[test]
fn a_long_fold_keeps_its_digits() {
    both_ways(1, |world| {
        let (mesh, len) = (ProcessMesh::balanced(world, ["p"])?, 40_000_000);
        let one = array![1.0f32];
        let (layout, ones) = (Layout::new(&mesh, len, ["p"])?, one.broadcast(len).unwrap());
        assert_eq!(layout.fold(ones, 0.0, |sum, x| sum + x * x, |a, b| a + b)?, 4e7);
        let stored = DistArray::from_fn(&layout, |_| 1.0f32)?;
        assert_eq!(stored.fold(0.0, |sum, x| sum + x * x, |a, b| a + b)?, 4e7);
        Ok(())
    });
}

#[test]
fn a_caught_panic_in_a_closure_still_ends_the_job() {
    for panics_in_add in [true, false] {
        assert_job_ends(Job::new(3), &["a closure panicked", "fold"], |world| {
            let array = spread(world, &[1, 2, 3])?;
            let add = |a, x| if panics_in_add && x == 2 { panic!("in add") } else { a + x };
            let merge = |a, b| if (a, b) == (3, 3) { panic!("in merge") } else { a + b };
            let _ = catch_unwind(AssertUnwindSafe(|| array.fold(0, add, merge)));
            Ok(())
        });
    }
}

#[test]
fn a_reduction_of_one_element_is_that_element() {
    for ranks in [1, 3] {
        both_ways(ranks, |world| {
            let infinite = Complex::new(f64::INFINITY, 0.0);
            let array = spread(world, &[infinite])?;
            assert_eq!(array.layout().reduce(array.local(), Product)?, Some(infinite));
            assert_eq!(array.reduce(Product)?, Some(infinite));
            assert!(spread(world, &[-0.0f32])?.sum()?.is_sign_negative());
            Ok(())
        });
    }
}

#[test]
fn reductions_read_views_of_any_strides() {
    on_ranks(3, |world| {
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        let splits =
            [Split::from("p").with_sizes([5, 0, 9]), None::<&str>.into(), None::<&str>.into()];
        let layout = Layout::new(&mesh, [14, 35, 35], splits)?;
        let value = |(i, j, k)| (i * 1000 + j * 35 + k) as i64 - 4000;
        let (array, whole) =
            (DistArray::from_fn(&layout, value)?, Array3::from_shape_fn((14, 35, 35), value));
        let rows = array.local().dim().0;
        for (step, is_transposed) in [(1, false), (-1, false), (2, false), (1, true)] {
            let mut storage = Array3::from_elem((rows, 70, 70), i64::MAX);
            let end = 35 * isize::abs(step);
            let mut view = storage.slice_mut(s![.., ..end;step, ..end;step]);
            if is_transposed {
                view.swap_axes(1, 2);
            }
            view.assign(&array.local());
            assert_eq!(layout.reduce(view.view(), Sum)?, Some(whole.sum()));
            assert_eq!(layout.reduce(view.view(), Max)?, Some(value((13, 34, 34))));
            let in_order = |map, x: i64| compose(map, [3, x as u64]);
            let expected = whole.iter().copied().fold([1, 0], in_order);
            assert_eq!(layout.fold(view.view(), [1, 0], in_order, compose)?, expected);
        }
        Ok(())
    });
}
