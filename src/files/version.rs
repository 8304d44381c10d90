//! Telling one version of a file from another.

use crate::sys::file_system::file_clock;
use bytemuck::{Pod, Zeroable};
use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    thread,
    time::Duration,
};

/// A replaced file has another inode, and a rewritten one another time of modification.
///
/// The device is left out since each host numbers its mounts for itself, and the status time since
/// it also moves when the file merely loses its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Version {
    inode: u64,
    pub len: u64,
    seconds: i64,
    nanoseconds: i64,
}

impl Version {
    pub fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(Self::from_facts)
    }

    /// The version that a path leads to just now, if any.
    pub fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(Self::from_facts)
    }

    fn from_facts(facts: Metadata) -> Self {
        Self {
            inode: facts.ino(),
            len: facts.len(),
            seconds: facts.mtime(),
            nanoseconds: facts.mtime_nsec(),
        }
    }

    /// Waits, if the file is so new that one more write could leave its time as it is.
    pub fn wait_until_writes_show(&self) {
        const SECOND: Duration = Duration::from_secs(1);
        let modified = Duration::new(self.seconds.max(0) as u64, self.nanoseconds as u32);
        // Some file systems, such as Lustre, keep only whole seconds.
        let resolution = if self.nanoseconds == 0 { SECOND } else { Duration::from_nanos(1) };
        // A time far in the future is not worth waiting for: a write would set it back.
        let too_close = modified.saturating_sub(SECOND)..modified + resolution;
        while too_close.contains(&file_clock()) {
            thread::sleep(Duration::from_micros(200));
        }
    }
}
