//! Agreement between neighbours alone, for exchanges that must not wait for distant ranks.
//! Not everyone can be told of a difference, so one ends the job.

use super::{
    Call, Context, Peer, Team,
    closures::overlapped,
    headers::{Expected, Header},
    report::{Asking, end_job, stop_at_odds},
    waiting::Awaited,
};
use crate::error::Result;
use std::cell::Cell;

impl Team {
    /// Collective unless all members lately agreed on a call with this `key`, after which its ranks check
    /// with their neighbours alone. Then a rank whose own argument is bad ends the job.
    #[inline]
    pub fn agree_once<T>(&self, call: &Call, key: u64, own_part: Result<T>) -> Result<T> {
        const REMEMBERED: usize = 256;
        self.context().check_running()?;
        let recent = &self.history().exchanges;
        if self.members().len() > 1 && recent.borrow().contains(&key) {
            return own_part
                .map_err(|error| end_job(&format!("{error}, in {call}"), Asking::Everyone(None)));
        }
        let value = self.agree(call, own_part)?;
        recent.borrow_mut().truncate(REMEMBERED - 1);
        recent.borrow_mut().push_front(key);
        Ok(value)
    }
}

/// One rank's side of the check. It sends each neighbour one header, and expects one.
pub struct NeighborCheck<'a> {
    context: &'static Context,
    call: &'a Call<'a>,
    header: Header,
}

impl<'a> NeighborCheck<'a> {
    #[inline]
    pub fn new(team: &Team, call: &'a Call<'a>) -> Self {
        // The id is inverted, so that this never passes for an agreement of the whole team.
        Self { context: team.context(), call, header: Header::new(!team.id(), call, 0) }
    }

    #[inline]
    pub fn expect(&self, from: &'static Peer) -> Expected {
        self.context.expect_header(from)
    }

    /// Sends the header, with data that `fill` writes.
    #[inline]
    pub fn send(&self, to: &Peer, bytes: usize, fill: impl FnOnce(&mut [u8])) {
        self.context.send_header_with(to, &self.header, bytes, fill);
    }

    /// Checks the neighbour's header if it has come, and tells whether it has. `deliver` then gets any
    /// data that came with it.
    #[inline]
    pub fn poll(&self, expected: &mut Expected, deliver: impl FnOnce(&[u8])) -> bool {
        if !self.context.has_header(expected) {
            return false;
        }
        let (theirs, data) = self.context.take_header(expected);
        if theirs.team != self.header.team || !{ self.header }.merge(&theirs) {
            stop_at_odds(self.call, expected.from);
        }
        if let Some(data) = &data {
            deliver(data);
        }
        true
    }

    /// Waits until `step` has done something, which may be for want of the header that is `missing`.
    #[inline]
    pub fn wait_until(&self, missing: Option<Awaited>, mut step: impl FnMut() -> bool) {
        let awaited = missing.unwrap_or(Awaited::Progress);
        self.context.wait(self.call, awaited, || step().then_some(()));
    }

    #[inline]
    pub fn finish(&self) {
        self.context.flush_headers(self.call);
    }

    /// Runs the user's code while the exchange with `neighbors` is under way.
    pub fn while_open<R>(&self, neighbors: &[&Peer], work: impl FnOnce() -> R) -> R {
        let count = |change: i32| {
            let add = |open: &Cell<u32>| open.set(open.get().wrapping_add_signed(change));
            neighbors.iter().for_each(|peer| add(&peer.open_exchanges));
        };
        count(1);
        // A call inside the closure must not wait for our headers, whose receivers may be late.
        let result = self.context.set_headers_aside(|| overlapped("a halo", work));
        count(-1);
        result
    }
}
