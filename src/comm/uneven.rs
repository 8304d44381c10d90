//! Collectives whose receivers do not know the sizes beforehand.
//!
//! Each agrees twice: on the call, and, once the sizes are known, that every rank found the memory.

use super::{Comm, flat, on_root};
use crate::{
    elements::Elements,
    error::{Result, check_count},
    runtime::{Call, Element, Tag, call},
    sys::{memory::zeroed_vec, mpi::Requests},
};
use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use ndarray::{Array, Dimension};

impl Comm {
    /// Gives every rank the root's vector, whose length only the root knows. Collective.
    #[doc(alias = "bcast", alias = "broadcast_object_list")]
    pub fn broadcast_vec<T: Pod>(&self, data: Option<Vec<T>>, root: usize) -> Result<Vec<T>> {
        Ok(self.broadcast_array(data.map(Array::from_vec), root)?.into_raw_vec_and_offset().0)
    }

    /// Gives every rank the root's array, whose shape only the root knows. Collective.
    pub fn broadcast_array<T: Pod, D: Dimension>(
        &self,
        array: Option<Array<T, D>>,
        root: usize,
    ) -> Result<Array<T, D>> {
        let (comm, element, axes) = (self.label(), Element::of::<T>(), D::NDIM);
        let call = call!("broadcast_array", comm, root, element, axes);
        let array = self.agree(&call, self.own_if_root(array, root))?;
        let shape = self.broadcast_shape(array.as_ref().map(Array::raw_dim), root);
        let row_major = match array {
            Some(array) if array.is_standard_layout() => Ok(array),
            other => zeroed_vec(shape.size()).map(|values| {
                let mut array =
                    Array::from_shape_vec(shape, values).expect("the shape of an array");
                other.inspect(|other| array.assign(other));
                array
            }),
        };
        let mut array = self.agree(&call, row_major)?;
        self.unchecked()
            .broadcast(cast_slice_mut(array.as_slice_mut().expect("a row-major array")), root);
        Ok(array)
    }

    /// For ranks that have agreed on `D` and the root.
    pub(crate) fn broadcast_shape<D: Dimension>(&self, shape: Option<D>, root: usize) -> D {
        let mut axes = shape.as_ref().map_or(0, D::ndim);
        self.unchecked().broadcast(bytes_of_mut(&mut axes), root);
        let mut shape = shape.unwrap_or_else(|| D::zeros(axes));
        self.unchecked().broadcast(cast_slice_mut(shape.slice_mut()), root);
        shape
    }

    /// Gives the root every rank's data, of any lengths, in rank order. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// if let Some(parts) = world.gather_uneven(&vec![7u8; world.rank()], 0)? {
    ///     assert!(parts.iter().map(Vec::len).eq(0..world.size()));
    /// }
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Gatherv", alias = "Gatherv")]
    pub fn gather_uneven<E: Elements + ?Sized>(
        &self,
        mine: &E,
        root: usize,
    ) -> Result<Option<Vec<Vec<E::Item>>>> {
        let (comm, element) = (self.label(), Element::of::<E::Item>());
        let call = call!("gather_uneven", comm, root, element);
        let mine =
            self.agree(&call, self.check_root(root).and_then(|()| flat(&mine.elements())))?;
        let mut lens = vec![0usize; if self.rank() == root { self.size() } else { 0 }];
        self.unchecked().gather(bytes_of(&mine.len()), cast_slice_mut(&mut lens), Some(root));
        let parts = self.exchange_parts(&call, [(root, &*mine)], lens.into_iter().enumerate())?;
        Ok((self.rank() == root).then_some(parts))
    }

