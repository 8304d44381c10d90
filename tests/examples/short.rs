//! Launches the short examples, on the rank count that each was written for and on a prime one.
//! They check their own results; these tests check what they print.

use crate::example;
use procmesh::testing::{Job, Outcome};
use std::{
    fs::{self, File},
    process::Command,
    thread,
    time::{Duration, Instant},
};

const DEADLINE: Duration = Duration::from_secs(90);

#[track_caller]
fn launch(name: &str, ranks: usize) -> Outcome {
    Job::new(ranks).deadline(DEADLINE).launch(example(name), [""; 0])
}

#[track_caller]
fn assert_in_order(output: &str, parts: &[&str]) {
    let mut rest = output;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("{part:?} is missing or out of order in:\n{output}");
        };
        rest = after;
    }
}

/// The example succeeds, and prints `parts` in this order.
#[track_caller]
fn assert_prints(name: &str, ranks: usize, parts: &[&str]) {
    let Outcome { success, output, .. } = launch(name, ranks);
    assert!(success, "{name} failed on {ranks} ranks:\n{output}");
    assert_in_order(&output, parts);
}

#[test]
fn farm() {
    // 77031 is the known record below 100,000.
    let record = "below 100000, 77031 takes the most steps: 350";
    assert_prints("farm", 1, &[record, "rank 0 did 40 tasks"]);
    let Outcome { success, output, .. } = launch("farm", 5);
    assert!(success && output.contains("task 40/40"), "{output}");
    assert_in_order(&output, &[record, "rank 0 did 0 tasks\nrank 1 did", "rank 4 did"]);
}

const TOUR_LAST_ROW: &str = "[70, 71, 72, 73, 74, 75, 76, 77, 78]]";

#[test]
fn tour() {
    for (ranks, mesh, submesh) in [
        (1, "mesh (y: 1, x: 1)", "along y at x=0: [0]"),
        (3, "mesh (y: 3, x: 1)", "along y at x=0: [0, 1, 2]"),
        (7, "mesh (y: 7, x: 1)", "along x at y=6: [6]"),
        (8, "mesh (y: 4, x: 2)", "along y at x=1: [1, 3, 5, 7]"),
    ] {
        assert_prints("tour", ranks, &[mesh, submesh, "1 node", TOUR_LAST_ROW]);
    }
}

#[test]
fn tour_without_a_launcher() {
    // No launcher keeps the deadline here. Open MPI's jobs race over a common session folder.
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("output");
    let mut child = Command::new(example("tour"))
        .env("OMPI_MCA_orte_tmpdir_base", folder.path())
        .stdout(File::create(&log).unwrap())
        .spawn()
        .unwrap();
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > DEADLINE {
            child.kill().unwrap();
        }
        thread::sleep(Duration::from_millis(10));
    }
    let (status, output) = (child.wait().unwrap(), fs::read_to_string(log).unwrap());
    assert!(status.success(), "tour failed or passed its deadline ({status}):\n{output}");
    assert_in_order(&output, &["mesh (y: 1, x: 1)", TOUR_LAST_ROW]);
}

#[test]
fn submesh() {
    let on_eight = [
        "mesh (dp: 2, tp: 4)",
        "along dp: [[0, 4], [1, 5], [2, 6], [3, 7]]",
        "along tp: [[0, 1, 2, 3], [4, 5, 6, 7]]",
        "mesh (pp: 2, dp: 2, tp: 2)",
        "along pp: [[0, 4], [1, 5], [2, 6], [3, 7]]",
        "along dp: [[0, 2], [1, 3], [4, 6], [5, 7]]",
        "along tp: [[0, 1], [2, 3], [4, 5], [6, 7]]",
        "mesh (x: 2, y: 3)",
        "along x: [[2, 0], [4, 1], [5, 3]]",
        "along y: [[0, 1, 3], [2, 4, 5]]",
        "outside the mesh: [6, 7]",
    ];
    assert_prints("submesh", 8, &on_eight);
    assert_prints("submesh", 3, &["along tp: [[0, 1, 2]]", "it needs at least 6 ranks"]);
}

