//! `Combine`, `[T; N]`, `argmax`, short floats, and the overlapped all-reduce.

use crate::{
    counters::ALLOCATIONS,
    support::{Outcome, assert_job_ends, assert_refused, both_ways, in_small_chunks, sleep_ms},
};
use procmesh::{
    Combine, Comm, DistArray, Error, Layout, Max, Min, Nodes, ProcessMesh, Product, Sum,
    bytemuck::{Pod, Zeroable},
    ndarray::{Array2, Axis, s},
    testing::{Job, on_ranks},
};
use std::{assert_matches, cell::Cell, num::Wrapping};

/// Aligned more strictly than any number.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(32))]
struct Aligned([u64; 4]);

/// One map `x → factor·x + offset` after another. That is associative, and does not commute.
fn chain(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [a[0].wrapping_mul(b[0]), a[1].wrapping_mul(b[0]).wrapping_add(b[1])]
}

fn map(rank: usize, index: usize) -> [u64; 2] {
    [3 + 2 * (rank + index) as u64, (1 + rank * rank + 7 * index) as u64]
}

fn chained(ranks: usize, index: usize) -> Option<[u64; 2]> {
    (0..ranks).map(|rank| map(rank, index)).reduce(chain)
}

fn check_rank_order(comm: &Comm) -> Outcome {
    let (rank, size, op) = (comm.rank(), comm.size(), Combine(chain));
    let nodes = Nodes::by_name(comm, (rank % 2).to_string())?;
    assert_eq!(comm.exclusive_scan(map(rank, 0), op)?, chained(rank, 0));
    for (root, len) in (0..size).cycle().zip([1, 3, 5 * size, 200 * size, 9001]) {
        let own = Vec::from_iter((0..len).map(|index| map(rank, index)));
        let total = Vec::from_iter((0..len).flat_map(|index| chained(size, index)));
        let mut results = [(); 6].map(|()| own.clone());
        comm.all_reduce_in_place(&mut results[0], op)?;
        nodes.all_reduce_in_place(&mut results[1], op)?;
        comm.all_reduce_while(&mut results[2], op, || comm.barrier())??;
        comm.all_gather_uneven_into(&comm.reduce_scatter(&own, op)?, &mut results[3])?;
        comm.reduce_into(&own, Some(&mut results[4]), op, root)?;
        nodes.reduce_into(&own, Some(&mut results[5]), op, root)?;
        for (form, result) in results.iter().enumerate().take(if rank == root { 6 } else { 4 }) {
            assert!(*result == total, "form {form} of {len} values");
        }
        let mut scanned = own;
        comm.scan_in_place(&mut scanned, op)?;
        assert!(scanned.into_iter().eq((0..len).flat_map(|index| chained(rank + 1, index))));
    }
    let own = Aligned([map(rank, 0)[0], map(rank, 0)[1], 0, 0]);
    let on_aligned = Combine(|a: Aligned, b| {
        let [factor, offset] = chain([a.0[0], a.0[1]], [b.0[0], b.0[1]]);
        Aligned([factor, offset, 0, 0])
    });
    assert_eq!(comm.all_reduce(own, on_aligned)?.0[..2], chained(size, 0).unwrap());
    Ok(())
}

#[test]
fn combine_keeps_the_order_of_the_ranks() {
    Job::new(5).run(|world| {
        check_rank_order(world)?;
        check_rank_order(&world.split(0, (3 * world.rank() + 1) % 5)?)
    });
    Job::new(2).env("PROCMESH_CHUNK_LIMIT", "200").run(check_rank_order);
}

#[test]
fn combine_works_on_arrays() {
    on_ranks(3, |world| {
        let (mesh, op) = (ProcessMesh::from_ranks(world, [2, 0, 1], ["p"])?, Combine(chain));
        let whole = Array2::from_shape_fn((41, 300), |(i, j)| map(i, j));
        let rows = Layout::new(&mesh, [41, 300], [Some("p"), None])?.with_halo(1);
        let array = DistArray::from_fn(&rows, |index| whole[index])?;
        assert_eq!(array.reduce(op)?, whole.iter().copied().reduce(chain));
        for axis in 0..2 {
            let serial =
                whole.map_axis(Axis(axis), |lane| lane.iter().copied().reduce(chain).unwrap());
            assert_eq!(array.reduce_axis(axis, op)?.all_gather()?, serial);
        }
        let (replicated, line) = (Layout::new(&mesh, 7, [None])?, Layout::new(&mesh, 7, ["p"])?);
        let place = mesh.comm()?.rank();
        let totals =
            DistArray::from_fn(&replicated, |i| map(place, i))?.reduce_replicas(op, &line)?;
        assert!(totals.all_gather()?.into_iter().eq((0..7).flat_map(|i| chained(3, i))));

        let mut marks = DistArray::<u8, _>::zeros(&line.with_halo(1))?;
        marks.padded_mut().fill(1 << place);
        marks.accumulate_halo(Combine(|a, b| a | b))?;
        assert_eq!(marks.all_gather()?.to_vec(), [1, 1, 3, 3, 6, 6, 4]);
        Ok(())
    });
}

