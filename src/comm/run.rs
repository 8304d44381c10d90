//! Running a program under MPI, so that one rank's failure ends them all.

use super::Comm;
use crate::{runtime::check_launcher, sys::mpi::environment};
use mpi::{Threading, traits::Communicator};
use std::{
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
};

/// Starts MPI, calls `main` with the world, and finalizes. Collective over the whole job.
///
/// If `main` panics or returns an error on any rank, that rank prints its number and the reason,
/// and the whole job ends with a non-zero status. Started without a launcher, the program runs as
/// one rank. MPI can be started only once in a process.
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
    // `universe` stays outside: finalizing during an unwind would wait for the other ranks.
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        check_launcher(universe.world().size())?;
        anyhow::ensure!(
            provided >= level,
            "thread level {level:?} was asked for, but this MPI provides only {provided:?}"
        );
        main(&Comm::from_mpi(&universe.world())?)
    }));
    match outcome {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => environment::abort(&format!("{error:#}")),
        Err(payload) => {
            let text = payload
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(payload.downcast_ref::<&str>().copied());
            environment::abort(&format!("panicked: {}", text.unwrap_or("(no message)")))
        }
    }
}
