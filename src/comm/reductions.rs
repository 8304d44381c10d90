//! Collectives that combine values. A few values are combined as the ranks agree, and more by MPI.

use super::{Comm, FlatMut, Payload, Reduction, flat, on_root, overflow::may_overflow};
use crate::{
    elements::{Element, Elements, ElementsMut},
    error::{Result, check_count},
    geometry::even_range,
    runtime::{Call, ElementType, call, overlapped},
    sys::{memory::Unfilled, mpi::Reduce},
};
use bytemuck::{Pod, cast_slice};
use ndarray::{ArrayView, Dimension};
use std::slice;

impl Comm {
    /// Combines every rank's value, and gives all the result. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// assert_eq!(world.all_reduce(1, procmesh::Sum)?, world.size());
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Allreduce", alias = "allreduce")]
    pub fn all_reduce<T: Element>(&self, mut value: T, op: impl Reduction<T>) -> Result<T> {
        self.all_reduce_in_place(slice::from_mut(&mut value), op).map(|()| value)
    }

    /// Combines the ranks' data element by element, in place on all. Collective.
    #[doc(alias = "MPI_IN_PLACE")]
    pub fn all_reduce_in_place<E: ElementsMut + ?Sized>(
        &self,
        data: &mut E,
        op: impl Reduction<E::Item>,
    ) -> Result<()> {
        self.reduce_in_place("all_reduce", data, op, Reduce::All)
    }

    /// [`all_reduce_in_place`](Self::all_reduce_in_place) on MPI's nonblocking call, with `work`
    /// running meanwhile. It returns what `work` does. Collective.
    ///
    /// The ranks agree first, so `work` begins once all have come. It may make calls of its own,
    /// also this one. A panic in it ends the job. How much is hidden depends on whether the MPI makes
    /// progress by itself; a few values, and a [`Combine`](fn@crate::Combine), are reduced before
    /// `work` begins.
    ///
    /// ```
    /// use procmesh::Sum;
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mut last_layer = vec![1.0_f32; 10_000];
    /// let mut first_layer = world.all_reduce_while(&mut last_layer, Sum, || vec![2.0_f32; 10_000])?;
    /// world.all_reduce_in_place(&mut first_layer, Sum)?;
    /// assert_eq!(first_layer[0], 2.0 * last_layer[0]);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Iallreduce", alias = "Iallreduce", alias = "async_op")]
    pub fn all_reduce_while<E: ElementsMut + ?Sized, R>(
        &self,
        data: &mut E,
        op: impl Reduction<E::Item>,
        work: impl FnOnce() -> R,
    ) -> Result<R> {
        let data = data.elements_mut();
        let (comm, element, shape) = (self.label(), ElementType::of::<E::Item>(), data.raw_dim());
        let shape = shape.slice();
        let _span = self.span("all_reduce_while", data.len() * element.size);
        let call = call!("all_reduce_while", comm, op, element, shape);
        let mut data = self.own_part(&call, FlatMut::new(data))?;
        let (values, work) = (data.values(), || overlapped("a reduction", work));
        if let Some(total) = self.agree_on_reduction(&call, values, op, Reduce::All)?.bytes() {
            values.copy_from_slice(cast_slice(total));
            return Ok(work());
        }
        Ok(self.unchecked().all_reduce_while(values, op, |requests| {
            requests.progress();
            let result = work();
            self.context().wait_until(&call, || requests.are_done());
            result
        }))
    }

    /// Combines every rank's value, and gives the root the result. Collective.
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Element>(
        &self,
        value: T,
        op: impl Reduction<T>,
        root: usize,
    ) -> Result<Option<T>> {
        let mut result = [value];
        self.reduce_into(&[value], Some(&mut result), op, root)?;
        Ok((self.rank() == root).then_some(result[0]))
    }

    /// Combines the ranks' data element by element into the root's `result`. Collective.
    pub fn reduce_into<E: Elements + ?Sized>(
        &self,
        mine: &E,
        result: Option<&mut [E::Item]>,
        op: impl Reduction<E::Item>,
        root: usize,
    ) -> Result<()> {
        let mine = mine.elements();
        let (comm, element, shape) = (self.label(), ElementType::of::<E::Item>(), mine.shape());
        let buffers =
            on_root(self, root, result, mine.len()).and_then(|result| Ok((flat(&mine)?, result)));
        let _span = self.span("reduce", mine.len() * element.size);
        let call = call!("reduce", comm, op, root, element, shape);
        let (mine, result) = self.own_part(&call, buffers)?;
        let kind = Reduce::To(root);
        match self.agree_on_reduction(&call, &mine, op, kind)?.bytes() {
            Some(total) if self.rank() == root => result.copy_from_slice(cast_slice(total)),
            Some(_) => {}
            None => self.unchecked().reduce(Some(&mine), result, op, kind),
        }
        Ok(())
    }

