//! Telling a job that was started by the wrong launcher.

use crate::error::{Error, Result};
use std::env;

/// Under another MPI's launcher, each process starts alone and would do all the work itself.
pub fn check_launcher(world_size: i32) -> Result<()> {
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        // The first that is set is the nearest launcher's.
        let Some(started) = env::var(variable).ok().and_then(|size| size.parse().ok()) else {
            continue;
        };
        if started > 1 && world_size == 1 {
            let version = mpi::environment::library_version().unwrap_or_default();
            let library =
                version.split([',', '\n', '\0']).next().unwrap_or_default().replace('\t', " ");
            return Err(Error::WrongLauncher { variable, started, library });
        }
        break;
    }
    Ok(())
}
