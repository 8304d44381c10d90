//! Making a layout, and asking it where things are.

use super::{ErasedLayout, Split, split::distribute};
use crate::{
    error::{Error, Result, check_count, check_index},
    geometry::{Cuts, Distribution, Halo, list},
    mesh::ProcessMesh,
    runtime::call,
};
use ndarray::{Dimension, IntoDimension};
use std::{borrow::Borrow, fmt, marker::PhantomData, ops::Range, rc::Rc};

/// How an array with dimension type `D` is cut into blocks over a mesh.
///
/// A layout holds no data. Give it to a [`DistArray`](crate::DistArray), or call its operations on
/// ndarray views of your own, with any strides. Those take this rank's block with or without its
/// ghosts, and are collective over the mesh's members. A rank outside the mesh has an empty block,
/// and need not call.
///
/// A layout is cheap to clone, and keeps the plans of its operations: repeating a halo exchange,
/// or a gather, scatter or redistribution `_into` an array, allocates nothing and plans nothing.
///
/// ```
/// use procmesh::{Layout, ProcessMesh, ndarray::Array2};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let mesh = ProcessMesh::balanced(world, ["y", "x"])?;
/// let tiles = Layout::new(&mesh, [10, 7], ["y", "x"])?;
/// let mine = Array2::from_elem(tiles.local_dim(), world.rank());
/// if let Some(whole) = tiles.gather(mine.view(), 0)? {
///     assert_eq!(Some(whole[[9, 6]]), tiles.owner([9, 6]));
/// }
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
#[doc(alias = "Pencil", alias = "DMDA")]
pub struct Layout<D>(pub(crate) Rc<ErasedLayout>, PhantomData<D>);

impl<D: Dimension> Layout<D> {
    /// Cuts an array of `shape` over `mesh`, with one [`Split`] for each axis. Local.
    ///
    /// The first `len % blocks` blocks of an axis get one more element, and blocks may be empty. A
    /// mesh dimension that splits no axis replicates the array.
    pub fn new(
        mesh: &ProcessMesh,
        shape: impl IntoDimension<Dim = D>,
        splits: impl IntoIterator<Item: Into<Split>>,
    ) -> Result<Self> {
        let splits: Vec<Split> = splits.into_iter().map(Into::into).collect();
        Ok(Self::over(mesh, distribute(mesh, shape.into_dimension().slice(), &splits)?))
    }

    /// The layout of blocks that the ranks already hold, each passing the shape of its own.
    /// Collective over the mesh's members, and an error outside the mesh.
    ///
    /// ```
    /// # use procmesh::{Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let line = ProcessMesh::balanced(world, ["p"])?;
    /// let samples = procmesh::ndarray::Array2::<f32>::zeros((world.rank() + 1, 3));
    /// let rows = Layout::from_blocks(&line, samples.dim(), [Some("p"), None])?;
    /// assert_eq!(rows.shape(), [(1..=world.size()).sum(), 3]);
    /// # Ok(()) }) }
    /// ```
    pub fn from_blocks(
        mesh: &ProcessMesh,
        block_shape: impl IntoDimension<Dim = D>,
        splits: impl IntoIterator<Item: Into<Split>>,
    ) -> Result<Self> {
        let (ours, splits): (D, Vec<Split>) =
            (block_shape.into_dimension(), splits.into_iter().map(Into::into).collect());
        let (axes, probe) = (ours.ndim(), distribute(mesh, D::zeros(ours.ndim()).slice(), &splits));
        let _span = mesh.span("Layout::from_blocks");
        let probe =
            mesh.member_team()?.agree(&call!("Layout::from_blocks", mesh, axes, splits), probe)?;
        let mut shapes = vec![0; axes * mesh.size()];
        mesh.comm()?.all_gather_into(ours.slice(), &mut shapes)?;

        let mut sizes: Vec<Vec<Option<usize>>> =
            probe.axes.iter().map(|cuts| vec![None; cuts.parts]).collect();
        for (&id, shape) in mesh.ids().iter().zip(shapes.chunks(axes.max(1))) {
            let block = probe.place(id).map_or_default(|place| place.block);
            let needed: Vec<usize> = (0..axes)
                .map(|axis| *sizes[axis][block[axis]].get_or_insert(shape[axis]))
                .collect();
            if needed != shape {
                let what = format!("to line up with the others, the block of process id {id}");
                return Err(Error::WrongShape { what, expected: needed, found: shape.into() });
            }
        }
        let shape: Vec<usize> = sizes
            .iter()
            .map(|axis| axis.iter().flatten().fold(0usize, |len, &size| len.saturating_add(size)))
            .collect();
        let sized: Vec<Split> = splits
            .into_iter()
            .zip(sizes)
            .map(|(split, sizes)| split.with_sizes(sizes.into_iter().flatten()))
            .collect();
        Ok(Self::over(mesh, distribute(mesh, &shape, &sized)?))
    }

