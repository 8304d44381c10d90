//! The `heat`, `fft3d` and `summa` examples, launched as a user would.

use crate::{example, python::PYTHON};
use procmesh::testing::{Job, Outcome};
use std::{
    fs::{self, File},
    io::BufReader,
    path::PathBuf,
    process::{Command, Output},
    time::Duration,
};
use tempfile::TempDir;

/// Begins every script. `check` runs the same stencil serially, adding in the same order.
const PRELUDE: &str = "
import numpy as np
random = np.random.default_rng(1).random

def check(start, result, steps, rate=0.15, edges='constant'):
    u = np.load(start).astype(np.float64)
    for _ in range(steps):
        padded, inner = np.pad(u, 1, edges), (slice(1, -1),) * u.ndim
        around = sum(np.roll(padded, 1, axis) + np.roll(padded, -1, axis) for axis in range(u.ndim))
        u = u + rate * (around[inner] - 2 * u.ndim * u)
    found = np.load(result)
    assert (found.dtype, found.shape) == (u.dtype, u.shape), result
    np.testing.assert_array_equal(found, u, result)
";

fn on(ranks: usize) -> Job {
    Job::new(ranks).deadline(Duration::from_secs(90))
}

/// A test's files.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    #[track_caller]
    fn python(&self, script: &str) {
        let mut command = Command::new(*PYTHON);
        command.arg("-c").arg(format!("{PRELUDE}\n{script}")).current_dir(&self.0);
        let Output { status, stderr, .. } = command.output().unwrap();
        assert!(status.success(), "{script}\n{}", String::from_utf8_lossy(&stderr));
    }

    /// Launches a command line, in which `@name` is a file of this folder.
    #[track_caller]
    fn launch(&self, job: Job, line: &str) -> Outcome {
        let mut words = line.split_whitespace();
        let program = example(words.next().unwrap());
        let argument =
            |word: &str| word.strip_prefix('@').map_or(word.into(), |name| self.path(name));
        job.launch(program, words.map(argument))
    }

    #[track_caller]
    fn run(&self, job: Job, line: &str) -> String {
        let Outcome { success, output, .. } = self.launch(job, line);
        assert!(success, "`{line}` failed:\n{output}");
        assert_eq!(output.matches("wall time").count(), 1, "{output}");
        output
    }

    #[track_caller]
    fn refuses(&self, ranks: usize, line: &str, reason: &str) {
        let Outcome { success, output, .. } = self.launch(on(ranks), line);
        assert!(!success && output.contains(reason), "`{line}` should say {reason:?}:\n{output}");
    }
}

fn heat_is_numpys_on_any_ranks(shape: &str) {
    let folder = Folder::new();
    folder.python(&format!("np.save('start.npy', random(({shape})))"));
    let field = |job| {
        folder.run(job, "heat --start @start.npy --steps 5 --output @end.npy");
        let field = folder.read("end.npy");
        fs::rename(folder.path("end.npy"), folder.path("last.npy")).unwrap();
        field
    };
    let serial = field(on(1));
    folder.python("check('start.npy', 'last.npy', 5)");
    for ranks in [4, 7] {
        for transport in ["auto", "messages"] {
            let found = field(on(ranks).env("PROCMESH_TRANSPORT", transport));
            assert!(found == serial, "the field differs on {ranks} ranks with {transport}");
        }
    }
}

#[test]
fn heat_in_2d_is_numpys_on_any_ranks() {
    heat_is_numpys_on_any_ranks("23, 18");
}

#[test]
fn heat_in_3d_is_numpys_on_any_ranks() {
    heat_is_numpys_on_any_ranks("9, 7, 16");
}

#[test]
fn heat_wraps_around_even_with_empty_blocks() {
    let folder = Folder::new();
    folder.python("np.save('start.npy', random((3, 4)))");
    let line = "heat --start @start.npy --steps 4 --rate 0.25 --periodic --output @end.npy";
    folder.run(on(5), line);
    folder.python("check('start.npy', 'end.npy', 4, 0.25, 'wrap')");
}

#[test]
fn heat_restarts_on_another_rank_count() {
    let folder = Folder::new();
    folder.run(on(1), "heat --shape 8,9,10 --steps 9 --output @whole.npy");
    folder.run(on(4), "heat --shape 8,9,10 --steps 5 --every 4 --checkpoints @run --resume");
    let output =
        folder.run(on(3), "heat --steps 9 --checkpoints @run --resume --output @resumed.npy");
    assert!(
        output.contains("for 4 steps") && folder.read("resumed.npy") == folder.read("whole.npy")
    );
    folder.python("check('run/step-00000004/u.npy', 'run/step-00000005/u.npy', 1); assert np.load('whole.npy').any()");
    folder.refuses(1, "heat --checkpoints @run --resume --rate 0.1", "made with --rate 0.15");
}