#[test]
fn a_combine_may_borrow_but_not_communicate() {
    on_ranks(2, |world| {
        let (modulus, refused) = (vec![7], Cell::new(0));
        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 9, ["p"])?;
        let inner = DistArray::<u8, _>::zeros(&layout)?;
        let add = |a: usize, b: usize| {
            assert!(inner.reduce(Combine(|a, _| a)).is_err());
            let error = world.barrier().and(world.send(1, 0)).unwrap_err();
            refused.set(refused.get() + usize::from(error.to_string().contains("Combine")));
            (a + b) % modulus[0]
        };
        for len in [1, 1000] {
            let mut values = vec![5 + world.rank(); len];
            world.all_reduce_in_place(&mut values, Combine(add))?;
            assert_eq!(values, vec![4; len]);
            assert!(world.all_reduce(refused.take(), Sum)? >= len);
        }
        Ok(())
    });
}

#[test]
fn a_panic_in_a_combine_or_in_overlapped_work_ends_the_job() {
    let faulty = Combine(|_: f64, _| panic!("no rule for these"));
    for case in 0..4 {
        assert_job_ends(Job::new(3), &["panicked", "no rule for these"], |world| {
            let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 100, ["p"])?;
            let call = || match case {
                0 => world.all_reduce(1.0, faulty).map(drop),
                1 => world.all_reduce_in_place(&mut vec![1.0; 100_000], faulty),
                2 => DistArray::zeros(&layout)?.reduce(faulty).map(drop),
                _ => world.all_reduce_while(&mut vec![1.0; 100_000], Sum, || {
                    assert!(world.rank() != 1, "no rule for these")
                }),
            };
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call));
            Ok(world.barrier()?)
        });
    }
}

#[test]
fn arrays_of_numbers_reduce_entry_by_entry() {
    in_small_chunks(3, |world| {
        let rank = world.rank();
        assert_eq!(world.all_reduce([0.5 * rank as f64, 1.0], Sum)?, [1.5, 3.0]);
        assert_eq!(world.all_reduce([[rank, 9 - rank]; 2], Max)?, [[2, 9]; 2]);
        assert_eq!(world.scan([2, rank as i8], Product)?, [2 << rank, 0]);
        assert_eq!(world.all_reduce([Wrapping(100u8); 2], Sum)?, [Wrapping(44); 2]);
        let misfit = world.all_reduce([1, i32::MAX], Sum).unwrap_err();
        assert_matches!(misfit, Error::Overflow { sum: 6442450941, element: "i32" });
        assert_refused(world.all_reduce([0.0; 0], Sum), &["at least one byte"]);

        let nodes = Nodes::new(world)?;
        let own = Vec::from_iter((0..1001).map(|i| [i, rank as i64, -1]));
        let total = Vec::from_iter((0..1001).map(|i| [3 * i, 3, -3]));
        let mut results = [(); 4].map(|()| own.clone());
        world.all_reduce_in_place(&mut results[0], Sum)?;
        nodes.all_reduce_in_place(&mut results[1], Sum)?;
        world.all_reduce_while(&mut results[2], Sum, || ())?;
        world.all_gather_uneven_into(&world.reduce_scatter(&own, Sum)?, &mut results[3])?;
        assert!(results.iter().all(|result| *result == total));

        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 90, ["p"])?.with_halo(1);
        let mut pairs = DistArray::from_fn(&layout, |i| [1, if i < 45 { 100 } else { -100_i8 }])?;
        assert_eq!((pairs.sum()?, pairs.reduce(Min)?), ([90, 0], Some([1, -100])));
        assert_eq!(pairs.reduce_axis(0, Sum)?.all_gather()?.into_scalar(), [90, 0]);
        pairs.padded_mut().fill([1, 100]);
        assert_refused(pairs.sum(), &["9000", "i8"]);
        assert_refused(pairs.accumulate_halo(Sum), &["200", "i8"]);
        assert_eq!(DistArray::from_fn(&layout, |i| [i as f64; 2048])?.sum()?, [4005.0; 2048]);
        assert_refused(DistArray::<[u32; 4096], _>::zeros(&layout)?.sum(), &["16384"]);
        Ok(())
    });
}

