//! One rank's array to the blocks.

use super::{
    Block, DistArray, ErasedLayout, Layout,
    movement::{fill_new, zeros},
};
use crate::{
    elements::Element,
    error::Result,
    geometry::{Distribution, Replica},
    runtime::{ElementType, call},
    sys::memory::RawView,
};
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// Spreads the root's `whole` over the mesh. Collective over the mesh.
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
    /// let whole = (world.rank() == 0).then(|| procmesh::ndarray::Array2::<f64>::eye(6));
    /// let tiles = Layout::new(&mesh, [6, 6], ["y", "x"])?;
    /// let u = DistArray::scatter(&tiles, whole.as_ref().map(|whole| whole.view()), 0)?;
    /// assert_eq!(u.sum()?, 6.0);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "distribute_tensor", alias = "shard_tensor")]
    pub fn scatter(
        layout: &Layout<D>,
        whole: Option<ArrayView<'_, T, D>>,
        root: usize,
    ) -> Result<Self> {
        let (of, element) = (&*layout.0, ElementType::of::<T>());
        let _span = of.mesh.span("DistArray::scatter");
        let mut array = Self::allocate_in(
            layout.mesh().team(),
            &call!("DistArray::scatter", root, element, of),
            layout,
            Ok(()),
        )?;
        array.scatter_from(whole, root).map(|()| array)
    }

    /// Overwrites the array with the root's `whole`, without allocating. Ghosts stay as they are.
    /// Collective over the mesh.
    pub fn scatter_from(&mut self, whole: Option<ArrayView<'_, T, D>>, root: usize) -> Result<()> {
        self.writing(|layout, block| {
            layout.0.scatter(whole.as_deref().map(RawView::reading), Ok(block), block.element, root)
        })
    }
}

impl<D: Dimension> Layout<D> {
    /// Gives each rank its block, without ghosts, of the root's `whole`. Collective over the mesh.
    pub fn scatter<T: Element>(
        &self,
        whole: Option<ArrayView<'_, T, D>>,
        root: usize,
    ) -> Result<Array<T, D>> {
        let whole = whole.as_deref().map(RawView::reading);
        fill_new(zeros(&self.0.local_shape), |block| {
            self.0.scatter(
                whole,
                block.map(|block| Block::writing(block)),
                ElementType::of::<T>(),
                root,
            )
        })
    }

    /// [`scatter`](Self::scatter) into `block`. Collective over the mesh.
    pub fn scatter_into<T: Element>(
        &self,
        whole: Option<ArrayView<'_, T, D>>,
        mut block: ArrayViewMut<'_, T, D>,
        root: usize,
    ) -> Result<()> {
        self.0.scatter(
            whole.as_deref().map(RawView::reading),
            Ok(Block::writing(&mut block)),
            ElementType::of::<T>(),
            root,
        )
    }
}

impl ErasedLayout {
    fn scatter(
        &self,
        whole: Option<RawView>,
        block: Result<Block>,
        element: ElementType,
        root: usize,
    ) -> Result<()> {
        let layout = self;
        let _span = layout.mesh.span("DistArray::scatter");
        let call = call!("scatter", root, element, layout; [None, block.as_ref().ok().and_then(|block| layout.in_call(block.number))]);
        let ends = block.and_then(|block| {
            Ok([self.on_root(whole, &self.shape, root, &block)?, self.endpoint(&block)?])
        });
        self.transfer(self.mesh.team(), &call, ends, |ends, check| {
            let have = Distribution::on_one(root, &self.shape);
            vec![self.compile(self.plan(&have, &self.distribution, Replica::First), ends, check)]
        })
    }
}
