//! Collectives that move equal shares. A few values come with the agreement, and more through MPI.

use super::{Comm, FlatMut, Payload, flat};
use crate::{
    elements::{Element, Elements, ElementsMut},
    error::{Result, check_count},
    runtime::{Call, ElementType, call},
    sys::memory::zeroed_vec,
};
use bytemuck::{cast_slice, cast_slice_mut};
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
        let _span = self.span("barrier", 0);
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
        let (comm, element, shape) = (self.label(), ElementType::of::<E::Item>(), data.raw_dim());
        let shape = ndarray::Dimension::slice(&shape);
        let _span = self.span("broadcast", data.len() * element.size);
        let data = self.check_root(root).and_then(|()| FlatMut::new(data));
        let call = call!("broadcast", comm, root, element, shape);
        let mut data = self.own_part(&call, data)?;
        self.broadcast_bytes(&call, data.bytes(), root)
    }

    /// Agrees, and broadcasts.
    #[inline]
    pub(crate) fn broadcast_bytes(&self, call: &Call, data: &mut [u8], root: usize) -> Result<()> {
        let sent = if self.rank() == root { &*data } else { &[] };
        match self.agree_carrying(call, sent, data.len())?.bytes() {
            Some(carried) => data.copy_from_slice(carried),
            None => self.unchecked().broadcast(data, root),
        }
        Ok(())
    }

    /// Returns the root's value on every rank. Collective.
    pub fn broadcast_value<T: Element>(&self, mut value: T, root: usize) -> Result<T> {
        self.broadcast(slice::from_mut(&mut value), root).map(|()| value)
    }

    /// Gives the root every rank's value, in rank order. Collective.
    #[doc(alias = "MPI_Gather")]
    pub fn gather<T: Element>(&self, value: T, root: usize) -> Result<Option<Vec<T>>> {
        let mut all = (self.rank() == root).then(|| vec![value; self.size()]);
        self.gather_into(slice::from_ref(&value), all.as_deref_mut(), root).map(|()| all)
    }

    /// Fills the root's `all` with every rank's data, in rank order. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mut all = (world.rank() == 0).then(|| vec![0; 2 * world.size()]);
    /// world.gather_into(&[world.rank(), 7], all.as_deref_mut(), 0)?;
    /// assert!(all.is_none_or(|all| all.starts_with(&[0, 7])));
    /// # Ok(()) }) }
    /// ```
    pub fn gather_into<E: Elements + ?Sized>(
        &self,
        mine: &E,
        all: Option<&mut [E::Item]>,
        root: usize,
    ) -> Result<()> {
        let mine = mine.elements();
        let (comm, element, shape) = (self.label(), ElementType::of::<E::Item>(), mine.shape());
        let buffers = on_root(self, root, all, mine.len().saturating_mul(self.size()))
            .and_then(|all| Ok((flat(&mine)?, all)));
        let _span = self.span("gather", mine.len() * element.size);
        let call = call!("gather", comm, root, element, shape);
        let (mine, all) = self.own_part(&call, buffers)?;
        self.gather_bytes(&call, cast_slice(&mine), cast_slice_mut(all), Some(root))
    }

    /// Gives every rank every rank's value, in rank order. Collective.
    #[doc(alias = "MPI_Allgather", alias = "allgather")]
    pub fn all_gather<T: Element>(&self, value: T) -> Result<Vec<T>> {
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
        let (comm, element, shape) = (self.label(), ElementType::of::<E::Item>(), mine.shape());
        let check = check_count(
            "elements to gather into",
            mine.len().saturating_mul(self.size()),
            all.len(),
        );
        let _span = self.span("all_gather", mine.len() * element.size);
        let call = call!("all_gather", comm, element, shape);
        let mine = self.own_part(&call, check.and_then(|()| flat(&mine)))?;
        self.gather_bytes(&call, cast_slice(&mine), cast_slice_mut(all), None)
    }

    /// Agrees, and gathers to `root` or to everyone. `all` is empty on ranks that get nothing.
    pub(crate) fn gather_bytes(
        &self,
        call: &Call,
        mine: &[u8],
        all: &mut [u8],
        root: Option<usize>,
    ) -> Result<()> {
        let share = mine.len();
        match self.agree_carrying(call, mine, share.saturating_mul(self.size()))?.bytes() {
            Some(carried) => {
                for (rank, place) in all.chunks_exact_mut(share).enumerate() {
                    place.copy_from_slice(self.share_of(rank, carried, share));
                }
            }
            None => self.unchecked().gather(mine, all, root),
        }
        Ok(())
    }

    /// Gives each rank its own one of the root's values. Collective.
    #[doc(alias = "MPI_Scatter")]
    pub fn scatter<T: Element>(&self, all: Option<&[T]>, root: usize) -> Result<T> {
        let mut mine = [T::zeroed()];
        self.scatter_into(all, &mut mine, root).map(|()| mine[0])
    }

    /// Fills each rank's data with its own share of the root's `all`. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let all = (world.rank() == 0).then(|| Vec::from_iter(0..2 * world.size()));
    /// let mut mine = [0; 2];
    /// world.scatter_into(all.as_deref(), &mut mine, 0)?;
    /// assert_eq!(mine, [2 * world.rank(), 2 * world.rank() + 1]);
    /// # Ok(()) }) }
    /// ```
    pub fn scatter_into<E: ElementsMut + ?Sized>(
        &self,
        all: Option<&[E::Item]>,
        mine: &mut E,
        root: usize,
    ) -> Result<()> {
        let mine = mine.elements_mut();
        let (comm, element, length) = (self.label(), ElementType::of::<E::Item>(), mine.len());
        let buffers = on_root(self, root, all, length.saturating_mul(self.size()))
            .and_then(|all| Ok((all, FlatMut::new(mine)?)));
        let _span = self.span("scatter", length * element.size);
        let call = call!("scatter", comm, root, element, length);
        let (all, mut mine) = self.own_part(&call, buffers)?;
        self.scatter_bytes(&call, cast_slice(all), mine.bytes(), root)
    }

    /// Agrees, and scatters. `all` is empty off the root.
    pub(crate) fn scatter_bytes(
        &self,
        call: &Call,
        all: &[u8],
        mine: &mut [u8],
        root: usize,
    ) -> Result<()> {
        let share = mine.len();
        match self.agree_carrying(call, all, share.saturating_mul(self.size()))?.bytes() {
            Some(carried) => mine.copy_from_slice(&carried[self.rank() * share..][..share]),
            None => self.unchecked().scatter(all, mine, root),
        }
        Ok(())
    }

    /// Cuts `data` into one equal share for each rank, and returns the shares that the ranks had
    /// for this one, in rank order. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let for_each_rank = Vec::from_iter((0..world.size()).map(|to| [world.rank(), to]));
    /// let from_each_rank = world.all_to_all(&for_each_rank)?;
    /// assert_eq!(from_each_rank[0], [0, world.rank()]);
    /// # Ok(()) }) }
    /// ```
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
        let (comm, element, length) = (self.label(), ElementType::of::<E::Item>(), data.len());
        let buffers = received.and_then(|mut received| {
            check_count(
                "elements to share out evenly",
                length.next_multiple_of(self.size()),
                length,
            )?;
            check_count("elements to receive into", length, received.as_mut().len())?;
            Ok((flat(&data)?, received))
        });
        let _span = self.span("all_to_all", length * element.size);
        let call = call!("all_to_all", comm, element, length);
        let (data, mut received) = self.own_part(&call, buffers)?;
        self.all_to_all_bytes(&call, cast_slice(&data), cast_slice_mut(received.as_mut()))?;
        Ok(received)
    }

    fn all_to_all_bytes(&self, call: &Call, sent: &[u8], received: &mut [u8]) -> Result<()> {
        let share = sent.len() / self.size();
        match self.agree_carrying(call, sent, sent.len().saturating_mul(self.size()))?.bytes() {
            Some(carried) => {
                for (rank, place) in received.chunks_exact_mut(share).enumerate() {
                    let theirs = self.share_of(rank, carried, sent.len());
                    place.copy_from_slice(&theirs[self.rank() * share..][..share]);
                }
            }
            None => self.unchecked().all_to_all(sent, received),
        }
        Ok(())
    }

    /// Agrees on `call`, and brings every rank what all have `sent`, if that `total` is small.
    #[inline]
    fn agree_carrying(&self, call: &Call, sent: &[u8], total: usize) -> Result<Payload> {
        Payload::concatenate(self.team(), call, 0, self.if_few(sent, total))
    }
}