#[test]
fn argmax_names_the_lowest_of_the_best_ranks() {
    on_ranks(5, |world| {
        for comm in [world.clone(), world.split(0, 5 - world.rank())?] {
            let value = [2.0, 7.0, -1.0, 7.0, -1.0][comm.rank()];
            assert_eq!((comm.argmax(value)?, comm.argmin(value)?), ((1, 7.0), (2, -1.0)));
            assert_eq!(comm.argmin(3_u8)?, (0, 3));
            let (rank, value) = comm.argmax(if comm.rank() >= 3 { f32::NAN } else { 1.0 })?;
            assert!(rank == 3 && value.is_nan());
        }
        Ok(())
    });
}

#[test]
fn work_runs_while_values_are_reduced() {
    both_ways(3, |world| {
        let rank = world.rank();
        for len in [0, 3, 50_000] {
            let own = Array2::from_shape_fn((len, 2), |(i, j)| (i + j + rank) as f64);
            let (mut outer, mut inner) = (own.clone(), own.clone());
            let returned =
                world.all_reduce_while(&mut outer.slice_mut(s![.., 1]), Sum, || {
                    sleep_ms(20 * rank as u64);
                    world.all_reduce_while(&mut inner, Max, || {
                        world.send_receive(rank, (rank + 1) % 3, (rank + 2) % 3)
                    })
                })???;
            assert_eq!(returned, Some((rank + 2) % 3));
            assert!(outer.column(1).indexed_iter().all(|(i, &sum)| sum == (3 * i + 6) as f64));
            assert_eq!(outer.column(0), own.column(0));
            assert!(inner.indexed_iter().all(|((i, j), &most)| most == (i + j + 2) as f64));
        }
        let mut counts = vec![i16::MAX; 5000];
        assert_refused(
            world.all_reduce_while(&mut counts, Sum, || panic!("no work is due")),
            &["i16"],
        );
        assert_eq!(counts, [i16::MAX; 5000]);
        Ok(())
    });
}

#[test]
fn uneven_shards_go_out_and_come_back_without_allocating() {
    let check = |world: &Comm| {
        let (rank, size) = (world.rank(), world.size());
        for len in [0, 2, 31, 10_001] {
            let own = Vec::from_iter((0..len).map(|i| (i + rank) as f32));
            let total = Vec::from_iter((0..len).map(|i| (size * i + size * (size - 1) / 2) as f32));
            let mut shard = vec![0.0; len / size + usize::from(rank < len % size)];
            let (mut all, mut on_root) = (vec![0.0; len], vec![0.0; len]);
            for root in 0..size {
                let before = ALLOCATIONS.get();
                world.reduce_scatter_into(&own, &mut shard, Sum)?;
                world.all_gather_uneven_into(&shard, &mut all)?;
                world.gather_uneven_into(&shard, (rank == root).then_some(&mut on_root), root)?;
                let is_cut = std::env::var("PROCMESH_CHUNK_LIMIT").is_ok();
                assert!(root == 0 || is_cut || ALLOCATIONS.get() == before);
                assert!(all == total && (rank != root || on_root == total));
            }
        }
        let mut short = [9; 2];
        assert_refused(world.gather_uneven_into(&[1], Some(&mut short), 1), &["must be 3, not 2"]);
        assert_refused(world.all_gather_uneven_into(&[1], &mut short), &["must be 3, not 2"]);
        assert_eq!(short, [9; 2]);
        Ok(())
    };
    on_ranks(3, check);
    Job::new(3).env("PROCMESH_CHUNK_LIMIT", "2000").run(check);
}

#[cfg(feature = "half")]
#[test]
fn short_floats_reduce_and_long_sums_of_them_do_not_stall() {
    use procmesh::half::{bf16, f16};
    on_ranks(3, |world| {
        let (own, nodes) = (world.rank() as f32 + 0.5, Nodes::new(world)?);
        for len in [1, 5000] {
            let (mut sums, mut least) =
                (vec![bf16::from_f32(own); len], vec![f16::from_f32(-own); len]);
            world.all_reduce_in_place(&mut sums, Sum)?;
            nodes.all_reduce_in_place(&mut least, Min)?;
            assert!(
                sums.iter()
                    .zip(least)
                    .all(|(sum, least)| (sum.to_f32(), least.to_f32()) == (4.5, -2.5))
            );
        }
        assert_eq!(world.all_reduce(f16::from_f32(own), Product)?.to_f32(), 1.875);
        assert!(world.all_reduce([bf16::ONE, bf16::NAN][world.rank() % 2], Max)?.is_nan());

        let layout =
            Layout::new(&ProcessMesh::balanced(world, ["p"])?, [1 << 16, 2], [Some("p"), None])?;
        let ones = DistArray::from_fn(&layout, |_| bf16::ONE)?;
        assert_eq!(ones.sum()?.to_f32(), 131072.0);
        assert_eq!(ones.reduce_axis(0, Sum)?.all_gather()?[1].to_f32(), 65536.0);
        Ok(())
    });
}
