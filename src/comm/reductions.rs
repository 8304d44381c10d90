//! Collectives that combine values.

use super::{Bounds, Comm, FlatMut, Max, Min, Reduction, flat, on_root};
use crate::{
    elements::{Elements, ElementsMut},
    error::Result,
    geometry::even_range,
    runtime::{Element, call},
    sys::{memory::zeroed_vec, mpi::Reduce},
};
use bytemuck::Pod;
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
        let (comm, element, shape) = (self.label(), Element::of::<E::Item>(), mine.shape());
        let buffers =
            on_root(self, root, result, mine.len()).and_then(|result| Ok((flat(&mine)?, result)));
        let (mine, result) =
            self.agree(&call!("reduce", comm, op, root, element, shape), buffers)?;
        self.check_fit(&mine, op, Reduce::To(root))?;
        self.unchecked().reduce(Some(&mine), result, op, Reduce::To(root));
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
        let (comm, element, shape) = (self.label(), Element::of::<E::Item>(), data.shape());
        let share = |rank| even_range(data.len(), self.size(), rank);
        let buffers =
            flat(&data).and_then(|data| Ok((data, zeroed_vec(share(self.rank()).len())?)));
        let (input, mut mine) =
            self.agree(&call!("reduce_scatter", comm, op, element, shape), buffers)?;
        self.check_fit(&input, op, Reduce::All)?;
        self.unchecked().reduce_scatter(&input, &mut mine, op, share);
        Ok(mine)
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
        let mut flag = [i32::from(value)];
        self.reduce_in_place("any", &mut flag, Max, Reduce::All).map(|()| flag == [1])
    }

    /// Whether every rank passes `true`. Collective.
    #[doc(alias = "MPI_LAND")]
    pub fn all(&self, value: bool) -> Result<bool> {
        let mut flag = [i32::from(value)];
        self.reduce_in_place("all", &mut flag, Min, Reduce::All).map(|()| flag == [1])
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
        let (comm, element, shape) = (self.label(), Element::of::<E::Item>(), data.raw_dim());
        let shape = shape.slice();
        let mut data = self.agree(&call!(name, comm, op, element, shape), FlatMut::new(data))?;
        self.check_fit(data.values(), op, kind)?;
        self.unchecked().reduce(None, data.values(), op, kind);
        Ok(())
    }

    fn check_fit<T: Pod, R: Reduction<T>>(&self, values: &[T], op: R, kind: Reduce) -> Result<()> {
        let bounds = Bounds::of(values, op, self.size());
        let mut doubt = [i32::from(bounds.may_overflow())];
        if R::EXACT.is_some() {
            self.unchecked().reduce(None, &mut doubt, Max, Reduce::All);
        }
        if doubt == [1] { self.check_overflow(values, &bounds, op, kind) } else { Ok(()) }
    }
}
