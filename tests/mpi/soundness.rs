//! Attempts to break the safe API. Those that must not compile are in its documentation.

use crate::support::{assert_job_ends, assert_mentions, assert_refused, both_ways, by_messages};
use bytemuck::{Pod, Zeroable};
use procmesh::{
    Comm, DistArray, Error, Layout, Nodes, ProcessMesh, Subarray,
    mpi::{self, environment::Universe},
    ndarray::{Array1, Ix1, array},
    testing::{Job, on_ranks},
};
use std::{assert_matches, mem, panic, process::ExitCode, thread};

fn ring(world: &Comm) -> Layout<Ix1> {
    Layout::new(&ProcessMesh::balanced(world, ["p"]).unwrap(), 6, ["p"])
        .unwrap()
        .with_halo(1)
        .with_periodic([true])
}

/// With no words the job must succeed, and otherwise end with them.
fn with_own_universe(words: &[&str], body: impl FnOnce(Universe, Comm)) {
    let outcome = Job::new(2).outcome_of_main(|| {
        let universe = mpi::initialize().unwrap();
        let world = Comm::from_mpi(&universe.world()).unwrap();
        body(universe, world);
        ExitCode::SUCCESS
    });
    if let Some(outcome) = outcome {
        assert_eq!(outcome.success, words.is_empty(), "{}", outcome.output);
        assert_mentions(outcome.output, words);
    }
}

#[test]
fn handles_that_outlive_mpi_give_errors() {
    with_own_universe(&[], |universe, world| {
        let (layout, nodes) = (ring(&world), Nodes::new(&world).unwrap());
        let (mut array, block) =
            (DistArray::from_fn(&layout, |i| i).unwrap(), Subarray::<u8, _>::new(4, 2).unwrap());
        array.exchange_halo().and(array.gather(0)).unwrap();
        drop(universe);
        assert_eq!(array.local()[0], 3 * world.rank());
        for result in [
            world.barrier(),
            world.send(1u8, 0),
            world.receive::<u8>(0).map(drop),
            world.include([0, 1]).map(drop),
            array.exchange_halo(),
            array.gather(0).map(drop),
            array.sum().map(drop),
            array.write_npy("unused.npy"),
            DistArray::<u8, _>::zeros(&layout.shared()).map(drop),
            nodes.broadcast(&mut [1u8], 0),
            Nodes::new(&world).map(drop),
            layout.mesh().to_cartesian().map(drop),
            block.tiles(&Array1::zeros(4), [0]).map(drop),
            Comm::from_mpi(world.as_mpi()).map(drop),
        ] {
            assert_refused(result, &["finalized"]);
        }
    });
}

#[test]
fn finalizing_under_a_shared_view_or_an_exchange_ends_the_job() {
    with_own_universe(&["shared array or table is alive"], |universe, world| {
        let array = DistArray::from_fn(&ring(&world).shared(), |i| i).unwrap();
        let view = array.local();
        drop(universe);
        unreachable!("{view}");
    });
    with_own_universe(&["shared array or table is alive"], |universe, world| {
        let table = Box::leak(Box::new(
            Nodes::new(&world).unwrap().share(Some(array![1].view()), 0).unwrap(),
        ));
        drop(universe);
        unreachable!("{table:?}");
    });
    with_own_universe(&["inside exchange_halo_while"], |universe, world| {
        DistArray::<u8, _>::zeros(&ring(&world))
            .unwrap()
            .exchange_halo_while(|_| drop(universe))
            .unwrap();
    });
    with_own_universe(&["another thread"], |universe, _| {
        thread::spawn(|| drop(universe)).join().unwrap()
    });
}

#[test]
fn mpi_may_be_finalized_on_the_way_out_of_the_process() {
    extern "C" fn finalize() {
        // SAFETY: MPI is running, and its `Universe` was forgotten.
        unsafe { mpi::ffi::MPI_Finalize() };
    }
    with_own_universe(&[], |universe, world| {
        mem::forget(universe);
        world.barrier().unwrap();
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(finalize) };
    });
}

#[test]
fn a_panic_does_not_hang_a_program_that_owns_mpi() {
    with_own_universe(&["rank 1", "panicked"], |_universe, world| {
        assert_eq!(world.rank(), 0);
        let _ = world.barrier();
    });
}

#[test]
fn a_caught_panic_in_an_overlap_closure_still_ends_the_job() {
    for job in [Job::new(2), by_messages(2)] {
        assert_job_ends(job, &["rank 1", "bad stencil", "panicked while"], |world| {
            let mut array = DistArray::<u8, _>::zeros(&ring(world))?;
            let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                array.exchange_halo_while(|_| assert_eq!(world.rank(), 0, "bad stencil"))
            }));
            Ok(())
        });
    }
}

