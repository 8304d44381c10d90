//! Parts of a block, for stencils that overlap their work with a halo exchange.

use super::Layout;
use crate::{
    error::{Error, Result, check_count},
    geometry::{Offsets, Region},
};
use ndarray::{ArrayBase, Axis, Dimension, RawData, Slice};
use std::{borrow::Borrow, ops::Range};

/// A box of cells in this rank's block. It cuts views of the block, with or without ghosts, so that
/// a stencil needs no index arithmetic. Every call on it is local.
///
/// ```
/// use procmesh::{DistArray, Layout, Patch, ProcessMesh, ndarray::{ArrayView1, ArrayViewMut1, Ix1}};
///
/// fn slope(patch: &Patch<Ix1>, u: ArrayView1<f64>, out: ArrayViewMut1<f64>) -> procmesh::Result<()> {
///     patch.of(out)?.assign(&(&patch.shifted(u, [1])? - &patch.shifted(u, [-1])?));
///     Ok(())
/// }
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// # let mesh = ProcessMesh::balanced(world, ["x"])?;
/// let layout = Layout::new(&mesh, 100, ["x"])?.with_halo(1);
/// let mut u = DistArray::from_fn(&layout, |i| i as f64)?;
/// let mut du = DistArray::zeros(&layout)?;
/// u.exchange_halo_while(|block| slope(&layout.interior(), block, du.local_mut()))??;
/// for patch in layout.rim() {
///     slope(&patch, u.padded(), du.local_mut())?;
/// }
/// assert_eq!(du.max()?, Some(2.0));
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Patch<D> {
    layout: Layout<D>,
    /// In the block's own indices.
    region: Region,
}

impl<D: Dimension> Layout<D> {
    /// All cells of this rank's block. Local.
    pub fn patch(&self) -> Patch<D> {
        Patch {
            layout: self.clone(),
            region: self.0.local_shape.iter().map(|&len| 0..len).collect(),
        }
    }

    /// The cells of this rank's block that lie within one range of global indices for each axis,
    /// such as a boundary or a source. There may be none. Local.
    pub fn patch_within(
        &self,
        ranges: impl IntoIterator<Item: Borrow<Range<usize>>>,
    ) -> Result<Patch<D>> {
        let ranges = super::movement::region(ranges);
        self.0.check_region(&ranges)?;
        let local =
            |at: usize, block: &Range<usize>| at.clamp(block.start, block.end) - block.start;
        let region = ranges
            .iter()
            .zip(&self.0.region)
            .map(|(range, block)| local(range.start, block)..local(range.end, block));
        Ok(Patch { layout: self.clone(), region: region.collect() })
    }

    /// The cells of this rank's block that are at least the halo's width from its edges, so that
    /// their stencil needs no ghosts. There may be none. Local.
    pub fn interior(&self) -> Patch<D> {
        let inner = |(&len, &width): (&usize, &usize)| {
            width.min(len)..len.saturating_sub(width).max(width.min(len))
        };
        Patch {
            layout: self.clone(),
            region: self.0.local_shape.iter().zip(&self.0.widths).map(inner).collect(),
        }
    }

    /// The cells of this rank's block outside its [`interior`](Self::interior), each in one patch.
    /// Local.
    pub fn rim(&self) -> impl Iterator<Item = Patch<D>> + use<D> {
        let (all, interior) = (self.patch(), self.interior().region);
        let sides = (0..2 * interior.len()).map(move |side| {
            let (mut patch, axis) = (all.clone(), side / 2);
            patch.region[..axis].clone_from_slice(&interior[..axis]);
            patch.region[axis] = if side % 2 == 0 {
                0..interior[axis].start
            } else {
                interior[axis].end..all.region[axis].end
            };
            patch
        });
        sides.filter(|patch| !patch.is_empty())
    }
}

impl<D: Dimension> Patch<D> {
    /// Whether it has no cells.
    pub fn is_empty(&self) -> bool {
        self.region.iter().any(Range::is_empty)
    }

    /// Its cells in a view of the block, which may have ghosts or not.
    pub fn of<S: RawData>(&self, block: ArrayBase<S, D>) -> Result<ArrayBase<S, D>> {
        self.shifted(block, self.region.iter().map(|_| 0))
    }

    /// The cells at one offset per axis from its own. It is an error if they leave the view.
    pub fn shifted<S: RawData>(
        &self,
        mut block: ArrayBase<S, D>,
        offsets: impl IntoIterator<Item: Borrow<isize>>,
    ) -> Result<ArrayBase<S, D>> {
        let offsets: Offsets = offsets.into_iter().map(|offset| *offset.borrow()).collect();
        check_count("offsets (one for each array axis)", self.region.len(), offsets.len())?;
        let margins = self.layout.0.margins(block.shape())?;
        for (axis, range) in self.region.iter().enumerate() {
            let start =
                (range.start + margins.get(axis).unwrap_or(&0)).checked_add_signed(offsets[axis]);
            let start = if self.is_empty() {
                Some(0)
            } else {
                start.filter(|start| start + range.len() <= block.shape()[axis])
            };
            let start = start.ok_or_else(|| Error::Invalid {
                what: "the offsets",
                value: format!("{offsets:?}, with a halo of {:?},", self.layout.0.widths),
                cure: "they leave the view; give the layout a halo that wide, and pass the padded block",
            })?;
            block.slice_axis_inplace(Axis(axis), Slice::from(start..start + range.len()));
        }
        Ok(block)
    }
}
