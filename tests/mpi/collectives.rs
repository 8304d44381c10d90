//! A communicator's collectives against serial formulas.

use crate::support::{Outcome, both_ways, by_messages};
use procmesh::{
    Comm, Max, Min, Product, Sum,
    ndarray::{Array, Array2, ArrayD, array, s},
    num_complex::Complex,
    testing::{Job, on_ranks},
};
use std::num::Wrapping;

fn values(rank: usize, len: usize) -> Vec<u64> {
    (0..len).map(|index| (1000 * rank + index) as u64).collect()
}

fn check_equal_shares(world: &Comm, len: usize) -> Outcome {
    let (rank, size) = (world.rank(), world.size());
    let all: Vec<u64> = (0..size).flat_map(|rank| values(rank, len)).collect();
    let sum_of = |ranks: usize, len| {
        (0..len)
            .map(|index| (0..ranks).map(|rank| (1000 * rank + index) as u64).sum())
            .collect::<Vec<u64>>()
    };
    for root in 0..size {
        let mut data = values(rank, len);
        world.broadcast(&mut data, root)?;
        assert_eq!(data, values(root, len));
        world.scatter_into((rank == root).then_some(&all), &mut data, root)?;
        assert_eq!(data, values(rank, len));
        let (mut gathered, mut total) = (vec![0; all.len()], vec![0; len]);
        world.gather_into(&data, (rank == root).then_some(&mut gathered), root)?;
        world.reduce_into(&data, (rank == root).then_some(&mut total), Sum, root)?;
        assert!(rank != root || (gathered == all && total == sum_of(size, len)));
    }
    let mut gathered = vec![0; all.len()];
    world.all_gather_into(&values(rank, len), &mut gathered)?;
    assert_eq!(gathered, all);
    let for_me = (0..size)
        .flat_map(|sender| values(sender, size * len).split_off(rank * len).into_iter().take(len));
    assert_eq!(world.all_to_all(&values(rank, size * len))?, Vec::from_iter(for_me));

    let (mut total, mut so_far) = (values(rank, len), values(rank, len));
    world.all_reduce_in_place(&mut total, Sum)?;
    world.scan_in_place(&mut so_far, Sum)?;
    assert_eq!((total, so_far), (sum_of(size, len), sum_of(rank + 1, len)));
    let start = |rank: usize| rank * (len / size) + rank.min(len % size);
    assert_eq!(
        world.reduce_scatter(&values(rank, len), Sum)?,
        sum_of(size, len)[start(rank)..start(rank + 1)]
    );
    Ok(())
}

fn check_uneven(world: &Comm, scale: usize) -> Outcome {
    check_parts(world, |from, to| (from + 2 * to) % 3 * scale)
}

fn check_parts(world: &Comm, len: impl Fn(usize, usize) -> usize) -> Outcome {
    let (rank, size) = (world.rank(), world.size());
    let part = |from: usize, to: usize| values(10 * from + to, len(from, to));
    let parts: Vec<Vec<u64>> = (0..size).map(|from| part(from, 0)).collect();
    let joined = parts.concat();
    for root in 0..size {
        assert_eq!(world.gather_uneven(&parts[rank], root)?, (rank == root).then(|| parts.clone()));
        let mut all = (rank == root).then(|| vec![0; joined.len()]);
        world.gather_uneven_into(&parts[rank], all.as_deref_mut(), root)?;
        assert_eq!(all.as_ref(), (rank == root).then_some(&joined));
        assert_eq!(world.scatter_uneven((rank == root).then_some(&parts), root)?, parts[rank]);
        assert_eq!(
            world.broadcast_vec((rank == root).then(|| parts[root].clone()), root)?,
            parts[root]
        );
    }
    assert_eq!(world.all_gather_uneven(&parts[rank])?, parts);
    let mut all = vec![0; joined.len()];
    world.all_gather_uneven_into(&parts[rank], &mut all)?;
    assert_eq!(all, joined);
    let sent: Vec<_> = (0..size).map(|to| part(rank, to)).collect();
    assert_eq!(
        world.all_to_all_uneven(&sent)?,
        (0..size).map(|from| part(from, rank)).collect::<Vec<_>>()
    );
    Ok(())
}

