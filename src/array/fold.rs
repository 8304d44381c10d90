//! A reduction of a whole array with the caller's own closures.

use super::{DistArray, Layout};
use crate::{
    elements::Element,
    error::{Error, Result},
    geometry::volume,
    runtime::{ElementType, call, panics::end_job_on_panic, profile},
};
use bytemuck::{Pod, bytes_of};
use ndarray::{ArrayView, Axis, Dimension};

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// Folds each short run of elements with `add`, beginning at `start`, and joins the results
    /// pairwise with `merge`. Every member gets the same bits, or `start` for an empty array.
    /// Collective over the mesh.
    ///
    /// - `start` begins every run, so it must be neutral: 0 for a sum, 1 for a product, anything
    ///   for a minimum. If merging it changes a result, that is an error on every member. To find
    ///   out, the closures are called a few more times.
    /// - `merge` must be associative. It joins a block's runs in row-major order, and the blocks in
    ///   mesh order. That is the array's own order if only its first axis is split, over one mesh
    ///   dimension. On other layouts `merge` must be commutative too.
    /// - A panic in a closure ends the job, since other ranks wait for its result.
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["x"])?;
    /// let u = DistArray::from_fn(&Layout::new(&mesh, 2, ["x"])?, |i| 3.0 + i as f64)?;
    /// assert_eq!(u.fold(0.0_f64, |sum, x| sum + x * x, |a, b| a + b)?.sqrt(), 5.0);
    /// # Ok(()) }) }
    /// ```
    pub fn fold<A: Pod>(
        &self,
        start: A,
        add: impl FnMut(A, T) -> A,
        merge: impl FnMut(A, A) -> A,
    ) -> Result<A> {
        self.layout().fold_array(self.padded(), self.number(), start, add, merge)
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::fold`] on the caller's own block. Collective over the mesh.
    pub fn fold<T: Element, A: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        start: A,
        add: impl FnMut(A, T) -> A,
        merge: impl FnMut(A, A) -> A,
    ) -> Result<A> {
        self.fold_array(block, 0, start, add, merge)
    }

    fn fold_array<T: Pod, A: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        number: u64,
        start: A,
        add: impl FnMut(A, T) -> A,
        merge: impl FnMut(A, A) -> A,
    ) -> Result<A> {
        let (layout, element, result) = (&*self.0, ElementType::of::<T>(), ElementType::of::<A>());
        let _span = layout.mesh.span("fold");
        let call = call!("fold", element, result, layout; [layout.in_call(number), None]);
        let cells = self.counted_cells(&call, block)?;
        let mut folder = Folder { start, add, merge, is_start_neutral: false };
        let partial =
            end_job_on_panic(&call, || profile::outside(|| cells.map(|cells| folder.fold(cells))));

        let team = self.mesh().member_team()?;
        let ((), neutral) = team.agree_with_flags(&call, Ok(()), folder.is_start_neutral.into())?;
        if neutral == 0 && volume(self.shape()) > 0 {
            return Err(Error::Invalid {
                what: "the start of a fold into",
                value: result.name.into(),
                cure: "it is not neutral, and every run of elements begins with it; start from a \
                       value that `merge` ignores, such as 0 for a sum, and apply yours to the result",
            });
        }
        let merge = |a, b| end_job_on_panic(&call, || (folder.merge)(a, b));
        Ok(self.mesh().comm()?.merge_in_rank_order(&call, partial, merge).unwrap_or(start))
    }
}

/// The caller's arguments, at work on one block.
struct Folder<A, Add, Merge> {
    start: A,
    add: Add,
    merge: Merge,
    /// Whether some element has shown it. One is enough, since rounding or a NaN can make a
    /// neutral start change the bits of others.
    is_start_neutral: bool,
}

impl<A: Pod, Add, Merge: FnMut(A, A) -> A> Folder<A, Add, Merge> {
    /// Short enough that rounding does not build up, and long enough to pay for a merge.
    const RUN: usize = if size_of::<A>() > 512 { size_of::<A>() } else { 512 };

    /// Halves the cells, of which there is at least one, down to runs in row-major order.
    fn fold<T: Pod, D: Dimension>(&mut self, cells: ArrayView<'_, T, D>) -> A
    where
        Add: FnMut(A, T) -> A,
    {
        if self.is_start_neutral && cells.len() <= Self::RUN {
            return cells.iter().fold(self.start, |partial, &cell| (self.add)(partial, cell));
        }
        if let Some(axis) = cells.shape().iter().position(|&len| len > 1) {
            let middle = cells.shape()[axis] / 2;
            let (low, high) = cells.split_at(Axis(axis), middle);
            let (low, high) = (self.fold(low), self.fold(high));
            return (self.merge)(low, high);
        }
        // Each element is tried alone until one passes, so the verdict is the same on any layout.
        let cell = *cells.first().expect("a single cell");
        let partial = (self.add)(self.start, cell);
        self.is_start_neutral = self.start_is_neutral_for(cell, partial);
        partial
    }

    /// Whether a second `start`, before or after `partial`, which is `cell` alone, does no harm.
    fn start_is_neutral_for<T>(&mut self, cell: T, partial: A) -> bool
    where
        Add: FnMut(A, T) -> A,
    {
        let Self { start, add, merge, .. } = self;
        let same = |a: A, b: A| bytes_of(&a) == bytes_of(&b);
        // `partial` already begins with one start, so it is enough if two are as good as one.
        let is_neutral_before =
            same(merge(*start, partial), partial) || same(merge(*start, *start), *start);
        // A merge that keeps the later value never meets a start with no element behind it.
        is_neutral_before
            && (same(merge(partial, *start), partial)
                || same(merge(partial, partial), add(partial, cell)))
    }
}
