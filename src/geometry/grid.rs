//! A table of process ids with named dimensions, and look-ups in it.

use super::{
    Dims, digest, list,
    region::{ravel, unravel},
    volume,
};
use crate::elements::Elements;
use crate::error::{Brief, Error, Result, check_count, check_distinct, check_index, check_limit};
use ndarray::ArrayViewD;
use std::{
    borrow::Borrow,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

pub(super) const MOST_PROCESSES: usize = 1 << 26;
pub(super) const MOST_DIMENSIONS: usize = 32;

/// The geometry of a [`ProcessMesh`](crate::ProcessMesh): a table of process ids with named
/// dimensions. It needs no MPI, and every call on it is local.
///
/// ```
/// let grid = procmesh::RankGrid::new([1024, 1024], ["y", "x"])?;
/// assert_eq!(grid.coordinates_of(1025), Some(vec![1, 1]));
/// assert_eq!(grid.slice("y", 0..2)?.select("x", 7)?.process_ids(), [7, 1031]);
/// # Ok::<(), procmesh::Error>(())
/// ```
///
/// Two grids are equal if their tables, names and periodic dimensions are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RankGrid {
    table: Arc<Table>,
    pub(super) names: Vec<String>,
    pub(super) periodic: Vec<bool>,
}

#[derive(PartialEq, Eq)]
struct Table {
    unique_id: u64,
    shape: Vec<usize>,
    ids: Vec<usize>,
    /// Positions in `ids`, sorted by the id that they hold.
    by_id: Vec<usize>,
}

impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.unique_id.hash(state);
    }
}

/// The two ends of a shift along a dimension, as process ids. Each is `None` past an edge that is
/// not periodic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shift {
    /// The process whose data arrives here.
    pub source: Option<usize>,
    /// The process that our data goes to.
    pub destination: Option<usize>,
}

/// A mesh dimension, given by name or by index.
pub trait MeshDim: fmt::Debug {
    /// The index of this dimension among `names`. Local.
    fn index_in(&self, names: &[String]) -> Option<usize>;
}

impl MeshDim for usize {
    fn index_in(&self, names: &[String]) -> Option<usize> {
        (*self < names.len()).then_some(*self)
    }
}

impl MeshDim for str {
    fn index_in(&self, names: &[String]) -> Option<usize> {
        names.iter().position(|name| name == self)
    }
}

impl MeshDim for String {
    fn index_in(&self, names: &[String]) -> Option<usize> {
        self.as_str().index_in(names)
    }
}

impl<T: MeshDim + ?Sized> MeshDim for &T {
    fn index_in(&self, names: &[String]) -> Option<usize> {
        (**self).index_in(names)
    }
}

/// The names `d0`, `d1`, … for a mesh whose dimensions need no better ones. Local.
pub fn default_names(dimensions: usize) -> impl Iterator<Item = String> + Clone {
    (0..dimensions).map(|index| format!("d{index}"))
}

impl RankGrid {
    /// The ids 0, 1, 2, … in row-major order.
    pub fn new(
        shape: impl IntoIterator<Item: Borrow<usize>>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        let shape = list(shape);
        check_limit("the number of processes", volume(&shape), MOST_PROCESSES)?;
        let ids = (0..volume(&shape)).collect();
        Self::from_parts(shape, ids, names)
    }

    /// Any table of distinct process ids, kept in its order.
    pub fn from_ranks(
        table: impl Elements<Item = usize>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        let table = table.elements();
        check_limit("the number of processes", table.len(), MOST_PROCESSES)?;
        Self::from_parts(table.shape().into(), table.iter().copied().collect(), names)
    }

    pub(super) fn from_parts(
        shape: Vec<usize>,
        ids: Vec<usize>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(|name| name.as_ref().into()).collect();
        check_limit("the number of mesh dimensions", shape.len(), MOST_DIMENSIONS)?;
        check_count("dimension names", shape.len(), names.len())?;
        check_distinct("dimension name", &names)?;
        check_distinct("process id", &ids)?;
        if ids.is_empty() {
            let (value, cure) = (format!("{shape:?}"), "every size must be at least 1");
            return Err(Error::Invalid { what: "the mesh shape", value, cure });
        }
        let mut by_id: Vec<usize> = (0..ids.len()).collect();
        by_id.sort_unstable_by_key(|&position| ids[position]);
        let periodic = vec![false; shape.len()];
        let table = Table { unique_id: digest(&(&shape, &ids)), shape, ids, by_id };
        Ok(Self { table: Arc::new(table), names, periodic })
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.table.shape
    }

    /// The number of dimensions.
    #[doc(alias = "MPI_Cartdim_get")]
    pub fn ndim(&self) -> usize {
        self.names.len()
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.table.ids.len()
    }

    /// The process ids in mesh order, which is row-major.
    pub fn process_ids(&self) -> Vec<usize> {
        self.table.ids.clone()
    }

    #[inline]
    pub(crate) fn ids(&self) -> &[usize] {
        &self.table.ids
    }

