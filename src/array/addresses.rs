//! Where this thread's arrays lie in memory. A view knows nothing of its layout, so this is how a
//! patch notices a view of a block that has the right shape but other cells.

use super::ErasedLayout;
use crate::geometry::{Dims, Region, row_major_strides};
use std::{cell::RefCell, collections::BTreeMap, ops::Range};

struct Known {
    end: usize,
    region: Region,
    padded_shape: Dims,
}

thread_local! {
    /// By the address at which each starts.
    static ARRAYS: RefCell<BTreeMap<usize, Known>> = const { RefCell::new(BTreeMap::new()) };
}

/// Keeps an array's memory on record until it is dropped.
pub struct Address(usize);

impl Address {
    /// An array without cells has no address of its own.
    pub fn record(memory: &[u8], layout: &ErasedLayout) -> Option<Self> {
        let Range { start, end } = memory.first().map(|_| memory.as_ptr_range())?;
        let (region, padded_shape) = (layout.region.clone(), layout.padded_shape.clone());
        let known = Known { end: end.addr(), region, padded_shape };
        ARRAYS.with_borrow_mut(|arrays| arrays.insert(start.addr(), known));
        Some(Self(start.addr()))
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        // The record may be gone already if the thread is ending.
        ARRAYS.try_with(|arrays| arrays.borrow_mut().remove(&self.0)).ok();
    }
}

/// If a view is an array's block, with or without ghosts, and that block is not `region`: which it
/// is. A view that the caller has cut or turned is taken on trust.
pub fn other_block(
    first: usize,
    shape: &[usize],
    strides: &[isize],
    region: &Region,
) -> Option<Region> {
    ARRAYS.with_borrow(|arrays| {
        let (_, known) = arrays.range(..=first).next_back()?;
        if first >= known.end || known.region == *region {
            return None;
        }
        let is_whole = known.region.iter().map(Range::len).eq(shape.iter().copied())
            || known.padded_shape[..] == *shape;
        let mut axes = shape.iter().zip(strides).zip(row_major_strides(&known.padded_shape));
        let is_upright = axes.all(|((&len, &stride), usual)| len == 1 || stride == usual);
        (is_whole && is_upright).then(|| known.region.clone())
    })
}
