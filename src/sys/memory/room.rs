//! Whether this process has room for a shared window.
//!
//! We ask before MPI does. When MPI runs short on one rank, it leaves the others waiting and its
//! file behind.

use super::allocation::usable_memory;
use std::{ffi::CString, fs::File, io, mem::MaybeUninit, os::unix::ffi::OsStrExt, path::Path, ptr};

/// MPI's own shared segments grow as they are used, so this much is left free for each rank.
const RESERVE_PER_RANK: u128 = 4 << 20;
/// MPI opens the window's file, and perhaps a few for its own segments.
const SPARE_DESCRIPTORS: usize = 4;

/// Whether a window of `bytes` in all, which every rank maps whole, can be a file in `folder`.
pub fn fits_window(folder: &Path, bytes: u128, node_ranks: usize) -> bool {
    // Open MPI wants 5% to spare.
    let needed = bytes * 17 / 16 + RESERVE_PER_RANK * node_ranks as u128;
    needed <= free_bytes(folder)
        && needed <= largest_file()
        && bytes <= usable_memory()
        // As much again must be left, or the window would crowd out the program's other arrays.
        && has_address_space(needed + bytes)
        && has_spare_descriptors()
}

/// 0 if we cannot write there.
fn free_bytes(folder: &Path) -> u128 {
    let Ok(folder) = CString::new(folder.as_os_str().as_bytes()) else { return 0 };
    let (folder, mut facts) = (folder.as_ptr(), MaybeUninit::uninit());
    // SAFETY: the path is a C string, and `facts` is read only once `statvfs` has filled it.
    unsafe {
        if libc::access(folder, libc::W_OK) != 0 || libc::statvfs(folder, facts.as_mut_ptr()) != 0 {
            return 0;
        }
        facts.assume_init().f_bavail as u128 * facts.assume_init().f_frsize as u128
    }
}

/// `ulimit -f`, past which the kernel kills a process.
fn largest_file() -> u128 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur as u128
}

/// A mapping that cannot be accessed counts against `ulimit -v`, and takes no memory.
fn has_address_space(bytes: u128) -> bool {
    let Ok(len) = usize::try_from(bytes) else { return false };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel picks an unused range, and only that range is unmapped.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, len) == 0
    }
}

fn has_spare_descriptors() -> bool {
    let spare = (0..SPARE_DESCRIPTORS).map(|_| File::open("/dev/null"));
    spare.collect::<io::Result<Vec<_>>>().is_ok()
}
