//! Running a program under MPI, so that one rank's failure ends them all.

use super::Comm;
use crate::{
    error::WithCauses,
    runtime::{check_launcher, panics, watch_for_exit},
    sys::mpi::environment,
};
use mpi::{Threading, traits::Communicator};
use std::{
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
};

/// Starts MPI, calls `main` with the world, and finalizes. Collective over the whole job.
///
/// If `main` panics, returns an error or exits with a failure on any rank, the whole job ends with a
/// non-zero status, and one report gives each distinct reason with its ranks. To that end `run` has
/// its own panic hook; set yours inside `main` to keep it. Started without a launcher, the program
/// runs as one rank. MPI can be started only once in a process.
///
/// Other threads, such as rayon's, may compute but not communicate.
///
/// ```
/// fn main() -> std::process::ExitCode {
///     procmesh::run(|world| {
///         println!("rank {} of {}", world.rank(), world.size());
///         Ok(())
///     })
/// }
/// ```
#[doc(alias = "MPI_Init", alias = "MPI_Finalize", alias = "init_process_group")]
pub fn run(main: impl FnOnce(&Comm) -> anyhow::Result<()>) -> ExitCode {
    run_with_threading(Threading::Funneled, main)
}

/// [`run`] with another thread level than `Funneled`, for a program that calls rsmpi from other
/// threads. It fails if MPI cannot provide the level. Collective over the whole job.
#[doc(alias = "MPI_Init_thread")]
pub fn run_with_threading(
    level: Threading,
    main: impl FnOnce(&Comm) -> anyhow::Result<()>,
) -> ExitCode {
    let Some((universe, provided)) = mpi::initialize_with_threading(level) else {
        eprintln!(
            "procmesh: MPI was already started in this process; call run once, or use Comm::from_mpi"
        );
        return ExitCode::FAILURE;
    };
    watch_for_exit();
    panics::holding_back(|| {
        // `universe` stays outside: finalizing during an unwind would wait for the other ranks.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            check_launcher(universe.world().size())?;
            let world = Comm::from_mpi(&universe.world())?;
            anyhow::ensure!(
                provided >= level,
                "thread level {level:?} was asked for, but this MPI provides only {provided:?}"
            );
            main(&world)
        }));
        match outcome {
            Ok(Ok(())) => ExitCode::SUCCESS,
            Ok(Err(error)) => environment::abort(&WithCauses(&error).to_string()),
            Err(payload) => environment::abort(&panics::describe(&*payload)),
        }
    })
}
