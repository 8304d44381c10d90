//! MPI shared windows, and blocks that live in them.

use super::{
    Communicator, Max, Min, PROCMESH_MODE_NOCHECK, PROCMESH_WIN_MODEL, PROCMESH_WIN_UNIFIED,
    Reduce, Sum, check, environment, int, requests::Request,
};
use crate::sys::memory::{allocation, room};
use crate::sys::process::write_error;
use mpi::ffi;
use std::{
    cell::Cell,
    env,
    ffi::c_int,
    path::PathBuf,
    ptr,
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

thread_local! {
    static LAST_ID: Cell<u64> = const { Cell::new(0) };
}

/// One segment of memory for each of some ranks on a node, mapped by all of them.
///
/// Freeing a window synchronises its ranks, so only [`free`](Self::free) does it, never a drop.
pub struct Window {
    handle: ffi::MPI_Win,
    /// No two windows that a rank has a part in ever have the same id.
    pub(in crate::sys) id: u64,
    /// World ranks, sorted.
    members: Vec<usize>,
    pub(in crate::sys) segments: Vec<*mut [u8]>,
    pub(in crate::sys) me: usize,
    capacity: usize,
}

impl Window {
    /// Segments start on a multiple of this, in every rank's mapping.
    pub const ALIGN: usize = 4096;

    /// Collective over `comm`, whose `members` can share memory and are among `node_ranks` ranks on
    /// their node. Either all get a window, or none does. Its contents are unspecified.
    pub fn allocate(
        comm: &Communicator,
        members: &[usize],
        bytes: usize,
        node_ranks: usize,
        time_limit: Option<Duration>,
    ) -> Option<Self> {
        let all_say = |yes: bool| {
            let mut answer = [i32::from(yes)];
            comm.reduce(None, &mut answer, Min, Reduce::All);
            answer == [1]
        };
        // Window bases need only be 8-byte aligned, and an empty one may be null.
        let padded = bytes.saturating_add(Self::ALIGN);
        let mut total = [padded as f64];
        comm.reduce(None, &mut total, Sum, Reduce::All);
        if !all_say(room::fits_window(&backing_folder(), total[0] as u128, node_ranks)) {
            return None;
        }
        let mut id = [LAST_ID.get() + 1];
        comm.reduce(None, &mut id, Max, Reduce::All);
        LAST_ID.set(id[0]);

        let handle = create(comm, padded);
        wait_until_all_are_back(comm, handle.is_none(), time_limit);
        if !all_say(handle.is_some()) {
            // Freeing would wait for the ranks that have no window.
            return None;
        }
        let mut window = Self {
            handle: handle?,
            id: id[0],
            members: members.into(),
            segments: Vec::new(),
            me: comm.rank,
            capacity: bytes,
        };
        let segments = (0..comm.size).map(|rank| window.query(rank)).collect::<Option<_>>();
        window.segments = segments.unwrap_or_default();
        let is_backed = window.segments.get(window.me).is_some_and(|&ours| {
            // SAFETY: the segment is ours and this long, and no peer knows yet that it is ready.
            ours.len() >= bytes
                && allocation::reserve_pages(unsafe {
                    std::slice::from_raw_parts_mut(ours.cast(), bytes)
                })
        });
        if all_say(is_backed && window.is_unified()) {
            return Some(window);
        }
        window.free();
        None
    }

    /// A rank's segment, or `None` from an MPI component that makes windows but cannot share them.
    fn query(&self, rank: usize) -> Option<*mut [u8]> {
        let (mut size, mut unit, mut base) = (0, 0, ptr::null_mut::<u8>());
        // SAFETY: the window is shared and has this rank. The last argument is a pointer's address.
        let code = unsafe {
            let address = (&raw mut base).cast();
            ffi::MPI_Win_shared_query(self.handle, int(rank), &mut size, &mut unit, address)
        };
        if code != 0 || base.is_null() {
            return None;
        }
        // Mappings differ by whole pages, so every rank skips the same bytes.
        let skipped = base.addr().wrapping_neg() % Self::ALIGN;
        let len = (size as usize).checked_sub(skipped)?;
        Some(ptr::slice_from_raw_parts_mut(base.wrapping_add(skipped), len))
    }

    /// Only in the unified model does MPI define loads and stores on a peer's segment.
    fn is_unified(&self) -> bool {
        let (mut model, mut found) = (ptr::null::<c_int>(), 0);
        // SAFETY: this attribute's value is the address of an `int` that MPI keeps.
        unsafe {
            check(ffi::MPI_Win_get_attr(
                self.handle,
                PROCMESH_WIN_MODEL,
                (&raw mut model).cast(),
                &mut found,
            ));
            found != 0 && *model == PROCMESH_WIN_UNIFIED
        }
    }

    /// Makes each rank's earlier stores visible to all, given a `barrier` among them.
    pub(in crate::sys) fn synchronize(&self, barrier: impl FnOnce()) {
        // SAFETY: the window is in a passive epoch.
        let sync = || check(unsafe { ffi::MPI_Win_sync(self.handle) });
        sync();
        barrier();
        sync();
    }

    /// How much of our own segment is backed by memory.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn is_mapped_by(&self, world_rank: usize) -> bool {
        self.index_of(world_rank).is_some()
    }

    pub(in crate::sys) fn index_of(&self, world_rank: usize) -> Option<usize> {
        self.members.binary_search(&world_rank).ok()
    }

    /// Collective over the window's ranks.
    pub fn free(mut self) {
        // SAFETY: nothing borrows the window, and the epoch that `create` began is still open.
        unsafe {
            check(ffi::MPI_Win_unlock_all(self.handle));
            check(ffi::MPI_Win_free(&mut self.handle));
        }
    }
}

