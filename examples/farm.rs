//! A task farm: rank 0 hands out stretches of numbers to whichever worker is free, and each reports
//! the longest Collatz sequence that starts in its stretch. The tasks differ widely in length.
//! On one rank, that rank does all the work.

#[path = "heat/progress.rs"]
mod progress;

use anyhow::{Result, ensure};
use procmesh::Comm;
use progress::Progress;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, ops::Range};

const TASKS: u64 = 40;
const END: u64 = 100_000;

/// `None` tells a worker to stop.
type Task = Option<Range<u64>>;

#[derive(Serialize, Deserialize)]
struct Finding {
    starts: Range<u64>,
    longest: Vec<u64>,
}

fn main() -> std::process::ExitCode {
    procmesh::run(|world| {
        let tasks_done = if world.rank() == 0 { manage(world)? } else { work(world)? };
        Ok(world.print_in_order(format_args!("rank {} did {tasks_done} tasks", world.rank()))?)
    })
}

fn manage(world: &Comm) -> Result<usize> {
    let edge = |task: u64| 1 + (END - 1) * task.pow(2) / TASKS.pow(2);
    // The longest tasks go first, so that no worker is left with one at the end.
    let mut tasks = (0..TASKS).rev().map(|task| edge(task)..edge(task + 1));
    let (mut progress, mut findings) = (Progress::new("task", TASKS, true), Vec::new());

    for worker in 1..world.size() {
        world.send_object::<Task>(&tasks.next(), worker)?;
    }
    for _ in 0..TASKS {
        if world.size() == 1 {
            findings.extend(tasks.next().map(search));
        } else {
            let (worker, finding) = world.receive_any_object()?;
            world.send_object::<Task>(&tasks.next(), worker)?;
            findings.push(finding);
        }
        progress.advance();
    }

    let searched: u64 = findings.iter().map(|found| found.starts.end - found.starts.start).sum();
    ensure!(searched == END - 1, "some numbers were left out");
    let longest = longest_of(findings.into_iter().map(|found| found.longest));
    progress.say(&format!(
        "below {END}, {} takes the most steps: {}",
        longest[0],
        longest.len() - 1
    ));
    Ok(if world.size() == 1 { TASKS as usize } else { 0 })
}

fn work(world: &Comm) -> Result<usize> {
    let mut tasks_done = 0;
    while let Some(starts) = world.receive_object::<Task>(0)? {
        world.send_object(&search(starts), 0)?;
        tasks_done += 1;
    }
    Ok(tasks_done)
}

fn search(starts: Range<u64>) -> Finding {
    let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    let sequences = starts.clone().map(|start| std::iter::successors(Some(start), next).collect());
    Finding { starts, longest: longest_of(sequences) }
}

/// Of several that are equally long, the one with the least start.
fn longest_of(sequences: impl Iterator<Item = Vec<u64>>) -> Vec<u64> {
    sequences.max_by_key(|sequence| (sequence.len(), Reverse(sequence[0]))).expect("a sequence")
}
