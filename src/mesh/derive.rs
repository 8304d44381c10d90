//! Meshes made from a mesh, with no communication.

use super::ProcessMesh;
use crate::{
    error::Result,
    geometry::{MeshDim, RankGrid},
};
use std::{borrow::Borrow, ops::RangeBounds};

impl ProcessMesh {
    fn derived(&self, grid: Result<RankGrid>) -> Result<Self> {
        Ok(Self::bind(grid?, self.0.family.clone()))
    }

    /// The same mesh, in which these dimensions wrap around too. Local.
    pub fn with_periodic(&self, dims: impl IntoIterator<Item: MeshDim>) -> Result<Self> {
        self.derived((**self).with_periodic(dims))
    }

    /// The mesh through this process that keeps only `dims`, in the order given. Local, and an
    /// error outside the mesh.
    #[doc(alias = "get_submesh_with_dim", alias = "MPI_Cart_sub", alias = "Sub")]
    pub fn submesh(&self, dims: impl IntoIterator<Item: MeshDim>) -> Result<Self> {
        self.derived(self.submesh_of(self.process_id(), dims))
    }

    /// The processes at `index` along `dim`, whether or not this one is among them. That dimension
    /// goes away. Local.
    ///
    /// ```
    /// # use procmesh::ProcessMesh;
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// # let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
    /// let first_row = mesh.select("y", 0)?;
    /// assert_eq!(first_row.dim_names(), ["x"]);
    /// assert_eq!(first_row.is_member(), world.rank() < mesh.dim_size("x")?);
    /// # Ok(()) }) }
    /// ```
    pub fn select(&self, dim: impl MeshDim, index: usize) -> Result<Self> {
        self.derived((**self).select(dim, index))
    }

    /// The processes within `range` along `dim`; see [`RankGrid::slice`]. Local.
    pub fn slice(&self, dim: impl MeshDim, range: impl RangeBounds<usize>) -> Result<Self> {
        self.derived((**self).slice(dim, range))
    }

    /// Moves `dims` to the front, in the order given. Local.
    #[doc(alias = "get_mesh_with_dim", alias = "permute", alias = "transpose")]
    pub fn reorder(&self, dims: impl IntoIterator<Item: MeshDim>) -> Result<Self> {
        self.derived((**self).reorder(dims))
    }

    /// Joins `dims` into one dimension; see [`RankGrid::flatten`]. Local.
    ///
    /// ```
    /// # use procmesh::ProcessMesh;
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let mesh = ProcessMesh::balanced(world, ["dp", "cp", "tp"])?;
    /// assert_eq!(mesh.flatten(["dp", "cp"], "batch")?.dim_names(), ["batch", "tp"]);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "_flatten")]
    pub fn flatten(&self, dims: impl IntoIterator<Item: MeshDim>, name: &str) -> Result<Self> {
        self.derived((**self).flatten(dims, name))
    }

    /// Splits `dim` into several; see [`RankGrid::unflatten`]. Local.
    ///
    /// ```
    /// # use procmesh::ProcessMesh;
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let line = ProcessMesh::balanced(world, ["p"])?;
    /// assert_eq!(line.unflatten("p", [1, world.size()], ["y", "x"])?.shape(), [1, world.size()]);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "_unflatten")]
    pub fn unflatten(
        &self,
        dim: impl MeshDim,
        sizes: impl IntoIterator<Item: Borrow<usize>>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        self.derived((**self).unflatten(dim, sizes, names))
    }
}
