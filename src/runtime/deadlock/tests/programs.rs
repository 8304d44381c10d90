//! Random programs, and an oracle that tells how far they can get. Neither knows of the detector.

use fastrand::Rng;

#[derive(Clone, Debug)]
pub enum Step {
    /// Sends each of these ranks a header, and then waits for one from each.
    Exchange(Vec<usize>),
    Send(usize, Protocol),
    Receive(usize),
    /// A program that has these has no `Receive`.
    ReceiveAny,
    /// Reads no notice for this many ticks.
    Compute(u64),
}

/// When MPI completes a send.
#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Eager,
    /// Once the receiver has taken the message.
    Rendezvous,
    /// The same, or else by itself after this many ticks.
    Late(u64),
}

pub type Program = Vec<Step>;

/// One program for each rank. About half of the jobs get a fault, which may or may not be fatal.
pub fn random_programs(rng: &mut Rng) -> Vec<Program> {
    let mut programs = vec![Program::new(); rng.usize(2..=7)];
    let phases = rng.usize(2..=8);
    for _ in 0..phases {
        add_correct_phase(&mut programs, rng);
    }
    match rng.u8(..6) {
        0 => add_receive_first_ring(&mut programs, rng),
        1 | 2 => damage_one(&mut programs, rng),
        _ => {}
    }
    programs
}

/// Some of the ranks, at least one, in a random order.
fn random_group(ranks: usize, rng: &mut Rng) -> Vec<usize> {
    let mut group: Vec<_> = (0..ranks).collect();
    rng.shuffle(&mut group);
    group.truncate(rng.usize(1..=ranks).max(rng.usize(1..=ranks)));
    group
}

/// Each member with the next, and the last with the first.
fn ring(group: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    group.iter().copied().zip(group.iter().copied().cycle().skip(1))
}

fn random_send(to: usize, rng: &mut Rng) -> Step {
    let protocol = match rng.u8(..6) {
        0 => Protocol::Eager,
        1 => Protocol::Late(rng.u64(..100)),
        _ => Protocol::Rendezvous,
    };
    Step::Send(to, protocol)
}

fn add_correct_phase(programs: &mut [Program], rng: &mut Rng) {
    let group = random_group(programs.len(), rng);
    match rng.u8(..6) {
        0 => programs[group[0]].push(Step::Compute(rng.u64(..100))),
        1 => add_halo(programs, &group, rng),
        // A token passes along a chain, so the later ranks wait for long without any circle.
        2 => {
            for pair in group.windows(2) {
                programs[pair[0]].push(random_send(pair[1], rng));
                programs[pair[1]].push(Step::Receive(pair[0]));
            }
        }
        // Every rank sends before it receives.
        3 => {
            ring(&group).for_each(|(from, to)| programs[from].push(random_send(to, rng)));
            ring(&group).for_each(|(from, to)| programs[to].push(Step::Receive(from)));
        }
        // Messages are received only after a call that needs their sender.
        _ => {
            let (from, to, count) = (group[0], group[group.len() - 1], rng.usize(1..=2));
            programs[from].extend((0..count).map(|_| random_send(to, rng)));
            add_halo(programs, &group, rng);
            programs[to].extend((0..count).map(|_| Step::Receive(from)));
        }
    }
}

/// An exchange of headers over a random graph of neighbours.
fn add_halo(programs: &mut [Program], group: &[usize], rng: &mut Rng) {
    let mut neighbors = vec![Vec::new(); programs.len()];
    for (index, &rank) in group.iter().enumerate() {
        for &other in group[..index].iter().filter(|_| rng.bool()) {
            neighbors[rank].push(other);
            neighbors[other].push(rank);
        }
    }
    for &rank in group {
        rng.shuffle(&mut neighbors[rank]);
        programs[rank].push(Step::Exchange(neighbors[rank].clone()));
    }
}

fn add_receive_first_ring(programs: &mut [Program], rng: &mut Rng) {
    let group = random_group(programs.len(), rng);
    ring(&group).for_each(|(from, to)| programs[to].push(Step::Receive(from)));
    ring(&group).for_each(|(from, to)| programs[from].push(random_send(to, rng)));
}

/// One rank ends early, leaves out a step, or has two in the wrong order.
fn damage_one(programs: &mut [Program], rng: &mut Rng) {
    let program = &mut programs[rng.usize(..programs.len())];
    if program.is_empty() {
        return;
    }
    let (first, second) = (rng.usize(..program.len()), rng.usize(..program.len()));
    match rng.u8(..3) {
        0 => program.truncate(first),
        1 => drop(program.remove(first)),
        _ => program.swap(first, second),
    }
}

/// The oracle: the step that each rank never gets past if no send blocks, or its program's length.
/// A rank names the sender in all its receives or in none, so the schedule makes no difference.
pub fn stopping_points(programs: &[Program]) -> Vec<usize> {
    let mut stops = vec![0; programs.len()];
    while let Some(rank) = (0..programs.len()).find(|&rank| can_pass(programs, &stops, rank)) {
        stops[rank] += 1;
    }
    stops
}

fn can_pass(programs: &[Program], stops: &[usize], rank: usize) -> bool {
    // A rank sends on entering a step, so the one that it stands at counts.
    let count_entered = |rank: usize, is_counted: &dyn Fn(&Step) -> bool| {
        programs[rank].iter().take(stops[rank] + 1).filter(|step| is_counted(step)).count()
    };
    let headers = |from, to| {
        count_entered(from, &|step| matches!(step, Step::Exchange(peers) if peers.contains(&to)))
    };
    match programs[rank].get(stops[rank]) {
        None => false,
        Some(Step::Send(..) | Step::Compute(_)) => true,
        Some(Step::Exchange(peers)) => {
            peers.iter().all(|&peer| headers(peer, rank) >= headers(rank, peer))
        }
        Some(Step::ReceiveAny) => {
            let is_for_us = |step: &Step| matches!(step, &Step::Send(to, _) if to == rank);
            let sent: usize = (0..programs.len()).map(|from| count_entered(from, &is_for_us)).sum();
            sent >= count_entered(rank, &|step| matches!(step, Step::ReceiveAny))
        }
        Some(&Step::Receive(from)) => {
            let sent =
                count_entered(from, &|step| matches!(step, &Step::Send(to, _) if to == rank));
            sent >= count_entered(rank, &|step| matches!(step, &Step::Receive(by) if by == from))
        }
    }
}
