//! Telling a job that was started by the wrong launcher.

use crate::error::{Error, Result};
use std::{env, process};

/// Where launchers say how many ranks they started. An `mpirun` may run inside a Slurm job, so the
/// first that is set is the nearest launcher's.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Under another MPI's launcher, each process starts alone and would do all the work itself.
pub fn check_launcher(world_size: i32) -> Result<()> {
    let nearest = SIZE_VARIABLES.into_iter().find_map(|name| Some((name, number(name)?)));
    let Some((variable, started)) = nearest else {
        return Ok(());
    };
    if world_size > 1 || started <= 1 || (is_set_by_slurm(variable) && is_in_slurm_shell()) {
        return Ok(());
    }
    let version = mpi::environment::library_version().unwrap_or_default();
    let library = version.split([',', '\n', '\0']).next().unwrap_or_default().replace('\t', " ");
    Err(Error::WrongLauncher { variable, started, library })
}

fn is_set_by_slurm(variable: &str) -> bool {
    match variable {
        "SLURM_STEP_NUM_TASKS" => true,
        // Slurm's `pmi2` plugin sets this beside `PMI_JOBID`. If an `mpiexec` in Slurm's shell has
        // set it again, the other ranks are refused, and that fails the job.
        "PMI_SIZE" => env::var_os("PMI_JOBID").is_some() && number("PMI_RANK") == Some(0),
        _ => false,
    }
}

/// Whether this program was started from the shell of `srun -n 4 --pty bash`. Only task 0 has that
/// terminal, so the program runs once, though it inherits a count of 4.
fn is_in_slurm_shell() -> bool {
    let has_terminal = env::var_os("SLURM_PTY_PORT").is_some();
    let is_other_task = number("SLURM_PROCID").is_some_and(|task| task != 0);
    // The tasks of a further `srun` in that shell inherit the terminal's variables too.
    let is_started_by_srun = number("SLURM_TASK_PID") == Some(process::id() as usize);
    has_terminal && !is_other_task && !is_started_by_srun
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.parse().ok()
}
