//! The ranks of a communicator, grouped by the host that they run on.

mod collectives;
mod table;
mod two_levels;

pub use table::SharedTable;

use crate::{
    comm::Comm,
    error::{Brief, Result},
    runtime::call,
    sys::mpi::environment,
    transfer::PlanCache,
};
use std::{fmt, rc::Rc};

/// The nodes of a communicator, with a communicator on each node and one across the nodes.
///
/// Nodes are ordered by their lowest rank. Roots are ranks of the parent communicator. The
/// collectives here go through shared memory on each node, so that each byte crosses to a node once.
/// Without shared memory they are the parent's own. They give the same results as the parent's;
/// only floating-point sums and products may round differently.
///
/// ```
/// use procmesh::{Nodes, Sum};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let nodes = Nodes::new(world)?;
/// let on_this_node = nodes.local().all_reduce(1, Sum)?;
/// assert_eq!(on_this_node, nodes.ranks()[nodes.index()].len());
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
pub struct Nodes(Rc<Inner>);

struct Inner {
    parent: Comm,
    local: Comm,
    peers: Comm,
    names: Vec<String>,
    ranks: Vec<Vec<usize>>,
    /// For each rank of the parent, its node and its rank on that node.
    places: Vec<(usize, usize)>,
    smallest_node: usize,
    largest_node: usize,
    /// Whether the ranks of every node reach each other through a window, and some node has two.
    has_windows: bool,
    plans: PlanCache,
    /// Tells this grouping from others of the same ranks.
    label: Label,
}

#[derive(Clone, Copy, Hash)]
struct Label {
    count: usize,
    number: u64,
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} of {} nodes", self.number, self.count)
    }
}

impl Nodes {
    /// Groups the ranks by `MPI_Get_processor_name`. Collective over `comm`.
    #[doc(alias = "MPI_Get_processor_name")]
    pub fn new(comm: &Comm) -> Result<Self> {
        Self::by_bytes(comm, &environment::processor_name()?)
    }

    /// Groups the ranks by the name that each passes: a rack, a socket, or a host in a test.
    /// Collective over `comm`.
    pub fn by_name(comm: &Comm, name: impl AsRef<str>) -> Result<Self> {
        Self::by_bytes(comm, name.as_ref().as_bytes())
    }

    fn by_bytes(parent: &Comm, name: &[u8]) -> Result<Self> {
        let comm = parent.label();
        let _span = parent.span("Nodes::new", 0);
        let call = call!("Nodes::new", comm);
        parent.team().agree_to_create(&call, Ok(()), 0, 3)?;
        // Names are compared only within a hash, so no rank ever holds every rank's name. One
        // `MPI_Comm_split` takes 31 bits of it.
        let same_hash = parent.split(crc32fast::hash(name) as usize >> 1, parent.rank())?;
        let names = same_hash.all_gather_uneven(name)?;
        let first = names.iter().position(|other| other == name).unwrap_or(same_hash.rank());
        let leader =
            same_hash.group().translate([first], parent.group())?[0].unwrap_or(parent.rank());
        drop(same_hash);

        let (mut ranks, mut places) = (Vec::<Vec<usize>>::new(), Vec::<(usize, usize)>::new());
        for (rank, leader) in parent.all_gather(leader)?.into_iter().enumerate() {
            let node = if leader == rank { ranks.len() } else { places[leader].0 };
            ranks.resize(ranks.len().max(node + 1), Vec::new());
            places.push((node, ranks[node].len()));
            ranks[node].push(rank);
        }
        let names = parent.all_gather_uneven(if leader == parent.rank() { name } else { &[] })?;
        let names =
            ranks.iter().map(|node| String::from_utf8_lossy(&names[node[0]]).into()).collect();

        let (node, local_rank) = places[parent.rank()];
        let peers: Vec<usize> =
            ranks.iter().filter_map(|node| node.get(local_rank).copied()).collect();
        let (local, peers) = (parent.create_of(&ranks[node]), parent.create_of(&peers));
        let (local, peers) = parent.agree(
            &call,
            local.and_then(|local| Ok((local.named("node"), peers?.named("peers")))),
        )?;
        let sizes = ranks.iter().map(Vec::len);
        let (smallest_node, largest_node) =
            (sizes.clone().min().unwrap_or(1), sizes.max().unwrap_or(1));
        let has_windows =
            parent.all(local.size() == 1 || local.team().is_on_node())? && largest_node > 1;
        let label = Label { count: ranks.len(), number: parent.team().number_communicator() };
        Ok(Self(Rc::new(Inner {
            parent: parent.clone(),
            local,
            peers,
            names,
            ranks,
            places,
            smallest_node,
            largest_node,
            has_windows,
            plans: PlanCache::default(),
            label,
        })))
    }

    /// The number of nodes. Local.
    pub fn count(&self) -> usize {
        self.0.ranks.len()
    }

    /// The number of this process's node. Local.
    pub fn index(&self) -> usize {
        self.0.places[self.parent().rank()].0
    }

    /// Each node's name. Local.
    pub fn names(&self) -> &[String] {
        &self.0.names
    }

    /// Each node's ranks in the parent communicator. The first is its leader. Local.
    pub fn ranks(&self) -> &[Vec<usize>] {
        &self.0.ranks
    }

    /// Whether this process is the first on its node. Local.
    pub fn is_leader(&self) -> bool {
        self.local().rank() == 0
    }

    /// The communicator that was grouped. Local.
    pub fn parent(&self) -> &Comm {
        &self.0.parent
    }

    /// The ranks on this node, in the parent's order. Local.
    pub fn local(&self) -> &Comm {
        &self.0.local
    }

    /// The ranks that have this one's local rank, in node order. A smaller node may have none, but
    /// the leaders' peers span all nodes. Local.
    pub fn peers(&self) -> &Comm {
        &self.0.peers
    }
}

/// Lists each node with its ranks.
impl fmt::Display for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} node{}", self.count(), if self.count() == 1 { "" } else { "s" })?;
        let mut nodes = self.names().iter().zip(self.ranks());
        nodes.try_for_each(|(name, ranks)| write!(f, "\n  {name}: ranks {}", Brief(ranks)))
    }
}

impl fmt::Debug for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.names().iter().zip(self.ranks())).finish()
    }
}
