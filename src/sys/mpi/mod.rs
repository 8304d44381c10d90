//! Owning wrappers over MPI.
//!
//! Everything here is neither `Send` nor `Sync`, and its callers have checked that MPI is running
//! and that this is its main thread.

mod collectives;
mod communicator;
mod datatype;
pub mod environment;
mod file;
mod foreign;
mod in_place;
mod queues;
mod reduction;
mod requests;
mod storage;
mod subarray;
mod uneven;
mod window;

pub use collectives::Reduce;
pub use communicator::Communicator;
pub use datatype::Datatype;
pub use file::MpiFile;
pub use foreign::ForeignComm;
pub use in_place::InPlace;
pub use queues::{Loans, Queues};
pub use reduction::{BuiltIn, Max, Min, Operator, Sum};
pub use requests::{Address, Mode, Request, Requests};
pub use storage::Storage;
pub use subarray::{Subarray, SubarrayBuffer, SubarrayTiles};
pub use uneven::{Incoming, Outgoing};
pub use window::{SharedBlock, Window};

use mpi::ffi::{MPI_Datatype, MPI_Status};
use mpi::{raw::AsRaw, traits::Equivalence};
use std::{
    ffi::{c_int, c_void},
    panic::Location,
};

// SAFETY: `macros.c` defines these constants and functions with these types.
unsafe extern "C" {
    safe static PROCMESH_IN_PLACE: *mut c_void;
    safe static PROCMESH_ORDER_C: c_int;
    safe static PROCMESH_MODE_NOCHECK: c_int;
    safe static PROCMESH_MODE_RDONLY: c_int;
    safe static PROCMESH_MODE_WRONLY: c_int;
    safe static PROCMESH_WIN_MODEL: c_int;
    safe static PROCMESH_WIN_UNIFIED: c_int;
    safe static PROCMESH_MAX_ERROR_STRING: c_int;
    safe fn procmesh_source(status: &MPI_Status) -> c_int;
    safe fn procmesh_tag(status: &MPI_Status) -> c_int;
}

/// Data travels as plain bytes, so all ranks must share one byte order.
#[inline]
fn byte() -> MPI_Datatype {
    u8::equivalent_datatype().as_raw()
}

#[inline]
fn int(value: usize) -> c_int {
    value.try_into().expect("callers cut their counts to MPI's limit")
}

/// Ends the job unless MPI succeeded, so that no output is read after a failure.
#[inline]
#[track_caller]
fn check(code: c_int) {
    #[cold]
    fn fail(code: c_int, place: &Location) -> ! {
        environment::abort(&format!("MPI failed at {place}: {}", error_text(code)))
    }
    if code != 0 {
        fail(code, Location::caller());
    }
}

fn error_text(code: c_int) -> String {
    let (mut text, mut len) = (vec![0u8; PROCMESH_MAX_ERROR_STRING as usize], 0);
    // SAFETY: `text` has the size that MPI asks for.
    unsafe { mpi::ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut len) };
    String::from_utf8_lossy(&text[..len as usize]).into()
}

#[inline]
fn empty_status() -> MPI_Status {
    // SAFETY: a status is a struct of integers.
    unsafe { std::mem::zeroed() }
}

#[inline]
fn bytes_in(status: &MPI_Status) -> usize {
    let mut count = 0;
    // SAFETY: both pointers are valid for the call.
    check(unsafe { mpi::ffi::MPI_Get_count(status, byte(), &mut count) });
    count.max(0) as usize
}
