//! Parts of a block, for stencils that overlap their work with a halo exchange.

use super::Layout;
use crate::{error::Result, geometry::Region};
use ndarray::Dimension;
use std::{borrow::Borrow, ops::Range};

/// A box of cells in this rank's block. It cuts those cells, or their neighbours, out of arrays and
/// views, so that a stencil needs no index arithmetic. Every call on it is local.
///
/// ```
/// use procmesh::{DistArray, Layout, ProcessMesh};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// # let mesh = ProcessMesh::balanced(world, ["x"])?;
/// let layout = Layout::new(&mesh, 100, ["x"])?.with_halo(1);
/// let mut u = DistArray::from_fn(&layout, |i| i as f64)?;
/// let mut du = DistArray::zeros(&layout)?;
/// u.exchange_halo()?;
/// let patch = layout.patch_within([1..99])?;
/// patch.of(&mut du)?.assign(&(&patch.shifted(&u, [1])? - &patch.shifted(&u, [-1])?));
/// assert_eq!(du.sum()?, 2.0 * 98.0);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Patch<D> {
    pub(super) layout: Layout<D>,
    /// In the block's own indices.
    pub(super) region: Region,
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

    /// Its global indices on each axis.
    pub fn ranges(&self) -> Vec<Range<usize>> {
        let axes = self.region.iter().zip(&self.layout.0.region);
        axes.map(|(range, block)| block.start + range.start..block.start + range.end).collect()
    }
}
