//! Waiting for a message from whichever rank sends one first.

use super::{Arrival, CommId};
use crate::{
    error::{Error, Result},
    runtime::{Call, Context, Peer, deadlock::Verdict, notices, profile, waiting::Awaited},
};

/// What ends one wait.
enum Event {
    Found(&'static Peer, Arrival),
    /// The wait itself has buffered a message.
    Buffered,
    AllHaveEnded,
}

impl Context {
    /// Waits for the next message on `comm` from any of its `members`, which are sorted world ranks.
    /// Their earlier messages on other communicators are buffered.
    #[inline]
    pub fn next_message_from_any(
        &'static self,
        call: &Call,
        comm: CommId,
        members: &[usize],
    ) -> Result<(&'static Peer, Arrival)> {
        let messages = &self.messages;
        loop {
            let buffered = messages.inbox.borrow().any_sender(comm);
            if let Some(from) = buffered.map(|rank| self.peers.by_rank(rank)) {
                profile::waited_for(from.world_rank);
                return Ok((from, self.next_message(call, comm, from)?));
            }
            let taken = messages.taken.get();
            let event = self.wait(call, Awaited::FromAny(members), || {
                if messages.taken.get() > taken {
                    return Some(Event::Buffered);
                }
                let have_ended = || notices::verdict() == Some(Verdict::PeerHasEnded);
                self.find_message(members).or_else(|| have_ended().then_some(Event::AllHaveEnded))
            });
            match event {
                Event::Found(from, arrival) if arrival.signature.comm == comm => {
                    profile::waited_for(from.world_rank);
                    return Ok((from, arrival));
                }
                Event::Found(from, other) => self.buffer_message(from, &other)?,
                Event::Buffered => {}
                Event::AllHaveEnded => return Err(Error::NoSender { size: members.len() }),
            }
        }
    }

    /// A message that MPI holds from one of `members`.
    #[inline]
    fn find_message(&'static self, members: &[usize]) -> Option<Event> {
        let messages = &self.messages;
        let is_member = |peer: &&Peer| members.binary_search(&peer.world_rank).is_ok();
        let look_at = |peer| messages.peek(peer).map(|arrival| Event::Found(peer, arrival));

        // A probe no longer finds a long message once we have read its announcement.
        let long_ones = messages.long_ones.borrow();
        let announced = long_ones.iter().map(|&(_, rank)| self.peers.by_rank(rank)).find(is_member);
        drop(long_ones);
        let first = match announced {
            Some(peer) => peer,
            None => self.peers.by_rank(messages.comm.probe(None, None)?.rank),
        };
        if is_member(&first) {
            return look_at(first);
        }
        // A stranger's message can wait, but it hides all others from a probe for any sender.
        members.iter().find_map(|&member| look_at(self.peer(member)))
    }
}
