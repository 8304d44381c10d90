//! Uneven gathers into one buffer of the caller's.

use super::{Comm, Payload, flat};
use crate::{
    elements::Elements,
    error::{Result, check_count},
    runtime::{Call, ElementType, call},
    sys::memory::{Buffer, Pool},
};
use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};

/// What a rank tells all others, in elements, so that each can see whether the parts fit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sizes {
    part: usize,
    room: usize,
    /// How much of the part follows in the agreement's payload: all of it, or nothing.
    carried: usize,
}

impl Comm {
    /// Fills the root's `all` with every rank's data, one part after another in rank order. The
    /// parts may have any lengths that add up to that of `all`. It allocates nothing. Collective.
    pub fn gather_uneven_into<E: Elements + ?Sized>(
        &self,
        mine: &E,
        all: Option<&mut [E::Item]>,
        root: usize,
    ) -> Result<()> {
        let (comm, element) = (self.label(), ElementType::of::<E::Item>());
        let _span = self.span("gather_uneven_into", mine.elements().len() * element.size);
        let call = call!("gather_uneven_into", comm, root, element);
        let buffers =
            self.own_if_root(all, root).and_then(|all| Ok((flat(&mine.elements())?, all)));
        let (mine, all) = self.own_part(&call, buffers)?;
        self.gather_flat(&call, &mine, all.unwrap_or_default(), Some(root))
    }

    /// [`gather_uneven_into`](Self::gather_uneven_into) on every rank; see
    /// [`reduce_scatter_into`](Self::reduce_scatter_into) for an example. Collective.
    pub fn all_gather_uneven_into<E: Elements + ?Sized>(
        &self,
        mine: &E,
        all: &mut [E::Item],
    ) -> Result<()> {
        let (comm, element) = (self.label(), ElementType::of::<E::Item>());
        let _span = self.span("all_gather_uneven_into", mine.elements().len() * element.size);
        let call = call!("all_gather_uneven_into", comm, element);
        self.gather_flat(&call, &self.own_part(&call, flat(&mine.elements()))?, all, None)
    }

    fn gather_flat<T: Pod>(
        &self,
        call: &Call,
        mine: &[T],
        all: &mut [T],
        root: Option<usize>,
    ) -> Result<()> {
        let mut sizes = Buffer::new(Pool::Receives, self.size() * size_of::<Sizes>());
        let sizes: &mut [Sizes] = cast_slice_mut(&mut sizes);
        let records = self.agree_on_sizes(call, mine, all.len(), root, sizes)?;
        let total = sizes.iter().map(|of_rank| of_rank.part).fold(0, usize::saturating_add);
        let fits = |rank: usize| check_count("elements to gather into", total, sizes[rank].room);
        match root {
            Some(root) => fits(root)?,
            // All ranks see a misfit, and agree again to learn whose it is.
            None if (0..self.size()).any(|rank| sizes[rank].room != total) => {
                return self.agree(call, fits(self.rank()));
            }
            None => {}
        }

        let lens = sizes.iter().map(|of_rank| of_rank.part * size_of::<T>());
        let (mine, mut all): (&[u8], &mut [u8]) = (cast_slice(mine), cast_slice_mut(all));
        let is_carried =
            |rank: usize| Some(rank) == root || sizes[rank].carried == sizes[rank].part;
        if let Some(records) = records.filter(|_| (0..self.size()).all(is_carried)) {
            if root.is_none_or(|root| root == self.rank()) {
                self.place_parts::<T>(&records, mine, all, lens);
            }
        } else if total * size_of::<T>() <= self.chunk_limit() {
            self.unchecked().gather_flat(mine, all, lens, root);
        } else {
            let places = lens.map_while(|len| all.split_off_mut(..len)).enumerate();
            self.exchange(call, self.receivers(root).map(|rank| (rank, mine)), places);
        }
        Ok(())
    }

    /// Agrees on `call`, and fills in every rank's `sizes`. Unless the ranks are too many, the result
    /// holds a record of each: its sizes, and its part if that is small.
    fn agree_on_sizes<T: Pod>(
        &self,
        call: &Call,
        mine: &[T],
        room: usize,
        root: Option<usize>,
        sizes: &mut [Sizes],
    ) -> Result<Option<Payload>> {
        let mut own = Sizes { part: mine.len(), room, carried: 0 };
        let share = self.payload_limit() / self.size();
        let Some(most_bytes) = share.checked_sub(size_of::<Sizes>()) else {
            return self
                .gather_bytes(call, bytes_of(&own), cast_slice_mut(sizes), None)
                .map(|()| None);
        };
        if size_of_val(mine) <= most_bytes && root != Some(self.rank()) {
            own.carried = mine.len();
        }
        let mut record = self.record_buffer();
        record.append(bytes_of(&own));
        record.append(cast_slice(&mine[..own.carried]));
        let records = Payload::concatenate(self.team(), call, 0, &record)?;
        self.read_records::<T>(&records).for_each(|(rank, of_rank, _)| sizes[rank] = of_rank);
        Ok(Some(records))
    }

    /// Copies the carried parts and our own into `all`, where they take `lens` bytes each.
    fn place_parts<T>(
        &self,
        records: &Payload,
        mine: &[u8],
        all: &mut [u8],
        lens: impl Iterator<Item = usize>,
    ) {
        let mut starts = Buffer::new(Pool::Receives, self.size() * size_of::<usize>());
        let (starts, mut end) = (cast_slice_mut::<_, usize>(&mut starts), 0);
        for (start, len) in starts.iter_mut().zip(lens) {
            (*start, end) = (end, end + len);
        }
        for (rank, _, carried) in self.read_records::<T>(records) {
            let part = if rank == self.rank() { mine } else { carried };
            all[starts[rank]..][..part.len()].copy_from_slice(part);
        }
    }

    /// Each record's rank, sizes and carried bytes.
    fn read_records<'a, T>(
        &self,
        records: &'a Payload,
    ) -> impl Iterator<Item = (usize, Sizes, &'a [u8])> {
        let mut rest = records.bytes().unwrap_or_default();
        (0..self.size()).map_while(move |position| {
            let sizes: Sizes = pod_read_unaligned(rest.split_off(..size_of::<Sizes>())?);
            let carried = rest.split_off(..sizes.carried * size_of::<T>())?;
            Some((self.rank_at(position), sizes, carried))
        })
    }
}
