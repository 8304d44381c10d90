//! A job's limits, and MPIs that cannot share memory: the ranks go on without a window.

#![cfg(target_os = "linux")]

use crate::{
    counters::{WINDOWS, process_bytes},
    support::{Outcome, assert_job_ends, assert_refused},
};
use procmesh::{
    Comm, DistArray, Error, Layout, Nodes, ProcessMesh,
    mpi::{self, ffi},
    ndarray::{Array1, array},
    testing::{Job, on_ranks},
};
use std::{
    assert_matches,
    cell::Cell,
    ffi::{CStr, c_int},
    fs::{self, File},
    os::fd::AsRawFd,
    path::Path,
    process::Command,
    ptr, thread,
    time::Duration,
};

const MIB: usize = 1 << 20;

thread_local! {
    static BEFORE_WINDOW: Cell<fn()> = const { Cell::new(|| {}) };
    static AFTER_WINDOW: Cell<fn()> = const { Cell::new(|| {}) };
}

/// The library makes its hints just before it asks for a window, and frees them just after.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Info_create(info: *mut ffi::MPI_Info) -> c_int {
    BEFORE_WINDOW.get()();
    // SAFETY: the caller's argument, unchanged.
    unsafe { ffi::PMPI_Info_create(info) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Info_free(info: *mut ffi::MPI_Info) -> c_int {
    AFTER_WINDOW.get()();
    // SAFETY: the caller's argument, unchanged.
    unsafe { ffi::PMPI_Info_free(info) }
}

/// Sets a soft limit, and gives the one before it.
fn set_limit(resource: u32, value: usize) -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both pointers are valid for their calls.
    unsafe {
        assert_eq!(libc::getrlimit(resource as _, &mut limit), 0);
        let lowered = libc::rlimit { rlim_cur: value as _, ..limit };
        assert_eq!(libc::setrlimit(resource as _, &lowered), 0);
    }
    limit.rlim_cur as usize
}

fn lowest_free_descriptor() -> usize {
    File::open("/dev/null").unwrap().as_raw_fd() as usize
}

fn is_open_mpi() -> bool {
    let answer = mpi::environment::library_version().unwrap().contains("Open MPI");
    if !answer {
        println!("skipped: only Open MPI has these components");
    }
    answer
}

/// Uses an array of `bytes` a rank that asks for a window, and tells whether it got one.
fn gets_window(world: &Comm, bytes: usize) -> procmesh::Result<bool> {
    let mesh = ProcessMesh::balanced(world, ["p"])?;
    let layout = Layout::new(&mesh, 2 * bytes, ["p"])?.with_halo(1).shared();
    let mut array = DistArray::<u8, _>::zeros(&layout)?;
    let (inner_cell, inner_ghost) = [(bytes - 1, bytes + 1), (0, 0)][world.rank()];
    array.local_mut()[inner_cell] = 7;
    array.exchange_halo()?;
    assert_eq!(array.padded()[inner_ghost], 7);
    Ok(array.is_shared())
}

/// With a limit on either rank, MPI is not even asked, so it can leave no file behind.
fn check_limit(resource: u32, bytes: usize, limit: fn() -> usize) {
    on_ranks(2, |world| {
        assert!(gets_window(world, 100)?);
        for limited in 0..2 {
            let earlier = (world.rank() == limited).then(|| set_limit(resource, limit()));
            BEFORE_WINDOW.set(|| panic!("MPI was asked for a window"));
            assert!(!gets_window(world, bytes)?);
            BEFORE_WINDOW.set(|| {});
            earlier.map(|earlier| set_limit(resource, earlier));
        }
        assert!(gets_window(world, MIB)?);
        Ok(())
    });
}

#[test]
fn too_little_address_space_gives_ordinary_memory() {
    check_limit(libc::RLIMIT_AS as _, 400 * MIB, || process_bytes("status", "VmSize") + 600 * MIB);
}

#[test]
fn no_spare_descriptor_gives_ordinary_memory() {
    check_limit(libc::RLIMIT_NOFILE as _, MIB, lowest_free_descriptor);
}

#[test]
fn a_limit_on_file_sizes_gives_ordinary_memory() {
    check_limit(libc::RLIMIT_FSIZE as _, 16 * MIB, || 24 * MIB);
}

fn runs_on_messages(world: &Comm) -> Outcome {
    assert!(!gets_window(world, 1000)?);
    let table = Nodes::new(world)?.share(Some(array![1, 2, 3].view()), 0)?;
    assert!(!table.is_shared() && table.view() == array![1, 2, 3]);
    Ok(())
}

