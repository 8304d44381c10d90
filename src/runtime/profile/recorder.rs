//! What one rank has done, in bounded memory.

use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// Past this many rows, further communicators share one for each operation.
pub const MOST_ROWS: usize = 256;
pub const OTHER_PLACES: &str = "others";
/// A row remembers the peers that it has waited longest for.
const MOST_PEERS: usize = 16;

/// The totals of one operation on one communicator or mesh.
#[derive(Default, Serialize, Deserialize)]
pub struct Row {
    pub operation: String,
    pub place: String,
    pub calls: u64,
    pub bytes: u64,
    pub time: Duration,
    pub waiting: Duration,
    /// The waiting, by the world rank that it was for.
    pub waiting_for: BTreeMap<usize, Duration>,
}

/// A stretch of one call: its row, its start, its length and its waiting in nanoseconds, and the
/// rank that it waited for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Event(pub usize, pub u64, pub u64, pub u64, pub Option<usize>);

/// What a rank hands in at the end.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub rows: Vec<Row>,
    pub events: Vec<Event>,
    /// Whether the later events did not fit.
    pub is_cut_short: bool,
}

pub struct Recorder {
    pub record: Record,
    pub start: Instant,
    most_events: usize,
    /// Each row's index, by operation and place.
    indices: BTreeMap<&'static str, BTreeMap<String, usize>>,
    current: Option<Stretch>,
}

/// The part of a call that is under way.
struct Stretch {
    row: usize,
    start: Instant,
    waiting: Duration,
    late_rank: Option<usize>,
    has_met_receiver: bool,
}

impl Recorder {
    pub fn new(most_events: usize) -> Self {
        let (record, indices) = Default::default();
        Self { record, start: Instant::now(), most_events, indices, current: None }
    }

    /// Begins a call, unless one is under way.
    pub fn begin(&mut self, operation: &'static str, place: &str, bytes: usize) -> bool {
        if self.current.is_some() {
            return false;
        }
        let row = self.row_of(operation, place);
        self.record.rows[row].calls += 1;
        self.resume(row);
        self.add_bytes(bytes);
        true
    }

    fn row_of(&mut self, operation: &'static str, place: &str) -> usize {
        let (rows, indices) = (&mut self.record.rows, self.indices.entry(operation).or_default());
        let has_room = rows.len() < MOST_ROWS || indices.contains_key(place);
        let place = if has_room { place } else { OTHER_PLACES };
        if let Some(&index) = indices.get(place) {
            return index;
        }
        indices.insert(place.into(), rows.len());
        rows.push(Row { operation: operation.into(), place: place.into(), ..Row::default() });
        rows.len() - 1
    }

    pub fn resume(&mut self, row: usize) {
        let (start, waiting) = (Instant::now(), Duration::ZERO);
        self.current =
            Some(Stretch { row, start, waiting, late_rank: None, has_met_receiver: false });
    }

    /// Ends the stretch that is under way, and gives its row.
    pub fn pause(&mut self) -> Option<usize> {
        let Stretch { row: index, start, waiting, late_rank, .. } = self.current.take()?;
        let (row, time) = (&mut self.record.rows[index], start.elapsed());
        row.time += time;
        row.waiting += waiting;
        if let Some(rank) = late_rank {
            *row.waiting_for.entry(rank).or_default() += waiting;
            if row.waiting_for.len() > MOST_PEERS {
                let least = row.waiting_for.iter().min_by_key(|(_, time)| **time);
                row.waiting_for.remove(&least.map_or(rank, |(&rank, _)| rank));
            }
        }
        if self.record.events.len() < self.most_events {
            let [start, time, waiting] =
                [start - self.start, time, waiting].map(|time| time.as_nanos() as u64);
            self.record.events.push(Event(index, start, time, waiting, late_rank));
        } else {
            self.record.is_cut_short = self.most_events > 0;
        }
        Some(index)
    }

    pub fn add_bytes(&mut self, bytes: usize) {
        if let Some(stretch) = &self.current {
            self.record.rows[stretch.row].bytes += bytes as u64;
        }
    }

    /// All of a call's waiting goes to the last peer that added more than a little to it: the call
    /// could not have ended before that one came.
    pub fn wait(&mut self, peer: Option<usize>, time: Duration) {
        let Some(stretch) = &mut self.current else { return };
        if time > stretch.waiting / 16 {
            stretch.late_rank = peer;
        }
        stretch.waiting += time;
    }

    /// Once the receiver has taken the first chunk, the others only take their time to move.
    pub fn wait_for_receiver(&mut self, peer: usize, time: Duration) {
        if let Some(stretch) = self.current.as_mut().filter(|stretch| !stretch.has_met_receiver) {
            stretch.has_met_receiver = true;
            self.wait(Some(peer), time);
        }
    }

    pub fn blame(&mut self, rank: usize) {
        if let Some(stretch) = self.current.as_mut().filter(|stretch| !stretch.waiting.is_zero()) {
            stretch.late_rank = Some(rank);
        }
    }
}
