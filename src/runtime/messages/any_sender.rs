//! Waiting for a message from whichever rank sends one first.

use super::{Arrival, CommId};
use crate::{
    error::{Error, Result},
    runtime::{Call, Context, Peer, deadlock::Verdict, notices, profile, waiting::Awaited},
};

/// What ends one wait.
enum Event {
    Found(&'static Peer),
    /// A message for another receive has come or been buffered, so the detector must begin anew.
    News,
    AllHaveEnded,
}

impl Context {
    /// Waits for the next message on `comm` from any of its `members`, which are sorted world ranks.
    #[inline]
    pub fn next_message_from_any(
        &'static self,
        call: &Call,
        comm: CommId,
        members: &[usize],
    ) -> Result<(&'static Peer, Arrival)> {
        let messages = &self.messages;
        let from = loop {
            // Buffered senders take turns, and MPI gets one after each round of them.
            let buffered = || {
                messages.inbox.borrow_mut().next_in_turn(comm).map(|rank| self.peers.by_rank(rank))
            };
            if let Some(from) =
                buffered().or_else(|| self.find_sender(comm, members)).or_else(buffered)
            {
                break from;
            }
            let news = messages.news.get();
            let event = self.wait(call, Awaited::FromAny(members), || {
                let have_ended = || notices::verdict() == Some(Verdict::PeerHasEnded);
                match self.find_sender(comm, members) {
                    Some(from) => Some(Event::Found(from)),
                    None if messages.news.get() > news => Some(Event::News),
                    None => have_ended().then_some(Event::AllHaveEnded),
                }
            });
            match event {
                Event::Found(from) => break from,
                Event::News => {}
                Event::AllHaveEnded => return Err(Error::NoSender { size: members.len() }),
            }
        };
        messages.latest_sender.set(from.world_rank);
        profile::waited_for(from.world_rank);
        Ok((from, self.next_message(call, comm, from, None)?))
    }

    /// A member whose oldest message with MPI is on `comm`.
    #[inline]
    fn find_sender(&'static self, comm: CommId, members: &[usize]) -> Option<&'static Peer> {
        let messages = &self.messages;
        let has_ours =
            |peer: &&Peer| messages.peek(peer).is_some_and(|next| next.signature.comm == comm);
        let first =
            messages.comm.probe(None, None).map(|envelope| self.peers.by_rank(envelope.rank));
        let has_unseen = !messages.past_probing.borrow().is_empty();
        if !has_unseen && first.is_none_or(|first| has_ours(&first)) {
            return first;
        }
        // A probe misses those, and does not see past a message for another receive. Then we ask
        // for each member in turn.
        let (served, rest) = members
            .split_at(members.partition_point(|&member| member <= messages.latest_sender.get()));
        rest.iter().chain(served).map(|&member| self.peer(member)).find(has_ours)
    }

    /// Whether the peer has a message that we have not taken, which hides any that it has sent since.
    pub(in crate::runtime) fn has_message_from(&self, peer: &Peer) -> bool {
        self.messages.peek(peer).is_some()
    }

    /// Buffers the members' oldest messages, to see what is behind them. That is for when all other
    /// members are waiting themselves.
    pub(in crate::runtime) fn uncover(&'static self, members: &[usize]) {
        for peer in members.iter().map(|&member| self.peer(member)) {
            if self.has_message_from(peer) {
                self.messages.must_buffer(peer, self.messages.taken_from(peer) + 1);
                self.buffer_what_fits(0);
            }
        }
    }
}
