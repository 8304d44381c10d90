//! Agreement: before a collective call writes anything, its ranks compare calls.
//!
//! It is an all-reduce of [`Header`]s over the team's [`rounds`](super::rounds). Flags and a few
//! values can travel with the headers, so that a small collective needs no other message. Text is
//! exchanged only after a failure.

use super::{
    Call, Peer, Team,
    headers::{Expected, Header},
    report::stop_at_odds,
    rounds::Round,
};
use crate::{
    error::{Error, Result},
    sys::memory::{Buffer, Pool},
};

/// Some rank has failed, or two ranks' calls differ.
const FAILED: u32 = 1 << 16;
/// Some rank has dropped enough communicators to make freeing them worth a few rounds.
const FREE_IDLE: u32 = 1 << 17;

/// How the ranks' values become one, in the order of their world ranks.
#[derive(Clone, Copy)]
pub enum Merge<'a> {
    /// Values may have any lengths.
    Concatenate,
    /// Combines its second argument, from later ranks, into its first. Values have one length, or
    /// are empty and count for nothing. They are aligned to 16 bytes.
    Fold(&'a dyn Fn(&mut [u8], &[u8])),
}

/// What an agreement has brought to every rank.
pub struct Outcome {
    /// The bitwise or of all ranks' flags.
    pub flags: u16,
    value: Option<Buffer>,
}

impl Outcome {
    /// The merged value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }
}

/// Data for one peer each, which travels with the headers.
pub trait Attachments {
    fn bytes_for(&self, to: &Peer) -> usize;
    fn pack(&self, to: &Peer, room: &mut [u8]);
    /// The call may yet fail, so this writes to no user's buffer.
    fn keep(&mut self, from: &Peer, data: Buffer);
}

impl Team {
    /// Collective. Passes `own_part` on if all members make the same call and none has failed, and
    /// is an error on all of them otherwise.
    #[inline]
    pub fn agree<T>(&self, call: &Call, own_part: Result<T>) -> Result<T> {
        self.agree_with_flags(call, own_part, 0).map(|(value, _)| value)
    }

    /// [`agree`](Self::agree), which also gives the bitwise or of all members' flags.
    #[inline]
    pub fn agree_with_flags<T>(
        &self,
        call: &Call,
        own_part: Result<T>,
        flags: u16,
    ) -> Result<(T, u16)> {
        let value = own_part.map_err(|error| self.refuse(call, error))?;
        Ok((value, self.agree_carrying(call, flags, &[], Merge::Concatenate)?.flags))
    }

    /// [`agree`](Self::agree) for a rank that has not failed, which also merges all members' flags
    /// and values. The merged value must fit the team's [`value_limit`](Self::value_limit). A rank
    /// that has failed calls [`refuse`](Self::refuse).
    pub fn agree_carrying(
        &self,
        call: &Call,
        flags: u16,
        value: &[u8],
        merge: Merge,
    ) -> Result<Outcome> {
        self.context().check_running()?;
        let mut agreement = Agreement::new(self, call, u32::from(flags) | self.own_flags());
        agreement.carry(value, merge);
        agreement.start_round(0);
        agreement.decide(|| ())?;
        Ok(Outcome { flags: agreement.header.flags as u16, value: agreement.value })
    }

    /// [`agree`](Self::agree), for a rank that has not failed and has checked that MPI is running.
    /// `send_ahead` runs while the headers travel. If the call fails, `retract` undoes it.
    #[inline(always)]
    pub fn agree_while<S>(
        &self,
        call: &Call,
        attachments: Option<&mut dyn Attachments>,
        sender: &mut S,
        send_ahead: impl FnOnce(&mut S),
        retract: impl FnOnce(&mut S),
    ) -> Result<()> {
        let mut agreement = Agreement::new(self, call, self.own_flags());
        agreement.attachments = attachments.map(|attachments| attachments as _);
        agreement.start_round(0);
        send_ahead(sender);
        agreement.decide(|| retract(sender))
    }

    /// [`agree`](Self::agree), for a rank that has failed.
    #[cold]
    pub fn refuse(&self, call: &Call, error: Error) -> Error {
        if let Err(finalized) = self.context().check_running() {
            return finalized;
        }
        let mut agreement = Agreement::new(self, call, FAILED);
        agreement.start_round(0);
        agreement.finish_rounds();
        self.explain(call, Some(error))
    }

