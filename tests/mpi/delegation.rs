//! Which of MPI's calls each collective ends in, and that a few values need none.

use crate::{
    counters::{ALLOCATIONS, SENDS},
    support::{Outcome, by_messages},
};
use procmesh::{
    Comm, DistArray, Layout, Max, ProcessMesh, Result, Sum,
    mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Op},
    testing::on_ranks,
};
use std::{
    cell::{Cell, RefCell},
    ffi::{c_int, c_void},
};

thread_local! {
    static IS_LOGGING: Cell<bool> = const { Cell::new(false) };
    static CALLS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

type In = *const c_void;
type Out = *mut c_void;
type Counts = *const c_int;
type Type = MPI_Datatype;

/// Each call is noted, and passed on to the real one.
macro_rules! logged {
    ($($name:ident => $real:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type,)* comm: MPI_Comm) -> c_int {
            if IS_LOGGING.get() {
                CALLS.with_borrow_mut(|calls| calls.push(stringify!($name)));
            }
            // SAFETY: all ranks of `comm` make this call, whose arguments go on unchanged.
            unsafe {
                crate::strict::synchronize(comm);
                ffi::$real($($argument,)* comm)
            }
        }
    )*};
}

logged! {
    MPI_Bcast => PMPI_Bcast(a: Out, b: c_int, c: Type, d: c_int);
    MPI_Gather => PMPI_Gather(a: In, b: c_int, c: Type, d: Out, e: c_int, f: Type, g: c_int);
    MPI_Scatter => PMPI_Scatter(a: In, b: c_int, c: Type, d: Out, e: c_int, f: Type, g: c_int);
    MPI_Allgather => PMPI_Allgather(a: In, b: c_int, c: Type, d: Out, e: c_int, f: Type);
    MPI_Alltoall => PMPI_Alltoall(a: In, b: c_int, c: Type, d: Out, e: c_int, f: Type);
    MPI_Gatherv => PMPI_Gatherv(a: In, b: c_int, c: Type, d: Out, e: Counts, f: Counts, g: Type, h: c_int);
    MPI_Scatterv => PMPI_Scatterv(a: In, b: Counts, c: Counts, d: Type, e: Out, f: c_int, g: Type, h: c_int);
    MPI_Allgatherv => PMPI_Allgatherv(a: In, b: c_int, c: Type, d: Out, e: Counts, f: Counts, g: Type);
    MPI_Alltoallv => PMPI_Alltoallv(a: In, b: Counts, c: Counts, d: Type, e: Out, f: Counts, g: Counts, h: Type);
    MPI_Reduce => PMPI_Reduce(a: In, b: Out, c: c_int, d: Type, e: MPI_Op, f: c_int);
    MPI_Allreduce => PMPI_Allreduce(a: In, b: Out, c: c_int, d: Type, e: MPI_Op);
    MPI_Scan => PMPI_Scan(a: In, b: Out, c: c_int, d: Type, e: MPI_Op);
    MPI_Exscan => PMPI_Exscan(a: In, b: Out, c: c_int, d: Type, e: MPI_Op);
    MPI_Reduce_scatter => PMPI_Reduce_scatter(a: In, b: Out, c: Counts, d: Type, e: MPI_Op);
    MPI_Reduce_scatter_block => PMPI_Reduce_scatter_block(a: In, b: Out, c: c_int, d: Type, e: MPI_Op);
}

#[derive(Debug, PartialEq)]
struct Cost {
    collectives: Vec<&'static str>,
    sends: isize,
    allocations: isize,
}

/// What `call` costs this rank once it has been warmed up.
fn cost<T>(mut call: impl FnMut() -> Result<T>) -> Cost {
    (0..3).for_each(|_| drop(call().unwrap()));
    CALLS.set(Vec::with_capacity(16));
    let before = (SENDS.get(), ALLOCATIONS.get());
    IS_LOGGING.set(true);
    call().unwrap();
    IS_LOGGING.set(false);
    let (sends, allocations) = (SENDS.get() - before.0, ALLOCATIONS.get() - before.1);
    Cost { collectives: CALLS.take(), sends, allocations }
}

