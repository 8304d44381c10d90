//! The test helper itself, and launchers that do not match.

use crate::support::assert_mentions;
use procmesh::testing::{Job, on_ranks, scratch_folder};
use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

#[test]
#[should_panic(expected = "rank 2 has a bad day")]
fn a_failing_rank_fails_the_test_with_its_message() {
    on_ranks(3, |world| {
        assert_ne!(world.rank(), 2, "rank 2 has a bad day");
        Ok(world.barrier()?)
    });
}

#[test]
#[should_panic(expected = "passed its deadline of 2 s")]
fn a_job_has_a_deadline() {
    Job::new(2).deadline(Duration::from_secs(2)).run(|_| {
        thread::sleep(Duration::from_secs(60));
        Ok(())
    });
}

#[test]
#[should_panic(expected = "in barrier(")]
fn a_job_past_its_deadline_says_where_its_ranks_waited() {
    // A test that expects its job to fail must not take a hang for that failure.
    Job::new(2).deadline(Duration::from_secs(8)).outcome(|world| {
        let seconds_of_work = [2, 60][world.rank()];
        thread::sleep(Duration::from_secs(seconds_of_work));
        Ok(world.barrier()?)
    });
}

#[test]
fn a_tests_own_timeout_is_kept() {
    Job::new(1).env("PROCMESH_TIMEOUT", "777").run(|_| {
        assert_eq!(env::var("PROCMESH_TIMEOUT")?, "777");
        Ok(())
    });
}

#[test]
fn ranks_share_a_scratch_folder_that_is_not_a_nodes_own() {
    on_ranks(2, |world| {
        let binaries = env::current_exe()?.with_file_name("");
        assert!(scratch_folder().starts_with(binaries));

        fs::write(scratch_folder().join(world.rank().to_string()), "")?;
        world.barrier()?;
        assert_eq!(fs::read_dir(scratch_folder())?.count(), 2);
        Ok(())
    });
}

#[test]
fn one_rank_is_alone() {
    on_ranks(1, |world| {
        assert_eq!(world.all_gather(world.rank())?, [0]);
        Ok(())
    });
}

#[test]
fn two_ranks_meet() {
    on_ranks(2, |world| {
        assert_eq!(world.all_gather(world.rank())?, [0, 1]);
        Ok(())
    });
}

/// A command that runs one test of this module alone.
fn only(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg(format!("launching::{test}")).args(["--exact", "--test-threads=1"]);
    command
}

/// The output of a test, if it fails under this launcher.
fn failure_under(launcher: &Path, test: &str) -> Option<String> {
    let output = only(test).env("PROCMESH_LAUNCHER", launcher).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert_mentions(&text, &["running 1 test"]);
    (!output.status.success()).then_some(text)
}

/// The same under a shell script, which is given `-n RANKS PROGRAM`.
fn failure_under_script(script: &str, test: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    failure_under(&write_script(folder.path(), script), test)
}

fn write_script(folder: &Path, script: &str) -> PathBuf {
    let (source, program) = (folder.join("source"), folder.join("program"));
    fs::write(&source, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&source, fs::Permissions::from_mode(0o755)).unwrap();
    // A file that this process had open to write cannot be run while another test forks.
    assert!(Command::new("cp").args([&source, &program]).status().unwrap().success());
    program
}

/// A launcher's script that starts just one process, with these variables.
fn alone_with(variables: &str) -> String {
    format!("shift 2; exec env {variables} \"$@\"")
}

#[test]
fn the_test_fails_unless_all_ranks_ran_in_one_world() {
    assert!(only("two_ranks_meet").output().unwrap().status.success());
    for (script, words) in [
        (alone_with(""), "the world has 1 ranks, not 2"),
        ("true".into(), "did not reach this call"),
        (alone_with("OMPI_COMM_WORLD_SIZE=2"), "the launcher started 2 ranks"),
    ] {
        let output = failure_under_script(&script, "two_ranks_meet").expect("a failure");
        assert_mentions(output, &[words]);
    }
}

#[test]
fn a_rank_that_cannot_see_the_jobs_folder_says_so() {
    let script = alone_with("PROCMESH_TEST_FOLDER=$PROCMESH_TEST_FOLDER/elsewhere");
    let output = failure_under_script(&script, "one_rank_is_alone").expect("a failure");
    assert_mentions(output, &["elsewhere", "a folder that all nodes share"]);
}

#[test]
fn a_slurm_shell_is_told_from_a_wrong_launch() {
    let run_in_step = |variables: &str| {
        let script = alone_with(&format!("SLURM_STEP_NUM_TASKS=4 {variables}"));
        failure_under_script(&script, "one_rank_is_alone")
    };
    assert_eq!(run_in_step("SLURM_PTY_PORT=5000 SLURM_PROCID=0 SLURM_TASK_PID=$PPID"), None);

    for wrong_launch in [
        // `srun script`, where the script starts the program.
        "SLURM_PROCID=0 SLURM_TASK_PID=$PPID",
        // `srun program` in the shell, and `srun --pty program`.
        "SLURM_PTY_PORT=5000 SLURM_PROCID=0 SLURM_TASK_PID=$$",
        // `srun script` in the shell.
        "SLURM_PTY_PORT=5000 SLURM_PROCID=1 SLURM_TASK_PID=$PPID",
        // Another MPI's `mpirun` in the shell.
        "SLURM_PTY_PORT=5000 SLURM_PROCID=0 SLURM_TASK_PID=$PPID OMPI_COMM_WORLD_SIZE=4",
    ] {
        let output = run_in_step(wrong_launch).expect(wrong_launch);
        assert_mentions(output, &["the launcher started 4 ranks", "srun --mpi=pmix"]);
    }
}

/// The loader's own trace shows that it looks in the folders of `mpicc`'s rpath.
#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_mpi_is_found_without_a_library_path() {
    let mut test = only("two_ranks_meet");
    test.env_remove("LD_LIBRARY_PATH");
    let output = test.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let trace = test.arg("--list").env("LD_DEBUG", "libs").output().unwrap().stderr;
    let trace = String::from_utf8_lossy(&trace);
    // Without an rpath it would ask its cache first. It names the rpath only if that is no
    // system folder, as Debian's MPICH's is.
    let first_search = trace.lines().find(|line| line.contains(" search ")).expect("a search");
    assert_mentions(first_search.to_string(), &["search path="]);
}

#[test]
fn another_mpis_launcher_is_pointed_at() {
    let is_open_mpi = procmesh::mpi::environment::library_version().unwrap().contains("Open MPI");
    let other =
        Path::new(if is_open_mpi { "/usr/bin/mpiexec.mpich" } else { "/usr/bin/mpiexec.openmpi" });
    if !other.exists() {
        return eprintln!("skipped: {other:?} is not installed");
    }
    let output = failure_under(other, "two_ranks_meet").expect("a failure");
    // MPICH 5 refuses by itself, before our check can run.
    if !output.contains("unsupported PMI version") {
        assert_mentions(output, &["the launcher started 2 ranks", "linked MPI"]);
    }
}
