//! Tests on several ranks, under plain `cargo test` or nextest.
//!
//! ```no_run
//! #[test]
//! fn ranks_add_up() {
//!     procmesh::testing::on_ranks(4, |world| {
//!         assert_eq!(world.all_reduce(world.rank(), procmesh::Sum)?, 6);
//!         Ok(())
//!     });
//! }
//! # fn main() {}
//! ```
//!
//! The test starts its own binary under the launcher of the linked MPI, and each rank runs the test
//! again up to that call. So a test may make several such calls, in the same order each time, on
//! its own thread. None of the calls here is collective.
//!
//! `PROCMESH_LAUNCHER` names another launcher, which is given `-n RANKS PROGRAM`.

use crate::{
    comm::{Comm, run},
    sys::mpi::environment::is_open_mpi,
};
use std::{
    cell::Cell,
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{self, Command, ExitCode, Stdio},
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;

/// Tells a rank which of its test's calls it was started for.
const CALL_VARIABLE: &str = "PROCMESH_TEST_CALL";
const FOLDER_VARIABLE: &str = "PROCMESH_TEST_FOLDER";
/// A file that a rank makes once MPI is finalized, which takes all of them.
const FINISHED: &str = ".finished";

/// Settings for the launchers, which a user's own variables override.
const LAUNCHER_DEFAULTS: [(&str, &str); 8] = [
    // Open MPI 4 and 5 may run as root, on few cores, and beside other tests.
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    // Intel MPI would pin the ranks of every test to the same cores.
    ("I_MPI_PIN", "0"),
    // `srun` would let the other ranks wait for one that has crashed.
    ("SLURM_KILL_BAD_EXIT", "1"),
];

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

/// Runs `body` on `ranks` ranks, with [`Job`]'s defaults.
///
/// # Panics
///
/// As [`Job::run`] does.
#[track_caller]
pub fn on_ranks(ranks: usize, body: impl FnOnce(&Comm) -> anyhow::Result<()>) {
    Job::new(ranks).run(body);
}

/// An empty folder that the ranks of this job share, and that is deleted after it. Local.
///
/// It lies beside the test's binary, which ranks on other nodes can see too.
///
/// # Panics
///
/// Outside a job.
pub fn scratch_folder() -> PathBuf {
    Path::new(&env::var_os(FOLDER_VARIABLE).expect("scratch_folder is for the ranks of a test job"))
        .join("scratch")
}

/// A launch on some number of ranks.
#[derive(Clone, Debug)]
pub struct Job {
    ranks: usize,
    deadline: Duration,
    environment: Vec<(OsString, OsString)>,
}

/// How a job ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether it ended with status 0, and for a test body, whether all ranks ran it in one world.
    pub success: bool,
    /// What the ranks and the launcher printed, on both streams.
    pub output: String,
}

impl Job {
    /// A job with a deadline of two minutes.
    pub fn new(ranks: usize) -> Self {
        Self { ranks, deadline: Duration::from_secs(120), environment: Vec::new() }
    }

