//! Reductions whose result is an array: along an axis, and across replicas.
//!
//! In both, a group of ranks holds partial results for the same cells. Each of them combines one
//! share of the cells, in the order of the group, and hands that to the others.

use super::{DistArray, Layout};
use crate::{
    comm::{Comm, Reduction, agree_on_fit, farthest},
    elements::Element,
    error::{Error, Result, check_index},
    geometry::{even_range, volume},
    runtime::{Call, ElementType, Team, call, profile},
    sys::memory::zeroed_vec,
    transfer::exchange_slices,
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndarray::{Array, ArrayView, ArrayViewMut, Axis, Dimension, RemoveAxis, Zip};

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// Combines the elements along `axis`, which must not be empty. The result has the other axes
    /// with their splits and halos, and the mesh dimensions that split `axis` hold replicas of it.
    /// Collective over the mesh.
    ///
    /// Each replica of `self` is reduced by itself. The order is fixed, so a run repeats bit for
    /// bit. Integers are exact, or [`Error::Overflow`] on every rank.
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh, Sum};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
    /// let u = DistArray::from_fn(&Layout::new(&mesh, [3, 10], ["y", "x"])?, |(i, _)| i)?;
    /// assert_eq!(u.reduce_axis(1, Sum)?.all_gather()?.to_vec(), [0, 10, 20]);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "sum_axis")]
    pub fn reduce_axis(
        &self,
        axis: usize,
        op: impl Reduction<T>,
    ) -> Result<DistArray<T, D::Smaller>>
    where
        D: RemoveAxis,
    {
        let _span = self.layout().mesh().span("reduce_axis");
        let block = self.layout().reduce_along(self.padded(), self.number(), axis, op)?;
        DistArray::from_local(&self.layout().without_axis(axis)?, block.view())
    }

    /// Takes each replica as a partial result, and combines them element by element into an array
    /// in `layout`. Collective over the members of both meshes, which must be built on one
    /// communicator.
    ///
    /// Replicas are combined in mesh order, so a run repeats bit for bit. Integers are exact, or
    /// [`Error::Overflow`] on every rank.
    ///
    /// ```
    /// # use procmesh::{DistArray, Layout, ProcessMesh, Sum};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mesh = ProcessMesh::balanced(world, ["p"])?;
    /// let votes = DistArray::from_fn(&Layout::new(&mesh, 8, [None])?, |_| 1)?;
    /// let totals = votes.reduce_replicas(Sum, &Layout::new(&mesh, 8, ["p"])?)?;
    /// assert!(totals.local().iter().all(|&total| total == world.size()));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "Partial")]
    pub fn reduce_replicas(&self, op: impl Reduction<T>, layout: &Layout<D>) -> Result<Self> {
        let _span = self.layout().mesh().span("reduce_replicas");
        let totals = self.layout().reduce_across(self.padded(), self.number(), op, layout)?;
        let (from, to, element) = (&*self.layout().0, &*layout.0, ElementType::of::<T>());
        let call = call!("reduce_replicas", element, from, to);
        let mut result = Self::allocate_in(from.team_with(to).as_ref(), &call, layout, Ok(()))?;
        self.layout().redistribute_into(totals.view(), layout, result.local_mut())?;
        Ok(result)
    }
}

