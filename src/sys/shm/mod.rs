//! The queues between the ranks of a node, as plain atomics with no MPI and no `unsafe`.
//!
//! Every shared word has one writer. Data is published by a release store of a sequence number and
//! read after an acquire load of it, and space is given back the same way. `tests/loom` checks these
//! very files under weak memory order, with its own `atomic` in place of the standard one.

mod chunks;
mod headers;
mod ring;

pub use chunks::{ChunkQueues, Entry, Outbox, Sizes};
pub use headers::HeaderSlots;
pub use ring::LINE;

use super::memory::kernel::{prefetch, prefetch_for_write};
use std::sync::atomic;
