//! Diffusion in two or three dimensions, with the halo exchange overlapped, checkpoints and a
//! picture. The field is the same, bit for bit, on any number of ranks.
//!
//! ```text
//! mpiexec -n 4 heat --shape 96,128,128 --steps 500 --checkpoints run --every 100
//! mpiexec -n 7 heat --steps 1000 --checkpoints run --resume --png u.png
//! ```

mod picture;
mod progress;
mod stencil;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use procmesh::{
    Checkpoint, Checkpoints, Comm, Dataset, DistArray, Layout, ProcessMesh, default_names,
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
    /// Start from this .npy file
    #[arg(long, value_name = "FILE", conflicts_with = "shape")]
    start: Option<String>,
    /// The step to stop at
    #[arg(long, default_value_t = 500)]
    steps: u64,
    /// Diffusivity * time step / spacing^2; at most 1/4 in 2-D and 1/6 in 3-D
    #[arg(long, default_value_t = 0.15)]
    rate: f64,
    /// Wrap around at the edges, rather than hold the outside at zero
    #[arg(long)]
    periodic: bool,
    /// Save the last step in this folder, whose index.xdmf ParaView opens
    #[arg(long, value_name = "FOLDER")]
    checkpoints: Option<String>,
    /// Also save a checkpoint every so many steps
    #[arg(long, value_name = "STEPS", requires = "checkpoints")]
    every: Option<NonZeroU64>,
    /// Go on from the latest checkpoint, if there is one
    #[arg(long, requires = "checkpoints")]
    resume: bool,
    /// Write the result to this .npy file
    #[arg(long, value_name = "FILE", value_parser = output_path)]
    output: Option<String>,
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
        let checkpoints = options
            .checkpoints
            .as_ref()
            .map(|folder| Checkpoints::open(world, folder))
            .transpose()?;
        let latest = match &checkpoints {
            Some(checkpoints) if options.resume => checkpoints.latest()?,
            _ => None,
        };
        let field = match &latest {
            Some(latest) => Some(field_to_resume(latest, &options)?),
            None => options.start.as_ref().map(Dataset::npy),
        };
        let shape = field.as_ref().map_or(Ok(options.shape.clone()), |field| field.shape(world))?;
        let run = Run {
            options: &options,
            checkpoints,
            field,
            first: latest.map_or(0, |latest| latest.step()),
        };
        ensure!(!shape.contains(&0), "the field's shape {shape:?} has no cells");
        match shape[..] {
            [ny, nx] => simulate(world, [ny, nx], run),
            [nz, ny, nx] => simulate(world, [nz, ny, nx], run),
            _ => bail!("the field must have 2 or 3 axes, but its shape is {shape:?}"),
        }
    })
}

struct Run<'a> {
    options: &'a Options,
    checkpoints: Option<Checkpoints>,
    /// The field to start from, and the steps that it has behind it.
    field: Option<Dataset>,
    first: u64,
}

fn field_to_resume(latest: &Checkpoint, options: &Options) -> Result<Dataset> {
    let (rate, periodic): (f64, bool) = (latest.value("rate")?, latest.value("periodic")?);
    ensure!(
        (rate, periodic) == (options.rate, options.periodic),
        "the checkpoint was made with --rate {rate}, and {} --periodic; give the same",
        if periodic { "with" } else { "without" }
    );
    Ok(latest.dataset("u")?)
}

/// One within an ellipse or ellipsoid half as wide as the grid, and zero outside it.
fn hot_ball<D: Dimension>(layout: &Layout<D>) -> procmesh::Result<DistArray<f64, D>> {
    DistArray::from_fn(layout, |index| {
        let index = index.into_dimension();
        let from_centre = |(axis, &len)| (index[axis] as f64 + 0.5) / len as f64 - 0.5;
        let squared: f64 = layout.shape().iter().enumerate().map(from_centre).map(|x| x * x).sum();
        f64::from(squared.sqrt() < 0.25)
    })
}

/// Compiled once for `Ix2` and once for `Ix3`.
fn simulate<D: Dimension, const N: usize>(
    world: &Comm,
    shape: [usize; N],
    Run { options, checkpoints, field, first }: Run,
) -> Result<()>
where
    [usize; N]: IntoDimension<Dim = D>,
{
    let (rate, last) = (options.rate, options.steps.max(first));
    let steps = last - first;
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
    let mut u = match field {
        Some(field) => DistArray::read(&layout, field)?,
        None => hot_ball(&layout)?,
    };
    let mut next = DistArray::zeros(&layout)?;

    let mut progress = Progress::new("step", steps, world.rank() == 0);
    let save = |u: &DistArray<f64, D>, step: u64, progress: &Progress| -> Result<()> {
        if let Some(checkpoints) = &checkpoints {
            checkpoints.save(step, |out| {
                out.array("u", u)?;
                out.value("rate", &rate)?;
                out.value("periodic", &options.periodic)?;
                Ok(())
            })?;
            progress.say(&format!("saved step {step}"));
        }
        Ok(())
    };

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
    if let Some(path) = &options.output {
        u.write_npy(path)?;
    }
    if let Some(path) = &options.png {
        picture::draw(&u, path)?;
        progress.say(&format!("drew step {last} in {path}"));
    }
    progress.say(&format!("{shape:?} cells on a mesh of {:?}, heat {:e}", mesh.shape(), u.sum()?));
    progress.say(&format!("wall time {seconds:.3} s for {steps} steps"));
    Ok(())
}
