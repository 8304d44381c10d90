//! Every way out of a rank ends the job, with one short report.

use crate::support::{Outcome, assert_job_ends, assert_mentions, by_messages, sleep_ms};
use procmesh::{
    Comm, DistArray, Layout, ProcessMesh, Sum,
    testing::{self, Job},
};
use std::{env, io, process, sync::mpsc, thread, time::Duration};

/// What the failed job printed, or `None` on a rank that is on its way to a later job.
#[track_caller]
fn output_of_failure(job: Job, body: impl FnOnce(&Comm) -> Outcome) -> Option<String> {
    let outcome = job.env("RUST_BACKTRACE", "0").outcome(body)?;
    assert!(!outcome.success, "the job should fail:\n{}", outcome.output);
    Some(outcome.output)
}

#[track_caller]
fn assert_once(output: &str, words: &[&str]) {
    for word in words {
        assert_eq!(output.matches(word).count(), 1, "{word:?} should stand once in:\n{output}");
    }
    // Open MPI adds notices between rules, more of them over TCP. The test harness prints a line on
    // each rank.
    let rule = "-".repeat(74);
    let outside_notices = output.split(&rule).step_by(2).flat_map(str::lines);
    let lines = outside_notices.filter(|line| !line.is_empty() && !line.contains("running 1 test"));
    assert!(lines.count() < 30, "the report is too long:\n{output}");
}

/// MPICH never yields a core, so it takes too long to start many ranks on a few cores.
fn many(ranks: usize) -> usize {
    if crate::support::is_open_mpi() { ranks } else { ranks / 4 }
}

#[test]
fn a_thread_that_holds_the_output_locks_does_not_hold_the_report() {
    type Failure = fn() -> Outcome;
    let cases: [(Job, Failure); 3] = [
        (Job::new(2), || anyhow::bail!("no input deck")),
        (by_messages(2), || anyhow::bail!("no input deck")),
        (by_messages(2), || panic!("no input deck")),
    ];
    for (job, fail) in cases {
        assert_job_ends(job, &["rank 1", "no input deck"], |world| {
            let (locked, is_locked) = mpsc::channel();
            thread::spawn(move || {
                let _locks = (io::stderr().lock(), io::stdout().lock());
                locked.send(()).unwrap();
                sleep_ms(600_000);
            });
            is_locked.recv()?;
            if world.rank() == 1 { fail() } else { Ok(world.barrier()?) }
        });
    }
}

#[test]
fn a_rank_that_exits_alone_is_named() {
    for (job, status, words) in [
        (Job::new(3), 0, ["rank 1", "end of program"]),
        (by_messages(3), 0, ["rank 1", "end of program"]),
        (Job::new(3), 3, ["rank 1", "exited"]),
    ] {
        assert_job_ends(job, &words, |world| {
            if world.rank() == 1 {
                process::exit(status);
            }
            Ok(world.all_reduce(1, Sum).map(drop)?)
        });
    }
}

#[test]
fn exiting_with_status_zero_is_a_success() {
    const CASE: &str = "EXIT_CASE";
    if let Ok(case) = env::var(CASE) {
        let _ = procmesh::run(|world| {
            let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 90, ["p"])?;
            // An exit drops nothing, so the array is still alive when MPI ends.
            let layout = if case.contains("shared") { layout.shared() } else { layout };
            let array = DistArray::from_fn(&layout, |i| i)?;
            println!("the sum is {}", array.sum()?);
            if case.contains("all") || world.rank() == 1 {
                process::exit(0);
            }
            Ok(())
        });
        return;
    }
    let test = thread::current().name().unwrap().to_owned();
    for (job, case) in [(Job::new(3), "all"), (Job::new(3), "one, shared"), (by_messages(3), "one")]
    {
        let job = job.env(CASE, case).deadline(Duration::from_secs(30));
        let testing::Outcome { success, output, .. } =
            job.launch(env::current_exe().unwrap(), [&test, "--exact", "--nocapture"]);
        // Another thread could still be reading the array, so its window cannot be taken away.
        let is_refused = case.contains("shared");
        assert_eq!(
            (success, output.contains("procmesh:")),
            (!is_refused, is_refused),
            "{case}:\n{output}"
        );
        assert_eq!(output.contains("before process::exit"), is_refused, "{case}:\n{output}");
        assert_eq!(output.matches("the sum is 4005").count(), 3, "{case}:\n{output}");
    }
}

#[test]
fn a_rank_that_waits_for_an_ended_one_says_so() {
    for (job, is_receiving) in
        [(Job::new(3), true), (by_messages(3), true), (Job::new(3), false), (by_messages(3), false)]
    {
        let output = output_of_failure(job, |world| {
            let pair = world.include([0, 2])?;
            match world.rank() {
                0 if is_receiving => drop(world.receive::<u8>(2)?),
                0 => pair.unwrap().barrier()?,
                _ => {}
            }
            Ok(())
        });
        if let Some(output) = output {
            let call = if is_receiving { "rank 2, which has ended" } else { "barrier" };
            assert_mentions(&output, &[call, "end of program"]);
            assert!(!output.contains("deadlock"), "{output}");
        }
    }
}

#[test]
fn an_error_of_all_ranks_stands_once() {
    let ranks = many(16);
    for job in [Job::new(ranks), by_messages(ranks)] {
        let output = output_of_failure(job, |world| {
            let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 64, ["p"])?;
            DistArray::<f64, _>::read_npy(&layout, testing::scratch_folder().join("missing.npy"))?;
            Ok(())
        });
        if let Some(output) = output {
            assert_once(&output, &["No such file", &format!("procmesh: ranks 0-{}: ", ranks - 1)]);
        }
    }
}

#[test]
fn a_long_disagreement_stands_once_and_cut_short_whether_returned_or_unwrapped() {
    let ranks = many(32);
    for job in [Job::new(ranks), by_messages(ranks)] {
        for unwraps in [false, true] {
            let output = output_of_failure(job.clone(), |world| {
                let result = world.all_reduce_in_place(&mut vec![1.0; 1 + world.rank()], Sum);
                if !unwraps {
                    return Ok(result?);
                }
                result.unwrap();
                Ok(())
            });
            if let Some(output) = output {
                let how = if unwraps { "panicked at " } else { "" };
                let all = format!("procmesh: ranks 0-{}: {how}", ranks - 1);
                assert_once(&output, &[&all, "ranks disagree", "\n  world rank 3: all_reduce"]);
                assert!(!output.contains("Mismatch"), "{output}");
            }
        }
    }
}

#[test]
fn distinct_failures_stand_once_each_while_other_ranks_compute() {
    let ranks = many(16);
    let output = output_of_failure(Job::new(ranks), |world| {
        world.barrier()?;
        match world.rank() {
            0 => sleep_ms(600_000),
            1 | 2 => anyhow::bail!("no input deck"),
            rank if rank % 2 == 1 => panic!("the solver diverged"),
            _ => sleep_ms(600_000),
        }
        Ok(())
    });
    if let Some(output) = output {
        let odd = Vec::from_iter((3..ranks).step_by(2).map(|rank| rank.to_string())).join(", ");
        let words = ["ranks 1-2: no input deck", &format!(" {odd}: panicked"), "solver diverged"];
        assert_once(&output, &words);
    }
}
