//! The communicator handle.

use crate::{
    error::{Error, Result, check_rank},
    geometry::Group,
    runtime::{Call, CommId, Context, Peer, PooledCommunicator, Span, Team, call},
    sys::mpi::{Communicator, ForeignComm, environment},
};
use mpi::{ffi::MPI_Comm, raw::AsRaw, topology::SimpleCommunicator};
use std::{cell::OnceCell, fmt, rc::Rc};

/// An MPI communicator whose calls check their arguments, and whose collective calls first check
/// that all ranks make the same call.
///
/// A `Comm` speaks its own ranks, `0..size()`. It is cheap to clone. Dropping it is local, and it is
/// freed in a later collective call, once all of its ranks have dropped it. Like all handles it stays on the thread that started MPI:
///
/// ```compile_fail,E0277
/// procmesh::run(|world| {
///     let world = world.clone();
///     std::thread::spawn(move || world.barrier());
///     Ok(())
/// });
/// ```
///
/// ```compile_fail,E0277
/// procmesh::run(|world| {
///     std::thread::scope(|scope| drop(scope.spawn(|| world.barrier())));
///     Ok(())
/// });
/// ```
#[derive(Clone)]
#[doc(alias = "MPI_Comm", alias = "ProcessGroup")]
pub struct Comm(Rc<Inner>);

struct Inner {
    mpi: PooledCommunicator,
    group: Group,
    /// What the profile calls it.
    name: OnceCell<String>,
    /// Our ranks in the order of their world ranks, unless that is their own order.
    in_world_order: Option<Vec<usize>>,
}

/// Tells a communicator from others of the same ranks, as an argument of a call.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Label {
    number: u64,
    size: usize,
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} of {} ranks", self.number, self.size)
    }
}

impl Comm {
    /// A communicator with the ranks of one that the caller has, in a program that starts and
    /// finalizes MPI itself. Collective over `comm`, which stays the caller's and carries none of
    /// our messages.
    ///
    /// It takes any rsmpi communicator, or a [`ForeignComm`] for a handle from C or Fortran.
    ///
    /// The first call for a set of ranks sets up the checks, so it is itself unchecked.
    /// From then on `MPI_Finalize` ends the job with a message, where it would hang, if the rank is
    /// panicking or its peers are still in one of our calls.
    ///
    /// ```
    /// let universe = procmesh::mpi::initialize().unwrap();
    /// let world = procmesh::Comm::from_mpi(&universe.world())?;
    /// assert_eq!(world.all_gather(world.rank())?.len(), world.size());
    /// # Ok::<(), procmesh::Error>(())
    /// ```
    pub fn from_mpi(comm: &impl AsRaw<Raw = MPI_Comm>) -> Result<Self> {
        let comm = ForeignComm::borrow(comm)?;
        let world_ranks = comm.world_ranks()?;
        let context = Context::of(&comm, &world_ranks)?;
        let (team, call) = (Team::new(context, world_ranks.iter().copied()), call!("from_mpi"));
        team.agree_to_create(&call, Ok(()), 0, 1)?;
        let made = team.agree(&call, Self::create(context, Group::new(world_ranks)))?;
        let is_world = made.size() == environment::world_size() && made.is_in_world_order();
        Ok(if is_world { made.named("world") } else { made })
    }

    /// Collective over the members of `group`, who have agreed to make it. MPI may yet refuse, so
    /// the result must be agreed on too.
    pub(crate) fn create(context: &'static Context, group: Group) -> Result<Self> {
        Ok(Self::adopt(context, context.new_communicator(group.world_ranks())?, group))
    }

    pub(super) fn adopt(context: &'static Context, mpi: Communicator, group: Group) -> Self {
        let team = Team::new(context, group.world_ranks().iter().copied());
        let in_world_order = (!group.world_ranks().is_sorted()).then(|| {
            let mut ranks = Vec::from_iter(0..mpi.size);
            ranks.sort_unstable_by_key(|&rank| group.world_ranks()[rank]);
            ranks
        });
        Self(Rc::new(Inner { mpi: team.adopt(mpi), group, name: OnceCell::new(), in_world_order }))
    }

