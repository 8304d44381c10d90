//! From one layout to another, with the axes in a new order.

use super::{
    Block, DistArray, Layout,
    movement::{fill_new, zeros},
};
use crate::{
    elements::{Element, without_ghosts},
    error::{Result, check_count, check_distinct, check_index},
    geometry::{Dims, Replica},
    runtime::{ElementType, call},
    sys::memory::RawView,
    transfer::Endpoint,
};
use bytemuck::Pod;
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension, IntoDimension};

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// The array whose axis `k` is this one's axis `axes[k]`, as with ndarray's `permuted_axes`, in
    /// `layout`. Collective over both meshes, as [`redistribute`](Self::redistribute) is.
    ///
    /// ```
    /// use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let line = ProcessMesh::balanced(world, ["p"])?;
    /// let rows_of = |shape: [usize; 2]| Layout::new(&line, shape, [Some("p"), None]);
    /// let a = DistArray::from_fn(&rows_of([6, 5])?, |(i, j)| 10 * i + j)?;
    /// assert_eq!(a.transpose([1, 0], &rows_of([5, 6])?)?.all_gather()?[[3, 4]], 43);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "permuted_axes", alias = "permute")]
    pub fn transpose(&self, axes: impl IntoDimension<Dim = D>, layout: &Layout<D>) -> Result<Self> {
        let (order, element) = (axes.into_dimension(), ElementType::of::<T>());
        let (from, to, axes) = (&*self.layout().0, &*layout.0, order.slice());
        let _span = from.mesh.span("transpose");
        let call = call!("DistArray::transpose", element, axes, from, to; [from.in_call(self.number()), None]);
        let fits = self.layout().check_transposition(axes, layout);
        let mut moved = Self::allocate_in(from.team_with(to).as_ref(), &call, layout, fits)?;
        self.transpose_into(order, &mut moved).map(|()| moved)
    }

    /// [`transpose`](Self::transpose) into `other`, without allocating. Its ghosts stay as they
    /// are. Collective over the members of both meshes.
    pub fn transpose_into(
        &self,
        axes: impl IntoDimension<Dim = D>,
        other: &mut Self,
    ) -> Result<()> {
        let (source, order) = ((self.padded(), self.number()), axes.into_dimension());
        other.writing(|to, new_block| self.layout().permute(source, order, to, Ok(new_block)))
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::transpose`] on a block. Gives each rank its block in the layout `to`, without
    /// ghosts. Collective over the members of both meshes.
    pub fn transpose<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        axes: impl IntoDimension<Dim = D>,
        to: &Self,
    ) -> Result<Array<T, D>> {
        fill_new(zeros(&to.0.local_shape), |new| {
            self.permute((block, 0), axes.into_dimension(), to, new.map(|new| Block::writing(new)))
        })
    }

    /// [`transpose`](Self::transpose) into `new_block`. Collective over both meshes.
    pub fn transpose_into<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        axes: impl IntoDimension<Dim = D>,
        to: &Self,
        mut new_block: ArrayViewMut<'_, T, D>,
    ) -> Result<()> {
        self.permute((block, 0), axes.into_dimension(), to, Ok(Block::writing(&mut new_block)))
    }

    /// A redistribution from a permuted view of the block, whose cuts are permuted alike.
    fn permute<T: Pod>(
        &self,
        (block, number): (ArrayView<'_, T, D>, u64),
        order: D,
        target: &Self,
        new_block: Result<Block>,
    ) -> Result<()> {
        let (from, to, axes, element) =
            (&*self.0, &*target.0, order.slice(), ElementType::of::<T>());
        let new_number = new_block.as_ref().ok().and_then(|block| to.in_call(block.number));
        let _span = from.mesh.span("transpose");
        let call = call!("transpose", element, axes, from, to; [from.in_call(number), new_number]);
        let permuted;
        let ends = match self.check_transposition(axes, target).and(from.margins(block.shape())) {
            Ok(margins) => {
                permuted = without_ghosts(block, margins).permuted_axes(order.clone());
                // It names no window, since peers would read a shared block in row-major order.
                let source = Endpoint::plain(RawView::reading(&permuted));
                from.check(element).and_then(|()| Ok([source, to.endpoint(&new_block?)?]))
            }
            Err(error) => Err(error),
        };
        from.transfer(from.team_with(to).as_ref(), &call, ends, |ends, check| {
            let mut have = from.distribution.clone();
            have.axes = axes.iter().map(|&axis| have.axes[axis].clone()).collect();
            vec![from.compile(from.plan(&have, &to.distribution, Replica::Own), ends, check)]
        })
    }

    fn check_transposition(&self, axes: &[usize], to: &Self) -> Result<()> {
        let shape = self.shape();
        check_count("axes in the new order", shape.len(), axes.len())?;
        axes.iter().try_for_each(|&axis| check_index("array axis", axis, shape.len()))?;
        // Naming the repeated axis allocates, so that waits until there is one.
        if !(0..shape.len()).all(|axis| axes.contains(&axis)) {
            check_distinct("array axis", axes)?;
        }
        self.0.check_target_for(&axes.iter().map(|&axis| shape[axis]).collect::<Dims>(), &to.0)
    }
}
