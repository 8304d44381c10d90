//! Finding the items whose cells belong to other ranks.

use super::ErasedLayout;
use crate::{
    error::{Error, Result, check_count},
    runtime::ElementType,
    sys::memory::prefetch,
};
use bytemuck::Pod;
use std::{array::from_fn, hint, ptr};

/// So many items are looked at before the owners of those that leave are looked up.
const BATCH: usize = 512;

impl ErasedLayout {
    fn wraps(&self, axis: usize) -> bool {
        self.halo.periodic[axis] && self.shape[axis] > 0
    }
}

/// The items that leave this rank.
pub struct Leaving {
    /// Sorted by `original`.
    pub buckets: Vec<Bucket>,
}

/// The items for one block.
pub struct Bucket {
    /// The position in mesh order of the block's holder in replica 0, which is quick to look up.
    original: usize,
    /// The process that holds the block in our replica.
    pub id: usize,
    /// Where they are in the caller's vector, in rising order.
    pub positions: Vec<usize>,
}

impl Leaving {
    pub fn count(&self) -> usize {
        self.buckets.iter().map(|bucket| bucket.positions.len()).sum()
    }

    pub fn find<T: Pod, const N: usize>(
        layout: &ErasedLayout,
        items: &[T],
        mut index_of: impl FnMut(&T) -> [isize; N],
    ) -> Result<Self> {
        layout.check(ElementType::of::<T>())?;
        check_count("indices of an item (one for each array axis)", layout.shape.len(), N)?;
        let is_slab = N > 1 && layout.distribution.axes[1..].iter().all(|cuts| cuts.parts == 1);
        if is_slab && (0..N).all(|axis| layout.wraps(axis)) {
            // No index is an error, and only the first decides where an item goes. So the compiler
            // can leave out the work on the others.
            return Self::scan(layout, items, |item| {
                let first = index_of(item)[0];
                from_fn::<_, N, _>(|axis| if axis == 0 { first } else { 0 })
            });
        }
        Self::scan(layout, items, index_of)
    }

    fn scan<T, const N: usize>(
        layout: &ErasedLayout,
        items: &[T],
        mut index_of: impl FnMut(&T) -> [isize; N],
    ) -> Result<Self> {
        let blocks = &layout.distribution;
        let place = blocks.place(layout.mesh.process_id()).expect("a member");
        let (owners, own_original) =
            (layout.owners(), layout.mesh.rank_of(blocks.holder(&place.block, 0)));
        let shape: [usize; N] = from_fn(|axis| layout.shape[axis]);
        let wraps: [bool; N] = from_fn(|axis| layout.wraps(axis));
        let starts: [isize; N] = from_fn(|axis| layout.region[axis].start as isize);
        let lens: [usize; N] = from_fn(|axis| layout.region[axis].len());

        // The processor's own prefetching falls behind while the node's memory is busy.
        let fetch_next_page = |item: &T| prefetch(ptr::from_ref(item).wrapping_byte_add(4096));
        let mut leaving = Self { buckets: Vec::new() };
        let is_outside = move |index: [isize; N]| {
            let on_axis =
                |axis: usize| index[axis].wrapping_sub(starts[axis]) as usize >= lens[axis];
            (0..N).fold(false, |any, axis| any | on_axis(axis))
        };
        let (mut outside, mut count) = ([(0, [0; N]); BATCH], 0);
        for (number, batch) in items.chunks(BATCH).enumerate() {
            let batch_items = batch.iter().inspect(|&item| fetch_next_page(item));
            let (indices, expects_few) = (batch_items.map(&mut index_of), count < BATCH / 16);
            count = note_outside(indices, is_outside, expects_few, &mut outside);
            for &(at, index) in &outside[..count] {
                let original = owners
                    .position_of(&wrapped(index, shape, wraps)?)
                    .expect("an index within the array");
                if Some(original) != own_original {
                    let block =
                        || blocks.place(layout.mesh.ids()[original]).expect("a member").block;
                    let holder = || blocks.holder(&block(), place.replica);
                    leaving.add(original, holder, number * BATCH + at)?;
                }
            }
        }
        Ok(leaving)
    }

    #[inline]
    fn add(
        &mut self,
        original: usize,
        holder: impl FnOnce() -> usize,
        position: usize,
    ) -> Result<()> {
        let found = self.buckets.binary_search_by_key(&original, |bucket| bucket.original);
        let slot = found.unwrap_or_else(|slot| {
            self.buckets.insert(slot, Bucket { original, id: holder(), positions: Vec::new() });
            slot
        });
        let positions = &mut self.buckets[slot].positions;
        reserve(positions, 1).map(|()| positions.push(position))
    }
}

/// Notes the items of a batch whose index `is_outside`, and counts them. On its own, this loop keeps
/// all that it needs in registers.
#[inline(never)]
fn note_outside<const N: usize>(
    indices: impl Iterator<Item = [isize; N]>,
    is_outside: impl Fn([isize; N]) -> bool,
    expects_few: bool,
    notes: &mut [(usize, [isize; N]); BATCH],
) -> usize {
    let mut count = 0;
    if expects_few {
        for note @ (_, index) in indices.enumerate() {
            if is_outside(index) {
                hint::cold_path();
                (notes[count % BATCH], count) = (note, count + 1);
            }
        }
    } else {
        // A branch would often be mispredicted, so each item is noted, and most notes overwritten.
        for note @ (_, index) in indices.enumerate() {
            (notes[count % BATCH], count) = (note, count + usize::from(is_outside(index)));
        }
    }
    count
}

/// An item's index within an array of this shape, in which some axes wrap around.
#[inline]
fn wrapped<const N: usize>(
    index: [isize; N],
    shape: [usize; N],
    wraps: [bool; N],
) -> Result<[usize; N]> {
    let mut within = index.map(|at| at as usize);
    for (axis, len) in shape.into_iter().enumerate() {
        if within[axis] >= len {
            if !wraps[axis] {
                let value = format!("{}, on axis {axis} of {index:?},", index[axis]);
                return Err(Error::OutOfBounds { what: "an item's index", value, len });
            }
            within[axis] = index[axis].rem_euclid(len as isize) as usize;
        }
    }
    Ok(within)
}

/// Makes room for `more` values, and for further growth if memory allows.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    values.try_reserve(more).or_else(|_| values.try_reserve_exact(more)).map_err(|_| {
        Error::OutOfMemory { bytes: (values.len() as u128 + more as u128) * size_of::<T>() as u128 }
    })
}
