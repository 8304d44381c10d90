//! Turning a failed agreement into the same error on every rank.

use super::{Awaited, Call, Team};
use crate::{
    error::{Error, Report},
    sys::mpi::Tag,
};
use std::collections::BTreeMap;

/// Ranks can each have a text of their own, and nobody reads thousands.
const MOST_REPORTS: usize = 64;

const CALLS_DIFFER: &str = "calls differ";
const ALL_FAILED_ALIKE: &str = "all failed alike";
const SOME_FAILED: &str = "some failed";

impl Team {
    /// Collects everyone's call and failure on the first member, whose verdict goes down a tree.
    #[cold]
    pub(super) fn explain(&self, call: &Call, own_error: Option<Error>) -> Error {
        let (context, members) = (self.context(), self.members());
        let send = |to: usize, texts: &[String]| {
            let texts: Vec<String> = texts.iter().map(|text| text.replace('\0', "\\0")).collect();
            context.outbound.send(&context.network, to, Tag::Details, texts.join("\0").as_bytes());
        };
        let receive = |from: usize| -> Vec<String> {
            let arrived = || context.network.try_receive(Some(from), Tag::Details);
            let (_, bytes) = context.wait(call, Awaited::Progress, arrived);
            String::from_utf8_lossy(&bytes).split('\0').map(String::from).collect()
        };
        let mut own = vec![call.digest.to_string(), call.to_string()];
        own.extend(own_error.as_ref().map(Error::to_string));

        let position = members.partition_point(|&member| member < context.me);
        let summary = if position == 0 {
            let others = members[1..].iter().map(|&member| (member, receive(member)));
            summarize([(context.me, own)].into_iter().chain(others))
        } else {
            send(members[0], &own);
            receive(members[(position - 1) / 2])
        };
        members.iter().skip(2 * position + 1).take(2).for_each(|&child| send(child, &summary));
        context.flush(call);

        let report = |[ranks, text]: &[String; 2]| Report {
            world_ranks: ranks.split(' ').flat_map(str::parse).collect(),
            text: text.clone(),
        };
        let reports = summary[1..].as_chunks().0.iter().map(report).collect();
        match (summary[0].as_str(), own_error) {
            (CALLS_DIFFER, _) => Error::Mismatch { calls: reports },
            (ALL_FAILED_ALIKE, Some(error)) => error,
            (_, cause) => Error::OnSomeRanks {
                call: call.to_string(),
                failures: reports,
                cause: cause.map(Box::new),
            },
        }
    }
}

/// Each rank gives its call's digest, its call, and any failure. The result is a verdict, then for
/// each distinct text the ranks that gave it and the text.
fn summarize(details: impl Iterator<Item = (usize, Vec<String>)>) -> Vec<String> {
    let (mut calls, mut failures) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    let mut all_failed = true;
    for (rank, texts) in details {
        calls.entry((texts[0].clone(), texts[1].clone())).or_default().push(rank);
        match texts.get(2) {
            Some(failure) => failures.entry(failure.clone()).or_default().push(rank),
            None => all_failed = false,
        }
    }
    let [first, last] =
        [calls.keys().next(), calls.keys().last()].map(|call| call.map(|(digest, _)| digest));
    let verdict = match failures.len() {
        count if count == 0 || first != last => CALLS_DIFFER,
        1 if all_failed => ALL_FAILED_ALIKE,
        _ => SOME_FAILED,
    };
    let calls = calls
        .into_iter()
        .filter(|_| verdict == CALLS_DIFFER)
        .map(|((_, text), ranks)| (text, ranks));
    // A failure may be why a rank's call looks different, so failures are listed in either case.
    let mut reports: Vec<_> = calls.chain(failures).collect();
    reports.sort_by_key(|(_, ranks)| ranks[0]);
    let listed = reports.into_iter().take(MOST_REPORTS).flat_map(|(text, ranks)| {
        [ranks.iter().map(usize::to_string).collect::<Vec<_>>().join(" "), text]
    });
    [verdict.into()].into_iter().chain(listed).collect()
}
