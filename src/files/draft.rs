//! Writing a file all or nothing: into a draft beside it, which then takes its name.

use crate::sys::file_system::file_size_limit;
use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

/// What the names of drafts begin and end with.
pub const PREFIX: &str = ".procmesh-";
pub const SUFFIX: &str = ".tmp";

/// Deleted on drop, unless it is published.
pub struct Draft {
    pub file: NamedTempFile,
    target: PathBuf,
    folder: File,
}

impl Draft {
    pub fn create(path: &Path) -> io::Result<Self> {
        let earlier = match fs::metadata(path) {
            Ok(earlier) if !earlier.is_file() => {
                return Err(io::Error::other("it is not a regular file"));
            }
            // A rename would replace even a file that we may not write.
            Ok(earlier) => {
                File::options().write(true).open(path).map(|_| Some(earlier.permissions()))?
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        // A link stays a link, and the file that it names is replaced. `metadata` refused loops.
        let mut target = std::path::absolute(path)?;
        while let Ok(next) = fs::read_link(&target) {
            target.pop();
            target.push(next);
        }
        let parent = target.parent().unwrap_or(&target);
        let folder = File::open(parent).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("its folder, {parent:?}, cannot be opened: {error}"),
            )
        })?;
        let permissions = earlier.clone().unwrap_or(Permissions::from_mode(0o666));
        let file = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(SUFFIX)
            .permissions(permissions)
            .tempfile_in(parent)?;
        earlier.map_or(Ok(()), |earlier| file.as_file().set_permissions(earlier))?;
        Ok(Self { file, target, folder })
    }

    pub fn publish(self) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        self.file.persist(&self.target).map_err(|failure| match failure.error.kind() {
            kind @ io::ErrorKind::ResourceBusy => io::Error::new(
                kind,
                "it is a mount point, such as a file that is bind-mounted into a container, and \
                 cannot be replaced; mount its folder instead",
            ),
            _ => failure.error,
        })?;
        sync_folder(&self.folder).map_err(|error| {
            let reason = format!("it is in place, but its folder is not synced: {error}");
            io::Error::new(error.kind(), reason)
        })
    }
}

pub fn sync_folder(folder: &File) -> io::Result<()> {
    folder.sync_all().or_else(|error| match error.kind() {
        // Some network file systems cannot sync a folder.
        io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => Ok(()),
        _ => Err(error),
    })
}

/// A write past this rank's limit would kill it with a signal, or look like a full disk.
pub fn check_size_limit(bytes: u64) -> io::Result<()> {
    match file_size_limit() {
        limit if bytes > limit => Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!(
                "it needs {bytes} bytes, and the file size limit is {limit}; raise `ulimit -f`"
            ),
        )),
        _ => Ok(()),
    }
}