    /// Combines the ranks' data element by element, and gives each rank its block of the result.
    /// The first `len % size` blocks have one more element. Collective.
    ///
    /// ```
    /// # use procmesh::Sum;
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mine = world.reduce_scatter(&vec![1; 3 * world.size()], Sum)?;
    /// assert_eq!(mine, [world.size(); 3]);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Reduce_scatter", alias = "MPI_Reduce_scatter_block")]
    pub fn reduce_scatter<E: Elements + ?Sized>(
        &self,
        data: &E,
        op: impl Reduction<E::Item>,
    ) -> Result<Vec<E::Item>> {
        let data = data.elements();
        let share = |rank| even_range(data.len(), self.size(), rank);
        let mine = Unfilled::new(share(self.rank()).len());
        self.scatter_totals(&data, mine, op, |input, mine, carried| match carried {
            Some(ours) => mine.copy_of(ours),
            None => self.unchecked().reduce_scatter(input, mine, op, share),
        })
    }

    /// [`reduce_scatter`](Self::reduce_scatter) into `mine`, which is as long as this rank's
    /// block. Collective.
    ///
    /// ```
    /// use procmesh::Sum;
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let (rank, size) = (world.rank(), world.size());
    /// let mut gradients = vec![1.0_f32; 10];
    /// let mut shard = vec![0.0; 10 / size + usize::from(rank < 10 % size)];
    /// world.reduce_scatter_into(&gradients, &mut shard, Sum)?;
    /// world.all_gather_uneven_into(&shard, &mut gradients)?;
    /// assert_eq!(gradients, [size as f32; 10]);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "reduce_scatter_tensor")]
    pub fn reduce_scatter_into<E: Elements + ?Sized>(
        &self,
        data: &E,
        mine: &mut [E::Item],
        op: impl Reduction<E::Item>,
    ) -> Result<()> {
        let data = data.elements();
        let share = |rank| even_range(data.len(), self.size(), rank);
        let fits =
            check_count("elements in this rank's block", share(self.rank()).len(), mine.len());
        self.scatter_totals(&data, fits, op, |input, (), carried| match carried {
            Some(ours) => mine.copy_from_slice(ours),
            None => self.unchecked().reduce_scatter_into(input, mine, op, share),
        })
    }

    /// Agrees on a reduce-scatter. `finish` gets the data, the `output`, and this rank's block of the
    /// result if that came with the agreement.
    fn scatter_totals<T: Pod, D: Dimension, B, V>(
        &self,
        data: &ArrayView<T, D>,
        output: Result<B>,
        op: impl Reduction<T>,
        finish: impl FnOnce(&[T], B, Option<&[T]>) -> V,
    ) -> Result<V> {
        let (comm, element, shape) = (self.label(), ElementType::of::<T>(), data.shape());
        let _span = self.span("reduce_scatter", data.len() * element.size);
        let call = call!("reduce_scatter", comm, op, element, shape);
        let (input, output) =
            self.own_part(&call, flat(data).and_then(|data| Ok((data, output?))))?;
        let total = self.agree_on_reduction(&call, &input, op, Reduce::All)?;
        let ours = even_range(input.len(), self.size(), self.rank());
        Ok(finish(&input, output, total.bytes().map(|total| &cast_slice(total)[ours])))
    }

    /// Combines the values of the ranks up to and including this one. Collective.
    #[doc(alias = "MPI_Scan")]
    pub fn scan<T: Element>(&self, mut value: T, op: impl Reduction<T>) -> Result<T> {
        self.scan_in_place(slice::from_mut(&mut value), op).map(|()| value)
    }

    /// [`scan`](Self::scan), element by element and in place. Collective.
    pub fn scan_in_place<E: ElementsMut + ?Sized>(
        &self,
        data: &mut E,
        op: impl Reduction<E::Item>,
    ) -> Result<()> {
        self.reduce_in_place("scan", data, op, Reduce::Scan)
    }

