//! Serde values, and printing in order.

use crate::support::{assert_mentions, assert_refused, sleep_ms};
use procmesh::{
    Error,
    ndarray::Array1,
    testing::{Job, on_ranks},
};
use serde::{Deserialize, Serialize};
use std::{
    assert_matches,
    collections::BTreeMap,
    error::Error as _,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// It uses what formats that do not describe themselves cannot do, and what JSON cannot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Settings {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    solver: Solver,
    sources: BTreeMap<(u8, i8), f32>,
    limits: (u128, i64, f64),
    samples: Array1<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Solver {
    Direct,
    Krylov { restart: usize, server: std::net::IpAddr },
}

fn settings(rank: usize, samples: usize) -> Settings {
    Settings {
        title: (rank % 2 == 1).then(|| format!("Å \"{rank}\"")),
        solver: if rank == 0 {
            Solver::Direct
        } else {
            Solver::Krylov { restart: rank, server: [127, 0, 0, 1].into() }
        },
        sources: [((rank as u8, -1), 0.1)].into(),
        limits: (u128::MAX, i64::MIN, f64::NEG_INFINITY),
        samples: Array1::from_iter((0..samples * rank).map(|i| (i as f64).sqrt())),
    }
}

#[test]
fn objects_arrive_as_they_were() {
    for job in [Job::new(3), Job::new(3).env("PROCMESH_CHUNK_LIMIT", "2000")] {
        job.run(|world| {
            let rank = world.rank();
            for (root, samples) in [0, 1, 10_000].into_iter().enumerate() {
                let all = [0, 1, 2].map(|rank| settings(rank, samples));
                let own = &all[rank];
                assert_eq!(world.broadcast_object(Some(own.clone()), root)?, all[root]);
                assert_eq!(world.gather_objects(own, root)?, (rank == root).then(|| all.to_vec()));
                assert_eq!(world.all_gather_objects(own)?, all);
                let previous = (rank + 2) % 3;
                world.send_object(own, (rank + 1) % 3)?;
                world.send_object("text", (rank + 1) % 3)?;
                assert_eq!(world.receive_object::<Settings>(previous)?, all[previous]);
                assert_eq!(world.receive_any_object()?, (previous, String::from("text")));
            }
            Ok(())
        });
    }
}

/// 1 does not encode, 2 does not decode, and 3 panics as it is decoded.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "u8")]
struct Fussy(u8);

impl Serialize for Fussy {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 == 1 {
            Err(serde::ser::Error::custom("not today"))
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl TryFrom<u8> for Fussy {
    type Error = &'static str;

    fn try_from(value: u8) -> Result<Self, &'static str> {
        assert!(value != 3, "three");
        if value == 2 { Err("two is too many") } else { Ok(Self(value)) }
    }
}

#[test]
fn a_value_that_will_not_travel_is_an_error_on_every_rank() {
    on_ranks(3, |world| {
        let on_rank_1 = |value| Fussy(if world.rank() == 1 { value } else { 0 });
        for (value, words) in [(1, ["encode", "not today"]), (2, ["decode", "two is too many"])] {
            assert_refused(world.broadcast_object(Some(on_rank_1(value)), 1), &words);
            assert_refused(world.gather_objects(&on_rank_1(value), 2), &words);
            assert_refused(world.all_gather_objects(&on_rank_1(value)), &words);
        }
        match catch_unwind(AssertUnwindSafe(|| world.gather_objects(&on_rank_1(3), 2))) {
            Ok(result) => drop(assert_refused(result, &["rank 2", "panicked", "three"])),
            Err(_) => assert_eq!(world.rank(), 2),
        }
        assert_refused(world.all_gather_objects(&Some(None::<u8>)), &["Some(None)"]);
        assert_refused(world.broadcast_object::<u8>(None, 0), &["must pass Some"]);
        let deep = (0..600).fold(serde_json::json!(1), |inner, _| vec![inner].into());
        assert_refused(world.send_object(&deep, 0), &["nested"]);

        // Nothing is lost by asking for a message in the wrong way.
        let rank = world.rank();
        world.send_object(&2_u8, rank)?;
        world.send_object(&7_u8, rank)?;
        let error = assert_refused(world.receive_object::<Fussy>(rank), &["Fussy"]);
        assert_matches!(error, Error::Serde { .. });
        assert_mentions(error.source().unwrap(), &["two is too many"]);
        assert_refused(world.receive_vec::<u8>(rank), &["object"]);
        assert_eq!([world.receive_object::<u8>(rank)?, world.receive_object(rank)?], [2, 7]);
        Ok(())
    });
}

#[test]
fn lines_are_printed_in_rank_order() {
    let outcome = Job::new(5).outcome(|world| {
        sleep_ms(20 * (5 - world.rank() as u64));
        world.print_in_order(format_args!("first {}", world.rank()))?;
        Ok(world.print_in_order("é".repeat(1000 * world.rank()))?)
    });
    if let Some(outcome) = outcome {
        let first = (0..5).map(|rank| format!("first {rank}\n"));
        let second = (0..5).map(|rank| "é".repeat(1000 * rank) + "\n");
        assert!(outcome.success, "{}", outcome.output);
        assert_mentions(outcome.output, &[&first.chain(second).collect::<String>()]);
    }
}
