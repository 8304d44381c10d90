//! Sums and other reductions of a whole array, which count each element once in spite of ghosts
//! and replicas.

use super::{
    DistArray, Layout,
    pairwise::{Run, in_lanes, pairwise},
};
use crate::{
    comm::{Max, Min, Payload, Reduction, Sum},
    elements::without_ghosts,
    error::Result,
    runtime::{Call, ElementType, call},
    sys::memory::vectorized,
};
use bytemuck::{Pod, pod_read_unaligned};
use ndarray::{ArrayView, Dimension};

impl<D: Dimension> Layout<D> {
    /// Combines all elements with [`Sum`], [`Min`] or another reduction, and gives every member the
    /// result, or `None` for an empty array. Collective over the mesh, and an error outside it.
    pub fn reduce<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        op: impl Reduction<T>,
    ) -> Result<Option<T>> {
        self.reduce_array(block, 0, op)
    }

    fn reduce_array<T: Pod, R: Reduction<T>>(
        &self,
        block: ArrayView<'_, T, D>,
        number: u64,
        op: R,
    ) -> Result<Option<T>> {
        let (layout, element) = (&*self.0, ElementType::of::<T>());
        let call = call!("reduce", op, element, layout; [layout.in_call(number), None]);
        let cells = self.counted_cells(&call, block)?;
        let Some(exact) = R::EXACT else {
            let partial = cells.map(|cells| pairwise([cells], combine_batch::<T, R>, R::combine));
            return self.join_partials(&call, partial, R::combine);
        };
        let join = |a, b| exact.arithmetic.apply(a, b);
        let partial =
            cells.map(|cells| pairwise([cells], |batch| exact.total(batch.as_flattened()), join));
        self.join_partials(&call, partial, join)?.map(exact.narrow).transpose()
    }

    /// Agrees on `call`, and joins the partial results of the members that have one.
    #[inline]
    pub(super) fn join_partials<A: Pod>(
        &self,
        call: &Call,
        partial: Option<A>,
        join: impl Fn(A, A) -> A,
    ) -> Result<Option<A>> {
        let team = self.mesh().member_team()?;
        if size_of::<A>() > team.context().value_limit() {
            team.agree(call, Ok(()))?;
            return Ok(self.mesh().comm()?.merge_in_rank_order(call, partial, join));
        }
        let join_into = |into: &mut [A], from: &[A]| into[0] = join(into[0], from[0]);
        let total = Payload::fold(team, call, false, partial.as_slice(), join_into)?;
        Ok(total.bytes().map(pod_read_unaligned))
    }

    /// The cells of `block` without ghosts, or `None` if it has none or is a replica. Then the rank
    /// must agree on `call`. If the block is bad, that is done here, and fails on all members.
    pub(super) fn counted_cells<'a, T>(
        &self,
        call: &Call,
        block: ArrayView<'a, T, D>,
    ) -> Result<Option<ArrayView<'a, T, D>>> {
        let team = self.mesh().member_team()?;
        let cells = self.cells(block).map_err(|error| team.refuse(call, error))?;
        Ok((self.holds_original() && !cells.is_empty()).then_some(cells))
    }

    /// The cells of this rank's block, which may come with its ghosts.
    #[inline]
    pub(super) fn cells<'a, T>(&self, block: ArrayView<'a, T, D>) -> Result<ArrayView<'a, T, D>> {
        self.0.check(ElementType::of::<T>())?;
        let margins = self.0.margins(block.shape())?;
        Ok(without_ghosts(block, margins))
    }

    /// Whether this rank is a member, and in replica 0.
    pub(super) fn holds_original(&self) -> bool {
        let (mesh, blocks) = (self.mesh(), &self.0.distribution);
        let is_first = || blocks.place(mesh.process_id()).is_some_and(|place| place.replica == 0);
        mesh.is_member() && (blocks.replicas() == 1 || is_first())
    }
}

#[inline]
fn combine_batch<T: Pod, R: Reduction<T>>(batch: &[Run<T, 1>]) -> T {
    if !R::IS_ORDER_FREE {
        return in_lanes(batch, |[cell]| cell, R::combine);
    }
    vectorized(
        #[inline(always)]
        || {
            let (mut total, mut taken) = (batch[0][0][0], 1);
            for [run] in batch {
                total = run[taken..].iter().fold(total, |a, &b| R::combine(a, b));
                taken = 0;
            }
            total
        },
    )
}

impl<T: Pod, D: Dimension> DistArray<T, D> {
    /// The sum of all elements, on every member. Collective over the mesh, and an error outside it.
    ///
    /// A sum of integers that does not fit their type is an error; [`fold`](Self::fold) can add
    /// into a wider one. A floating-point sum may round differently on another layout.
    pub fn sum(&self) -> Result<T>
    where
        Sum: Reduction<T>,
    {
        Ok(self.layout().reduce_array(self.padded(), self.number(), Sum)?.unwrap_or(T::zeroed()))
    }

    /// The least element, or `None` for an empty array. Any NaN gives NaN. Collective over the
    /// mesh.
    pub fn min(&self) -> Result<Option<T>>
    where
        Min: Reduction<T>,
    {
        self.layout().reduce_array(self.padded(), self.number(), Min)
    }

    /// The greatest element, or `None` for an empty array. Any NaN gives NaN. Collective over the
    /// mesh.
    pub fn max(&self) -> Result<Option<T>>
    where
        Max: Reduction<T>,
    {
        self.layout().reduce_array(self.padded(), self.number(), Max)
    }
}
