//! Sums and other reductions of a whole array, which count each element once in spite of ghosts
//! and replicas.

use super::{DistArray, Layout};
use crate::{
    comm::{Max, Min, Payload, Reduction, Sum},
    elements::without_ghosts,
    error::Result,
    runtime::{Call, Element, call},
    sys::mpi::vectorized,
};
use bytemuck::{Pod, pod_read_unaligned};
use ndarray::{ArrayView, Axis, Dimension};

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
        let (layout, element) = (&*self.0, Element::of::<T>());
        let call = call!("reduce", op, element, layout; [layout.in_call(number), None]);
        let cells = self.counted_cells(&call, block)?;
        let Some(exact) = R::EXACT else {
            return self.reduce_cells(&call, cells, combine_run::<T, R>, R::combine);
        };
        let join = |a, b| exact.arithmetic.apply(a, b);
        let total = self.reduce_cells(&call, cells, |run| exact.total(run), join)?;
        total.map(exact.narrow).transpose()
    }

    /// Turns each run of cells into a partial result with `of_run`, and joins those of all ranks.
    fn reduce_cells<T: Pod, A: Pod>(
        &self,
        call: &Call,
        cells: Option<ArrayView<'_, T, D>>,
        of_run: impl Fn(&[T]) -> A + Copy,
        join: impl Fn(A, A) -> A + Copy,
    ) -> Result<Option<A>> {
        let partial = cells.map(|cells| pairwise(cells, of_run, join));
        let join_into = |into: &mut [A], from: &[A]| into[0] = join(into[0], from[0]);
        let total =
            Payload::fold(self.mesh().member_team()?, call, false, partial.as_slice(), join_into)?;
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
        let margins = self.0.check(Element::of::<T>()).and_then(|()| self.0.margins(block.shape()));
        let margins = margins.map_err(|error| team.refuse(call, error))?;
        let cells = without_ghosts(block, margins);
        let blocks = &self.0.distribution;
        let is_original = blocks.replicas() == 1
            || blocks.place(self.mesh().process_id()).is_some_and(|place| place.replica == 0);
        Ok((is_original && !cells.is_empty()).then_some(cells))
    }
}

/// Halves the cells down to short runs, so that rounding grows only with the logarithm of their
/// number. There is at least one.
fn pairwise<T: Pod, D: Dimension, A>(
    mut cells: ArrayView<'_, T, D>,
    of_run: impl Fn(&[T]) -> A + Copy,
    join: impl Fn(A, A) -> A + Copy,
) -> A {
    const LEAF_BYTES: usize = 16 << 10;
    let (shape, strides) = (cells.shape(), cells.strides());
    let long_axes = || (0..shape.len()).filter(|&axis| shape[axis] > 1);
    let stride = |&axis: &usize| strides[axis].unsigned_abs();
    if cells.len() > LEAF_BYTES / size_of::<T>()
        && let Some(outermost) = long_axes().max_by_key(stride)
    {
        let (low, high) = cells.clone().split_at(Axis(outermost), shape[outermost] / 2);
        return join(pairwise(low, of_run, join), pairwise(high, of_run, join));
    }
    if let Some(run) = cells.as_slice_memory_order() {
        return of_run(run);
    }
    let innermost = long_axes().min_by_key(stride).expect("a single cell is a slice");
    if strides[innermost] < 0 {
        cells.invert_axis(Axis(innermost));
    }
    let total = if cells.strides()[innermost] == 1 {
        let rows = cells.lanes(Axis(innermost)).into_iter();
        rows.map(|row| of_run(row.to_slice().expect("a stride of 1"))).reduce(join)
    } else {
        cells.iter().map(|&cell| of_run(&[cell])).reduce(join)
    };
    total.expect("at least one cell")
}

/// Combines a run that is not empty. It begins with the run's own values, since no complex number
/// leaves every other as it is: 1 × ∞ has a NaN in it.
#[inline]
fn combine_run<T: Pod, R: Reduction<T>>(run: &[T]) -> T {
    const LANES: usize = 16;
    let in_order = |first: T, rest: &[T]| rest.iter().fold(first, |a, &b| R::combine(a, b));
    let (chunks, rest) = run.as_chunks::<LANES>();
    let [first, chunks @ ..] = chunks else { return in_order(run[0], &run[1..]) };
    vectorized(
        #[inline(always)]
        || {
            if R::IS_ORDER_FREE {
                return in_order(run[0], &run[1..]);
            }
            // The compiler may not reorder floats, but it can put independent lanes in a vector.
            let mut lanes = *first;
            for chunk in chunks {
                for lane in 0..LANES {
                    lanes[lane] = R::combine(lanes[lane], chunk[lane]);
                }
            }
            for half in [8, 4, 2, 1] {
                for lane in 0..half {
                    lanes[lane] = R::combine(lanes[lane], lanes[half + lane]);
                }
            }
            in_order(lanes[0], rest)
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