#[test]
fn start_up_needs_no_window() {
    let outcome = Job::new(2).outcome_of_main(|| {
        let universe = mpi::initialize().unwrap();
        let earlier = set_limit(libc::RLIMIT_FSIZE as _, 4096);
        let world = Comm::from_mpi(&universe.world()).unwrap();
        runs_on_messages(&world).unwrap();
        assert_eq!(WINDOWS.get(), 0);
        set_limit(libc::RLIMIT_FSIZE as _, earlier);
        std::process::ExitCode::SUCCESS
    });
    outcome.inspect(|outcome| assert!(outcome.success, "{}", outcome.output));
}

#[test]
fn components_that_cannot_share_leave_messages() {
    if is_open_mpi() {
        Job::new(2)
            .env("OMPI_MCA_pml", "ob1,monitoring")
            .env("OMPI_MCA_pml_monitoring_enable", "1")
            // Some versions can share while they monitor.
            .run(|world| Ok(gets_window(world, 1000).map(drop)?));
        Job::new(2).env("OMPI_MCA_osc", "^sm,ucx").run(runs_on_messages);
        Job::new(2).env("OMPI_MCA_osc_sm_backing_directory", "/no/folder").run(runs_on_messages);
    }
}

#[test]
fn a_refused_rank_waits_for_a_slow_one() {
    if is_open_mpi() {
        Job::new(2).env("OMPI_MCA_osc", "^sm,ucx").run(|world| {
            if world.rank() == 1 {
                AFTER_WINDOW.set(|| thread::sleep(Duration::from_secs(4)));
            }
            assert!(!gets_window(world, 1000)?);
            AFTER_WINDOW.set(|| {});
            Ok(())
        });
    }
}

#[test]
fn the_time_limit_ends_ranks_that_mpi_never_lets_go() {
    if is_open_mpi() {
        let job = Job::new(2).env("PROCMESH_TIMEOUT", "2");
        assert_job_ends(job, &["PROCMESH_TIMEOUT", "shared window"], |world| {
            if world.rank() == 0 {
                BEFORE_WINDOW.set(|| {
                    set_limit(libc::RLIMIT_NOFILE as _, lowest_free_descriptor());
                });
            }
            Ok(gets_window(world, 1000).map(drop)?)
        });
    }
}

/// Hides the real control groups from this thread alone, and shows it a limit.
fn mock_cgroup(file: &str, bytes: usize) {
    let mount = |kind: &CStr, target: &CStr, flags| {
        // SAFETY: the strings end in NUL, and no options are passed.
        unsafe { libc::mount(kind.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, ptr::null()) }
    };
    // SAFETY: takes a plain value.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
    assert_eq!(mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE), 0);
    assert_eq!(mount(c"tmpfs", c"/sys/fs/cgroup", 0), 0);
    fs::create_dir("/sys/fs/cgroup/memory").unwrap();
    fs::write(Path::new("/sys/fs/cgroup").join(file), bytes.to_string()).unwrap();
}

fn stays_within_100_mib(world: &Comm) -> Outcome {
    let error = assert_refused(gets_window(world, 101 * MIB), &["cannot allocate"]);
    assert_matches!(error, Error::OutOfMemory { .. });
    let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 202 * MIB, ["p"])?;
    assert_refused(DistArray::<u8, _>::zeros(&layout), &["cannot allocate"]);
    let one = Array1::<u8>::zeros(1);
    assert_refused(Nodes::new(world)?.share(one.broadcast(101 * MIB), 0), &["cannot allocate"]);
    // Each block fits the limit, but a window would take both at once.
    assert!(!gets_window(world, 60 * MIB)?);
    assert!(gets_window(world, MIB)?);
    Ok(())
}

#[test]
fn a_cgroup_limits_shared_and_ordinary_memory() {
    let may_mount = Command::new("unshare").args(["--mount", "true"]).output();
    if !may_mount.is_ok_and(|output| output.status.success()) {
        return println!("skipped: no right to make a mount namespace");
    }
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    for (line, file) in [("0::/", "memory.max"), (":memory:/", "memory/memory.limit_in_bytes")] {
        if !groups.contains(line) {
            println!("skipped: this machine's control groups have no {file}");
            continue;
        }
        let outcome = Job::new(2).outcome_of_main(|| {
            mock_cgroup(file, 100 * MIB);
            procmesh::run(stays_within_100_mib)
        });
        outcome.inspect(|outcome| assert!(outcome.success, "{}", outcome.output));
    }
}
