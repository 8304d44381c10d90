//! The MPI communicators behind `Comm`s.
//!
//! Freeing one is collective, and a drop must block nobody, so a drop only leaves it idle. Idle ones
//! are freed within a later agreement that all of their ranks take part in.

use super::{Call, Team, messages::CommId, peers::Counter};
use crate::{
    error::{Result, check_limit},
    sys::mpi::Communicator,
};
use std::{cell::RefCell, collections::BTreeMap, ops::Deref, rc::Rc};

/// Freeing takes rounds of its own, so it waits until a rank has dropped this many.
const MANY_DROPS: u64 = 16;

/// A team and its communicators, oldest first. All members have the same list.
type TeamCommunicators = (Team, Vec<Rc<Communicator>>);

#[derive(Default)]
pub(super) struct CommunicatorPool {
    /// By the team's id.
    by_team: RefCell<BTreeMap<u64, TeamCommunicators>>,
    drops: Counter,
}

/// A communicator that is in use on this rank.
pub struct PooledCommunicator {
    mpi: Rc<Communicator>,
    pub team: Team,
    pub id: CommId,
}

impl Deref for PooledCommunicator {
    type Target = Communicator;

    #[inline]
    fn deref(&self) -> &Communicator {
        &self.mpi
    }
}

impl Drop for PooledCommunicator {
    fn drop(&mut self) {
        let context = self.team.context();
        context.communicators.drops.next();
        context.messages.close(self.id);
    }
}

impl Team {
    /// Takes charge of a new communicator of exactly this team. All members must.
    pub fn adopt(&self, communicator: Communicator) -> PooledCommunicator {
        let (context, mpi) = (self.context(), Rc::new(communicator));
        let mut pool = context.communicators.by_team.borrow_mut();
        pool.entry(self.id()).or_insert_with(|| (self.clone(), Vec::new())).1.push(mpi.clone());
        let id = (self.id(), self.number_communicator());
        context.messages.open(id);
        PooledCommunicator { mpi, team: self.clone(), id }
    }

    /// [`agree_with_flags`](Self::agree_with_flags) for a call that makes up to `more`
    /// communicators on each rank, which fails if a rank has no room for them.
    pub fn agree_to_create<T>(
        &self,
        call: &Call,
        own_part: Result<T>,
        flags: u8,
        more: usize,
    ) -> Result<(T, u8)> {
        const NO_ROOM: u16 = 1 << u8::BITS;
        let check_room = || {
            let what = "the number of live communicators, which meshes and nodes hold too, \
                        and which live until all of their ranks have dropped them and then met in a \
                        collective call, such as a barrier of the world,";
            check_limit(what, Communicator::live() + more, Communicator::limit())
        };
        let flags = u16::from(flags) | if check_room().is_err() { NO_ROOM } else { 0 };
        let (value, flags) = self.agree_with_flags(call, own_part, flags)?;
        if flags & NO_ROOM != 0 {
            self.free_idle_communicators(call);
            self.agree(call, check_room())?;
        }
        Ok((value, flags as u8))
    }

    #[inline]
    pub(super) fn has_many_idle_communicators(&self) -> bool {
        self.context().communicators.drops.get() >= self.history().drops_seen.get() + MANY_DROPS
    }

    /// Frees the communicators within this team that all of their ranks have dropped. Collective,
    /// for ranks that have agreed on `call`.
    #[cold]
    pub(super) fn free_idle_communicators(&self, call: &Call) {
        let pool = &self.context().communicators;
        self.history().drops_seen.set(pool.drops.get());
        let is_here = |member: &usize| self.members().binary_search(member).is_ok();
        // All ranks go through their teams in the order of the ids, so none waits in a circle.
        pool.by_team.borrow_mut().retain(|_, (team, communicators)| {
            if !team.members().iter().all(is_here) {
                return true;
            }
            let mut in_use = vec![0u8; communicators.len().div_ceil(8)];
            for (index, communicator) in communicators.iter().enumerate() {
                in_use[index / 8] |= u8::from(Rc::strong_count(communicator) > 1) << (index % 8);
            }
            team.bitwise_or(call, &mut in_use);
            for (index, communicator) in std::mem::take(communicators).into_iter().enumerate() {
                match in_use[index / 8] >> (index % 8) & 1 {
                    0 => Rc::into_inner(communicator).expect("it is idle").free(),
                    _ => communicators.push(communicator),
                }
            }
            !communicators.is_empty()
        });
    }
}
