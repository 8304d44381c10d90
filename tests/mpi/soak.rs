//! Many random operations with random delays, and many random programs. `ci/soak.sh` runs this.

use crate::{
    counters::{COMMUNICATORS, DATATYPES, HEAP_BYTES, WINDOWS, process_bytes},
    programs::{assert_circle_is_reported, assert_programs_finish},
    random_arrays::{CHECKS, Case, files, random_mesh, random_shape},
    support::{Outcome, by_messages},
};
use fastrand::Rng;
use procmesh::{Comm, Nodes, ProcessMesh, Sum, testing::Job};
use std::{env, ops::Range, thread, time::Duration};

const OPERATIONS_PER_CASE: u64 = 10;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

fn one_case(world: &Comm, seed: u64) -> Outcome {
    let (mut rng, mut own) =
        (Rng::with_seed(seed), Rng::with_seed(seed << 8 | world.rank() as u64));
    let line = ProcessMesh::balanced(world, ["all"])?;
    let (mesh, shape) = (random_mesh(&mut rng, &line)?, random_shape(&mut rng));
    let case = Case::new(&mut rng, &mesh, &shape)?;
    let (rank, size) = (world.rank(), world.size());
    for _ in 0..OPERATIONS_PER_CASE {
        if own.u8(..8) == 0 {
            thread::sleep(Duration::from_micros(own.u64(..500)));
        }
        match rng.usize(..100) {
            0 => files(&case, &line, &mut rng, &mut own)?,
            1 => {
                let nodes = Nodes::by_name(world, (rank % 2).to_string())?;
                assert_eq!(nodes.all_reduce(1, Sum)?, size)
            }
            2..6 => {
                let half = world.split(rank % 2, 0)?;
                assert_eq!(half.all_reduce(1, Sum)?, (size + 1 - rank % 2) / 2)
            }
            6..10 => assert_eq!(
                world.send_receive(rank, (rank + 1) % size, (rank + size - 1) % size)?,
                Some((rank + size - 1) % size)
            ),
            10..14 => assert_eq!(world.broadcast(&mut [seed], rank).is_err(), size > 1),
            _ => CHECKS[rng.usize(..CHECKS.len())](&case, &line, &mut rng, &mut own)?,
        }
    }
    Ok(())
}

#[test]
#[ignore = "takes minutes"]
fn resources_stay_flat() {
    let (ranks, cases) = (
        setting("SOAK_RANKS", 4) as usize,
        setting("SOAK_OPERATIONS", 100_000) / OPERATIONS_PER_CASE,
    );
    for job in [Job::new(ranks), by_messages(ranks)] {
        job.deadline(Duration::from_secs(3600)).run(|world| {
            let held = || [COMMUNICATORS.get(), DATATYPES.get(), WINDOWS.get(), HEAP_BYTES.get(), process_bytes("status", "VmRSS") as isize];
            (0..cases / 5).try_for_each(|seed| one_case(world, seed))?;
            let warm = held();
            (cases / 5..cases).try_for_each(|seed| one_case(world, seed))?;
            let end = held();
            println!("rank {}: communicators, datatypes, windows, heap, resident: {warm:?} warm, {end:?} at the end", world.rank());
            // Idle communicators are freed once a rank has dropped 16, and a case may drop several
            // more before its next call. A few idle windows wait for their ranks to use them again.
            let slack = [24, 0, 8, 64 << 10, 8 << 20];
            assert!(end[0] >= 0, "some communicators were made without being counted");
            assert!((0..5).all(|index| end[index] <= warm[index] + slack[index]));
            Ok(())
        });
    }
}

/// Each seed's ranks and transport, so that a failing seed can be run again by itself.
fn job_for(seed: u64) -> (Job, usize) {
    let most_ranks = setting("SOAK_RANKS", 6).max(2);
    let ranks = (2 + seed / 2 % (most_ranks - 1)) as usize;
    let job = if seed.is_multiple_of(2) { Job::new(ranks) } else { by_messages(ranks) };
    // Some programs get by with small chunks, and so with many of them.
    (if seed % 7 == 3 { job.env("PROCMESH_CHUNK_LIMIT", "20000") } else { job }, ranks)
}

/// `SOAK_PROGRAMS` is their number, and `SOAK_SEED` the first seed.
fn seeds() -> Range<u64> {
    let first = setting("SOAK_SEED", 0);
    first..first + setting("SOAK_PROGRAMS", 200)
}

#[test]
#[ignore = "takes minutes"]
fn many_legal_programs_finish() {
    seeds().for_each(|seed| assert_programs_finish(job_for(seed).0, seed..seed + 1));
}

#[test]
#[ignore = "takes minutes"]
fn many_planted_circles_are_reported() {
    for seed in seeds() {
        let (job, ranks) = job_for(seed);
        assert_circle_is_reported(job, ranks, seed);
    }
}