    fn over(mesh: &ProcessMesh, distribution: Distribution) -> Self {
        let wraps = |dims: &[usize]| {
            !dims.is_empty()
                && dims.iter().all(|dim| mesh.is_periodic(dim).is_ok_and(|wraps| wraps))
        };
        let periodic = distribution.axes.iter().map(|cuts| wraps(&cuts.dims)).collect();
        let halo =
            Halo { widths: distribution.axes.iter().map(|_| 0).collect(), periodic, corners: true };
        Self::from_parts(mesh, distribution, halo, false)
    }

    fn rebuilt(&self, halo: Halo, is_shared: bool) -> Self {
        Self::from_parts(self.mesh(), self.0.distribution.clone(), halo, is_shared)
    }

    pub(super) fn from_parts(
        mesh: &ProcessMesh,
        distribution: Distribution,
        halo: Halo,
        is_shared: bool,
    ) -> Self {
        Self(Rc::new(ErasedLayout::new(mesh.clone(), distribution, halo, is_shared)), PhantomData)
    }

    /// Adds `width` ghost cells to both ends of every axis, split or not. Local.
    ///
    /// A bad value given to this or another builder is reported by the next collective call.
    #[must_use]
    #[doc(alias = "ghost", alias = "stencil_width")]
    pub fn with_halo(&self, width: usize) -> Self {
        self.with_halo_widths(self.shape().iter().map(|_| width))
    }

    /// [`with_halo`](Self::with_halo) with a width for each axis. Local.
    #[must_use]
    pub fn with_halo_widths(&self, widths: impl IntoIterator<Item: Borrow<usize>>) -> Self {
        self.rebuilt(Halo { widths: list(widths).into(), ..self.0.halo.clone() }, self.0.is_shared)
    }

    /// Has an exchange fill the ghosts across faces only, not those at edges and corners. Local.
    #[must_use]
    #[doc(alias = "DMDA_STENCIL_STAR")]
    pub fn faces_only(&self) -> Self {
        self.rebuilt(Halo { corners: false, ..self.0.halo.clone() }, self.0.is_shared)
    }

    /// Says for each axis whether its ghosts wrap around. By default they do if the mesh dimensions
    /// that split it are periodic, and an axis that is not split does not. Local.
    #[must_use]
    pub fn with_periodic(&self, periodic: impl IntoIterator<Item: Borrow<bool>>) -> Self {
        self.rebuilt(Halo { periodic: list(periodic), ..self.0.halo.clone() }, self.0.is_shared)
    }

    /// Puts the blocks of this layout's arrays in MPI shared windows, so that ranks on a node copy
    /// straight between them. Local.
    ///
    /// Such memory is scarce in containers and usually gets no huge pages. Where it is short, arrays
    /// get ordinary memory. They must be dropped before MPI is finalized.
    #[must_use]
    pub fn shared(&self) -> Self {
        self.rebuilt(self.0.halo.clone(), true)
    }

    /// The mesh. Local.
    pub fn mesh(&self) -> &ProcessMesh {
        &self.0.mesh
    }

    /// The shape of the whole array. Local.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// How each axis is cut. A split has sizes only where it is not the even one. Local.
    pub fn splits(&self) -> Vec<Split> {
        let split = |cuts: &Cuts| {
            let split = Split::over(cuts.dims.iter().map(|&dim| &self.mesh().dim_names()[dim]));
            if cuts.is_even() { split } else { split.with_sizes(cuts.sizes()) }
        };
        self.0.distribution.axes.iter().map(split).collect()
    }