    /// The process ids as an array.
    #[doc(alias = "mesh")]
    pub fn table(&self) -> ArrayViewD<'_, usize> {
        ArrayViewD::from_shape(self.shape(), self.ids()).expect("the ids fill the shape")
    }

    /// The name of each dimension.
    #[doc(alias = "mesh_dim_names")]
    pub fn dim_names(&self) -> &[String] {
        &self.names
    }

    /// A hash of the shape and the ids, but not the names. It is the same on every rank and in
    /// every run.
    pub fn unique_id(&self) -> u64 {
        self.table.unique_id
    }

    /// The position of a dimension.
    pub fn dim_index(&self, dim: impl MeshDim) -> Result<usize> {
        let unknown =
            || Error::UnknownDimension { name: format!("{dim:?}"), known: self.names.clone() };
        dim.index_in(&self.names).ok_or_else(unknown)
    }

    pub(crate) fn dim_indices(&self, dims: impl IntoIterator<Item: MeshDim>) -> Result<Vec<usize>> {
        let dims = dims.into_iter().map(|dim| self.dim_index(dim)).collect::<Result<Vec<_>>>()?;
        check_distinct("mesh dimension", dims.iter().map(|&dim| &self.names[dim]))?;
        Ok(dims)
    }

    /// The size of a dimension.
    #[doc(alias = "get_dim_size")]
    pub fn dim_size(&self, dim: impl MeshDim) -> Result<usize> {
        Ok(self.shape()[self.dim_index(dim)?])
    }

    /// Whether a dimension wraps around.
    #[doc(alias = "MPI_Cart_get")]
    pub fn is_periodic(&self, dim: impl MeshDim) -> Result<bool> {
        Ok(self.periodic[self.dim_index(dim)?])
    }

    /// Whether the process is a member.
    pub fn contains(&self, id: usize) -> bool {
        self.rank_of(id).is_some()
    }

    /// A member's position in mesh order, which is its rank in the mesh's communicator.
    pub fn rank_of(&self, id: usize) -> Option<usize> {
        let Table { ids, by_id, .. } = &*self.table;
        by_id.binary_search_by_key(&id, |&position| ids[position]).ok().map(|found| by_id[found])
    }

    /// A member's index along each dimension.
    #[doc(
        alias = "MPI_Cart_coords",
        alias = "Get_coords",
        alias = "get_rank_by_dim_and_process_id"
    )]
    pub fn coordinates_of(&self, id: usize) -> Option<Vec<usize>> {
        self.locate(id).map(Dims::into_vec)
    }

    pub(super) fn locate(&self, id: usize) -> Option<Dims> {
        Some(unravel(self.rank_of(id)?, self.shape()))
    }

    pub(super) fn member(&self, id: usize) -> Result<usize> {
        self.rank_of(id).ok_or_else(|| self.outsider(id))
    }

    pub(crate) fn outsider(&self, id: usize) -> Error {
        Error::NotInMesh { id, members: self.process_ids() }
    }

    /// The process at these coordinates.
    #[doc(alias = "MPI_Cart_rank", alias = "Get_cart_rank")]
    pub fn id_at(&self, coordinates: impl IntoIterator<Item: Borrow<usize>>) -> Result<usize> {
        let coordinates = list(coordinates);
        check_count("coordinates", self.ndim(), coordinates.len())?;
        for (&at, &len) in coordinates.iter().zip(self.shape()) {
            check_index("coordinate", at, len)?;
        }
        Ok(self.at(&coordinates))
    }

    pub(super) fn at(&self, coordinates: &[usize]) -> usize {
        self.ids()[ravel(coordinates, self.shape())]
    }

    /// The process at one offset per dimension from member `id`, or `None` past an edge that is
    /// not periodic.
    pub fn neighbor_of(
        &self,
        id: usize,
        offsets: impl IntoIterator<Item: Borrow<isize>>,
    ) -> Result<Option<usize>> {
        let offsets: Vec<isize> = list(offsets);
        check_count("offsets", self.ndim(), offsets.len())?;
        Ok(self.moved(self.member(id)?, |dim| offsets[dim] as i128))
    }

    /// Whom member `id` receives from and sends to when all shift data by `offset` along `dim`.
    pub fn shift_of(&self, id: usize, dim: impl MeshDim, offset: isize) -> Result<Shift> {
        let (along, rank) = (self.dim_index(dim)?, self.member(id)?);
        let by = |offset: i128| self.moved(rank, |dim| if dim == along { offset } else { 0 });
        Ok(Shift { source: by(-(offset as i128)), destination: by(offset as i128) })
    }

    fn moved(&self, rank: usize, offset: impl Fn(usize) -> i128) -> Option<usize> {
        let mut coordinates = unravel(rank, self.shape());
        for (dim, at) in coordinates.iter_mut().enumerate() {
            let (to, len) = (*at as i128 + offset(dim), self.shape()[dim] as i128);
            *at = (self.periodic[dim] || (0..len).contains(&to)).then(|| to.rem_euclid(len))?
                as usize;
        }
        Some(self.at(&coordinates))
    }
}

impl fmt::Debug for RankGrid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mesh {:?} named {:?} of ids {}", self.shape(), self.names, Brief(self.ids()))?;
        if self.periodic.contains(&true) {
            write!(f, ", periodic {:?}", self.periodic)?;
        }
        Ok(())
    }
}
