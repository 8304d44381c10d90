//! An owned MPI communicator.

use super::{ForeignComm, environment, int};
use mpi::{
    ffi,
    topology::{CartesianCommunicator, SimpleCommunicator},
    traits::{AsRaw, Communicator as _},
};
use std::{cell::Cell, marker::PhantomData, mem::ManuallyDrop};

thread_local! {
    static LIVE: Cell<usize> = const { Cell::new(0) };
}

pub struct Communicator {
    mpi: ManuallyDrop<SimpleCommunicator>,
    pub rank: usize,
    pub size: usize,
    /// The most bytes to hand to MPI in one call; the same on every rank.
    pub chunk: usize,
    single_threaded: PhantomData<*const ()>,
}

impl Communicator {
    pub(super) fn new(mpi: SimpleCommunicator, chunk: usize) -> Self {
        LIVE.set(LIVE.get() + 1);
        let (rank, size) = (mpi.rank() as usize, mpi.size() as usize);
        Self { mpi: ManuallyDrop::new(mpi), rank, size, chunk, single_threaded: PhantomData }
    }

    /// A private communicator of the same members, in the order of their world ranks. Collective.
    pub fn private_copy(of: &ForeignComm, chunk: usize) -> Self {
        Self::new(of.reordered(SimpleCommunicator::world().rank() as usize), chunk)
    }

    /// The ranks that can share memory with this one. Collective.
    pub fn split_shared(&self) -> Self {
        Self::new(self.mpi.split_shared(int(self.rank)), self.chunk)
    }

    /// Keeps the order of the ranks. Collective.
    pub fn cartesian(&self, shape: &[usize], periodic: &[bool]) -> Option<CartesianCommunicator> {
        self.mpi.create_cartesian_communicator(
            &Vec::from_iter(shape.iter().copied().map(int)),
            periodic,
            false,
        )
    }

    /// How many communicators this process holds, and how many it may: past its supply of ids, MPI
    /// would abort. Some are left for windows and for the user.
    pub fn supply() -> (usize, usize) {
        (LIVE.get(), if environment::is_open_mpi() { 60_000 } else { 1_500 })
    }

    pub fn as_mpi(&self) -> &SimpleCommunicator {
        &self.mpi
    }

    pub(super) fn raw(&self) -> ffi::MPI_Comm {
        self.mpi.as_raw()
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        LIVE.set(LIVE.get() - 1);
        if !mpi::environment::is_finalized() {
            // SAFETY: this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.mpi) };
        }
    }
}
