//! Holding a panic's message back for a moment, so that ranks which panic alike print it once.

use crate::sys::{mpi::environment, process::write_error};
use std::{
    any::Any,
    backtrace::{Backtrace, BacktraceStatus},
    fmt::Display,
    mem,
    panic::{self, AssertUnwindSafe, PanicHookInfo},
    sync::{Mutex, MutexGuard, PoisonError},
    thread::{self, ThreadId},
    time::Duration,
};

/// A panic that has not ended the job by then was caught, or its unwinding is stuck.
const HELD_FOR: Duration = Duration::from_secs(1);

/// How the text of a backtrace begins.
pub(super) const BACKTRACE: &str = "backtrace:";

static UNREPORTED: Mutex<Vec<(ThreadId, String)>> = Mutex::new(Vec::new());

fn unreported() -> MutexGuard<'static, Vec<(ThreadId, String)>> {
    UNREPORTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` with our hook in place of the program's.
pub fn holding_back<R>(work: impl FnOnce() -> R) -> R {
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(hold_back));
    let result = work();
    panic::set_hook(earlier);
    print_unreported();
    result
}

fn hold_back(info: &PanicHookInfo) {
    let place = info.location().map_or_default(|place| format!(" at {place}"));
    let text = format!("panicked{place}: {}", message(info.payload()));
    let this_thread = thread::current().id();
    let is_second = unreported().iter().any(|(thread, _)| *thread == this_thread);
    unreported().extend([text].into_iter().chain(backtrace()).map(|text| (this_thread, text)));

    // The process may abort as soon as we return. Only the `Debug` text tells of that so far.
    let may_abort =
        is_second || cfg!(panic = "abort") || format!("{info:?}").contains("can_unwind: false");
    let print_later = || {
        thread::sleep(HELD_FOR);
        print_unreported();
    };
    if may_abort || thread::Builder::new().spawn(print_later).is_err() {
        print_unreported();
    }
}

/// The frames between the panic and `run`, if `RUST_BACKTRACE` asks for them.
fn backtrace() -> Option<String> {
    let trace = Some(Backtrace::capture()).filter(|t| t.status() == BacktraceStatus::Captured)?;
    let text = trace.to_string();
    let own = text.split_once("rust_begin_unwind").map_or(&text[..], |(_, after)| after);
    let frames = own.lines().skip(1).skip_while(|line| line.trim_start().starts_with("at "));
    let frames: Vec<&str> =
        frames.take_while(|line| !line.contains("run_with_threading")).collect();
    Some(format!("{BACKTRACE}\n{}", frames.join("\n")))
}

pub(super) fn print_unreported() {
    take_unreported().iter().for_each(|text| write_error(&format!("{text}\n")));
}

pub(super) fn take_unreported() -> Vec<String> {
    mem::take(&mut *unreported()).into_iter().map(|(_, text)| text).collect()
}

/// The report of a panic that has been caught: with its place, if we still hold that.
pub fn describe(payload: &(dyn Any + Send)) -> String {
    let (mut held, message) = (unreported(), message(payload));
    match held.iter().rposition(|(_, text)| text.starts_with("panicked") && text.ends_with(message))
    {
        Some(index) => held.remove(index).1,
        None => format!("panicked: {message}"),
    }
}

/// For a user's closure that other ranks wait on. If the caller could catch its panic, its next call
/// would meet theirs. `place` says where the closure runs.
#[inline(always)]
pub fn end_job_on_panic<R>(place: &dyn Display, work: impl FnOnce() -> R) -> R {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        environment::abort(&format!("in {place}, a closure {}", describe(&*payload)))
    })
}

pub fn message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}
