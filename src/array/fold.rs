//! Results over a whole array, which count each element once in spite of ghosts and replicas.

use super::{DistArray, Layout};
use crate::{
    comm::{Comm, Max, Min, Reduction, Sum},
    elements::without_ghosts,
    error::{Error, Result},
    geometry::volume,
    runtime::{Call, Element, call},
};
use bytemuck::Pod;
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

    /// [`DistArray::fold`] on the caller's own block. Collective over the mesh.
    pub fn fold<T: Pod, A: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        start: A,
        add: impl FnMut(A, T) -> A,
        merge: impl FnMut(A, A) -> A,
    ) -> Result<A> {
        self.fold_array(block, 0, start, add, merge)
    }

    fn reduce_array<T: Pod, R: Reduction<T>>(
        &self,
        block: ArrayView<'_, T, D>,
        number: u64,
        op: R,
    ) -> Result<Option<T>> {
        let (layout, element) = (&*self.0, Element::of::<T>());
        let (comm, cells) = self.counted(
            &call!("reduce", op, element, layout; [layout.in_call(number), None]),
            block,
        )?;
        let total = match R::WIDENING {
            None => comm.all_reduce(cells.map_or(R::IDENTITY, pairwise::<T, D, R>), op)?,
            Some((widen, narrow)) => {
                let sum = wide_sum(
                    &comm,
                    cells.map_or(0, |cells| cells.fold(0, |sum, &cell| sum + widen(cell))),
                )?;
                narrow(sum).ok_or(Error::Overflow { sum, element: element.name })?
            }
        };
        Ok((volume(self.shape()) > 0).then_some(total))
    }

    fn fold_array<T: Pod, A: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        number: u64,
        start: A,
        mut add: impl FnMut(A, T) -> A,
        merge: impl FnMut(A, A) -> A,
    ) -> Result<A> {
        let (layout, element, result) = (&*self.0, Element::of::<T>(), Element::of::<A>());
        let (comm, cells) = self.counted(
            &call!("fold", element, result, layout; [layout.in_call(number), None]),
            block,
        )?;
        let partials = comm.all_gather(cells.map_or(start, |cells| {
            cells.iter().fold(start, |partial, &cell| add(partial, cell))
        }))?;
        let counted =
            partials.into_iter().zip(self.mesh().ids()).filter(|(_, id)| self.counts(**id));
        Ok(counted.map(|(partial, _)| partial).reduce(merge).unwrap_or(start))
    }

    /// Agrees on `call`, and gives the cells that count on this rank, if any do.
    fn counted<'a, T>(
        &self,
        call: &Call,
        block: ArrayView<'a, T, D>,
    ) -> Result<(Comm, Option<ArrayView<'a, T, D>>)> {
        let margins = self.0.check(Element::of::<T>()).and_then(|()| self.0.margins(block.shape()));
        let margins = self.mesh().member_team()?.agree(call, margins)?;
        Ok((
            self.mesh().comm()?,
            self.counts(self.mesh().process_id()).then(|| without_ghosts(block, margins)),
        ))
    }

    fn counts(&self, id: usize) -> bool {
        let blocks = &self.0.distribution;
        blocks.place(id).is_some_and(|place| {
            place.replica == 0 && !blocks.region(&place.block).iter().any(|range| range.is_empty())
        })
    }
}

/// MPI has no 128-bit integers, so the parts go as four digits with room for their carries.
fn wide_sum(comm: &Comm, part: i128) -> Result<i128> {
    let mut digits = [96, 64, 32, 0].map(|shift| u64::from((part >> shift) as u32));
    comm.all_reduce_in_place(&mut digits, Sum)?;
    Ok(digits.into_iter().fold(0, |sum: i128, digit| (sum << 32).wrapping_add(digit.into())))
}

/// Halves the view down to short runs, so that rounding grows only with the logarithm of its size.
fn pairwise<T: Pod, D: Dimension, R: Reduction<T>>(cells: ArrayView<'_, T, D>) -> T {
    const LEAF: usize = 4096;
    const LANES: usize = 16;
    let widest = (0..cells.ndim())
        .filter(|&axis| cells.shape()[axis] > 1)
        .max_by_key(|&axis| cells.strides()[axis].unsigned_abs());
    if let Some(axis) = widest.filter(|_| cells.len() > LEAF) {
        let (low, high) = cells.clone().split_at(Axis(axis), cells.shape()[axis] / 2);
        return R::combine(pairwise::<T, D, R>(low), pairwise::<T, D, R>(high));
    }
    // Independent lanes let the compiler use vector instructions.
    let mut lanes = [R::IDENTITY; LANES];
    let mut add = |run: &[T]| {
        let (chunks, rest) = run.as_chunks::<LANES>();
        chunks.iter().for_each(|chunk| {
            lanes = std::array::from_fn(|lane| R::combine(lanes[lane], chunk[lane]))
        });
        lanes.iter_mut().zip(rest).for_each(|(lane, &cell)| *lane = R::combine(*lane, cell));
    };
    match cells.as_slice_memory_order() {
        Some(all) => add(all),
        None => cells.rows().into_iter().for_each(|row| match row.as_slice() {
            Some(run) => add(run),
            None => add(&[row.fold(R::IDENTITY, |total, &cell| R::combine(total, cell))]),
        }),
    }
    lanes.into_iter().fold(R::IDENTITY, R::combine)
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

    /// Folds each block that is not empty with `add`, beginning at `start`, then joins the blocks'
    /// results with `merge`, in mesh order. Every member gets the same result. Collective over the
    /// mesh.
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
