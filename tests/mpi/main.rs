//! Tests on real ranks. Each starts this binary again under the MPI launcher.

mod any_sender;
mod arrays;
mod checkpoints;
mod collectives;
mod communicators;
mod costs;
mod counters;
mod coupling;
mod datasets;
mod delegation;
mod disagreement;
mod failures;
mod file_access;
mod files;
mod folds;
mod halos;
#[cfg(feature = "hdf5")]
mod hdf5;
mod hosts;
#[cfg(target_os = "linux")]
mod killed_saves;
mod large;
mod launching;
mod limits;
mod meshes;
mod messages;
mod migration;
mod nodes;
mod objects;
mod open_reductions;
mod overflow;
mod profile;
mod programs;
#[path = "../common/python.rs"]
mod python;
mod random_arrays;
mod random_solvers;
mod recovery;
mod reductions;
mod reports;
mod soak;
mod solvers;
mod soundness;
mod strict;
mod subarrays;
mod support;
