//! Reductions of integers against the same arithmetic in 128 bits.

use crate::{
    counters::process_bytes,
    support::{Outcome, assert_refused, both_ways, by_messages},
};
use procmesh::{
    Comm, DistArray, Error, Layout, Max, Min, ProcessMesh, Product, Reduction, Result, Sum,
    bytemuck::Pod,
    testing::{Job, on_ranks},
};
use std::{fmt::Debug, num::Wrapping};

trait Integer: Pod + Debug + PartialEq + TryFrom<i128, Error: Debug> {}
impl<T: Pod + Debug + PartialEq + TryFrom<i128, Error: Debug>> Integer for T {}

fn narrowed<T: Integer>(wide: &[i128]) -> Vec<T> {
    wide.iter().map(|&value| T::try_from(value).unwrap()).collect()
}

/// The call must give `expected` if all of `results`, on whichever rank, fit. Otherwise it must
/// name the one that is farthest from zero.
#[track_caller]
fn assert_exact<T: Integer>(found: Result<Vec<T>>, expected: &[i128], results: &[i128]) {
    let misfits = results.iter().filter(|&&wide| T::try_from(wide).is_err());
    match (found, misfits.max_by_key(|wide| (wide.abs(), **wide))) {
        (Ok(found), None) => assert_eq!(found, narrowed::<T>(expected)),
        (Err(Error::Overflow { sum, .. }), Some(&farthest)) => assert_eq!(sum, farthest),
        (found, misfit) => panic!("{found:?}, though the result that does not fit is {misfit:?}"),
    }
}

/// Every reduction of `table`, which has a row for each rank.
fn check<T: Integer>(
    comm: &Comm,
    table: &[Vec<i128>],
    op: impl Reduction<T>,
    serial: fn(i128, i128) -> i128,
) -> Outcome {
    let (rank, size, len) = (comm.rank(), comm.size(), table[0].len());
    let mut prefixes = vec![table[0].clone()];
    for row in &table[1..] {
        let before = &prefixes[prefixes.len() - 1];
        prefixes.push(before.iter().zip(row).map(|(&a, &b)| serial(a, b)).collect());
    }
    let (mine, total) = (narrowed::<T>(&table[rank]), &prefixes[size - 1]);
    let in_place = |call: &dyn Fn(&mut Vec<T>) -> Result<()>| {
        let mut data = mine.clone();
        let outcome = call(&mut data);
        assert!(outcome.is_ok() || data == mine, "a failing call wrote its buffer");
        outcome.map(|()| data)
    };
    assert_exact(in_place(&|data| comm.all_reduce_in_place(data, op)), total, total);
    let so_far = in_place(&|data| comm.scan_in_place(data, op));
    assert_exact(so_far, &prefixes[rank], &prefixes.concat());
    for root in 0..size {
        let found = in_place(&|result| comm.reduce_into(&mine, Some(result), op, root));
        assert_exact(found, if rank == root { total } else { &table[rank] }, total);
    }
    let start = |rank: usize| rank * (len / size) + rank.min(len % size);
    assert_exact(comm.reduce_scatter(&mine, op), &total[start(rank)..start(rank + 1)], total);

    let firsts: Vec<i128> = prefixes.iter().map(|row| row[0]).collect();
    let before = comm.exclusive_scan(mine[0], op).map(Vec::from_iter);
    assert_exact(before, &firsts[rank.saturating_sub(1)..rank], &firsts[..size - 1]);
    let layout = Layout::new(&ProcessMesh::balanced(comm, ["p"])?, size, ["p"])?;
    let whole = layout.reduce(mine[..1].into(), op).map(Vec::from_iter);
    assert_exact(whole, &total[..1], &total[..1]);
    Ok(())
}

