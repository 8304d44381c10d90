//! Random programs: a legal one must finish, and one with a circle of waits must be reported.

mod generate;
mod perform;

use crate::support::{assert_mentions, by_messages};
use anyhow::Context;
use generate::{legal_program, program_with_circle};
use perform::perform;
use procmesh::testing::Job;
use std::ops::Range;

/// Runs the programs of these seeds in one job, with no barrier between them.
pub fn assert_programs_finish(job: Job, seeds: Range<u64>) {
    job.run(|world| {
        seeds.into_iter().try_for_each(|seed| {
            let steps = legal_program(seed, world.size());
            perform(world, &steps).with_context(|| format!("seed {seed}"))
        })
    });
}

/// `job` has `ranks` ranks.
pub fn assert_circle_is_reported(job: Job, ranks: usize, seed: u64) {
    let (steps, members) = program_with_circle(seed, ranks);
    let Some(outcome) = job.outcome(|world| perform(world, &steps)) else { return };
    let report = format!("seed {seed}, with a circle of {members:?}:\n{}", outcome.output);
    assert!(!outcome.success, "{report}");
    assert_mentions(&report, &["deadlock"]);
    // Only a rank of the circle may say so, and no step may have failed.
    let is_by_member = |line: &str| {
        members.iter().any(|rank| line.contains(&format!("procmesh: rank {rank}: deadlock")))
    };
    assert!(report.lines().filter(|line| line.contains("deadlock")).all(is_by_member), "{report}");
    assert!(!report.contains("step ") && !report.contains("disagree"), "{report}");
}

#[test]
fn legal_programs_finish() {
    assert_programs_finish(Job::new(4), 0..2);
    assert_programs_finish(by_messages(3), 2..4);
}

#[test]
fn a_planted_circle_is_reported() {
    assert_circle_is_reported(Job::new(4), 4, 0);
    assert_circle_is_reported(by_messages(3), 3, 2);
}
