//! Our public calls against hand-written MPI, taking turns in one launch. `ci/bench.sh` runs it.
//!
//! The arguments are a section, and words that a case's name must contain.

mod by_hand;
mod cases;
mod collectives;
mod everyday;
mod files;
mod forms;
#[cfg(feature = "hdf5")]
mod hdf5;
mod movement;
mod nodes;
mod reductions;
mod scale;
mod solvers;
mod timing;

fn main() -> std::process::ExitCode {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let section = arguments.next().unwrap_or("listed".into());
    let words: Vec<String> = arguments.collect();
    let chosen = |mut cases: Vec<cases::Case>| {
        cases.retain(|case| words.iter().all(|word| case.to_string().contains(word)));
        cases
    };
    let seed = std::env::var("BENCH_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    procmesh::run(|world| match section.as_str() {
        "listed" => movement::run(world, &chosen(cases::listed(world.size()))),
        "random" => movement::run(world, &chosen(cases::random(world.size(), seed))),
        "strided" => movement::run(world, &chosen(cases::strided(world.size(), seed))),
        "files" => files::run(world),
        #[cfg(feature = "hdf5")]
        "hdf5" => hdf5::run(world),
        "collectives" => collectives::run(world),
        "everyday" => everyday::run(world),
        "nodes" => nodes::run(world),
        "solvers" => solvers::run(world),
        "forms" => forms::run(world),
        "reductions" => reductions::run(world),
        "scale" => scale::run(world),
        other => anyhow::bail!(
            "no section {other}; use listed, random, strided, files, hdf5, collectives, everyday, nodes, \
             solvers, reductions, forms or scale"
        ),
    })
}
