//! Halos with known answers, and what may happen while one is under way.

use crate::{
    counters::process_bytes,
    support::{both_ways, by_messages, sleep_ms},
};
use procmesh::{
    DistArray, Layout, ProcessMesh, Sum, exchange_halos_while,
    mpi::{self, traits::*},
    ndarray::{Array2, Dimension, array, indices},
};

#[test]
fn a_periodic_axis_on_one_and_two_ranks() {
    for ranks in [1, 2] {
        both_ways(ranks, |world| {
            let ring = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
            let mut array = DistArray::from_fn(&Layout::new(&ring, 6, ["x"])?.with_halo(1), |i| i)?;
            array.exchange_halo()?;
            let expected =
                [array![5, 0, 1, 2, 3, 4, 5, 0], array![5, 0, 1, 2, 3], array![2, 3, 4, 5, 0]];
            assert_eq!(array.padded(), expected[ranks - 1 + world.rank()]);
            Ok(())
        });
    }
}

#[test]
fn wide_halos_and_corners() {
    both_ways(4, |world| {
        let mesh = ProcessMesh::new(world, [2, 2], ["y", "x"])?;
        let line = Layout::new(&mesh.flatten(["y", "x"], "p")?, 5, ["p"])?.with_halo(2);
        let mut array = DistArray::from_fn(&line, |i| i)?;
        array.exchange_halo()?;
        assert!(world.rank() != 1 || array.padded() == array![0, 1, 2, 3, 4]);

        let open = Layout::new(&mesh, [4, 4], ["y", "x"])?.with_halo(1);
        for (layout, inner, outer) in [
            (open.clone(), 10, -1),
            (open.with_periodic([true, true]), 10, 15),
            (open.faces_only(), -1, -1),
        ] {
            let mut array = DistArray::zeros(&layout)?;
            array.padded_mut().fill(-1);
            array.indexed_iter_mut().for_each(|((i, j), cell)| *cell = (4 * i + j) as i32);
            array.exchange_halo()?;
            assert!(
                world.rank() != 0
                    || [array.padded()[[3, 3]], array.padded()[[0, 0]]] == [inner, outer]
            );
        }
        Ok(())
    });
}

/// Between hosts, two faces of 32 to 64 KiB for one peer travel in two parts.
#[test]
fn faces_of_all_sizes_on_a_ring_of_two() {
    by_messages(2).run(|world| {
        let ring = ProcessMesh::balanced(world, ["p"])?;
        let faces = [(1300, 3), (2047, 2), (2700, 3), (3001, 1), (3001, 2), (4090, 1), (8170, 1)];
        for ((long, width), cut) in faces.into_iter().flat_map(|face| [(face, 0), (face, 1)]) {
            let shape = [0, 1].map(|axis| if axis == cut { 5 } else { long });
            let splits = [0, 1].map(|axis| (axis == cut).then_some("p"));
            let layout = Layout::new(&ring, shape, splits)?;
            let layout = layout.with_halo(width).with_periodic([true; 2]);
            let (top, left) = layout.to_global([0, 0]).expect("a block");
            // The index that a place in the block with its ghosts stands for.
            let mirrored = |(i, j): (usize, usize), (top, left): (usize, usize)| {
                ((top + i + shape[0] - width) % shape[0], (left + j + shape[1] - width) % shape[1])
            };
            let value = |(i, j): (usize, usize)| (10_000 * i + j) as f64;
            let mut fields = [(); 2].map(|()| DistArray::from_fn(&layout, value).unwrap());
            let expected =
                Array2::from_shape_fn(layout.padded_dim(), |at| value(mirrored(at, (top, left))));
            exchange_halos_while(&mut fields, |_| sleep_ms(world.rank() as u64))?;
            assert!(fields.iter().all(|field| field.padded() == expected));

            let mut array = DistArray::from_fn(&layout, value)?;
            array.exchange_halo()?;
            assert_eq!(array.padded(), expected);
            array.accumulate_halo(Sum)?;
            let mut sums = Array2::<f64>::zeros(shape);
            let (rows, columns) = layout.padded_dim().into_pattern();
            for [rows, columns, top, left] in world.all_gather([rows, columns, top, left])? {
                let places = indices([rows, columns]).into_iter();
                places.map(|at| mirrored(at, (top, left))).for_each(|at| sums[at] += value(at));
            }
            assert!(array.indexed_iter().all(|(at, &sum)| sum == sums[at]));
        }
        Ok(())
    });
}

#[test]
fn a_pending_wildcard_receive_is_left_alone() {
    both_ways(3, |world| {
        let ring = ProcessMesh::balanced(world, ["p"])?.with_periodic(["p"])?;
        let layout = Layout::new(&ring, [6, 1 << 17], [Some("p"), None])?.with_halo(1);
        let mut letter = 0u64;
        mpi::request::scope(|scope| {
            let pending = world.as_mpi().any_process().immediate_receive_into(scope, &mut letter);
            let mut array = DistArray::from_fn(&layout, |(i, _)| i as f64).unwrap();
            array.exchange_halo().unwrap();
            assert_eq!(array.padded()[[0, 77]], ((2 * world.rank() + 5) % 6) as f64);
            world.split(0, 0).unwrap().all_gather_uneven(&vec![1u8; 1 << 17]).unwrap();
            let pending = pending.test().expect_err("nothing has met the receive");
            world.barrier().unwrap();
            world.as_mpi().process_at_rank((world.rank() as i32 + 1) % 3).send(&77u64);
            pending.wait();
        });
        assert_eq!(letter, 77);
        Ok(())
    });
}

