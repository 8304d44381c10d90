//! Starting to record, and bringing all ranks' records to the first at the end.

use super::{
    IS_ON, RECORDER,
    recorder::{Record, Recorder},
    table::Table,
    timeline::Timeline,
};
use crate::{
    encoding::{decode, encode},
    error::{Error, Result},
    runtime::{Call, Context, Tag, settings::trace_path},
    sys::{
        mpi::{Mode, Requests},
        process::write_error,
    },
};
use std::{fs::File, io, path::PathBuf, ptr};

/// A viewer cannot open much more than this, so large jobs keep fewer events a rank.
const MOST_EVENTS_OF_RANK: usize = 100_000;
const MOST_EVENTS_OF_JOB: usize = 4_000_000;

impl Context {
    /// Where this rank writes a timeline, if it does. A part of the job that has a context of its own
    /// gets a file of its own.
    fn timeline_path(&self) -> Option<PathBuf> {
        let path = trace_path().filter(|_| self.me() == self.peers.members()[0])?;
        let mut name = path.into_os_string();
        if self.me() > 0 {
            name.push(format!(".{}", self.me()));
        }
        Some(name.into())
    }

    /// So that a bad path shows at the start, and not after hours.
    pub(in crate::runtime) fn check_timeline_path(&self) -> Result<()> {
        let Some(path) = self.timeline_path() else { return Ok(()) };
        File::create(&path).map(drop).map_err(|cause| unwritable(path, cause))
    }

    /// The ranks have just agreed, so their timelines begin at about the same moment.
    pub(in crate::runtime) fn start_profile(&self) {
        if self.settings.profiles && !IS_ON.replace(true) {
            let share = MOST_EVENTS_OF_RANK.min(MOST_EVENTS_OF_JOB / self.peers.members().len());
            let recorder = Recorder::new(if self.settings.traces { share } else { 0 });
            RECORDER.with(|slot| slot.replace(Some(recorder)));
        }
    }

    /// Collective, once all ranks have ended. A rank with several contexts reports in the largest.
    pub(in crate::runtime) fn report_profile(&'static self, call: &Call) {
        if !self.settings.profiles {
            return;
        }
        let is_largest = Self::largest().is_some_and(|largest| ptr::eq(largest, self));
        let recorder = is_largest.then(|| RECORDER.with(|slot| slot.take())).flatten();
        let run_time = recorder.as_ref().map(|recorder| recorder.start.elapsed());
        let own = recorder.map_or_default(|recorder| recorder.record);
        let members = self.peers.members();
        if self.me() != members[0] {
            let (bytes, mut sent) = (encode(&own).expect("plain values"), Requests::default());
            sent.push(self.network.start(Mode::Send, self.peer(members[0]), Tag::Details, &bytes));
            return self.wait_until(call, || sent.are_done());
        }

        // One rank's record at a time is in memory.
        let others = members[1..].iter().map(|&rank| (rank, self.receive_record(call, rank)));
        let path = self.timeline_path().filter(|_| run_time.is_some());
        let mut timeline = path.as_deref().map(Timeline::create);
        let mut table = Table::default();
        for (rank, record) in [(self.me(), own)].into_iter().chain(others) {
            timeline = timeline.map(|timeline| timeline?.add(rank, &record));
            table.add(rank, record);
        }
        if let Some(run_time) = run_time {
            write_error(&table.lay_out(members.len(), run_time));
        }
        if let Some((path, Err(cause))) = path.zip(timeline.map(|timeline| timeline?.finish())) {
            write_error(&format!("procmesh: {}\n", unwritable(path, cause)));
        }
    }

    fn receive_record(&'static self, call: &Call, rank: usize) -> Record {
        let mut arrived = None;
        self.wait_until(call, || {
            arrived = self.network.try_receive(Some(self.peer(rank)), Tag::Details);
            arrived.is_some()
        });
        arrived.and_then(|(_, bytes)| decode(&bytes).ok()).expect("a record")
    }
}

fn unwritable(path: PathBuf, cause: io::Error) -> Error {
    Error::Io { action: "write PROCMESH_TRACE's timeline to", path, cause }
}
