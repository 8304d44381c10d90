//! Agreement between neighbours alone, for traffic that must not wait for distant ranks.

use super::{
    Call, Peer, Team,
    context::Ticket,
    team::{are_unanimous, or, token, words_of},
};
use crate::sys::shm::Header;
use smallvec::SmallVec;

/// Not everyone can be told of a difference, so one ends the job.
pub struct PartnerCheck<'a> {
    team: &'a Team,
    call: &'a Call<'a>,
    token: Header,
    /// Those with tickets are off the node.
    partners: &'a [Peer],
    tickets: SmallVec<[Ticket; 26]>,
}

impl<'a> PartnerCheck<'a> {
    /// Each of `partners` must list this rank too.
    #[inline]
    pub fn new(team: &'a Team, call: &'a Call<'a>, partners: &'a [Peer]) -> Self {
        Self {
            team,
            call,
            token: token(!team.id(), words_of(call)),
            partners,
            tickets: SmallVec::new(),
        }
    }

    /// Tells the partners that we reach by messages.
    #[inline]
    pub fn tell_off_node(&mut self) {
        let context = self.team.context();
        for &link in self.partners.iter().filter(|link| link.mail.is_none()) {
            self.tickets.push(context.expect_token(link));
            context.send_token(link, &self.token);
        }
    }

    /// Runs the user's code while messages are in flight. Calls that it makes get other tags.
    pub fn while_open(&self, work: &mut dyn FnMut()) {
        let context = self.team.context();
        let count = |change: i32| {
            let peers =
                self.partners.iter().map(|link| &context.peer(link.world_rank).open_exchanges);
            peers
                .chain([&context.open_exchanges])
                .for_each(|open| open.set(open.get().wrapping_add_signed(change)));
        };
        context.flush(self.call);
        count(1);
        work();
        count(-1);
    }

    #[inline]
    pub fn tell_on_node(&self) {
        self.on_node().for_each(|link| self.team.context().send_token(link, &self.token));
    }

    /// Waits for all partners, once all have been told.
    #[inline]
    pub fn verify(&mut self) {
        let (context, call) = (self.team.context(), self.call);
        let [team, ours @ ..] = self.token;
        let on_node = self.on_node().map(|link| context.expect_token(link));
        for ticket in on_node.chain(self.tickets.drain(..)) {
            let from = ticket.link.world_rank;
            let [their_team, theirs @ ..] = context.await_token(call, ticket);
            if their_team != team || !are_unanimous(or(ours, theirs)) {
                context.stop_at_odds(call, from);
            }
        }
        context.flush(call);
    }

    fn on_node(&self) -> impl Iterator<Item = Peer> + use<'a> {
        self.partners.iter().copied().filter(|link| link.mail.is_some())
    }
}
