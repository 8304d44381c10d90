//! `PROCMESH_PROFILE` and `PROCMESH_TRACE`.

use crate::{
    counters::HEAP_BYTES,
    support::{assert_job_ends, assert_mentions, sleep_ms},
};
use procmesh::{DistArray, Layout, ProcessMesh, Sum, testing::Job};
use serde_json::Value;

/// The cells of the table's row for an operation and a place.
#[track_caller]
fn row<'a>(output: &'a str, operation: &str, place: &str) -> Vec<&'a str> {
    let cells =
        |line: &'a str| Vec::from_iter(line.split("  ").map(str::trim).filter(|c| !c.is_empty()));
    let found = output.lines().map(cells).find(|cells| cells.starts_with(&[operation, place]));
    found.unwrap_or_else(|| panic!("no row for {operation} on {place}:\n{output}"))[2..].to_vec()
}

#[test]
fn the_table_and_the_timeline_show_calls_bytes_and_who_was_late() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a trace.json");
    let job = Job::new(6).env("PROCMESH_PROFILE", "1").env("PROCMESH_TRACE", &path);
    for job in [job.clone(), job.env("PROCMESH_TRANSPORT", "messages")] {
        let outcome = job.outcome(|world| {
            let mesh = ProcessMesh::new(world, [2, 3], ["y", "\"x\""])?;
            let tiles = Layout::new(&mesh, [20, 30], mesh.dim_names())?.with_halo_widths([1, 0]);
            let mut u = DistArray::<f64, _>::zeros(&tiles)?;
            for _ in 0..2 {
                // By messages this rank meets only rank 2, which passes its delay on.
                sleep_ms(if world.rank() == 3 { 500 } else { 0 });
                world.all_reduce_in_place(&mut [0.0; 1000], Sum)?;
                u.exchange_halo_while(|_| mesh.comm_along(1)?.all_reduce(1_u32, Sum))??;
            }
            u.redistribute(&tiles)?;
            match world.rank() {
                0 => drop(world.receive_any_vec::<u8>()?),
                4 => {
                    sleep_ms(300);
                    world.send_slice(&[0_u8; 77], 0)?
                }
                _ => {}
            }
            Ok(())
        });
        let Some(outcome) = outcome else { continue };
        let output = &outcome.output;
        assert!(outcome.success && output.matches("late most").count() == 1, "{output}");
        let sums = row(output, "all_reduce", "world");
        assert_eq!([&sums[..3], &sums[5..]].concat(), ["6", "2", "16.0 kB", "rank 3"], "{output}");
        assert_eq!(row(output, "all_reduce", "\"x\"")[..3], ["6", "2", "8 B"]);
        assert_eq!(row(output, "exchange_halo_while", "y×\"x\"")[..3], ["6", "2", "160 B"]);
        assert_eq!(row(output, "redistribute", "y×\"x\"")[..3], ["6", "1", "0 B"]);
        let received = row(output, "receive_any", "world");
        assert_eq!([&received[..3], &received[5..]].concat(), ["1", "1", "77 B", "rank 4"]);

        let trace: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        for rank in 0..6 {
            let events = trace["traceEvents"].as_array().unwrap().iter();
            let calls =
                Vec::from_iter(events.filter(|event| event["ph"] == "X" && event["pid"] == rank));
            let [start, time] =
                ["ts", "dur"].map(|key| move |call: &Value| call[key].as_f64().unwrap());
            assert!(
                calls.windows(2).all(|two| start(two[0]) + time(two[0]) <= start(two[1]) + 1e-3)
            );
            assert_eq!(calls.iter().filter(|call| call["name"] == "all_reduce").count(), 4);
        }
    }
}

#[test]
fn a_long_run_takes_bounded_memory() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = Job::new(1).env("PROCMESH_TRACE", folder.path().join("trace")).outcome(|world| {
        let work = || {
            (0..110_000).try_for_each(|_| world.barrier())?;
            (0..300).try_for_each(|_| world.split(0, 0)?.barrier())
        };
        work()?;
        let before = HEAP_BYTES.get();
        work()?;
        assert!(HEAP_BYTES.get() - before < 10_000);
        Ok(())
    });
    if let Some(outcome) = outcome {
        assert!(outcome.success, "{}", outcome.output);
        assert_eq!(row(&outcome.output, "barrier", "world")[1], "220000");
        assert_eq!(row(&outcome.output, "barrier", "others")[1], "346");
        assert_mentions(outcome.output, &["only the first calls"]);
    }
}

#[test]
fn a_bad_setting_is_refused_at_the_start() {
    for (name, value) in [("PROCMESH_PROFILE", "yes"), ("PROCMESH_TRACE", "/no/such/folder/t.json")]
    {
        assert_job_ends(Job::new(2).env(name, value), &[name, value], |_| unreachable!());
    }
}
