//! What stands behind every call: peers, agreement, messages, waiting, and the end of a job.
//! `docs/architecture.md` says how they fit together.

mod agreement;
mod call;
mod closures;
mod communicators;
mod context;
mod deadlock;
mod explain;
mod headers;
mod launcher;
mod lifecycle;
mod messages;
mod neighbors;
mod network;
mod node;
mod notices;
pub mod panics;
mod peers;
pub mod profile;
mod report;
mod rounds;
mod settings;
mod team;
mod waiting;
mod windows;

pub use agreement::{Attachments, Merge, Outcome};
pub(crate) use call::{Call, ElementType, call, message_call};
pub use closures::overlapped;
pub use communicators::PooledCommunicator;
pub use context::Context;
pub use headers::{Expected, Header};
pub use launcher::check_launcher;
pub use lifecycle::watch_for_exit;
pub use messages::{Arrival, CommId};
pub use neighbors::NeighborCheck;
pub use network::{Network, Tag};
pub use peers::Peer;
pub use profile::Span;
pub use team::Team;
