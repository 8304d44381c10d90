//! An MPI that waits wherever the standard lets it, and tests under it.
//!
//! Real MPIs buffer small sends, let a rank leave a collective early, and free a communicator
//! without waiting. A portable program relies on none of that. These wrappers take it away, through
//! MPI's profiling interface, for the ranks of a job that went through [`strict`].

use crate::support::{Outcome, assert_job_ends, by_messages};
use procmesh::{
    Comm, DistArray, Layout, Max, Nodes, ProcessMesh, Sum,
    mpi::{
        self,
        ffi::{self, MPI_Comm, MPI_Datatype, MPI_Group, MPI_Info, MPI_Request, MPI_Status},
        traits::*,
    },
    ndarray::Array2,
    testing::{Job, scratch_folder},
};
use std::{
    env,
    ffi::{c_int, c_void},
    fs,
    sync::LazyLock,
    thread,
    time::Duration,
};

const VARIABLE: &str = "STRICT_MPI";
static IS_ON: LazyLock<bool> = LazyLock::new(|| env::var_os(VARIABLE).is_some());

/// The same job under the strict MPI. Setting `STRICT_MPI` does this for every test.
pub fn strict(job: Job) -> Job {
    job.env(VARIABLE, "1")
}

type In = *const c_void;
type Out = *mut c_void;
type Counts = *const c_int;

/// Waits for all ranks of `comm`, if strict.
///
/// # Safety
///
/// `comm` is valid, and all its ranks call this.
pub unsafe fn synchronize(comm: MPI_Comm) {
    if *IS_ON {
        // SAFETY: as the caller promises.
        unsafe { ffi::PMPI_Barrier(comm) };
    }
}

/// Defines collective calls that no rank leaves before all have entered. The communicator comes
/// after the arguments in the first brackets.
macro_rules! synchronizing {
    ($($name:ident => $real:ident[$($before:ident: $a:ty),*][$($after:ident: $b:ty),*];)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($before: $a,)* comm: MPI_Comm, $($after: $b),*) -> c_int {
            // SAFETY: all ranks of `comm` make this call, whose arguments go on unchanged.
            unsafe {
                synchronize(comm);
                ffi::$real($($before,)* comm, $($after),*)
            }
        }
    )*};
}

// `delegation` defines the other collectives, and has them call `synchronize` too.
synchronizing! {
    MPI_Alltoallw => PMPI_Alltoallw[a: In, b: Counts, c: Counts, d: *const MPI_Datatype, e: Out, f: Counts, g: Counts, h: *const MPI_Datatype][];
    MPI_Comm_dup => PMPI_Comm_dup[][a: *mut MPI_Comm];
    MPI_Comm_create => PMPI_Comm_create[][a: MPI_Group, b: *mut MPI_Comm];
    MPI_Comm_split_type => PMPI_Comm_split_type[][a: c_int, b: c_int, c: MPI_Info, d: *mut MPI_Comm];
    MPI_Cart_create => PMPI_Cart_create[][a: c_int, b: Counts, c: Counts, d: c_int, e: *mut MPI_Comm];
}

// `counters` defines the next four calls, and passes them on to here. Each has the safety
// conditions of the MPI call of its name.

pub unsafe fn comm_split(parent: MPI_Comm, color: c_int, key: c_int, made: *mut MPI_Comm) -> c_int {
    // SAFETY: the caller's arguments. All ranks of the parent are in this call.
    unsafe {
        synchronize(parent);
        ffi::PMPI_Comm_split(parent, color, key, made)
    }
}

pub unsafe fn comm_create_group(
    parent: MPI_Comm,
    group: MPI_Group,
    tag: c_int,
    made: *mut MPI_Comm,
) -> c_int {
    // SAFETY: the caller's arguments. All ranks of the new communicator are in this call.
    unsafe {
        let code = ffi::PMPI_Comm_create_group(parent, group, tag, made);
        if code == 0 && *made != ffi::RSMPI_COMM_NULL {
            synchronize(*made);
        }
        code
    }
}

pub unsafe fn comm_free(comm: *mut MPI_Comm) -> c_int {
    // SAFETY: the caller's communicator, which the standard has all its ranks free.
    unsafe {
        synchronize(*comm);
        ffi::PMPI_Comm_free(comm)
    }
}

