//! The NAS Parallel Benchmark MG: four V-cycles of multigrid for Poisson's equation in a periodic
//! cube. The residual's norm is the published one, with the same bits on any number of ranks.
//!
//! ```text
//! mpiexec -n 6 multigrid W
//! ```

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use procmesh::{
    Comm, DistArray, Layout, ProcessMesh,
    ndarray::{Ix3, indices},
};
use std::process::ExitCode;

type Grid = DistArray<f64, Ix3>;

/// The weights of a cell, and of its neighbours across a face, an edge and a corner.
type Stencil = [f64; 4];

const MINUS_LAPLACIAN: Stencil = [8.0 / 3.0, 0.0, -1.0 / 6.0, -1.0 / 12.0];
const SMOOTHER: Stencil = [-3.0 / 8.0, 1.0 / 32.0, -1.0 / 64.0, 0.0];
const RESTRICTION: Stencil = [1.0 / 2.0, 1.0 / 4.0, 1.0 / 8.0, 1.0 / 16.0];
const PROLONGATION: Stencil = [1.0, 1.0 / 2.0, 1.0 / 4.0, 1.0 / 8.0];
const CYCLES: usize = 4;

/// Solves the problem of the NAS Parallel Benchmark MG, and checks the result.
#[derive(Parser)]
struct Options {
    /// The size of the problem
    #[arg(default_value = "S", ignore_case = true)]
    class: Class,
}

#[derive(Clone, Copy, ValueEnum)]
enum Class {
    /// 32 cells along each axis
    S,
    /// 128 cells along each axis
    W,
}

fn main() -> ExitCode {
    let (n, published) = match Options::parse().class {
        Class::S => (32, 0.5307707005734e-4),
        Class::W => (128, 0.6467329375339e-5),
    };
    procmesh::run(|world| {
        let mesh = ProcessMesh::balanced(world, ["z", "y", "x"])?;
        let cube =
            Layout::new(&mesh, [n; 3], ["z", "y", "x"])?.with_halo(1).with_periodic([true; 3]);
        let charges = charges(world, &cube)?;
        let mut u = Grid::zeros(&cube)?;
        let mut residual = Grid::from_local(&cube, charges.local())?;
        for _ in 0..CYCLES {
            u.local_mut().scaled_add(1.0, &v_cycle(&mut residual)?.local());
            residual.local_mut().assign(&charges.local());
            add_stencil(&mut residual, MINUS_LAPLACIAN, &mut u)?;
        }

        let norm = (residual.dot_exact(&residual)? / n.pow(3) as f64).sqrt();
        let error = (norm / published - 1.0).abs();
        if world.rank() == 0 {
            println!("norm {norm:e} differs from the published {published:e} by {error:.1e}");
        }
        ensure!(error <= 1e-8, "the norm is wrong");
        Ok(())
    })
}

/// The correction for a residual, which is used up.
fn v_cycle(residual: &mut Grid) -> Result<Grid> {
    let fine = residual.layout().clone();
    let mut correction = Grid::zeros(&fine)?;
    if fine.shape()[0] > 2 {
        // A coarse cell lives with its fine cell, so neither direction needs more than the halo.
        let fine_index = |(k, j, i)| [k, j, i].map(|at: usize| 2 * at as isize);
        let mut work = Grid::zeros(&fine)?;
        add_stencil(&mut work, RESTRICTION, residual)?;
        let mut coarse = Grid::from_fn(&fine.coarsened([2; 3])?, |index| {
            *work.get(fine_index(index)).expect("the grids line up")
        })?;

        work.local_mut().fill(0.0);
        for (index, &value) in v_cycle(&mut coarse)?.indexed_iter() {
            *work.get_mut(fine_index(index)).expect("the grids line up") = value;
        }
        add_stencil(&mut correction, PROLONGATION, &mut work)?;
        add_stencil(residual, MINUS_LAPLACIAN, &mut correction)?;
    }
    add_stencil(&mut correction, SMOOTHER, residual)?;
    Ok(correction)
}

/// Every cell adds its neighbours in the same order, so the cut into blocks changes no bit.
fn add_stencil(sum: &mut Grid, weights: Stencil, u: &mut Grid) -> Result<()> {
    u.exchange_halo()?;
    let block = sum.layout().patch();
    for (k, j, i) in indices([3; 3]) {
        let offsets = [k, j, i].map(|at| at as isize - 1);
        let weight = weights[offsets.iter().filter(|&&offset| offset != 0).count()];
        if weight != 0.0 {
            block.of(&mut *sum)?.scaled_add(weight, &block.shifted(&*u, offsets)?);
        }
    }
    Ok(())
}

/// The right-hand side: 1 where the ten greatest of some random numbers fall, -1 for the ten least.
fn charges(world: &Comm, cube: &Layout<Ix3>) -> Result<Grid> {
    // The benchmark's coarse cells sit on odd fine cells and ours on even ones. In a periodic cube,
    // moving everything by one cell makes up for that on every level.
    let n = cube.shape()[0];
    let back = |at: usize| (at + n - 1) % n;
    let number_at = |(k, j, i)| random((back(k) * n + back(j)) * n + back(i) + 1);
    let numbers = DistArray::from_fn(cube, number_at)?;

    let ours = extremes(numbers.local().iter().copied().collect());
    let all = extremes(world.all_gather_uneven(&ours)?.concat());
    Ok(Grid::from_fn(cube, |index| match number_at(index) {
        number if number <= all[9] => -1.0,
        number if number >= all[10] => 1.0,
        _ => 0.0,
    })?)
}

/// The ten least and the ten greatest, in order.
fn extremes(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    if numbers.len() > 20 {
        numbers.drain(10..numbers.len() - 10);
    }
    numbers
}

/// The benchmark's generator after some steps, each of which multiplies by 5^13 modulo 2^46.
fn random(steps: usize) -> u64 {
    314_159_265u64.wrapping_mul(5u64.pow(13).wrapping_pow(steps as u32)) % (1 << 46)
}
