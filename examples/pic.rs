//! The two-stream instability, by the particle-in-cell method. Two cold beams of electrons pass
//! through each other on a periodic line, and a small ripple grows until it traps them.
//!
//! `pic [picture.png]` also draws the phase space. Time is in units of the inverse plasma frequency.

use anyhow::{Result, ensure};
use procmesh::bytemuck::{Pod, Zeroable};
use procmesh::ndarray::{Array2, Ix1};
use procmesh::{DistArray, Layout, ProcessMesh, Sum};
use std::f64::consts::{SQRT_2, TAU};

const CELLS: usize = 64;
const PER_CELL: usize = 64;
const DX: f64 = TAU / CELLS as f64;
const DT: f64 = 0.2;
const STEPS: usize = 215;
/// Between these steps the ripple's other modes no longer count, and it is still small.
const LINEAR_STEPS: [usize; 2] = [70, 120];

#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "procmesh::bytemuck")]
#[repr(C)]
struct Electron {
    /// In cells.
    x: f64,
    v: f64,
}

impl Electron {
    /// The grid points on either side, each with its share of the electron.
    fn weights(&self) -> [([isize; 1], f64); 2] {
        let (left, past) = (self.x as isize, self.x.fract());
        [([left], 1.0 - past), ([left + 1], past)]
    }
}

fn main() -> std::process::ExitCode {
    procmesh::run(|world| {
        let mesh = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
        let grid = Layout::new(&mesh, CELLS, ["x"])?.with_halo(1);
        let (mut density, mut field) = (DistArray::zeros(&grid)?, DistArray::zeros(&grid)?);
        // Any rank may make any electron, since `migrate` takes it to its cell.
        let numbers = (world.rank()..CELLS * PER_CELL).step_by(world.size());
        let mut electrons: Vec<Electron> = numbers.map(new_electron).collect();

        let (mut amplitudes, mut charge_error) = (Vec::new(), 0.0_f64);
        for _ in 0..STEPS {
            grid.migrate(&mut electrons, |electron| [electron.x as isize])?;
            deposit(&electrons, &mut density)?;
            charge_error = charge_error.max((density.sum()? / CELLS as f64 - 1.0).abs());
            solve(&density, &mut field)?;
            amplitudes.push(field.norm()?);
            push(&mut electrons, &field);
        }

        let [early, late] = LINEAR_STEPS;
        let rate = (amplitudes[late] / amplitudes[early]).ln() / ((late - early) as f64 * DT);
        let theory = SQRT_2 / 4.0;
        if let Some(all) = world.gather_uneven(&electrons, 0)? {
            println!("electrons: {}", all.iter().map(Vec::len).sum::<usize>());
            println!("charge error: {charge_error:.1e}");
            println!("growth rate: {rate:.4} (linear theory: {theory:.4})");
            if let Some(path) = std::env::args().nth(1) {
                draw(&all.concat(), &path)?;
            }
        }
        ensure!(charge_error < 1e-12, "charge is not conserved");
        ensure!((rate / theory - 1.0).abs() < 0.02, "the growth rate is not that of the theory");
        Ok(())
    })
}

/// Evenly spaced but for the ripple, in two beams. At this speed the longest wave grows fastest.
fn new_electron(number: usize) -> Electron {
    let (x, speed) = ((number as f64 + 0.5) / PER_CELL as f64, (3.0_f64 / 8.0).sqrt());
    Electron { x: x - 1e-4 * (x * DX).sin(), v: [speed, -speed][number % 2] }
}

/// What falls on a ghost is added to the neighbour's grid point.
fn deposit(electrons: &[Electron], density: &mut DistArray<f64, Ix1>) -> procmesh::Result<()> {
    density.padded_mut().fill(0.0);
    for (point, weight) in electrons.iter().flat_map(Electron::weights) {
        *density.get_mut(point).expect("a cell or a ghost") += weight / PER_CELL as f64;
    }
    density.accumulate_halo(Sum)
}

/// Gauss's law: the field is the integral of the charge, with fixed ions of density 1.
fn solve(density: &DistArray<f64, Ix1>, field: &mut DistArray<f64, Ix1>) -> procmesh::Result<()> {
    let charges = density.local().mapv(|electrons| (1.0 - electrons) * DX);
    let line = field.layout().mesh().comm()?;
    let mut to_the_left = line.exclusive_scan(charges.sum(), Sum)?.unwrap_or(0.0);
    for (field, charge) in field.local_mut().iter_mut().zip(charges) {
        *field = to_the_left + charge / 2.0;
        to_the_left += charge;
    }
    let mean = field.sum()? / CELLS as f64;
    field.local_mut().mapv_inplace(|field| field - mean);
    field.exchange_halo()
}

fn push(electrons: &mut [Electron], field: &DistArray<f64, Ix1>) {
    let length = CELLS as f64;
    for electron in electrons {
        for (point, weight) in electron.weights() {
            electron.v -= DT * weight * field.get(point).expect("a cell or a ghost");
        }
        electron.x = (electron.x + DT * electron.v / DX + length) % length;
    }
}

/// A dark dot for each electron, with position across and velocity upwards.
fn draw(electrons: &[Electron], path: &str) -> Result<()> {
    let (height, width, fastest) = (320, 512, 2.0);
    let mut pixels = Array2::from_elem((height, width), u8::MAX);
    for Electron { x, v } in electrons.iter().filter(|electron| electron.v.abs() < fastest) {
        let row = (0.5 - 0.5 * v / fastest) * height as f64;
        pixels[[row as usize, (x / CELLS as f64 * width as f64) as usize]] /= 8;
    }
    let encoder = png::Encoder::new(std::fs::File::create(path)?, width as u32, height as u32);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.as_slice().expect("a row-major array"))?;
    Ok(writer.finish()?)
}
