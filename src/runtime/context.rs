//! What all communicators over one set of processes share: a private network, the node's mailbox, and
//! an ordered stream of tokens between each pair of ranks.
//!
//! Every collective call begins with tokens and waits for its peers, so two ranks of a correct
//! program make their common calls in the same order, whatever the communicators. One stream per
//! pair therefore serves them all, and shows when the order differs.

use super::{Awaited, Call, settings::Settings};
use crate::{
    error::Result,
    sys::{
        memory::online_cores,
        mpi::{
            Communicator, Expected, ForeignComm, Min, Network, Outbound, Reduce, Tag, Window,
            environment,
        },
        shm::{Header, Queues},
    },
};
use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use std::{
    cell::{Cell, Ref, RefCell},
    collections::{HashMap, VecDeque},
    mem::ManuallyDrop,
    rc::Rc,
};

thread_local! {
    /// Contexts hold windows, which can only be freed together, so they last until MPI ends. That
    /// may be in an exit handler, so this has no destructor.
    static CONTEXTS: RefCell<ManuallyDrop<Vec<&'static Context>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub struct Context {
    /// Our world rank. Everything at this level speaks world ranks.
    pub me: usize,
    pub network: Network,
    pub(super) settings: Settings,
    /// The ranks that can share memory with us, sorted.
    pub(super) node: Vec<usize>,
    /// Whether the node has more ranks than cores.
    pub(super) is_crowded: bool,
    pub(super) mailbox: RefCell<Option<Queues>>,
    peers: Vec<Counts>,
    pub(super) outbound: Outbound,
    pub(super) notices: Outbound,
    pub(super) open_exchanges: Cell<u32>,
    pub(super) ledgers: RefCell<HashMap<u64, Rc<Ledger>>>,
    /// Each window for arrays and tables, with the id of its ranks' team, oldest first.
    pub(super) windows: RefCell<Vec<(u64, Rc<Window>)>>,
    pub(super) is_finalized: Cell<bool>,
}

/// What has passed between us and one other rank.
#[derive(Default)]
pub struct Counts {
    pub tokens_sent: Cell<u64>,
    tokens_expected: Cell<u64>,
    pub messages_sent: Cell<u64>,
    pub messages_taken: Cell<u64>,
    pub open_exchanges: Cell<u32>,
}

/// What a set of ranks has done together. It is never dropped, so it is the same on all of them.
#[derive(Default)]
pub(super) struct Ledger {
    pub communicators: Cell<u64>,
    pub arrays: Cell<u64>,
    pub recent_neighbor_calls: RefCell<VecDeque<u64>>,
}

/// The way to one other rank.
#[derive(Clone, Copy)]
pub struct Peer {
    pub world_rank: usize,
    /// Its number in the mailbox, if data goes that way.
    pub mail: Option<usize>,
}

/// A claim on one token of a link.
pub(super) struct Ticket {
    pub link: Peer,
    sequence: u64,
    message: Option<Expected<'static>>,
}

impl Context {
    /// Collective over `comm`.
    pub(super) fn new(
        comm: &ForeignComm,
        world_ranks: &[usize],
        mut settings: Settings,
    ) -> &'static Self {
        let mut private = Communicator::private_copy(comm, settings.chunk_limit);
        // Launchers do not always pass a variable on to every host.
        let mut least = [i64::from(settings.use_windows), settings.chunk_limit as i64];
        private.reduce(None, &mut least, Min, Reduce::All);
        (settings.use_windows, private.chunk) = (least[0] == 1, least[1] as usize);

