//! MPI's collectives with a count for each rank, on one vector for each rank.
//!
//! As for any collective, the ranks must have agreed on the operation, the root and the lengths.
//! No rank sends or receives more than a chunk in all.

use super::{Communicator, byte, check, int};
use crate::{
    error::Result,
    sys::memory::{Unfilled, zeroed_vec},
};
use bytemuck::{Pod, cast_slice};
use mpi::ffi;
use smallvec::SmallVec;
use std::{
    ffi::{c_int, c_void},
    marker::PhantomData,
    ptr,
};

/// One part for each rank as MPI takes them: an address, and counts and displacements in bytes.
#[derive(Default)]
struct Placement {
    lowest: *mut u8,
    counts: SmallVec<c_int, 16>,
    displacements: SmallVec<c_int, 16>,
    /// Stands in for parts that lie too far apart for a displacement.
    staging: Option<Vec<u8>>,
}

impl Placement {
    /// The part of rank `skipped` counts as empty.
    fn new(parts: impl Iterator<Item = *mut [u8]>, skipped: Option<usize>) -> Result<Self> {
        let mut parts: SmallVec<*mut [u8], 16> = parts.collect();
        if let Some(part) = skipped.and_then(|rank| parts.get_mut(rank)) {
            *part = ptr::slice_from_raw_parts_mut(ptr::null_mut(), 0);
        }
        let counts = parts.iter().map(|part| int(part.len())).collect();
        // MPI reaches all parts from the address of one, so each allocation must be exposed. The
        // standard promises this only within one allocation; it takes a flat address space.
        let start = |part: &*mut [u8]| part.cast::<u8>().expose_provenance();
        let used = || parts.iter().filter(|part| !part.is_empty());
        let lowest = used().map(start).min().unwrap_or(0);
        let end = used().map(|part| start(part) + part.len()).max().unwrap_or(0);
        if end - lowest <= c_int::MAX as usize {
            let from_lowest =
                |part: &*mut [u8]| if part.is_empty() { 0 } else { int(start(part) - lowest) };
            let displacements = parts.iter().map(from_lowest).collect();
            let lowest = ptr::with_exposed_provenance_mut(lowest);
            return Ok(Self { lowest, counts, displacements, staging: None });
        }
        let (mut displacements, mut total) = (SmallVec::new(), 0);
        for part in &parts {
            displacements.push(int(total));
            total += part.len();
        }
        let mut staging = zeroed_vec(total)?;
        Ok(Self { lowest: staging.as_mut_ptr(), counts, displacements, staging: Some(staging) })
    }

    /// Some MPIs refuse a null address, or the same one twice, even with no data.
    fn buffer(&self) -> *mut c_void {
        if self.lowest.is_null() {
            ptr::from_ref(self).cast_mut().cast()
        } else {
            self.lowest.cast()
        }
    }

    /// Each rank's part of the staging buffer, if there is one.
    fn staged(&self) -> impl Iterator<Item = *mut [u8]> {
        let ranks = if self.staging.is_some() { self.counts.len() } else { 0 };
        (0..ranks).map(|rank| {
            let start = self.lowest.wrapping_add(self.displacements[rank] as usize);
            ptr::slice_from_raw_parts_mut(start, self.counts[rank] as usize)
        })
    }
}

/// What this rank sends to each rank. Its own part does not go through MPI.
pub struct Outgoing<'a, T> {
    own: &'a [T],
    placement: Placement,
    parts: PhantomData<&'a [Vec<T>]>,
}

impl<'a, T: Pod> Outgoing<'a, T> {
    /// `parts` is empty on a rank that only receives.
    pub fn new(parts: &'a [Vec<T>], own_rank: usize) -> Result<Self> {
        let bytes = parts.iter().map(|part| cast_slice::<T, u8>(part));
        let addresses = bytes.clone().map(|part| ptr::from_ref(part).cast_mut());
        let placement = Placement::new(addresses, Some(own_rank))?;
        for (staged, part) in placement.staged().zip(bytes) {
            // SAFETY: `staged` is part of a live buffer of ours, and no longer than `part`.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), staged.cast(), staged.len()) };
        }
        Ok(Self {
            own: parts.get(own_rank).map_or(&[], Vec::as_slice),
            placement,
            parts: PhantomData,
        })
    }
}

/// Room for what each rank sends to this one.
pub struct Incoming<T> {
    parts: Vec<Unfilled<T>>,
    /// The rank whose part does not come through MPI.
    own_rank: Option<usize>,
    placement: Placement,
}

