//! Naming an array in a file, or a part of one.

use super::version::Version;
use crate::{
    error::{Error, Result, check_count, check_index, check_range},
    geometry::{Region, list},
};
use std::{
    borrow::Borrow,
    fmt,
    ops::Range,
    path::{Path, PathBuf},
};

/// An array in a file, or a part of one, for [`DistArray::read`](crate::DistArray::read).
///
/// It is a plain value: the file is opened, and any bad index reported, by the call that reads it.
///
/// ```
/// use procmesh::{Dataset, DistArray, Layout, ProcessMesh};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("series.npy");
/// let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
/// let series = Layout::new(&mesh, [5, 8, 9], [None, Some("y"), Some("x")])?;
/// DistArray::from_fn(&series, |(t, i, j)| (100 * t + 10 * i + j) as i16)?.write_npy(&path)?;
///
/// let window = Dataset::npy(&path).index(0, 3).region([4..6, 1..9]);
/// let tiles = Layout::new(&mesh, [2, 8], ["y", "x"])?;
/// assert_eq!(DistArray::<f64, _>::read(&tiles, window)?.min()?, Some(341.0));
/// # Ok(()) }) }
/// ```
#[derive(Clone, Hash)]
#[must_use]
pub struct Dataset {
    pub(super) path: PathBuf,
    pub(super) format: Format,
    cuts: Vec<Cut>,
    pub(super) may_lose: bool,
    pub(super) unpacks: bool,
    /// For an array of a checkpoint: its manifest, which must still be this version.
    pub(super) manifest: Option<(PathBuf, Version)>,
}

#[derive(Clone, Hash)]
pub(super) enum Format {
    Npy,
    /// With the dataset's name.
    #[cfg(feature = "hdf5")]
    Hdf5(String),
}

#[derive(Clone, Hash)]
enum Cut {
    Index { axis: usize, index: usize },
    Region(Vec<Range<usize>>),
}

impl Dataset {
    /// The array in a `.npy` file.
    pub fn npy(path: impl AsRef<Path>) -> Self {
        let (path, format, cuts) = (path.as_ref().into(), Format::Npy, Vec::new());
        Self { path, format, cuts, may_lose: false, unpacks: true, manifest: None }
    }

    /// A dataset of an HDF5 file, or a variable of a NetCDF-4 file. Its name may have groups, as in
    /// `"ocean/salt"`. It needs the cargo feature `hdf5`.
    ///
    /// A variable with `scale_factor` or `add_offset` is unpacked into floats, and its `_FillValue`
    /// and `missing_value` become NaN. Any other is read as it is stored.
    #[cfg(feature = "hdf5")]
    #[doc(alias = "netcdf")]
    pub fn hdf5(path: impl AsRef<Path>, name: impl AsRef<str>) -> Self {
        Self { format: Format::Hdf5(name.as_ref().into()), ..Self::npy(path) }
    }

    /// Gives the stored numbers of a variable with `scale_factor` or `add_offset`.
    #[cfg(feature = "hdf5")]
    pub fn packed(self) -> Self {
        Self { unpacks: false, ..self }
    }

    /// Takes one index of an axis, and drops that axis. Both count within what is left of the array.
    pub fn index(mut self, axis: usize, index: usize) -> Self {
        self.cuts.push(Cut::Index { axis, index });
        self
    }

    /// Takes a range of each axis that is left. It may leave out the axes of an element `[T; N]`.
    pub fn region(mut self, ranges: impl IntoIterator<Item: Borrow<Range<usize>>>) -> Self {
        self.cuts.push(Cut::Region(list(ranges)));
        self
    }

    /// Allows a conversion that can lose something, such as from `f64` to `f32`. It follows Rust's
    /// `as`, and a real type takes the real part of a complex number.
    pub fn cast(self) -> Self {
        Self { may_lose: true, ..self }
    }

    /// The part that is asked for, of an array of this shape whose last `element_axes` may be one
    /// element's.
    pub(super) fn select(&self, shape: &[usize], element_axes: usize) -> Result<Selection> {
        self.apply_cuts(shape, element_axes).map_err(|error| match error {
            Error::OutOfBounds { what, value, len } => Error::OutOfBounds {
                what,
                value: format!("{value}, in {self:?} of shape {shape:?},"),
                len,
            },
            other => other,
        })
    }

    fn apply_cuts(&self, shape: &[usize], element_axes: usize) -> Result<Selection> {
        let mut region: Region = shape.iter().map(|&len| 0..len).collect();
        let mut axes = Vec::from_iter(0..shape.len());
        for cut in &self.cuts {
            match cut {
                &Cut::Index { axis, index } => {
                    check_index("the dataset's axis", axis, axes.len())?;
                    let axis = axes.remove(axis);
                    check_index("the dataset's index", index, region[axis].len())?;
                    region[axis] = within(&region[axis], &(index..index + 1));
                }
                Cut::Region(ranges) => {
                    if ranges.len() + element_axes != axes.len() {
                        let what = "ranges (one for each axis that is left of the dataset)";
                        check_count(what, axes.len(), ranges.len())?;
                    }
                    for (range, &axis) in ranges.iter().zip(&axes) {
                        check_range("the dataset's range", range, region[axis].len())?;
                        region[axis] = within(&region[axis], range);
                    }
                }
            }
        }
        Ok(Selection { region, axes })
    }
}

/// A range that counts from the start of another.
fn within(outer: &Range<usize>, inner: &Range<usize>) -> Range<usize> {
    outer.start + inner.start..outer.start + inner.end
}

/// A box of a stored array.
pub(super) struct Selection {
    /// On each axis of the file.
    region: Region,
    /// The axes that no index has dropped.
    axes: Vec<usize>,
}

impl Selection {
    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|&axis| self.region[axis].len()).collect()
    }

    /// The file's axis for one of ours, and where we begin on it.
    pub fn axis_in_file(&self, axis: usize) -> (usize, usize) {
        (self.axes[axis], self.region[self.axes[axis]].start)
    }

    /// A part of this box as a region of the file. Axes past the end of `part` are whole.
    pub fn in_file(&self, part: &[Range<usize>]) -> Region {
        let mut region = self.region.clone();
        for (range, &axis) in part.iter().zip(&self.axes) {
            region[axis] = within(&region[axis], range);
        }
        region
    }
}

/// As it was written in the program.
impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.format {
            Format::Npy => write!(f, "{:?}", self.path)?,
            #[cfg(feature = "hdf5")]
            Format::Hdf5(name) => write!(f, "{name:?} in {:?}", self.path)?,
        }
        for cut in &self.cuts {
            match cut {
                Cut::Index { axis, index } => write!(f, ".index({axis}, {index})")?,
                Cut::Region(ranges) => write!(f, ".region({ranges:?})")?,
            }
        }
        f.write_str(if self.may_lose { ".cast()" } else { "" })?;
        f.write_str(if self.unpacks { "" } else { ".packed()" })
    }
}
