//! The collective start and end of a context.

use super::{Context, Team, call, settings::Settings};
use crate::{
    error::Result,
    sys::mpi::{ForeignComm, environment},
};

impl Context {
    /// The context for a communicator with these world ranks. Collective over it.
    pub fn of(comm: &ForeignComm, world_ranks: &[usize]) -> Result<&'static Self> {
        // All members took part in any context that covers them, so all find the same one.
        let covers = |context: &&Self| {
            world_ranks.iter().all(|rank| context.network.members.binary_search(rank).is_ok())
        };
        if let Some(context) = Self::find_map(|context| Some(context).filter(covers)) {
            return Ok(context);
        }
        let settings = Settings::from_environment();
        let context = Self::new(comm, world_ranks, settings.as_ref().copied().unwrap_or_default());
        environment::at_finalize(finalize_all);
        context.everyone().agree(&call!("start"), settings).map(|_| context)
    }

    fn everyone(&'static self) -> Team {
        Team::new(self, self.network.members.iter().copied())
    }

    fn finalize(&'static self) {
        if self.open_exchanges.get() > 0 {
            environment::abort("MPI was finalized inside exchange_halo_while");
        }
        let call = call!("end of program");
        if let Err(error) = self.everyone().agree(&call, Ok(())) {
            environment::abort(&format!(
                "ended without joining a collective call of other ranks: {error}"
            ));
        }
        self.drain_notices(&call);
        self.free_windows();
        self.mailbox.take().into_iter().for_each(|mailbox| mailbox.into_window().free());
        self.is_finalized.set(true);
    }
}

fn finalize_all() {
    Context::all().into_iter().for_each(Context::finalize);
}
