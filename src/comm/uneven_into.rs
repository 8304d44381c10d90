//! Uneven gathers into one buffer of the caller's.

use super::{Comm, flat};
use crate::{
    elements::Elements,
    error::{Result, check_count},
    runtime::{Call, ElementType, call},
    sys::memory::{Buffer, Pool},
};
use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, cast_slice_mut};

/// What a rank tells all others, in elements, so that each can see whether the parts fit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sizes {
    part: usize,
    room: usize,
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
        let own = Sizes { part: mine.len(), room: all.len() };
        let mut sizes = Buffer::new(Pool::Receives, self.size() * size_of::<Sizes>());
        self.gather_bytes(call, bytes_of(&own), &mut sizes, None)?;
        let sizes: &[Sizes] = cast_slice(&sizes);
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
        if total * size_of::<T>() <= self.chunk_limit() {
            self.unchecked().gather_flat(mine, all, lens, root);
        } else {
            let places = lens.map_while(|len| all.split_off_mut(..len)).enumerate();
            self.exchange(call, self.receivers(root).map(|rank| (rank, mine)), places);
        }
        Ok(())
    }
}
