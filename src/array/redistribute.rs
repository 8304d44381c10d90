//! From one layout to another.

use super::{
    Block, DistArray, ErasedLayout, Layout,
    movement::{fill_new, zeros},
};
use crate::{
    elements::Element,
    error::{Error, Result, check_shape},
    geometry::Replica,
    runtime::{ElementType, Team, call},
};
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// The same array in another layout. Collective over the members of both meshes, which must be
    /// built on one communicator. Each rank reads its own replica if it has one.
    #[doc(alias = "reshard", alias = "MPI_Alltoallw")]
    pub fn redistribute(&self, layout: &Layout<D>) -> Result<Self> {
        let (from, to, element) = (&*self.layout().0, &*layout.0, ElementType::of::<T>());
        let _span = from.mesh.span("redistribute");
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
}

impl<D: Dimension> Layout<D> {
    /// Gives each rank its block, without ghosts, of the same array in the layout `to`. Collective
    /// over the members of both meshes, which must be built on one communicator.
    pub fn redistribute<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        to: &Self,
    ) -> Result<Array<T, D>> {
        fill_new(zeros(&to.0.local_shape), |new| {
            self.0.redistribute(Block::reading(&block), &to.0, new.map(|new| Block::writing(new)))
        })
    }

    /// [`redistribute`](Self::redistribute) into `new_block`. Collective over both meshes.
    pub fn redistribute_into<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        to: &Self,
        mut new_block: ArrayViewMut<'_, T, D>,
    ) -> Result<()> {
        self.0.redistribute(Block::reading(&block), &to.0, Ok(Block::writing(&mut new_block)))
    }
}

impl ErasedLayout {
    fn redistribute(&self, block: Block, to: &Self, new_block: Result<Block>) -> Result<()> {
        let (from, element) = (self, block.element);
        let arrays = [
            from.in_call(block.number),
            new_block.as_ref().ok().and_then(|block| to.in_call(block.number)),
        ];
        let _span = from.mesh.span("redistribute");
        let call = call!("redistribute", element, from, to; arrays);
        let ends = self
            .check_target(to)
            .and_then(|()| Ok([self.endpoint(&block)?, to.endpoint(&new_block?)?]));
        self.transfer(self.team_with(to).as_ref(), &call, ends, |ends, check| {
            let plan = self.plan(&self.distribution, &to.distribution, Replica::Own);
            vec![self.compile(plan, ends, check)]
        })
    }

    #[inline]
    pub(super) fn check_target(&self, to: &Self) -> Result<()> {
        self.check_target_for(&self.shape, to)
    }

    /// Whether an array of `shape` can move from our mesh into `to`.
    #[inline]
    pub(super) fn check_target_for(&self, shape: &[usize], to: &Self) -> Result<()> {
        if self.mesh.parent_digest() != to.mesh.parent_digest() {
            let cure = "build both meshes on one communicator, with from_ranks or by slicing";
            return Err(Error::Invalid {
                what: "the new layout's",
                value: format!("{:?}", to.mesh),
                cure,
            });
        }
        check_shape("the new layout", shape, &to.shape)
    }

    /// Where a redistribution to `to` is agreed, or refused.
    #[inline]
    pub(super) fn team_with(&self, to: &Self) -> Option<Team> {
        let same_ids = self.mesh.parent_digest() == to.mesh.parent_digest();
        self.mesh.team_with(if same_ids { &to.mesh } else { &self.mesh })
    }
}
