//! Known answers and seeded properties of the geometry. None of it needs MPI.

mod grids;
mod plans;
mod scale;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