/// Where MPI keeps the file behind a window.
fn backing_folder() -> PathBuf {
    let chosen = env::var_os("OMPI_MCA_osc_sm_backing_directory");
    chosen.filter(|_| environment::is_open_mpi()).unwrap_or("/dev/shm".into()).into()
}

/// MPI can refuse a window on one rank and leave the others inside the call, for a cause that we
/// did not foresee. They cannot be told from slow ranks, so only the user's time limit ends the job.
fn wait_until_all_are_back(comm: &Communicator, was_refused: bool, limit: Option<Duration>) {
    const PATIENCE: Duration = Duration::from_secs(10);
    const TROUBLE: &str = "MPI refused this rank a shared window, and other ranks are still inside \
                           the call; PROCMESH_TRANSPORT=messages does without windows";
    let (start, mut barrier, mut has_reported) = (Instant::now(), Request::barrier(comm), false);
    while !barrier.is_done() {
        if !was_refused {
            thread::yield_now();
            continue;
        }
        if limit.is_some_and(|limit| start.elapsed() > limit) {
            environment::abort(&format!("waited longer than PROCMESH_TIMEOUT: {TROUBLE}"));
        } else if start.elapsed() > PATIENCE && !has_reported {
            let rank = environment::world_rank();
            write_error(&format!("procmesh: rank {rank}: still waiting: {TROUBLE}\n"));
            has_reported = true;
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn create(comm: &Communicator, bytes: usize) -> Option<ffi::MPI_Win> {
    // SAFETY: all outputs are valid, the strings end in NUL, and the window is used only if it was
    // made. Errors are returned for this one call, which rsmpi does not make.
    unsafe {
        let (mut info, mut handle, mut base) =
            (ffi::RSMPI_INFO_NULL, ffi::RSMPI_WIN_NULL, ptr::null_mut::<u8>());
        check(ffi::MPI_Info_create(&mut info));
        check(ffi::MPI_Info_set(info, c"alloc_shared_noncontig".as_ptr(), c"true".as_ptr()));
        check(ffi::MPI_Comm_set_errhandler(comm.raw(), ffi::RSMPI_ERRORS_RETURN));
        let code = ffi::MPI_Win_allocate_shared(
            bytes as _,
            1,
            info,
            comm.raw(),
            (&raw mut base).cast(),
            &mut handle,
        );
        check(ffi::MPI_Comm_set_errhandler(comm.raw(), ffi::RSMPI_ERRORS_ARE_FATAL));
        check(ffi::MPI_Info_free(&mut info));
        if code != 0 {
            return None;
        }
        check(ffi::MPI_Win_set_errhandler(handle, ffi::RSMPI_ERRORS_RETURN));
        // One passive epoch spans the window's life. Our own flags order the accesses within it.
        check(ffi::MPI_Win_lock_all(PROCMESH_MODE_NOCHECK, handle));
        Some(handle)
    }
}

/// The start of one segment of a window. While it lives, the window is neither freed nor used for
/// another block, on any rank.
pub struct SharedBlock {
    pub(in crate::sys) window: Rc<Window>,
    owner: usize,
    len: usize,
    /// Then peers hold references to it.
    is_published: bool,
}

impl SharedBlock {
    /// Zeroes `len` bytes of our own segment. Every rank must have dropped its last block in this
    /// window, and have said so.
    pub fn claim(window: Rc<Window>, len: usize) -> Self {
        // The other holder is the pool.
        assert!(Rc::strong_count(&window) == 2 && len <= window.capacity());
        let mut block = Self { owner: window.me, window, len, is_published: false };
        block.bytes_mut().fill(0);
        block
    }

    /// Becomes a view of `len` bytes of `owner`'s segment, which nobody writes any more. `barrier`
    /// waits for all ranks of the window.
    pub fn publish(self, owner: usize, len: usize, barrier: impl FnOnce()) -> Self {
        let owner = self.window.index_of(owner).expect("the owner has a part in the window");
        assert!(len <= self.window.segments[owner].len());
        self.window.synchronize(barrier);
        Self { owner, len, is_published: true, ..self }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the segment is mapped. Peers write it only during a transfer that borrows this
        // block mutably.
        unsafe { std::slice::from_raw_parts(self.window.segments[self.owner].cast(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(!self.is_published);
        // SAFETY: the segment is mapped and ours. Peers touch it only during a transfer that
        // borrows this block.
        unsafe { std::slice::from_raw_parts_mut(self.window.segments[self.owner].cast(), self.len) }
    }
}
