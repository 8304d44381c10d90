//! Writing a file, all or nothing: into a draft beside it, which then takes its name.

use super::{NpyElement, handle::Handle, header::header_for, io_error, runs::Runs};
use crate::{
    array::{Block, DistArray, ErasedLayout, Layout},
    error::Result,
    runtime::call,
    sys::memory::{RawView, zeroed_vec},
    transfer::Endpoint,
};
use ndarray::{ArrayView, Dimension};
use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

impl<T: NpyElement, D: Dimension> DistArray<T, D> {
    /// Writes the whole array, from replica 0, as a `.npy` file at exactly `path`, on a file system
    /// that all members see. Collective over the mesh.
    ///
    /// On success the file is synced. A failed or killed write leaves an earlier file whole; a
    /// killed one also leaves a `.procmesh-*.tmp` beside it, which can be deleted.
    #[doc(alias = "MPI_File_write_all", alias = "save")]
    pub fn write_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        self.reading(|block| write::<T>(&self.layout().0, block, path.as_ref()))
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::write_npy`] from the caller's own block. Collective over the mesh.
    pub fn write_npy<T: NpyElement>(
        &self,
        block: ArrayView<'_, T, D>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        write::<T>(&self.0, Block::reading(&block), path.as_ref())
    }
}

fn write<T: NpyElement>(layout: &ErasedLayout, block: Block, path: &Path) -> Result<()> {
    let element = block.element;
    let call = call!("write_npy", path, element, layout; [layout.in_call(block.number), None]);
    let ready = Runs::new(layout, layout.mesh.ids(), element.size, false)
        .and_then(|runs| Ok((layout.endpoint(&block)?, zeroed_vec::<T>(runs.buffer_len())?, runs)));
    let Some(team) = layout.mesh.team() else { return ready.map(drop) };
    let (from, mut buffer, runs) = team.agree(&call, ready)?;
    let (comm, header, failed) =
        (layout.mesh.comm()?, header_for::<T>(&layout.shape), io_error("write", path));

    let draft = (comm.rank() == 0).then(|| Draft::create(path, &header)).transpose();
    let draft = team.agree(&call, draft.map_err(&failed))?;
    let name = comm.broadcast_vec(
        draft.as_ref().map(|draft| draft.file.path().as_os_str().as_bytes().to_vec()),
        0,
    )?;
    let draft_path = Path::new(OsStr::from_bytes(&name));
    let opened = runs.has_share().then(|| File::options().write(true).open(draft_path)).transpose();
    let opened = team.agree(
        &call,
        opened.map_err(io_error("reach, on a file system that all ranks share,", path)),
    )?;
    let file = opened.as_ref().map(|opened| Handle::new(opened, draft_path, true));

    for round in runs.rounds() {
        let mut run = runs.view(&round, &mut buffer);
        let to = Endpoint::plain(RawView::writing(&mut run));
        layout.move_once(&call, &layout.distribution, &round.runs, &from, &to)?;
        let bytes: &[u8] = bytemuck::cast_slice(runs.run(&round, &mut buffer));
        let written = file
            .as_ref()
            .filter(|_| !bytes.is_empty())
            .map_or(Ok(()), |file| file.write_at(header.len() as u64 + round.offset, bytes));
        team.agree(&call, written.map_err(&failed))?;
    }
    team.agree(&call, file.map_or(Ok(()), |file| file.sync()).map_err(&failed))?;
    team.agree(&call, draft.map_or(Ok(()), Draft::publish).map_err(&failed))
}

/// Deleted on drop, unless it is published.
struct Draft {
    file: NamedTempFile,
    target: PathBuf,
    folder: File,
}

impl Draft {
    fn create(path: &Path, header: &[u8]) -> io::Result<Self> {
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
        let mut file = tempfile::Builder::new()
            .prefix(".procmesh-")
            .suffix(".tmp")
            .permissions(permissions)
            .tempfile_in(parent)?;
        earlier.map_or(Ok(()), |earlier| file.as_file().set_permissions(earlier))?;
        file.as_file_mut().write_all(header)?;
        Ok(Self { file, target, folder })
    }

    fn publish(self) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        self.file.persist(&self.target)?;
        self.folder.sync_all().or_else(|error| match error.kind() {
            // Some network file systems cannot sync a folder.
            io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => Ok(()),
            kind => Err(io::Error::new(
                kind,
                format!("it is in place, but its folder is not synced: {error}"),
            )),
        })
    }
}
