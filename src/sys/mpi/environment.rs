//! MPI's life cycle: whether it may be called, ending the job, and a hook in `MPI_Finalize`.

use super::check;
use crate::{
    error::{Error, Result},
    sys::process::write_error,
};
use mpi::{environment, ffi, topology::SimpleCommunicator, traits::Communicator};
use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    io::{self, Write},
    mem::DropGuard,
    process, ptr,
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

pub const FINALIZED: Error =
    Error::MpiState("MPI is finalized; use procmesh's handles only while it runs");

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
    static IS_COMBINING: Cell<bool> = const { Cell::new(false) };
}

/// Runs code that MPI has called. There the only call of MPI that is allowed is an abort.
#[inline]
pub(super) fn as_callback(work: impl FnOnce()) {
    IS_IN_CALLBACK.set(true);
    work();
    IS_IN_CALLBACK.set(false);
}

/// Runs a user's way to combine values, which must not unwind. It runs in the middle of a
/// collective call, perhaps from within MPI, so any call that it makes is refused.
#[inline(always)]
pub fn as_user_operator<R>(work: impl FnOnce() -> R) -> R {
    let outer = IS_COMBINING.replace(true);
    let result = work();
    IS_COMBINING.set(outer);
    result
}

#[inline]
pub fn check_not_combining() -> Result<()> {
    if IS_COMBINING.get() {
        return Err(Error::MpiState(
            "the closure of a Combine cannot communicate; make this call before the reduction",
        ));
    }
    Ok(())
}

/// Succeeds if this thread may call MPI now.
pub fn check_usable() -> Result<()> {
    check_not_combining()?;
    if !environment::is_initialized() {
        Err(Error::MpiState(
            "MPI is not started; call this inside procmesh::run or after mpi::initialize",
        ))
    } else if environment::is_finalized() {
        Err(FINALIZED)
    } else if !is_main_thread() {
        Err(Error::MpiState(
            "this is not the thread that started MPI; make procmesh's calls on that thread",
        ))
    } else {
        Ok(())
    }
}

/// As bytes, since a host's name need not be UTF-8.
pub fn processor_name() -> Result<Vec<u8>> {
    check_usable()?;
    Ok(environment::processor_name().map_or_else(|raw| raw.into_bytes(), String::into_bytes))
}

/// It may be asked for before MPI is started.
static LIBRARY: LazyLock<String> =
    LazyLock::new(|| environment::library_version().unwrap_or_default());

pub fn is_open_mpi() -> bool {
    LIBRARY.contains("Open MPI")
}

pub fn is_intel_mpi() -> bool {
    LIBRARY.contains("Intel(R) MPI")
}

fn is_main_thread() -> bool {
    let mut is_main = 0;
    // SAFETY: MPI is running, and any thread may ask this.
    check(unsafe { ffi::MPI_Is_thread_main(&mut is_main) });
    is_main != 0
}

/// Whether MPI is started, and neither finalized nor aborting.
pub fn is_running() -> bool {
    environment::is_initialized() && !environment::is_finalized() && !IS_ABORTING.load(Relaxed)
}

pub fn world_rank() -> usize {
    SimpleCommunicator::world().rank() as usize
}

pub fn world_size() -> usize {
    SimpleCommunicator::world().size() as usize
}

/// For a process that exits with MPI still running, and so never returns to its owner.
pub fn finalize() {
    // SAFETY: the callers have checked that MPI is running. Later calls are refused by MPI itself.
    check(unsafe { ffi::MPI_Finalize() });
}

static IS_ABORTING: AtomicBool = AtomicBool::new(false);
static ON_ABORT: OnceLock<fn(&str) -> !> = OnceLock::new();

/// Has [`abort`] go through `handler`. Only the first one given counts.
pub fn on_abort(handler: fn(&str) -> !) {
    let _ = ON_ABORT.set(handler);
}

/// From now on, a further failure is printed at once.
pub fn begin_abort() {
    IS_ABORTING.store(true, Relaxed);
    // Another thread may hold the lock on standard output for good.
    let _ = thread::Builder::new().spawn(|| io::stdout().flush());
}

/// Reports the reason and ends every rank of the job.
pub fn abort(reason: &str) -> ! {
    if IS_IN_CALLBACK.get() {
        // Ranks cannot pool their reports from here. Low ranks speak first, and so usually alone.
        thread::sleep(Duration::from_millis(400) * (world_rank() + 1).ilog2().min(8));
    } else if let Some(handler) = ON_ABORT.get().filter(|_| !IS_ABORTING.load(Relaxed)) {
        handler(reason);
    }
    begin_abort();
    write_error(&format!("procmesh: rank {}: {reason}\n", world_rank()));
    abort_job(1)
}

/// Ends every rank, after a moment in which the launcher can pass on what was printed.
pub fn abort_job(status: c_int) -> ! {
    thread::sleep(Duration::from_millis(100));
    // SAFETY: MPI is running, and the world is a valid communicator.
    unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, status) };
    process::abort()
}

/// Ends the job if `work` panics, since the ranks would be out of step if that were caught.
#[inline]
pub fn abort_on_unwind<R>(work: impl FnOnce() -> R) -> R {
    let guard = DropGuard::new((), |()| abort("panicked in the middle of a collective call"));
    let result = work();
    DropGuard::dismiss(guard);
    result
}

/// Has `MPI_Finalize` call `hook` first, while MPI still works, whoever finalizes. Only the first
/// hook given counts.
pub fn at_finalize(hook: fn()) {
    static HOOK: OnceLock<fn()> = OnceLock::new();

    extern "C" fn on_delete(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        if thread::panicking() {
            abort("panicked, and MPI was being finalized on the way out");
        } else if !is_main_thread() {
            abort("MPI was finalized on another thread than the one that started it");
        }
        HOOK.get().inspect(|hook| hook());
        0
    }
    extern "C" fn no_copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        copied: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes a valid flag.
        unsafe { *copied = 0 };
        0
    }

    if HOOK.set(hook).is_ok() {
        let mut key = 0;
        // SAFETY: the callbacks have MPI's signatures and use no state. The standard deletes the
        // attributes of `MPI_COMM_SELF` before it takes anything else down.
        unsafe {
            check(ffi::MPI_Comm_create_keyval(
                Some(no_copy),
                Some(on_delete),
                &mut key,
                ptr::null_mut(),
            ));
            check(ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, ptr::null_mut()));
            check(ffi::MPI_Comm_free_keyval(&mut key));
        }
    }
}
