//! Reading one step.

use super::manifest::{MANIFEST, Manifest, file_name};
use crate::{
    array::{DistArray, Layout},
    encoding::from_tree,
    error::{Error, Result},
    files::{Dataset, NpyElement, version::Version},
    runtime::call,
};
use ndarray::Dimension;
use serde::de::DeserializeOwned;
use std::{
    fmt,
    path::{Path, PathBuf},
};

/// One saved step, from [`Checkpoints::latest`](crate::Checkpoints::latest) or
/// [`at`](crate::Checkpoints::at).
///
/// Its arrays and values belong to one save. If the step is saved again or deleted meanwhile,
/// reading an array is an error.
pub struct Checkpoint {
    pub(super) step: u64,
    pub(super) path: PathBuf,
    pub(super) manifest: Manifest,
    pub(super) version: Version,
}

impl Checkpoint {
    /// The step's number. Local.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The step's folder. Local.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads an array into any layout of its shape. Collective over the layout's mesh.
    pub fn array<T: NpyElement, D: Dimension>(
        &self,
        name: &str,
        layout: &Layout<D>,
    ) -> Result<DistArray<T, D>> {
        match (self.dataset(name), layout.mesh().team()) {
            (Ok(dataset), _) => DistArray::read(layout, dataset),
            (Err(error), Some(team)) => Err(team.refuse(&call!("Checkpoint::array", name), error)),
            (Err(error), None) => Err(error),
        }
    }

    /// An array as a [`Dataset`], to read a part of it, to cast it, or to read into an array or a view
    /// that you have. Local.
    pub fn dataset(&self, name: &str) -> Result<Dataset> {
        self.shape(name)?;
        let mut dataset = Dataset::npy(self.path.join(file_name(name)?));
        dataset.manifest = Some((self.path.join(MANIFEST), self.version));
        Ok(dataset)
    }

    /// The shape that an array had, to make a layout with. Local.
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        let array = self.manifest.arrays.get(name);
        let array = array
            .ok_or_else(|| Error::not_stored(&self.path, "array", name, self.array_names()))?;
        Ok(&array.shape[..array.axes])
    }

    /// A value, exactly as it was saved. Local.
    pub fn value<V: DeserializeOwned>(&self, name: &str) -> Result<V> {
        let value = self.manifest.values.get(name);
        let value = value
            .ok_or_else(|| Error::not_stored(&self.path, "value", name, self.value_names()))?;
        from_tree(value).map_err(|error| Error::BadCheckpoint {
            path: self.path.clone(),
            reason: format!("for its value {name:?}, {error}; ask for the type that was saved"),
        })
    }

    /// The names of the arrays, sorted. Local.
    pub fn array_names(&self) -> impl Iterator<Item = &str> {
        self.manifest.arrays.keys().map(String::as_str)
    }

    /// The names of the values, sorted. Local.
    pub fn value_names(&self) -> impl Iterator<Item = &str> {
        self.manifest.values.keys().map(String::as_str)
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (arrays, values) =
            (Vec::from_iter(self.array_names()), Vec::from_iter(self.value_names()));
        write!(
            f,
            "Checkpoint {:?}, with the arrays {arrays:?} and the values {values:?}",
            self.path
        )
    }
}
