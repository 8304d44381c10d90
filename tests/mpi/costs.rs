//! What operations cost in allocations, memory and messages. Time is for the benchmark.

use crate::{
    counters::{
        ALLOCATIONS, DATATYPES, HEAP_BYTES, SENDS, SUBARRAYS_MADE, WINDOWS, peak_bytes,
        process_bytes,
    },
    support::{both_ways, by_messages},
};
use procmesh::{
    DistArray, Layout, Nodes, ProcessMesh, Sum, exchange_halos,
    ndarray::{Array2, Array3, array},
    testing::{Job, on_ranks},
};

#[test]
fn repeated_operations_allocate_nothing() {
    both_ways(4, |world| {
        let mesh = ProcessMesh::new(world, [2, 2], ["y", "x"])?;
        let plain = Layout::new(&mesh, [40, 90, 100], [None, Some("y"), Some("x")])?
            .with_halo(1)
            .with_periodic([true; 3]);
        for layout in [plain.shared(), plain] {
            let mut array = DistArray::<f64, _>::zeros(&layout)?;
            let mut other = DistArray::zeros(&Layout::new(
                &mesh.select("y", 1)?,
                [40, 90, 100],
                [Some("x"), None, None],
            )?)?;
            let (mut whole, mut plane) =
                (Array3::zeros((40, 90, 100)), Array3::zeros((1, 90, 100)));
            let mut own = Array3::<f64>::zeros(layout.padded_dim());
            for round in 0..5 {
                let before = (ALLOCATIONS.get(), DATATYPES.get());
                array.gather_into(Some(whole.view_mut()), 1)?;
                array.gather_region_into([3..4, 0..90, 0..100], Some(plane.view_mut()), 2)?;
                array.scatter_from(Some(whole.view()), 1)?;
                array.all_gather_into(whole.view_mut())?;
                array.redistribute_into(&mut other)?;
                array.exchange_halo()?;
                array.exchange_halo_while(|_| layout.exchange_halo(own.view_mut()))??;
                layout.gather_into(own.view(), Some(whole.view_mut()), 0)?;
                layout.reduce(own.view(), Sum)?;
                assert!(
                    round == 0 || before == (ALLOCATIONS.get(), DATATYPES.get()),
                    "round {round}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn a_transfer_needs_little_memory_beyond_its_ends() {
    both_ways(2, |world| {
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        let columns = Layout::new(&mesh, [2048, 2048], [None, Some("p")])?;
        let rows = Layout::new(&mesh, [2048, 2048], [Some("p"), None])?;
        let (source, mut target) = (
            Array2::from_elem((1024, 2048), [1u64; 2]),
            Array2::from_elem((1024, 2048), [2u64; 2]),
        );
        let mut whole = Array2::from_elem((2048, 2048), [3u64; 2]);
        let before = peak_bytes();
        columns.gather_into(source.t(), Some(whole.view_mut()), 0)?;
        columns.redistribute_into(source.t(), &rows, target.view_mut())?;
        rows.all_gather_into(target.view(), whole.view_mut())?;
        let grown = peak_bytes() - before;
        assert!(grown <= 8 << 20, "{grown}");
        assert_eq!(whole[[2047, 0]], [1; 2]);
        Ok(())
    });
}

#[test]
fn messages_use_subarrays_and_an_all_gather_few_of_them() {
    by_messages(8).run(|world| {
        let columns =
            Layout::new(&ProcessMesh::balanced(world, ["p"])?, [64, 800], [None, Some("p")])?;
        let array = DistArray::from_fn(&columns, |(i, j)| 800 * i + j)?;
        let whole = array.gather(0)?;
        // The blocks of all peers have one shape, and so one datatype.
        assert_eq!(SUBARRAYS_MADE.get(), if world.rank() == 0 { 1 } else { 0 });
        DistArray::scatter(&columns, whole.as_ref().map(|whole| whole.view()), 0)?;
        assert_eq!(SUBARRAYS_MADE.get(), if world.rank() == 0 { 2 } else { 0 });

        let before = SENDS.get();
        array.all_gather()?;
        // Three rounds of agreement, and three steps of at most two pieces.
        assert!(SENDS.get() - before <= 3 + 6);
        Ok(())
    });
}

#[test]
fn shared_arrays_made_and_dropped_do_not_pile_up() {
    on_ranks(2, |world| {
        let (mesh, before) = (ProcessMesh::balanced(world, ["p"])?, WINDOWS.get());
        for step in 0..200 {
            assert!(
                DistArray::<u8, _>::zeros(
                    &Layout::new(&mesh, 1000 << (step % 12), ["p"])?.shared()
                )?
                .is_shared()
            );
            assert_eq!(WINDOWS.get() - before, 1);
        }
        Ok(())
    });
}

#[test]
fn a_node_holds_one_copy_of_a_table() {
    on_ranks(4, |world| {
        const BYTES: usize = 16 << 20;
        let (nodes, one) = (Nodes::new(world)?, array![[1u64]]);
        // Each page counts for its share among the processes that map it.
        let held = || {
            ["Pss_Anon", "Pss_Shmem"]
                .map(|kind| process_bytes("smaps_rollup", kind))
                .iter()
                .sum::<usize>() as isize
        };
        let before = held();
        let table = nodes.share(one.broadcast((BYTES / 4096, 512)), 2)?;
        assert_eq!(table.view().sum() as usize, BYTES / 8);
        world.barrier()?;
        let grown = world.all_reduce(held() - before, Sum)?;
        assert!(grown < (nodes.count() * BYTES + BYTES / 2) as isize, "{grown}");
        Ok(())
    });
}

/// How many messages this rank sends in the second of two like calls.
fn sends_in(mut call: impl FnMut() -> procmesh::Result<()>) -> procmesh::Result<isize> {
    call()?;
    let before = SENDS.get();
    call().map(|()| SENDS.get() - before)
}

#[test]
fn a_repeated_halo_sends_one_message_to_each_neighbor() {
    // Between two ranks of a periodic dimension, both faces share one message.
    for (shape, neighbors) in [([3, 1, 1], 2), ([1, 7, 1], 2), ([2, 2, 2], 7)] {
        by_messages(shape.iter().product()).run(|world| {
            let names = ["z", "y", "x"];
            let mesh = ProcessMesh::new(world, shape, names)?.with_periodic(names)?;
            for side in [16, 120] {
                let layout = Layout::new(&mesh, [side; 3], names)?.with_halo(1);
                let mut fields =
                    [DistArray::<f64, _>::zeros(&layout)?, DistArray::zeros(&layout.with_halo(2))?];
                assert_eq!(sends_in(|| fields[0].exchange_halo())?, neighbors);
                assert_eq!(sends_in(|| fields[0].exchange_halo_while(|_| ()))?, neighbors);
                assert_eq!(sends_in(|| exchange_halos(&mut fields))?, neighbors);
            }
            Ok(())
        });
    }
}

#[test]
fn two_faces_go_apart_only_where_that_saves_a_handshake() {
    by_messages(2).run(|world| {
        let ring = ProcessMesh::balanced(world, ["p"])?;
        // Each face has 8 bytes for each of its cells, and the limit is 64 KiB.
        for (face, messages) in [(4000, 1), (4100, 2), (8100, 2), (8200, 1)] {
            for (shape, splits) in [([6, face], [Some("p"), None]), ([face, 6], [None, Some("p")])]
            {
                let layout = Layout::new(&ring, shape, splits)?.with_halo(1);
                let mut ring = DistArray::<f64, _>::zeros(&layout.with_periodic([true; 2]))?;
                assert_eq!(sends_in(|| ring.exchange_halo())?, messages);
                assert_eq!(sends_in(|| ring.accumulate_halo(Sum))?, messages);
                let mut line = DistArray::<f64, _>::zeros(&layout.with_halo(2))?;
                assert_eq!(sends_in(|| line.exchange_halo())?, 1);
            }
        }
        Ok(())
    });
}

#[test]
fn small_transfers_send_their_data_with_the_check() {
    // The pairs that meet in an agreement, and how many of rank 0's peers are not among them.
    for (ranks, pairs, strangers) in [(2, 1, 0), (3, 2, 0), (7, 7, 3), (8, 12, 4)] {
        by_messages(ranks).run(|world| {
            let line = ProcessMesh::balanced(world, ["p"])?;
            let columns = Layout::new(&line, [16, 16], [None, Some("p")])?;
            let mut array = DistArray::<f64, _>::zeros(&columns)?;
            let mut rows = DistArray::zeros(&Layout::new(&line, [16, 16], [Some("p"), None])?)?;
            let mut whole = Array2::zeros((16, 16));
            let in_all = |sends: isize| world.all_reduce(sends, Sum);
            assert_eq!(in_all(sends_in(|| world.barrier())?)?, 2 * pairs);
            let gather = sends_in(|| array.gather_into(Some(whole.view_mut()), 0))?;
            let scatter = sends_in(|| array.scatter_from(Some(whole.view()), 0))?;
            assert_eq!([in_all(gather)?, in_all(scatter)?], [2 * pairs + strangers; 2]);
            assert_eq!(sends_in(|| array.redistribute_into(&mut rows))?, ranks as isize - 1);
            Ok(())
        });
    }
}

#[test]
fn a_kept_plan_takes_little_for_each_peer() {
    for job in [Job::new(12), by_messages(12)] {
        job.run(|world| {
            let everyone = ProcessMesh::balanced(world, ["p"])?;
            // What a transpose among this many ranks frees when its layout is dropped.
            let kept = |ranks: usize| {
                let line = everyone.slice("p", 0..ranks)?;
                // Pieces too large to travel with a header, so that all peers cost the same.
                let shape = [64 * ranks, 64 * ranks];
                let columns = Layout::new(&line, shape, [None, Some("p")])?;
                let rows = Layout::new(&line, shape, [Some("p"), None])?;
                let block = Array2::<f64>::zeros(columns.local_dim());
                columns.redistribute(block.view(), &rows)?;
                let before = HEAP_BYTES.get();
                drop(columns);
                anyhow::Ok(before - HEAP_BYTES.get())
            };
            let for_each_peer = (kept(12)? - kept(4)?) / 8;
            assert!(world.rank() >= 4 || (1..300).contains(&for_each_peer), "{for_each_peer}");
            Ok(())
        });
    }
}
