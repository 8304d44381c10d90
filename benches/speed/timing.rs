//! Contenders take turns, so that a drifting machine slows them all alike.

use procmesh::{Comm, Max, mpi::traits::CommunicatorCollectives};
use std::time::Instant;

/// What a contender is asked to do. Only `Run` is timed.
#[derive(Clone, Copy)]
pub enum Step {
    /// Write the source anew, with this added to each value.
    Prepare(u64),
    Run,
    Check(u64),
}

pub type Contender<'a> = Box<dyn FnMut(Step) + 'a>;

/// A contender with nothing to prepare or check.
pub fn only<'a>(mut run: impl FnMut() + 'a) -> Contender<'a> {
    Box::new(move |step| {
        if let Step::Run = step {
            run();
        }
    })
}

/// Each contender's median microseconds on the slowest rank. Every timed call follows two or three that
/// warm its buffers: after only one, contenders that share theirs are still ahead of those that do
/// not. Results are checked in the first round and in the last.
pub fn race(world: &Comm, contenders: &mut [Contender]) -> Vec<f64> {
    const SECONDS: f64 = 0.4;
    let (mut samples, mut stamp) = (vec![Vec::new(); contenders.len()], 0);
    let start = Instant::now();
    for round in 0.. {
        let is_last = world
            .any(round >= 9 && (round >= 501 || start.elapsed().as_secs_f64() > SECONDS))
            .unwrap();
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            let mut took = 0.0;
            // MPI uses its buffers in turn, so a fixed number could give one contender the better ones.
            for _ in 0..3 + round % 2 {
                stamp += 1;
                contender(Step::Prepare(stamp));
                world.as_mpi().barrier();
                let clock = Instant::now();
                contender(Step::Run);
                took = clock.elapsed().as_secs_f64() * 1e6;
                // A rank that is through must not start other work while its peers are timed.
                world.as_mpi().barrier();
            }
            if round == 0 || is_last {
                contender(Step::Check(stamp));
            }
            samples.push(world.all_reduce(took, Max).unwrap());
        }
        if is_last {
            break;
        }
    }
    let median = |mut samples: Vec<f64>| {
        samples.remove(0);
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    };
    samples.into_iter().map(median).collect()
}

pub fn say(world: &Comm, line: impl std::fmt::Display) {
    if world.rank() == 0 {
        println!("{line}");
    }
}

/// The geometric mean and the least of some ratios.
pub fn summary(ratios: &[f64]) -> String {
    if ratios.is_empty() {
        return "no cases".into();
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    format!(
        "mean {mean:.2}x, least {:.2}x of {}",
        ratios.iter().copied().fold(f64::MAX, f64::min),
        ratios.len()
    )
}

/// Nanoseconds for a raw barrier, which shows how far apart the cores are just now.
pub fn latency(world: &Comm) -> f64 {
    world.as_mpi().barrier();
    let clock = Instant::now();
    (0..100).for_each(|_| world.as_mpi().barrier());
    clock.elapsed().as_secs_f64() * 1e7
}
