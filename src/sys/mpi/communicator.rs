//! An owned MPI communicator.

use super::{ForeignComm, check, environment, error_text, int};
use crate::error::{Error, Result};
use mpi::{
    ffi,
    topology::{CartesianCommunicator, SimpleCommunicator},
    traits::{AsRaw, Communicator as _, FromRaw, Group},
};
use std::{cell::Cell, ffi::c_int, marker::PhantomData, mem::ManuallyDrop};

thread_local! {
    static LIVE: Cell<usize> = const { Cell::new(0) };
}

/// Freeing a communicator is collective, so only [`free`](Self::free) does it, never a drop.
pub struct Communicator {
    mpi: ManuallyDrop<SimpleCommunicator>,
    pub rank: usize,
    pub size: usize,
    /// The most bytes to hand to MPI in one call; the same on every rank.
    pub chunk: usize,
    single_threaded: PhantomData<*const ()>,
}

impl Communicator {
    /// Calls one of MPI's constructors so that a refusal is returned, and not fatal. It gives
    /// `None` to a rank that is left out.
    ///
    /// # Safety
    ///
    /// `parent` is a live intracommunicator, and `construct` writes a new one, or the null handle.
    unsafe fn derive(
        parent: ffi::MPI_Comm,
        chunk: usize,
        construct: impl FnOnce(&mut ffi::MPI_Comm) -> c_int,
    ) -> Result<Option<Self>> {
        // SAFETY: the caller vouches for both handles, and the parent gets its own handler back.
        let mpi = unsafe {
            let (mut made, mut handler) = (ffi::RSMPI_COMM_NULL, ffi::RSMPI_ERRORS_RETURN);
            check(ffi::MPI_Comm_get_errhandler(parent, &mut handler));
            check(ffi::MPI_Comm_set_errhandler(parent, ffi::RSMPI_ERRORS_RETURN));
            let code = construct(&mut made);
            check(ffi::MPI_Comm_set_errhandler(parent, handler));
            check(ffi::MPI_Errhandler_free(&mut handler));
            if code != 0 {
                return Err(Error::NoCommunicator { live: LIVE.get(), reason: error_text(code) });
            } else if made == ffi::RSMPI_COMM_NULL {
                return Ok(None);
            }
            // rsmpi drops return codes, so it counts on errors being fatal.
            check(ffi::MPI_Comm_set_errhandler(made, ffi::RSMPI_ERRORS_ARE_FATAL));
            SimpleCommunicator::from_raw(made)
        };
        LIVE.set(LIVE.get() + 1);
        let (rank, size) = (mpi.rank() as usize, mpi.size() as usize);
        let mpi = ManuallyDrop::new(mpi);
        Ok(Some(Self { mpi, rank, size, chunk, single_threaded: PhantomData }))
    }

    /// A private communicator of the same members, in the order of their world ranks. Collective.
    pub fn private_copy(of: &ForeignComm, chunk: usize) -> Result<Self> {
        let key = SimpleCommunicator::world().rank();
        // SAFETY: a `ForeignComm` that the crate has borrowed is a live intracommunicator.
        unsafe { Self::derive(of.0, chunk, |made| ffi::MPI_Comm_split(of.0, 0, key, made)) }
            .map(|made| made.expect("a rank with a colour is a member"))
    }

    /// Collective.
    pub fn duplicate(&self) -> Result<Self> {
        // SAFETY: the handle is live.
        unsafe { Self::derive(self.raw(), self.chunk, |made| ffi::MPI_Comm_dup(self.raw(), made)) }
            .map(|made| made.expect("every rank is a member"))
    }

    /// The ranks that can share memory with this one. Collective.
    pub fn split_shared(&self) -> Result<Self> {
        // SAFETY: the handle is live.
        unsafe {
            let (kind, info) = (ffi::RSMPI_COMM_TYPE_SHARED, ffi::RSMPI_INFO_NULL);
            Self::derive(self.raw(), self.chunk, |made| {
                ffi::MPI_Comm_split_type(self.raw(), kind, int(self.rank), info, made)
            })
        }
        .map(|made| made.expect("a rank shares memory with itself"))
    }

    /// Collective. The colour and the key are below 2³¹.
    pub fn split(&self, color: Option<usize>, key: usize) -> Result<Option<Self>> {
        // SAFETY: the handle is live.
        unsafe {
            let color = color.map_or(ffi::RSMPI_UNDEFINED, int);
            Self::derive(self.raw(), self.chunk, |made| {
                ffi::MPI_Comm_split(self.raw(), color, int(key), made)
            })
        }
    }

    /// A communicator of these ranks, in this order. Collective over them alone.
    pub fn include(&self, ranks: impl Iterator<Item = usize>, tag: c_int) -> Result<Self> {
        let group = self.mpi.group().include(&Vec::from_iter(ranks.map(int)));
        // SAFETY: the handle and the group are live.
        unsafe {
            Self::derive(self.raw(), self.chunk, |made| {
                ffi::MPI_Comm_create_group(self.raw(), group.as_raw(), tag, made)
            })
        }
        .map(|made| made.expect("only members make a communicator"))
    }

    /// Keeps the order of the ranks. Collective.
    pub fn cartesian(&self, shape: &[usize], periodic: &[bool]) -> Option<CartesianCommunicator> {
        self.mpi.create_cartesian_communicator(
            &Vec::from_iter(shape.iter().copied().map(int)),
            periodic,
            false,
        )
    }

    /// How many communicators this process has made and not freed.
    pub fn live() -> usize {
        LIVE.get()
    }

    /// How many it may have. Some of what MPI can hold is left for windows and for the user.
    pub fn limit() -> usize {
        if environment::is_open_mpi() {
            60_000
        } else if environment::is_intel_mpi() {
            // It aborts once about 450 have each had a collective call, for want of shared memory.
            400
        } else {
            1_500
        }
    }

    pub fn as_mpi(&self) -> &SimpleCommunicator {
        &self.mpi
    }

    pub(super) fn raw(&self) -> ffi::MPI_Comm {
        self.mpi.as_raw()
    }

    /// Collective.
    pub fn free(self) {
        LIVE.set(LIVE.get() - 1);
        drop(ManuallyDrop::into_inner(self.mpi));
    }
}