#[test]
fn groups() {
    let on_eight = [
        "world rank 0 is rank 0 of a group whose sum is 6\n",
        "world rank 3 is rank 3 of a group whose sum is 6\n",
        "world rank 4 is rank 0 of a group whose sum is 22\n",
        "world rank 7 is rank 3 of a group whose sum is 22\n",
        "without rank 0 has the sum 28\n",
    ];
    assert_prints("groups", 8, &on_eight);
    assert_prints("groups", 3, &["world rank 2 is rank 1 of a group", "has the sum 3\n"]);
}

#[test]
fn groups_refuses_too_few_ranks() {
    let Outcome { success, output, .. } = launch("groups", 2);
    assert!(!success, "groups ran on 2 ranks:\n{output}");
    assert_in_order(&output, &["needs at least 3 ranks, but has 2"]);
}

#[test]
fn cart_shift() {
    let on_nine = [
        "mesh (y: 3, x: 3)",
        "none -> 0 -> 1\n  0 -> 1 -> 2\n  1 -> 2 -> none\n  none -> 3 -> 4\n",
        "mesh (y: 3 periodic, x: 3 periodic)",
        "2 -> 0 -> 1\n  0 -> 1 -> 2\n  1 -> 2 -> 0\n",
        "5 -> 3 -> 4\n  3 -> 4 -> 5\n  4 -> 5 -> 3\n",
        "8 -> 6 -> 7\n  6 -> 7 -> 8\n  7 -> 8 -> 6\n",
    ];
    assert_prints("cart_shift", 9, &on_nine);
    assert_prints("cart_shift", 3, &["none -> 2 -> none", "periodic", "2 -> 2 -> 2"]);
}

#[test]
fn split_exchange() {
    let on_eight = ["received [4, 5, 6, 7, 0, 1, 2, 3]", "6 is not a rank", "size is 4"];
    assert_prints("split_exchange", 8, &on_eight);
    assert_prints("split_exchange", 5, &["received [4, 3, 0, 1, 2]", "size is 3"]);
}

#[test]
fn node_broadcast() {
    let values = "[1000, 1000, 1000, 1000, 1004, 1004, 1004, 1004]";
    assert_prints("node_broadcast", 8, &["we pretend", "2 nodes", values]);
    assert_prints("node_broadcast", 3, &["we pretend", "2 nodes", "[1000, 1001, 1001]"]);
}

#[test]
fn node_farm() {
    for (ranks, node) in [(8, "pretend-1: ranks [1, 3, 5, 7]"), (3, "pretend-1: ranks [1]")] {
        assert_prints("node_farm", ranks, &["2 nodes", node, "783 primes below 6000"]);
    }
}

#[test]
fn gather_2d() {
    // The printed 10 columns of a 3×2 grid whose blocks have these heights.
    let blocks = |heights: [usize; 3]| {
        let row = |y: usize| format!("{:?}", [[2 * y; 5], [2 * y + 1; 5]].concat());
        let rows: Vec<_> = (0..3).flat_map(|y| vec![row(y); heights[y]]).collect();
        format!("[{}]", rows.join(",\n "))
    };
    let (uneven, even) = (blocks([4, 3, 3]), blocks([4, 4, 4]));
    assert_prints("gather_2d", 6, &["gather, [10, 10]", &uneven, "gatherv, [12, 10]", &even]);
    assert_prints("gather_2d", 3, &["gather, [10, 10]", "gatherv, [12, 5]", "[2, 2, 2, 2, 2]]"]);
}

#[test]
fn matvec() {
    for ranks in [6, 3] {
        assert_prints("matvec", ranks, &["is [385, 935, 1485, 2035, 2585, 3135, 3685]"]);
    }
}

#[test]
fn within_rsmpi() {
    assert_prints("within_rsmpi", 4, &["[3, 3, 3, 3]]", "7 rows, whose sum is 44"]);
    assert_prints("within_rsmpi", 3, &["[2, 2, 2, 2]]", "6 rows, whose sum is 32"]);
}