#[test]
fn heat_converts_its_start_field() {
    let folder = Folder::new();
    folder.python(
        "np.save('f4.npy', np.asfortranarray(random((5, 6, 7)), np.float32))\n\
         np.save('i2.npy', (999 * random((6, 7)) - 500).astype('>i2'))\n\
         np.save('u1.npy', (255 * random((6, 7))).astype(np.uint8))",
    );
    for name in ["f4", "i2", "u1"] {
        folder.run(on(2), &format!("heat --start @{name}.npy --steps 3 --output @{name}.out"));
    }
    folder.python("for name in ['f4', 'i2', 'u1']: check(name + '.npy', name + '.out', 3)");
}

#[test]
fn heat_draws_the_middle_plane() {
    let folder = Folder::new();
    folder.python(
        "u = np.zeros((5, 6, 9)); u[2, 1, 7] = 1; np.save('3d.npy', u); np.save('2d.npy', u[2])",
    );
    for name in ["2d", "3d"] {
        folder.run(on(2), &format!("heat --start @{name}.npy --steps 0 --png @{name}.png"));
        let file = BufReader::new(File::open(folder.path(&format!("{name}.png"))).unwrap());
        let mut reader = png::Decoder::new(file).read_info().unwrap();
        assert_eq!(reader.info().size(), (9, 6));
        let (mut found, mut expected) = ([[[0; 3]; 9]; 6], [[[0; 3]; 9]; 6]);
        reader.next_frame(found.as_flattened_mut().as_flattened_mut()).unwrap();
        expected[1][7] = [255; 3];
        assert_eq!(found, expected);
    }
}

#[test]
fn heat_shows_progress_under_a_launcher() {
    let output = Folder::new().run(on(2), "heat --shape 8,8 --steps 20");
    for step in ["step 2/20", "step 10/20", "step 20/20"] {
        assert_eq!(output.matches(step).count(), 1, "{output}");
    }
}

#[test]
fn heat_refuses_bad_input() {
    let folder = Folder::new();
    folder.python("np.save('line.npy', random(5)); np.save('complex.npy', random((4, 4)) * 1j)");
    folder.refuses(2, "heat --start @line.npy", "must have 2 or 3 axes, but its shape is [5]");
    folder.refuses(2, "heat --start @complex.npy", "complex128");
    folder.refuses(1, "heat --start @absent.npy", "absent.npy");
    folder.refuses(1, "heat --shape 4,0", "has no cells");
    folder.refuses(1, "heat --shape 4,4,4 --rate 0.2", "at most 1/6");
    folder.refuses(1, "heat --png @absent/u.png", "its folder does not exist");
}

#[test]
fn fft3d_finds_the_analytic_answer() {
    for (ranks, shape) in [(1, "12,11,9"), (5, "3,13,8"), (6, "11,7,10")] {
        let output = Folder::new().run(on(ranks), &format!("fft3d --shape {shape} --repeat 2"));
        assert!(output.contains("matches the analytic answer"), "{output}");
    }
}

#[test]
fn summa_finds_the_serial_product() {
    for (ranks, arguments, mesh) in [
        (1, "-m 7 -k 11 -n 5 --panel 4", "[1, 1]"),
        (5, "-m 3 -k 4 -n 6", "[5, 1]"),
        (6, "-m 7 -k 11 -n 5 --panel 3", "[3, 2]"),
        (6, "-m 1 -k 7 -n 2 --mesh-rows 2", "[2, 3]"),
    ] {
        let output = Folder::new().run(on(ranks), &format!("summa {arguments}"));
        assert!(output.contains(mesh) && output.contains("matches the serial product"), "{output}");
    }
}

#[test]
fn fft3d_and_summa_refuse_bad_arguments() {
    let folder = Folder::new();
    folder.refuses(1, "fft3d --shape 8,8", "give three sizes");
    folder.refuses(1, "fft3d --shape 8,2,8", "at least 3 points");
    folder.refuses(1, "summa -k 0", "invalid value '0'");
    folder.refuses(2, "summa --mesh-rows 3", "--mesh-rows must divide the number of ranks");
}

#[test]
fn each_has_help() {
    for (name, option) in [("heat", "--resume"), ("fft3d", "--repeat"), ("summa", "--panel")] {
        let Outcome { success, output, .. } = on(1).launch(example(name), ["--help"]);
        assert!(success && output.contains("Usage:") && output.contains(option), "{output}");
    }
}
