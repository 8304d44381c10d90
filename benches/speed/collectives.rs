//! A communicator's calls and the making of a mesh against rsmpi's.

use crate::timing::{Contender, Step, only, race, say, summary};
use procmesh::{
    Comm, Max, ProcessMesh, Reduction, Sum,
    bytemuck::{Pod, cast_slice_mut},
    mpi::{
        collective::SystemOperation,
        datatype::{Partition, PartitionMut},
        ffi,
        point_to_point::send_receive_into,
        topology::Color,
        traits::*,
    },
};
use std::{cell::RefCell, env, hint::black_box, sync::LazyLock};

pub type Call<'a> = &'a dyn Fn(&mut [f64], &mut [f64]);

/// How many short calls are timed back to back. Then a raw call with a root need not wait for anyone.
static BATCH: LazyLock<u32> =
    LazyLock::new(|| env::var("BENCH_BATCH").map_or(1, |text| text.parse().expect("a number")));

/// Microseconds for one call of each, on a share of `len` values and a buffer with one for each
/// rank, in batches. Both are written anew before each batch, as a program would have just done.
fn compare(world: &Comm, len: usize, batch: u32, calls: &[Call]) -> Vec<f64> {
    let buffers = RefCell::new((vec![0.0; len], vec![0.0; len * world.size()]));
    let contender = |index: usize| -> Contender {
        let (call, buffers) = (calls[index], &buffers);
        Box::new(move |step| {
            let (mine, all) = &mut *buffers.borrow_mut();
            match step {
                // Zeros cannot overflow, whatever type they are read as.
                Step::Prepare(_) => {
                    let zero = black_box(0.0);
                    all.iter_mut().chain(mine).for_each(|value| *value = zero);
                }
                Step::Run => (0..batch).for_each(|_| call(mine, all)),
                Step::Check(_) => {}
            }
        })
    };
    let times = race(world, &mut (0..calls.len()).map(contender).collect::<Vec<_>>());
    times.into_iter().map(|time| time / f64::from(batch)).collect()
}

/// Prints a line, and returns the raw call's time over ours.
pub fn report(world: &Comm, name: &str, len: usize, raw: Call, ours: Call) -> f64 {
    let times = compare(world, len, if len <= 1024 { *BATCH } else { 1 }, &[raw, ours]);
    let (bytes, raw, ours) = (8 * len, times[0], times[1]);
    say(world, format!("{name:<26} {bytes:>9} {raw:>10.2} {ours:>10.2} {:>8.2}", raw / ours));
    raw / ours
}

pub fn in_place() -> *const std::ffi::c_void {
    // SAFETY: the build script's C file defines the constant.
    unsafe extern "C" {
        safe static PROCMESH_IN_PLACE: *const std::ffi::c_void;
    }
    PROCMESH_IN_PLACE
}

/// `MPI_Allreduce` in place, which rsmpi lacks.
pub fn raw_all_reduce<T: Equivalence>(world: &Comm, values: &mut [T], op: SystemOperation) {
    let (count, datatype) = (values.len() as i32, T::equivalent_datatype());
    // SAFETY: the buffer holds `count` values.
    unsafe {
        ffi::MPI_Allreduce(
            in_place(),
            values.as_mut_ptr().cast(),
            count,
            datatype.as_raw(),
            op.as_raw(),
            world.as_mpi().as_raw(),
        );
    }
}

pub fn heading(world: &Comm) {
    let heading = ["call", "bytes", "raw, µs", "ours, µs", "raw/ours"];
    let [call, bytes, raw, ours, ratio] = heading;
    say(world, format!("{call:<26} {bytes:>9} {raw:>10} {ours:>10} {ratio:>8}"));
}

pub fn run(world: &Comm) -> anyhow::Result<()> {
    heading(world);
    let (small, large) = equal_shares(world);
    let groups = [
        ("collectives of up to 256 bytes", small),
        ("larger collectives", large),
        ("large all_reduce of integers", integer_sums(world)),
        ("reduce_scatter of 16 MiB", vec![reduce_scatter(world, 1 << 21)]),
        ("messages and uneven collectives", [messages(world), uneven(world)].concat()),
    ];
    mesh(world)?;
    for (name, ratios) in groups {
        say(world, format!("{name}: {}", summary(&ratios)));
    }
    Ok(())
}

