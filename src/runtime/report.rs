//! Ending a job with one report, in which each distinct failure stands once.
//!
//! A failing rank cannot count on the others, which may be computing. So it announces itself to
//! some of them, and hands its reports to the lowest rank that has announced itself too. A rank that
//! hears of no lower one prints, once it has everyone's report or no more have come for a while.

use super::{Call, Context, Peer, Tag, panics};
use crate::{
    error::{Ranks, Report},
    sys::{
        mpi::{Mode, Requests, environment},
        process::write_error,
    },
};
use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

/// A rank announces itself to all ranks this near, and beyond them at powers of two.
const NEAR: usize = 128;
const QUIET: Duration = Duration::from_millis(700);
const LONGEST: Duration = Duration::from_millis(2500);
/// By then the rank that we reported to should have ended the job.
const GIVE_UP: Duration = Duration::from_millis(4000);
/// The most lines for failures, and again for waiting ranks.
const SHOWN: usize = 8;
const WAITING: &str = "waiting in ";

/// Whether ranks that are waiting add the calls that they are in.
#[derive(Clone, Copy)]
pub enum Asking {
    Nobody,
    /// With a rank that matters most, and may not be near.
    Everyone(Option<&'static Peer>),
}

/// Reports that this rank has failed, and ends every rank of the job.
pub fn end_job(reason: &str, asking: Asking) -> ! {
    end_job_with_status(reason, asking, 1)
}

pub(super) fn stop_at_odds(call: &Call, other: &'static Peer) -> ! {
    let rank = other.world_rank;
    let reason =
        format!("ranks disagree: world rank {rank} is in another call than this one, {call}");
    end_job(&reason, Asking::Everyone(Some(other)))
}

/// Answers a rank that is ending the job.
pub(super) fn join_report(call: &Call) -> ! {
    end_job(&format!("{WAITING}{call}"), Asking::Everyone(None))
}

pub(super) fn end_job_with_status(reason: &str, asking: Asking, status: i32) -> ! {
    environment::begin_abort();
    let texts = panics::take_unreported().into_iter().chain([reason.into()]);
    let me = environment::world_rank();
    let mut reports = Vec::from_iter(texts.map(|text| Report { world_ranks: vec![me], text }));
    // It is never dropped, since the job ends with some of these unsent.
    let mut sent = Requests::default();
    if let Some(context) = Context::largest() {
        reports = collect(context, reports, asking, &mut sent);
    }
    write_error(&lay_out(reports));
    environment::abort_job(status)
}

/// Returns on the rank that is to print.
fn collect(
    context: &'static Context,
    own: Vec<Report>,
    asking: Asking,
    sent: &mut Requests<'static>,
) -> Vec<Report> {
    let (network, peers) = (&context.network, &context.peers);
    let (me, size) = (peers.rank_of(context.me()), peers.members().len());
    let mut send = |to: usize, tag: Tag, data: &[u8]| {
        sent.push(network.start(Mode::Send, peers.by_rank(to), tag, data));
    };
    let mut contacts = contacts(me, size);
    if let Asking::Everyone(Some(culprit)) = asking {
        contacts.extend(peers.members().binary_search(&culprit.world_rank).ok());
    }
    for &contact in contacts.iter().filter(|&&contact| contact != me) {
        send(contact, Tag::Failure, &[]);
        if matches!(asking, Asking::Everyone(_)) {
            send(contact, Tag::Stop, &[]);
        }
    }

    let (mut held, mut lowest) = (own.clone(), me);
    let (start, mut last_news) = (Instant::now(), Instant::now());
    while start.elapsed() < GIVE_UP {
        while let Some((rank, bytes)) = network.try_receive(None, Tag::Failure) {
            held.extend(decode(&bytes));
            (lowest, last_news) = (lowest.min(rank), Instant::now());
        }
        held = merge(held);
        let reported: BTreeSet<_> = held.iter().flat_map(|report| &report.world_ranks).collect();
        let is_complete = reported.len() == size;
        if lowest == me && (is_complete || last_news.elapsed() > QUIET || start.elapsed() > LONGEST)
        {
            return held;
        } else if lowest < me && !held.is_empty() {
            send(lowest, Tag::Failure, &encode(&std::mem::take(&mut held)));
        }
        thread::sleep(Duration::from_millis(2));
    }
    own
}

fn contacts(me: usize, size: usize) -> BTreeSet<usize> {
    let far = (0..usize::BITS).map(|power| 1 << power);
    let distances = (1..NEAR).chain(far).filter(|&distance| distance < size);
    distances.flat_map(|distance| [(me + distance) % size, (me + size - distance) % size]).collect()
}

/// One report for each distinct text, in the order of their lowest ranks.
pub(super) fn merge(reports: impl IntoIterator<Item = Report>) -> Vec<Report> {
    let mut by_text = BTreeMap::<String, BTreeSet<usize>>::new();
    for Report { world_ranks, text } in reports {
        by_text.entry(text).or_default().extend(world_ranks);
    }
    let report = |(text, ranks)| Report { world_ranks: Vec::from_iter::<BTreeSet<_>>(ranks), text };
    let mut merged: Vec<Report> = by_text.into_iter().map(report).collect();
    merged.sort_by_key(|report| report.world_ranks.first().copied());
    merged
}

/// Each report's ranks and then its text, with a NUL after each.
pub(super) fn encode(reports: &[Report]) -> Vec<u8> {
    let encode_one = |Report { world_ranks, text }: &Report| {
        let ranks = world_ranks.iter().map(usize::to_string).collect::<Vec<_>>().join(" ");
        format!("{ranks}\0{}\0", text.replace('\0', "\\0")).into_bytes()
    };
    reports.iter().flat_map(encode_one).collect()
}

pub(super) fn decode(bytes: &[u8]) -> Vec<Report> {
    let text = String::from_utf8_lossy(bytes);
    let fields: Vec<&str> = text.split('\0').collect();
    let decode_one = |[ranks, text]: &[&str; 2]| Report {
        world_ranks: ranks.split(' ').flat_map(str::parse).collect(),
        text: text.to_string(),
    };
    fields.as_chunks().0.iter().map(decode_one).collect()
}

/// Failures come first, then the ranks that were only waiting, and then one backtrace.
fn lay_out(mut reports: Vec<Report>) -> String {
    let is_backtrace = |report: &mut Report| report.text.starts_with(panics::BACKTRACE);
    let backtraces = reports.extract_if(.., is_backtrace).collect::<Vec<_>>();
    let (waiting, failed): (Vec<_>, Vec<_>) =
        reports.into_iter().partition(|report| report.text.starts_with(WAITING));
    let mut shown = Vec::new();
    for (mut list, others) in [(failed, "other failures"), (waiting, "waiting in other calls")] {
        if list.len() > SHOWN + 1 {
            let rest = list.split_off(SHOWN);
            let text = format!("{others}, {} distinct ones", rest.len());
            list.extend(merge(
                rest.into_iter().map(|report| Report { text: text.clone(), ..report }),
            ));
        }
        shown.extend(list);
    }
    shown.extend(backtraces.into_iter().next());
    let line =
        |Report { world_ranks, text }| format!("procmesh: {}: {text}\n", Ranks(&world_ranks));
    shown.into_iter().map(line).collect()
}