    /// This process's rank. Local.
    #[inline]
    #[doc(alias = "MPI_Comm_rank", alias = "Get_rank", alias = "get_rank")]
    pub fn rank(&self) -> usize {
        self.0.mpi.rank
    }

    /// The number of ranks. Local.
    #[inline]
    #[doc(alias = "MPI_Comm_size", alias = "Get_size", alias = "get_world_size")]
    pub fn size(&self) -> usize {
        self.0.mpi.size
    }

    /// The members in rank order, for set operations and to translate ranks. Local.
    #[doc(alias = "MPI_Comm_group", alias = "Get_group")]
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    /// The rsmpi communicator, for whatever this crate does not wrap. Local.
    ///
    /// Calls on it are rsmpi's and are not checked. None of our messages travel on it, so what
    /// [`send`](Self::send) sends is for [`receive`](Self::receive) alone.
    pub fn as_mpi(&self) -> &SimpleCommunicator {
        self.0.mpi.as_mpi()
    }

    /// Gives a new communicator its name in the profile.
    pub(crate) fn named(self, name: &str) -> Self {
        self.0.name.get_or_init(|| name.into());
        self
    }

    /// Counts a call in the profile, with the bytes that this rank passes.
    #[inline]
    pub(crate) fn span(&self, operation: &'static str, bytes: usize) -> Span {
        let name = || self.0.name.get_or_init(|| format!("{:?}", self.label())).as_str();
        Span::new(operation, name, bytes)
    }

    /// For use once the ranks have agreed.
    #[inline]
    pub(crate) fn unchecked(&self) -> &Communicator {
        &self.0.mpi
    }

    #[inline]
    pub(crate) fn team(&self) -> &Team {
        &self.0.mpi.team
    }

    #[inline]
    pub(crate) fn context(&self) -> &'static Context {
        self.0.mpi.team.context()
    }

    #[inline]
    pub(super) fn is_in_world_order(&self) -> bool {
        self.0.in_world_order.is_none()
    }

    /// The rank of a peer that is a member.
    #[inline]
    pub(super) fn rank_of(&self, peer: &Peer) -> usize {
        self.rank_at(self.team().members().partition_point(|&member| member < peer.world_rank))
    }

    /// The rank of the member at this place in the order of world ranks.
    #[inline]
    pub(super) fn rank_at(&self, position: usize) -> usize {
        self.0.in_world_order.as_ref().map_or(position, |ranks| ranks[position])
    }

    /// The most bytes to hand to MPI in one call.
    #[inline]
    pub(crate) fn chunk_limit(&self) -> usize {
        self.context().chunk_limit()
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        Label { number: self.id().1, size: self.size() }
    }

    #[inline]
    pub(super) fn id(&self) -> CommId {
        self.0.mpi.id
    }

    #[inline]
    pub(crate) fn peer(&self, rank: usize) -> &'static Peer {
        self.context().peer(self.group().world_ranks()[rank])
    }

    #[inline]
    pub(crate) fn agree<T>(&self, call: &Call, own_part: Result<T>) -> Result<T> {
        self.0.mpi.team.agree(call, own_part)
    }

    /// The value that the root must pass, and `None` on any other rank.
    #[inline]
    pub(crate) fn own_if_root<T>(&self, value: Option<T>, root: usize) -> Result<Option<T>> {
        self.check_root(root)?;
        (self.rank() == root).then(|| value.ok_or(Error::MissingOnRoot { root })).transpose()
    }

    #[inline]
    pub(crate) fn check_root(&self, root: usize) -> Result<()> {
        check_rank("root", root, self.size())
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Comm {:?}, as rank {}", self.label(), self.rank())
    }
}