        let mut members = world_ranks.to_vec();
        members.sort_unstable();
        let me = members[private.rank];
        let shared = private.split_shared();
        let mut node = vec![0; shared.size];
        shared.gather(bytes_of(&me), cast_slice_mut(&mut node), None);
        let window = (settings.use_windows && node.len() > 1)
            .then(|| Window::allocate(&shared, &node, Queues::bytes_for(node.len()), node.len()));
        let barrier = || mpi::traits::CommunicatorCollectives::barrier(shared.as_mpi());
        let context = Box::leak(Box::new(Self {
            me,
            settings,
            is_crowded: node.len() > online_cores(),
            node,
            mailbox: RefCell::new(window.flatten().map(|window| Queues::new(window, barrier))),
            peers: members.iter().map(|_| Counts::default()).collect(),
            network: Network::new(private, members),
            outbound: Outbound::default(),
            notices: Outbound::default(),
            open_exchanges: Cell::new(0),
            ledgers: RefCell::default(),
            windows: RefCell::default(),
            is_finalized: Cell::new(false),
        }));
        CONTEXTS.with_borrow_mut(|all| all.push(context));
        context
    }

    pub(super) fn all() -> Vec<&'static Self> {
        CONTEXTS.with_borrow(|all| all.to_vec())
    }

    /// Looks through all contexts, oldest first.
    pub(super) fn find_map<R>(test: impl FnMut(&'static Self) -> Option<R>) -> Option<R> {
        CONTEXTS.with_borrow(|all| all.iter().copied().find_map(test))
    }

    #[inline]
    pub fn check_running(&self) -> Result<()> {
        if self.is_finalized.get() { Err(environment::FINALIZED) } else { Ok(()) }
    }

    pub fn link(&self, world_rank: usize) -> Peer {
        let mail =
            self.node.binary_search(&world_rank).ok().filter(|_| self.mailbox.borrow().is_some());
        Peer { world_rank, mail }
    }

    /// Only for links that have a place in it.
    #[inline]
    pub fn mailbox(&self) -> Ref<'_, Queues> {
        Ref::map(self.mailbox.borrow(), |mailbox| {
            mailbox.as_ref().expect("a link goes through the mailbox")
        })
    }

    #[inline]
    pub fn peer(&self, world_rank: usize) -> &Counts {
        &self.peers[self.network.rank_of(world_rank)]
    }

    /// The tag for array data to or from this rank, apart from that of any open exchange with it.
    pub fn array_tag(&self, world_rank: usize) -> Tag {
        Tag::Array(self.peer(world_rank).open_exchanges.get())
    }

    #[inline]
    pub(super) fn send_token(&self, link: Peer, token: &Header) {
        let sequence = increment(&self.peer(link.world_rank).tokens_sent);
        let token = &self.with_nesting(link, *token);
        match link.mail {
            Some(peer) => self.mailbox().put_token(peer, sequence, token),
            None => {
                self.outbound.send(&self.network, link.world_rank, Tag::Header, cast_slice(token))
            }
        }
    }

    #[inline]
    pub(super) fn expect_token(&'static self, link: Peer) -> Ticket {
        let sequence = increment(&self.peer(link.world_rank).tokens_expected);
        Ticket {
            link,
            sequence,
            message: link.mail.is_none().then(|| self.network.expect_token(link.world_rank)),
        }
    }

    #[inline]
    pub(super) fn await_token(
        &self,
        call: &Call,
        Ticket { link, sequence, mut message }: Ticket,
    ) -> Header {
        let token = self.wait(call, Awaited::Header { from: link.world_rank, sequence }, || {
            match &mut message {
                Some(message) => message.poll(),
                None => self.mailbox().token(link.mail?, sequence),
            }
        });
        self.with_nesting(link, token)
    }

    /// Both ends apply this, and it cancels out unless only one of them is inside an exchange.
    #[inline]
    fn with_nesting(&self, link: Peer, mut token: Header) -> Header {
        token[0] ^= u64::from(self.peer(link.world_rank).open_exchanges.get());
        token
    }

    /// Waits until our short messages have left, since peers need them even if we call MPI no more.
    #[inline]
    pub(super) fn flush(&self, call: &Call) {
        self.wait_until(call, || self.outbound.is_sent());
    }
}

#[inline]
pub fn increment(counter: &Cell<u64>) -> u64 {
    counter.set(counter.get() + 1);
    counter.get()
}
