//! The library's own messages, on a communicator that no user can reach.

use super::{
    Communicator, byte, int,
    requests::{Request, Start},
};
use crate::sys::shm::Header;
use mpi::traits::{Communicator as _, Group};
use std::{cell::RefCell, collections::VecDeque, ffi::c_int, ptr::NonNull};

/// What a message is for.
#[derive(Clone, Copy)]
pub enum Tag {
    NewCommunicator,
    Header,
    Details,
    Notice,
    Uneven,
    /// Array data, sent while this many overlapped exchanges are open between the two ranks.
    Array(u32),
}

impl Tag {
    pub fn raw(self) -> c_int {
        match self {
            Self::NewCommunicator => 0,
            Self::Header => 1,
            Self::Details => 2,
            Self::Notice => 3,
            Self::Uneven => 4,
            Self::Array(open) => 5 + open as c_int,
        }
    }
}

/// A private communicator, addressed by world rank.
pub struct Network {
    pub comm: Communicator,
    /// Sorted, so a member's index is its rank in `comm`.
    pub members: Vec<usize>,
    spare_tokens: RefCell<Vec<NonNull<Header>>>,
}

impl Network {
    pub fn new(comm: Communicator, members: Vec<usize>) -> Self {
        assert_eq!(comm.size, members.len());
        Self { comm, members, spare_tokens: RefCell::default() }
    }

    pub fn rank_of(&self, world_rank: usize) -> usize {
        match self.members.get(world_rank) {
            Some(&same) if same == world_rank => same,
            _ => self.members.binary_search(&world_rank).expect("a member of the network"),
        }
    }

    /// A new communicator of these members, in this order. Collective over them alone.
    pub fn communicator(&self, world_ranks: &[usize]) -> Communicator {
        let ranks: Vec<c_int> =
            world_ranks.iter().map(|&member| int(self.rank_of(member))).collect();
        let parent = self.comm.as_mpi();
        let made = parent.split_by_subgroup_with_tag(
            &parent.group().include(&ranks),
            Tag::NewCommunicator.raw(),
        );
        Communicator::new(made.expect("only members make a communicator"), self.comm.chunk)
    }

    /// Takes a message if one has arrived, and tells who sent it.
    pub fn try_receive(&self, from: Option<usize>, tag: Tag) -> Option<(usize, Vec<u8>)> {
        let envelope = self.comm.probe(from.map(|from| self.rank_of(from)), Some(tag.raw()))?;
        let mut data = vec![0; envelope.bytes];
        self.comm.receive(&envelope, &mut data);
        Some((self.members[envelope.rank], data))
    }

    /// Reserves the next token that `from` sends.
    pub fn expect_token(&self, from: usize) -> Expected<'_> {
        let token = self
            .spare_tokens
            .borrow_mut()
            .pop()
            .unwrap_or_else(|| Box::leak(Box::<Header>::default()).into());
        let (data, rank) = (token.as_ptr().cast(), self.rank_of(from));
        // SAFETY: the buffer is never freed, and is not lent again until the request is done.
        let request = unsafe {
            Request::start(
                Start::Receive,
                data,
                size_of::<Header>(),
                byte(),
                &self.comm,
                rank,
                Tag::Header.raw(),
            )
        };
        Expected { request, token, network: self }
    }

    /// Enters a barrier, and returns a test of whether all have.
    pub fn start_barrier(&self) -> impl FnMut() -> bool {
        let mut request = Request::barrier(&self.comm);
        move || request.is_done()
    }
}

/// A token on its way here.
pub struct Expected<'a> {
    request: Request,
    token: NonNull<Header>,
    network: &'a Network,
}

impl Expected<'_> {
    pub fn poll(&mut self) -> Option<Header> {
        // SAFETY: MPI has finished writing the buffer.
        self.request.is_done().then(|| unsafe { self.token.read() })
    }
}

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        // If the request is unfinished, its own drop ends the job before the buffer is used again.
        self.network.spare_tokens.borrow_mut().push(self.token);
    }
}

/// Short messages that we keep until MPI is done with them.
#[derive(Default)]
pub struct Outbound {
    pending: RefCell<VecDeque<(Request, Vec<u8>)>>,
    spare: RefCell<Vec<Vec<u8>>>,
}

impl Outbound {
    /// A notice counts as sent only once it is received, so that none is left over at the end.
    pub fn send(&self, network: &Network, to: usize, tag: Tag, data: &[u8]) {
        let mut copy = self.spare.borrow_mut().pop().unwrap_or_else(|| Vec::with_capacity(64));
        data.clone_into(&mut copy);
        let how = if matches!(tag, Tag::Notice) { Start::SynchronousSend } else { Start::Send };
        // SAFETY: the copy's heap memory stays put and unused until the request is done.
        let request = unsafe {
            Request::start(
                how,
                copy.as_mut_ptr(),
                copy.len(),
                byte(),
                &network.comm,
                network.rank_of(to),
                tag.raw(),
            )
        };
        self.pending.borrow_mut().push_back((request, copy));
    }

    #[inline]
    pub fn is_sent(&self) -> bool {
        let mut pending = self.pending.borrow_mut();
        while pending.front_mut().is_some_and(|(request, _)| request.is_done()) {
            self.spare.borrow_mut().extend(pending.pop_front().map(|(_, copy)| copy));
        }
        pending.is_empty()
    }
}
