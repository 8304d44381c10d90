//! The crate's own MPI messages, on a communicator that no user can reach.

use super::Peer;
use crate::{
    error::Result,
    sys::{
        memory::Unfilled,
        mpi::{Address, Communicator, Mode, Request},
    },
};
use bytemuck::Pod;
use std::ffi::c_int;

/// What a message is for.
#[derive(Clone, Copy)]
pub enum Tag {
    NewCommunicator,
    Header,
    /// The calls and errors of a failed agreement.
    Details,
    /// Has the receiver discard data that was sent ahead of an agreement that failed.
    Retraction,
    /// For the deadlock detector.
    Notice,
    /// Asks a waiting rank to say where it is, since the job is ending.
    Stop,
    /// Says that the sender is ending the job, with any reports that it hands over.
    Failure,
    /// The chunks of a user's long message.
    Body,
    /// The data of a collective call.
    Data,
    /// The data of an exchange between neighbours, by the call's digest. Its receives are posted
    /// before the calls are compared, and so should not match those of another call.
    Halo(u64),
}

impl Tag {
    #[inline]
    pub fn raw(self) -> c_int {
        match self {
            Self::NewCommunicator => 0,
            Self::Header => 1,
            Self::Details => 2,
            Self::Retraction => 3,
            Self::Notice => 4,
            Self::Stop => 5,
            Self::Failure => 6,
            Self::Body => 7,
            Self::Data => 8,
            // Every MPI has tags up to 32767.
            Self::Halo(digest) => 9 + (digest % 32_000) as c_int,
        }
    }
}

pub struct Network(Communicator);

impl Network {
    pub(super) fn new(comm: Communicator) -> Self {
        Self(comm)
    }

    #[inline]
    pub fn address(&self, peer: &Peer, tag: Tag) -> Address<'_> {
        Address { comm: &self.0, rank: peer.rank, tag: tag.raw() }
    }

    /// Starts to send a copy of a short message.
    pub(super) fn start(&self, mode: Mode, to: &Peer, tag: Tag, data: &[u8]) -> Request {
        Request::with_copy(mode, data, self.address(to, tag))
    }

    /// Takes a message if one has arrived, and gives its sender's rank.
    pub(super) fn try_receive(&self, from: Option<&Peer>, tag: Tag) -> Option<(usize, Vec<u8>)> {
        let envelope = self.0.probe(from.map(|from| from.rank), Some(tag.raw()))?;
        Some((envelope.rank, self.0.receive_vec(envelope)))
    }

    /// Blocks, so it is only for a message that is known to have been sent.
    pub(super) fn receive(&self, from: &Peer, tag: Tag, into: &mut [u8]) {
        self.0.receive(from.rank, tag.raw(), into);
    }

    /// The same for as many messages of `chunk` bytes as fill `values`.
    pub(super) fn receive_unfilled<T: Pod>(
        &self,
        from: &Peer,
        tag: Tag,
        values: Unfilled<T>,
        chunk: usize,
    ) -> Vec<T> {
        self.0.receive_unfilled(from.rank, tag.raw(), values, chunk)
    }

    pub(super) fn start_barrier(&self) -> Request {
        Request::barrier(&self.0)
    }

    /// A new communicator of these ranks, in this order. Collective over them alone.
    pub(super) fn include(&self, ranks: impl Iterator<Item = usize>) -> Result<Communicator> {
        self.0.include(ranks, Tag::NewCommunicator.raw())
    }
}
