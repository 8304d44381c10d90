//! Moving a distributed array.

use super::{DistArray, Layout, typed::region};
use crate::{
    error::Result,
    runtime::{Element, call},
    sys::memory::RawView,
};
use bytemuck::Pod;
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};
use std::{borrow::Borrow, ops::Range};

impl<T: Pod, D: Dimension> DistArray<T, D> {
    /// Gives the process id `root` the whole array, from replica 0. Collective over the mesh.
    pub fn gather(&self, root: usize) -> Result<Option<Array<T, D>>> {
        self.reading(|block| self.layout().gather_new(block, None, root))
    }

    /// [`gather`](Self::gather) into the root's `whole`, without allocating. Collective over the
    /// mesh.
    pub fn gather_into(
        &self,
        mut whole: Option<ArrayViewMut<'_, T, D>>,
        root: usize,
    ) -> Result<()> {
        self.reading(|block| {
            self.layout().0.gather(
                block,
                None,
                Ok(whole.as_deref_mut().map(RawView::writing)),
                root,
            )
        })
    }

    /// Gives the root the cells within one range of global indices for each axis, such as one plane
    /// of a field: `[7..8, 0..ny, 0..nx]`. Collective over the mesh.
    pub fn gather_region(
        &self,
        ranges: impl IntoIterator<Item: Borrow<Range<usize>>>,
        root: usize,
    ) -> Result<Option<Array<T, D>>> {
        self.reading(|block| self.layout().gather_new(block, Some(&region(ranges)), root))
    }

    /// [`gather_region`](Self::gather_region) into the root's `part`, without allocating.
    /// Collective over the mesh.
    pub fn gather_region_into(
        &self,
        ranges: impl IntoIterator<Item: Borrow<Range<usize>>>,
        mut part: Option<ArrayViewMut<'_, T, D>>,
        root: usize,
    ) -> Result<()> {
        self.reading(|block| {
            self.layout().0.gather(
                block,
                Some(&region(ranges)),
                Ok(part.as_deref_mut().map(RawView::writing)),
                root,
            )
        })
    }

    /// Hands the root one bounded slab after another, for an array larger than its memory; see
    /// [`Layout::gather_slabs`]. Collective over the mesh.
    pub fn gather_slabs(
        &self,
        most_bytes: usize,
        root: usize,
        visit: impl FnMut(&[Range<usize>], ArrayView<'_, T, D>) -> anyhow::Result<()>,
    ) -> Result<()> {
        self.reading(|block| self.layout().visit_slabs(block, most_bytes, root, visit))
    }

    /// Overwrites the array with the root's `whole`, without allocating. Ghosts stay as they are.
    /// Collective over the mesh.
    pub fn scatter_from(&mut self, whole: Option<ArrayView<'_, T, D>>, root: usize) -> Result<()> {
        self.writing(|layout, block| {
            layout.0.scatter(whole.as_deref().map(RawView::reading), Ok(block), block.element, root)
        })
    }

    /// Gives every member the whole array, from replica 0. Collective over the mesh, and an error
    /// outside it.
    #[doc(alias = "full_tensor")]
    pub fn all_gather(&self) -> Result<Array<T, D>> {
        self.reading(|block| self.layout().all_gather_new(block))
    }

    /// [`all_gather`](Self::all_gather) into `whole`, without allocating. Collective over the mesh.
    pub fn all_gather_into(&self, mut whole: ArrayViewMut<'_, T, D>) -> Result<()> {
        self.reading(|block| self.layout().0.all_gather(block, Ok(RawView::writing(&mut whole))))
    }

    /// The same array in another layout. Collective over the members of both meshes, which must be
    /// built on one communicator. Each rank reads its own replica if it has one.
    #[doc(alias = "reshard", alias = "MPI_Alltoallw")]
    pub fn redistribute(&self, layout: &Layout<D>) -> Result<Self> {
        let (from, to, element) = (&*self.layout().0, &*layout.0, Element::of::<T>());
        let call = call!("DistArray::redistribute", element, from, to; [from.in_call(self.number()), None]);
        let mut moved =
            Self::allocate_in(from.team_with(to).as_ref(), &call, layout, from.check_target(to))?;
        self.redistribute_into(&mut moved).map(|()| moved)
    }

    /// [`redistribute`](Self::redistribute) into `other`, without allocating. Its ghosts stay as
    /// they are. Collective over the members of both meshes.
    pub fn redistribute_into(&self, other: &mut Self) -> Result<()> {
        self.reading(|block| {
            other.writing(|to, new_block| self.layout().0.redistribute(block, &to.0, Ok(new_block)))
        })
    }

    /// Fills the ghosts from the blocks that own those cells. Ghosts beyond an edge that is not
    /// periodic stay as they are. Collective over the mesh.
    ///
    /// The first exchange with a layout and element type checks with all members. Later ones
    /// allocate nothing and wait only for neighbours, so a disagreement then ends the job with a
    /// message.
    #[doc(alias = "DMGlobalToLocal", alias = "update_ghosts")]
    pub fn exchange_halo(&mut self) -> Result<()> {
        self.writing(|layout, block| layout.0.exchange_halo(block, None))
    }

    /// [`exchange_halo`](Self::exchange_halo), with `work` running on this rank's block while ghosts
    /// travel between nodes. Collective over the mesh.
    ///
    /// `work` may make collective calls, also this one on another array. All neighbours must
    /// make those inside `work` too. A panic in it ends the job.
    ///
    /// ```
    /// use procmesh::{DistArray, Layout, ProcessMesh, Sum};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mesh = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
    /// let mut u = DistArray::from_fn(&Layout::new(&mesh, 100, ["x"])?.with_halo(1), |i| i as f64)?;
    /// let total = u.exchange_halo_while(|block| world.all_reduce(block.sum(), Sum))??;
    /// assert_eq!(total, 4950.0);
    /// # Ok(()) }) }
    /// ```
    ///
    /// The ghosts are out of reach meanwhile:
    ///
    /// ```compile_fail,E0502
    /// fn peek(u: &mut procmesh::DistArray<f64, procmesh::ndarray::Ix1>) {
    ///     u.exchange_halo_while(|_| u.padded()[0]);
    /// }
    /// ```
    pub fn exchange_halo_while<R>(
        &mut self,
        work: impl FnOnce(ArrayView<'_, T, D>) -> R,
    ) -> Result<R> {
        self.overlap(work)
    }
}
