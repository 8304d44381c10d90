//! The queues between the ranks of a node.

mod queues;
pub(super) mod ring;

pub use queues::{Header, Queues};
