//! The node's queues under weak memory order, which x86 would hide.
//!
//! Loom runs each model in every order that the memory model allows. The queues are the crate's
//! own source files, built here on the [`atomic`] module of this test.

mod atomic;
mod models;
mod node;
mod weakening;

#[path = "../../src/sys/shm/chunks.rs"]
mod chunks;
#[path = "../../src/sys/shm/headers.rs"]
mod headers;
#[path = "../../src/sys/shm/ring.rs"]
mod ring;
