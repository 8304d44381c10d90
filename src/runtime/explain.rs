//! Turning a failed agreement into the same error on every rank.

use super::{
    Call, Context, Peer, Tag, Team,
    report::{decode, encode, merge},
};
use crate::{
    error::{Error, Report},
    sys::mpi::{Mode, Requests},
};

/// Ranks can each have a text of their own, and nobody reads thousands.
const MOST_REPORTS: usize = 64;

/// The first byte of the summary.
const CALLS_DIFFER: u8 = 0;
const ALL_FAILED_ALIKE: u8 = 1;
const SOME_FAILED: u8 = 2;

impl Context {
    /// Has each of `receivers` discard one message of data that we sent ahead of an agreement that
    /// failed. They do so while they wait for the explanation, which needs our part.
    #[cold]
    pub fn retract<'a>(
        &'static self,
        call: &Call,
        receivers: impl Iterator<Item = &'a Peer>,
        mut data_has_left: impl FnMut() -> bool,
    ) {
        let mut sent = Requests::default();
        for to in receivers {
            sent.push(self.network.start(Mode::SynchronousSend, to, Tag::Retraction, &[]));
        }
        self.wait_discarding(call, || sent.are_done() && data_has_left());
    }

    fn wait_discarding(&'static self, call: &Call, mut is_done: impl FnMut() -> bool) {
        self.wait_until(call, || {
            while let Some((rank, _)) = self.network.try_receive(None, Tag::Retraction) {
                let sender = Some(self.peers.by_rank(rank));
                while self.network.try_receive(sender, Tag::Data).is_none() {}
            }
            is_done()
        });
    }
}

impl Team {
    /// Collects everyone's call and failure on the first member, whose summary goes down a tree.
    #[cold]
    pub(super) fn explain(&self, call: &Call, own_error: Option<Error>) -> Error {
        let (context, members, position) = (self.context(), self.members(), self.position());
        let peer = |position: usize| context.peer(members[position]);
        let send = |to: usize, bytes: &[u8]| {
            let mut sent = Requests::default();
            sent.push(context.network.start(Mode::Send, peer(to), Tag::Details, bytes));
            context.wait_discarding(call, || sent.are_done());
        };
        let receive = |from: usize| {
            let mut arrived = None;
            context.wait_discarding(call, || {
                arrived = context.network.try_receive(Some(peer(from)), Tag::Details);
                arrived.is_some()
            });
            arrived.map_or_default(|(_, bytes)| bytes)
        };
        let texts = [call.digest.to_string(), call.to_string()];
        let own: Vec<Report> = (texts.into_iter().chain(own_error.as_ref().map(Error::to_string)))
            .map(|text| Report { world_ranks: vec![context.me()], text })
            .collect();

        let summary = if position == 0 {
            let others = (1..members.len()).map(|other| decode(&receive(other)));
            summarize([own].into_iter().chain(others).collect())
        } else {
            send(0, &encode(&own));
            receive((position - 1) / 2)
        };
        (2 * position + 1..members.len()).take(2).for_each(|child| send(child, &summary));

        match (summary[0], decode(&summary[1..]), own_error) {
            (CALLS_DIFFER, calls, _) => Error::Mismatch { calls },
            (ALL_FAILED_ALIKE, _, Some(error)) => error,
            (_, failures, cause) => {
                Error::OnSomeRanks { call: call.to_string(), failures, cause: cause.map(Box::new) }
            }
        }
    }
}

/// Each rank gives its call's digest, its call, and any failure.
fn summarize(details: Vec<Vec<Report>>) -> Vec<u8> {
    let column = |index: usize| merge(details.iter().filter_map(|own| own.get(index).cloned()));
    let (digests, calls, failures) = (column(0), column(1), column(2));
    let (verdict, mut reports) = match &failures[..] {
        // A failure may be why a rank's call looks different, so failures are listed too.
        _ if failures.is_empty() || digests.len() > 1 => (CALLS_DIFFER, [calls, failures].concat()),
        [only] if only.world_ranks.len() == details.len() => (ALL_FAILED_ALIKE, failures),
        _ => (SOME_FAILED, failures),
    };
    reports.sort_by_key(|report| report.world_ranks[0]);
    reports.truncate(MOST_REPORTS);
    [vec![verdict], encode(&reports)].concat()
}
