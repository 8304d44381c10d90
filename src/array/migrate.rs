//! Moving items, such as particles, to the ranks that own their cells.

use super::{
    ErasedLayout, Layout,
    leaving::{Bucket, Leaving, reserve},
};
use crate::{
    comm::Comm,
    elements::Element,
    error::Result,
    geometry::{Halo, Plan},
    runtime::{Call, ElementType, call, profile},
    sys::memory::{prefetch, prefetch_for_write},
    transfer::exchange_slices,
};
use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use ndarray::Dimension;

/// What one rank sends another in a round, and the cache lines that it is picked from, fit the cache.
const ROUND_BYTES: usize = 256 << 10;

impl<D: Dimension> Layout<D> {
    /// Moves each item to the rank that owns the cell at `index_of(item)`. The index wraps on
    /// periodic axes; the item itself is not changed. Collective over the mesh.
    ///
    /// - Any destination is right. While all items go to adjacent blocks, only those ranks exchange
    ///   messages; otherwise all ranks first exchange counts.
    /// - Arrivals take the places of the items that left, in an order that is the same on every run.
    /// - Items pass through the vector's spare capacity, which may grow even where none arrive.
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
        profile::add_bytes(leaving.count() * element.size);
        let arriving = layout.count_arrivals(&call, &leaving)?;
        let exchange = Exchange::new(self.mesh().parent(), items, &leaving, &arriving);
        team.agree(&call, exchange)?.run(&call, items);
        Ok(())
    }
}

impl ErasedLayout {
    /// Agrees on `call`, and gives the process ids that may send to us, each with its count.
    fn count_arrivals(&self, call: &Call, leaving: &Leaving) -> Result<Vec<(usize, usize)>> {
        // The neighbours are those of a halo of one cell. Items move against its flow.
        let widths = self.shape.iter().map(|_| 1).collect();
        let halo = Halo { widths, periodic: self.halo.periodic.clone(), corners: true };
        let Plan { sends: sources, receives: targets, .. } =
            Plan::halo(&self.distribution, &halo, self.mesh.process_id());
        let is_near = |bucket: &Bucket| targets.iter().any(|route| route.peer == bucket.id);
        let go_far = !leaving.buckets.iter().all(is_near);
        let ((), any_go_far) =
            self.mesh.member_team()?.agree_with_flags(call, Ok(()), go_far.into())?;

        if any_go_far != 0 {
            let mut counts = vec![0; self.mesh.size()];
            for bucket in &leaving.buckets {
                counts[self.mesh.rank_of(bucket.id).expect("a member")] = bucket.positions.len();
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
            (id, bucket.map_or(0, |bucket| bucket.positions.len()))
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

/// The items travel in rounds of bounded size. Arrivals then fill the gaps while those are still in
/// the cache, and no copy of all that leave is needed. A round's items pass through the spare
/// capacity of the caller's vector, whose pages stay mapped from one call to the next.
struct Exchange<'a> {
    comm: &'a Comm,
    leaving: &'a [Bucket],
    /// Process ids, each with its count.
    arriving: &'a [(usize, usize)],
    /// The most items that go from one rank to another in a round.
    per_round: usize,
    /// The positions of the items that have left, and that no arrival has taken.
    gaps: Vec<usize>,
}

impl<'a> Exchange<'a> {
    /// Takes all the memory that the exchange needs, so that it cannot fail halfway.
    fn new<T>(
        comm: &'a Comm,
        items: &mut Vec<T>,
        leaving: &'a Leaving,
        arriving: &'a [(usize, usize)],
    ) -> Result<Self> {
        let per_round = (ROUND_BYTES / size_of::<T>().max(1)).max(1);
        let in_first_round = |bucket: &Bucket| bucket.positions.len().min(per_round);
        let most_packed: usize = leaving.buckets.iter().map(in_first_round).sum();
        let arrivals: usize = arriving.iter().map(|(_, count)| count).sum();
        reserve(items, arrivals + most_packed)?;
        let mut gaps = Vec::new();
        reserve(&mut gaps, leaving.count())?;
        Ok(Self { comm, leaving: &leaving.buckets, arriving, per_round, gaps })
    }

    /// Both ends of each pair know its count, so the ranks need not agree on the number of rounds.
    fn run<T: Pod>(mut self, call: &Call, items: &mut Vec<T>) {
        let leaving = self.leaving.iter().map(|bucket| bucket.positions.len());
        let largest = leaving.chain(self.arriving.iter().map(|&(_, count)| count)).max();
        for done in (0..largest.unwrap_or(0)).step_by(self.per_round) {
            self.round(call, items, done);
        }
        self.gaps.sort_unstable();
        close_gaps(items, &self.gaps);
    }

    /// Moves the items of each pair that follow its first `done`.
    fn round<T: Pod>(&mut self, call: &Call, items: &mut Vec<T>, done: usize) {
        let Self { comm, leaving, arriving, per_round, gaps } = self;
        let part = |count: usize| count.min(done)..count.min(done + *per_round);
        // Each item that departs leaves a gap, so the new gaps also say which to pack.
        let earlier_gaps = gaps.len();
        for Bucket { positions, .. } in *leaving {
            gaps.extend(&positions[part(positions.len())]);
        }
        let departing = &gaps[earlier_gaps..];
        let (held, arrivals) =
            (items.len(), arriving.iter().map(|&(_, count)| part(count).len()).sum());

        // The vector holds our own items, then room for the arrivals, then copies of those that depart.
        items.resize(held + arrivals + departing.len(), T::zeroed());
        let (own, spare) = items.split_at_mut(held);
        let (mut room, packed) = spare.split_at_mut(arrivals);
        for (place, position) in packed.iter_mut().zip(prefetching(own.as_ptr(), departing)) {
            *place = own[position];
        }
        let mut unsent = &*packed;
        let sends = leaving.iter().map(|Bucket { id, positions, .. }| {
            let sent = unsent.split_off(..part(positions.len()).len());
            (*id, cast_slice(sent.expect("all that leave were packed")))
        });
        let receives = arriving.iter().map(|&(id, count)| {
            let room = room.split_off_mut(..part(count).len());
            (id, cast_slice_mut(room.expect("room for all arrivals")))
        });
        exchange_slices(comm, call, sends, receives);

        // The arrivals for which there is no gap stay at the end.
        let surplus = arrivals.saturating_sub(gaps.len());
        let fitting = &spare[surplus..arrivals];
        for (position, &item) in gaps.drain(gaps.len() - fitting.len()..).zip(fitting) {
            own[position] = item;
        }
        items.truncate(held + surplus);
    }
}

/// Each of the `positions` in the vector at `first`, while the items at later ones are fetched.
fn prefetching<T>(first: *const T, positions: &[usize]) -> impl Iterator<Item = usize> {
    const AHEAD: usize = 32;
    positions.iter().enumerate().map(move |(number, &position)| {
        prefetch(first.wrapping_add(*positions.get(number + AHEAD).unwrap_or(&position)));
        position
    })
}

/// Removes the items at these rising positions, and moves the last ones into the gaps.
fn close_gaps<T: Copy>(items: &mut Vec<T>, positions: &[usize]) {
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