/// Ones and zeros, with columns of values near the edges of `least..=most` at a few places.
fn check_edges<T: Integer>(comm: &Comm, least: i128, most: i128) -> Outcome
where
    Sum: Reduction<T>,
    Product: Reduction<T>,
{
    let mut random = fastrand::Rng::with_seed(most as u64);
    let share = most / comm.size() as i128;
    let edges = [0, 0, 1, 1, 2, -1, least, -most, most, most - 1, share, share + 1, most.isqrt()];
    for len in [1, 1, 1, 1, 1, 1, 3, 21, 5000] {
        let mut table: Vec<Vec<i128>> =
            (0..comm.size()).map(|_| (0..len).map(|_| random.i128(0..=1)).collect()).collect();
        for column in [0, len - 1] {
            table
                .iter_mut()
                .for_each(|row| row[column] = random.choice(edges).unwrap().clamp(least, most));
        }
        check::<T>(comm, &table, Sum, |a, b| a + b)?;
        check::<T>(comm, &table, Product, |a, b| a.saturating_mul(b).max(-i128::MAX))?;
    }
    Ok(())
}

#[test]
fn every_reduction_of_every_type_is_exact_or_an_error() {
    let chunked = [Job::new(3), by_messages(3)].map(|job| job.env("PROCMESH_CHUNK_LIMIT", "4000"));
    for job in [Job::new(1), Job::new(2), by_messages(2)].into_iter().chain(chunked) {
        job.run(|world| {
            macro_rules! each {
                ($($type:ty)*) => {
                    $(check_edges::<$type>(world, <$type>::MIN as i128, <$type>::MAX as i128)?;)*
                };
            }
            each!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
            let total = [1_500_000_000 * world.size() as i128];
            let found = world.all_reduce(1_500_000_000i32, Sum);
            assert_exact(found.map(|sum| vec![sum]), &total, &total);
            Ok(())
        });
    }
}

#[test]
fn only_the_true_result_has_to_fit() {
    both_ways(5, |world| {
        let shuffled = world.split(0, 2 * world.rank() % 5)?;
        let (least, most) = (i64::MIN.into(), i64::MAX.into());
        let table = |column: [i128; 5], len| column.map(|value| vec![value; len]);
        for len in [1, 20_000] {
            for last in [1, 2] {
                let cancelling = table([most, most, least, 0, last], len);
                check::<i64>(&shuffled, &cancelling, Sum, |a, b| a + b)?;
            }
            for column in [[most, most, most, most, 0], [least, -1, -1, 1, 1], [least, 1, 1, 1, -1]]
            {
                check::<i64>(&shuffled, &table(column, len), Product, i128::saturating_mul)?;
            }
        }
        assert_refused(world.all_reduce(1_500_000_000, Sum), &["7500000000", "i32", "Wrapping"]);
        assert_refused(world.all_reduce(u64::MAX, Product), &["or beyond", "u64"]);
        Ok(())
    });
}

#[test]
fn wrapping_integers_wrap() {
    both_ways(3, |world| {
        let of = |rank: usize| Wrapping(100 + 7 * rank as i8);
        assert_eq!(world.all_reduce(of(world.rank()), Product)?, (0..3).map(of).product());
        assert_eq!(world.scan(of(world.rank()), Sum)?, (0..=world.rank()).map(of).sum());
        assert_eq!(world.all_reduce(of(world.rank()), Max)?, of(2));
        let large = |rank: usize| Wrapping(i32::MAX - rank as i32);
        let mut many = vec![large(world.rank()); 5000];
        world.all_reduce_in_place(&mut many, Sum)?;
        assert_eq!(many, vec![(0..3).map(large).sum(); 5000]);

        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 1000, ["p"])?;
        let array = DistArray::from_fn(&layout, large)?;
        assert_eq!(array.sum()?, (0..1000).map(large).sum());
        assert_eq!(layout.reduce(array.local(), Min)?, Some(large(999)));
        Ok(())
    });
}

#[test]
fn the_exact_check_needs_little_memory() {
    on_ranks(2, |world| {
        let mut data = vec![[200u8, 55][world.rank()]; 4 << 20];
        data[(4 << 20) - 1] = 128;
        // A short call first loads the code and warms MPI's buffers.
        assert_refused(world.all_reduce_in_place(&mut data[(4 << 20) - 100_000..], Sum), &["256"]);
        let before = process_bytes("status", "VmHWM");
        assert_refused(world.all_reduce_in_place(&mut data, Sum), &["256", "u8"]);
        let grown = process_bytes("status", "VmHWM") - before;
        assert!(grown < 4 << 20, "{grown}");
        Ok(())
    });
}
