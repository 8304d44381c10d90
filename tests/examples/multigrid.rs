//! The `multigrid` example against the published norms of the NAS benchmark.

use crate::example;
use procmesh::testing::{Job, Outcome};
use std::time::Duration;

fn check(class: &str, published: f64) {
    let norms = [1, 4, 6, 7].map(|ranks| {
        let job = Job::new(ranks).deadline(Duration::from_secs(120));
        let Outcome { success, output, .. } = job.launch(example("multigrid"), [class]);
        assert!(success, "{output}");
        let norm = output.split_whitespace().skip_while(|&word| word != "norm").nth(1);
        norm.expect(&output).parse::<f64>().expect(&output)
    });
    assert!((norms[0] / published - 1.0).abs() <= 1e-8, "{norms:?}");
    assert_eq!(norms.map(f64::to_bits), [norms[0].to_bits(); 4]);
}

#[test]
fn class_s_has_the_published_norm_with_the_same_bits_on_any_ranks() {
    check("S", 0.5307707005734e-4);
}

#[test]
#[ignore = "slow without --release"]
fn class_w_has_the_published_norm_with_the_same_bits_on_any_ranks() {
    check("W", 0.6467329375339e-5);
}
