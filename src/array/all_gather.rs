//! The blocks to every member.

use super::{
    Block, DistArray, ErasedLayout, Layout,
    movement::{fill_new, zeros},
};
use crate::{
    elements::Element,
    error::{Result, check_shape},
    geometry::{Dims, Distribution, Replica, doubling_plans},
    runtime::call,
    sys::memory::RawView,
    transfer::{Check, Endpoint},
};
use bytemuck::Pod;
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

impl<T: Element, D: Dimension> DistArray<T, D> {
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
}

impl<D: Dimension> Layout<D> {
    /// Gives every member the whole array, from replica 0. Collective over the mesh, and an error
    /// outside it.
    pub fn all_gather<T: Element>(&self, block: ArrayView<'_, T, D>) -> Result<Array<T, D>> {
        self.all_gather_new(Block::reading(&block))
    }

    /// [`all_gather`](Self::all_gather) into `whole`. Collective over the mesh.
    pub fn all_gather_into<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        mut whole: ArrayViewMut<'_, T, D>,
    ) -> Result<()> {
        self.0.all_gather(Block::reading(&block), Ok(RawView::writing(&mut whole)))
    }

    fn all_gather_new<T: Pod>(&self, block: Block) -> Result<Array<T, D>> {
        self.mesh().member_team()?;
        fill_new(zeros(self.shape()), |whole| {
            self.0.all_gather(block, whole.map(|whole| RawView::writing(whole)))
        })
    }
}

impl ErasedLayout {
    fn all_gather(&self, block: Block, whole: Result<RawView>) -> Result<()> {
        let (layout, element, team) = (self, block.element, self.mesh.member_team()?);
        let _span = layout.mesh.span("DistArray::all_gather");
        let call = call!("all_gather", element, layout; [layout.in_call(block.number), None]);
        let ends = whole.and_then(|whole| {
            check_shape("the array to gather into", &self.shape, whole.shape())?;
            Ok([self.endpoint(&block)?, Endpoint::plain(whole)])
        });
        self.transfer(Some(team), &call, ends, |ends @ [from, to], check| {
            let plan_to = |want| self.plan(&self.distribution, want, Replica::First);
            let everywhere = Distribution::replicated((*self.mesh).clone(), &self.shape);
            if team.is_on_node() || self.mesh.size() <= 3 {
                return vec![self.compile(plan_to(&everywhere), ends, check)];
            }
            let start: Dims = self.region.iter().map(|range| range.start).collect();
            let in_whole = [from, Endpoint { origin: &start, ..to }];
            let own_block = self.compile(plan_to(&self.distribution), in_whole, check);
            let doubling = doubling_plans(&self.distribution, self.mesh.process_id()).into_iter();
            let later = doubling.map(|plan| self.compile(plan, [to, to], Check::Done));
            [own_block].into_iter().chain(later).collect()
        })
    }
}
