//! Agreement between neighbours alone, for traffic that must not wait for distant ranks.

use super::{
    Call, Channel, Link,
    context::Ticket,
    team::{are_unanimous, or, token, words_of},
};
use crate::sys::shm::Token;
use smallvec::SmallVec;

/// Not everyone can be told of a difference, so one ends the job.
pub struct PartnerCheck<'a> {
    channel: &'a Channel,
    call: &'a Call<'a>,
    token: Token,
    /// Those with tickets are off the node.
    partners: &'a [Link],
    tickets: SmallVec<[Ticket; 26]>,
}

impl<'a> PartnerCheck<'a> {
    /// Each of `partners` must list this rank too.
    #[inline]
    pub fn new(channel: &'a Channel, call: &'a Call<'a>, partners: &'a [Link]) -> Self {
        Self {
            channel,
            call,
            token: token(!channel.id(), words_of(call)),
            partners,
            tickets: SmallVec::new(),
        }
    }

    /// Tells the partners that we reach by messages.
    #[inline]
    pub fn tell_off_node(&mut self) {
        let context = self.channel.context();
        for &link in self.partners.iter().filter(|link| link.mail.is_none()) {
            self.tickets.push(context.expect_token(link));
            context.send_token(link, &self.token);
        }
    }

    /// Runs the user's code while messages are in flight. Calls that it makes get other tags.
    pub fn while_open(&self, work: &mut dyn FnMut()) {
        let context = self.channel.context();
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
        self.on_node().for_each(|link| self.channel.context().send_token(link, &self.token));
    }

    /// Waits for all partners, once all have been told.
    #[inline]
    pub fn verify(&mut self) {
        let (context, call) = (self.channel.context(), self.call);
        let [channel, ours @ ..] = self.token;
        let on_node = self.on_node().map(|link| context.expect_token(link));
        for ticket in on_node.chain(self.tickets.drain(..)) {
            let from = ticket.link.world_rank;
            let [their_channel, theirs @ ..] = context.await_token(call, ticket);
            if their_channel != channel || !are_unanimous(or(ours, theirs)) {
                context.stop_at_odds(call, from);
            }
        }
        context.flush(call);
    }

    fn on_node(&self) -> impl Iterator<Item = Link> + use<'a> {
        self.partners.iter().copied().filter(|link| link.mail.is_some())
    }
}
