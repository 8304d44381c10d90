//! The examples, launched as a user would.

mod multigrid;
mod pic_and_mlp;
#[path = "../common/python.rs"]
mod python;
mod short;
mod solvers;

use std::{env, path::PathBuf};

/// Cargo puts the examples in the profile's folder, and this test somewhere below that.
fn example(name: &str) -> PathBuf {
    let test = env::current_exe().expect("the test binary has a path");
    let mut places = test.ancestors().map(|folder| folder.join("examples").join(name));
    let built = places.find(|path| path.is_file());
    built.unwrap_or_else(|| panic!("{name} is not built; run `cargo build --examples`"))
}