    /// Sets how long the job may take, to the second.
    ///
    /// A job that takes longer fails. It is left running for another 5 to 30 seconds, so that its
    /// ranks can say where they wait: the deadline is also their `PROCMESH_TIMEOUT`, unless that is set.
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sets an environment variable for the ranks.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Runs `body` on every rank, as [`run`] does.
    ///
    /// # Panics
    ///
    /// With the job's output, unless all ranks finish in one world before the deadline.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce(&Comm) -> anyhow::Result<()>) {
        if let Some(Outcome { success, output }) = self.outcome(body) {
            assert!(success, "the job on {} ranks failed:\n{output}", self.ranks);
            print!("{output}");
        }
    }

    /// Runs `body` on every rank and tells how that ended, to test a failure. It gives `None` to a
    /// rank that passes here on its way to a later call.
    ///
    /// # Panics
    ///
    /// If the job cannot be started, or passes its deadline.
    #[track_caller]
    pub fn outcome(&self, body: impl FnOnce(&Comm) -> anyhow::Result<()>) -> Option<Outcome> {
        self.outcome_of_main(|| {
            run(|world| {
                anyhow::ensure!(
                    world.size() == self.ranks,
                    "the world has {} ranks, not {}; is the launcher the linked MPI's?",
                    world.size(),
                    self.ranks
                );
                body(world)
            })
        })
    }

    /// [`outcome`](Self::outcome) for a `main` that starts and finalizes MPI itself.
    #[track_caller]
    pub fn outcome_of_main(&self, main: impl FnOnce() -> ExitCode) -> Option<Outcome> {
        let call = CALLS.replace(CALLS.get() + 1).to_string();
        match env::var(CALL_VARIABLE) {
            Ok(wanted) if wanted == call => {
                let success = main() == ExitCode::SUCCESS && mark_finished();
                process::exit(if success { 0 } else { 1 })
            }
            Ok(_) => None,
            Err(_) => {
                let test = thread::current()
                    .name()
                    .expect("a job is started on its test's own thread")
                    .to_owned();
                let program = env::current_exe().expect("the test binary has a path");
                let arguments = [&test, "--exact", "--include-ignored", "--nocapture", "--quiet"];
                let (mut outcome, has_finished) =
                    self.clone().env(CALL_VARIABLE, call).start(program.as_os_str(), arguments);
                if outcome.success && !has_finished {
                    outcome.output +=
                        &format!("\nthe ranks did not reach this call in a test named {test}");
                    outcome.success = false;
                }
                Some(outcome)
            }
        }
    }

    /// Runs another program that is linked with the same MPI.
    ///
    /// # Panics
    ///
    /// If the job cannot be started, or passes its deadline.
    #[track_caller]
    pub fn launch(
        &self,
        program: impl AsRef<OsStr>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Outcome {
        self.start(program.as_ref(), arguments).0
    }

    #[track_caller]
    fn start(
        &self,
        program: &OsStr,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> (Outcome, bool) {
        let shared = shared_folder().expect("a folder for the ranks");
        // Sockets go in here, so it needs a short path on a local disk.
        let local = tempfile::tempdir().expect("a temporary folder");
        let log_path = local.path().join("output");
        let log = || {
            File::options()
                .create(true)
                .append(true)
                .open(&log_path)
                .expect("a file for the output")
        };

        let deadline = self.deadline.as_secs_f64().ceil().clamp(1.0, 1e9) as u64;
        // `PROCMESH_TIMEOUT` counts from the start of a wait, which is later than that of the job.
        let time_limit = deadline + deadline.clamp(5, 30);

        let launcher = launcher();
        let mut command = Command::new(&launcher);
        command.arg("-n").arg(self.ranks.to_string()).arg(program).args(arguments);
        command.envs(LAUNCHER_DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        if env::var_os("PROCMESH_TIMEOUT").is_none() {
            command.env("PROCMESH_TIMEOUT", deadline.to_string());
        }
        // Open MPI's launchers race over a common session folder.
        command.env("OMPI_MCA_orte_tmpdir_base", local.path());
        command.env(FOLDER_VARIABLE, shared.path());
        // Each `mpiexec` ends its ranks at this limit, even if the test itself is killed.
        command.env("MPIEXEC_TIMEOUT", time_limit.to_string());
        command.envs(self.environment.iter().cloned());

        let start = Instant::now();
        let child = command.stdin(Stdio::null()).stdout(log()).stderr(log()).spawn();
        let mut child = child.unwrap_or_else(|error| {
            panic!(
                "cannot start {launcher:?}: {error}; set PROCMESH_LAUNCHER to the linked MPI's mpiexec"
            )
        });
        let status = loop {
            match child.try_wait().expect("the launcher is our child") {
                Some(status) => break status,
                // `srun` does not know the limit, but its ranks end with it.
                None if start.elapsed().as_secs() >= time_limit + 5 => drop(child.kill()),
                None => thread::sleep(Duration::from_millis(10)),
            }
        };
        let output = String::from_utf8_lossy_owned(fs::read(&log_path).unwrap_or_default());
        assert!(
            start.elapsed().as_secs() < deadline,
            "the job on {} ranks passed its deadline of {deadline} s:\n{output}",
            self.ranks
        );
        (Outcome { success: status.success(), output }, shared.path().join(FINISHED).exists())
    }
}

/// A job's folder, with the scratch folder in it. On a cluster each node has a `/tmp` of its own,
/// but all see the binary that they run.
fn shared_folder() -> io::Result<TempDir> {
    let program = env::current_exe()?;
    let beside_program = TempDir::with_prefix_in("job-", program.with_file_name(""));
    // A binary may be installed where we cannot write, and then still runs on one node.
    let folder = beside_program.or_else(|_| TempDir::with_prefix("job-"))?;
    fs::create_dir(folder.path().join("scratch"))?;
    Ok(folder)
}

/// Tells the test that this rank ran to its end, or prints why it cannot.
fn mark_finished() -> bool {
    let path = scratch_folder().with_file_name(FINISHED);
    let created = File::create(&path);
    if let Err(error) = &created {
        eprintln!(
            "procmesh: a rank cannot create {path:?}: {error}; \
             build the tests in a folder that all nodes share"
        );
    }
    created.is_ok()
}

/// The launcher beside the `mpicc` of the build. Debian installs several there, with suffixes.
fn launcher() -> PathBuf {
    env::var_os("PROCMESH_LAUNCHER").map(PathBuf::from).unwrap_or_else(|| {
        let names = [if is_open_mpi() { "mpiexec.openmpi" } else { "mpiexec.hydra" }, "mpiexec"];
        let mut beside =
            names.into_iter().map(|name| Path::new(env!("PROCMESH_MPI_BIN")).join(name));
        beside.find(|path| path.is_absolute() && path.exists()).unwrap_or("mpiexec".into())
    })
}
