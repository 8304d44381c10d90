//! Layouts that line up with another, for staggered fields and for coarser or finer grids.

use super::{Layout, Split, split::distribute};
use crate::{
    error::{Error, Result, check_count},
    geometry::list,
};
use ndarray::{Dimension, IntoDimension};
use std::{borrow::Borrow, mem};

impl<D: Dimension> Layout<D> {
    /// The same cuts on another shape, so that an index has the same owner in both. Local.
    ///
    /// The last block of an axis takes the difference, and blocks past the new end become empty.
    /// Like [`coarsened`](Self::coarsened) and [`refined`](Self::refined), it keeps the halo, the
    /// periodicity and the kind of storage.
    ///
    /// ```
    /// use procmesh::{Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let cells = Layout::new(&ProcessMesh::balanced(world, ["x"])?, 64, ["x"])?;
    /// let faces = cells.resized(65)?;
    /// assert_eq!(faces.owner(16), cells.owner(16));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "DMStag", alias = "surroundingNodes")]
    pub fn resized(&self, shape: impl IntoDimension<Dim = D>) -> Result<Self> {
        let shape = shape.into_dimension();
        check_count("array axes", self.shape().len(), shape.ndim())?;
        self.with_cuts(shape.slice(), |axis, cut| cut.min(shape[axis]))
    }

    /// A grid that is coarser by one factor for each axis, with lengths rounded up. Coarse cell `i`
    /// lives with fine cell `factor * i`. Local.
    ///
    /// ```
    /// use procmesh::{Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let fine = Layout::new(&ProcessMesh::balanced(world, ["y", "x"])?, [9, 20], ["y", "x"])?;
    /// let coarse = fine.coarsened([2, 2])?;
    /// assert_eq!(coarse.shape(), [5, 10]);
    /// assert_eq!(coarse.owner([2, 7]), fine.owner([4, 14]));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "DMCoarsen")]
    pub fn coarsened(&self, factors: impl IntoIterator<Item: Borrow<usize>>) -> Result<Self> {
        self.scaled(&list(factors), usize::div_ceil)
    }

    /// A grid that is finer by one factor for each axis. Fine cell `i` lives with coarse cell
    /// `i / factor`. Local.
    #[doc(alias = "DMRefine")]
    pub fn refined(&self, factors: impl IntoIterator<Item: Borrow<usize>>) -> Result<Self> {
        self.scaled(&list(factors), usize::saturating_mul)
    }

    fn scaled(&self, factors: &[usize], scale: fn(usize, usize) -> usize) -> Result<Self> {
        check_count("factors (one for each array axis)", self.shape().len(), factors.len())?;
        if factors.contains(&0) {
            let (value, cure) = (format!("{factors:?}"), "each must be at least 1");
            return Err(Error::Invalid { what: "the factors", value, cure });
        }
        let shape = self.shape().iter().zip(factors).map(|(&len, &factor)| scale(len, factor));
        self.with_cuts(&shape.collect::<Vec<_>>(), |axis, cut| scale(cut, factors[axis]))
    }

    /// This layout on `shape`, with each cut between two blocks where `moved` puts it.
    fn with_cuts(&self, shape: &[usize], moved: impl Fn(usize, usize) -> usize) -> Result<Self> {
        let resize = |(axis, split): (usize, Split)| {
            let (cuts, mut start) = (&self.0.distribution.axes[axis], 0);
            let inner = (1..cuts.parts).map(|block| moved(axis, cuts.range(block).start));
            let ends = inner.chain([shape[axis]]);
            split.with_sizes(ends.map(|end| end - mem::replace(&mut start, end)))
        };
        let splits: Vec<Split> = self.splits().into_iter().enumerate().map(resize).collect();
        let distribution = distribute(self.mesh(), shape, &splits)?;
        Ok(Self::from_parts(self.mesh(), distribution, self.0.halo.clone(), self.0.is_shared))
    }
}
