//! The node's queues under weak memory order, which x86 would hide.
//!
//! Loom runs each model in every order that the memory model allows. The queues are the crate's
//! own source files, built here on the [`atomic`] module of this test.

mod atomic;
mod models;
mod node;
mod weakening;

#[path = "../../src/sys/shm/chunks.rs"]
#[allow(dead_code, reason = "the models leave out prefetching")]
mod chunks;
#[path = "../../src/sys/shm/headers.rs"]
#[allow(dead_code, reason = "the models leave out prefetching")]
mod headers;
#[path = "../../src/sys/shm/ring.rs"]
mod ring;

/// Hints to the processor, which mean nothing in the memory model.
fn prefetch<T>(_: &T) {}
fn prefetch_for_write<T>(_: &T) {}
