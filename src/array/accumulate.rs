//! Combining each ghost into the cell that it mirrors: a halo exchange, backwards.

use super::{DistArray, ErasedLayout, Layout, halo::prepare, movement::zeros};
use crate::{
    comm::{Exact, Reduction, agree_on_fit, farthest},
    elements::{Element, without_ghosts},
    error::{Result, check_limit},
    runtime::{Call, ElementType, Team, call},
    sys::memory::{RawView, elementwise},
    transfer::{LARGEST_COMBINED_BYTES, Operation},
};
use bytemuck::{Pod, cast_slice};
use ndarray::{ArrayRef, ArrayViewMut, Axis, Dimension, Slice};

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// Combines each ghost into the cell that it mirrors: the reverse of
    /// [`exchange_halo`](Self::exchange_halo), and checked as that is. Collective over the mesh.
    ///
    /// The ghosts stay as they are. Those that no exchange fills, and those of an empty block,
    /// count for nothing. The order is fixed, so every run on a layout gives the same bits: first the
    /// cell, then this rank's own ghosts, and then the other ranks' in the world's order.
    ///
    /// A sum or a product of plain integers is exact, or an error that changes nothing. To tell
    /// which, it waits for all members, where other reductions wait only for neighbours.
    ///
    /// ```
    /// use procmesh::{DistArray, Layout, ProcessMesh, Sum};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let ring = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
    /// let mut charge = DistArray::<f64, _>::zeros(&Layout::new(&ring, 10, ["x"])?.with_halo(1))?;
    /// if let Some(ghost) = charge.get_mut([-1]) {
    ///     *ghost += 0.5;
    /// }
    /// charge.accumulate_halo(Sum)?;
    /// assert_eq!(charge.all_gather()?[9], 0.5);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "DMLocalToGlobal", alias = "SumBoundary")]
    pub fn accumulate_halo(&mut self, op: impl Reduction<T>) -> Result<()> {
        let number = self.number();
        let (layout, mut padded) = self.layout_and_padded_mut();
        layout.0.accumulate_halo(&mut padded, number, op)
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::accumulate_halo`] on a block with its ghosts. Collective over the mesh.
    pub fn accumulate_halo<T: Element>(
        &self,
        mut padded: ArrayViewMut<'_, T, D>,
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.0.accumulate_halo(&mut padded, 0, op)
    }
}

impl ErasedLayout {
    fn accumulate_halo<T: Pod, D: Dimension, R: Reduction<T>>(
        &self,
        padded: &mut ArrayRef<T, D>,
        number: u64,
        op: R,
    ) -> Result<()> {
        let (layout, element) = (self, ElementType::of::<T>());
        let _span = layout.mesh.span("accumulate_halo");
        let call = call!("accumulate_halo", op, element, layout; [layout.in_call(number), None]);
        let what = "an element to accumulate, with 16 bytes for each integer,";
        if let Err(error) = check_limit(what, size_of::<R::Wide>(), LARGEST_COMBINED_BYTES) {
            return Err(match self.mesh.team() {
                Some(team) => team.refuse(&call, error),
                None => error,
            });
        }
        if let Some((exact, team)) = R::EXACT.zip(self.mesh.team()) {
            let fits = self.check_padded(element, padded.shape());
            let is_in_doubt = fits.is_ok() && self.may_overflow(padded, &exact);
            if team.agree_with_flags(&call, fits, is_in_doubt.into())?.1 != 0 {
                self.check_overflow(team, &call, padded, op)?;
            }
        }
        // Integers wrap around here, which gives the true result now that it is known to fit.
        self.combine_ghosts(&call, padded, |a, b| op.combine(a, b))
    }

    fn combine_ghosts<T: Pod, D: Dimension>(
        &self,
        call: &Call,
        padded: &mut ArrayRef<T, D>,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let ends = [self.with_ghosts(RawView::writing(padded), None)];
        let (element, how) = (ElementType::of::<T>(), (Operation::Combine, false));
        if let Some((team, plan)) = prepare((call, call.digest), element, &[self], &ends, how)? {
            plan[0].exchange(call, team, &ends, Some(&elementwise(combine)));
        }
        Ok(())
    }

    /// If this is false on every rank, nothing overflows. It reads only the ghosts and the rim.
    fn may_overflow<T: Pod, D: Dimension, S: Pod>(
        &self,
        padded: &ArrayRef<T, D>,
        exact: &Exact<S>,
    ) -> bool {
        let (mut greatest, mut terms) = (0, 1u64);
        for (axis, &width) in self.widths.iter().enumerate() {
            let (len, depth) = (padded.len_of(Axis(axis)), 2 * width);
            for side in [0..depth, len - depth..len] {
                let side = padded.slice_axis(Axis(axis), Slice::from(side));
                let magnitude = |&scalar: &S| (exact.widen)(scalar).unsigned_abs() as u64;
                greatest = side.fold(greatest, |greatest, &cell| {
                    cast_slice(&[cell]).iter().map(magnitude).fold(greatest, u64::max)
                });
            }
            // Even with blocks of one cell, no more than these reach any cell.
            terms = terms.saturating_mul(depth as u64 + 1);
        }
        exact.may_overflow(greatest, terms)
    }

    /// Accumulates a copy in 128 bits, and gives all members the same error if a cell does not fit.
    #[cold]
    fn check_overflow<T: Pod, D: Dimension, R: Reduction<T>>(
        &self,
        team: &Team,
        call: &Call,
        padded: &ArrayRef<T, D>,
        op: R,
    ) -> Result<()> {
        let mut wide = team.agree(call, zeros::<R::Wide, D>(padded.shape()))?;
        wide.zip_mut_with(padded, |wide, &value| *wide = R::widen(value));
        self.combine_ghosts(call, &mut wide, |a, b| op.combine_wide(a, b))?;

        let cells = without_ghosts(wide, &self.widths).into_iter();
        let misfits = cells.filter_map(|cell| R::narrow(cell).err());
        agree_on_fit::<T, R>(team, call, misfits.fold(0, farthest))
    }
}
