//! A grid of processes, bound to communicators.

mod communicators;
mod construct;
mod derive;

use crate::{
    comm::Comm,
    error::Result,
    geometry::{MeshDim, RankGrid, Shift},
    runtime::Team,
};
use communicators::Family;
use std::{
    borrow::Borrow,
    cell::OnceCell,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    rc::Rc,
};

/// Processes laid out in a grid with named dimensions.
///
/// A mesh speaks **process ids**: the ranks of the communicator that it was built on, also after
/// slicing. The communicators that it hands out speak their own ranks, which follow mesh order.
///
/// It dereferences to its [`RankGrid`] for shape, names and look-ups, and is cheap to clone. Its
/// communicators are dropped with the last mesh, layout or array that stems from its constructor.
///
/// ```
/// use procmesh::{ProcessMesh, Sum};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let mesh = ProcessMesh::balanced(world, ["dp", "tp"])?;
/// let row = mesh.submesh(["tp"])?;
/// assert_eq!(row.comm()?.all_reduce(1, Sum)?, mesh.dim_size("tp")?);
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
#[doc(alias = "DeviceMesh", alias = "Cartcomm")]
pub struct ProcessMesh(Rc<Inner>);

struct Inner {
    grid: RankGrid,
    family: Rc<Family>,
    is_member: bool,
    /// What the profile calls it.
    name: OnceCell<String>,
    team: OnceCell<Team>,
    comm: OnceCell<Comm>,
    comms_along: Vec<OnceCell<Comm>>,
}

impl ProcessMesh {
    fn bind(grid: RankGrid, family: Rc<Family>) -> Self {
        let (is_member, comms_along) =
            (grid.contains(family.parent.rank()), vec![OnceCell::new(); grid.ndim()]);
        Self(Rc::new(Inner {
            grid,
            family,
            is_member,
            name: OnceCell::new(),
            team: OnceCell::new(),
            comm: OnceCell::new(),
            comms_along,
        }))
    }

    /// The communicator that the mesh was built on, whose ranks are the process ids. Local.
    #[inline]
    pub fn parent(&self) -> &Comm {
        &self.0.family.parent
    }

    /// The id of this process. Local.
    #[inline]
    pub fn process_id(&self) -> usize {
        self.parent().rank()
    }

    /// Whether this process is in the mesh. Local.
    #[inline]
    pub fn is_member(&self) -> bool {
        self.0.is_member
    }

    /// This process's index along each dimension, or `None` outside the mesh. Local.
    #[doc(alias = "get_coordinate")]
    pub fn coordinates(&self) -> Option<Vec<usize>> {
        self.coordinates_of(self.process_id())
    }

    /// This process's index along one dimension. Local.
    #[doc(alias = "get_local_rank")]
    pub fn coordinate(&self, dim: impl MeshDim) -> Result<usize> {
        let dim = self.dim_index(dim)?;
        Ok(self.coordinates().ok_or_else(|| self.outsider(self.process_id()))?[dim])
    }

    /// The process ids that this process receives from and sends to when all shift data by
    /// `offset` along `dim`. They are ranks of [`parent`](Self::parent), not of a line's
    /// communicator. Local.
    #[doc(alias = "MPI_Cart_shift")]
    pub fn shift(&self, dim: impl MeshDim, offset: isize) -> Result<Shift> {
        self.shift_of(self.process_id(), dim, offset)
    }

    /// The process id at one offset per dimension from this process, or `None` past an edge that is
    /// not periodic. Local.
    pub fn neighbor(
        &self,
        offsets: impl IntoIterator<Item: Borrow<isize>>,
    ) -> Result<Option<usize>> {
        self.neighbor_of(self.process_id(), offsets)
    }
}

impl Deref for ProcessMesh {
    type Target = RankGrid;

    #[inline]
    fn deref(&self) -> &RankGrid {
        &self.0.grid
    }
}

/// Meshes are equal if their grids are, and their ids stand for the same processes.
impl PartialEq for ProcessMesh {
    fn eq(&self, other: &Self) -> bool {
        **self == **other && self.parent().group() == other.parent().group()
    }
}

impl Eq for ProcessMesh {}

impl Hash for ProcessMesh {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Display for ProcessMesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for ProcessMesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
