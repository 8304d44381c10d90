//! Tests on real ranks. Each starts this binary again under the MPI launcher.

mod arrays;
mod collectives;
mod communicators;
mod costs;
mod counters;
mod coupling;
mod delegation;
mod disagreement;
mod failures;
mod file_access;
mod files;
mod folds;
mod halos;
mod hosts;
mod large;
mod launching;
mod limits;
mod meshes;
mod messages;
mod migration;
mod nodes;
mod overflow;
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
