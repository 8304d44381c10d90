//! A folder of numbered steps, each with `.npy` files and a manifest. `docs/files.md` has the format.

mod folder;
mod manifest;
mod save;
mod step;
mod xdmf;

pub use step::Checkpoint;

use super::{broadcast_path, io_error, on_first, version::Version};
use crate::{
    comm::Comm,
    error::{Error, Result},
    runtime::{Call, call},
};
use folder::{find_step, list_steps};
use manifest::{MANIFEST, Manifest};
use save::Summary;
use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

/// A folder of numbered steps, each of named arrays and values. A step restarts on any layout and
/// number of ranks, and ParaView opens the folder's `index.xdmf` as a time series.
///
/// ```
/// use procmesh::{Checkpoints, DistArray, Layout, ProcessMesh, ndarray::Ix2};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path().join("run");
/// let tiles = Layout::new(&ProcessMesh::balanced(world, ["y", "x"])?, [8, 9], ["y", "x"])?;
/// let h = DistArray::from_fn(&tiles, |(i, j)| (i + j) as f64)?;
///
/// let checkpoints = Checkpoints::open(world, folder)?.keep(3);
/// checkpoints.save(100, |out| {
///     out.array("h", &h)?;
///     out.value("time", &0.25)?;
///     Ok(())
/// })?;
///
/// let last = checkpoints.latest()?.expect("one step is saved");
/// let restored: DistArray<f64, Ix2> = last.array("h", &tiles)?;
/// assert_eq!((last.step(), last.value("time")?, restored.local()), (100, 0.25, h.local()));
/// # Ok(()) }) }
/// ```
#[doc(alias = "CheckpointManager")]
pub struct Checkpoints {
    comm: Comm,
    folder: PathBuf,
    keep: Option<usize>,
    /// On rank 0, so that a save need not read every manifest again.
    summaries: RefCell<BTreeMap<u64, Summary>>,
}

impl Checkpoints {
    /// Opens a folder that all ranks see, and makes it if it is missing. Collective over `comm`.
    pub fn open(comm: &Comm, folder: impl AsRef<Path>) -> Result<Self> {
        let (_span, label, path) =
            (comm.span("Checkpoints::open", 0), comm.label(), folder.as_ref());
        let call = call!("Checkpoints::open", label, path);
        comm.agree(&call, Ok(()))?;
        let open = || {
            std::path::absolute(path).and_then(|whole| fs::create_dir_all(&whole).map(|()| whole))
        };
        let folder =
            on_first(comm, &call, || open().map_err(io_error("open or make the folder", path)))?;
        let folder = broadcast_path(comm, folder.as_deref())?;
        Ok(Self { comm: comm.clone(), folder, keep: None, summaries: RefCell::default() })
    }

    /// Has each save delete all but the `count` steps with the highest numbers, once the new one is
    /// safe. The step that was just saved always stays. Without this, nothing is deleted. Local.
    #[must_use]
    pub fn keep(self, count: usize) -> Self {
        Self { keep: Some(count), ..self }
    }

    /// The numbers of the saved steps, in rising order. Collective.
    pub fn steps(&self) -> Result<Vec<u64>> {
        let (_span, folder) = (self.comm.span("Checkpoints::steps", 0), &self.folder);
        self.list(&call!("Checkpoints::steps", folder))
    }

    /// The step with the highest number, or `None` if there is none. Collective.
    pub fn latest(&self) -> Result<Option<Checkpoint>> {
        let (_span, folder) = (self.comm.span("Checkpoints::latest", 0), &self.folder);
        let call = call!("Checkpoints::latest", folder);
        self.list(&call)?.last().map(|&step| self.open_step(&call, step)).transpose()
    }

    /// The step with this number. Collective.
    pub fn at(&self, step: u64) -> Result<Checkpoint> {
        let (_span, folder) = (self.comm.span("Checkpoints::at", 0), &self.folder);
        let call = call!("Checkpoints::at", folder, step);
        self.comm.agree(&call, Ok(()))?;
        self.open_step(&call, step)
    }

    fn list(&self, call: &Call) -> Result<Vec<u64>> {
        // Rank 0 looks only once all have come, since another may have just changed the folder.
        self.comm.agree(call, Ok(()))?;
        let list = || list_steps(&self.folder).map_err(io_error("list", &self.folder));
        let steps = on_first(&self.comm, call, list)?;
        self.comm.broadcast_vec(steps, 0)
    }

    /// All ranks judge the same manifest, so all come to the same result.
    fn open_step(&self, call: &Call, step: u64) -> Result<Checkpoint> {
        let comm = &self.comm;
        let read = || -> io::Result<_> {
            let Some(path) = find_step(&self.folder, step)? else { return Ok(None) };
            let (mut file, mut text) = (File::open(path.join(MANIFEST))?, Vec::new());
            file.read_to_end(&mut text)?;
            Ok(Some((path, Version::of(&file)?, text)))
        };
        let found =
            on_first(comm, call, || read().map_err(io_error("read a step in", &self.folder)))?
                .flatten();
        if !comm.any(found.is_some())? {
            return Err(Error::not_stored(
                &self.folder,
                "step",
                step,
                self.list(call)?.into_iter().rev(),
            ));
        }
        let (path, version, text) = found.unwrap_or_default();
        let (path, version) =
            (broadcast_path(comm, Some(&path))?, comm.broadcast_value(version, 0)?);
        let manifest = Manifest::from_text(&comm.broadcast_vec(Some(text), 0)?);
        Ok(Checkpoint {
            step,
            manifest: manifest.map_err(|fault| fault.into_error(&path))?,
            path,
            version,
        })
    }
}

impl fmt::Debug for Checkpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoints in {:?}", self.folder)
    }
}