impl<D: RemoveAxis> Layout<D> {
    /// [`DistArray::reduce_axis`] on the caller's own block. It gives this rank's block of the
    /// result, without ghosts. Collective over the mesh.
    pub fn reduce_axis<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        axis: usize,
        op: impl Reduction<T>,
    ) -> Result<Array<T, D::Smaller>> {
        let _span = self.mesh().span("reduce_axis");
        self.reduce_along(block, 0, axis, op)
    }

    fn reduce_along<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        number: u64,
        axis: usize,
        op: impl Reduction<T>,
    ) -> Result<Array<T, D::Smaller>> {
        let (layout, element) = (&*self.0, ElementType::of::<T>());
        let call = call!("reduce_axis", axis, op, element, layout; [layout.in_call(number), None]);
        let own_part = self.check_axis(axis).and_then(|()| self.0.cells(block)).map(|cells| {
            let (blocks, mut holders) = (&layout.distribution, Vec::new());
            if let Some(mut place) = blocks.place(self.mesh().process_id()) {
                for (index, len) in blocks.axes[axis].sizes().enumerate() {
                    place.block[axis] = index;
                    let id = blocks.holder(&place.block, place.replica);
                    holders.push(Holder { id, has_values: len > 0 });
                }
            }
            OwnPart { cells, axis: Axis(axis), holders }
        });
        Step { comm: self.mesh().parent(), team: self.mesh().team(), call: &call }
            .reduce(own_part, op)
    }

    fn check_axis(&self, axis: usize) -> Result<()> {
        check_index("array axis", axis, self.shape().len())?;
        if self.shape()[axis] > 0 {
            return Ok(());
        }
        let cure = "it has length 0, so there is nothing to combine; reduce an axis that has cells";
        Err(Error::Invalid { what: "array axis", value: axis.to_string(), cure })
    }

    fn without_axis(&self, axis: usize) -> Result<Layout<D::Smaller>> {
        let (splits, halo) = (self.splits(), &self.0.halo);
        let kept = || (0..splits.len()).filter(|&other| other != axis);
        let shape = self.global_dim().remove_axis(Axis(axis));
        let layout = Layout::new(self.mesh(), shape, kept().map(|axis| &splits[axis]))?
            .with_halo_widths(kept().map(|axis| halo.widths[axis]))
            .with_periodic(kept().map(|axis| halo.periodic[axis]));
        let layout = if halo.corners { layout } else { layout.faces_only() };
        Ok(if self.0.is_shared { layout.shared() } else { layout })
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::reduce_replicas`] on the caller's own block. It gives this rank's block in the
    /// layout `to`, without ghosts. Collective over the members of both meshes.
    pub fn reduce_replicas<T: Element>(
        &self,
        block: ArrayView<'_, T, D>,
        op: impl Reduction<T>,
        to: &Self,
    ) -> Result<Array<T, D>> {
        let _span = self.mesh().span("reduce_replicas");
        self.redistribute(self.reduce_across(block, 0, op, to)?.view(), to)
    }

    /// Gives every replica the totals of its block.
    fn reduce_across<T: Pod>(
        &self,
        block: ArrayView<'_, T, D>,
        number: u64,
        op: impl Reduction<T>,
        to: &Self,
    ) -> Result<Array<T, D>> {
        let (from, to, element) = (&*self.0, &*to.0, ElementType::of::<T>());
        let call = call!("reduce_replicas", op, element, from, to; [from.in_call(number), None]);
        let own_part = from.check_target(to).and_then(|()| self.0.cells(block)).map(|cells| {
            let (blocks, mut holders) = (&from.distribution, Vec::new());
            if let Some(place) = blocks.place(self.mesh().process_id()) {
                let ids =
                    (0..blocks.replicas()).map(|replica| blocks.holder(&place.block, replica));
                holders.extend(ids.map(|id| Holder { id, has_values: true }));
            }
            // The replicas are like an axis on which each rank has one cell.
            OwnPart { cells: cells.insert_axis(Axis(0)), axis: Axis(0), holders }
        });
        let team = from.team_with(to);
        let step = Step { comm: self.mesh().parent(), team: team.as_ref(), call: &call };
        Ok(step.reduce(own_part, op)?.into_dimensionality().expect("the axes of the block"))
    }
}

/// One of the ranks that hold partial results for the same cells.
struct Holder {
    id: usize,
    /// A rank whose block is empty along the axis only gets the result.
    has_values: bool,
}

struct OwnPart<'a, T, D> {
    cells: ArrayView<'a, T, D>,
    axis: Axis,
    /// With this rank, or empty outside the mesh.
    holders: Vec<Holder>,
}

/// One reduction. A rank without a team has no part in it.
struct Step<'a> {
    comm: &'a Comm,
    team: Option<&'a Team>,
    call: &'a Call<'a>,
}

impl Step<'_> {
    fn reduce<T: Pod, D: RemoveAxis, R: Reduction<T>>(
        &self,
        own_part: Result<OwnPart<T, D>>,
        op: R,
    ) -> Result<Array<T, D::Smaller>> {
        if size_of::<R::Wide>() == size_of::<T>() {
            return self.combine(own_part, |cell| cell, |a, b| op.combine(a, b));
        }
        // A partial result may overflow, or round badly, where the total would not.
        let wide = self.combine(own_part, R::widen, |a, b| op.combine_wide(a, b))?;
        let (mut totals, mut worst) = (self.agree(zeroed_vec(wide.len()))?, 0);
        for (total, &value) in totals.iter_mut().zip(&wide) {
            match R::narrow(value) {
                Ok(value) => *total = value,
                Err(misfit) => worst = farthest(worst, misfit),
            }
        }
        if let Some(team) = self.team {
            agree_on_fit::<T, R>(team, self.call, worst)?;
        }
        Ok(Array::from_shape_vec(wide.raw_dim(), totals).expect("one total for each cell"))
    }

    fn agree<T>(&self, own_part: Result<T>) -> Result<T> {
        match self.team {
            Some(team) => team.agree(self.call, own_part),
            None => own_part,
        }
    }

    fn combine<T: Pod, D: RemoveAxis, A: Pod>(
        &self,
        own_part: Result<OwnPart<T, D>>,
        widen: impl Fn(T) -> A,
        join: impl Fn(A, A) -> A,
    ) -> Result<Array<A, D::Smaller>> {
        let with_buffers = own_part.and_then(|part| {
            let shape = part.cells.raw_dim().remove_axis(part.axis);
            let len = volume(shape.slice());
            // One share from each holder, and shares round up.
            Ok((zeroed_vec(len)?, zeroed_vec(len + part.holders.len())?, shape, part))
        });
        let (mut values, mut received, shape, part) = self.agree(with_buffers)?;
        let partial = ArrayViewMut::from_shape(shape.clone(), &mut values).expect("its own length");
        reduce_locally(part.cells, part.axis, partial, widen, &join);
        self.all_reduce(&part.holders, &mut values, &mut received, join);
        Ok(Array::from_shape_vec(shape, values).expect("its own length"))
    }

    /// Unlike MPI's, this needs no communicator, keeps the order, and lets ranks have no values.
    fn all_reduce<A: Pod>(
        &self,
        holders: &[Holder],
        values: &mut [A],
        received: &mut [A],
        join: impl Fn(A, A) -> A,
    ) {
        let own = holders.iter().position(|holder| holder.id == self.comm.rank());
        let Some(own) = own.filter(|_| holders.len() > 1) else { return };
        let len = values.len();
        let share = |index| even_range(len, holders.len(), index);
        let (ids, own_len) = (|| holders.iter().map(|holder| holder.id), share(own).len());
        let senders = || holders.iter().filter(|holder| holder.has_values).map(|holder| holder.id);

        let shares = (0..holders.len()).map(|index| cast_slice(&values[share(index)]));
        let received = &mut received[..own_len * senders().count()];
        let slots = received.chunks_mut(own_len.max(1)).map(cast_slice_mut);
        let sends = ids().zip(shares).filter(|_| holders[own].has_values);
        profile::add_bytes(size_of_val(values) + (holders.len() - 2) * own_len * size_of::<A>());
        exchange_slices(self.comm, self.call, sends, senders().zip(slots));

        let (totals, later) = received.split_at_mut(own_len);
        for part in later.chunks(own_len.max(1)) {
            totals.iter_mut().zip(part).for_each(|(total, &value)| *total = join(*total, value));
        }

        let mut rest = values;
        let slots = (0..holders.len()).flat_map(|index| rest.split_off_mut(..share(index).len()));
        let sends = ids().map(|id| (id, cast_slice(totals)));
        exchange_slices(self.comm, self.call, sends, ids().zip(slots.map(cast_slice_mut)));
    }
}

/// Combines each lane along `axis` in order. The two loops give the same bits, and each reads memory
/// in sequence.
fn reduce_locally<T: Pod, D: RemoveAxis, A: Pod>(
    cells: ArrayView<'_, T, D>,
    axis: Axis,
    mut totals: ArrayViewMut<'_, A, D::Smaller>,
    widen: impl Fn(T) -> A,
    join: impl Fn(A, A) -> A,
) {
    let add = |total: A, &cell: &T| join(total, widen(cell));
    if cells.is_empty() {
        return;
    }
    let (first, rest) = cells.split_at(axis, 1);
    totals.zip_mut_with(&first.index_axis(axis, 0), |total, &cell| *total = widen(cell));
    if rest.stride_of(axis).abs() == 1 {
        Zip::from(totals)
            .and(rest.lanes(axis))
            .for_each(|total, lane| *total = lane.iter().fold(*total, add));
    } else {
        for slab in rest.axis_iter(axis) {
            totals.zip_mut_with(&slab, |total, cell| *total = add(*total, cell));
        }
    }
}
