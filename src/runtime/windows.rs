//! Shared windows for arrays and tables.
//!
//! A drop must block nobody, so it only leaves its window idle. The next allocation by the same
//! ranks uses an idle window of a fitting size again, and frees those of other sizes.

use super::{Call, Team};
use crate::sys::mpi::{SharedBlock, Window, environment};
use std::{cell::RefCell, rc::Rc};

/// One bit for each in a mask. Each also takes one of MPICH's few communicator ids.
const MOST_WINDOWS: usize = u128::BITS as usize;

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
        let mask = |test: &dyn Fn(&Rc<Window>) -> bool| {
            ours.iter()
                .enumerate()
                .fold(0u128, |mask, (bit, &index)| mask | u128::from(test(&pool[index].1)) << bit)
        };
        let is_busy = mask(&|window| Rc::strong_count(window) > 1);
        let is_unfit = mask(&|window| {
            !(bytes..=bytes.saturating_mul(2).max(1 << 16)).contains(&window.capacity())
        });
        let is_full =
            u128::from(pool.len() - ours.len() + is_busy.count_ones() as usize >= MOST_WINDOWS);
        let mut masks = [is_busy, is_unfit, is_full];
        node.bitwise_or(call, bytemuck::bytes_of_mut(&mut masks));
        let [is_busy, is_unfit, is_full] = masks;

        let having = |mask: u128| {
            ours.iter()
                .enumerate()
                .filter(move |(bit, _)| mask >> bit & 1 == 1)
                .map(|(_, &index)| index)
        };
        let reused = having(!is_busy & !is_unfit).next().map(|index| pool[index].1.clone());
        having(!is_busy & is_unfit).rev().for_each(|index| free(pool.remove(index).1));
        if let Some(window) = reused {
            return Some(SharedBlock::claim(window, bytes));
        }
        if is_full != 0 || is_busy == u128::MAX {
            return None;
        }
        let comm = context.new_communicator(node.members());
        let mut any_refused = [u8::from(comm.is_err())];
        node.bitwise_or(call, &mut any_refused);
        let comm = comm.ok().filter(|_| any_refused == [0])?;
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
