//! The calls on files that the standard library lacks.

use std::{fs::File, os::fd::AsRawFd, time::Duration};

/// The time since 1970 by the clock that stamps files. It moves in ticks of a few milliseconds.
pub fn file_clock() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: libc::clockid_t = libc::CLOCK_REALTIME_COARSE;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_REALTIME;
    // SAFETY: a `timespec` is a struct of integers, and the pointer is valid for the call.
    let now = unsafe {
        let mut now: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(CLOCK, &mut now);
        now
    };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// Does `work` under a write lock on `len` bytes, or without one where the file system has none.
pub fn with_range_lock<R>(file: &File, offset: u64, len: usize, work: impl FnOnce() -> R) -> R {
    // SAFETY: a `flock` is a struct of integers, and the pointer is valid for the call.
    let set = |kind| unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_whence) = (kind as _, libc::SEEK_SET as _);
        (lock.l_start, lock.l_len) = (offset as _, len as _);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLKW, &lock);
    };
    set(libc::F_WRLCK);
    let result = work();
    set(libc::F_UNLCK);
    result
}