/// The ratios for up to 256 bytes, and those for more.
fn equal_shares(world: &Comm) -> (Vec<f64>, Vec<f64>) {
    let (raw, is_root) = (world.as_mpi(), world.rank() == 0);
    let (root, sum) = (raw.process_at_rank(0), SystemOperation::sum());
    let all_reduce_in_place = |values: &mut [f64], op| raw_all_reduce(world, values, op);
    let rows: [(&str, Call, Call); 9] = [
        ("broadcast", &|mine, _| root.broadcast_into(mine), &|mine, _| {
            world.broadcast(mine, 0).unwrap()
        }),
        ("all_reduce Sum", &|mine, _| all_reduce_in_place(mine, sum), &|mine, _| {
            world.all_reduce_in_place(mine, Sum).unwrap()
        }),
        (
            "all_reduce Max",
            &|mine, _| all_reduce_in_place(mine, SystemOperation::max()),
            &|mine, _| world.all_reduce_in_place(mine, Max).unwrap(),
        ),
        (
            "reduce",
            &|mine, all| {
                if is_root {
                    root.reduce_into_root(mine, &mut all[..mine.len()], sum)
                } else {
                    root.reduce_into(mine, sum)
                }
            },
            &|mine, all| world.reduce_into(mine, Some(&mut all[..mine.len()]), Sum, 0).unwrap(),
        ),
        (
            "gather",
            &|mine, all| {
                if is_root { root.gather_into_root(mine, all) } else { root.gather_into(mine) }
            },
            &|mine, all| world.gather_into(mine, Some(all), 0).unwrap(),
        ),
        (
            "scatter",
            &|mine, all| {
                if is_root { root.scatter_into_root(all, mine) } else { root.scatter_into(mine) }
            },
            &|mine, all| world.scatter_into(Some(all), mine, 0).unwrap(),
        ),
        ("all_gather", &|mine, all| raw.all_gather_into(mine, all), &|mine, all| {
            world.all_gather_into(mine, all).unwrap()
        }),
        (
            "all_to_all",
            &|mine, all| {
                raw.all_to_all_into(
                    &mine[mine.len() % world.size()..],
                    &mut all[mine.len() % world.size()..mine.len()],
                )
            },
            &|mine, all| {
                world
                    .all_to_all_into(
                        &mine[mine.len() % world.size()..],
                        &mut all[mine.len() % world.size()..mine.len()],
                    )
                    .unwrap()
            },
        ),
        ("scan", &|mine, all| raw.scan_into(mine, &mut all[..mine.len()], sum), &|mine, _| {
            world.scan_in_place(mine, Sum).unwrap()
        }),
    ];
    let barrier =
        report(world, "barrier", 0, &|_, _| raw.barrier(), &|_, _| world.barrier().unwrap());
    let (mut small, mut large) = (vec![barrier], Vec::new());
    for (name, theirs, ours) in rows {
        let least = if name == "all_to_all" { world.size() } else { 1 };
        small.extend([least, least.max(32)].map(|len| report(world, name, len, theirs, ours)));
        large.extend([1 << 10, 1 << 17, 1 << 21].map(|len| report(world, name, len, theirs, ours)));
    }
    small.push(reduce_scatter(world, world.size()));
    (small, large)
}

/// Ours scans for overflow first. On the last row it has to look closer.
fn integer_sums(world: &Comm) -> Vec<f64> {
    fn row<T: Pod + Equivalence>(world: &Comm, name: &str, outlier: Option<T>) -> [f64; 2]
    where
        Sum: Reduction<T>,
    {
        let plant = |values: &mut [T]| {
            if let Some(outlier) = outlier {
                let own = if world.rank() == 0 { outlier } else { T::zeroed() };
                values.iter_mut().step_by(100_000).for_each(|value| *value = own);
            }
        };
        let raw: Call = &|mine, _| {
            plant(cast_slice_mut(mine));
            raw_all_reduce::<T>(world, cast_slice_mut(mine), SystemOperation::sum());
        };
        let ours: Call = &|mine, _| {
            plant(cast_slice_mut(mine));
            world.all_reduce_in_place::<[T]>(cast_slice_mut(mine), Sum).unwrap();
        };
        [1 << 17, 1 << 21].map(|len| report(world, &format!("all_reduce {name}"), len, raw, ours))
    }
    let rows = [
        row::<u8>(world, "u8", None),
        row::<i16>(world, "i16", None),
        row::<i32>(world, "i32", None),
        row::<i64>(world, "i64", None),
        row::<u64>(world, "u64", None),
        row(world, "i32, outliers", Some(i32::MAX)),
    ];
    rows.concat()
}

fn reduce_scatter(world: &Comm, len: usize) -> f64 {
    let (share, sum) = (len / world.size(), SystemOperation::sum());
    let raw: Call =
        &|mine, all| world.as_mpi().reduce_scatter_block_into(mine, &mut all[..share], sum);
    let ours: Call = &|mine, _| drop(black_box(world.reduce_scatter(mine, Sum).unwrap()));
    report(world, "reduce_scatter", share * world.size(), raw, ours)
}

