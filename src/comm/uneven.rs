//! Collectives whose receivers do not know the sizes beforehand.
//!
//! A few values come with the agreement. More go through MPI's call with a count for each rank, and
//! more than its counts can hold through private messages.

use super::{
    Comm, flat,
    lengths::{Lengths, Pattern, expect_memory},
    on_root,
    payload::{Payload, vec_from},
};
use crate::{
    elements::{Element, Elements},
    error::{Result, check_count},
    runtime::{Call, ElementType, Tag, call},
    sys::{
        memory::{Unfilled, zeroed_vec},
        mpi::{Incoming, Outgoing, Requests},
    },
};
use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use ndarray::{Array, Dimension};

impl Comm {
    /// Gives every rank the root's vector, whose length only the root knows. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let input = (world.rank() == 0).then(|| b"steps = 10".to_vec());
    /// assert_eq!(world.broadcast_vec(input, 0)?, b"steps = 10");
    /// # Ok(()) }) }
    /// ```
    pub fn broadcast_vec<T: Element>(&self, data: Option<Vec<T>>, root: usize) -> Result<Vec<T>> {
        let span = self.span("broadcast_vec", 0);
        let array = self.broadcast_array(data.map(Array::from_vec), root)?;
        span.add_bytes(array.len() * size_of::<T>());
        Ok(array.into_raw_vec_and_offset().0)
    }

    /// Gives every rank the root's array, whose shape only the root knows. Collective.
    pub fn broadcast_array<T: Element, D: Dimension>(
        &self,
        array: Option<Array<T, D>>,
        root: usize,
    ) -> Result<Array<T, D>> {
        let (comm, element, axes) = (self.label(), ElementType::of::<T>(), D::NDIM);
        let span = self.span("broadcast_array", 0);
        let call = call!("broadcast_array", comm, root, element, axes);
        let array =
            self.own_if_root(array, root).and_then(|array| array.map(row_major).transpose());
        let array = self.broadcast_array_in(&call, self.own_part(&call, array)?, root)?;
        span.add_bytes(array.len() * element.size);
        Ok(array)
    }

    /// Agrees on `call`, and broadcasts the vector that the root alone has.
    pub(super) fn broadcast_vec_in<T: Pod>(
        &self,
        call: &Call,
        data: Option<Vec<T>>,
        root: usize,
    ) -> Result<Vec<T>> {
        let array = self.broadcast_array_in(call, data.map(Array::from_vec), root)?;
        Ok(array.into_raw_vec_and_offset().0)
    }

    /// The same for a row-major array.
    fn broadcast_array_in<T: Pod, D: Dimension>(
        &self,
        call: &Call,
        array: Option<Array<T, D>>,
        root: usize,
    ) -> Result<Array<T, D>> {
        // The payload is the number of axes, the shape and the data, or as many of these as fit.
        let mut sent = self.record_buffer();
        if let Some(array) = &array {
            let data = array.as_slice().expect("a row-major array");
            let shape_bytes = size_of::<usize>() + size_of_val(array.shape());
            sent.append(self.if_few(bytes_of(&array.ndim()), shape_bytes));
            sent.append(self.if_few(cast_slice(array.shape()), shape_bytes));
            sent.append(self.if_few(cast_slice(data), shape_bytes + size_of_val(data)));
        }
        let payload = Payload::concatenate(self.team(), call, 0, &sent)?;
        let (shape, data) = match payload.bytes() {
            Some(carried) => split_shape(carried),
            None => (self.broadcast_shape(array.as_ref().map(Array::raw_dim), root), &[][..]),
        };

        let (len, bytes) = (shape.size(), shape.size() * size_of::<T>());
        let shaped = |values| Array::from_shape_vec(shape, values).expect("the shape of an array");
        if data.len() == bytes {
            return Ok(array.unwrap_or_else(|| shaped(vec_from(data, len))));
        }
        let array = array.map_or_else(|| zeroed_vec(len).map(shaped), Ok);
        let mut array =
            if self.is_large(bytes) { self.agree(call, array)? } else { expect_memory(array) };
        let values = array.as_slice_mut().expect("a row-major array");
        self.unchecked().broadcast(cast_slice_mut(values), root);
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
        let (comm, element) = (self.label(), ElementType::of::<E::Item>());
        let _span = self.span("gather_uneven", mine.elements().len() * element.size);
        let call = call!("gather_uneven", comm, root, element);
        let mine = self.check_root(root).and_then(|()| flat(&mine.elements()));
        let parts = self.gather_parts(&call, &self.own_part(&call, mine)?, Some(root))?;
        Ok((self.rank() == root).then_some(parts))
    }

    /// Gives every rank every rank's data, of any lengths, in rank order. Collective.
    #[doc(alias = "MPI_Allgatherv", alias = "Allgatherv")]
    pub fn all_gather_uneven<E: Elements + ?Sized>(&self, mine: &E) -> Result<Vec<Vec<E::Item>>> {
        let (comm, element) = (self.label(), ElementType::of::<E::Item>());
        let _span = self.span("all_gather_uneven", mine.elements().len() * element.size);
        let call = call!("all_gather_uneven", comm, element);
        self.gather_parts(&call, &self.own_part(&call, flat(&mine.elements()))?, None)
    }

