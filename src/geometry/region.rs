//! Boxes of indices, and cutting them into bounded slabs.

use smallvec::SmallVec;
use std::{borrow::Borrow, ops::Range};

pub type Dims = SmallVec<usize, 8>;
pub type Offsets = SmallVec<isize, 8>;
pub type Region = SmallVec<Range<usize>, 8>;

/// Collects a user's list of values or of references to them.
pub fn list<T: Clone>(items: impl IntoIterator<Item: Borrow<T>>) -> Vec<T> {
    items.into_iter().map(|item| item.borrow().clone()).collect()
}

/// The number of cells, saturating.
pub fn volume(shape: &[usize]) -> usize {
    shape.iter().fold(1, |cells, &len| cells.saturating_mul(len))
}

pub fn shape_of(region: &[Range<usize>]) -> Dims {
    region.iter().map(Range::len).collect()
}

/// A shape with ghosts on both sides, saturating. Axes past the end of `widths` have none.
pub fn padded(shape: &[usize], widths: &[usize]) -> Dims {
    let widths = widths.iter().chain(std::iter::repeat(&0));
    shape
        .iter()
        .zip(widths)
        .map(|(len, width)| width.saturating_mul(2).saturating_add(*len))
        .collect()
}

pub fn row_major_strides(shape: &[usize]) -> Offsets {
    (0..shape.len()).map(|axis| volume(&shape[axis + 1..]) as isize).collect()
}

/// The row-major index at `position`.
pub fn unravel(mut position: usize, shape: &[usize]) -> Dims {
    let mut index: Dims = smallvec::from_elem(0, shape.len());
    for (at, &len) in index.iter_mut().zip(shape).rev() {
        (*at, position) = (position % len, position / len);
    }
    index
}

pub fn ravel(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |position, (at, len)| position * len + at)
}

/// A shape cut into boxes of bounded size that follow each other in row-major order.
#[derive(Clone, Debug)]
pub struct Slabs {
    shape: Dims,
    /// The shape of a full slab: ones, a part of one axis, then whole axes.
    slab: Dims,
    counts: Dims,
}

impl Slabs {
    pub fn new(shape: &[usize], most_cells: usize) -> Self {
        let mut room = most_cells.max(1);
        let (mut slab, mut counts) = (Dims::from(shape), Dims::from(shape));
        for axis in (0..shape.len()).rev() {
            let len = shape[axis];
            counts[axis] = len.div_ceil(room);
            slab[axis] = len.div_ceil(counts[axis].max(1));
            room = (room / len.max(1)).max(1);
        }
        Self { shape: shape.into(), slab, counts }
    }

    pub fn count(&self) -> usize {
        volume(&self.counts)
    }

    pub fn largest(&self) -> &[usize] {
        &self.slab
    }

    pub fn get(&self, position: usize) -> Region {
        let index = unravel(position, &self.counts);
        let axes = index.iter().zip(&self.slab).zip(&self.shape);
        axes.map(|((at, step), &len)| at * step..len.min((at + 1) * step)).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = Region> {
        (0..self.count()).map(|position| self.get(position))
    }
}