impl<T: Pod> Incoming<T> {
    /// `lens` is empty on a rank that only sends. An all-gather has no `own_rank`, since MPI passes
    /// that part on from where it has put it.
    pub fn new(lens: &[usize], own_rank: Option<usize>) -> Result<Self> {
        let mut parts = lens.iter().map(|&len| Unfilled::new(len)).collect::<Result<Vec<_>>>()?;
        let placement = Placement::new(parts.iter_mut().map(Unfilled::bytes), own_rank)?;
        Ok(Self { parts, own_rank, placement })
    }

    /// # Safety
    ///
    /// MPI has written all that the placement describes.
    unsafe fn filled(mut self, own: &[T]) -> Vec<Vec<T>> {
        for (staged, part) in self.placement.staged().zip(&mut self.parts) {
            // SAFETY: `staged` is part of a live buffer of ours, and no longer than `part`.
            unsafe {
                ptr::copy_nonoverlapping(staged.cast::<u8>(), part.bytes().cast(), staged.len())
            };
        }
        let finish = |(rank, part): (usize, Unfilled<T>)| match self.own_rank == Some(rank) {
            true => part.copy_of(own),
            // SAFETY: MPI or the loop above has written it.
            false => unsafe { part.filled() },
        };
        self.parts.into_iter().enumerate().map(finish).collect()
    }
}

/// The address of an empty slice can equal `MPI_IN_PLACE`.
pub(super) fn address(bytes: *const [u8]) -> *mut c_void {
    if bytes.is_empty() { c"".as_ptr().cast_mut().cast() } else { bytes.cast_mut().cast() }
}

impl Communicator {
    pub fn gather_uneven<T: Pod>(
        &self,
        mine: &[T],
        incoming: Incoming<T>,
        root: usize,
    ) -> Vec<Vec<T>> {
        let is_root = self.rank == root;
        assert!(incoming.parts.len() == if is_root { self.size } else { 0 });
        assert!(incoming.own_rank == Some(self.rank));
        let (sent, to): (&[u8], _) =
            (if is_root { &[] } else { cast_slice(mine) }, &incoming.placement);
        // SAFETY: on the root the placement has live room for each rank, which sends just that much.
        unsafe {
            check(ffi::MPI_Gatherv(
                address(sent),
                int(sent.len()),
                byte(),
                to.buffer(),
                to.counts.as_ptr(),
                to.displacements.as_ptr(),
                byte(),
                int(root),
                self.raw(),
            ));
            incoming.filled(mine)
        }
    }

    pub fn all_gather_uneven<T: Pod>(&self, mine: &[T], incoming: Incoming<T>) -> Vec<Vec<T>> {
        assert!(incoming.parts.len() == self.size && incoming.own_rank.is_none());
        let (sent, to): (&[u8], _) = (cast_slice(mine), &incoming.placement);
        // SAFETY: as in `gather_uneven`, on every rank.
        unsafe {
            check(ffi::MPI_Allgatherv(
                address(sent),
                int(sent.len()),
                byte(),
                to.buffer(),
                to.counts.as_ptr(),
                to.displacements.as_ptr(),
                byte(),
                self.raw(),
            ));
            incoming.filled(mine)
        }
    }

    pub fn scatter_uneven<T: Pod>(
        &self,
        outgoing: Outgoing<T>,
        mut mine: Unfilled<T>,
        root: usize,
    ) -> Vec<T> {
        let (is_root, from) = (self.rank == root, &outgoing.placement);
        assert!(!is_root || (from.counts.len() == self.size && from.counts[root] == 0));
        let room = mine.bytes();
        // SAFETY: on the root the placement has a live part for each rank, which just fills its room.
        unsafe {
            check(ffi::MPI_Scatterv(
                from.buffer(),
                from.counts.as_ptr(),
                from.displacements.as_ptr(),
                byte(),
                address(room),
                if is_root { 0 } else { int(room.len()) },
                byte(),
                int(root),
                self.raw(),
            ));
            if is_root { mine.copy_of(outgoing.own) } else { mine.filled() }
        }
    }

    pub fn all_to_all_uneven<T: Pod>(
        &self,
        outgoing: Outgoing<T>,
        incoming: Incoming<T>,
    ) -> Vec<Vec<T>> {
        let (from, to) = (&outgoing.placement, &incoming.placement);
        assert!(from.counts.len() == self.size && to.counts.len() == self.size);
        // SAFETY: both placements have a live part for each rank, as long as that rank's for us.
        unsafe {
            check(ffi::MPI_Alltoallv(
                from.buffer(),
                from.counts.as_ptr(),
                from.displacements.as_ptr(),
                byte(),
                to.buffer(),
                to.counts.as_ptr(),
                to.displacements.as_ptr(),
                byte(),
                self.raw(),
            ));
            incoming.filled(outgoing.own)
        }
    }
}