#[test]
fn slices_of_every_size_and_root() {
    for (ranks, lens) in [(1, &[0, 3][..]), (2, &[0, 1, 3, 20_000]), (3, &[0, 2, 700]), (7, &[9])] {
        on_ranks(ranks, |world| {
            lens.iter()
                .try_for_each(|&len| check_equal_shares(world, len).and(check_uneven(world, len)))
        });
    }
}

#[test]
fn ranks_in_another_order_than_the_worlds() {
    // The lengths lie on both sides of what the agreement carries, for each call.
    both_ways(5, |world| {
        let shuffled = world.split(0, (2 * world.rank() + 1) % 5)?;
        for len in [1, 2, 5, 12, 30, 70, 150, 600, 2500] {
            check_equal_shares(&shuffled, len)?;
            check_uneven(&shuffled, len)?;
        }
        let rank = shuffled.rank();
        assert_eq!(shuffled.exclusive_scan(1 << rank, Sum)?, (rank > 0).then(|| (1 << rank) - 1));
        Ok(())
    });
}

#[test]
fn uneven_parts_among_too_many_ranks_for_their_lengths_to_be_carried() {
    // The chunk limit also bounds what an agreement carries.
    Job::new(5)
        .env("PROCMESH_CHUNK_LIMIT", "64")
        .run(|world| check_parts(world, |from, to| (from + to) % 2));
}

#[test]
fn uneven_parts_that_lie_far_apart_in_memory() {
    // With one arena, glibc keeps small vectors terabytes away from large ones.
    let job = Job::new(3).env("MALLOC_ARENA_MAX", "1").env("MALLOC_MMAP_THRESHOLD_", "65536");
    job.run(|world| {
        let [small, large] = [3, 200_000].map(|len| values(0, len));
        let distance = small.as_ptr().addr().abs_diff(large.as_ptr().addr());
        assert!(distance > 1 << 31 || cfg!(not(target_env = "gnu")));
        check_parts(world, |from, to| [3, 200_000, 40][(from + to) % 3])
    });
}

#[test]
fn uneven_parts_of_megabytes() {
    on_ranks(2, |world| check_parts(world, |from, to| [600_000, 1][(from + to) % 2]));
}

#[test]
fn every_rank_gets_the_same_bits_of_a_float_sum() {
    both_ways(7, |world| {
        let of = |rank: usize| 0.1 * 7f64.powi(rank as i32) * [1.0, -1.0][rank % 2];
        let sum = world.all_reduce(of(world.rank()), Sum)?;
        assert!((sum - (0..7).map(of).sum::<f64>()).abs() < 1e-10);
        assert_eq!(world.all_gather(sum.to_bits())?, [sum.to_bits(); 7]);
        Ok(())
    });
}

#[test]
fn elements_of_no_size_keep_their_counts() {
    on_ranks(2, |world| {
        assert_eq!(
            world.all_gather_uneven(&vec![(); 3 + world.rank()])?,
            [vec![(); 3], vec![(); 4]]
        );
        assert_eq!(world.broadcast_vec((world.rank() == 1).then(|| vec![(); 5]), 1)?.len(), 5);
        assert_eq!(world.all_gather(())?.len(), 2);
        Ok(())
    });
}

#[test]
fn slices_longer_than_a_chunk() {
    for job in [Job::new(3), by_messages(2)] {
        job.env("PROCMESH_CHUNK_LIMIT", "200")
            .run(|world| check_equal_shares(world, 31).and(check_uneven(world, 31)));
    }
}

