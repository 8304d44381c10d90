//! What the detector costs a large, correct job in which all ranks wait behind one that computes.

use crate::runtime::{
    deadlock::{Detector, Item},
    rounds::rounds,
};
use std::collections::VecDeque;

const RANKS: usize = 100_000;

/// The most notices that one rank sends or receives.
#[derive(Debug)]
struct Busiest {
    sent: usize,
    received: usize,
}

/// Runs the detectors until they fall silent. A rank that waits for nobody reads no notices.
fn count_notices(waits_for: &[Option<usize>]) -> Busiest {
    let mut detectors: Vec<Detector<usize>> = waits_for.iter().map(|_| Detector::new()).collect();
    let (mut sent, mut received) = (vec![0; RANKS], vec![0; RANKS]);
    let mut in_flight = VecDeque::new();
    for (rank, detector) in detectors.iter_mut().enumerate() {
        let Some(peer) = waits_for[rank] else { continue };
        detector.begin_wait(rank, peer, Item::Header(1));
        detector.step(true, |_, _| true, |to, notice| in_flight.push_back((rank, to, notice)));
    }
    while let Some((from, rank, notice)) = in_flight.pop_front() {
        sent[from] += 1;
        received[rank] += 1;
        if waits_for[rank].is_some() {
            let mut send = |to, notice| in_flight.push_back((rank, to, notice));
            assert_eq!(detectors[rank].receive(from, notice, &mut send), None);
            assert_eq!(detectors[rank].verdict(), None);
            detectors[rank].step(true, |_, _| true, send);
        }
    }
    let total: usize = sent.iter().sum();
    let most = |counts: Vec<usize>| counts.into_iter().max().unwrap();
    let busiest = Busiest { sent: most(sent), received: most(received) };
    println!("{total} notices among {RANKS} ranks, {busiest:?}");
    busiest
}

#[test]
fn a_chain_costs_each_rank_few_notices() {
    let waits_for: Vec<_> = (0..RANKS).map(|rank| rank.checked_sub(1)).collect();
    let busiest = count_notices(&waits_for);
    assert!(busiest.sent <= 40 && busiest.received <= 40, "{busiest:?}");
}

#[test]
fn an_agreement_costs_each_rank_few_notices() {
    let waits_for = agreement_without(RANKS / 3);
    assert_eq!(waits_for.iter().flatten().count(), RANKS - 1, "all others wait");
    let busiest = count_notices(&waits_for);
    assert!(busiest.sent <= 70 && busiest.received <= 40, "{busiest:?}");
}

#[derive(Clone, Copy)]
enum Action {
    SendTo(u32),
    WaitFor(u32),
}

/// Runs an agreement that one rank has not entered, and gives whom each rank is left waiting for.
fn agreement_without(absent: usize) -> Vec<Option<usize>> {
    let actions_of = |rank| {
        let mut actions = VecDeque::new();
        for round in rounds(RANKS, rank, 2, |peer| peer as u32) {
            round.sends.iter().for_each(|&to| actions.push_back(Action::SendTo(to)));
            round.parts.iter().flatten().for_each(|&from| actions.push_back(Action::WaitFor(from)));
        }
        actions
    };
    let mut to_do: Vec<_> = (0..RANKS).map(actions_of).collect();
    to_do[absent].clear();

    let mut heard_from = vec![Vec::new(); RANKS];
    let mut waits_for = vec![None; RANKS];
    let mut runnable: Vec<_> = (0..RANKS).collect();
    while let Some(rank) = runnable.pop() {
        while let Some(&action) = to_do[rank].front() {
            match action {
                Action::SendTo(to) => {
                    let to = to as usize;
                    heard_from[to].push(rank as u32);
                    if waits_for[to] == Some(rank) {
                        waits_for[to] = None;
                        runnable.push(to);
                    }
                }
                Action::WaitFor(from) if heard_from[rank].contains(&from) => {}
                Action::WaitFor(from) => {
                    waits_for[rank] = Some(from as usize);
                    break;
                }
            }
            to_do[rank].pop_front();
        }
    }
    waits_for
}
