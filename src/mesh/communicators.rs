//! A mesh's communicators and teams, made once and kept.

use super::ProcessMesh;
use crate::{
    comm::Comm,
    error::{Brief, Error, Result},
    geometry::{MeshDim, RankGrid, digest},
    runtime::{Span, Team, call},
};
use mpi::topology::CartesianCommunicator;
use std::{cell::RefCell, collections::HashMap};

/// What a constructed mesh shares with all that are derived from it. Nothing leaves it while it
/// lives, so the members of a mesh all find its communicator or all make it.
pub(super) struct Family {
    pub parent: Comm,
    /// Tells whether two families' process ids stand for the same processes.
    parent_digest: u64,
    /// Our line along each of the constructor's dimensions. Two lines that happen to have the same
    /// members still keep their messages apart.
    lines: Vec<(String, Vec<usize>, Comm)>,
    by_ids: RefCell<HashMap<Vec<usize>, Comm>>,
    /// For the members of two meshes together, by their unique ids.
    unions: RefCell<HashMap<(u64, u64), Team>>,
}

impl Family {
    /// Collective over the members of `grid`, who have agreed on it, and must agree on the result.
    pub fn new(parent: &Comm, grid: &RankGrid) -> Result<Self> {
        let (mut by_ids, mut lines) = (HashMap::new(), Vec::new());
        if grid.contains(parent.rank()) {
            // All are asked for before any failure is returned, since other ranks go on asking.
            let (whole, mut made) = (parent.create_of(grid.ids()), Vec::new());
            for name in grid.dim_names().iter().filter(|_| grid.ndim() > 1) {
                let ids = grid.submesh_of(parent.rank(), [name])?.process_ids();
                made.push(parent.create_of(&ids).map(|comm| (name.clone(), ids, comm.named(name))));
            }
            by_ids.insert(grid.process_ids(), whole?.named(&name_of(grid)));
            lines = made.into_iter().collect::<Result<_>>()?;
        }
        let parent_digest = digest(parent.group());
        Ok(Self {
            parent: parent.clone(),
            parent_digest,
            lines,
            by_ids: by_ids.into(),
            unions: RefCell::default(),
        })
    }

    fn find(&self, grid: &RankGrid) -> Option<Comm> {
        let line = self
            .lines
            .iter()
            .find(|(name, ids, _)| grid.dim_names() == [name.as_str()] && ids == grid.ids());
        line.map(|(.., comm)| comm.clone())
            .or_else(|| self.by_ids.borrow().get(grid.ids()).cloned())
    }
}

impl ProcessMesh {
    /// The communicator of the mesh's members, ranked in mesh order. It is an error outside the
    /// mesh, and blocks nobody there.
    ///
    /// Local for a constructed mesh and its one-dimensional submeshes. For any other derived mesh,
    /// the first request is collective over its members alone, and the communicator is kept.
    pub fn comm(&self) -> Result<Comm> {
        if let Some(comm) = self.0.comm.get() {
            return Ok(comm.clone());
        }
        let (team, family, mesh) = (self.member_team()?, &self.0.family, &**self);
        let comm = match family.find(mesh) {
            Some(comm) => comm,
            None => {
                let (parent, ids) = (family.parent.label(), Brief(mesh.ids()));
                let _span = self.span("ProcessMesh::comm");
                let call = call!("ProcessMesh::comm", parent, ids);
                team.agree_to_create(&call, Ok(()), 0, 1)?;
                let comm =
                    team.agree(&call, family.parent.create_of(mesh.ids()))?.named(&name_of(mesh));
                family.by_ids.borrow_mut().insert(mesh.process_ids(), comm.clone());
                comm
            }
        };
        Ok(self.0.comm.get_or_init(|| comm).clone())
    }

    /// The communicator of this process's line along `dim`: `submesh([dim])?.comm()`. Local for the
    /// dimensions that the constructor was given.
    #[doc(alias = "get_group")]
    pub fn comm_along(&self, dim: impl MeshDim) -> Result<Comm> {
        let dim = self.dim_index(dim)?;
        let kept = &self.0.comms_along[dim];
        if let Some(comm) = kept.get() {
            return Ok(comm.clone());
        }
        let comm = self.submesh([dim])?.comm()?;
        Ok(kept.get_or_init(|| comm).clone())
    }

    /// A new MPI Cartesian communicator with the mesh's shape, periodic dimensions and order, for C
    /// libraries: pass them its `as_raw()`. Collective over the members.
    ///
    /// It is rsmpi's handle and yours. Its drop is collective, and must come before MPI is finalized.
    pub fn to_cartesian(&self) -> Result<CartesianCommunicator> {
        let mesh = &**self;
        let _span = self.span("to_cartesian");
        let (team, call) = (self.member_team()?, call!("to_cartesian", mesh));
        team.agree_to_create(&call, Ok(()), 0, 1)?;
        let periodic =
            (0..self.ndim()).map(|dim| self.is_periodic(dim)).collect::<Result<Vec<_>>>()?;
        // A fresh one, since ranks may hold equal meshes from different constructors.
        let comm = team.agree(&call, self.parent().create_of(self.ids()))?;
        comm.unchecked().cartesian(self.shape(), &periodic).ok_or_else(|| Error::Invalid {
            what: "the mesh",
            value: format!("{mesh:?}"),
            cure: "this MPI has no Cartesian communicator without dimensions",
        })
    }

    /// Counts a call in the profile. Its bytes are added as they are sent to other ranks.
    #[inline]
    pub(crate) fn span(&self, operation: &'static str) -> Span {
        Span::new(operation, || self.0.name.get_or_init(|| name_of(self)), 0)
    }

    /// Where the members agree, or `None` outside the mesh.
    #[inline]
    pub(crate) fn team(&self) -> Option<&Team> {
        self.is_member().then(|| self.0.team.get_or_init(|| self.team_of(self.ids())))
    }

    pub(crate) fn member_team(&self) -> Result<&Team> {
        self.team().ok_or_else(|| self.outsider(self.process_id()))
    }

    /// Where the members of both meshes agree, or `None` outside both. The two have the same ids.
    pub(crate) fn team_with(&self, other: &Self) -> Option<Team> {
        if self.unique_id() == other.unique_id() {
            return self.team().cloned();
        }
        (self.is_member() || other.is_member()).then(|| {
            let mut unions = self.0.family.unions.borrow_mut();
            let both = || self.team_of(&[self.ids(), other.ids()].concat());
            unions.entry((self.unique_id(), other.unique_id())).or_insert_with(both).clone()
        })
    }

    /// Equal for meshes whose ids stand for the same processes.
    #[inline]
    pub(crate) fn parent_digest(&self) -> u64 {
        self.0.family.parent_digest
    }

    fn team_of(&self, ids: &[usize]) -> Team {
        Team::new(
            self.parent().context(),
            ids.iter().map(|&id| self.parent().group().world_ranks()[id]),
        )
    }
}

/// What the profile calls a mesh, and its communicator.
fn name_of(grid: &RankGrid) -> String {
    if grid.ndim() == 0 { "one process".into() } else { grid.dim_names().join("×") }
}
