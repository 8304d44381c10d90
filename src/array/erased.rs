//! A layout without its dimension type, and a rank's block without its element type.

use super::split::check_cells;
use crate::{
    elements::{Element, without_ghosts},
    error::{Brief, Result, check_count, check_limit, check_shape},
    geometry::{
        Cuts, Dims, Distribution, Halo, Owners, Region, digest, draw_table, padded, shape_of,
    },
    mesh::ProcessMesh,
    runtime::ElementType,
    sys::{memory::RawView, mpi::Window},
    transfer::{Endpoint, PlanCache},
};
use ndarray::{ArrayBase, ArrayRef, Dimension, RawData};
use std::{
    cell::OnceCell,
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
};

/// Each copy of the array that a block's ghosts reach into is one more piece to plan.
const MOST_HALO_IMAGES: usize = 1 << 20;

pub struct ErasedLayout {
    pub mesh: ProcessMesh,
    pub distribution: Distribution,
    /// As the user gave it, so it may not be valid.
    pub(super) halo: Halo,
    pub(super) is_shared: bool,
    pub shape: Dims,
    /// Our block, in global indices.
    pub region: Region,
    /// The same with its ghosts, which may lie outside the array.
    pub(super) padded_region: Box<[Range<isize>]>,
    pub(super) local_shape: Dims,
    pub(super) padded_shape: Dims,
    /// The ghosts that our block really has: none outside the mesh or with a bad halo.
    pub(super) widths: Dims,
    is_valid: bool,
    digest: u64,
    pub(super) plans: PlanCache,
    /// Made when first asked for, since its size grows with the mesh.
    owners: OnceCell<Owners>,
}

impl ErasedLayout {
    pub(super) fn new(
        mesh: ProcessMesh,
        distribution: Distribution,
        halo: Halo,
        is_shared: bool,
    ) -> Self {
        let shape: Dims = distribution.axes.iter().map(|cuts| cuts.len).collect();
        let region = distribution
            .region_of(mesh.process_id())
            .unwrap_or_else(|| shape.iter().map(|_| 0..0).collect());
        let is_valid = check_halo(&halo, &shape).is_ok();
        let widths = if is_valid && mesh.is_member() {
            halo.widths.clone()
        } else {
            smallvec::from_elem(0, shape.len())
        };
        let local_shape = shape_of(&region);
        let with_ghosts = |(range, &width): (&Range<usize>, &usize)| {
            range.start as isize - width as isize..(range.end + width) as isize
        };
        Self {
            padded_region: region.iter().zip(&widths).map(with_ghosts).collect(),
            digest: digest(&(mesh.parent_digest(), &distribution, &halo, is_shared)),
            padded_shape: padded(&local_shape, &widths),
            plans: PlanCache::default(),
            owners: OnceCell::new(),
            mesh,
            distribution,
            halo,
            is_shared,
            shape,
            region,
            local_shape,
            widths,
            is_valid,
        }
    }

    /// Reports a bad value that a builder was given.
    #[inline]
    pub fn check(&self, element: ElementType) -> Result<()> {
        element.check_sized()?;
        if self.is_valid { Ok(()) } else { check_halo(&self.halo, &self.shape) }
    }

    /// An array's number as a call shows it. A rank outside the mesh does not know it.
    #[inline]
    pub fn in_call(&self, number: u64) -> Option<u64> {
        self.mesh.is_member().then_some(number)
    }

    /// Our block, with or without its ghosts, as a side of a transfer.
    #[inline]
    pub fn endpoint<'a>(&'a self, block: &Block<'a>) -> Result<Endpoint<'a>> {
        self.check(block.element)?;
        let origin = self.margins(block.view.shape())?;
        Ok(Endpoint { view: block.view, origin, window: block.window })
    }

    /// The cells of this rank's block, which may come with its ghosts.
    #[inline]
    pub fn cells<S: RawData, D: Dimension>(
        &self,
        block: ArrayBase<S, D>,
    ) -> Result<ArrayBase<S, D>> {
        self.check(ElementType::of::<S::Elem>())?;
        let margins = self.margins(block.shape())?;
        Ok(without_ghosts(block, margins))
    }

    #[inline]
    pub(super) fn owners(&self) -> &Owners {
        self.owners.get_or_init(|| Owners::new(&self.distribution))
    }

