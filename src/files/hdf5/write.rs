//! Writing named arrays and values into one HDF5 file.

use super::with_number;
use crate::{
    comm::Comm,
    encoding::{Tree, json},
    error::{Error, Result},
    files::{
        broadcast_path,
        draft::{Draft, check_size_limit},
        io_error, on_first,
        output::{Container, NewArray, Output},
    },
    geometry::volume,
    runtime::{Call, call},
};
use hdf5_metno::{
    File, H5Type, Location, OpenMode,
    dataset::{AllocTime, FillTime},
    types::VarLenUnicode,
};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// More than the library adds to the file for one name.
const STRUCTURE_BYTES: u64 = 80 << 10;

/// Writes what `fill` gives as one HDF5 file, all or nothing, on a file system that all ranks see.
/// Collective over `comm`. It needs the cargo feature `hdf5`, but no HDF5 that was built for MPI.
///
/// An array becomes a contiguous dataset, and a `/` in its name makes a group. A number, a string
/// or a list of numbers becomes an attribute of the file, and any other value one with its JSON text.
/// A value `"tas/units"` that follows the array `"tas"` becomes that array's attribute.
///
/// ```
/// use procmesh::{Dataset, DistArray, Layout, ProcessMesh, write_hdf5};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// # let scratch = tempfile::tempdir()?;
/// # let path = scratch.path().join("out.h5");
/// let tiles = Layout::new(&ProcessMesh::balanced(world, ["y", "x"])?, [8, 9], ["y", "x"])?;
/// let tas = DistArray::from_fn(&tiles, |(i, _)| 280.0 + i as f32)?;
/// write_hdf5(world, &path, |out| {
///     out.array("tas", &tas)?;
///     out.value("tas/units", "K")?;
///     Ok(())
/// })?;
/// assert_eq!(DistArray::<f64, _>::read(&tiles, Dataset::hdf5(&path, "tas"))?.max()?, Some(287.0));
/// # Ok(()) }) }
/// ```
pub fn write_hdf5(
    comm: &Comm,
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut Output) -> anyhow::Result<()>,
) -> Result<()> {
    let (_span, label, path) = (comm.span("write_hdf5", 0), comm.label(), path.as_ref());
    let (call, failed) = (call!("write_hdf5", label, path), io_error("write", path));
    comm.agree(&call, Ok(()))?;
    let draft = on_first(comm, &call, || Draft::create(path).map_err(&failed))?;
    let draft_path = broadcast_path(comm, draft.as_ref().map(|draft| draft.file.path()))?;
    let mut file = NewFile { draft: draft_path, path, is_created: false };
    Output::fill(comm, &call, path, &mut file, fill)?;
    let publish = |draft: Draft| {
        // Even a file that holds nothing is an HDF5 file.
        if !file.is_created {
            file.change("/", 0, |_| Ok(()))?;
        }
        draft.publish().map_err(failed)
    };
    comm.agree(&call, draft.map_or(Ok(()), publish))
}

struct NewFile<'a> {
    draft: PathBuf,
    /// What errors call it.
    path: &'a Path,
    /// Whether the library has made the draft an HDF5 file; only rank 0 knows. That waits for the first
    /// change, since each opening takes as long as writing 300 KB.
    is_created: bool,
}

impl NewFile<'_> {
    /// The library has the file open only while no rank writes cells. Its lock on the file would
    /// block theirs on NFS, and its cache would not know of their bytes.
    fn change<R>(
        &mut self,
        name: &str,
        more_bytes: u64,
        work: impl FnOnce(&File) -> hdf5_metno::Result<R>,
    ) -> Result<R> {
        let has_room =
            |facts: fs::Metadata| check_size_limit(facts.len() + STRUCTURE_BYTES + more_bytes);
        fs::metadata(&self.draft).and_then(has_room).map_err(io_error("write", self.path))?;
        let mode = if self.is_created { OpenMode::ReadWrite } else { OpenMode::Create };
        // The format of HDF5 1.8 is the oldest in which an attribute may be of any size.
        let opened =
            File::with_options().with_fapl(|access| access.libver_v18()).open_as(&self.draft, mode);
        let changed = opened.and_then(|file| {
            self.is_created = true;
            let result = work(&file)?;
            file.close().map(|()| result)
        });
        changed.map_err(|error| Error::Hdf5 {
            action: "write",
            path: self.path.into(),
            reason: format!("for {name:?}, {error}"),
        })
    }
}