    /// Collective, for ranks that have agreed on `call` and on the length. With no bytes it is a
    /// barrier.
    pub(super) fn bitwise_or(&self, call: &Call, bytes: &mut [u8]) {
        let or = |ours: &mut [u8], theirs: &[u8]| {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs)
        };
        let limit = self.value_limit();
        for start in (0..bytes.len().max(1)).step_by(limit) {
            let end = bytes.len().min(start + limit);
            let mut agreement = Agreement::new(self, call, 0);
            agreement.carry(&bytes[start..end], Merge::Fold(&or));
            agreement.start_round(0);
            agreement.finish_rounds();
            bytes[start..end].copy_from_slice(agreement.value.as_deref().unwrap_or_default());
        }
    }

    #[inline]
    fn own_flags(&self) -> u32 {
        if self.has_many_idle_communicators() { FREE_IDLE } else { 0 }
    }
}

/// An agreement that has begun. It must be finished before any other call.
struct Agreement<'a> {
    team: &'a Team,
    call: &'a Call<'a>,
    /// What we know so far.
    header: Header,
    /// `None` while it is empty.
    value: Option<Buffer>,
    merge: Merge<'a>,
    attachments: Option<&'a mut dyn Attachments>,
    /// A round has at most one peer off the node, whose receive is posted before we send.
    posted: Option<Expected>,
}

impl<'a> Agreement<'a> {
    #[inline]
    fn new(team: &'a Team, call: &'a Call<'a>, flags: u32) -> Self {
        let header = Header::new(team.id(), call, flags);
        Self {
            team,
            call,
            header,
            value: None,
            merge: Merge::Concatenate,
            attachments: None,
            posted: None,
        }
    }

    #[inline]
    fn carry(&mut self, value: &[u8], merge: Merge<'a>) {
        let limit = self.team.value_limit();
        self.merge = merge;
        assert!(value.len() <= limit, "ranks send only what fits");
        if !value.is_empty() {
            self.value = Some(Buffer::holding(Pool::Sends, value, limit));
        }
    }

    /// Waits for all members. If the call fails, `retract` takes back what was sent ahead.
    #[inline]
    fn decide(&mut self, retract: impl FnOnce()) -> Result<()> {
        self.finish_rounds();
        let flags = self.header.flags;
        if flags & FAILED != 0 {
            retract();
            return Err(self.team.explain(self.call, None));
        }
        if flags & FREE_IDLE != 0 {
            self.team.free_idle_communicators(self.call);
        }
        Ok(())
    }

    #[inline]
    fn start_round(&mut self, index: usize) {
        let Some(round) = self.team.rounds().get(index) else { return };
        let context = self.team.context();
        let off_node = round.parts.iter().flatten().find(|from| from.node_rank.is_none());
        self.posted = off_node.map(|from| context.expect_header(from));
        for to in &round.sends {
            match &self.attachments {
                Some(data) => {
                    context.send_header_with(to, &self.header, data.bytes_for(to), |room| {
                        data.pack(to, room)
                    })
                }
                None => {
                    context.send_header(to, &self.header, self.value.as_deref().unwrap_or_default())
                }
            }
        }
    }

    #[inline]
    fn finish_rounds(&mut self) {
        for (index, round) in self.team.rounds().iter().enumerate() {
            self.finish_round(round);
            self.start_round(index + 1);
        }
        self.team.context().flush_headers(self.call);
    }

    #[inline]
    fn finish_round(&mut self, round: &Round<&'static Peer>) {
        let mut own = self.value.take();
        for from in &round.parts {
            match from {
                Some(from) => self.receive(from),
                None => own.take().into_iter().for_each(|own| self.add(own)),
            }
        }
    }

    /// Merges a peer's header and value into ours.
    #[inline(always)]
    fn receive(&mut self, from: &'static Peer) {
        let context = self.team.context();
        let mut on_node;
        let expected = match from.node_rank {
            Some(_) => {
                on_node = context.expect_header(from);
                &mut on_node
            }
            None => self.posted.as_mut().expect("a receive that was posted"),
        };
        if !context.has_header(expected) {
            context
                .wait(self.call, expected.awaited(), || context.has_header(expected).then_some(()));
        }
        let (header, value) = context.take_header(expected);
        if header.team != self.header.team {
            // The two calls have different members, so not everyone can be told.
            stop_at_odds(self.call, from);
        }
        if !self.header.merge(&header) {
            self.header.flags |= FAILED;
        }
        match (value, &mut self.attachments) {
            (Some(data), Some(attachments)) => attachments.keep(from, data),
            (Some(value), None) => self.add(value),
            (None, _) => {}
        }
    }

    #[inline]
    fn add(&mut self, part: Buffer) {
        if self.header.flags & FAILED != 0 {
            return;
        }
        let Some(value) = &mut self.value else { return self.value = Some(part) };
        match self.merge {
            Merge::Fold(fold) => fold(value, &part),
            Merge::Concatenate => value.append(&part),
        }
    }
}
