//! Where the cells of a box lie in a row-major file, and the rows in which a view holds them.

use crate::geometry::{Dims, row_major_strides};
use ndarray::{ArrayBase, Axis, IxDyn, RawData};
use std::ops::Range;

/// A box that is not empty, as stretches of one length that are each contiguous in the file. All
/// its figures are in bytes.
pub struct Segments {
    first: u64,
    pub len: usize,
    /// How many there are along each slower axis, and how far apart. The fastest axis comes first.
    counts: Dims,
    strides: Dims,
}

impl Segments {
    /// The array has this `shape` and elements of this size, and begins at `offset`.
    pub fn new(offset: u64, shape: &[usize], element: usize, region: &[Range<usize>]) -> Self {
        let mut segments =
            Self { first: offset, len: element, counts: Dims::new(), strides: Dims::new() };
        for (range, stride) in region.iter().zip(row_major_strides(shape)).rev() {
            let stride = stride as usize * element;
            segments.first += (range.start * stride) as u64;
            if stride == segments.len {
                segments.len *= range.len();
            } else if range.len() > 1 {
                segments.counts.push(range.len());
                segments.strides.push(stride);
            }
        }
        segments
    }

    /// The distance from one segment to the next, if there are several.
    pub fn stride(&self) -> Option<usize> {
        self.strides.first().copied()
    }

    /// Cuts a range of the box's packed bytes into pieces that are contiguous in the file. Each
    /// comes with its offset in the file, and its place within that range.
    pub fn pieces(
        &self,
        packed: Range<usize>,
        most_bytes: usize,
    ) -> impl Iterator<Item = (u64, Range<usize>)> + Clone {
        let mut at = packed.start;
        std::iter::from_fn(move || {
            let (mut segment, within) = (at / self.len, at % self.len);
            let mut offset = self.first + within as u64;
            for (count, stride) in self.counts.iter().zip(&self.strides) {
                offset += (segment % count * stride) as u64;
                segment /= count;
            }
            let rest = (self.len - within).min(packed.end - at);
            // A cut at a round offset lets the system keep the file in large pages.
            let to_boundary = most_bytes - (offset % most_bytes as u64) as usize;
            let (start, len) =
                (at - packed.start, if rest > most_bytes { to_boundary } else { rest });
            at += len;
            (len > 0).then_some((offset, start..start + len))
        })
    }
}

/// The same cells in the same order, in rows that are as long as memory allows. `None` unless those
/// are contiguous, and have `least` cells or more.
pub fn in_long_rows<S: RawData>(
    mut cells: ArrayBase<S, IxDyn>,
    least: usize,
) -> Option<ArrayBase<S, IxDyn>> {
    let last = Axis(cells.ndim().checked_sub(1)?);
    (0..last.0).rev().all(|axis| cells.merge_axes(Axis(axis), last));
    (cells.stride_of(last) == 1 && cells.len_of(last) >= least.max(2)).then_some(cells)
}
