//! Communicators that belong to someone else.

use super::{check, environment};
use crate::error::{Error, Result};
use mpi::{ffi, raw::AsRaw, topology::SimpleCommunicator, traits::*};
use std::marker::PhantomData;

/// A communicator handle from C or Fortran, to pass to [`Comm::from_mpi`](crate::Comm::from_mpi).
/// It stays its owner's, and is never freed here.
#[derive(Debug)]
pub struct ForeignComm(pub(super) ffi::MPI_Comm, PhantomData<*const ()>);

impl ForeignComm {
    /// Wraps a C `MPI_Comm`. Local.
    ///
    /// # Safety
    ///
    /// - The handle comes from the MPI library that this crate is linked with.
    /// - It is `MPI_COMM_NULL` or a communicator that is not freed while this value lives.
    pub unsafe fn from_c(handle: ffi::MPI_Comm) -> Self {
        Self(handle, PhantomData)
    }

    /// Wraps a Fortran `INTEGER` handle, or what mpi4py's `py2f` returns. Local.
    ///
    /// # Safety
    ///
    /// - MPI is running.
    /// - The handle meets the terms of [`from_c`](Self::from_c).
    #[doc(alias = "MPI_Comm_f2c")]
    pub unsafe fn from_fortran(handle: ffi::RSMPI_Fint) -> Self {
        // SAFETY: the caller vouches for the handle.
        unsafe { Self::from_c(ffi::RSMPI_Comm_f2c(handle)) }
    }

    pub(crate) fn borrow(comm: &impl AsRaw<Raw = ffi::MPI_Comm>) -> Result<Self> {
        environment::check_usable()?;
        let (handle, mut is_inter) = (comm.as_raw(), 0);
        // SAFETY: reads a constant.
        if handle == unsafe { ffi::RSMPI_COMM_NULL } {
            return Err(refusal("MPI_COMM_NULL"));
        }
        // SAFETY: `AsRaw` is an unsafe trait, whose implementors give live handles.
        check(unsafe { ffi::MPI_Comm_test_inter(handle, &mut is_inter) });
        if is_inter == 0 {
            Ok(Self(handle, PhantomData))
        } else {
            Err(refusal("(an intercommunicator)"))
        }
    }

    /// The world rank of each member, in the communicator's order. Local.
    pub(crate) fn world_ranks(&self) -> Result<Vec<usize>> {
        let world = SimpleCommunicator::world();
        // Open MPI's translation takes quadratic time.
        if self.0 == world.as_raw() {
            return Ok((0..world.size() as usize).collect());
        }
        // SAFETY: the handle is a live intracommunicator, both lists have one entry for each of
        // its ranks, and the group is ours to free.
        let in_world = unsafe {
            let (mut group, mut size) = (ffi::RSMPI_GROUP_NULL, 0);
            check(ffi::MPI_Comm_size(self.0, &mut size));
            check(ffi::MPI_Comm_group(self.0, &mut group));
            let (ranks, mut in_world) = (Vec::from_iter(0..size), vec![0; size as usize]);
            check(ffi::MPI_Group_translate_ranks(
                group,
                size,
                ranks.as_ptr(),
                world.group().as_raw(),
                in_world.as_mut_ptr(),
            ));
            check(ffi::MPI_Group_free(&mut group));
            in_world
        };
        // `MPI_UNDEFINED` is negative.
        in_world
            .into_iter()
            .map(usize::try_from)
            .collect::<Result<_, _>>()
            .map_err(|_| refusal("(one that joins several jobs)"))
    }

    /// Returns once all ranks have called it, or with `false` if MPI finds one in another call.
    pub(crate) fn meet(&self) -> bool {
        // SAFETY: the handle is live and gets its own handler back, and a barrier has no buffer.
        unsafe {
            let (mut barrier, mut handler) = (ffi::RSMPI_REQUEST_NULL, ffi::RSMPI_ERRORS_RETURN);
            check(ffi::MPI_Comm_get_errhandler(self.0, &mut handler));
            check(ffi::MPI_Comm_set_errhandler(self.0, ffi::RSMPI_ERRORS_RETURN));
            let (mut code, mut is_done) = (ffi::MPI_Ibarrier(self.0, &mut barrier), 0);
            while code == 0 && is_done == 0 {
                std::thread::yield_now();
                code = ffi::MPI_Test(&mut barrier, &mut is_done, ffi::RSMPI_STATUS_IGNORE);
            }
            check(ffi::MPI_Comm_set_errhandler(self.0, handler));
            check(ffi::MPI_Errhandler_free(&mut handler));
            code == 0
        }
    }
}

fn refusal(value: &str) -> Error {
    let cure = "pass an intracommunicator of this rank, within MPI_COMM_WORLD";
    Error::Invalid { what: "the communicator", value: value.into(), cure }
}

// SAFETY: the constructors' callers vouch for the handle.
unsafe impl AsRaw for ForeignComm {
    type Raw = ffi::MPI_Comm;

    fn as_raw(&self) -> Self::Raw {
        self.0
    }
}
