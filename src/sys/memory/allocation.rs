//! Allocation that can fail, and what the operating system says about memory.

use super::cgroup;
use crate::error::{Error, Result};
use bytemuck::Pod;
use std::{fs, io, path::Path, sync::OnceLock};

/// Past this size, huge pages save most of the page faults and TLB misses.
const LARGE: usize = 4 << 20;

pub fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let bytes = len as u128 * size_of::<T>() as u128;
    let is_large = bytes >= LARGE as u128;
    // A kernel that overcommits would grant any size, and kill us when we fill it.
    if is_large && bytes > usable_memory() {
        return Err(Error::OutOfMemory { bytes });
    }
    let mut values = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { bytes })?;
    #[cfg(target_os = "linux")]
    if is_large {
        // Only a hint: ordinary pages work too.
        let _ = advise(bytemuck::cast_slice_mut(&mut values), libc::MADV_HUGEPAGE);
    }
    Ok(values)
}

/// Backs shared memory with pages now, so that a full file system is an answer and not a SIGBUS.
pub(in crate::sys) fn reserve_pages(memory: &mut [u8]) -> bool {
    #[cfg(target_os = "linux")]
    return advise(memory, libc::MADV_POPULATE_WRITE).err().is_none_or(|error| {
        // Kernels before 5.14 lack this advice. There the check of free space has to do.
        error.raw_os_error() == Some(libc::EINVAL)
    });
    #[cfg(not(target_os = "linux"))]
    return true;
}

#[cfg(target_os = "linux")]
fn advise(memory: &mut [u8], advice: libc::c_int) -> io::Result<()> {
    let before = memory.as_ptr().addr() % system_value(libc::_SC_PAGESIZE);
    // SAFETY: the range is the pages that hold `memory`, and our advice changes no contents.
    match unsafe {
        libc::madvise(
            memory.as_mut_ptr().wrapping_sub(before).cast(),
            before + memory.len(),
            advice,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The machine's memory, or the limit that a container or a batch system has set.
pub(super) fn usable_memory() -> u128 {
    static BYTES: OnceLock<u128> = OnceLock::new();
    if let Some(&bytes) = BYTES.get() {
        return bytes;
    }
    let installed =
        system_value(libc::_SC_PHYS_PAGES) as u128 * system_value(libc::_SC_PAGESIZE) as u128;
    // A failure is not kept: it may only mean that no descriptor is free just now.
    let Ok(groups) = fs::read_to_string("/proc/self/cgroup") else { return installed };
    let limit = cgroup::memory_limit(Path::new("/sys/fs/cgroup"), &groups);
    *BYTES.get_or_init(|| installed.min(limit.unwrap_or(u128::MAX)))
}

/// The node's cores. The standard library counts only those that this rank is bound to.
pub fn online_cores() -> usize {
    system_value(libc::_SC_NPROCESSORS_ONLN)
}

/// The largest value if it is unknown.
fn system_value(name: libc::c_int) -> usize {
    // SAFETY: `sysconf` takes any name.
    unsafe { libc::sysconf(name) as usize }
}
