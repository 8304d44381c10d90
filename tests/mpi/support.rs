//! What the test modules share.

use crate::python::PYTHON;
use procmesh::{Comm, testing::Job};
use std::{
    fmt::{Debug, Display},
    process::Command,
    time::Duration,
};

pub type Outcome = anyhow::Result<()>;

pub fn by_messages(ranks: usize) -> Job {
    Job::new(ranks).env("PROCMESH_TRANSPORT", "messages")
}

/// Through shared memory, and through messages alone.
#[track_caller]
pub fn both_ways(ranks: usize, body: impl Fn(&Comm) -> Outcome) {
    Job::new(ranks).run(&body);
    by_messages(ranks).run(&body);
}

/// Both ways, with so low a chunk limit that small data takes the paths of counts past 2^31.
#[track_caller]
pub fn in_small_chunks(ranks: usize, body: impl Fn(&Comm) -> Outcome) {
    Job::new(ranks).env("PROCMESH_CHUNK_LIMIT", "200").run(&body);
    by_messages(ranks).env("PROCMESH_CHUNK_LIMIT", "200").run(&body);
}

#[track_caller]
pub fn assert_mentions(text: impl Display, words: &[&str]) {
    let text = text.to_string();
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from:\n{text}");
    }
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: procmesh::Result<T>, words: &[&str]) -> procmesh::Error {
    let error = result.expect_err("the call should fail");
    assert_mentions(&error, words);
    error
}

/// The job must end by itself, non-zero, with these words.
#[track_caller]
pub fn assert_job_ends(job: Job, words: &[&str], body: impl FnOnce(&Comm) -> Outcome) {
    if let Some(outcome) = job.deadline(Duration::from_secs(30)).outcome(body) {
        assert!(!outcome.success, "the job should fail:\n{}", outcome.output);
        assert_mentions(outcome.output, words);
    }
}

/// Runs a script with NumPy imported as `np`, in the job's scratch folder, on rank 0.
pub fn numpy(world: &Comm, script: &str) -> Outcome {
    run_python(world, &format!("import numpy as np\n{script}"), || PYTHON.to_string())
}

/// The same with the Python that has VTK's XDMF reader, which Debian's VTK lacks.
pub fn python_with_vtk(world: &Comm, script: &str) -> Outcome {
    run_python(world, script, || {
        std::env::var("VTK_PYTHON").expect("VTK_PYTHON; ci/test.sh sets it")
    })
}

fn run_python(world: &Comm, script: &str, program: impl FnOnce() -> String) -> Outcome {
    world.barrier()?;
    if world.rank() == 0 {
        let mut python = Command::new(program());
        python.args(["-c", script]);
        let output = python.current_dir(procmesh::testing::scratch_folder()).output()?;
        anyhow::ensure!(
            output.status.success(),
            "Python: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    Ok(world.barrier()?)
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// May be asked before MPI is started.
pub fn is_open_mpi() -> bool {
    procmesh::mpi::environment::library_version().is_ok_and(|name| name.contains("Open MPI"))
}

/// As `docs/guarantees.md` states it.
pub fn communicator_limit() -> usize {
    match procmesh::mpi::environment::library_version().unwrap() {
        version if version.contains("Open MPI") => 60_000,
        version if version.contains("Intel") => 400,
        _ => 1_500,
    }
}