pub unsafe fn isend(
    data: In,
    count: c_int,
    datatype: MPI_Datatype,
    to: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: *mut MPI_Request,
) -> c_int {
    let start = if *IS_ON { ffi::PMPI_Issend } else { ffi::PMPI_Isend };
    // SAFETY: the caller's arguments, unchanged.
    unsafe { start(data, count, datatype, to, tag, comm, request) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Send(
    data: In,
    count: c_int,
    datatype: MPI_Datatype,
    to: c_int,
    tag: c_int,
    comm: MPI_Comm,
) -> c_int {
    let send = if *IS_ON { ffi::PMPI_Ssend } else { ffi::PMPI_Send };
    // SAFETY: the caller's arguments, unchanged.
    unsafe { send(data, count, datatype, to, tag, comm) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Sendrecv(
    data: In,
    count: c_int,
    datatype: MPI_Datatype,
    to: c_int,
    tag: c_int,
    buffer: Out,
    capacity: c_int,
    buffer_type: MPI_Datatype,
    from: c_int,
    wanted_tag: c_int,
    comm: MPI_Comm,
    status: *mut MPI_Status,
) -> c_int {
    // SAFETY: the caller's arguments, in the three calls that the standard makes this one equal to.
    unsafe {
        let mut sending = ffi::RSMPI_REQUEST_NULL;
        let codes = [
            isend(data, count, datatype, to, tag, comm, &mut sending),
            ffi::PMPI_Recv(buffer, capacity, buffer_type, from, wanted_tag, comm, status),
            ffi::PMPI_Wait(&mut sending, ffi::RSMPI_STATUS_IGNORE),
        ];
        codes.into_iter().find(|&code| code != 0).unwrap_or(0)
    }
}

/// Rank 0 must still be in `first` when rank 1, a while later, starts `second`.
fn assert_waits(world: &Comm, name: &str, first: impl FnOnce(), second: impl FnOnce()) -> Outcome {
    let arrived = scratch_folder().join(name);
    world.barrier()?;
    if world.rank() == 0 {
        first();
        assert!(arrived.exists(), "{name} did not wait");
    } else {
        thread::sleep(Duration::from_millis(200));
        fs::write(arrived, "")?;
        second();
    }
    Ok(())
}

#[test]
fn the_strict_mpi_waits() {
    strict(Job::new(2)).run(|world| {
        let raw = world.as_mpi();
        let (root, peer) = (raw.process_at_rank(0), raw.process_at_rank(1 - raw.rank()));
        let receive = || assert_eq!(peer.receive::<u8>().0, 7);
        assert_waits(world, "send", || peer.send(&7u8), receive)?;

        let isend = || {
            mpi::request::scope(|scope| peer.immediate_send(scope, &7u8).wait_without_status());
        };
        assert_waits(world, "isend", isend, receive)?;

        // The reply is under way already, so only the sending half can hold rank 0 up.
        mpi::request::scope(|scope| {
            let reply = (world.rank() == 1).then(|| peer.immediate_send(scope, &8u8));
            let exchange = || {
                let (answer, _): (u8, _) = mpi::point_to_point::send_receive(&7u8, &peer, &peer);
                assert_eq!(answer, 8);
            };
            let outcome = assert_waits(world, "sendrecv", exchange, receive);
            reply.into_iter().for_each(|request| request.wait_without_status());
            outcome
        })?;

        let broadcast = || root.broadcast_into(&mut 7u8);
        assert_waits(world, "broadcast", broadcast, broadcast)?;

        let copy = std::cell::Cell::new(Some(raw.duplicate()));
        let free = || drop(copy.take());
        assert_waits(world, "free", free, free)
    });
}

/// Through shared memory and through messages. A hang is the likely failure, so it is cut short.
fn strict_jobs(ranks: usize) -> [Job; 2] {
    [Job::new(ranks), by_messages(ranks)].map(|job| strict(job).deadline(Duration::from_secs(60)))
}

#[test]
fn an_error_ends_the_job_though_its_rank_holds_a_mesh() {
    for job in strict_jobs(2) {
        assert_job_ends(job, &["rank 1", "no input"], |world| {
            let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
            let whole = mesh.comm()?;
            anyhow::ensure!(world.rank() != 1, "no input");
            Ok(whole.barrier()?)
        });
    }
}

#[test]
fn a_mesh_is_dropped_with_its_three_planes() {
    for job in strict_jobs(8) {
        job.run(|world| {
            // The second round makes communicators while those of the first are due to be freed.
            for _ in 0..2 {
                let cube = ProcessMesh::new(world, [2, 2, 2], ["z", "y", "x"])?;
                for plane in [["z", "y"], ["z", "x"], ["y", "x"]] {
                    assert_eq!(cube.submesh(plane)?.comm()?.all_reduce(1, Sum)?, 4);
                }
            }
            Ok(())
        });
    }
}

#[test]
fn ranks_drop_communicators_in_different_orders() {
    for job in strict_jobs(2) {
        job.run(|world| {
            let mut copies = vec![world.split(0, 0)?, world.split(0, 0)?];
            for copy in &copies {
                assert_eq!(copy.as_mpi().size(), 2);
            }
            drop(copies.remove(world.rank()));
            assert_eq!(world.all_reduce(1, Sum)?, 2);
            Ok(())
        });
    }
}

#[test]
fn ranks_that_all_send_first_finish() {
    for job in strict_jobs(2) {
        job.run(|world| {
            let other = 1 - world.rank();
            for length in [1, 40_000] {
                world.send_slice(&vec![world.rank(); length], other)?;
                assert_eq!(world.receive_vec::<usize>(other)?, vec![other; length]);
            }
            Ok(())
        });
    }
}

#[test]
fn a_whole_program_runs() {
    for job in strict_jobs(3) {
        job.run(|world| {
            // Small data takes other paths than large.
            for length in [2, 40_000] {
                check_collectives(world, length)?;
                check_messages(world, length)?;
                check_arrays(world, length)?;
            }
            Ok(())
        });
    }
}

fn check_collectives(world: &Comm, length: usize) -> Outcome {
    let rank = world.rank();
    let mut values = vec![rank; length];
    world.broadcast(&mut values, 2)?;
    world.all_reduce_in_place(&mut values, Sum)?;
    world.scan_in_place(&mut values, Sum)?;
    assert_eq!(values, vec![6 * (rank + 1); length]);

    let parts: Vec<Vec<usize>> = (0..3).map(|rank| vec![rank; rank * length]).collect();
    assert_eq!(world.all_gather_uneven(&parts[rank])?, parts);
    assert_eq!(world.all_to_all_uneven(&parts)?, vec![parts[rank].clone(); 3]);
    assert_eq!(world.gather(rank, 1)?, (rank == 1).then(|| vec![0, 1, 2]));

    assert_eq!(world.split(rank % 2, rank)?.all_reduce(rank, Max)?, [2, 1, 2][rank]);
    let nodes = Nodes::by_name(world, ["a", "a", "b"][rank])?;
    assert_eq!(nodes.local().all_reduce(1, Sum)?, [2, 2, 1][rank]);
    Ok(())
}

fn check_messages(world: &Comm, length: usize) -> Outcome {
    let rank = world.rank();
    let (next, previous) = ((rank + 1) % 3, (rank + 2) % 3);
    assert_eq!(world.send_receive(rank, Some(next), Some(previous))?, Some(previous));

    // Once around the ring, from rank 0.
    let values: Vec<usize> = (0..length).collect();
    if rank == 0 {
        world.send_slice(&values, next)?;
    }
    assert_eq!(world.receive_vec::<usize>(previous)?, values);
    if rank != 0 {
        world.send_slice(&values, next)?;
    }
    Ok(())
}

fn check_arrays(world: &Comm, columns: usize) -> Outcome {
    let ring = ProcessMesh::balanced(world, ["p"])?.with_periodic(["p"])?;
    let by_rows = Layout::new(&ring, [6, columns], [Some("p"), None])?.with_halo_widths([1, 0]);
    let by_columns = Layout::new(&ring, [6, columns], [None, Some("p")])?.shared();
    let value_at = |(i, j)| i * columns + j;
    let expected = Array2::from_shape_fn((6, columns), value_at);

    let mut array = DistArray::from_fn(&by_rows, value_at)?;
    array.exchange_halo()?;
    let row_above = (2 * world.rank() + 5) % 6;
    assert_eq!(array.padded().row(0), expected.row(row_above));
    assert_eq!(array.sum()?, expected.sum());
    assert_eq!(array.redistribute(&by_columns)?.all_gather()?, expected);

    let path = scratch_folder().join("array.npy");
    array.write_npy(&path)?;
    let read = DistArray::<usize, _>::read_npy(&by_columns, &path)?;
    assert_eq!(read.gather(0)?, (world.rank() == 0).then_some(expected));
    Ok(())
}
