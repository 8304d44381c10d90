//! A job in which some ranks run another program, which calls MPI itself.

use crate::support::{assert_mentions, by_messages};
use procmesh::{
    Comm, Sum,
    mpi::{self, topology::Color, traits::*},
    testing::Job,
};
use std::{env, process::ExitCode, time::Duration};

/// The launcher says which rank this is, before MPI has started.
fn is_partner() -> bool {
    let variables = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
    variables.into_iter().find_map(|name| env::var(name).ok()).expect("a rank") == "2"
}

#[test]
fn a_partner_that_does_not_know_us_leads_to_from_mpi() {
    for (job, is_splitting) in [(Job::new(3), true), (by_messages(3), false)] {
        let job = job.env("PROCMESH_TIMEOUT", "1").deadline(Duration::from_secs(30));
        let outcome = job.outcome_of_main(|| {
            if !is_partner() {
                return procmesh::run(|world| Ok(world.barrier()?));
            }
            let universe = mpi::initialize().unwrap();
            let own = match is_splitting {
                true => universe.world().split_by_color(Color::with_value(1)).unwrap(),
                false => universe.world().duplicate(),
            };
            own.barrier();
            ExitCode::SUCCESS
        });
        if let Some(outcome) = outcome {
            assert!(!outcome.success && !outcome.output.contains("panicked"), "{}", outcome.output);
            assert_mentions(outcome.output, &["Comm::from_mpi"]);
        }
    }
}

#[test]
fn programs_that_split_the_world_first_run_side_by_side() {
    for job in [Job::new(3), by_messages(3)] {
        let outcome = job.outcome_of_main(|| {
            let universe = mpi::initialize().unwrap();
            let world = universe.world();
            let own = world.split_by_color(Color::with_value(is_partner().into())).unwrap();
            if is_partner() {
                assert_eq!(world.process_at_rank(0).receive::<i32>().0, 21);
            } else {
                let total = Comm::from_mpi(&own).unwrap().all_reduce(10 + world.rank(), Sum);
                if world.rank() == 0 {
                    world.process_at_rank(2).send(&total.unwrap());
                }
            }
            ExitCode::SUCCESS
        });
        assert!(outcome.as_ref().is_none_or(|outcome| outcome.success), "{outcome:?}");
    }
}
