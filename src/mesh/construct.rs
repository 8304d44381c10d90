//! The collective constructors.

use super::{Family, ProcessMesh};
use crate::{
    comm::Comm,
    elements::Elements,
    error::{Error, Result},
    geometry::{RankGrid, balanced_shape, list, shape_for_array, volume},
    nodes::Nodes,
    runtime::call,
};
use std::{borrow::Borrow, rc::Rc};

impl ProcessMesh {
    /// All ranks of `comm` in row-major order. Collective over `comm`.
    #[doc(alias = "init_device_mesh", alias = "MPI_Cart_create", alias = "Create_cart")]
    pub fn new(
        comm: &Comm,
        shape: impl IntoIterator<Item: Borrow<usize>>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        let (shape, processes) = (list(shape), comm.size());
        let fits = volume(&shape) == processes;
        Self::agree_on(
            comm,
            if fits {
                RankGrid::new(shape, names)
            } else {
                Err(Error::ShapeDoesNotFit { shape, processes })
            },
        )
    }

    /// All ranks of `comm` in the [`balanced_shape`] with one dimension for each name, the
    /// largest first. Collective over `comm`.
    pub fn balanced(comm: &Comm, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let names: Vec<_> = names.into_iter().collect();
        let shape = balanced_shape(comm.size(), vec![None; names.len()]);
        Self::agree_on(comm, shape.and_then(|shape| RankGrid::new(shape, names)))
    }

    /// All ranks of `comm` in the [`shape_for_array`], which gives the blocks of an array of this
    /// shape the least surface. Collective over `comm`.
    pub fn for_array(
        comm: &Comm,
        array_shape: impl IntoIterator<Item: Borrow<usize>>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        Self::agree_on(
            comm,
            shape_for_array(comm.size(), array_shape).and_then(|shape| RankGrid::new(shape, names)),
        )
    }

    /// Any table of distinct ranks of `comm`, kept in its order. Collective over all of `comm`,
    /// also the ranks that the table leaves out.
    ///
    /// ```
    /// # use procmesh::ProcessMesh;
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let backwards = ProcessMesh::from_ranks(world, Vec::from_iter((0..world.size()).rev()), ["p"])?;
    /// assert_eq!(backwards.comm()?.rank(), world.size() - 1 - world.rank());
    /// # Ok(()) }) }
    /// ```
    pub fn from_ranks(
        comm: &Comm,
        table: impl Elements<Item = usize>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        Self::agree_on(comm, RankGrid::from_ranks(table, names))
    }

    /// The mesh of a grid that was worked out without MPI. Collective over all of `comm`.
    pub fn from_grid(comm: &Comm, grid: &RankGrid) -> Result<Self> {
        Self::agree_on(comm, Ok(grid.clone()))
    }

    /// A mesh whose two dimensions are the node and the rank on the node. The nodes must be equal
    /// in size. Collective over the communicator of `nodes`.
    pub fn by_node(nodes: &Nodes, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let sizes: Vec<usize> = nodes.ranks().iter().map(Vec::len).collect();
        let table = ndarray::Array::from_shape_vec((sizes.len(), sizes[0]), nodes.ranks().concat());
        let table = table
            .ok()
            .filter(|_| sizes.iter().all(|&size| size == sizes[0]))
            .ok_or(Error::UnequalNodes { sizes });
        Self::agree_on(nodes.parent(), table.and_then(|table| RankGrid::from_ranks(table, names)))
    }

    /// A mesh of any shape in which each node has a compact tile, so that few neighbours are on
    /// different nodes. Collective over the communicator of `nodes`.
    ///
    /// ```
    /// # use procmesh::{Nodes, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let shape = procmesh::balanced_shape(world.size(), [None; 2])?;
    /// let mesh = ProcessMesh::tiled(&Nodes::new(world)?, shape, ["y", "x"])?;
    /// assert_eq!(mesh.size(), world.size());
    /// # Ok(()) }) }
    /// ```
    pub fn tiled(
        nodes: &Nodes,
        shape: impl IntoIterator<Item: Borrow<usize>>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        Self::agree_on(nodes.parent(), RankGrid::tiled(nodes.ranks(), shape, names))
    }

    fn agree_on(parent: &Comm, grid: Result<RankGrid>) -> Result<Self> {
        let (comm, mesh) = (parent.label(), Requested(grid.as_ref().ok().cloned()));
        let checked =
            grid.and_then(|grid| match grid.ids().iter().find(|&&id| id >= parent.size()) {
                Some(&id) => Err(Error::IdOutOfRange { id, size: parent.size() }),
                None => Ok(grid),
            });
        let _span = parent.span("ProcessMesh::new", 0);
        let (call, dims) =
            (call!("ProcessMesh::new", comm, mesh), mesh.0.as_ref().map_or(0, RankGrid::ndim));
        let (grid, _) = parent.team().agree_to_create(&call, checked, 0, 1 + dims)?;
        let family = parent.agree(&call, Family::new(parent, &grid))?;
        Ok(Self::bind(grid, Rc::new(family)))
    }
}

/// The grid that a rank asks for, if its arguments make one.
#[derive(Hash)]
struct Requested(Option<RankGrid>);

impl std::fmt::Debug for Requested {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Some(grid) => grid.fmt(f),
            None => f.write_str("(invalid)"),
        }
    }
}
