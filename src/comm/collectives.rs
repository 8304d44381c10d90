//! Collectives that move equal shares.

use super::{Comm, FlatMut, flat};
use crate::{
    elements::{Elements, ElementsMut},
    error::{Result, check_count},
    runtime::{Element, call},
    sys::memory::zeroed_vec,
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use std::slice;

/// The root's buffer of `expected` elements, or an empty one on any other rank.
pub fn on_root<T, B: AsRef<[T]> + Default>(
    comm: &Comm,
    root: usize,
    buffer: Option<B>,
    expected: usize,
) -> Result<B> {
    let Some(buffer) = comm.own_if_root(buffer, root)? else { return Ok(B::default()) };
    check_count("elements on the root", expected, buffer.as_ref().len()).map(|()| buffer)
}

impl Comm {
    /// Returns once every rank has called it. Collective.
    #[doc(alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<()> {
        let comm = self.label();
        self.agree(&call!("barrier", comm), Ok(()))
    }

    /// Gives every rank the root's data. All pass the same shape. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mut settings = if world.rank() == 0 { [0.1, 2.5] } else { [0.0; 2] };
    /// world.broadcast(&mut settings, 0)?;
    /// assert_eq!(settings, [0.1, 2.5]);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Bcast", alias = "Bcast")]
    pub fn broadcast<E: ElementsMut + ?Sized>(&self, data: &mut E, root: usize) -> Result<()> {
        let data = data.elements_mut();
        let (comm, element, shape) = (self.label(), Element::of::<E::Item>(), data.raw_dim());
        let shape = ndarray::Dimension::slice(&shape);
        let data = self.check_root(root).and_then(|()| FlatMut::new(data));
        let mut data = self.agree(&call!("broadcast", comm, root, element, shape), data)?;
        self.unchecked().broadcast(data.bytes(), root);
        Ok(())
    }

    /// Returns the root's value on every rank. Collective.
    pub fn broadcast_value<T: Pod>(&self, mut value: T, root: usize) -> Result<T> {
        self.broadcast(slice::from_mut(&mut value), root).map(|()| value)
    }

    /// Gives the root every rank's value, in rank order. Collective.
    #[doc(alias = "MPI_Gather")]
    pub fn gather<T: Pod>(&self, value: T, root: usize) -> Result<Option<Vec<T>>> {
        let mut all = (self.rank() == root).then(|| vec![value; self.size()]);
        self.gather_into(slice::from_ref(&value), all.as_deref_mut(), root).map(|()| all)
    }

    /// Fills the root's `all` with every rank's data, in rank order. Collective.
    pub fn gather_into<E: Elements + ?Sized>(
        &self,
        mine: &E,
        all: Option<&mut [E::Item]>,
        root: usize,
    ) -> Result<()> {
        let mine = mine.elements();
        let (comm, element, shape) = (self.label(), Element::of::<E::Item>(), mine.shape());
        let buffers = on_root(self, root, all, mine.len().saturating_mul(self.size()))
            .and_then(|all| Ok((flat(&mine)?, all)));
        let (mine, all) = self.agree(&call!("gather", comm, root, element, shape), buffers)?;
        self.unchecked().gather(cast_slice(&mine), cast_slice_mut(all), Some(root));
        Ok(())
    }

    /// Gives every rank every rank's value, in rank order. Collective.
    #[doc(alias = "MPI_Allgather", alias = "allgather")]
    pub fn all_gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        self.all_gather_into(slice::from_ref(&value), &mut all).map(|()| all)
    }

    /// Fills `all` with every rank's data, in rank order. Collective.
    #[doc(alias = "all_gather_into_tensor")]
    pub fn all_gather_into<E: Elements + ?Sized>(
        &self,
        mine: &E,
        all: &mut [E::Item],
    ) -> Result<()> {
        let mine = mine.elements();
        let (comm, element, shape) = (self.label(), Element::of::<E::Item>(), mine.shape());
        let check = check_count(
            "elements to gather into",
            mine.len().saturating_mul(self.size()),
            all.len(),
        );
        let mine = self
            .agree(&call!("all_gather", comm, element, shape), check.and_then(|()| flat(&mine)))?;
        self.unchecked().gather(cast_slice(&mine), cast_slice_mut(all), None);
        Ok(())
    }

    /// Gives each rank its own one of the root's values. Collective.
    #[doc(alias = "MPI_Scatter")]
    pub fn scatter<T: Pod>(&self, all: Option<&[T]>, root: usize) -> Result<T> {
        let mut mine = [T::zeroed()];
        self.scatter_into(all, &mut mine, root).map(|()| mine[0])
    }

    /// Fills each rank's data with its own share of the root's `all`. Collective.
    pub fn scatter_into<E: ElementsMut + ?Sized>(
        &self,
        all: Option<&[E::Item]>,
        mine: &mut E,
        root: usize,
    ) -> Result<()> {
        let mine = mine.elements_mut();
        let (comm, element, length) = (self.label(), Element::of::<E::Item>(), mine.len());
        let buffers = on_root(self, root, all, length.saturating_mul(self.size()))
            .and_then(|all| Ok((all, FlatMut::new(mine)?)));
        let (all, mut mine) =
            self.agree(&call!("scatter", comm, root, element, length), buffers)?;
        self.unchecked().scatter(cast_slice(all), mine.bytes(), root);
        Ok(())
    }

    /// Cuts `data` into one equal share for each rank, and returns the shares that the ranks had
    /// for this one, in rank order. Collective.
    #[doc(alias = "MPI_Alltoall", alias = "alltoall")]
    pub fn all_to_all<E: Elements + ?Sized>(&self, data: &E) -> Result<Vec<E::Item>> {
        let data = data.elements();
        self.exchange_shares(&data, zeroed_vec(data.len()))
    }

    /// [`all_to_all`](Self::all_to_all) into `received`, which is as long as `data`. Collective.
    pub fn all_to_all_into<E: Elements + ?Sized>(
        &self,
        data: &E,
        received: &mut [E::Item],
    ) -> Result<()> {
        self.exchange_shares(data, Ok(received)).map(drop)
    }

    fn exchange_shares<E: Elements + ?Sized, B: AsMut<[E::Item]>>(
        &self,
        data: &E,
        received: Result<B>,
    ) -> Result<B> {
        let data = data.elements();
        let (comm, element, length) = (self.label(), Element::of::<E::Item>(), data.len());
        let buffers = received.and_then(|mut received| {
            check_count(
                "elements to share out evenly",
                length.next_multiple_of(self.size()),
                length,
            )?;
            check_count("elements to receive into", length, received.as_mut().len())?;
            Ok((flat(&data)?, received))
        });
        let (data, mut received) =
            self.agree(&call!("all_to_all", comm, element, length), buffers)?;
        self.unchecked().all_to_all(cast_slice(&data), cast_slice_mut(received.as_mut()));
        Ok(received)
    }
}
