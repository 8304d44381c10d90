//! A layout's operations on the caller's own arrays.

use super::{
    Block, Layout,
    typed::{fill_new, region, zeros},
};
use crate::{error::Result, runtime::Element, sys::memory::RawView};
use bytemuck::Pod;
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};
use std::{borrow::Borrow, ops::Range};

impl<D: Dimension> Layout<D> {
    /// Gives the process id `root` the whole array, from replica 0. Collective over the mesh.
    pub fn gather<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        root: usize,
    ) -> Result<Option<Array<T, D>>> {
        self.gather_new(Block::reading(&block), None, root)
    }

    /// [`gather`](Self::gather) into the root's `whole`. Collective over the mesh.
    pub fn gather_into<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        mut whole: Option<ArrayViewMut<'_, T, D>>,
        root: usize,
    ) -> Result<()> {
        self.0.gather(
            Block::reading(&block),
            None,
            Ok(whole.as_deref_mut().map(RawView::writing)),
            root,
        )
    }

    /// Gives the root the cells within one range of global indices for each axis. Collective over
    /// the mesh.
    pub fn gather_region<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        ranges: impl IntoIterator<Item: Borrow<Range<usize>>>,
        root: usize,
    ) -> Result<Option<Array<T, D>>> {
        self.gather_new(Block::reading(&block), Some(&region(ranges)), root)
    }

    /// [`gather_region`](Self::gather_region) into the root's `part`. Collective over the mesh.
    pub fn gather_region_into<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        ranges: impl IntoIterator<Item: Borrow<Range<usize>>>,
        mut part: Option<ArrayViewMut<'_, T, D>>,
        root: usize,
    ) -> Result<()> {
        self.0.gather(
            Block::reading(&block),
            Some(&region(ranges)),
            Ok(part.as_deref_mut().map(RawView::writing)),
            root,
        )
    }

    /// Hands the root's `visit` the whole array as slabs of at most `most_bytes` (but at least one
    /// element), in row-major order, each with its global ranges. Collective over the mesh.
    ///
    /// `visit` must make no collective call. If it fails, every rank gets the error.
    pub fn gather_slabs<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        most_bytes: usize,
        root: usize,
        visit: impl FnMut(&[Range<usize>], ArrayView<'_, T, D>) -> anyhow::Result<()>,
    ) -> Result<()> {
        self.visit_slabs(Block::reading(&block), most_bytes, root, visit)
    }

    /// Gives each rank its block, without ghosts, of the root's `whole`. Collective over the mesh.
    pub fn scatter<T: Pod>(
        &self,
        whole: Option<ArrayView<'_, T, D>>,
        root: usize,
    ) -> Result<Array<T, D>> {
        let whole = whole.as_deref().map(RawView::reading);
        fill_new(zeros(&self.0.local_shape), |block| {
            self.0.scatter(
                whole,
                block.map(|block| Block::writing(block)),
                Element::of::<T>(),
                root,
            )
        })
    }

    /// [`scatter`](Self::scatter) into `block`. Collective over the mesh.
    pub fn scatter_into<T: Pod>(
        &self,
        whole: Option<ArrayView<'_, T, D>>,
        mut block: ArrayViewMut<'_, T, D>,
        root: usize,
    ) -> Result<()> {
        self.0.scatter(
            whole.as_deref().map(RawView::reading),
            Ok(Block::writing(&mut block)),
            Element::of::<T>(),
            root,
        )
    }

    /// Gives every member the whole array, from replica 0. Collective over the mesh, and an error
    /// outside it.
    pub fn all_gather<T: Pod>(&self, block: ArrayView<'_, T, D>) -> Result<Array<T, D>> {
        self.all_gather_new(Block::reading(&block))
    }

    /// [`all_gather`](Self::all_gather) into `whole`. Collective over the mesh.
    pub fn all_gather_into<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        mut whole: ArrayViewMut<'_, T, D>,
    ) -> Result<()> {
        self.0.all_gather(Block::reading(&block), Ok(RawView::writing(&mut whole)))
    }

    /// Gives each rank its block, without ghosts, of the same array in the layout `to`. Collective
    /// over the members of both meshes, which must be built on one communicator.
    pub fn redistribute<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        to: &Self,
    ) -> Result<Array<T, D>> {
        fill_new(zeros(&to.0.local_shape), |new| {
            self.0.redistribute(Block::reading(&block), &to.0, new.map(|new| Block::writing(new)))
        })
    }

    /// [`redistribute`](Self::redistribute) into `new_block`. Collective over both meshes.
    pub fn redistribute_into<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        to: &Self,
        mut new_block: ArrayViewMut<'_, T, D>,
    ) -> Result<()> {
        self.0.redistribute(Block::reading(&block), &to.0, Ok(Block::writing(&mut new_block)))
    }

    /// [`DistArray::exchange_halo`](crate::DistArray::exchange_halo) on a block with its ghosts.
    /// Collective over the mesh.
    pub fn exchange_halo<T: Pod>(&self, mut padded: ArrayViewMut<'_, T, D>) -> Result<()> {
        self.0.exchange_halo(Block::writing(&mut padded), None)
    }

    /// [`DistArray::exchange_halo_while`](crate::DistArray::exchange_halo_while) on a block with
    /// its ghosts. Collective over the mesh.
    pub fn exchange_halo_while<T: Pod, R>(
        &self,
        padded: ArrayViewMut<'_, T, D>,
        work: impl FnOnce(ArrayView<'_, T, D>) -> R,
    ) -> Result<R> {
        self.overlap(padded, None, 0, work)
    }
}
