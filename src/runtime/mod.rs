//! What stands behind every call: peers, agreement, waiting, and the end of a job.

mod call;
mod context;
mod explain;
mod launcher;
mod lifecycle;
mod partners;
mod settings;
mod team;
mod waiting;
mod windows;

pub(crate) use call::{Call, Element, call};
pub(crate) use context::{Context, Peer, increment};
pub(crate) use launcher::check_launcher;
pub(crate) use partners::PartnerCheck;
pub(crate) use team::{Agreement, Team};
pub(crate) use waiting::Awaited;
