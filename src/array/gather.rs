//! The blocks, or a region of them, to one rank.

use super::{
    Block, DistArray, ErasedLayout, Layout,
    movement::{fill_new, region, zeros},
};
use crate::{
    elements::Element,
    error::Result,
    geometry::{Distribution, Replica, volume},
    runtime::call,
    sys::memory::RawView,
    transfer::Endpoint,
};
use bytemuck::Pod;
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};
use std::{borrow::Borrow, ops::Range};

/// From this size on, shared blocks are gathered like ordinary ones. Alone, the root would wait on
/// memory for every block, where its peers can fetch theirs.
const STAGED_GATHER_BYTES: usize = 4 << 20;

impl<T: Element, D: Dimension> DistArray<T, D> {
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
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
    /// let u = DistArray::from_fn(&Layout::new(&mesh, [4, 5], ["y", "x"])?, |(i, j)| 10 * i + j)?;
    /// if let Some(row) = u.gather_region([2..3, 1..4], 0)? {
    ///     assert_eq!(row, procmesh::ndarray::array![[21, 22, 23]]);
    /// }
    /// # Ok(()) }) }
    /// ```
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
}

impl<D: Dimension> Layout<D> {
    /// Gives the process id `root` the whole array, from replica 0. Collective over the mesh.
    pub fn gather<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        root: usize,
    ) -> Result<Option<Array<T, D>>> {
        self.gather_new(Block::reading(&block), None, root)
    }

    /// [`gather`](Self::gather) into the root's `whole`. Collective over the mesh.
    pub fn gather_into<T: Element>(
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
    pub fn gather_region<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        ranges: impl IntoIterator<Item: Borrow<Range<usize>>>,
        root: usize,
    ) -> Result<Option<Array<T, D>>> {
        self.gather_new(Block::reading(&block), Some(&region(ranges)), root)
    }

    /// [`gather_region`](Self::gather_region) into the root's `part`. Collective over the mesh.
    pub fn gather_region_into<T: Element>(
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

    fn gather_new<T: Pod>(
        &self,
        block: Block,
        region: Option<&[Range<usize>]>,
        root: usize,
    ) -> Result<Option<Array<T, D>>> {
        let shape = region.map_or(Ok(self.0.shape.clone()), |region| self.0.check_region(region));
        let whole = shape.and_then(|shape| {
            (root == self.mesh().process_id()).then(|| zeros(&shape)).transpose()
        });
        fill_new(whole, |whole| {
            self.0.gather(
                block,
                region,
                whole.map(|whole| whole.as_deref_mut().map(RawView::writing)),
                root,
            )
        })
    }
}

impl ErasedLayout {
    /// Gathers `region`, or everything.
    fn gather(
        &self,
        block: Block,
        region: Option<&[Range<usize>]>,
        whole: Result<Option<RawView>>,
        root: usize,
    ) -> Result<()> {
        let (layout, element) = (self, block.element);
        let ranges = region.unwrap_or_default();
        let _span = layout.mesh.span(if region.is_some() {
            "DistArray::gather_region"
        } else {
            "DistArray::gather"
        });
        let call = match region {
            Some(_) => {
                call!("gather_region", ranges, root, element, layout; [layout.in_call(block.number), None])
            }
            None => call!("gather", root, element, layout; [layout.in_call(block.number), None]),
        };
        let ends = self.endpoint(&block).and_then(|from| {
            let shape = region.map(|region| self.check_region(region)).transpose()?;
            let is_large = volume(&self.shape).saturating_mul(element.size) >= STAGED_GATHER_BYTES;
            let from = Endpoint { window: from.window.filter(|_| !is_large), ..from };
            Ok([from, self.on_root(whole?, shape.as_ref().unwrap_or(&self.shape), root, &block)?])
        });
        self.transfer(self.mesh.team(), &call, ends, |ends, check| {
            let want = Distribution::on_one(root, &self.shape).clipped(ranges);
            vec![self.compile(self.plan(&self.distribution, &want, Replica::First), ends, check)]
        })
    }
}
