//! How the work of one rank grows with the number of ranks.

use super::plans::blocks;
use crate::geometry::{Cuts, Distribution, Halo, Plan, RankGrid, Replica, default_names};
use std::time::Instant;

fn timed<R>(name: &str, work: impl FnOnce() -> R) -> R {
    let start = Instant::now();
    let result = work();
    println!("  {name:<40} {:>10.3} ms", start.elapsed().as_secs_f64() * 1e3);
    result
}

#[test]
#[ignore = "a benchmark, which ci/bench.sh runs"]
fn planning_times() {
    for side in [32, 320, 1024] {
        let (ranks, shape, names) = (side * side, [1 << 20, 1 << 20, 64], default_names(3));
        let (mesh, me) = ([side, side / 16, 16], ranks / 2 + 7);
        println!("{ranks} ranks");
        assert_eq!(
            timed("a 3-D grid", || RankGrid::new(mesh, names.clone())).unwrap().size(),
            ranks
        );
        for node_size in [128, 512] {
            let nodes: Vec<Vec<usize>> =
                Vec::from_iter(0..ranks).chunks(node_size).map(Vec::from).collect();
            let name = format!("a tiled one, at {node_size} a node");
            assert_eq!(
                timed(&name, || RankGrid::tiled(&nodes, mesh, names.clone())).unwrap().size(),
                ranks
            );
        }

        let cut_over = |blocks: &Distribution, dims: [Vec<usize>; 3]| {
            let axes =
                shape.into_iter().zip(dims).map(|(len, dims)| Cuts::even(len, &blocks.grid, dims));
            Distribution::new(blocks.grid.clone(), axes.collect())
        };
        let (cubes, pencils) = (blocks(&shape, &mesh), blocks(&shape, &[side, side, 1]));
        let [rows, columns] = [[vec![0, 1], vec![], vec![]], [vec![], vec![0, 1], vec![]]]
            .map(|dims| cut_over(&pencils, dims));
        let halo = Halo { widths: [1; 3][..].into(), periodic: vec![true; 3], corners: true };
        let between = |have, want| Plan::between(have, want, Replica::Own, me);
        let root = Distribution::on_one(me, &shape);
        let planners: [(&str, usize, &dyn Fn() -> Plan); 4] = [
            ("the plan of a 3-D halo", 26, &|| Plan::halo(&cubes, &halo, me)),
            ("of a transpose within mesh lines", 2 * side, &|| between(&rows, &pencils)),
            ("of a transpose among all ranks", ranks, &|| between(&rows, &columns)),
            ("of a gather, on the root", ranks, &|| between(&pencils, &root)),
        ];
        for (name, most_peers, plan) in planners {
            assert!((1..=most_peers).contains(&timed(name, plan).receives.len()));
        }
    }
}
