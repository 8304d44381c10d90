//! Named arrays and values that are written together, all or nothing.

use super::{
    element::{Dtype, NpyElement, Scalar, shape_in_file},
    handle::Handle,
    io_error, on_first,
    write::Writer,
};
use crate::{
    array::{DistArray, ErasedLayout, Layout},
    comm::Comm,
    encoding::{Tree, bytes_of_tree, to_tree},
    error::{Error, Result, WithCauses},
    geometry::{digest, list},
    runtime::{Call, ElementType, call, profile},
};
use ndarray::{ArrayView, ArrayViewD, Dimension};
use serde::{Deserialize, Serialize};
use std::{
    borrow::Borrow,
    collections::BTreeSet,
    fmt,
    fs::File,
    hash::{Hash, Hasher},
    io::Write,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
};

/// Syncing many files together is far quicker than one at a time, but each holds a descriptor.
const MOST_UNSYNCED_FILES: usize = 100;

/// What the closure of [`Checkpoints::save`](crate::Checkpoints::save) or `write_hdf5` writes to.
///
/// Arrays and values each have names of their own. A name is any text without control characters.
pub struct Output<'a> {
    comm: &'a Comm,
    /// What errors call the folder or the file.
    path: &'a Path,
    container: &'a mut dyn Container,
    grid: Option<Grid>,
    array_names: BTreeSet<String>,
    value_names: BTreeSet<String>,
    unsynced: Vec<File>,
    /// A failure that has left the draft unsound, so that no caller can set it aside.
    failure: Option<Error>,
}

/// Where an array's cells lie in space, for viewers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Grid {
    pub origin: Vec<f64>,
    pub spacing: Vec<f64>,
}

/// An array that is about to be written.
pub(super) struct NewArray<'a> {
    pub name: &'a str,
    pub dtype: Dtype,
    /// With the element's own axes.
    pub shape: Vec<usize>,
    /// How many of the axes are the array's.
    pub axes: usize,
    pub grid: Option<&'a Grid>,
}

/// A draft of a folder or a file. Each rank has one.
pub(super) trait Container {
    /// Whether ranks outside an array's mesh take part in making room for it.
    fn needs_all_ranks(&self) -> bool;

    /// Gives the file and the offset for an array's cells. Collective over `comm`.
    fn make_room(&mut self, comm: &Comm, call: &Call, array: &NewArray) -> Result<(PathBuf, u64)>;

    /// Only on rank 0.
    fn add_value(&mut self, name: &str, value: Tree) -> Result<()>;
}

impl<'a> Output<'a> {
    /// Has `fill` write to `container`, and syncs all cells. Collective.
    pub(super) fn fill(
        comm: &'a Comm,
        call: &Call,
        path: &'a Path,
        container: &'a mut dyn Container,
        fill: impl FnOnce(&mut Output) -> anyhow::Result<()>,
    ) -> Result<()> {
        let (grid, array_names, value_names, unsynced) = Default::default();
        let mut out =
            Self { comm, path, container, grid, array_names, value_names, unsynced, failure: None };
        let filled = panic::catch_unwind(AssertUnwindSafe(|| profile::outside(|| fill(&mut out))));
        out.sync();

        // A rank whose closure has failed meets the others in calls of theirs, which then fail too.
        // Where a call is over fewer ranks, the job ends instead, so this one says why it is here.
        let failure = match &filled {
            Ok(Err(error)) => Some(WithCauses(error).to_string()),
            _ => None,
        };
        let arguments: &[(_, &dyn fmt::Debug)] = &[("error", &failure)];
        let end = Call { arguments, ..call!("end of closure") };
        while let Err(error) = comm.agree(&end, Ok(())) {
            let Error::Mismatch { .. } = error else { return Err(error) };
        }
        let filled = filled.unwrap_or_else(|payload| comm.team().refuse_and_resume(call, payload));
        // One of our own errors keeps its type, unless the caller has added to it.
        let as_ours =
            |error: anyhow::Error| match error.chain().next().is_some_and(|e| e.is::<Error>()) {
                true => error.downcast().unwrap_or_else(Error::Closure),
                false => Error::Closure(error),
            };
        comm.agree(call, filled.map_err(as_ours).and(out.failure.map_or(Ok(()), Err)))
    }

    /// Writes an array, from replica 0. Its mesh may be any that lies within the communicator.
    ///
    /// In a checkpoint this is collective over the mesh, and other ranks need not call. In an HDF5
    /// file it is collective over the communicator.
    pub fn array<T: NpyElement, D: Dimension>(
        &mut self,
        name: &str,
        array: &DistArray<T, D>,
    ) -> Result<()> {
        self.write(name, &array.layout().0, array.padded().into_dyn(), array.number())
    }

    /// [`array`](Self::array) from the caller's own block.
    pub fn block<T: NpyElement, D: Dimension>(
        &mut self,
        name: &str,
        layout: &Layout<D>,
        block: ArrayView<'_, T, D>,
    ) -> Result<()> {
        self.write(name, &layout.0, block.into_dyn(), 0)
    }

    /// Stores a serde value, which all ranks pass alike. Collective over the communicator.
    ///
    /// In a checkpoint, a number that is named `time` is the step's time in a viewer.
    pub fn value<V: Serialize + ?Sized>(&mut self, name: &str, value: &V) -> Result<()> {
        let _span = self.comm.span("Output::value", 0);
        let tree = check_new_name(name, &self.value_names).and_then(|()| to_tree(value));
        let value = Compared::of(tree.as_ref().unwrap_or(&Tree::Nil));
        let call = call!("Output::value", name, value);
        let tree = self.comm.agree(&call, tree)?;
        on_first(self.comm, &call, || self.container.add_value(name, tree))?;
        self.value_names.insert(name.into());
        Ok(())
    }