impl Container for NewFile<'_> {
    fn needs_all_ranks(&self) -> bool {
        true
    }

    fn make_room(&mut self, comm: &Comm, call: &Call, array: &NewArray) -> Result<(PathBuf, u64)> {
        let &NewArray { name, dtype, ref shape, grid, .. } = array;
        let create = |file: &File| {
            let is_dataset = |(slash, _)| file.dataset(&name[..slash]).is_ok();
            if name.split('/').any(|part| part == ".") || name.match_indices('/').any(is_dataset) {
                return Err("its path leads through a dataset or a dot; use another name".into());
            }
            // The room is set aside at once, and the library writes nothing into it.
            let builder = file.new_dataset_builder().no_chunk().alloc_time(Some(AllocTime::Early));
            let builder = with_number!(dtype, N => builder.fill_time(FillTime::Never).empty::<N>());
            let dataset = builder.shape(&shape[..]).create(name)?;
            if let Some(grid) = grid {
                add_list(&dataset, "origin", &grid.origin)?;
                add_list(&dataset, "spacing", &grid.spacing)?;
            }
            dataset
                .offset()
                .or(shape.contains(&0).then_some(0))
                .ok_or("it was given no room".into())
        };
        let offset = on_first(comm, call, || {
            self.change(name, (volume(shape) * dtype.size) as u64, create)
        })?;
        Ok((self.draft.clone(), comm.broadcast_value(offset.unwrap_or(0), 0)?))
    }

    fn add_value(&mut self, name: &str, value: Tree) -> Result<()> {
        let text = value.as_str().map(String::from).or_else(|| json::to_text(&value));
        self.change(name, text.as_ref().map_or(0, String::len) as u64, |file| {
            let owner =
                name.rsplit_once('/').and_then(|(path, own)| Some((object_at(file, path)?, own)));
            let (file, name): (&Location, _) =
                owner.as_ref().map_or((file, name), |(object, own)| (object, own));
            let items = value.as_array().map_or(&[][..], Vec::as_slice);
            let as_float =
                |item: &Tree| item.as_f64().filter(|_| !matches!(item, Tree::Integer(_)));
            if let Some(list) = all_as(items, Tree::as_i64) {
                return add_list(file, name, &list);
            } else if let Some(list) = all_as(items, Tree::as_u64) {
                return add_list(file, name, &list);
            } else if let Some(list) = all_as(items, as_float) {
                return add_list(file, name, &list);
            }
            match &value {
                &Tree::Boolean(value) => add_scalar(file, name, u8::from(value)),
                &Tree::F32(value) => add_scalar(file, name, value),
                &Tree::F64(value) => add_scalar(file, name, value),
                Tree::Integer(value) => match value.as_i64() {
                    Some(value) => add_scalar(file, name, value),
                    None => add_scalar(file, name, value.as_u64().expect("an integer of 64 bits")),
                },
                _ => {
                    let text = text
                        .ok_or("JSON cannot hold the value; give its numbers names of their own")?;
                    add_scalar(
                        file,
                        name,
                        text.parse::<VarLenUnicode>().map_err(|error| error.to_string())?,
                    )
                }
            }
        })
    }
}

/// The dataset or the group with this name, if there is one.
fn object_at(file: &File, path: &str) -> Option<Location> {
    let dataset = file.dataset(path).map(|dataset| Location::clone(&dataset));
    dataset.or_else(|_| file.group(path).map(|group| Location::clone(&group))).ok()
}

/// The items as numbers of one type, if there are some and all are such.
fn all_as<T>(items: &[Tree], number: impl Fn(&Tree) -> Option<T>) -> Option<Vec<T>> {
    items.iter().map(number).collect::<Option<_>>().filter(|_| !items.is_empty())
}

fn add_scalar<T: H5Type>(to: &Location, name: &str, value: T) -> hdf5_metno::Result<()> {
    to.new_attr::<T>().create(name)?.write_scalar(&value)
}

fn add_list<T: H5Type>(to: &Location, name: &str, values: &[T]) -> hdf5_metno::Result<()> {
    to.new_attr::<T>().shape(values.len()).create(name)?.write_raw(values)
}
