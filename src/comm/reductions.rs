//! Collectives that combine values. A few values are combined as the ranks agree, and more by MPI.

use super::{Comm, FlatMut, Payload, Reduction, flat, on_root, overflow::may_overflow};
use crate::{
    elements::{Elements, ElementsMut},
    error::Result,
    geometry::even_range,
    runtime::{Call, ElementType, call},
    sys::{memory::Unfilled, mpi::Reduce},
};
use bytemuck::{Pod, cast_slice};
use ndarray::Dimension;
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
    pub fn all_reduce<T: Pod>(&self, mut value: T, op: impl Reduction<T>) -> Result<T> {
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

    /// Combines every rank's value, and gives the root the result. Collective.
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Pod>(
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
    #[doc(alias = "MPI_Reduce_scatter", alias = "MPI_Reduce_scatter_block")]
    pub fn reduce_scatter<E: Elements + ?Sized>(
        &self,
        data: &E,
        op: impl Reduction<E::Item>,
    ) -> Result<Vec<E::Item>> {
        let data = data.elements();
        let (comm, element, shape) = (self.label(), ElementType::of::<E::Item>(), data.shape());
        let share = |rank| even_range(data.len(), self.size(), rank);
        let (call, ours) = (call!("reduce_scatter", comm, op, element, shape), share(self.rank()));
        let buffers = flat(&data).and_then(|data| Ok((data, Unfilled::new(ours.len())?)));
        let (input, mine) = self.own_part(&call, buffers)?;
        Ok(match self.agree_on_reduction(&call, &input, op, Reduce::All)?.bytes() {
            Some(total) => mine.copy_of(&cast_slice(total)[ours]),
            None => self.unchecked().reduce_scatter(&input, mine, op, share),
        })
    }

    /// Combines the values of the ranks up to and including this one. Collective.
    #[doc(alias = "MPI_Scan")]
    pub fn scan<T: Pod>(&self, mut value: T, op: impl Reduction<T>) -> Result<T> {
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
    #[doc(alias = "MPI_Exscan", alias = "exscan")]
    pub fn exclusive_scan<T: Pod>(&self, mut value: T, op: impl Reduction<T>) -> Result<Option<T>> {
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
        self.agree_on_flag(&call!("any", comm), value)
    }

    /// Whether every rank passes `true`. Collective.
    #[doc(alias = "MPI_LAND")]
    pub fn all(&self, value: bool) -> Result<bool> {
        let comm = self.label();
        self.agree_on_flag(&call!("all", comm), !value).map(|some_are_false| !some_are_false)
    }

    #[inline]
    fn reduce_in_place<E: ElementsMut + ?Sized>(
        &self,
        name: &'static str,
        data: &mut E,
        op: impl Reduction<E::Item>,
        kind: Reduce,
    ) -> Result<()> {
        let data = data.elements_mut();
        let (comm, element, shape) = (self.label(), ElementType::of::<E::Item>(), data.raw_dim());
        let shape = shape.slice();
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
        let (team, doubt, bytes) =
            (self.team(), may_overflow(values, op, self.size()), size_of_val(values));
        let payload = match kind {
            Reduce::All | Reduce::To(_) => {
                Payload::fold(team, call, doubt, self.if_few(values, bytes), R::combine_into)?
            }
            Reduce::Scan | Reduce::ExclusiveScan => {
                let sent = self.if_few(values, bytes.saturating_mul(self.size()));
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
        _: R,
    ) {
        let (all, len) = (cast_slice(all), result.len());
        result.copy_from_slice(self.share_of(0, all, len));
        for rank in 1..ranks {
            R::combine_into(result, self.share_of(rank, all, len));
        }
    }
}
