//! How far one run of a plan has come.

use super::{
    chunks::{Cursor, Ends},
    plan::CompiledPlan,
};
use crate::{
    runtime::Expected,
    sys::memory::{Buffer, Combiner, Pool},
};
use std::{cell::RefCell, mem::ManuallyDrop};

#[derive(Default)]
pub struct State {
    pub local: Cursor,
    /// For each task on the node, its next chunk, or `None` once it is done.
    pub pushes: Vec<Option<Cursor>>,
    pub pops: Vec<Option<Cursor>>,
    /// For each neighbour, the header that has yet to come.
    pub expected: Vec<Option<Expected>>,
    /// The routes that came with an agreement, and are not yet written.
    pub attached: Vec<(usize, Buffer)>,
    pub arrivals: Arrivals,
}

thread_local! {
    /// States are used again, so that a repeated call allocates nothing. Runs can nest.
    #[allow(clippy::vec_box, reason = "each run moves one out and back")]
    static IDLE: ManuallyDrop<RefCell<Vec<Box<State>>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

impl State {
    /// Lends `work` the state of a run that has not begun.
    #[inline(always)]
    pub fn with<R>(plan: &CompiledPlan, work: impl FnOnce(&mut Self) -> R) -> R {
        let mut state = IDLE.with(|idle| idle.borrow_mut().pop()).unwrap_or_default();
        state.local = Cursor::default();
        state.pushes.resize(plan.pushes.len(), Some(Cursor::default()));
        state.pops.resize(plan.pops.len(), Some(Cursor::default()));
        state.arrivals.turn = 0;
        let result = work(&mut state);
        state.pushes.clear();
        state.pops.clear();
        state.expected.clear();
        state.attached.clear();
        IDLE.with(|idle| idle.borrow_mut().push(state));
        result
    }
}

/// Where the chunks that arrive go: the arrays, and any way to combine.
#[derive(Clone, Copy)]
pub struct Target<'r, 'a> {
    pub plan: &'r CompiledPlan,
    pub arrays: &'r [Ends<'a>],
    pub combine: Option<Combiner<'r>>,
}

impl Target<'_, '_> {
    /// Copies or combines the next chunk of this rank's own cells, unless there is none.
    #[inline]
    pub fn step_local(&self, at: &mut Cursor) -> bool {
        let Some(chunk) = self.plan.local.at(*at) else { return false };
        chunk.apply(self.combine, |array| self.arrays[array]);
        *at = chunk.next;
        true
    }
}

/// Writes chunks as they arrive. Those to be combined wait for their turn in our own buffers, so
/// that the result does not depend on timing, and no sender waits for another.
#[derive(Default)]
pub struct Arrivals {
    /// A place in the plan's order.
    turn: usize,
    held: Vec<(usize, Cursor, Buffer)>,
}

impl Arrivals {
    #[inline]
    pub fn deliver(&mut self, target: Target, route: usize, at: Cursor, packed: &[u8]) {
        if target.combine.is_some() && target.plan.order[self.turn] != route {
            return self.held.push((
                route,
                at,
                Buffer::holding(Pool::Receives, packed, packed.len()),
            ));
        }
        self.write(target, route, at, packed);
        while let Some(index) =
            self.held.iter().position(|(route, ..)| *route == target.plan.order[self.turn])
        {
            let (route, at, packed) = self.held.remove(index);
            self.write(target, route, at, &packed);
        }
    }

    #[inline]
    fn write(&mut self, target: Target, route: usize, at: Cursor, packed: &[u8]) {
        let chunks = &target.plan.receives.all[route].chunks;
        let chunk = chunks.at(at).expect("a chunk that was planned");
        chunk.unpack(packed, target.arrays, target.combine);
        self.turn += usize::from(chunks.is_over(chunk.next));
    }
}
