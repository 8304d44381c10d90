//! All of the crate's `unsafe`, behind safe faces. Each part imports only from those below it.

#![allow(unsafe_code)]

pub mod mpi;

pub mod shm;

pub mod memory;

pub mod file_system;
pub mod process;
