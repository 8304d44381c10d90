//! The examples, launched as a user would.

mod multigrid;
mod pic_and_mlp;
#[path = "../common/python.rs"]
mod python;
mod short;
mod solvers;

use std::{env, path::PathBuf};

/// Cargo puts the examples beside the `deps` folder that holds this test.
fn example(name: &str) -> PathBuf {
    let test = env::current_exe().expect("the test binary has a path");
    let path = test.ancestors().nth(2).expect("the test is in deps").join("examples").join(name);
    assert!(path.exists(), "{path:?} is missing; run `cargo build --examples`");
    path
}