    /// Combines the values of the ranks before this one; rank 0 gets `None`. Collective.
    ///
    /// ```
    /// # use procmesh::Sum;
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let own_particles = 100;
    /// let first_id = world.exclusive_scan(own_particles, Sum)?.unwrap_or(0);
    /// assert_eq!(first_id, 100 * world.rank());
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Exscan", alias = "exscan")]
    pub fn exclusive_scan<T: Element>(
        &self,
        mut value: T,
        op: impl Reduction<T>,
    ) -> Result<Option<T>> {
        self.reduce_in_place(
            "exclusive_scan",
            slice::from_mut(&mut value),
            op,
            Reduce::ExclusiveScan,
        )?;
        Ok((self.rank() > 0).then_some(value))
    }

    /// Whether any rank passes `true`. Collective.
    #[doc(alias = "MPI_LOR")]
    pub fn any(&self, value: bool) -> Result<bool> {
        let comm = self.label();
        let _span = self.span("any", 0);
        self.agree_on_flag(&call!("any", comm), value)
    }

    /// Whether every rank passes `true`. Collective.
    #[doc(alias = "MPI_LAND")]
    pub fn all(&self, value: bool) -> Result<bool> {
        let comm = self.label();
        let _span = self.span("all", 0);
        self.agree_on_flag(&call!("all", comm), !value).map(|some_are_false| !some_are_false)
    }

    #[inline]
    pub(super) fn reduce_in_place<E: ElementsMut + ?Sized>(
        &self,
        name: &'static str,
        data: &mut E,
        op: impl Reduction<E::Item>,
        kind: Reduce,
    ) -> Result<()> {
        let data = data.elements_mut();
        let (comm, element, shape) = (self.label(), ElementType::of::<E::Item>(), data.raw_dim());
        let shape = shape.slice();
        let _span = self.span(name, data.len() * element.size);
        let call = call!(name, comm, op, element, shape);
        let mut data = self.own_part(&call, FlatMut::new(data))?;
        let values = data.values();
        match (self.agree_on_reduction(&call, values, op, kind)?.bytes(), kind) {
            (None, _) => self.unchecked().reduce(None, values, op, kind),
            (Some(all), Reduce::Scan) => self.combine_first(self.rank() + 1, all, values, op),
            (Some(all), Reduce::ExclusiveScan) => self.combine_first(self.rank(), all, values, op),
            (Some(total), _) => values.copy_from_slice(cast_slice(total)),
        }
        Ok(())
    }

    /// Agrees on `call`, and that no result overflows, so that `values` can then be combined in any
    /// order. If they are few, the payload holds their reduction, or for a scan all ranks' values.
    #[inline]
    pub(crate) fn agree_on_reduction<T: Pod, R: Reduction<T>>(
        &self,
        call: &Call,
        values: &[T],
        op: R,
        kind: Reduce,
    ) -> Result<Payload> {
        self.own_part(call, ElementType::of::<T>().check_sized())?;
        let (team, doubt, bytes) =
            (self.team(), may_overflow(values, op, self.size()), size_of_val(values));
        // The agreement merges values in the order of the world's ranks.
        let may_ride =
            Payload::is_aligned_for::<T>() && (R::IS_COMMUTATIVE || self.is_in_world_order());
        let few = |total| if may_ride { self.if_few(values, total) } else { &[] };
        let payload = match kind {
            Reduce::All | Reduce::To(_) => {
                Payload::fold(team, call, doubt, few(bytes), |into, from| {
                    op.combine_into(into, from)
                })?
            }
            Reduce::Scan | Reduce::ExclusiveScan => {
                let sent = few(bytes.saturating_mul(self.size()));
                Payload::concatenate(team, call, doubt.into(), cast_slice(sent))?
            }
        };
        if payload.flags() != 0 {
            self.check_overflow(values, op, kind)?;
        }
        Ok(payload)
    }

    /// Combines the shares of the first `ranks` ranks in `all`, in rank order.
    #[inline]
    fn combine_first<T: Pod, R: Reduction<T>>(
        &self,
        ranks: usize,
        all: &[u8],
        result: &mut [T],
        op: R,
    ) {
        let (all, len) = (cast_slice(all), result.len());
        result.copy_from_slice(self.share_of(0, all, len));
        for rank in 1..ranks {
            op.combine_into(result, self.share_of(rank, all, len));
        }
    }
}
