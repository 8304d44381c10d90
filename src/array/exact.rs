//! Sums that round only once, and so have the same bits on any layout.

use super::{
    DistArray, Float, Layout,
    accumulator::{Accumulator, Packed},
    dot::{Operand, reduce_pair},
    pairwise::{LONG_BATCH, for_each_batch},
};
use crate::{
    error::Result,
    runtime::{ElementType, call},
    sys::memory::vectorized,
};
use bytemuck::cast_slice_mut;
use ndarray::{ArrayView, Dimension};
use std::array::from_fn;

// With the bound on each method, the compiler says what to do about another element type.
impl<T, D: Dimension> DistArray<T, D> {
    /// The true sum of all elements, rounded once to the nearest `T`. So it has the same bits on any
    /// layout and any number of ranks. Collective over the mesh, and an error outside it.
    ///
    /// Infinities and NaNs add as usual. A sum of zero is `+0.0`.
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["x"])?;
    /// let u = DistArray::from_fn(&Layout::new(&mesh, 3, ["x"])?, |i| [1e100, 1.0, -1e100][i])?;
    /// assert_eq!(u.sum_exact()?, 1.0);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "fsum", alias = "reproducible")]
    pub fn sum_exact(&self) -> Result<T>
    where
        T: Float,
    {
        sum_exact(self.operand())
    }

    /// [`dot`](Self::dot), with the rounded products added as in [`sum_exact`](Self::sum_exact).
    /// Collective over the mesh, and an error outside it.
    pub fn dot_exact(&self, other: &Self) -> Result<T>
    where
        T: Float,
    {
        dot_exact(self.operand(), other.operand())
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::sum_exact`] on the caller's own block. Collective over the mesh.
    pub fn sum_exact<T: Float>(&self, block: ArrayView<'_, T, D>) -> Result<T> {
        sum_exact((self, block.view(), 0))
    }

    /// [`DistArray::dot_exact`] on the caller's own blocks. Collective over the mesh.
    pub fn dot_exact<T: Float>(&self, a: ArrayView<'_, T, D>, b: ArrayView<'_, T, D>) -> Result<T> {
        dot_exact((self, a.view(), 0), (self, b.view(), 0))
    }
}

/// The sums of the real and of the imaginary parts.
type Sums = [Packed; 2];

fn sum_exact<T: Float, D: Dimension>((of, block, number): Operand<T, D>) -> Result<T> {
    let (layout, element) = (&*of.0, ElementType::of::<T>());
    let _span = layout.mesh.span("sum_exact");
    let call = call!("sum_exact", element, layout; [layout.in_call(number), None]);
    let partial = of.counted_cells(&call, block)?.map(|cells| add_terms([cells], |[cell]| cell));
    of.join_partials(&call, partial, join).map(round)
}

fn dot_exact<T: Float, D: Dimension>(a: Operand<T, D>, b: Operand<T, D>) -> Result<T> {
    reduce_pair("dot_exact", a, b, |cells| add_terms(cells, |[a, b]| a.times(b)), join).map(round)
}

fn add_terms<T: Float, D: Dimension, const N: usize>(
    views: [ArrayView<'_, T, D>; N],
    term: impl Fn([T; N]) -> T,
) -> Sums {
    let mut sums = [Accumulator::new(), Accumulator::new()];
    for (part, sum) in sums.iter_mut().enumerate().take(size_of::<T>() / size_of::<T::Real>()) {
        // Terms are collected across runs, since a full group is the cheapest to add.
        let (mut group, mut len) = ([0.0; Accumulator::GROUP], 0);
        for_each_batch(views.clone(), LONG_BATCH, |batch| {
            for mut run in batch.iter().copied() {
                while !run[0].is_empty() {
                    let count = run[0].len().min(group.len() - len);
                    let room = &mut group[len..len + count];
                    vectorized(
                        #[inline(always)]
                        || write_terms(room, run, part, &term),
                    );
                    (run, len) = (run.map(|run| &run[count..]), (len + count) % group.len());
                    if len == 0 {
                        sum.add_all(&group);
                    }
                }
            }
        });
        sum.add_all(&group[..len]);
    }
    sums.map(Accumulator::pack)
}

/// Writes the real or the imaginary part of each term. With the slices as plain arguments, the compiler
/// knows that they do not overlap, and uses vectors.
#[inline(always)]
fn write_terms<T: Float, const N: usize>(
    room: &mut [f64],
    cells: [&[T]; N],
    part: usize,
    term: &impl Fn([T; N]) -> T,
) {
    let cells = cells.map(|cells| &cells[..room.len()]);
    for (at, slot) in room.iter_mut().enumerate() {
        let [re, im] = term(from_fn(|n| cells[n][at])).parts();
        *slot = if part == 0 { re } else { im };
    }
}

fn join(a: Sums, b: Sums) -> Sums {
    from_fn(|part| a[part].join(b[part]))
}

fn round<T: Float>(sums: Option<Sums>) -> T {
    let mut total = [T::zeroed()];
    for (part, sum) in
        cast_slice_mut::<T, T::Real>(&mut total).iter_mut().zip(sums.iter().flatten())
    {
        *part = sum.round();
    }
    total[0]
}
