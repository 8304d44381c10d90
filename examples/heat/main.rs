//! Diffusion in two or three dimensions, with the halo exchange overlapped, checkpoints and a
//! picture. The field is the same, bit for bit, on any number of ranks.
//!
//! ```text
//! mpiexec -n 4 heat --shape 96,128,128 --steps 500 --checkpoint u.npy --every 100
//! mpiexec -n 7 heat --start u.npy --after 500 --steps 500 --png u.png
//! ```

mod picture;
mod progress;
mod start;
mod stencil;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use procmesh::{
    Comm, DistArray, Layout, NpyInfo, ProcessMesh, default_names,
    ndarray::{Dimension, IntoDimension},
};
use progress::Progress;
use std::{mem, num::NonZeroU64, path::Path, process::ExitCode, time::Instant};

/// Diffuses heat on a 2-D or 3-D grid, with explicit steps.
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Options {
    /// Cells along each of 2 or 3 axes, for a field that starts as a hot ball
    #[arg(long, value_delimiter = ',', default_value = "192,256")]
    shape: Vec<usize>,
    /// Start from this .npy file of floats or integers, such as a checkpoint
    #[arg(long, value_name = "FILE", conflicts_with = "shape")]
    start: Option<String>,
    /// Steps that the start field has behind it, so that a restart counts on from there
    #[arg(long, value_name = "STEPS", default_value_t = 0, requires = "start")]
    after: u32,
    /// Steps to take
    #[arg(long, default_value_t = 500)]
    steps: u32,
    /// Diffusivity * time step / spacing^2; at most 1/4 in 2-D and 1/6 in 3-D
    #[arg(long, default_value_t = 0.15)]
    rate: f64,
    /// Wrap around at the edges, rather than hold the outside at zero
    #[arg(long)]
    periodic: bool,
    /// Write the field to this .npy file at the end; {step} in its name becomes the step
    #[arg(long, value_name = "FILE", value_parser = output_path)]
    checkpoint: Option<String>,
    /// Also write the checkpoint every so many steps
    #[arg(long, value_name = "STEPS", requires = "checkpoint")]
    every: Option<NonZeroU64>,
    /// Draw the result, or the middle plane of its first axis, in this PNG file
    #[arg(long, value_name = "FILE", value_parser = output_path)]
    png: Option<String>,
}

/// Refuses a mistyped path before the run rather than after it.
fn output_path(text: &str) -> Result<String> {
    let path = Path::new(".").join(text);
    ensure!(!path.is_dir(), "it is a folder; name a file");
    ensure!(path.parent().is_some_and(Path::is_dir), "its folder does not exist");
    Ok(text.into())
}

fn main() -> ExitCode {
    let options = Options::parse();
    procmesh::run(|world| {
        let shape = match &options.start {
            Some(path) => NpyInfo::read(world, path)?.shape().to_vec(),
            None => options.shape.clone(),
        };
        ensure!(!shape.contains(&0), "the field's shape {shape:?} has no cells");
        match shape[..] {
            [ny, nx] => simulate(world, [ny, nx], &options),
            [nz, ny, nx] => simulate(world, [nz, ny, nx], &options),
            _ => bail!("the field must have 2 or 3 axes, but its shape is {shape:?}"),
        }
    })
}

/// Compiled once for `Ix2` and once for `Ix3`.
fn simulate<D: Dimension, const N: usize>(
    world: &Comm,
    shape: [usize; N],
    options: &Options,
) -> Result<()>
where
    [usize; N]: IntoDimension<Dim = D>,
{
    let &Options { rate, steps, .. } = options;
    ensure!(
        rate > 0.0 && rate <= 0.5 / N as f64,
        "--rate {rate} is not stable in {N}-D; keep it above 0 and at most 1/{}",
        2 * N
    );
    let mesh = ProcessMesh::for_array(world, shape, default_names(N))?;
    let layout = Layout::new(&mesh, shape, mesh.dim_names())?
        .with_halo(1)
        .faces_only()
        .with_periodic([options.periodic; N]);
    let mut u = match &options.start {
        Some(path) => start::from_file(&layout, path)?,
        None => start::hot_ball(&layout)?,
    };
    let mut next = DistArray::zeros(&layout)?;

    let mut progress = Progress::new("step", steps.into(), world.rank() == 0);
    let save = |u: &DistArray<f64, D>, step: u64, progress: &Progress| -> Result<()> {
        if let Some(pattern) = &options.checkpoint {
            let path = pattern.replace("{step}", &step.to_string());
            u.write_npy(&path)?;
            progress.say(&format!("wrote step {step} to {path}"));
        }
        Ok(())
    };

    let (first, last) = (u64::from(options.after), u64::from(options.after) + u64::from(steps));
    world.barrier()?;
    let clock = Instant::now();
    for step in first + 1..=last {
        stencil::step::<D, N>(&mut u, &mut next, rate)?;
        mem::swap(&mut u, &mut next);
        progress.advance();
        if step < last && options.every.is_some_and(|every| step % every == 0) {
            save(&u, step, &progress)?;
        }
    }
    world.barrier()?;
    let seconds = clock.elapsed().as_secs_f64();

    save(&u, last, &progress)?;
    if let Some(path) = &options.png {
        picture::draw(&u, path)?;
        progress.say(&format!("drew step {last} in {path}"));
    }
    progress.say(&format!("{shape:?} cells on a mesh of {:?}, heat {:e}", mesh.shape(), u.sum()?));
    progress.say(&format!("wall time {seconds:.3} s for {steps} steps"));
    Ok(())
}
