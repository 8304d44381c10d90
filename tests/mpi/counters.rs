//! Counts of what the library asks of the allocator and of MPI, through MPI's profiling interface.
//! Each call is passed on to the real one, or to `strict` where that has a version of it.

use crate::strict;
use procmesh::mpi::ffi::{
    self, MPI_Aint, MPI_Comm, MPI_Datatype, MPI_Group, MPI_Info, MPI_Request, MPI_Win,
};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    ffi::{c_int, c_void},
    thread::LocalKey,
};

thread_local! {
    pub static COMMUNICATORS: Cell<isize> = const { Cell::new(0) };
    pub static DATATYPES: Cell<isize> = const { Cell::new(0) };
    pub static WINDOWS: Cell<isize> = const { Cell::new(0) };
    pub static SUBARRAYS_MADE: Cell<isize> = const { Cell::new(0) };
    pub static SENDS: Cell<isize> = const { Cell::new(0) };
    pub static ALLOCATIONS: Cell<isize> = const { Cell::new(0) };
    pub static HEAP_BYTES: Cell<isize> = const { Cell::new(0) };
    pub static HEAP_PEAK: Cell<isize> = const { Cell::new(0) };
}

fn add(counter: &'static LocalKey<Cell<isize>>, change: isize) {
    counter.set(counter.get() + change);
}

macro_rules! counted {
    ($($counter:ident $change:literal $name:ident => $real:path [$($argument:ident: $type:ty),*];)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            add(&$counter, $change);
            // SAFETY: the caller's arguments, unchanged.
            unsafe { $real($($argument),*) }
        }
    )*};
}

counted! {
    COMMUNICATORS 1 MPI_Comm_create_group => strict::comm_create_group [a: MPI_Comm, b: MPI_Group, c: c_int, d: *mut MPI_Comm];
    COMMUNICATORS 1 MPI_Comm_split => strict::comm_split [a: MPI_Comm, b: c_int, c: c_int, d: *mut MPI_Comm];
    COMMUNICATORS -1 MPI_Comm_free => strict::comm_free [a: *mut MPI_Comm];
    DATATYPES 1 MPI_Type_commit => ffi::PMPI_Type_commit [a: *mut MPI_Datatype];
    DATATYPES -1 MPI_Type_free => ffi::PMPI_Type_free [a: *mut MPI_Datatype];
    WINDOWS 1 MPI_Win_allocate_shared => ffi::PMPI_Win_allocate_shared [a: MPI_Aint, b: c_int, c: MPI_Info, d: MPI_Comm, e: *mut c_void, f: *mut MPI_Win];
    WINDOWS -1 MPI_Win_free => ffi::PMPI_Win_free [a: *mut MPI_Win];
    SUBARRAYS_MADE 1 MPI_Type_create_subarray => ffi::PMPI_Type_create_subarray [a: c_int, b: *const c_int, c: *const c_int, d: *const c_int, e: c_int, f: MPI_Datatype, g: *mut MPI_Datatype];
    SENDS 1 MPI_Isend => strict::isend [a: *const c_void, b: c_int, c: MPI_Datatype, d: c_int, e: c_int, f: MPI_Comm, g: *mut MPI_Request];
}

fn count_allocation(layout: Layout) {
    add(&ALLOCATIONS, 1);
    add(&HEAP_BYTES, layout.size() as isize);
    HEAP_PEAK.set(HEAP_PEAK.get().max(HEAP_BYTES.get()));
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator, unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count_allocation(layout);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count_allocation(layout);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        add(&HEAP_BYTES, -(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// The most memory that this process has held. Intel MPI's transport touches more of a large pool
/// with every message, whoever sends it, so there only our heap counts.
pub fn peak_bytes() -> usize {
    match procmesh::mpi::environment::library_version().unwrap().contains("Intel") {
        true => HEAP_PEAK.get() as usize,
        false => process_bytes("status", "VmHWM"),
    }
}

/// A line such as `VmHWM` of a file in `/proc/self`, in bytes.
pub fn process_bytes(file: &str, name: &str) -> usize {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}
