//! Sums and other reductions of a whole array, which count each element once in spite of ghosts
//! and replicas.

use super::{
    DistArray, Layout,
    pairwise::{LONG_BATCH, Run, in_lanes, pairwise, short_batch},
};
use crate::{
    comm::{Max, Min, Payload, Reduction, Sum, narrowed},
    elements::Element,
    error::{Result, check_limit},
    runtime::{Call, ElementType, call},
    sys::memory::vectorized,
};
use bytemuck::{Pod, pod_read_unaligned};
use ndarray::{ArrayView, Axis, Dimension};

/// Some dozens of partial results are on the stack at once.
const LARGEST_ELEMENT_BYTES: usize = 16 << 10;

impl<D: Dimension> Layout<D> {
    /// [`DistArray::reduce`] on the caller's own block. Collective over the mesh.
    pub fn reduce<T: Element>(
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
        let _span = layout.mesh.span("DistArray::reduce");
        let call = call!("reduce", op, element, layout; [layout.in_call(number), None]);
        let (team, what) =
            (self.mesh().member_team()?, "an element to reduce, with 16 bytes for each integer,");
        check_limit(what, size_of::<R::Wide>(), LARGEST_ELEMENT_BYTES)
            .map_err(|error| team.refuse(&call, error))?;
        self.reduce_cells(&call, self.counted_cells(&call, block)?, op)
    }

    fn reduce_cells<T: Pod, R: Reduction<T>>(
        &self,
        call: &Call,
        cells: Option<ArrayView<'_, T, D>>,
        op: R,
    ) -> Result<Option<T>> {
        let join = |a, b| op.combine_wide(a, b);
        let partial = cells.map(|cells| {
            // Wide values gain nothing from lanes, and many of them would fill the stack.
            if R::IS_COMMUTATIVE && size_of::<T>() <= 64 {
                let most_cells = if R::EXACT.is_some() { LONG_BATCH } else { short_batch::<T>() };
                pairwise([cells], most_cells, |batch| combine_batch(batch, op), join)
            } else {
                combine_in_order(cells, op)
            }
        });
        let total = if R::IS_COMMUTATIVE {
            self.join_partials(call, partial, join)?
        } else {
            self.join_partials_in_order(call, partial, join)?
        };
        total.map(narrowed::<T, R>).transpose()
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
        if size_of::<A>() > team.value_limit() || !Payload::is_aligned_for::<A>() {
            return self.join_partials_in_order(call, partial, join);
        }
        let join_into = |into: &mut [A], from: &[A]| into[0] = join(into[0], from[0]);
        let total = Payload::fold(team, call, false, partial.as_slice(), join_into)?;
        Ok(total.bytes().map(pod_read_unaligned))
    }

    /// The same in mesh order, with messages of its own.
    fn join_partials_in_order<A: Pod>(
        &self,
        call: &Call,
        partial: Option<A>,
        join: impl Fn(A, A) -> A,
    ) -> Result<Option<A>> {
        self.mesh().member_team()?.agree(call, Ok(()))?;
        Ok(self.mesh().comm()?.merge_in_rank_order(call, partial, join))
    }

    /// The cells of `block` without ghosts, or `None` if it has none or is a replica. Then the rank
    /// must agree on `call`. If the block is bad, that is done here, and fails on all members.
    pub(super) fn counted_cells<'a, T>(
        &self,
        call: &Call,
        block: ArrayView<'a, T, D>,
    ) -> Result<Option<ArrayView<'a, T, D>>> {
        let team = self.mesh().member_team()?;
        let cells = self.0.cells(block).map_err(|error| team.refuse(call, error))?;
        Ok((self.0.holds_original() && !cells.is_empty()).then_some(cells))
    }
}

#[inline]
fn combine_batch<T: Pod, R: Reduction<T>>(batch: &[Run<T, 1>], op: R) -> R::Wide {
    if let Some(total) = R::total(batch.as_flattened()) {
        return total;
    } else if !R::IS_ORDER_FREE {
        return in_lanes(batch, |[cell]| R::widen(cell), |a, b| op.combine_wide(a, b));
    }
    vectorized(
        #[inline(always)]
        || {
            let (mut total, mut taken) = (R::widen(batch[0][0][0]), 1);
            for [run] in batch {
                total = run[taken..].iter().fold(total, |a, &b| op.combine_wide(a, R::widen(b)));
                taken = 0;
            }
            total
        },
    )
}

/// Combines cells, of which there is at least one, in row-major order. It halves them down to short
/// runs, so that rounding does not build up.
fn combine_in_order<T: Pod, D: Dimension, R: Reduction<T>>(
    cells: ArrayView<'_, T, D>,
    op: R,
) -> R::Wide {
    const RUN: usize = 256;
    let join = |a, b| op.combine_wide(a, b);
    match cells.shape().iter().position(|&len| len > 1).filter(|_| cells.len() > RUN) {
        Some(axis) => {
            let middle = cells.shape()[axis] / 2;
            let (low, high) = cells.split_at(Axis(axis), middle);
            join(combine_in_order(low, op), combine_in_order(high, op))
        }
        None => cells.iter().map(|&cell| R::widen(cell)).reduce(join).expect("a cell"),
    }
}

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// Combines all elements with any reduction, and gives every member the result, or `None` for an
    /// empty array. Collective over the mesh, and an error outside it.
    ///
    /// A [`Combine`](fn@crate::Combine) takes each block in row-major order, and the blocks in mesh
    /// order. That is the array's own order if only its first axis is split, over one mesh dimension.
    ///
    /// ```
    /// # use procmesh::{Combine, DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["x"])?;
    /// let flags = DistArray::from_fn(&Layout::new(&mesh, 4, ["x"])?, |i| 1_u8 << i)?;
    /// assert_eq!(flags.reduce(Combine(|a, b| a | b))?, Some(0b1111));
    /// # Ok(()) }) }
    /// ```
    pub fn reduce(&self, op: impl Reduction<T>) -> Result<Option<T>> {
        self.layout().reduce_array(self.padded(), self.number(), op)
    }

    /// The sum of all elements, on every member. Collective over the mesh, and an error outside it.
    ///
    /// A sum of integers that does not fit their type is an error; [`fold`](Self::fold) can add
    /// into a wider one. A floating-point sum may round differently on another layout.
    pub fn sum(&self) -> Result<T>
    where
        Sum: Reduction<T>,
    {
        Ok(self.reduce(Sum)?.unwrap_or(T::zeroed()))
    }

    /// The least element, or `None` for an empty array. Any NaN gives NaN. Collective over the
    /// mesh.
    pub fn min(&self) -> Result<Option<T>>
    where
        Min: Reduction<T>,
    {
        self.reduce(Min)
    }

    /// The greatest element, or `None` for an empty array. Any NaN gives NaN. Collective over the
    /// mesh.
    pub fn max(&self) -> Result<Option<T>>
    where
        Max: Reduction<T>,
    {
        self.reduce(Max)
    }
}
