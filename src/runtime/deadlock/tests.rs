//! The detector without MPI: random programs on simulated ranks, judged by an oracle.

mod programs;
mod scale;
mod simulation;

use super::{Detector, Item, Kind, Notice, Verdict, WaitId};
use fastrand::Rng;
use programs::{Step, random_programs, stopping_points};
use simulation::{Ending, Job, Patience};

const SEEDS: u64 = 4000;

/// How many jobs showed each thing, so that the test cannot pass for want of hard cases.
#[derive(Debug, Default)]
struct Tally {
    finished: u64,
    finished_after_buffering: u64,
    finished_after_a_wait_began_again: u64,
    finished_after_stale_notices: u64,
    deadlocked: u64,
    deadlocked_after_buffering: u64,
    waited_for_an_ended_peer: u64,
}

#[test]
fn a_job_gets_a_verdict_exactly_if_it_cannot_finish() {
    let mut tally = Tally::default();
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let programs = random_programs(&mut rng);
        let stops = stopping_points(&programs);
        let is_stuck = |rank: usize| stops[rank] < programs[rank].len();
        let mut job = Job::new(&programs, Patience::Short, rng);
        let ending = job.run();
        let case = || format!("seed {seed}: {ending:?}, but {programs:?} stop at {stops:?}");

        let seen = &job.seen;
        match ending {
            Ending::Hung => panic!("{}", case()),
            Ending::Finished => {
                assert!(!(0..programs.len()).any(is_stuck), "{}", case());
                tally.finished += 1;
                tally.finished_after_buffering += u64::from(seen.buffering);
                tally.finished_after_a_wait_began_again += u64::from(seen.wait_begun_again);
                tally.finished_after_stale_notices += u64::from(seen.stale_notice);
            }
            Ending::Aborted { verdict, rank, step, peer } => {
                // It is not enough that some rank is stuck: the report must blame the right call.
                assert!(is_stuck(rank) && step == stops[rank], "{}", case());
                assert_eq!(is_stuck(peer), verdict == Verdict::Deadlock, "{}", case());
                if verdict == Verdict::Deadlock {
                    tally.deadlocked += 1;
                    tally.deadlocked_after_buffering += u64::from(seen.buffering);
                } else {
                    tally.waited_for_an_ended_peer += 1;
                }
            }
        }
    }
    println!("{tally:#?}");
    let counts = [
        tally.finished_after_buffering,
        tally.finished_after_a_wait_began_again,
        tally.finished_after_stale_notices,
        tally.deadlocked_after_buffering,
        tally.waited_for_an_ended_peer,
    ];
    assert!(counts.iter().all(|&count| count > SEEDS / 20), "too few of some kind: {tally:?}");
}

/// Some ranks take all their messages from any sender.
#[test]
fn a_wait_for_any_sender_gets_a_verdict_exactly_if_it_cannot_end() {
    let (mut finished_after_buffering, mut verdicts) = (0, Vec::new());
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut programs = random_programs(&mut rng);
        let hubs = if seed % 2 == 0 { rng.usize(1..=programs.len()) } else { 1 };
        for step in programs[..hubs].iter_mut().flatten() {
            if let Step::Receive(_) = step {
                *step = Step::ReceiveAny;
            }
        }
        let stops = stopping_points(&programs);
        let stuck_in = |rank: usize| programs[rank].get(stops[rank]);
        let waits_for_any = |&rank: &usize| matches!(stuck_in(rank), Some(Step::ReceiveAny));
        let mut job = Job::new(&programs, Patience::Short, rng);
        let ending = job.run();
        let case = || format!("seed {seed}: {ending:?}, but {programs:?} stop at {stops:?}");
        let stuck = (0..programs.len()).filter_map(stuck_in).count();
        match ending {
            Ending::Hung => panic!("{}", case()),
            Ending::Finished => {
                assert_eq!(stuck, 0, "{}", case());
                finished_after_buffering += u64::from(job.seen.buffering);
            }
            Ending::Aborted { verdict, rank, step, .. } => {
                assert!(stuck_in(rank).is_some() && step == stops[rank], "{}", case());
                if waits_for_any(&rank) {
                    assert_eq!(stuck == 1, verdict == Verdict::PeerHasEnded, "{}", case());
                    verdicts.push(verdict);
                }
            }
        }
    }
    let count = |wanted| verdicts.iter().filter(|&&verdict| verdict == wanted).count() as u64;
    let counts = [finished_after_buffering, count(Verdict::Deadlock), count(Verdict::PeerHasEnded)];
    assert!(counts.iter().all(|&count| count > SEEDS / 200), "too few of some kind: {counts:?}");
}

/// Otherwise a correct program would lose the long delay of other waits at each large send.
#[test]
fn a_circle_through_a_send_is_resolved_before_other_waits_are_overdue() {
    let mut resolved = 0;
    for seed in 0..SEEDS / 4 {
        let mut rng = Rng::with_seed(seed);
        let programs = random_programs(&mut rng);
        if stopping_points(&programs).into_iter().eq(programs.iter().map(Vec::len)) {
            let mut job = Job::new(&programs, Patience::Endless, rng);
            let ending = job.run();
            assert!(matches!(ending, Ending::Finished), "seed {seed}: {ending:?} in {programs:?}");
            resolved += u64::from(job.seen.buffering);
        }
    }
    assert!(resolved > SEEDS / 20, "only {resolved} jobs needed buffering");
}

/// A receiver that is slower than its sender finds a notice for each send when it first waits.
#[test]
fn a_backlog_of_notices_leaves_only_the_latest_wait() {
    let mut messages = Vec::from_iter(1..=1000);
    Rng::with_seed(0).shuffle(&mut messages);
    let mut detector = Detector::new();
    detector.begin_wait(0, 2, Item::Header(1));
    for message in messages {
        let notice = Notice::Waiting { item: Item::Receipt(message), is_urgent: true };
        assert_eq!(detector.receive(1, notice, |_, _| ()), None);
    }
    let mut answered = Vec::new();
    detector.step(
        false,
        |_, _| true,
        |to, notice| {
            if let Notice::Blocked { item, .. } = notice {
                answered.push((to, item));
            }
        },
    );
    assert_eq!(answered, [(1, Item::Receipt(1000))]);
}

#[test]
fn every_notice_survives_encoding() {
    let mut notices = vec![Notice::Buffer { message: u64::MAX }];
    for item in [Item::Header(1), Item::Message(2), Item::Receipt(u64::MAX)] {
        notices.extend([Notice::Ended { item }, Notice::InKnot { item, knot: u64::MAX }]);
        for (flag, kind) in [(false, Kind::ForOne), (false, Kind::ForAny), (true, Kind::Sending)] {
            let by = WaitId { kind, rank: 3, number: u64::MAX - 1 };
            notices.push(Notice::Waiting { item, is_urgent: flag });
            notices.push(Notice::Blocked { item, by });
        }
    }
    for notice in notices {
        assert_eq!(Notice::decode(notice.encode()), notice);
    }
}
