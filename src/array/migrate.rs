//! Moving items, such as particles, to the ranks that own their cells.

use super::{ErasedLayout, Layout};
use crate::{
    elements::Element,
    error::{Error, Result, check_count},
    geometry::{Halo, Plan},
    runtime::{Call, ElementType, call, profile},
    sys::memory::{prefetch, prefetch_for_write},
    transfer::exchange_slices,
};
use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use ndarray::Dimension;
use std::{array::from_fn, ptr};

impl<D: Dimension> Layout<D> {
    /// Moves each item to the rank that owns the cell at `index_of(item)`. The index wraps on
    /// periodic axes; the item itself is not changed. Collective over the mesh.
    ///
    /// - Any destination is right. While all items go to adjacent blocks, only those ranks exchange
    ///   messages; otherwise all ranks first exchange counts.
    /// - Arrivals take the places of the items that left, in an order that is the same on every run.
    /// - With replicas, items stay within their own. A rank outside the mesh can have no items.
    /// - An index outside the array, a failed allocation or a panic in `index_of` is an error on
    ///   all members, and nothing moves. The panic then goes on.
    ///
    /// ```
    /// # use procmesh::{Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let cells = Layout::new(&ProcessMesh::balanced(world, ["x"])?, 100, ["x"])?;
    /// let mut positions = vec![0.5_f64, 42.0, 99.9];
    /// cells.migrate(&mut positions, |x| [x.floor() as isize])?;
    /// assert!(positions.iter().all(|&x| cells.owner(x as usize) == Some(world.rank())));
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "DMSwarmMigrate", alias = "particles")]
    pub fn migrate<T: Element, const N: usize>(
        &self,
        items: &mut Vec<T>,
        index_of: impl FnMut(&T) -> [isize; N],
    ) -> Result<()> {
        if !self.mesh().is_member() && items.is_empty() {
            return Ok(());
        }
        let (layout, element, team) =
            (&*self.0, ElementType::of::<T>(), self.mesh().member_team()?);
        let _span = layout.mesh.span("migrate");
        let call = call!("migrate", element, layout);
        let leaving = team.refusing_on_panic(&call, || Leaving::find(layout, items, index_of));
        let leaving = leaving.map_err(|error| team.refuse(&call, error))?;
        profile::add_bytes(leaving.positions.len() * element.size);
        let arriving = layout.count_arrivals(&call, &leaving)?;

        let (held, arrivals) = (items.len(), arriving.iter().map(|(_, count)| count).sum());
        team.agree(&call, reserve(items, arrivals))?;
        items.resize_with(held + arrivals, T::zeroed);
        let mut room = &mut items[held..];
        let receives = arriving.iter().map(|&(id, count)| {
            (id, cast_slice_mut(room.split_off_mut(..count).expect("room for all arrivals")))
        });
        let sends = leaving.buckets.iter().map(|bucket| (bucket.id, cast_slice(&bucket.items)));
        exchange_slices(self.mesh().parent(), &call, sends, receives);
        fill_gaps(items, &leaving.positions);
        Ok(())
    }
}

impl ErasedLayout {
    fn wraps(&self, axis: usize) -> bool {
        self.halo.periodic[axis] && self.shape[axis] > 0
    }

    /// Agrees on `call`, and gives the process ids that may send to us, each with its count.
    fn count_arrivals<T>(&self, call: &Call, leaving: &Leaving<T>) -> Result<Vec<(usize, usize)>> {
        // The neighbours are those of a halo of one cell. Items move against its flow.
        let widths = self.shape.iter().map(|_| 1).collect();
        let halo = Halo { widths, periodic: self.halo.periodic.clone(), corners: true };
        let Plan { sends: sources, receives: targets, .. } =
            Plan::halo(&self.distribution, &halo, self.mesh.process_id());
        let is_near = |bucket: &Bucket<T>| targets.iter().any(|route| route.peer == bucket.id);
        let go_far = !leaving.buckets.iter().all(is_near);
        let ((), any_go_far) =
            self.mesh.member_team()?.agree_with_flags(call, Ok(()), go_far.into())?;

        if any_go_far != 0 {
            let mut counts = vec![0; self.mesh.size()];
            for bucket in &leaving.buckets {
                counts[self.mesh.rank_of(bucket.id).expect("a member")] = bucket.items.len();
            }
            let counts = self.mesh.comm()?.all_to_all(&counts)?;
            return Ok(self
                .mesh
                .ids()
                .iter()
                .copied()
                .zip(counts)
                .filter(|&(_, count)| count > 0)
                .collect());
        }
        let count_for = |id| {
            let bucket = leaving.buckets.iter().find(|bucket| bucket.id == id);
            (id, bucket.map_or(0, |bucket| bucket.items.len()))
        };
        let sent: Vec<_> = targets.iter().map(|route| count_for(route.peer)).collect();
        let mut arriving: Vec<_> = sources.iter().map(|route| (route.peer, 0)).collect();
        self.mesh.parent().exchange(
            call,
            sent.iter().map(|(id, count)| (*id, bytes_of(count))),
            arriving.iter_mut().map(|(id, count)| (*id, bytes_of_mut(count))),
        );
        Ok(arriving)
    }
}