/// From one value to 16 MB.
const MESSAGE_LENS: [usize; 5] = [1, 32, 1 << 10, 1 << 17, 2_000_000];

fn messages(world: &Comm) -> Vec<f64> {
    let (next, previous) =
        ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    let [to, from] = [next, previous].map(|rank| world.as_mpi().process_at_rank(rank as i32));
    let raw: Call = &|mine, all| _ = send_receive_into(mine, &to, &mut all[..mine.len()], &from);
    let ours: Call =
        &|mine, all| world.send_receive_into(mine, next, &mut all[..mine.len()], previous).unwrap();
    // Here the first column is our own `send_receive`.
    let in_turn: Call = &|mine, all| {
        world.send_slice(mine, next).unwrap();
        world.receive_into(&mut all[..mine.len()], previous).unwrap();
    };
    for len in MESSAGE_LENS {
        report(world, "send, then receive", len, ours, in_turn);
    }
    MESSAGE_LENS.map(|len| report(world, "send_receive", len, raw, ours)).into()
}

/// The raw side tells the counts first, as it must, but receives into a buffer that it keeps.
fn uneven(world: &Comm) -> Vec<f64> {
    let (raw, is_root, size) = (world.as_mpi(), world.rank() == 0, world.size());
    let (root, mut ratios) = (raw.process_at_rank(0), Vec::new());
    for len in MESSAGE_LENS {
        let (count, told) = (len as i32, RefCell::new(vec![0; size]));
        let (counts, starts) =
            (vec![count; size], Vec::from_iter((0..size as i32).map(|rank| rank * count)));
        let (counts, starts) = (&counts[..], &starts[..]);
        let (parts, joined) = (vec![vec![1.0; len]; size], vec![1.0; len * size]);
        let rows: [(&str, Call, Call); 4] = [
            (
                "gather_uneven",
                &|mine, all| {
                    if is_root {
                        root.gather_into_root(&count, &mut told.borrow_mut()[..]);
                        root.gather_varcount_into_root(
                            mine,
                            &mut PartitionMut::new(all, counts, starts),
                        );
                    } else {
                        root.gather_into(&count);
                        root.gather_varcount_into(mine);
                    }
                },
                &|mine, _| drop(black_box(world.gather_uneven(mine, 0).unwrap())),
            ),
            (
                "all_gather_uneven",
                &|mine, all| {
                    raw.all_gather_into(&count, &mut told.borrow_mut()[..]);
                    raw.all_gather_varcount_into(mine, &mut PartitionMut::new(all, counts, starts));
                },
                &|mine, _| drop(black_box(world.all_gather_uneven(mine).unwrap())),
            ),
            (
                "scatter_uneven",
                &|mine, _| {
                    if is_root {
                        root.scatter_into_root(counts, &mut 0);
                        root.scatter_varcount_into_root(
                            &Partition::new(&joined[..], counts, starts),
                            mine,
                        );
                    } else {
                        root.scatter_into(&mut 0);
                        root.scatter_varcount_into(mine);
                    }
                },
                &|_, _| drop(black_box(world.scatter_uneven(Some(&parts), 0).unwrap())),
            ),
            (
                "all_to_all_uneven",
                &|_, all| {
                    raw.all_to_all_into(counts, &mut told.borrow_mut()[..]);
                    let sent = Partition::new(&joined[..], counts, starts);
                    raw.all_to_all_varcount_into(
                        &sent,
                        &mut PartitionMut::new(all, counts, starts),
                    );
                },
                &|_, _| drop(black_box(world.all_to_all_uneven(&parts).unwrap())),
            ),
        ];
        ratios.extend(rows.map(|(name, theirs, ours)| report(world, name, len, theirs, ours)));
    }
    ratios
}

fn mesh(world: &Comm) -> anyhow::Result<()> {
    let raw = world.as_mpi();
    let (rank, columns) =
        (raw.rank(), procmesh::balanced_shape(world.size(), [None; 2])?[1] as i32);
    let by_hand = only(|| {
        drop(
            [0, rank / columns, rank % columns]
                .map(|color| raw.split_by_color_with_key(Color::with_value(color), rank)),
        )
    });
    let times = race(
        world,
        &mut [by_hand, only(|| drop(ProcessMesh::balanced(world, ["y", "x"]).unwrap()))],
    );
    say(
        world,
        format!(
            "{:<36} {:>10.2} {:>10.2} {:>8.2}",
            "mesh against 3 splits",
            times[0],
            times[1],
            times[0] / times[1]
        ),
    );
    Ok(())
}
