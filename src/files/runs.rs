//! A file's data, dealt to ranks in bounded runs that are each contiguous in the file.
//!
//! MPI's strided file views are slow and have lost data, so arrays move to and from these runs.

use crate::{
    array::ErasedLayout,
    error::{Error, Result},
    geometry::{Cuts, Dims, Distribution, Region, Slabs, shape_of, volume},
};
use ndarray::{ArrayViewMutD, ShapeBuilder};
use std::ops::Range;

/// A run stays in the cache between the transfer and the system call.
pub const RUN_BYTES: usize = 2 << 20;
/// A smaller share is not worth another rank's opening the file.
pub const LEAST_SHARE_BYTES: usize = 256 << 10;

pub struct Runs {
    shares: Distribution,
    /// Each round takes one of these from every share. Their axes are in the file's order.
    slabs: Slabs,
    is_fortran_order: bool,
    me: usize,
}

/// Whether each block is worth its rank's opening the file, and lies there in stretches of about
/// `least_bytes` or more. Then no rank needs another's cells.
pub fn blocks_suit_the_file(
    layout: &ErasedLayout,
    element: usize,
    is_fortran_order: bool,
    least_bytes: usize,
) -> bool {
    let axes: Vec<&Cuts> = in_file_order(layout.distribution.axes.iter(), is_fortran_order);
    let last_cut = axes.iter().rposition(|cuts| cuts.parts > 1).unwrap_or(0);
    let bytes_over = |axes: &[&Cuts]| {
        axes.iter().fold(element, |bytes, cuts| bytes.saturating_mul(cuts.len.div_ceil(cuts.parts)))
    };
    bytes_over(&axes) >= LEAST_SHARE_BYTES && bytes_over(&axes[last_cut..]) >= least_bytes
}

/// One round: where everyone's cells go, and this rank's run.
pub struct Round {
    pub runs: Distribution,
    /// `None` if this rank's run is empty.
    pub region: Option<Region>,
    shape: Dims,
}

impl Runs {
    /// Deals the file to some of the members `ids`. The first of them always has a share.
    pub fn new(
        layout: &ErasedLayout,
        ids: &[usize],
        element: usize,
        is_fortran_order: bool,
    ) -> Result<Self> {
        const MOST_BYTES: usize = isize::MAX as usize / 2;
        let bytes = volume(&layout.shape).saturating_mul(element);
        if bytes > MOST_BYTES {
            return Err(Error::TooLarge {
                what: "a file, in bytes,",
                value: format!("{:?} × {element}", layout.shape),
                limit: MOST_BYTES,
            });
        }
        let chunk = layout.mesh.parent().chunk_limit();
        let order: Dims = in_file_order(0..layout.shape.len(), is_fortran_order);
        let shares = Distribution::contiguous(
            ids,
            bytes.div_ceil(LEAST_SHARE_BYTES.min(chunk)),
            &layout.shape,
            &order,
        );
        let largest: Dims = order.iter().map(|&axis| shares.axes[axis].range(0).len()).collect();
        let slabs = Slabs::new(&largest, RUN_BYTES.min(chunk) / element);
        Ok(Self { shares, slabs, is_fortran_order, me: layout.mesh.process_id() })
    }

    /// Whether this rank touches the file.
    pub fn has_share(&self) -> bool {
        self.shares.grid.contains(self.me)
    }

    pub fn buffer_len(&self) -> usize {
        if self.has_share() { volume(self.slabs.largest()).max(1) } else { 1 }
    }

    pub fn rounds(&self) -> impl Iterator<Item = Round> {
        self.slabs.iter().map(|slab| {
            let kept: Vec<Range<usize>> = in_file_order(slab.into_iter(), self.is_fortran_order);
            let runs = self.shares.clone().clipped(&kept);
            let ours = runs.region_of(self.me);
            let shape: Dims = ours.as_ref().map_or([0][..].into(), |ours| shape_of(ours));
            Round { region: ours.filter(|_| volume(&shape) > 0), shape, runs }
        })
    }

    /// The part of `buffer` that a round uses.
    pub fn run<'a, T>(&self, round: &Round, buffer: &'a mut [T]) -> &'a mut [T] {
        &mut buffer[..volume(&round.shape)]
    }

    /// The same, as an array.
    pub fn view<'a, T>(&self, round: &Round, buffer: &'a mut [T]) -> ArrayViewMutD<'a, T> {
        ArrayViewMutD::from_shape(
            round.shape[..].set_f(self.is_fortran_order),
            self.run(round, buffer),
        )
        .expect("a run fits the buffer")
    }
}

pub fn in_file_order<T, C: FromIterator<T>>(
    axes: impl Iterator<Item = T>,
    is_fortran_order: bool,
) -> C {
    let axes: Vec<T> = axes.collect();
    if is_fortran_order { axes.into_iter().rev().collect() } else { axes.into_iter().collect() }
}