    /// Agrees on `call`, and gathers to `root` or to everyone. Other ranks get no parts.
    #[inline]
    pub(super) fn gather_parts<T: Pod>(
        &self,
        call: &Call,
        mine: &[T],
        root: Option<usize>,
    ) -> Result<Vec<Vec<T>>> {
        let (pattern, sent) =
            (root.map_or(Pattern::AllGather, |root| Pattern::Gather { root }), [mine]);
        let lengths = Lengths::agree(self, call, pattern, &sent)?;
        if lengths.carried_all() {
            return Ok(lengths.carried_parts());
        }
        let (lens, own_rank) = (lengths.received(), root.map(|_| self.rank()));
        match (lengths.prepare(&lens, || Incoming::new(&lens, own_rank))?, root) {
            (Some(incoming), Some(root)) => {
                Ok(self.unchecked().gather_uneven(mine, incoming, root))
            }
            (Some(incoming), None) => Ok(self.unchecked().all_gather_uneven(mine, incoming)),
            (None, _) => {
                let sends = self.receivers(root).map(|rank| (rank, mine));
                self.exchange_parts(call, sends, lens.into_iter().enumerate())
            }
        }
    }

    /// The root, or without one all ranks. Each sender begins with another, to spread the load.
    pub(super) fn receivers(&self, root: Option<usize>) -> impl Iterator<Item = usize> {
        let all = (self.rank()..self.size()).chain(0..self.rank());
        all.filter(move |&rank| root.is_none_or(|root| root == rank))
    }

    /// Gives each rank its own one of the root's vectors. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let parts = (world.rank() == 0).then(|| Vec::from_iter((0..world.size()).map(|len| vec![0.5; len])));
    /// assert_eq!(world.scatter_uneven(parts.as_deref(), 0)?.len(), world.rank());
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Scatterv", alias = "Scatterv")]
    pub fn scatter_uneven<T: Element>(
        &self,
        parts: Option<&[Vec<T>]>,
        root: usize,
    ) -> Result<Vec<T>> {
        let (comm, element) = (self.label(), ElementType::of::<T>());
        let _span = self.span("scatter_uneven", parts.map_or(0, bytes_in));
        let call = call!("scatter_uneven", comm, root, element);
        let parts = self.own_part(&call, on_root(self, root, parts, self.size()))?;
        let lengths = Lengths::agree(self, &call, Pattern::Scatter { root }, parts)?;
        if lengths.carried_all() {
            return Ok(lengths.carried_part());
        }
        let len = lengths.received()[0];
        let allocate = || Ok((Outgoing::new(parts, self.rank())?, Unfilled::new(len)?));
        if let Some((outgoing, mine)) = lengths.prepare(&[len], allocate)? {
            return Ok(self.unchecked().scatter_uneven(outgoing, mine, root));
        }
        let sends = parts.iter().map(Vec::as_slice).enumerate();
        Ok(self.exchange_parts(&call, sends, [(root, len)])?.remove(0))
    }

    /// Sends `parts[r]` to rank `r`, and returns what each rank had for this one. Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mut buckets = vec![Vec::new(); world.size()];
    /// (0..10).for_each(|key| buckets[key % world.size()].push(key));
    /// let ours = world.all_to_all_uneven(&buckets)?.concat();
    /// assert!(ours.iter().all(|key| key % world.size() == world.rank()));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Alltoallv", alias = "Alltoallv")]
    pub fn all_to_all_uneven<T: Element>(&self, parts: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let (comm, element) = (self.label(), ElementType::of::<T>());
        let _span = self.span("all_to_all_uneven", bytes_in(parts));
        let call = call!("all_to_all_uneven", comm, element);
        self.own_part(&call, check_count("parts (one for each rank)", self.size(), parts.len()))?;
        let lengths = Lengths::agree(self, &call, Pattern::AllToAll, parts)?;
        if lengths.carried_all() {
            return Ok(lengths.carried_parts());
        }
        let (rank, lens) = (self.rank(), lengths.received());
        let allocate = || Ok((Outgoing::new(parts, rank)?, Incoming::new(&lens, Some(rank))?));
        if let Some((outgoing, incoming)) = lengths.prepare(&lens, allocate)? {
            return Ok(self.unchecked().all_to_all_uneven(outgoing, incoming));
        }
        let sends = parts.iter().map(Vec::as_slice).enumerate();
        self.exchange_parts(&call, sends, lens.into_iter().enumerate())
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

fn bytes_in<T>(parts: &[Vec<T>]) -> usize {
    parts.iter().map(|part| size_of_val(&part[..])).sum()
}

fn row_major<T: Pod, D: Dimension>(array: Array<T, D>) -> Result<Array<T, D>> {
    if array.is_standard_layout() {
        return Ok(array);
    }
    let values = flat(&array.view())?.into_owned();
    Ok(Array::from_shape_vec(array.raw_dim(), values).expect("one value for each cell"))
}

/// The shape at the start of a payload, and the bytes behind it.
fn split_shape<D: Dimension>(payload: &[u8]) -> (D, &[u8]) {
    let (axes, rest) = payload.split_first_chunk().expect("the number of axes");
    let mut shape = D::zeros(usize::from_ne_bytes(*axes));
    let (lens, data) = rest.split_at(size_of_val(shape.slice()));
    cast_slice_mut(shape.slice_mut()).copy_from_slice(lens);
    (shape, data)
}