fn check_few_values(comm: &Comm) -> Outcome {
    let (rank, size, root) = (comm.rank(), comm.size(), comm.size() - 1);
    let sends = cost(|| comm.barrier()).sends;
    let only_results =
        |allocations| Cost { collectives: Vec::new(), sends, allocations: allocations as isize };
    let (free, on_root) = (only_results(0), |count| if rank == root { count } else { 0 });
    let (bytes, parts) = (vec![rank as u8; size], vec![vec![rank as u8]; size]);

    assert_eq!(cost(|| comm.all_reduce(rank, Sum)), free);
    assert_eq!(cost(|| comm.all_reduce_in_place(&mut [rank as f64; 32], Max)), free);
    assert_eq!(cost(|| comm.reduce(rank as i32, Sum, root)), free);
    assert_eq!(cost(|| comm.reduce_scatter(&bytes, Sum)), only_results(1));
    assert_eq!(cost(|| comm.scan(rank, Sum)), free);
    assert_eq!(cost(|| comm.exclusive_scan(0.5, Sum)), free);
    assert_eq!(cost(|| comm.any(rank == 1)), free);
    assert_eq!(cost(|| comm.all(rank == 1)), free);
    assert_eq!(cost(|| comm.broadcast(&mut [rank; 32], root)), free);
    assert_eq!(cost(|| comm.gather(rank, root)), only_results(on_root(1)));
    assert_eq!(cost(|| comm.all_gather(rank)), only_results(1));
    assert_eq!(cost(|| comm.scatter(Some(&bytes), root)), free);
    assert_eq!(cost(|| comm.all_to_all(&bytes)), only_results(1));
    assert_eq!(
        cost(|| comm.broadcast_vec((rank == root).then(|| bytes.clone()), root)),
        only_results(1)
    );
    assert_eq!(cost(|| comm.gather_uneven(&bytes[..=rank], root)), only_results(on_root(1 + size)));
    assert_eq!(cost(|| comm.all_gather_uneven(&bytes[..=rank])), only_results(1 + size));
    assert_eq!(cost(|| comm.scatter_uneven(Some(&parts), root)), only_results(1));
    assert_eq!(cost(|| comm.all_to_all_uneven(&parts)), only_results(1 + size));

    let layout = Layout::new(&ProcessMesh::balanced(comm, ["p"])?, 5, ["p"])?;
    let array = DistArray::from_fn(&layout, |index| index as i64)?;
    assert_eq!(cost(|| array.sum()), free);
    assert_eq!(cost(|| array.max()), free);
    // The agreement, at most one message up a tree, and the way back.
    let fold = cost(|| array.fold(0, |a, x| a + x, |a, b| a + b));
    assert_eq!((fold.sends, fold.collectives), (sends + isize::from(rank > 0), vec!["MPI_Bcast"]));
    Ok(())
}

#[test]
fn a_few_values_cost_the_messages_of_a_barrier() {
    for ranks in [3, 7, 8] {
        by_messages(ranks).run(|world| {
            let sends = cost(|| world.barrier()).sends;
            assert!((1..=4).contains(&sends), "{sends}");
            check_few_values(&world.split(0, ranks - world.rank())?)
        });
    }
    on_ranks(2, check_few_values);
}

#[test]
fn between_hosts_kilobytes_cost_the_messages_of_a_barrier() {
    for (ranks, len) in [(2, 2000), (3, 900), (7, 250), (8, 250)] {
        by_messages(ranks).run(|world| {
            let sends = cost(|| world.barrier()).sends;
            let free = Cost { collectives: Vec::new(), sends, allocations: 0 };
            let (mine, mut all) = (vec![1.5; len], vec![0.0; len * ranks]);
            assert_eq!(cost(|| world.all_gather_into(&mine, &mut all)), free);
            assert_eq!(cost(|| world.all_gather_uneven_into(&mine, &mut all)), free);
            assert_eq!(cost(|| world.gather_uneven_into(&mine, Some(&mut all), 1)), free);
            assert_eq!(cost(|| world.all_reduce_in_place(&mut all, Max)), free);
            assert_eq!(cost(|| world.broadcast(&mut all, 1)), free);
            Ok(())
        });
    }
}

#[test]
fn more_values_end_in_the_mpi_call_of_the_same_name() {
    by_messages(3).run(|world| {
        let agreement = cost(|| world.barrier()).sends;
        let ends_in =
            |cost: Cost, name| assert_eq!((cost.collectives, cost.sends), (vec![name], agreement));
        let (mine, mut all) = (vec![1i32; 30_000], vec![0; 90_000]);
        let parts = vec![mine.clone(); 3];
        ends_in(cost(|| world.broadcast(&mut all, 1)), "MPI_Bcast");
        ends_in(cost(|| world.gather_into(&mine, Some(&mut all), 1)), "MPI_Gather");
        ends_in(cost(|| world.all_gather_into(&mine, &mut all)), "MPI_Allgather");
        ends_in(cost(|| world.scatter_into(Some(&all), &mut mine.clone(), 1)), "MPI_Scatter");
        ends_in(cost(|| world.all_to_all(&mine)), "MPI_Alltoall");
        ends_in(cost(|| world.reduce_into(&mine, Some(&mut all[..30_000]), Sum, 1)), "MPI_Reduce");
        ends_in(cost(|| world.all_reduce_in_place(&mut mine.clone(), Sum)), "MPI_Allreduce");
        ends_in(cost(|| world.scan_in_place(&mut mine.clone(), Sum)), "MPI_Scan");
        ends_in(cost(|| world.reduce_scatter(&mine, Sum)), "MPI_Reduce_scatter_block");
        ends_in(cost(|| world.reduce_scatter(&mine[1..], Sum)), "MPI_Reduce_scatter");
        ends_in(cost(|| world.broadcast_vec(Some(mine.clone()), 1)), "MPI_Bcast");
        ends_in(cost(|| world.gather_uneven(&mine[world.rank()..], 1)), "MPI_Gatherv");
        ends_in(cost(|| world.all_gather_uneven(&mine[world.rank()..])), "MPI_Allgatherv");
        ends_in(cost(|| world.gather_uneven_into(&mine, Some(&mut all), 1)), "MPI_Gatherv");
        ends_in(cost(|| world.all_gather_uneven_into(&mine, &mut all)), "MPI_Allgatherv");
        ends_in(cost(|| world.scatter_uneven(Some(&parts), 1)), "MPI_Scatterv");
        ends_in(cost(|| world.all_to_all_uneven(&parts)), "MPI_Alltoallv");

        // Past a megabyte, the ranks also agree that each has found the memory.
        let large = cost(|| world.all_gather_uneven(&vec![1u8; 1 << 20]));
        assert_eq!((large.collectives, large.sends), (vec!["MPI_Allgatherv"], 2 * agreement));
        Ok(())
    });
}
