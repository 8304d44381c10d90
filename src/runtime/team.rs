//! Agreement: before a collective call does anything, its ranks compare calls.
//!
//! Each rank contributes the words `[x, !x]` to a bitwise-or all-reduce, and all had the same `x`
//! exactly if the two results share no bit. A rank whose own argument is bad contributes ones. The
//! all-reduce runs on the context's tokens, so it needs no communicator and goes through shared
//! memory on a node. Text is exchanged only after a failure.

use super::{
    Call, Context, Peer,
    context::{Ledger, increment},
};
use crate::{
    error::{Error, Result},
    geometry::digest,
    sys::shm::Header,
};
use std::rc::Rc;

/// All of a token but its first word, which names the team.
pub(super) type Words = [u64; 6];

/// The place where one set of ranks agrees, whichever communicator, mesh or array a call is on.
#[derive(Clone)]
pub struct Team(Rc<Inner>);

struct Inner {
    context: &'static Context,
    id: u64,
    /// World ranks, sorted.
    members: Vec<usize>,
    /// Whom we tell and whom we hear from, in each round of a dissemination.
    rounds: Vec<Vec<(Peer, Peer)>>,
    ledger: Rc<Ledger>,
    is_in_mailbox: bool,
}

impl Team {
    /// Local. This rank is among `world_ranks`.
    pub fn new(context: &'static Context, world_ranks: impl IntoIterator<Item = usize>) -> Self {
        let mut members: Vec<usize> = world_ranks.into_iter().collect();
        members.sort_unstable();
        members.dedup();
        let (size, rank) =
            (members.len(), members.binary_search(&context.me).expect("a member of the team"));
        let link = |distance: usize| context.link(members[(rank + distance) % size]);
        let is_in_mailbox = (0..size).all(|distance| link(distance).mail.is_some());
        // Through the mailbox a token costs far less than a round does.
        let radix = if is_in_mailbox { 8usize } else { 2 };
        let round = |step: usize| {
            let distances =
                (1..radix).map(|multiple| multiple * step).filter(|&distance| distance < size);
            distances.map(|distance| (link(distance), link(size - distance))).collect()
        };
        let rounds = (0..)
            .map(|power| radix.pow(power))
            .take_while(|&step| step < size)
            .map(round)
            .collect();
        let id = digest(&members);
        let ledger = context.ledgers.borrow_mut().entry(id).or_default().clone();
        Self(Rc::new(Inner { context, id, members, rounds, ledger, is_in_mailbox }))
    }

    #[inline]
    pub fn context(&self) -> &'static Context {
        self.0.context
    }

    /// Whether all members reach each other through shared memory.
    pub fn is_in_mailbox(&self) -> bool {
        self.0.is_in_mailbox
    }

    pub(super) fn id(&self) -> u64 {
        self.0.id
    }

    pub(super) fn members(&self) -> &[usize] {
        &self.0.members
    }

    /// The next number for a communicator or a grouping. All members must take it, after they have agreed.
    pub fn number_communicator(&self) -> u64 {
        increment(&self.0.ledger.communicators)
    }

    /// The same for an array.
    pub fn number_array(&self) -> u64 {
        increment(&self.0.ledger.arrays)
    }

    /// Collective unless all members lately agreed on this very call, after which its ranks check
    /// with their neighbours alone. Then a rank whose own argument is bad ends the job.
    #[inline]
    pub fn agree_once<T>(&self, call: &Call, own_part: Result<T>) -> Result<T> {
        const REMEMBERED: usize = 256;
        self.context().check_running()?;
        let recent = &self.0.ledger.recent_neighbor_calls;
        if self.0.members.len() > 1 && recent.borrow().contains(&call.digest) {
            return own_part
                .map_err(|error| self.context().stop(&format!("{error}, in {call}"), None));
        }
        let value = self.agree(call, own_part)?;
        recent.borrow_mut().truncate(REMEMBERED - 1);
        recent.borrow_mut().push_front(call.digest);
        Ok(value)
    }

    /// Collective. Passes `own_part` on if all members make the same call and none has failed, and
    /// is an error on all of them otherwise.
    #[inline]
    pub fn agree<T>(&self, call: &Call, own_part: Result<T>) -> Result<T> {
        match own_part {
            Ok(value) => self.propose(call)?.decide().map(|()| value),
            Err(error) => Err(self.refuse(call, error)),
        }
    }

    /// The first half of [`agree`](Self::agree), for a rank that has not failed. Work can be done
    /// while the tokens travel.
    #[inline]
    pub fn propose<'a>(&'a self, call: &'a Call<'a>) -> Result<Agreement<'a>> {
        self.context().check_running()?;
        let words = words_of(call);
        self.tell(0, words);
        Ok(Agreement { team: self, call, words })
    }

    /// [`agree`](Self::agree), for a rank that has failed.
    #[cold]
    pub fn refuse(&self, call: &Call, error: Error) -> Error {
        if let Err(finalized) = self.context().check_running() {
            return finalized;
        }
        self.bitwise_or(call, [u64::MAX; 6]);
        self.explain(call, Some(error))
    }

    /// Collective.
    pub(super) fn bitwise_or(&self, call: &Call, words: Words) -> Words {
        self.tell(0, words);
        self.finish_or(call, words)
    }

    #[inline]
    fn tell(&self, round: usize, words: Words) {
        for &(to, _) in self.0.rounds.get(round).into_iter().flatten() {
            self.context().send_token(to, &token(self.id(), words));
        }
    }

    fn finish_or(&self, call: &Call, mut words: Words) -> Words {
        let context = self.context();
        for (round, links) in self.0.rounds.iter().enumerate() {
            for &(_, from) in links {
                let [team, theirs @ ..] = context.await_token(call, context.expect_token(from));
                if team != self.id() {
                    // The two calls have different members, so not everyone can be told.
                    context.stop_at_odds(call, from.world_rank);
                }
                words = or(words, theirs);
            }
            self.tell(round + 1, words);
        }
        context.flush(call);
        words
    }
}

/// An agreement that has begun. It must be decided before any other call.
#[must_use]
pub struct Agreement<'a> {
    team: &'a Team,
    call: &'a Call<'a>,
    words: Words,
}

impl Agreement<'_> {
    #[inline]
    pub fn decide(self) -> Result<()> {
        if are_unanimous(self.team.finish_or(self.call, self.words)) {
            Ok(())
        } else {
            Err(self.team.explain(self.call, None))
        }
    }
}

#[inline]
pub(super) fn words_of(call: &Call) -> Words {
    // A rank with no part in an array agrees with any number.
    let [[a, not_a], [b, not_b]] =
        call.arrays.map(|number| number.map_or([0, 0], |number| [number, !number]));
    [call.digest, !call.digest, a, not_a, b, not_b]
}

#[inline]
pub(super) fn token(first: u64, [a, b, c, d, e, f]: Words) -> Header {
    [first, a, b, c, d, e, f]
}

#[inline]
pub(super) fn or(ours: Words, theirs: Words) -> Words {
    std::array::from_fn(|index| ours[index] | theirs[index])
}

#[inline]
pub(super) fn are_unanimous([a, not_a, b, not_b, c, not_c]: Words) -> bool {
    a & not_a | b & not_b | c & not_c == 0
}