/// Copies of the items that leave this rank.
struct Leaving<T> {
    /// Sorted by `original`.
    buckets: Vec<Bucket<T>>,
    /// Where they are in the caller's vector, in rising order.
    positions: Vec<usize>,
}

/// The items for one block, which in replica 0 is at `original` in mesh order, and in ours on process `id`.
struct Bucket<T> {
    original: usize,
    id: usize,
    items: Vec<T>,
}

impl<T: Pod> Leaving<T> {
    fn find<const N: usize>(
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

    fn scan<const N: usize>(
        layout: &ErasedLayout,
        items: &[T],
        mut index_of: impl FnMut(&T) -> [isize; N],
    ) -> Result<Self> {
        const BATCH: usize = 256;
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
        let mut leaving = Self { buckets: Vec::new(), positions: Vec::new() };
        let is_outside = |index: [isize; N]| {
            let on_axis =
                |axis: usize| index[axis].wrapping_sub(starts[axis]) as usize >= lens[axis];
            (0..N).fold(false, |any, axis| any | on_axis(axis))
        };
        let (mut outside, mut count) = ([(0, [0; N]); BATCH], 0);
        for (number, batch) in items.chunks(BATCH).enumerate() {
            let batch_items = batch.iter().inspect(|&item| fetch_next_page(item));
            let indices = batch_items.map(&mut index_of).enumerate();
            let few_leave = count < BATCH / 16;
            count = 0;
            if few_leave {
                for note in indices.filter(|&(_, index)| is_outside(index)) {
                    (outside[count % BATCH], count) = (note, count + 1);
                }
            } else {
                // A branch would often be mispredicted, so each item is noted, and most notes overwritten.
                for note @ (_, index) in indices {
                    (outside[count % BATCH], count) =
                        (note, count + usize::from(is_outside(index)));
                }
            }
            reserve(&mut leaving.positions, count)?;
            for &(at, index) in &outside[..count] {
                let original = owners
                    .position_of(&wrapped(index, shape, wraps)?)
                    .expect("an index within the array");
                if Some(original) != own_original {
                    let block =
                        || blocks.place(layout.mesh.ids()[original]).expect("a member").block;
                    leaving.add(original, || blocks.holder(&block(), place.replica), batch[at])?;
                    leaving.positions.push(number * BATCH + at);
                }
            }
        }
        Ok(leaving)
    }

    #[inline]
    fn add(&mut self, original: usize, holder: impl FnOnce() -> usize, item: T) -> Result<()> {
        let found = self.buckets.binary_search_by_key(&original, |bucket| bucket.original);
        let slot = found.unwrap_or_else(|slot| {
            self.buckets.insert(slot, Bucket { original, id: holder(), items: Vec::new() });
            slot
        });
        let items = &mut self.buckets[slot].items;
        reserve(items, 1).map(|()| items.push(item))
    }
}

/// Removes the items at these rising positions, and moves the last ones into the gaps.
fn fill_gaps<T: Copy>(items: &mut Vec<T>, positions: &[usize]) {
    const GAPS_AHEAD: usize = 32;
    let (mut len, all) = (items.len(), &mut items[..]);
    // From the back, so that the item which fills a gap is never one that has left.
    for (number, &position) in positions.iter().enumerate().rev() {
        prefetch_for_write(&all[positions[number.saturating_sub(GAPS_AHEAD)]]);
        len -= 1;
        all[position] = all[len];
    }
    items.truncate(len);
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
fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    values.try_reserve(more).or_else(|_| values.try_reserve_exact(more)).map_err(|_| {
        Error::OutOfMemory { bytes: (values.len() as u128 + more as u128) * size_of::<T>() as u128 }
    })
}
