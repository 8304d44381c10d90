//! A progress bar that also shows under a launcher.

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use std::time::{Duration, Instant};

const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// A live bar on a terminal. A launcher gives its ranks a pipe, which may end in a log, so there
/// the bar is printed as a plain line after each tenth of the run, or sooner if that takes long.
pub struct Progress {
    /// `None` on the ranks that stay silent.
    bar: Option<ProgressBar>,
    steps: u64,
    prints_lines: bool,
    last_line: Instant,
}

impl Progress {
    /// `noun` says what is counted.
    pub fn new(noun: &'static str, steps: u64, is_shown: bool) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {prefix} {pos}/{len}, {eta} left");
        let bar = ProgressBar::new(steps)
            .with_style(style.expect("the template is valid"))
            .with_prefix(noun);
        let prints_lines = bar.is_hidden();
        Self { bar: is_shown.then_some(bar), steps, prints_lines, last_line: Instant::now() }
    }

    /// Counts one step.
    pub fn advance(&mut self) {
        let Some(bar) = &self.bar else { return };
        bar.inc(1);
        let (done, steps) = (bar.position(), self.steps);
        let ends_a_tenth = 10 * done / steps > 10 * (done - 1) / steps;
        if self.prints_lines && (ends_a_tenth || self.last_line.elapsed() > LONGEST_SILENCE) {
            let filled = "#".repeat((30 * done / steps) as usize);
            let left = HumanDuration(bar.eta());
            // One write, so that the launcher cannot put other output in the middle of it.
            let line = format!("[{filled:-<30}] {} {done}/{steps}, {left:#} left\n", bar.prefix());
            eprint!("{line}");
            self.last_line = Instant::now();
        }
    }

    /// Prints a line on standard output without tearing the bar.
    pub fn say(&self, line: &str) {
        if let Some(bar) = &self.bar {
            bar.suspend(|| println!("{line}"));
        }
    }
}
