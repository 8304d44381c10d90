//! The collective start and end of a context, and a rank's exit from the middle of `run`.

use super::{
    Context, Team, call,
    closures::is_overlapping,
    notices::end_program,
    panics,
    report::{Asking, end_job, end_job_with_status},
    settings::Settings,
};
use crate::{
    error::{Error, Result},
    sys::{
        mpi::{ForeignComm, environment},
        process::{at_exit, exit_at_once, write_error},
    },
};
use std::{sync::mpsc, thread, time::Duration};

pub(super) const NOT_ALL_RANKS: &str = "not all ranks of the communicator are starting procmesh; \
    if the job has other programs, split MPI_COMM_WORLD as they do, and use Comm::from_mpi";

/// Without a time limit, a start that takes this long gets a hint.
const SLOW_START: Duration = Duration::from_secs(60);

impl Context {
    /// The context for a communicator with these world ranks. Collective over it.
    pub fn of(comm: &ForeignComm, world_ranks: &[usize]) -> Result<&'static Self> {
        // All members took part in any context that covers them, so all find the same one.
        let covers = |context: &&Self| {
            world_ranks.iter().all(|rank| context.peers.members().binary_search(rank).is_ok())
        };
        if let Some(context) = Self::running().find(covers) {
            return Ok(context);
        }
        let settings = Settings::from_environment();
        let usable = settings.as_ref().copied().unwrap_or_default();
        let context = watching_the_start(usable.time_limit, || {
            // Another program's first call either does not match this, or makes it fail.
            if !comm.meet() {
                return Err(Error::MpiState(NOT_ALL_RANKS));
            }
            Self::new(comm, world_ranks, usable)
        })?;
        environment::at_finalize(end_all);
        environment::on_abort(|reason| end_job(reason, Asking::Nobody));
        context
            .everyone()
            .agree(&call!("start"), settings.and_then(|_| context.check_timeline_path()))?;
        context.start_profile();
        Ok(context)
    }

    fn everyone(&'static self) -> Team {
        Team::new(self, self.peers.members().iter().copied())
    }

    /// Waits until all ranks have ended, and frees what they share.
    fn end(&'static self) {
        let (call, everyone) = (call!("end of program"), self.everyone());
        if let Err(error) = everyone.agree(&call, Ok(())) {
            let reason = format!("has ended without joining a call of other ranks: {error}");
            end_job(&reason, Asking::Nobody);
        }
        self.report_profile(&call);
        everyone.free_idle_communicators(&call);
        self.drain();
        self.windows.free_all();
        self.node.free_queues();
        self.is_finalized.set(true);
    }
}

/// The start is made of blocking calls, so another thread keeps the time limit.
fn watching_the_start<R>(limit: Option<Duration>, start: impl FnOnce() -> R) -> R {
    let rank = environment::world_rank();
    // Low ranks speak first, and so usually alone.
    let delay = Duration::from_millis(200) * (rank + 1).ilog2();
    let (done, is_done) = mpsc::channel::<()>();
    let watch = move || {
        let patience = limit.unwrap_or(SLOW_START).saturating_add(delay);
        if is_done.recv_timeout(patience) != Err(mpsc::RecvTimeoutError::Timeout) {
            return;
        }
        if let Some(limit) = limit {
            write_error(&format!(
                "procmesh: rank {rank}: waited longer than PROCMESH_TIMEOUT, {limit:?}, to start: \
                 {NOT_ALL_RANKS}\n"
            ));
            exit_at_once(1);
        } else if rank == 0 {
            write_error(&format!("procmesh: still waiting to start; perhaps {NOT_ALL_RANKS}\n"));
        }
    };
    let watcher = thread::Builder::new().spawn(watch);
    let result = start();
    drop(done);
    let _ = watcher.map(thread::JoinHandle::join);
    result
}

fn end_all() {
    if is_overlapping() {
        end_job(
            "MPI was finalized, or the process ended, inside exchange_halo_while or all_reduce_while",
            Asking::Nobody,
        );
    }
    end_program();
    Context::running().for_each(|context| context.messages.close_all());
    Context::running().for_each(Context::end);
}

/// Makes `process::exit` count as a return from `run`'s closure. Some launchers would otherwise take
/// one rank's status 0 for the job's, and kill the others without a word.
pub fn watch_for_exit() {
    at_exit(|status| {
        panics::print_unreported();
        if !environment::is_running() || environment::world_size() == 1 {
            return;
        }
        let reason = match status {
            Some(status) => format!("exited with status {status}"),
            None => "exited".into(),
        };
        if environment::check_usable().is_err() {
            write_error(&format!(
                "procmesh: another thread of rank {} {reason}\n",
                environment::world_rank()
            ));
            exit_at_once(status.filter(|&status| status != 0).unwrap_or(1));
        } else if let Some(failure) = status.filter(|&status| status != 0) {
            end_job_with_status(&reason, Asking::Nobody, failure);
        }
        end_all();
        environment::finalize();
    });
}
