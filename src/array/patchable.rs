//! How a patch cuts its cells out of an array or a view.

use super::{DistArray, ErasedLayout, Patch, addresses::other_block, layout::dimension};
use crate::{
    error::{Error, Result, check_count},
    geometry::{Offsets, Region, shape_of},
};
use bytemuck::Pod;
use ndarray::{ArrayBase, ArrayView, ArrayViewMut, Axis, Dimension, RawData, Slice};
use std::{borrow::Borrow, ops::Range};

/// What a [`Patch`] can cut: a `&DistArray` or `&mut DistArray` of any layout, or a view of a block
/// of the patch's own layout, with or without ghosts.
pub trait Patchable<D> {
    /// A view of the cells.
    type Cells;

    /// Call [`Patch::shifted`] instead, which checks the number of offsets.
    #[doc(hidden)]
    fn cut(self, patch: &Patch<D>, offsets: &[isize]) -> Result<Self::Cells>;
}

impl<'a, T: Pod, D: Dimension> Patchable<D> for &'a DistArray<T, D> {
    type Cells = ArrayView<'a, T, D>;

    fn cut(self, patch: &Patch<D>, offsets: &[isize]) -> Result<Self::Cells> {
        Ok(match patch.find_in(&self.layout().0, offsets)? {
            Some(cells) => slice(self.padded(), &cells),
            None => ArrayView::from_shape(patch.dim(), &[]).expect("a shape without cells"),
        })
    }
}

impl<'a, T: Pod, D: Dimension> Patchable<D> for &'a mut DistArray<T, D> {
    type Cells = ArrayViewMut<'a, T, D>;

    fn cut(self, patch: &Patch<D>, offsets: &[isize]) -> Result<Self::Cells> {
        Ok(match patch.find_in(&self.layout().0, offsets)? {
            Some(cells) => slice(self.padded_mut(), &cells),
            None => ArrayViewMut::from_shape(patch.dim(), &mut []).expect("a shape without cells"),
        })
    }
}

impl<S: RawData, D: Dimension> Patchable<D> for ArrayBase<S, D> {
    type Cells = Self;

    fn cut(self, patch: &Patch<D>, offsets: &[isize]) -> Result<Self> {
        let layout = &*patch.layout.0;
        let has_ghosts = !layout.margins(self.shape())?.is_empty();
        if patch.is_empty() {
            return Ok(slice(self, &patch.region));
        }
        let first = self.as_ptr().addr();
        if let Some(other) = other_block(first, self.shape(), self.strides(), &layout.region) {
            return Err(Error::Invalid {
                what: "a view of the block",
                value: format!("{other:?}, with a patch of the block {:?},", layout.region),
                cure: "pass the array itself, and line the layouts up with `resized`",
            });
        }
        let cells = patch.moved(offsets);
        // The caller may have filled the ghosts beyond a wall, corners too.
        let is_exchanged = |axis: usize, at: isize| {
            layout.halo.periodic[axis] || (0..layout.shape[axis] as isize).contains(&at)
        };
        let found = layout.locate(&cells, has_ghosts).ok_or_else(|| Error::Invalid {
            what: "the offsets",
            value: format!("{offsets:?}, with a halo of {:?},", layout.widths),
            cure: "they leave the view; give the layout a halo that wide, and pass the padded block",
        })?;
        layout.check_corners(&cells, is_exchanged)?;
        Ok(slice(self, &found))
    }
}

/// Global indices, which may lie outside the array.
type Cells = smallvec::SmallVec<Range<isize>, 8>;

impl<D: Dimension> Patch<D> {
    /// Its cells in an array of any layout, found by their global indices, or in a view of the
    /// block. See [`shifted`](Self::shifted) for the errors.
    pub fn of<A: Patchable<D>>(&self, array: A) -> Result<A::Cells> {
        self.shifted(array, self.region.iter().map(|_| 0))
    }

    /// The cells at one offset per axis from its own.
    ///
    /// It is an error if this rank lacks any of them, or if any is a corner that
    /// [`faces_only`](crate::Layout::faces_only) leaves unfilled. So is a view of an array whose
    /// block has other cells; pass that array itself.
    pub fn shifted<A: Patchable<D>>(
        &self,
        array: A,
        offsets: impl IntoIterator<Item: Borrow<isize>>,
    ) -> Result<A::Cells> {
        let offsets: Offsets = offsets.into_iter().map(|offset| *offset.borrow()).collect();
        check_count("offsets (one for each array axis)", self.region.len(), offsets.len())?;
        array.cut(self, &offsets)
    }

    fn dim(&self) -> D {
        dimension(&shape_of(&self.region))
    }

    fn moved(&self, offsets: &[isize]) -> Cells {
        let along = |((range, block), &offset): ((&Range<usize>, &Range<usize>), &isize)| {
            let global = |at: usize| offset.saturating_add_unsigned(block.start + at);
            global(range.start)..global(range.end)
        };
        self.region.iter().zip(&self.layout.0.region).zip(offsets).map(along).collect()
    }

    /// Where the cells are in a padded block of `layout`, or `None` if the patch is empty.
    fn find_in(&self, layout: &ErasedLayout, offsets: &[isize]) -> Result<Option<Region>> {
        check_count("array axes", self.region.len(), layout.shape.len())?;
        if self.is_empty() {
            return Ok(None);
        }
        let cells = self.moved(offsets);
        let found = layout.locate(&cells, true).ok_or_else(|| Error::Invalid {
            what: "the cells",
            value: format!("{cells:?}, where this rank holds {:?},", layout.padded_region),
            cure: "give the array a wider halo, or line the layouts up with `resized`",
        })?;
        layout.check_corners(&cells, |_, _| true).map(|()| Some(found))
    }
}

impl ErasedLayout {
    /// Global indices as indices into our block, if it holds them all.
    fn locate(&self, cells: &Cells, with_ghosts: bool) -> Option<Region> {
        let along = |(axis, range): (usize, &Range<isize>)| {
            let unused = if with_ghosts { 0 } else { self.widths[axis] as isize };
            let held = &self.padded_region[axis];
            let (start, end) = (held.start + unused, held.end - unused);
            (start <= range.start && range.end <= end)
                .then(|| (range.start - start) as usize..(range.end - start) as usize)
        };
        cells.iter().enumerate().map(along).collect()
    }

    /// With `faces_only`, refuses cells that reach ghosts that `count` on more than one axis.
    fn check_corners(&self, cells: &Cells, count: impl Fn(usize, isize) -> bool) -> Result<()> {
        let reaches_ghosts = |&axis: &usize| {
            let (range, block) = (&cells[axis], &self.region[axis]);
            let (before, after) = (block.start as isize - 1, block.end as isize);
            (range.start <= before && count(axis, before.min(range.end - 1)))
                || (range.end > after && count(axis, after.max(range.start)))
        };
        if self.halo.corners || (0..cells.len()).filter(reaches_ghosts).count() < 2 {
            return Ok(());
        }
        Err(Error::Invalid {
            what: "the cells",
            value: format!("{cells:?}, around the block {:?},", self.region),
            cure: "no exchange fills the corners among them; make the layout without `faces_only`",
        })
    }
}

fn slice<S: RawData, D: Dimension>(mut block: ArrayBase<S, D>, cells: &Region) -> ArrayBase<S, D> {
    for (axis, range) in cells.iter().enumerate() {
        block.slice_axis_inplace(Axis(axis), Slice::from(range.clone()));
    }
    block
}
