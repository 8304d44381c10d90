//! The `pic` and `mlp` examples, launched as a user would.

use crate::example;
use procmesh::testing::{Job, Outcome};
use std::{fs::File, io::BufReader, path::Path, time::Duration};

fn run(name: &str, ranks: usize, arguments: &[&Path]) -> String {
    let job = Job::new(ranks).deadline(Duration::from_secs(90));
    let Outcome { success, output, .. } = job.launch(example(name), arguments);
    assert!(success, "{name} failed on {ranks} ranks:\n{output}");
    output
}

/// The number that follows `label` and a colon.
fn figure(output: &str, label: &str) -> f64 {
    let (_, rest) = output.split_once(&format!("{label}: ")).expect(label);
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn pic_conserves_charge_and_grows_as_in_theory() {
    let folder = tempfile::tempdir().unwrap();
    for ranks in [1, 4, 6, 7] {
        let path = folder.path().join(format!("{ranks}.png"));
        let output = run("pic", ranks, &[&path]);
        assert_eq!(figure(&output, "electrons"), 4096.0);
        assert!(figure(&output, "charge error") < 1e-12, "{output}");
        assert!((figure(&output, "growth rate") * 8f64.sqrt() - 1.0).abs() < 0.02, "{output}");

        let mut png =
            png::Decoder::new(BufReader::new(File::open(path).unwrap())).read_info().unwrap();
        let mut pixels = vec![0; png.output_buffer_size().unwrap()];
        let width = png.next_frame(&mut pixels).unwrap().line_size;
        let rows_with_dots = pixels.chunks(width).filter(|row| row.iter().any(|&grey| grey < 255));
        assert!(rows_with_dots.count() > 100, "the two beams should have rolled up");
    }
}

#[test]
fn mlp_learns_the_serial_weights() {
    for ranks in [1, 4, 6, 7] {
        let output = run("mlp", ranks, &[]);
        assert!(figure(&output, "last loss") < figure(&output, "first loss") / 10.0, "{output}");
        assert!(figure(&output, "distance from the serial weights") < 1e-12, "{output}");
    }
}