    /// The number of ghosts at each end of each axis. Local.
    pub fn halo_widths(&self) -> &[usize] {
        &self.0.halo.widths
    }

    /// Whether each axis wraps around. Local.
    pub fn periodic(&self) -> &[bool] {
        &self.0.halo.periodic
    }

    /// The shape of the whole array, as ndarray's constructors take it. Local.
    pub fn global_dim(&self) -> D {
        dimension(&self.0.shape)
    }

    /// The shape of this rank's block. Local.
    #[inline]
    pub fn local_dim(&self) -> D {
        dimension(&self.0.local_shape)
    }

    /// The shape of this rank's block with its ghosts. Local.
    #[inline]
    pub fn padded_dim(&self) -> D {
        dimension(&self.0.padded_shape)
    }

    /// The global indices of this rank's block on each axis. Local.
    #[doc(alias = "local_slice", alias = "DMDAGetCorners")]
    pub fn local_ranges(&self) -> Vec<Range<usize>> {
        self.0.region.to_vec()
    }

    /// The global indices of a process's block on each axis, or `None` outside the mesh. Local.
    pub fn ranges_of(&self, id: usize) -> Option<Vec<Range<usize>>> {
        self.0.distribution.region_of(id).map(|region| region.into_vec())
    }

    /// The global indices of each block along one axis. If one mesh dimension splits the axis, they
    /// are in the order of the ranks of its communicator. Local.
    pub fn block_ranges(&self, axis: usize) -> Result<Vec<Range<usize>>> {
        check_index("array axis", axis, self.shape().len())?;
        let cuts = &self.0.distribution.axes[axis];
        Ok((0..cuts.parts).map(|block| cuts.range(block)).collect())
    }

    /// The process id that holds a global index in replica 0, or `None` outside the array. Local.
    #[inline]
    pub fn owner(&self, index: impl IntoDimension<Dim = D>) -> Option<usize> {
        let position = self.0.owners().position_of(index.into_dimension().slice())?;
        Some(self.0.distribution.grid.ids()[position])
    }

    /// A global index as an index into this rank's block, or `None` outside the block. Local.
    pub fn to_local(&self, global: impl IntoDimension<Dim = D>) -> Option<D::Pattern> {
        self.convert(global.into_dimension(), |at, range| {
            range.contains(&at).then(|| at - range.start)
        })
    }

    /// An index into this rank's block as a global index, or `None` outside the block. Local.
    pub fn to_global(&self, local: impl IntoDimension<Dim = D>) -> Option<D::Pattern> {
        self.convert(local.into_dimension(), |at, range| {
            (at < range.len()).then(|| range.start + at)
        })
    }

    #[inline]
    fn convert(
        &self,
        mut index: D,
        along: impl Fn(usize, &Range<usize>) -> Option<usize>,
    ) -> Option<D::Pattern> {
        check_count("indices", self.0.region.len(), index.ndim())
            .ok()
            .filter(|()| self.mesh().is_member())?;
        for (at, range) in index.slice_mut().iter_mut().zip(&self.0.region) {
            *at = along(*at, range)?;
        }
        Some(index.into_pattern())
    }
}

#[inline]
pub(super) fn dimension<D: Dimension>(sizes: &[usize]) -> D {
    let mut dim = D::zeros(sizes.len());
    dim.slice_mut().copy_from_slice(sizes);
    dim
}

/// Two layouts are equal if their meshes, shapes, splits, halos and kinds of storage are.
impl<D> PartialEq for Layout<D> {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&*self.0, &*other.0);
        (&a.mesh, &a.distribution, &a.halo, a.is_shared)
            == (&b.mesh, &b.distribution, &b.halo, b.is_shared)
    }
}

impl<D> Eq for Layout<D> {}

/// Draws which process ids hold which ranges.
impl<D> fmt::Display for Layout<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl<D> fmt::Debug for Layout<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}