    /// Gives every rank every rank's data, of any lengths, in rank order. Collective.
    #[doc(alias = "MPI_Allgatherv", alias = "Allgatherv")]
    pub fn all_gather_uneven<E: Elements + ?Sized>(&self, mine: &E) -> Result<Vec<Vec<E::Item>>> {
        /// Below this many bytes for each rank, fewer messages are worth one more copy.
        const SMALL_PART: usize = 32 << 10;
        let (comm, element) = (self.label(), Element::of::<E::Item>());
        let call = call!("all_gather_uneven", comm, element);
        let mine = self.agree(&call, flat(&mine.elements()))?;
        let mut lens = vec![0usize; self.size()];
        self.unchecked().gather(bytes_of(&mine.len()), cast_slice_mut(&mut lens), None);
        let total = lens.iter().fold(0usize, |total, &len| total.saturating_add(len));
        if total.saturating_mul(element.size.max(1))
            > self.unchecked().chunk.min(SMALL_PART * self.size())
        {
            return self.exchange_parts(
                &call,
                (self.rank()..self.size()).chain(0..self.rank()).map(|rank| (rank, &*mine)),
                lens.into_iter().enumerate(),
            );
        }
        let mut all: Vec<E::Item> = self.agree(&call, zeroed_vec(total))?;
        let bytes: Vec<usize> = lens.iter().map(|len| len * element.size).collect();
        self.unchecked().all_gather_uneven(cast_slice(&mine), cast_slice_mut(&mut all), &bytes);
        let mut rest = &all[..];
        Ok(lens.into_iter().filter_map(|len| rest.split_off(..len)).map(<[_]>::to_vec).collect())
    }

    /// Gives each rank its own one of the root's vectors. Collective.
    #[doc(alias = "MPI_Scatterv", alias = "Scatterv")]
    pub fn scatter_uneven<T: Pod>(&self, parts: Option<&[Vec<T>]>, root: usize) -> Result<Vec<T>> {
        let (comm, element) = (self.label(), Element::of::<T>());
        let call = call!("scatter_uneven", comm, root, element);
        let parts = self.agree(&call, on_root(self, root, parts, self.size()))?;
        let (lens, mut len): (Vec<usize>, _) = (parts.iter().map(Vec::len).collect(), 0);
        self.unchecked().scatter(cast_slice(&lens), bytes_of_mut(&mut len), root);
        Ok(self
            .exchange_parts(&call, parts.iter().map(Vec::as_slice).enumerate(), [(root, len)])?
            .remove(0))
    }

    /// Sends `parts[r]` to rank `r`, and returns what each rank had for this one. Collective.
    #[doc(alias = "MPI_Alltoallv", alias = "Alltoallv")]
    pub fn all_to_all_uneven<T: Pod>(&self, parts: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let (comm, element) = (self.label(), Element::of::<T>());
        let call = call!("all_to_all_uneven", comm, element);
        self.agree(&call, check_count("parts (one for each rank)", self.size(), parts.len()))?;
        let (sent, mut lens): (Vec<usize>, _) =
            (parts.iter().map(Vec::len).collect(), vec![0; self.size()]);
        self.unchecked().all_to_all(cast_slice(&sent), cast_slice_mut(&mut lens));
        self.exchange_parts(
            &call,
            parts.iter().map(Vec::as_slice).enumerate(),
            lens.into_iter().enumerate(),
        )
    }

    /// Returns one new vector for each of `receives`, which gives its sender and its length.
    fn exchange_parts<'a, T: Pod>(
        &self,
        call: &Call,
        sends: impl IntoIterator<Item = (usize, &'a [T])>,
        receives: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<Vec<Vec<T>>> {
        let parts = receives.into_iter().map(|(rank, len)| Ok((rank, zeroed_vec(len)?))).collect();
        let mut parts: Vec<(usize, Vec<T>)> = self.agree(call, parts)?;
        let sends = sends.into_iter().map(|(rank, part)| (rank, cast_slice(part)));
        self.exchange(
            call,
            sends,
            parts.iter_mut().map(|(rank, part)| (*rank, cast_slice_mut(part))),
        );
        Ok(parts.into_iter().map(|(_, part)| part).collect())
    }

    /// Private messages between ranks that have agreed on `call` and on the lengths.
    pub(crate) fn exchange<'a, 'b>(
        &self,
        call: &Call,
        sends: impl IntoIterator<Item = (usize, &'a [u8])>,
        receives: impl IntoIterator<Item = (usize, &'b mut [u8])>,
    ) {
        let context = self.context();
        let address = |rank: usize| context.network().address(self.peer(rank), Tag::Data);
        let limit = context.chunk_limit();
        Requests::scope(|requests| {
            for (rank, data) in receives {
                data.chunks_mut(limit).for_each(|chunk| requests.receive(chunk, address(rank)));
            }
            for (rank, data) in sends {
                data.chunks(limit).for_each(|chunk| requests.send(chunk, address(rank)));
            }
            context.wait_until(call, || requests.are_done());
        });
    }
}