#[test]
fn forgetting_handles_is_harmless() {
    both_ways(2, |world| {
        let layout = ring(world);
        let mut forgotten = DistArray::<u8, _>::zeros(&layout)?;
        forgotten.exchange_halo()?;
        mem::forget((forgotten, world.split(0, 0)?, Nodes::new(world)?, layout.clone()));
        assert_eq!(DistArray::from_fn(&layout, |i| i)?.sum()?, 15);
        Ok(())
    });
}

#[test]
fn other_threads_and_second_starts_are_refused() {
    let outcome = Job::new(2).outcome_of_main(|| {
        let first = procmesh::run(|world| {
            let elsewhere = thread::spawn(|| {
                Comm::from_mpi(&mpi::topology::SimpleCommunicator::world()).map(drop)
            });
            assert_refused(elsewhere.join().unwrap(), &["thread"]);
            assert_eq!(procmesh::run(|_| unreachable!()), ExitCode::FAILURE);
            Ok(world.barrier()?)
        });
        assert_eq!(procmesh::run(|_| unreachable!()), ExitCode::FAILURE);
        first
    });
    assert!(
        outcome
            .as_ref()
            .is_none_or(|outcome| outcome.success && outcome.output.contains("already started")),
        "{outcome:?}"
    );
}

#[test]
fn shared_arrays_may_be_dropped_in_any_order() {
    on_ranks(3, |world| {
        let (layout, mut own) =
            (ring(world).shared(), fastrand::Rng::with_seed(world.rank() as u64));
        let mut kept: Vec<(usize, DistArray<usize, Ix1>)> = Vec::new();
        for number in 0..40 {
            let mut array = DistArray::zeros(&layout)?;
            assert!(array.is_shared() && array.padded().sum() == 0);
            array.indexed_iter_mut().for_each(|(i, cell)| *cell = number + i);
            array.exchange_halo()?;
            kept.push((number, array));
            kept.retain(|_| own.u8(..3) > 0);
            assert!(kept.iter().all(|(number, array)| array.padded()[0] == number + (2 * world.rank() + 5) % 6));
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(256))]
struct Aligned([u64; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(8192))]
struct PastAPage([u64; 1024]);

#[test]
fn odd_elements_work_or_are_refused() {
    both_ways(2, |world| {
        for layout in [ring(world), ring(world).shared()] {
            let mut aligned = DistArray::from_fn(&layout, |i| Aligned([i as u64; 32]))?;
            let mut huge = DistArray::from_fn(&layout, |i| PastAPage([i as u64; 1024]))?;
            aligned.exchange_halo().and(huge.exchange_halo())?;
            assert!(aligned.padded().as_ptr().is_aligned() && huge.padded().as_ptr().is_aligned());
            assert_eq!(
                (aligned.all_gather()?[5], huge.padded()[0].0[1023]),
                (Aligned([5; 32]), [5, 2][world.rank()])
            );
            assert_refused(DistArray::<(), _>::zeros(&layout), &["element type ()"]);
            assert_refused(layout.gather(Array1::from_elem(3, ()).view(), 0), &["element type ()"]);
        }
        assert_eq!(world.all_gather(())?.len(), 2);
        assert_eq!(world.all_gather_uneven(&vec![(); world.rank()])?, [vec![], vec![()]]);
        assert_eq!(
            world.all_gather_uneven(&vec![Aligned([7; 32]); world.rank()])?,
            [vec![], vec![Aligned([7; 32])]]
        );
        Ok(())
    });
}

#[test]
fn sizes_that_cannot_be_are_errors_on_every_rank() {
    on_ranks(2, |world| {
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        for shape in [[usize::MAX, 2, 1], [1 << 32, 1 << 32, 0], [1 << 31, 1 << 31, 4]] {
            assert_matches!(
                Layout::new(&mesh, shape, [Some("p"), None, None]),
                Err(Error::TooLarge { .. })
            );
        }
        assert_matches!(
            DistArray::<u8, _>::zeros(&ring(world).with_halo(usize::MAX)),
            Err(Error::TooLarge { .. })
        );
        for len in [1 << 44, 1 << 59] {
            let layout = Layout::new(&mesh, len, ["p"])?;
            assert_matches!(
                DistArray::<Aligned, _>::zeros(&layout),
                Err(Error::OutOfMemory { .. })
            );
            assert_matches!(
                DistArray::<u64, _>::zeros(&layout.shared()),
                Err(Error::OutOfMemory { .. })
            );
            let one = array![1u64];
            let block = one.broadcast(layout.local_dim()).unwrap();
            assert_refused(layout.gather(block, 1), &["world rank 1", "cannot allocate"]);
            assert_refused(layout.all_gather(block), &["cannot allocate"]);
            assert_refused(world.gather_uneven(&block, 0), &["cannot allocate"]);
            assert_refused(Nodes::new(world)?.share(Some(block), 0), &["cannot allocate"]);
        }
        Ok(world.barrier()?)
    });
}
