//! Waiting for other ranks without hanging: MPI progress, the time limit and deadlock detection.
//!
//! A rank that has waited long for one other rank sends it a probe. A rank that is itself blocked,
//! and has not yet done what the probe waits for, passes it on to the rank that blocks it. A probe
//! that comes home has found a cycle. A send may have completed meanwhile, so a second probe
//! must confirm it.

use super::{Call, Context};
use crate::{
    geometry::digest,
    sys::mpi::{Tag, environment},
};
use bytemuck::{bytes_of, pod_read_unaligned};
use std::{
    cell::Cell,
    hint, thread,
    time::{Duration, Instant},
};

/// Polls before a rank starts to yield its core: some tens of microseconds.
const SPINS: u32 = 2000;
const FIRST_PROBE: Duration = Duration::from_millis(500);
const CONFIRMATION: Duration = Duration::from_millis(250);
/// How long the other ranks get to say where they are.
const GRACE: Duration = Duration::from_millis(600);

thread_local! {
    static LONG_WAITS: Cell<u64> = const { Cell::new(0) };
}

/// What ends a wait. The numbers count all such things between the two ranks.
#[derive(Clone, Copy)]
pub enum Awaited {
    Header {
        from: usize,
        sequence: u64,
    },
    Message {
        from: usize,
        sequence: u64,
    },
    Receipt {
        by: usize,
        sequence: u64,
    },
    /// Work by ranks that are known to be in the same call.
    Progress,
}

/// Its kind, the awaited number, and the rank and wait that it began in.
type Notice = [u64; 4];

const STOP: u64 = 0;
const TOKEN: u64 = 1;
const MESSAGE: u64 = 2;
const RECEIPT: u64 = 3;

impl Context {
    #[inline]
    pub fn wait<R>(&self, call: &Call, awaited: Awaited, mut poll: impl FnMut() -> Option<R>) -> R {
        for _ in 0..if self.is_crowded { 1 } else { SPINS } {
            if let Some(result) = poll() {
                return result;
            }
            hint::spin_loop();
        }
        let mut result = None;
        self.wait_long(call, awaited, &mut || {
            result = poll();
            result.is_some()
        });
        result.expect("the wait ended with a result")
    }

    #[inline]
    pub fn wait_until(&self, call: &Call, mut is_done: impl FnMut() -> bool) {
        self.wait(call, Awaited::Progress, || is_done().then_some(()));
    }

    #[cold]
    fn wait_long(&self, call: &Call, awaited: Awaited, is_done: &mut dyn FnMut() -> bool) {
        let start = Instant::now();
        let ours = [self.me as u64, LONG_WAITS.replace(LONG_WAITS.get() + 1)];
        let (mut next_probe, mut is_suspect) = (FIRST_PROBE, false);
        for round in 1u64.. {
            thread::yield_now();
            if is_done() {
                return;
            }
            // Calling MPI can cost another yield, so most rounds only look.
            if round % 8 != 0 {
                continue;
            }
            let waited = start.elapsed();
            // This also moves the user's own pending messages along.
            match Self::find_map(|context| context.next_open_probe(call)) {
                Some(origin) if origin == ours && !is_suspect => {
                    (is_suspect, next_probe) = (true, waited + CONFIRMATION);
                }
                Some(origin) if origin == ours => {
                    if is_done() {
                        return;
                    }
                    let reason = "deadlock: ranks wait for each other in a circle";
                    self.stop(&format!("{reason}; this one is in {call}"), None);
                }
                // One probe per cycle is enough, and a scrambled order keeps the others' paths short.
                Some(origin) if digest(&origin[0]) > digest(&ours[0]) => {
                    self.probe(awaited, origin)
                }
                // Ours may have been dropped before the cycle closed.
                Some(_) => next_probe = next_probe.min(waited + CONFIRMATION),
                None => {}
            }
            if let Some(limit) = self.settings.time_limit.filter(|limit| waited > *limit) {
                self.stop(
                    &format!("has waited longer than PROCMESH_TIMEOUT, {limit:?}, in {call}"),
                    None,
                );
            }
            if waited > next_probe {
                next_probe = waited * 2;
                self.probe(awaited, ours);
            }
        }
    }

    fn probe(&self, awaited: Awaited, [origin, origin_wait]: [u64; 2]) {
        let (to, kind, sequence) = match awaited {
            Awaited::Header { from, sequence } => (from, TOKEN, sequence),
            Awaited::Message { from, sequence } => (from, MESSAGE, sequence),
            Awaited::Receipt { by, sequence } => (by, RECEIPT, sequence),
            Awaited::Progress => return,
        };
        self.notify(to, [kind, sequence, origin, origin_wait]);
    }

    /// The origin of the next probe, if its sender still waits for us.
    fn next_open_probe(&self, call: &Call) -> Option<[u64; 2]> {
        let (sender, notice) = self.network.try_receive(None, Tag::Notice)?;
        let [kind, sequence, origin @ ..]: Notice = pod_read_unaligned(&notice);
        let peer = self.peer(sender);
        let done = match kind {
            TOKEN => &peer.tokens_sent,
            MESSAGE => &peer.messages_sent,
            RECEIPT => &peer.messages_taken,
            _ => self.stop(&format!("is waiting in {call}"), None),
        };
        (done.get() < sequence).then_some(origin)
    }

    fn notify(&self, to: usize, notice: Notice) {
        // Asking frees the buffers of those that have gone.
        self.notices.is_sent();
        self.notices.send(&self.network, to, Tag::Notice, bytes_of(&notice));
    }

    pub(super) fn stop_at_odds(&self, call: &Call, other: usize) -> ! {
        self.stop(
            &format!("ranks disagree: world rank {other} is in another call than this one, {call}"),
            Some(other),
        )
    }

    /// Prints why, has every waiting rank say which call it is in, and ends the job.
    pub(super) fn stop(&self, reason: &str, culprit: Option<usize>) -> ! {
        environment::report(reason);
        let (members, rank) = (&self.network.members, self.network.comm.rank);
        let steps = (0..).map(|power| 1 << power).take_while(|&step| step < members.len());
        for to in steps.map(|step| members[(rank + step) % members.len()]).chain(culprit) {
            self.notify(to, [STOP; 4]);
        }
        let start = Instant::now();
        while start.elapsed() < GRACE {
            self.network.try_receive(None, Tag::Notice);
            thread::sleep(Duration::from_millis(1));
        }
        environment::end_job(Duration::ZERO)
    }

    /// Receives the probes that are still on their way, which MPI requires before it ends.
    /// Collective.
    pub(super) fn drain_notices(&self, call: &Call) {
        let discard = || while self.network.try_receive(None, Tag::Notice).is_some() {};
        self.wait_until(call, || {
            discard();
            self.notices.is_sent()
        });
        let mut all_have_sent = self.network.start_barrier();
        self.wait_until(call, || {
            discard();
            all_have_sent()
        });
    }
}