    /// Whether this rank is a member, and in replica 0.
    pub fn holds_original(&self) -> bool {
        let (mesh, blocks) = (&self.mesh, &self.distribution);
        let is_first = || blocks.place(mesh.process_id()).is_some_and(|place| place.replica == 0);
        mesh.is_member() && (blocks.replicas() == 1 || is_first())
    }

    /// The ghosts around an array of this shape, which must be our block's with or without them.
    #[inline]
    pub(super) fn margins(&self, shape: &[usize]) -> Result<&[usize]> {
        if shape.iter().eq(&self.padded_shape) {
            return Ok(&self.widths);
        }
        check_shape("this rank's block", &self.local_shape, shape).map(|()| &[][..])
    }
}

fn check_halo(halo: &Halo, shape: &[usize]) -> Result<()> {
    check_count("halo widths (one for each array axis)", shape.len(), halo.widths.len())?;
    check_count("periodic flags (one for each array axis)", shape.len(), halo.periodic.len())?;
    check_cells(
        "the number of cells, with ghosts, in an array of shape",
        &padded(shape, &halo.widths),
    )?;
    let images = (0..shape.len())
        .fold(1usize, |images, axis| images.saturating_mul(2 * halo.wraps(axis, shape[axis]) + 1));
    check_limit(
        "the number of periodic copies of the array that its halo reaches",
        images,
        MOST_HALO_IMAGES,
    )
}

/// What a rank brings to an operation: its own view, or its part of a `DistArray`.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub view: RawView<'a>,
    pub element: ElementType,
    pub window: Option<&'a Window>,
    /// Which `DistArray` it is, or 0 for a view.
    pub number: u64,
}

impl<'a> Block<'a> {
    #[inline]
    pub fn of<T>(view: RawView<'a>) -> Self {
        Self { view, element: ElementType::of::<T>(), window: None, number: 0 }
    }

    #[inline]
    pub fn reading<T: Element, D: Dimension>(array: &'a ArrayRef<T, D>) -> Self {
        Self::of::<T>(RawView::reading(array))
    }

    #[inline]
    pub fn writing<T: Element, D: Dimension>(array: &'a mut ArrayRef<T, D>) -> Self {
        Self::of::<T>(RawView::writing(array))
    }
}

impl Hash for ErasedLayout {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl ErasedLayout {
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let split = |cuts: &Cuts| {
            let names: Vec<&str> =
                cuts.dims.iter().map(|&dim| self.mesh.dim_names()[dim].as_str()).collect();
            let names = if names.is_empty() { "whole".into() } else { names.join("×") };
            if cuts.is_even() {
                names
            } else {
                format!("{names} in sizes {}", Brief(&cuts.sizes().collect::<Vec<_>>()))
            }
        };
        let splits: Vec<String> = self.distribution.axes.iter().map(split).collect();
        write!(f, "array {:?} split ({})", self.shape, splits.join(", "))?;
        let Halo { widths, periodic, corners } = &self.halo;
        if widths.iter().any(|&width| width > 0) || widths.len() != self.shape.len() {
            write!(f, ", halo {widths:?}{}", if *corners { "" } else { " on faces only" })?;
        }
        if periodic.contains(&true) || periodic.len() != self.shape.len() {
            write!(f, ", periodic {periodic:?}")?;
        }
        f.write_str(if self.is_shared { ", shared" } else { "" })
    }
}

/// The same on every rank, since errors group ranks by it.
impl fmt::Debug for ErasedLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f)?;
        write!(f, " over {:?}", self.mesh)
    }
}

impl fmt::Display for ErasedLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_REPLICAS: usize = 4;
        self.describe(f)?;
        f.write_str(", held by process ids")?;
        let (axes, replicas) = (&self.distribution.axes, self.distribution.replicas());
        let holders = |block: &[usize]| {
            let ids = (0..replicas.min(SHOWN_REPLICAS))
                .map(|replica| self.distribution.holder(block, replica).to_string());
            ids.chain((replicas > SHOWN_REPLICAS).then(|| "…".into())).collect::<Vec<_>>().join(",")
        };
        let counts: Dims = axes.iter().map(|cuts| cuts.parts).collect();
        draw_table(f, &counts, |axis, block| format!("{:?}", axes[axis].range(block)), holders)
    }
}