#[test]
fn overlapped_exchanges_nest_and_hold_collectives() {
    both_ways(3, |world| {
        let ring = ProcessMesh::balanced(world, ["p"])?.with_periodic(["p"])?;
        // The faces are more than a lane holds, so the outer exchange is still posting afterwards.
        let (rows, ghosts) = (150_000, 2);
        let layout =
            Layout::new(&ring, [rows, 6], [None, Some("p")])?.with_halo_widths([0, ghosts]);
        let value = |field: usize, i: usize, j: usize| (field << 30 | i << 4 | (j % 6)) as u64;
        let [mut u, mut v, w] = [0, 1, 2]
            .map(|field| DistArray::from_fn(&layout, |(i, j)| value(field, i, j)).unwrap());
        let (count, whole) = u.exchange_halo_while(|_| {
            v.exchange_halo_while(|block| {
                anyhow::Ok((world.all_reduce(block.len(), Sum)?, w.gather(1)?))
            })?
        })??;
        assert_eq!(count, 6 * rows);
        assert!(
            whole.is_none_or(
                |whole| whole == Array2::from_shape_fn((rows, 6), |(i, j)| value(2, i, j))
            )
        );
        for (field, array) in [u, v].iter().enumerate() {
            assert!(
                array.padded()
                    == Array2::from_shape_fn((rows, 6), |(i, j)| value(
                        field,
                        i,
                        2 * world.rank() + j + 6 - ghosts
                    ))
            );
        }
        Ok(())
    });
}

#[test]
fn a_repeated_exchange_waits_for_neighbors_only() {
    by_messages(4).run(|world| {
        let line = ProcessMesh::balanced(world, ["p"])?;
        let mut array = DistArray::from_fn(&Layout::new(&line, 8, ["p"])?.with_halo(1), |i| i)?;
        array.exchange_halo()?;
        array.local_mut().mapv_inplace(|value| value + 10);
        // Rank 3 joins only once rank 0 is through.
        if world.rank() == 3 {
            assert_eq!(world.receive::<usize>(0)?, 12);
        }
        array.exchange_halo()?;
        if world.rank() == 0 {
            world.send(array.padded()[3], 3)?;
        }
        Ok(())
    });
}

#[test]
fn a_late_neighbor_holds_up_no_other_at_any_size() {
    both_ways(3, |world| {
        let (line, rank) = (ProcessMesh::balanced(world, ["p"])?, world.rank());
        for (columns, is_shared) in
            [(4096, false), (4097, false), (4097, true), (300_000, false), (300_000, true)]
        {
            let layout = Layout::new(&line, [6, columns], [Some("p"), None])?;
            let layout = layout.with_halo_widths([1, 0]);
            let layout = if is_shared { layout.shared() } else { layout };
            let mut array = DistArray::<usize, _>::zeros(&layout)?;
            // The first exchange of each kind waits for all ranks.
            array.exchange_halo()?;
            array.exchange_halo_while(|_| ())?;
            let cases = [([0, 2], false), ([2, 0], false), ([0, 2], true), ([2, 0], true)];
            for (turn, ([early, late], overlaps)) in cases.into_iter().enumerate() {
                let stamp = |rank: usize| 1 + 10 * turn + rank;
                array.local_mut().fill(stamp(rank));
                if rank == late {
                    assert_eq!(world.receive::<usize>(early)?, turn);
                }
                match overlaps {
                    true => array.exchange_halo_while(|_| sleep_ms(rank as u64))?,
                    false => array.exchange_halo()?,
                }
                if rank == early {
                    world.send(turn, late)?;
                }
                let is_from = |row: usize, owner: usize| {
                    array.padded().row(row).as_slice() == Some(&vec![stamp(owner); columns])
                };
                assert!(rank == 0 || is_from(0, rank - 1));
                assert!(rank == 2 || is_from(3, rank + 1));
            }
        }
        Ok(())
    });
}

#[test]
fn a_halo_that_wraps_many_times_takes_memory_in_proportion() {
    both_ways(2, |world| {
        let ring = ProcessMesh::balanced(world, ["p"])?.with_periodic(["p"])?;
        for (len, width) in [(1, 500_000), (7, 200_001)] {
            let before = process_bytes("status", "VmHWM");
            let layout = Layout::new(&ring, len, ["p"])?.with_halo(width);
            let mut array = DistArray::from_fn(&layout, |i| 1 + i as u8)?;
            array.exchange_halo()?;
            let growth = process_bytes("status", "VmHWM") - before;
            assert!(growth < 16 << 20, "at most 1 MB of cells took {growth} bytes");

            let block = layout.local_ranges()[0].clone();
            let first = block.start + len * width - width;
            let wrapped = (first..).map(|index| 1 + (index % len) as u8);
            assert!(block.is_empty() || array.padded().iter().zip(wrapped).all(|(a, b)| *a == b));
        }
        Ok(())
    });
}
