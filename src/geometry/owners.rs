//! From a global index to the process that holds it, fast enough for a loop over particles.

use super::{Cuts, Dims, Distribution, region::unravel, row_major_strides};

/// Tables for one distribution, which replace each division by a short search.
pub struct Owners {
    axes: Box<[Blocks]>,
}

/// The blocks along one axis.
struct Blocks {
    ends: Box<[usize]>,
    /// What each block adds to its holder's position in mesh order.
    positions: Box<[usize]>,
}

impl Owners {
    pub fn new(distribution: &Distribution) -> Self {
        let shape = distribution.grid.shape();
        let strides = row_major_strides(shape);
        let along = |cuts: &Cuts| {
            let sizes: Dims = cuts.dims.iter().map(|&dim| shape[dim]).collect();
            let position = |block| {
                let coordinates = cuts.dims.iter().zip(unravel(block, &sizes));
                coordinates.map(|(&dim, at)| at * strides[dim] as usize).sum()
            };
            Blocks {
                ends: (0..cuts.parts).map(|block| cuts.range(block).end).collect(),
                positions: (0..cuts.parts).map(position).collect(),
            }
        };
        Self { axes: distribution.axes.iter().map(along).collect() }
    }

    /// The position in mesh order of the process of replica 0 that holds `index`.
    #[inline]
    pub fn position_of(&self, index: &[usize]) -> Option<usize> {
        if index.len() != self.axes.len() {
            return None;
        }
        index.iter().zip(&self.axes).try_fold(0, |position, (&at, blocks)| {
            let block = blocks.ends.partition_point(|&end| end <= at);
            Some(position + blocks.positions.get(block)?)
        })
    }
}
