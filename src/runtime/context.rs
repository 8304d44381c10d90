//! What all communicators over one set of processes share.

use super::{
    Network, Peer,
    communicators::CommunicatorPool,
    headers::{Header, SentHeaders},
    messages::Messages,
    node::Node,
    notices::Notices,
    peers::Peers,
    settings::Settings,
    team::Teams,
    windows::WindowPool,
};
use crate::{
    error::{Error, Result},
    sys::mpi::{Communicator, ForeignComm, Min, Queues, Reduce, environment},
};
use std::{
    cell::{Cell, Ref, RefCell},
    mem::ManuallyDrop,
    time::Duration,
};

thread_local! {
    /// Contexts hold windows, which can only be freed together, so they last until MPI ends. That
    /// may be in an exit handler, so this has no destructor.
    static CONTEXTS: ManuallyDrop<RefCell<Vec<&'static Context>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// Under `run` there is one, for the world. Everything at this level speaks world ranks.
pub struct Context {
    me: usize,
    pub(super) settings: Settings,
    pub(super) peers: Peers,
    pub(super) node: Node,
    pub(super) network: Network,
    pub(super) sent_headers: SentHeaders,
    pub(super) notices: Notices,
    pub(super) messages: Messages,
    pub(super) teams: Teams,
    pub(super) communicators: CommunicatorPool,
    pub(super) windows: WindowPool,
    /// How long a wait goes on spinning past its first polls.
    pub(super) extra_spin: Cell<Duration>,
    pub(super) is_finalized: Cell<bool>,
}

impl Context {
    /// Collective over `comm`.
    pub(super) fn new(
        comm: &ForeignComm,
        world_ranks: &[usize],
        mut settings: Settings,
    ) -> Result<&'static Self> {
        let mut private = Communicator::private_copy(comm, settings.chunk_limit)?;
        if private.size != world_ranks.len() {
            return Err(Error::MpiState(super::lifecycle::NOT_ALL_RANKS));
        }
        // Launchers do not always pass a variable on to every host.
        let Settings { use_windows, chunk_limit, profiles, traces, .. } = settings;
        let mut least =
            [use_windows.into(), chunk_limit as i64, (!profiles).into(), (!traces).into()];
        private.reduce(None, &mut least, Min, Reduce::All);
        (settings.use_windows, settings.chunk_limit) = (least[0] == 1, least[1] as usize);
        (settings.profiles, settings.traces) = (least[2] == 0, least[3] == 0);
        private.chunk = settings.chunk_limit;

        let mut members = world_ranks.to_vec();
        members.sort_unstable();
        let me = members[private.rank];
        let node = Node::new(&private, me, &settings)?;
        let context = Box::leak(Box::new(Self {
            me,
            settings,
            messages: Messages::new(private.duplicate()?),
            peers: Peers::new(members, node.ranks_in_queues().to_vec(), node.leaders(&private, me)),
            node,
            network: Network::new(private),
            sent_headers: SentHeaders::default(),
            notices: Notices::new(),
            teams: Teams::default(),
            communicators: CommunicatorPool::default(),
            windows: WindowPool::default(),
            extra_spin: Cell::default(),
            is_finalized: Cell::new(false),
        }));
        CONTEXTS.with(|all| all.borrow_mut().push(context));
        Ok(context)
    }

    /// This thread's contexts that are not finalized, oldest first.
    pub(super) fn running() -> impl Iterator<Item = &'static Self> {
        let all = (0..).map_while(|index| CONTEXTS.with(|all| all.borrow().get(index).copied()));
        all.filter(|context| !context.is_finalized.get())
    }

    /// The running context with the most ranks.
    pub(super) fn largest() -> Option<&'static Self> {
        Self::running().max_by_key(|context| context.peers.members().len())
    }

    #[inline]
    pub fn check_running(&self) -> Result<()> {
        environment::check_not_combining()?;
        if self.is_finalized.get() { Err(environment::FINALIZED) } else { Ok(()) }
    }

    /// Our world rank.
    #[inline]
    pub fn me(&self) -> usize {
        self.me
    }

    #[inline]
    pub fn peer(&self, world_rank: usize) -> &Peer {
        self.peers.by_world_rank(world_rank)
    }

    /// The most bytes to hand to MPI in one call.
    #[inline]
    pub fn chunk_limit(&self) -> usize {
        self.settings.chunk_limit
    }

    /// The most bytes that can travel with a header on a node; the same on all ranks.
    #[inline]
    pub fn slot_limit(&self) -> usize {
        (self.node.slot_bytes - Header::BYTES).min(self.chunk_limit())
    }

    #[inline]
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Only for peers that have a `node_rank`.
    #[inline]
    pub fn queues(&self) -> Ref<'_, Queues> {
        self.node.queues()
    }

    /// A new MPI communicator of these members, in this order. Collective over them alone.
    pub fn new_communicator(&self, world_ranks: &[usize]) -> Result<Communicator> {
        self.network.include(world_ranks.iter().map(|&member| self.peers.rank_of(member)))
    }
}
