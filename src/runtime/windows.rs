//! Shared windows for arrays and tables.
//!
//! A drop must block nobody, so it only leaves its window idle. The next allocation by the same
//! ranks uses an idle window of a fitting size again, and frees those of other sizes.

use super::{Call, Team};
use crate::sys::mpi::{SharedBlock, Window, environment};
use std::{cell::RefCell, rc::Rc};

/// Each takes one of MPICH's few communicator ids.
const MOST_WINDOWS: usize = 128;

/// Why a window cannot be used again: it holds a live block, or has another size.
const BUSY: u8 = 1;
const UNFIT: u8 = 2;

/// Each window with the id of its ranks' team, oldest first.
#[derive(Default)]
pub(super) struct WindowPool(RefCell<Vec<(u64, Rc<Window>)>>);

impl WindowPool {
    /// Collective.
    pub fn free_all(&self) {
        self.0.take().into_iter().for_each(|(_, window)| free(window));
    }
}

fn free(window: Rc<Window>) {
    let Some(window) = Rc::into_inner(window) else {
        environment::abort(
            "MPI is being finalized while a shared array or table is alive; drop it first, also before process::exit",
        );
    };
    window.free();
}

impl Team {
    /// Those of the members that can share memory with this rank, sorted.
    pub fn members_on_node(&self) -> Vec<usize> {
        self.context()
            .node
            .ranks
            .iter()
            .copied()
            .filter(|rank| self.members().binary_search(rank).is_ok())
            .collect()
    }

    /// Collective over the members on this node, after they have agreed on `call`.
    pub fn node_barrier(&self, call: &Call) {
        Team::new(self.context(), self.members_on_node()).bitwise_or(call, &mut []);
    }

    fn is_true_anywhere(&self, call: &Call, condition: bool) -> bool {
        let mut flag = [u8::from(condition)];
        self.bitwise_or(call, &mut flag);
        flag != [0]
    }

    /// Zeroed bytes that the members on this node can all map. Collective over those, after they
    /// have agreed on `call`. If memory is short, none of them gets any.
    pub fn shared_block(&self, call: &Call, bytes: usize, align: usize) -> Option<SharedBlock> {
        let context = self.context();
        if !context.settings.use_windows || align > Window::ALIGN {
            return None;
        }
        let node = Team::new(context, self.members_on_node());
        let mut pool = context.windows.0.borrow_mut();
        let ours: Vec<usize> =
            (0..pool.len()).filter(|&index| pool[index].0 == node.id()).collect();
        let state_of = |&index: &usize| {
            let (window, fitting) = (&pool[index].1, bytes..=bytes.saturating_mul(2).max(1 << 16));
            let busy = if Rc::strong_count(window) > 1 { BUSY } else { 0 };
            busy | if fitting.contains(&window.capacity()) { 0 } else { UNFIT }
        };
        // A window is busy, or unfit, if it is so on any rank.
        let mut states: Vec<u8> = ours.iter().map(state_of).collect();
        node.bitwise_or(call, &mut states);

        let in_state = |wanted: u8| {
            ours.iter()
                .zip(&states)
                .filter(move |(_, state)| **state == wanted)
                .map(|(&index, _)| index)
        };
        let reused = in_state(0).next().map(|index| pool[index].1.clone());
        in_state(UNFIT).rev().for_each(|index| free(pool.remove(index).1));
        if let Some(window) = reused {
            return Some(SharedBlock::claim(window, bytes));
        }
        if node.is_true_anywhere(call, pool.len() >= MOST_WINDOWS) {
            return None;
        }
        let comm = context.new_communicator(node.members());
        let is_refused = node.is_true_anywhere(call, comm.is_err());
        let comm = comm.ok().filter(|_| !is_refused)?;
        let window = Window::allocate(
            &comm,
            node.members(),
            bytes,
            context.node.ranks.len(),
            context.settings.time_limit,
        );
        comm.free();
        let window = Rc::new(window?);
        pool.push((node.id(), window.clone()));
        Some(SharedBlock::claim(window, bytes))
    }
}
