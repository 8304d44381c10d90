//! Allocation that can fail, and what the operating system says about memory.

use super::cgroup;
use crate::error::{Error, Result};
use bytemuck::Pod;
use std::{fs, path::Path, ptr, sync::OnceLock};

/// Huge pages save most of the page faults, and of the TLB misses on the way down a column.
const HUGE_PAGE: usize = 2 << 20;
/// Less is not worth asking how much memory the machine has.
const LARGE: usize = 4 << 20;

pub fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let bytes = len as u128 * size_of::<T>() as u128;
    // A kernel that overcommits would grant any size, and kill us when we fill it.
    if bytes >= LARGE as u128 && bytes > usable_memory() {
        return Err(Error::OutOfMemory { bytes });
    }
    let mut values = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { bytes })?;
    prefer_huge_pages(bytemuck::cast_slice_mut::<T, u8>(&mut values));
    Ok(values)
}

/// A vector that MPI is about to fill. Zeroing it first would be one more pass over it.
pub struct Unfilled<T> {
    values: Vec<T>,
    len: usize,
}

impl<T: Pod> Unfilled<T> {
    #[inline]
    pub fn new(len: usize) -> Result<Self> {
        /// From this size on, memory comes fresh from the kernel, so zeros are free, and it is worth
        /// asking whether the machine has that much.
        const FRESH: usize = 32 << 20;
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes >= FRESH {
            return Ok(Self { values: zeroed_vec(len)?, len });
        }
        let mut values = Vec::<T>::new();
        values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: bytes as u128 })?;
        prefer_huge_pages(ptr::slice_from_raw_parts_mut(values.as_mut_ptr().cast(), bytes));
        Ok(Self { values, len })
    }

    /// For a caller that fills it in another way.
    pub fn zeroed(mut self) -> Vec<T> {
        self.values.resize(self.len, T::zeroed());
        self.values
    }

    /// Fills it with `values`, which are as many.
    pub fn copy_of(mut self, values: &[T]) -> Vec<T> {
        assert_eq!(values.len(), self.len);
        self.values.clear();
        self.values.extend_from_slice(values);
        self.values
    }

    pub(in crate::sys) fn bytes(&mut self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.values.as_mut_ptr().cast(), self.len * size_of::<T>())
    }

    /// # Safety
    ///
    /// All of [`bytes`](Self::bytes) have been written.
    pub(in crate::sys) unsafe fn filled(mut self) -> Vec<T> {
        // SAFETY: the capacity is at least `len`, and any bytes are a value of `T`.
        unsafe { self.values.set_len(self.len) };
        self.values
    }
}

/// Only a hint: ordinary pages work too.
#[inline]
fn prefer_huge_pages(memory: *mut [u8]) {
    if memory.len() >= HUGE_PAGE {
        #[cfg(target_os = "linux")]
        let _ = advise(memory, libc::MADV_HUGEPAGE);
    }
}

/// Backs shared memory with pages now, so that a full file system is an answer and not a SIGBUS.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(in crate::sys) fn reserve_pages(memory: &mut [u8]) -> bool {
    cfg_select! {
        target_os = "linux" => {
            // Kernels before 5.14 lack this advice. There the check of free space has to do.
            let is_unknown = |error: std::io::Error| error.raw_os_error() == Some(libc::EINVAL);
            advise(memory, libc::MADV_POPULATE_WRITE).err().is_none_or(is_unknown)
        }
        _ => true,
    }
}

#[cfg(target_os = "linux")]
fn advise(memory: *mut [u8], advice: libc::c_int) -> std::io::Result<()> {
    let before = memory.addr() % system_value(libc::_SC_PAGESIZE);
    // SAFETY: the range is the pages that hold `memory`, and our advice changes no contents.
    match unsafe {
        libc::madvise(
            memory.cast::<u8>().wrapping_sub(before).cast(),
            before + memory.len(),
            advice,
        )
    } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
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
