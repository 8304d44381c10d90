//! The calls on files that the standard library lacks.

use std::{
    ffi::CString,
    fs::File,
    io,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::Path,
    time::Duration,
};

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

/// The most bytes that this process may give a file.
#[allow(clippy::unnecessary_cast, reason = "the limit has 32 bits on some systems")]
pub fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if limit.rlim_cur == libc::RLIM_INFINITY { u64::MAX } else { limit.rlim_cur as u64 }
}

/// Has the disk start on bytes that were just written, so that a later sync has less to wait for.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn start_writing_back(file: &File, offset: u64, len: usize) {
    // SAFETY: it takes plain values, and is only a hint.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
    };
}

/// Gives two folders each other's names in one step. NFS and Lustre refuse it.
#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused_variables))]
pub fn swap(one: &Path, other: &Path) -> io::Result<()> {
    let [one, other] = [one, other].map(|path| CString::new(path.as_os_str().as_bytes()));
    let (one, other) = (one?, other?);
    cfg_select! {
        all(target_os = "linux", target_env = "gnu") => {
            let (here, how) = (libc::AT_FDCWD, libc::RENAME_EXCHANGE);
            // SAFETY: both names end in NUL.
            let status = unsafe { libc::renameat2(here, one.as_ptr(), here, other.as_ptr(), how) };
            (status == 0).ok_or_else(io::Error::last_os_error)
        }
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}
