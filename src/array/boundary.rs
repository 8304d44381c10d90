//! Filling the ghosts beyond a wall.

use super::{DistArray, Layout};
use crate::{
    elements::Element,
    error::{Error, Result, check_index, check_limit},
    runtime::ElementType,
};
use ndarray::{ArrayViewMut, Axis, Dimension, Slice};

/// One end of an array axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    /// Before index 0.
    Low,
    /// After the last index.
    High,
}

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// Sets each ghost beyond one wall to a function of its mirror image inside: ghost -1 from cell
    /// 0, ghost -2 from cell 1, and so on. Local; a rank that has no such ghosts does nothing.
    ///
    /// Corners are filled too, from other ghosts, so call it after the halo exchange. It is an
    /// error if the axis is periodic, or shorter than its halo is wide.
    ///
    /// ```
    /// use procmesh::{DistArray, Edge, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let cells = Layout::new(&ProcessMesh::balanced(world, ["x"])?, 10, ["x"])?.with_halo(1);
    /// let mut u = DistArray::from_fn(&cells, |i| i as f64 + 0.5)?;
    /// u.exchange_halo()?;
    /// u.fill_boundary(0, Edge::Low, |inner| -inner)?; // zero at the wall
    /// u.fill_boundary(0, Edge::High, |inner| inner)?; // no flux through it
    /// assert_eq!(u.get([-1]), (world.rank() == 0).then_some(&-0.5));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "FillDomainBoundary")]
    pub fn fill_boundary(
        &mut self,
        axis: usize,
        edge: Edge,
        ghost_of: impl FnMut(T) -> T,
    ) -> Result<()> {
        let (layout, padded) = self.layout_and_padded_mut();
        layout.fill_boundary(padded, axis, edge, ghost_of)
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::fill_boundary`] on a block with its ghosts. Local.
    pub fn fill_boundary<T: Element>(
        &self,
        mut padded: ArrayViewMut<'_, T, D>,
        axis: usize,
        edge: Edge,
        mut ghost_of: impl FnMut(T) -> T,
    ) -> Result<()> {
        self.0.check_padded(ElementType::of::<T>(), padded.shape())?;
        check_index("array axis", axis, self.shape().len())?;
        if self.periodic()[axis] {
            let cure = "it is periodic, so it has no wall; an exchange fills its ghosts";
            return Err(Error::Invalid { what: "array axis", value: axis.to_string(), cure });
        }
        let (len, held) = (self.shape()[axis], &self.0.padded_region[axis]);
        check_limit("the width of a halo that mirrors its axis", self.halo_widths()[axis], len)?;

        // The high wall is the low one of the reversed axis.
        let beyond = match edge {
            Edge::Low => -held.start,
            Edge::High => {
                padded.invert_axis(Axis(axis));
                held.end - len as isize
            }
        };
        let beyond = beyond.max(0) as usize;
        let (mut ghosts, inside) = padded.split_at(Axis(axis), beyond);
        let images = inside.slice_axis(Axis(axis), Slice::from(..beyond).step_by(-1));
        ghosts.zip_mut_with(&images, |ghost, &image| *ghost = ghost_of(image));
        Ok(())
    }
}
