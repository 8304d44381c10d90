//! Which process holds which block of an array.

use super::{Dims, RankGrid, Region, default_names, region::unravel, volume};
use std::{ops::Range, sync::Arc};

/// Block `index` of `len` cells in `parts` blocks, of which the first `len % parts` hold one more.
pub fn even_range(len: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (len / parts) + index.min(len % parts);
    start(index)..start(index + 1)
}

/// How one array axis is cut into blocks.
#[derive(Clone, Debug, Hash, PartialEq)]
pub struct Cuts {
    pub len: usize,
    /// The mesh dimensions that number the blocks, the last running fastest.
    pub dims: Vec<usize>,
    pub parts: usize,
    /// Where each block ends, unless the split is the even one.
    ends: Option<Arc<[usize]>>,
    /// The part of each block that counts, from the block's start.
    kept: Range<usize>,
}

impl Cuts {
    pub fn even(len: usize, grid: &RankGrid, dims: Vec<usize>) -> Self {
        let parts = dims.iter().map(|&dim| grid.shape()[dim]).product();
        Self { len, dims, parts, ends: None, kept: 0..len }
    }

    /// `sizes` has one entry per block, and sums to the length.
    pub fn with_sizes(mut self, sizes: &[usize]) -> Self {
        if !self.sizes().eq(sizes.iter().copied()) {
            let mut end = 0;
            self.ends = Some(
                sizes
                    .iter()
                    .map(|size| {
                        end += size;
                        end
                    })
                    .collect(),
            );
        }
        self
    }

    pub fn is_even(&self) -> bool {
        self.ends.is_none()
    }

    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        (0..self.parts).map(|index| self.range(index).len())
    }

    pub fn range(&self, index: usize) -> Range<usize> {
        let Range { start, end } = match &self.ends {
            None => even_range(self.len, self.parts, index),
            Some(ends) => index.checked_sub(1).map_or(0, |before| ends[before])..ends[index],
        };
        end.min(start + self.kept.start)..end.min(start + self.kept.end)
    }

    /// The blocks that end after `low` and start before `high`, by bisection.
    pub fn between(&self, low: isize, high: isize) -> impl Iterator<Item = usize> {
        let (mut first, mut past) = (0, self.parts);
        while first < past {
            let middle = first.midpoint(past);
            if self.range(middle).end as isize > low { past = middle } else { first = middle + 1 }
        }
        (first..self.parts).take_while(move |&index| (self.range(index).start as isize) < high)
    }
}

/// An array's blocks over a grid. Mesh dimensions that cut no axis number its replicas.
#[derive(Clone, Debug, Hash, PartialEq)]
pub struct Distribution {
    pub grid: RankGrid,
    pub axes: Vec<Cuts>,
    pub(super) replica_dims: Vec<usize>,
}

/// A member's block index on each axis, and its replica.
#[derive(Clone, Debug)]
pub struct Place {
    pub block: Dims,
    pub replica: usize,
}

impl Distribution {
    pub fn new(grid: RankGrid, axes: Vec<Cuts>) -> Self {
        let used: Vec<usize> = axes.iter().flat_map(|cuts| cuts.dims.iter().copied()).collect();
        Self { replica_dims: grid.others(&used).collect(), grid, axes }
    }

    /// The whole array on every member of `grid`.
    pub fn replicated(grid: RankGrid, shape: &[usize]) -> Self {
        let axes = shape.iter().map(|&len| Cuts::even(len, &grid, Vec::new())).collect();
        Self::new(grid, axes)
    }

    /// The whole array on one process.
    pub fn on_one(id: usize, shape: &[usize]) -> Self {
        Self::replicated(grid_of(Vec::new(), vec![id]), shape)
    }

    /// Blocks that are each contiguous in a file whose axes run from slowest to fastest as in
    /// `order`, on at most `most` of `ids`.
    pub fn contiguous(ids: &[usize], most: usize, shape: &[usize], order: &[usize]) -> Self {
        let mut left = most.clamp(1, ids.len());
        let mut split = |&axis: &usize| {
            // An axis is only cut once all slower ones are down to single cells.
            let parts = left.min(shape[axis].max(1));
            left /= parts;
            parts
        };
        let parts: Vec<usize> = order.iter().map(&mut split).collect();
        let holders = ids.iter().copied().step_by(ids.len() / volume(&parts)).take(volume(&parts));
        let grid = grid_of(parts, holders.collect());
        let cuts = |axis: usize| {
            let dim = order.iter().position(|&other| other == axis);
            Cuts::even(shape[axis], &grid, dim.into_iter().collect())
        };
        let axes = (0..shape.len()).map(cuts).collect();
        Self::new(grid, axes)
    }

    /// Keeps of each block only the ranges `kept`, counted from the block's start.
    pub fn clipped(mut self, kept: &[Range<usize>]) -> Self {
        self.axes.iter_mut().zip(kept).for_each(|(cuts, kept)| cuts.kept = kept.clone());
        self
    }

    pub fn replicas(&self) -> usize {
        self.replica_dims.iter().map(|&dim| self.grid.shape()[dim]).product()
    }

    pub fn place(&self, id: usize) -> Option<Place> {
        let coordinates = self.grid.locate(id)?;
        let number = |dims: &[usize]| {
            dims.iter().fold(0, |number, &dim| number * self.grid.shape()[dim] + coordinates[dim])
        };
        let block = self.axes.iter().map(|cuts| number(&cuts.dims)).collect();
        Some(Place { block, replica: number(&self.replica_dims) })
    }

    pub fn holder(&self, block: &[usize], replica: usize) -> usize {
        let mut coordinates: Dims = smallvec::from_elem(0, self.grid.ndim());
        let axes = self.axes.iter().map(|cuts| &cuts.dims).zip(block);
        for (dims, &number) in axes.chain([(&self.replica_dims, &replica)]) {
            let sizes: Dims = dims.iter().map(|&dim| self.grid.shape()[dim]).collect();
            dims.iter().zip(unravel(number, &sizes)).for_each(|(&dim, at)| coordinates[dim] = at);
        }
        self.grid.at(&coordinates)
    }

    pub fn region(&self, block: &[usize]) -> Region {
        self.axes.iter().zip(block).map(|(cuts, &index)| cuts.range(index)).collect()
    }

    /// The block of process `id`, or `None` outside the grid.
    pub fn region_of(&self, id: usize) -> Option<Region> {
        Some(self.region(&self.place(id)?.block))
    }
}

fn grid_of(shape: Vec<usize>, ids: Vec<usize>) -> RankGrid {
    let names = default_names(shape.len());
    RankGrid::from_parts(shape, ids, names).expect("distinct ids, within the limits of a layout")
}
