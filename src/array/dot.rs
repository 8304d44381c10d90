//! Dot products and norms.

use super::{
    DistArray, Layout, Number,
    number::Real,
    pairwise::{Run, in_lanes, pairwise, short_batch},
};
use crate::{
    error::{Error, Result, check_shape},
    runtime::{ElementType, call},
};
use bytemuck::{Pod, Zeroable};
use ndarray::{ArrayView, Dimension};

/// One side of a dot product: its layout, this rank's block, and the array's number.
pub(super) type Operand<'a, T, D> = (&'a Layout<D>, ArrayView<'a, T, D>, u64);

// With the bound on each method, the compiler says what to do about another element type.
impl<T, D: Dimension> DistArray<T, D> {
    /// The sum of the products of the two arrays' elements, as accurate as [`sum`](Self::sum).
    /// Collective over the mesh, and an error outside it.
    ///
    /// The arrays must have the same blocks on the same ranks; their halos may differ. Complex
    /// elements of `self` are conjugated, as in NumPy's `vdot`. For integers the result is exact,
    /// or [`Error::Overflow`].
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["x"])?;
    /// let u = DistArray::from_fn(&Layout::new(&mesh, 2, ["x"])?, |i| 3.0 + i as f64)?;
    /// assert_eq!((u.dot(&u)?, u.norm()?), (25.0, 5.0));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "VecDot", alias = "vdot")]
    pub fn dot(&self, other: &Self) -> Result<T>
    where
        T: Number,
    {
        dot(self.operand(), other.operand())
    }

    /// The square root of the sum of the squared magnitudes. If that fits its type, nothing
    /// overflows or underflows on the way. Collective over the mesh, and an error outside it.
    #[doc(alias = "VecNorm", alias = "norm2")]
    pub fn norm(&self) -> Result<T::Real>
    where
        T: Number,
    {
        self.layout().norm_of_array(self.padded(), self.number())
    }

    pub(super) fn operand(&self) -> Operand<'_, T, D>
    where
        T: Number,
    {
        (self.layout(), self.padded(), self.number())
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::dot`] on the caller's own blocks. Collective over the mesh.
    pub fn dot<T: Number>(&self, a: ArrayView<'_, T, D>, b: ArrayView<'_, T, D>) -> Result<T> {
        dot((self, a.view(), 0), (self, b.view(), 0))
    }

    /// [`DistArray::norm`] on the caller's own block. Collective over the mesh.
    pub fn norm<T: Number>(&self, block: ArrayView<'_, T, D>) -> Result<T::Real> {
        self.norm_of_array(block, 0)
    }

    fn norm_of_array<T: Number>(&self, block: ArrayView<'_, T, D>, number: u64) -> Result<T::Real> {
        let (layout, element) = (&*self.0, ElementType::of::<T>());
        let _span = layout.mesh.span("norm");
        let call = call!("norm", element, layout; [layout.in_call(number), None]);
        let partial = self.counted_cells(&call, block)?.map(Squares::of);
        let total = self.join_partials(&call, partial, Squares::join)?;
        Ok(Real::from_f64(total.map_or(0.0, |total| total.sum.sqrt() / total.scale)))
    }

    fn check_lines_up_with(&self, other: &Self) -> Result<()> {
        check_shape("the other array", self.shape(), other.shape())?;
        if self.0.region == other.0.region && self.0.holds_original() == other.0.holds_original() {
            return Ok(());
        }
        Err(Error::Invalid {
            what: "the other",
            value: format!("{other:?}"),
            cure: "its blocks do not line up with this array's; redistribute it to this layout",
        })
    }
}

fn dot<T: Number, D: Dimension>(a: Operand<T, D>, b: Operand<T, D>) -> Result<T> {
    let total = reduce_pair(
        "dot",
        a,
        b,
        |cells| pairwise(cells, short_batch::<T>(), T::dot, T::join),
        T::join,
    )?;
    T::finish(total.unwrap_or(Zeroable::zeroed()))
}

/// Turns each rank's cells of two arrays into a partial result, and joins those of all ranks.
#[inline]
pub(super) fn reduce_pair<T: Pod, D: Dimension, A: Pod>(
    name: &'static str,
    (ours, a, a_number): Operand<T, D>,
    (theirs, b, b_number): Operand<T, D>,
    of_cells: impl FnOnce([ArrayView<T, D>; 2]) -> A,
    join: impl Fn(A, A) -> A,
) -> Result<Option<A>> {
    let (layout, other, element) = (&*ours.0, &*theirs.0, ElementType::of::<T>());
    let arrays = [layout.in_call(a_number), other.in_call(b_number)];
    let _span = layout.mesh.span(name);
    let call = call!(name, element, layout, other; arrays);
    let team = ours.mesh().member_team()?;
    ours.check_lines_up_with(theirs).map_err(|error| team.refuse(&call, error))?;
    let a = ours.counted_cells(&call, a)?;
    // A rank outside the other array's mesh holds nothing of it.
    let b = if theirs.mesh().is_member() { theirs.counted_cells(&call, b)? } else { None };
    let partial = a.zip(b).map(|(a, b)| of_cells([a.view(), b.view()]));
    ours.join_partials(&call, partial, join)
}

/// The sum of the squares of some values, each of which was first multiplied by `scale`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Squares {
    sum: f64,
    scale: f64,
}

impl Squares {
    /// Leaves room to add the sums of any number of ranks.
    const GREATEST: f64 = 1e280;

    /// Usually one pass is enough. If its sum is out of range, a second one scales the values.
    fn of<T: Number, D: Dimension>(cells: ArrayView<'_, T, D>) -> Self {
        let add = |a: f64, b| a + b;
        let sum = pairwise([cells.view()], short_batch::<T>(), T::squares, add);
        // Above this, all that underflow has lost is less than one rounding.
        let least = cells.len() as f64 * T::Real::LEAST;
        if (least..Self::GREATEST).contains(&sum) {
            return Self { sum, scale: 1.0 };
        }
        let scale = if sum < least { T::Real::RESCALE } else { T::Real::RESCALE.recip() };
        let square = |[cell]: [T; 1]| {
            let [re, im] = cell.parts();
            (re * scale).powi(2) + (im * scale).powi(2)
        };
        Self {
            sum: pairwise(
                [cells],
                short_batch::<T>(),
                |batch: &[Run<T, 1>]| in_lanes(batch, square, add),
                add,
            ),
            scale,
        }
    }

    /// Keeps the scale of the larger values.
    fn join(self, other: Self) -> Self {
        let scale = self.scale.min(other.scale);
        let rescaled = |part: Self| part.sum * (scale / part.scale) * (scale / part.scale);
        Self { sum: rescaled(self) + rescaled(other), scale }
    }
}
