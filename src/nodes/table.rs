//! One read-only copy of an array for each node.

use super::Nodes;
use crate::{
    elements::Element,
    error::{Error, Result},
    runtime::{ElementType, call},
    sys::mpi::Storage,
};
use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension};
use std::{fmt, marker::PhantomData};

/// A read-only array of which each node holds one copy; see [`Nodes::share`].
///
/// Dropping it blocks nobody. It must be dropped before MPI is finalized, and its views cannot
/// outlive it:
///
/// ```compile_fail,E0597
/// # procmesh::run(|world| {
/// let view = {
///     let values = procmesh::ndarray::array![1, 2];
///     let table = procmesh::Nodes::new(world)?.share(Some(values.view()), 0)?;
///     table.view()
/// };
/// println!("{view}");
/// # Ok(()) });
/// ```
pub struct SharedTable<T, D> {
    storage: Storage,
    shape: D,
    element: PhantomData<T>,
}

impl<T: Element, D: Dimension> SharedTable<T, D> {
    /// The values. Local.
    pub fn view(&self) -> ArrayView<'_, T, D> {
        ArrayView::from_shape(self.shape.clone(), self.storage.values())
            .expect("the storage fills the shape")
    }

    /// Whether the ranks of this node read one copy. If shared memory is short, each has its own.
    /// Local.
    pub fn is_shared(&self) -> bool {
        self.storage.window().is_some()
    }
}

impl<T: Pod + fmt::Debug, D: Dimension> fmt::Debug for SharedTable<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl Nodes {
    /// Gives every rank the root's array, in one copy per node. Collective over the parent.
    ///
    /// Ranks share a copy where `MPI_Comm_split_type` says that they can, whatever their names.
    ///
    /// ```
    /// use procmesh::{Nodes, ndarray::Array2};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let values = (world.rank() == 0).then(|| Array2::<f64>::eye(100));
    /// let table = Nodes::new(world)?.share(values.as_ref().map(|values| values.view()), 0)?;
    /// assert_eq!(table.view()[[7, 7]], 1.0);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Win_allocate_shared", alias = "Allocate_shared")]
    pub fn share<T: Element, D: Dimension>(
        &self,
        values: Option<ArrayView<'_, T, D>>,
        root: usize,
    ) -> Result<SharedTable<T, D>> {
        let parent = self.parent();
        let (comm, element, axes) = (parent.label(), ElementType::of::<T>(), D::NDIM);
        let _span = parent
            .span("Nodes::share", values.as_ref().map_or(0, |values| values.len() * element.size));
        let call = call!("Nodes::share", comm, root, element, axes);
        let checks = element.check_sized();
        let values = parent.agree(&call, checks.and_then(|()| parent.own_if_root(values, root)))?;
        let shape = parent.broadcast_shape(values.as_ref().map(ArrayView::raw_dim), root);
        let too_large =
            || Error::OutOfMemory { bytes: shape.size() as u128 * element.size as u128 };
        let bytes = shape.size().checked_mul(element.size).ok_or_else(too_large)?;

        // The root fills its own node's copy, and the first rank that of any other.
        let (me, root_in_world) = (parent.context().me(), parent.group().world_ranks()[root]);
        let on_node = parent.team().members_on_node();
        let owner = if on_node.contains(&root_in_world) { root_in_world } else { on_node[0] };
        let block =
            parent.team().shared_block(&call, if me == owner { bytes } else { 0 }, align_of::<T>());
        let is_filler = block.is_none() || me == owner;
        let storage = Storage::new(block, bytes, align_of::<T>());
        let mut storage = parent.agree(&call, storage)?;

        if let Some(values) = values {
            ArrayViewMut::from_shape(shape.clone(), storage.values_mut())
                .expect("the storage fills the shape")
                .assign(&values);
        }
        if let Some(fillers) =
            parent.split_optional(is_filler.then_some(0), usize::from(parent.rank() != root))?
        {
            fillers.unchecked().broadcast(storage.values_mut(), 0);
        }
        let storage = match storage {
            Storage::Shared(block) => {
                Storage::Shared(block.publish(owner, bytes, || parent.team().node_barrier(&call)))
            }
            private => private,
        };
        Ok(SharedTable { storage, shape, element: PhantomData })
    }
}
