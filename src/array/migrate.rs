//! Moving items, such as particles, to the ranks that own their cells.

use super::{
    ErasedLayout, Layout,
    leaving::{Bucket, Leaving, reserve},
};
use crate::{
    elements::Element,
    error::Result,
    geometry::{Halo, Plan},
    runtime::{Call, ElementType, call, profile},
    sys::memory::prefetch_for_write,
    transfer::exchange_slices,
};
use bytemuck::{bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use ndarray::Dimension;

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
