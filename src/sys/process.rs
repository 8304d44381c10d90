//! This process: the cores that it may use, its last words, and its exit.

use std::{ffi::c_int, fs::File, io::Write, mem::ManuallyDrop, os::fd::FromRawFd, sync::OnceLock};

/// One bit for each core.
pub type CoreSet = [u64; 16];

/// The cores that a launcher or a container lets this thread run on, or all if that is unknown.
pub fn allowed_cores() -> CoreSet {
    #[cfg_attr(not(target_os = "linux"), allow(unused_mut))]
    let mut cores = [u64::MAX; _];
    #[cfg(target_os = "linux")]
    // SAFETY: it writes at most the size that is given, and nothing if it fails.
    unsafe {
        libc::sched_getaffinity(0, size_of::<CoreSet>(), cores.as_mut_ptr().cast());
    }
    cores
}

/// Writes to standard error without its lock, which another thread may hold for good.
pub fn write_error(text: &str) {
    // SAFETY: the standard library keeps this descriptor open, and the file is never dropped.
    let mut stream = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = stream.write_all(text.as_bytes());
}

/// Ends this process without running exit handlers. A launcher then ends the other ranks.
pub fn exit_at_once(status: c_int) -> ! {
    // SAFETY: takes a plain value, and does not return.
    unsafe { libc::_exit(status) }
}

type ExitHook = fn(Option<c_int>);

/// Has `exit` call `hook`, with the status where the C library tells it. Only the first hook
/// given counts.
pub fn at_exit(hook: ExitHook) {
    /// With the process that asked, since a forked child inherits the handler.
    static HOOK: OnceLock<(ExitHook, u32)> = OnceLock::new();

    fn call_hook(status: Option<c_int>) {
        if let Some((hook, _)) = HOOK.get().filter(|(_, asker)| *asker == std::process::id()) {
            hook(status);
        }
    }
    if HOOK.set((hook, std::process::id())).is_err() {
        return;
    }

    #[cfg(target_env = "gnu")]
    {
        use std::ffi::c_void;
        // SAFETY: this is glibc's signature.
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), state: *mut c_void) -> c_int;
        }
        extern "C" fn handler(status: c_int, _: *mut c_void) {
            call_hook(Some(status));
        }
        // SAFETY: the handler is a plain function, and uses no state.
        unsafe { on_exit(handler, std::ptr::null_mut()) };
    }
    #[cfg(not(target_env = "gnu"))]
    {
        extern "C" fn handler() {
            call_hook(None);
        }
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(handler) };
    }
}
