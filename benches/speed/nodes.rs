//! The collectives of `Nodes` against MPI's own flat calls.

use crate::{
    collectives::{Call, heading, raw_all_reduce, report},
    timing::{say, summary},
};
use procmesh::{
    Comm, Nodes, Sum,
    mpi::{collective::SystemOperation, traits::*},
};

/// From 8 KiB to 64 MiB of `f64`, mostly not powers of two.
const LENGTHS: [usize; 8] = [1 << 10, 3_001, 12_000, 50_000, 1 << 17, 600_001, 2_500_000, 1 << 23];

pub fn run(world: &Comm) -> anyhow::Result<()> {
    let nodes = Nodes::new(world)?;
    let (root, is_root) = (world.as_mpi().process_at_rank(0), world.rank() == 0);
    let sum = SystemOperation::sum();
    let rows: [(&str, Call, Call); 5] = [
        ("broadcast", &|mine, _| root.broadcast_into(mine), &|mine, _| {
            nodes.broadcast(mine, 0).unwrap()
        }),
        ("all_reduce", &|mine, _| raw_all_reduce(world, mine, sum), &|mine, _| {
            nodes.all_reduce_in_place(mine, Sum).unwrap()
        }),
        (
            "reduce",
            &|mine, all| match is_root {
                true => root.reduce_into_root(mine, &mut all[..mine.len()], sum),
                false => root.reduce_into(mine, sum),
            },
            &|mine, all| nodes.reduce_into(mine, Some(&mut all[..mine.len()]), Sum, 0).unwrap(),
        ),
        (
            "gather",
            &|mine, all| {
                if is_root { root.gather_into_root(mine, all) } else { root.gather_into(mine) }
            },
            &|mine, all| nodes.gather_into(mine, Some(all), 0).unwrap(),
        ),
        (
            "scatter",
            &|mine, all| {
                if is_root { root.scatter_into_root(all, mine) } else { root.scatter_into(mine) }
            },
            &|mine, all| nodes.scatter_into(Some(all), mine, 0).unwrap(),
        ),
    ];
    say(world, &nodes);
    heading(world);
    let ratios =
        rows.map(|(name, raw, ours)| LENGTHS.map(|len| report(world, name, len, raw, ours)));
    say(world, format!("broadcast and all_reduce: {}", summary(ratios[..2].as_flattened())));
    say(world, format!("reduce, gather and scatter: {}", summary(ratios[2..].as_flattened())));
    Ok(())
}
