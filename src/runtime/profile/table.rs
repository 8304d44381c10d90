//! All ranks' totals as one table.

use super::recorder::{MOST_ROWS, OTHER_PLACES, Record};
use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

/// The totals of all ranks, by operation and place.
#[derive(Default)]
pub struct Table {
    rows: BTreeMap<(String, String), Totals>,
    is_timeline_cut_short: bool,
}

#[derive(Default)]
struct Totals {
    calls: u64,
    bytes: u64,
    time: Duration,
    /// Each rank that made the call, with its waiting.
    waiting: BTreeMap<usize, Duration>,
    /// For each rank, the longest that any one other waited for it.
    waited_for: BTreeMap<usize, Duration>,
}

impl Totals {
    /// A rank that only passed a delay on has waited as long itself, so its own waiting is taken off.
    fn latest_rank(&self) -> Option<usize> {
        let own_waiting = |rank| self.waiting.get(&rank).copied().unwrap_or_default();
        let delays = (self.waited_for.iter())
            .filter_map(|(&rank, time)| Some((time.checked_sub(own_waiting(rank))?, rank)));
        delays.max().map(|(_, rank)| rank)
    }
}

impl Table {
    pub fn add(&mut self, rank: usize, record: Record) {
        self.is_timeline_cut_short |= record.is_cut_short;
        for row in record.rows {
            let mut key = (row.operation, row.place);
            if self.rows.len() >= MOST_ROWS && !self.rows.contains_key(&key) {
                key.1 = OTHER_PLACES.into();
            }
            let totals = self.rows.entry(key).or_default();
            totals.calls += row.calls;
            totals.bytes += row.bytes;
            totals.time += row.time;
            *totals.waiting.entry(rank).or_default() += row.waiting;
            for (late_rank, time) in row.waiting_for {
                let longest = totals.waited_for.entry(late_rank).or_default();
                *longest = time.max(*longest);
            }
        }
    }

    /// The row that took the most time comes first.
    pub fn lay_out(&self, ranks: usize, run_time: Duration) -> String {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|(_, totals)| Reverse(totals.time));
        let heading =
            ["operation", "on", "ranks", "calls", "bytes", "waiting", "moving", "late most"];
        let mut lines = vec![heading.map(String::from)];
        for ((operation, place), totals) in rows {
            let (callers, waiting) =
                (totals.waiting.len(), totals.waiting.values().sum::<Duration>());
            let mean = |total: u64| total as f64 / callers as f64;
            let mean_time = |total: Duration| format!("{:.1?}", total / callers as u32);
            lines.push([
                operation.clone(),
                place.clone(),
                callers.to_string(),
                mean(totals.calls).round().to_string(),
                in_units(mean(totals.bytes)),
                mean_time(waiting),
                mean_time(totals.time.saturating_sub(waiting)),
                totals.latest_rank().map_or("-".into(), |rank| format!("rank {rank}")),
            ]);
        }

        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let widths: [usize; 8] = std::array::from_fn(|column| width(column).unwrap_or(0));
        let mut text = format!(
            "procmesh profile: {ranks} rank{} for {run_time:.1?}. \
             Each figure is for one rank, as a mean over those that made the call.\n",
            if ranks == 1 { "" } else { "s" }
        );
        for line in &lines {
            let cells = line.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
                if column < 2 { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
            });
            text += &(cells.collect::<Vec<_>>().join("  ") + "\n");
        }
        if self.is_timeline_cut_short {
            text += "The timeline has only the first calls of this run; the table has all.\n";
        }
        text
    }
}

fn in_units(bytes: f64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|&(size, _)| bytes >= size) {
        Some((size, unit)) => format!("{:.1} {unit}", bytes / size),
        None => format!("{bytes:.0} B"),
    }
}