#[test]
fn single_values() {
    by_messages(5).run(|world| {
        let rank = world.rank();
        for root in 0..5 {
            assert_eq!(world.broadcast_value(rank, root)?, root);
            assert_eq!(world.gather(2 * rank, root)?, (rank == root).then(|| vec![0, 2, 4, 6, 8]));
            assert_eq!(world.scatter((rank == root).then_some(&[5, 6, 7, 8, 9]), root)?, 5 + rank);
            assert_eq!(world.reduce(rank + 1, Product, root)?, (rank == root).then_some(120));
        }
        assert_eq!(world.scan(rank, Sum)?, [0, 1, 3, 6, 10][rank]);
        assert_eq!(
            world.exclusive_scan(rank + 1, Sum)?,
            [None, Some(1), Some(3), Some(6), Some(10)][rank]
        );
        assert_eq!(
            [world.any(rank == 3)?, world.any(false)?, world.all(rank != 3)?, world.all(true)?],
            [true, false, false, true]
        );
        assert_eq!(
            world.all_reduce(Complex::new(1.0f32, rank as f32), Sum)?,
            Complex::new(5.0, 10.0)
        );
        assert_eq!(world.all_reduce(Complex::new(0.0f64, 1.0), Product)?, Complex::new(0.0, 1.0));
        Ok(())
    });
}

#[test]
fn reductions_are_right_at_the_edges_of_each_type() {
    on_ranks(2, |world| {
        let rank = world.rank();
        macro_rules! integers {
            ($($type:ty)*) => {$(
                // Long enough for MPI's vector code.
                let mine = [[<$type>::MAX; 200], [<$type>::MIN + 1; 200]][rank];
                let (mut least, mut most, mut sum) = (mine, mine, [Wrapping(<$type>::MAX); 200]);
                world.all_reduce_in_place(&mut least, Min)?;
                world.all_reduce_in_place(&mut most, Max)?;
                world.all_reduce_in_place(&mut sum, Sum)?;
                assert_eq!([least, most, sum.map(|sum| sum.0)], [<$type>::MIN + 1, <$type>::MAX, <$type>::MAX.wrapping_mul(2)].map(|value| [value; 200]));
            )*};
        }
        integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
        for culprit in 0..2 {
            let value = if rank == culprit { f64::NAN } else { 1.0 };
            assert!(
                world.all_reduce(value, Min)?.is_nan()
                    && world.all_reduce(value as f32, Max)?.is_nan()
            );
        }
        let zero = [0.0f64, -0.0][rank];
        assert!(
            world.all_reduce(zero, Min)?.is_sign_negative()
                && world.all_reduce(zero, Max)?.is_sign_positive()
        );
        assert_eq!(
            (world.all_reduce(rank as f64 - 0.5, Min)?, world.all_reduce(rank as f32, Max)?),
            (-0.5, 1.0)
        );
        Ok(())
    });
}

#[test]
fn views_count_in_logical_order() {
    on_ranks(3, |world| {
        let of = |rank: usize| array![[0, 1, 2], [3, 4, 5]] + 10 * rank;
        let mut wide = Array2::zeros((3, 4));
        let mut stepped = wide.slice_mut(s![..;-1, ..;2]);
        stepped.assign(&of(world.rank()).t());
        world.broadcast(&mut stepped, 1)?;
        assert_eq!(wide, array![[12, 0, 15, 0], [11, 0, 14, 0], [10, 0, 13, 0]]);
        assert_eq!(world.all_gather_uneven(&of(world.rank()).t())?[2], [20, 23, 21, 24, 22, 25]);

        let on_root = (world.rank() == 2).then(|| of(2).reversed_axes().into_dyn());
        let received: ArrayD<usize> = world.broadcast_array(on_root, 2)?;
        assert_eq!(received, of(2).t().into_dyn());
        let tail = (world.rank() == 0).then(|| Array::from_iter(0..5u8).slice_move(s![2..4]));
        assert_eq!(world.broadcast_array(tail, 0)?, array![2, 3]);
        world.broadcast(&mut Vec::<u8>::new(), 0)?;
        Ok(())
    });
}
