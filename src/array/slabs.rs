//! The whole array through one rank, a bounded slab at a time.

use super::{Block, DistArray, Layout, layout::dimension};
use crate::{
    elements::Element,
    error::{Error, Result},
    geometry::{Distribution, Slabs, shape_of, volume},
    runtime::{call, profile},
    sys::memory::{RawView, zeroed_vec},
    transfer::Endpoint,
};
use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension};
use std::ops::Range;

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// Hands the root one bounded slab after another, for an array larger than its memory; see
    /// [`Layout::gather_slabs`]. Collective over the mesh.
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
    /// let u = DistArray::from_fn(&Layout::new(&mesh, [4, 5], ["y", "x"])?, |(i, j)| 10 * i + j)?;
    /// u.gather_slabs(80, 0, |ranges, slab| {
    ///     assert_eq!((slab.nrows(), slab[[0, 0]]), (2, 10 * ranges[0].start));
    ///     Ok(())
    /// })?;
    /// # Ok(()) }) }
    /// ```
    pub fn gather_slabs(
        &self,
        most_bytes: usize,
        root: usize,
        visit: impl FnMut(&[Range<usize>], ArrayView<'_, T, D>) -> anyhow::Result<()>,
    ) -> Result<()> {
        self.reading(|block| self.layout().visit_slabs(block, most_bytes, root, visit))
    }
}

impl<D: Dimension> Layout<D> {
    /// Hands the root's `visit` the whole array as slabs of at most `most_bytes` (but at least one
    /// element), in row-major order, each with its global ranges. Collective over the mesh.
    ///
    /// `visit` must make no collective call. If it fails, every rank gets the error. If it panics, the
    /// other ranks get an error, and the panic goes on.
    pub fn gather_slabs<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        most_bytes: usize,
        root: usize,
        visit: impl FnMut(&[Range<usize>], ArrayView<'_, T, D>) -> anyhow::Result<()>,
    ) -> Result<()> {
        self.visit_slabs(Block::reading(&block), most_bytes, root, visit)
    }

    fn visit_slabs<T: Pod>(
        &self,
        block: Block,
        most_bytes: usize,
        root: usize,
        mut visit: impl FnMut(&[Range<usize>], ArrayView<'_, T, D>) -> anyhow::Result<()>,
    ) -> Result<()> {
        let (layout, element, is_root) =
            (&*self.0, block.element, root == self.mesh().process_id());
        let _span = layout.mesh.span("gather_slabs");
        let call = call!("gather_slabs", most_bytes, root, element, layout; [layout.in_call(block.number), None]);
        let slabs = Slabs::new(self.shape(), most_bytes / element.size.max(1));
        let ready = layout.endpoint(&block).and_then(|from| {
            layout.check_root(root)?;
            Ok((from, zeroed_vec::<T>(if is_root { volume(slabs.largest()) } else { 0 })?))
        });
        let Some(team) = self.mesh().team() else { return ready.map(drop) };
        let (from, mut buffer) = team.agree(&call, ready)?;
        profile::add_bytes(if is_root { 0 } else { volume(&layout.local_shape) * element.size });
        for region in slabs.iter() {
            let shape = dimension::<D>(&shape_of(&region));
            let mut slab = ArrayViewMut::from_shape(shape, &mut buffer).ok().filter(|_| is_root);
            let to = slab.as_deref_mut().map_or(RawView::nothing(element.size), RawView::writing);
            let want = Distribution::on_one(root, self.shape()).clipped(&region);
            layout.move_once(&call, &layout.distribution, &want, &from, &Endpoint::plain(to))?;
            let visiting = || slab.map_or(Ok(()), |slab| visit(&region, slab.view()));
            let visited = team.refusing_on_panic(&call, || profile::outside(visiting));
            team.agree(&call, visited.map_err(Error::Closure))?;
        }
        Ok(())
    }
}