    /// Says where the arrays that follow lie in space, if they have that many axes: the position of
    /// cell 0, and the distance between cells, for each array axis. Collective over the communicator.
    pub fn grid(
        &mut self,
        origin: impl IntoIterator<Item: Borrow<f64>>,
        spacing: impl IntoIterator<Item: Borrow<f64>>,
    ) -> Result<()> {
        let (origin, spacing) = (list(origin), list(spacing));
        let grid = format!("with origin {origin:?} and spacing {spacing:?}");
        let is_valid = origin.len() == spacing.len()
            && origin.iter().chain(&spacing).all(|value| value.is_finite())
            && !spacing.contains(&0.0);
        let cure = "give each array axis a finite origin, and a finite spacing that is not zero";
        let check =
            is_valid.ok_or_else(|| Error::Invalid { what: "the grid", value: grid.clone(), cure });
        self.comm.agree(&call!("Output::grid", grid), check)?;
        self.grid = Some(Grid { origin, spacing });
        Ok(())
    }

    fn write<T: NpyElement>(
        &mut self,
        name: &str,
        layout: &ErasedLayout,
        block: ArrayViewD<T>,
        number: u64,
    ) -> Result<()> {
        let (_span, element) = (layout.mesh.span("Output::array"), ElementType::of::<T>());
        let call = call!("Output::array", name, element, layout; [layout.in_call(number), None]);
        let writer = check_new_name(name, &self.array_names)
            .and_then(|()| Writer::new(layout, block, self.path));
        let (comm, mut writer) = match (self.check_within_comm(layout), layout.mesh.team()) {
            (check, _) if self.container.needs_all_ranks() => {
                (self.comm.clone(), self.comm.agree(&call, check.and(writer))?)
            }
            // The ranks that it lacks will not come, so there is nobody to agree with.
            (Err(error), _) => return Err(error),
            (Ok(()), None) => return writer.map(drop),
            (Ok(()), Some(team)) => {
                let writer = team.agree(&call, writer)?;
                (layout.mesh.comm()?, writer)
            }
        };
        let (axes, shape) = (layout.shape.len(), shape_in_file::<T>(&layout.shape));
        let grid = self.grid.as_ref().filter(|grid| grid.origin.len() == axes);
        let array = NewArray { name, dtype: T::Scalar::DTYPE, shape, axes, grid };
        let (draft, offset) = self.container.make_room(&comm, &call, &array)?;
        self.array_names.insert(name.into());
        if layout.mesh.is_member() {
            let cure = "writing it has failed; return that error from the closure";
            let unfinished = Error::Invalid { what: "the array", value: format!("{name:?}"), cure };
            let earlier = self.failure.replace(unfinished);
            let file = writer.open(&call, &draft, offset)?;
            writer.write(&call, file.as_ref().map(Handle::without_mpi).as_ref(), offset)?;
            self.unsynced.extend(file);
            self.failure = earlier;
        }
        if self.unsynced.len() == MOST_UNSYNCED_FILES {
            self.sync();
        }
        Ok(())
    }

    fn check_within_comm(&self, layout: &ErasedLayout) -> Result<()> {
        let (ours, world_ranks) = (self.comm.team(), layout.mesh.parent().group().world_ranks());
        let is_ours = |&id: &usize| ours.members().binary_search(&world_ranks[id]).is_ok();
        if layout.mesh.parent().team().id() == ours.id() || layout.mesh.ids().iter().all(is_ours) {
            return Ok(());
        }
        let cure =
            "it has ranks that the output's communicator lacks; write on one that has them all";
        Err(Error::Invalid { what: "the array's", value: format!("{:?}", layout.mesh), cure })
    }

    fn sync(&mut self) {
        for file in self.unsynced.drain(..) {
            if self.failure.is_none() {
                self.failure = file.sync_all().map_err(io_error("write", self.path)).err();
            }
        }
    }
}

fn check_new_name(name: &str, taken: &BTreeSet<String>) -> Result<()> {
    // XML has no way to write these.
    let is_unwritable =
        |letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}');
    if name.is_empty() || name.contains(is_unwritable) {
        let cure = "use some text without control characters";
        return Err(Error::Invalid { what: "the name", value: format!("{name:?}"), cure });
    } else if taken.contains(name) {
        return Err(Error::Repeated { what: "the name", value: format!("{name:?}") });
    }
    Ok(())
}

/// A value as ranks compare it.
struct Compared {
    start: String,
    digest: u64,
}

impl Compared {
    fn of(tree: &Tree) -> Self {
        /// It leaves out the order of items, in which each rank's `HashMap` or `HashSet` differs.
        fn digest_of(tree: &Tree) -> u64 {
            match tree {
                Tree::Array(items) => {
                    digest(&items.iter().map(digest_of).fold(1, u64::wrapping_add))
                }
                Tree::Map(entries) => {
                    let of_entry =
                        |(key, value): &(Tree, Tree)| digest(&(digest_of(key), digest_of(value)));
                    entries.iter().map(of_entry).fold(2, u64::wrapping_add)
                }
                Tree::F64(value) => digest(&value.to_bits()),
                other => digest(&bytes_of_tree(other)),
            }
        }
        // Writing stops once this is full.
        let mut start = [b' '; 80];
        let _ = write!(&mut start[..], "{tree}");
        Self { start: String::from_utf8_lossy(&start).trim_end().into(), digest: digest_of(tree) }
    }
}

impl Hash for Compared {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl fmt::Debug for Compared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.start)
    }
}
