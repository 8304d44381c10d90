//! Open reductions, overlap, messages from any sender, objects and flat gathers, against their raw
//! forms.

use crate::{
    collectives::{Call, heading, in_place, raw_all_reduce, report},
    timing::{only, race, say, summary},
};
use procmesh::{
    Combine, Comm, Sum,
    mpi::{collective::SystemOperation, datatype::PartitionMut, ffi, request::scope, traits::*},
};
use std::{
    cell::RefCell,
    ffi::{c_int, c_void},
    hint::black_box,
    slice,
    time::Instant,
};

/// From 8 KiB to 16 MiB.
const LENS: [usize; 4] = [1 << 10, 1 << 13, 1 << 17, 1 << 21];

type Row<'a> = (&'static str, Call<'a>, Call<'a>);

pub fn run(world: &Comm) -> anyhow::Result<()> {
    heading(world);
    let mut ratios = LENS.map(|_| Vec::new());
    for (len, ratios) in LENS.into_iter().zip(&mut ratios) {
        let mut measure = |rows: &[Row]| {
            ratios.extend(rows.iter().map(|(name, raw, ours)| report(world, name, len, raw, ours)));
        };
        reductions(world, &mut measure);
        messages(world, &mut measure);
        gathers(world, len, &mut measure);
    }
    let raw_argmax: Call = &|mine, _| {
        let mut key = [mine[0].to_bits() << 16 | world.rank() as u64];
        raw_all_reduce(world, &mut key, SystemOperation::max());
    };
    report(world, "argmax", 1, raw_argmax, &|mine, _| {
        _ = black_box(world.argmax(mine[0]).unwrap())
    });
    for (len, ratios) in LENS.into_iter().zip(ratios) {
        say(world, format!("{} bytes: {}", 8 * len, summary(&ratios)));
    }
    overlap(world);
    Ok(())
}

fn larger_magnitude(a: f64, b: f64) -> f64 {
    if b.abs() > a.abs() { b } else { a }
}

/// # Safety
///
/// Both buffers hold `*count` aligned values.
unsafe extern "C" fn combine(
    input: *mut c_void,
    output: *mut c_void,
    count: *mut c_int,
    _: *mut ffi::MPI_Datatype,
) {
    // SAFETY: as the caller vouches.
    let (input, output) = unsafe {
        let count = *count as usize;
        (
            slice::from_raw_parts(input.cast::<f64>(), count),
            slice::from_raw_parts_mut(output.cast::<f64>(), count),
        )
    };
    input.iter().zip(output).for_each(|(a, b)| *b = larger_magnitude(*a, *b));
}

fn raw_all_reduce_while(world: &Comm, values: &mut [f64], work: impl FnOnce()) {
    let (data, count) = (values.as_mut_ptr().cast(), values.len() as c_int);
    let (double, sum) = (f64::equivalent_datatype().as_raw(), SystemOperation::sum().as_raw());
    // SAFETY: the buffer holds `count` values, and outlives the request.
    unsafe {
        let mut request = ffi::RSMPI_REQUEST_NULL;
        ffi::MPI_Iallreduce(
            in_place(),
            data,
            count,
            double,
            sum,
            world.as_mpi().as_raw(),
            &mut request,
        );
        work();
        ffi::MPI_Wait(&mut request, ffi::RSMPI_STATUS_IGNORE);
    }
}

fn reductions(world: &Comm, measure: &mut impl FnMut(&[Row])) {
    let (raw, sum, mut op) =
        (world.as_mpi(), SystemOperation::sum(), SystemOperation::sum().as_raw());
    // SAFETY: the function has MPI's signature.
    unsafe { ffi::MPI_Op_create(Some(combine), 0, &mut op) };
    let with_own_op: Call = &|mine, _| {
        let (data, count) = (mine.as_mut_ptr().cast(), mine.len() as c_int);
        let double = f64::equivalent_datatype().as_raw();
        // SAFETY: the buffer holds `count` values, of the type that the operation takes.
        unsafe { ffi::MPI_Allreduce(in_place(), data, count, double, op, raw.as_raw()) };
    };
    let share = |len: usize| len / world.size();
    measure(&[
        ("all_reduce Combine", with_own_op, &|mine, _| {
            world.all_reduce_in_place(mine, Combine(larger_magnitude)).unwrap()
        }),
        ("all_reduce [f64; 4]", &|mine, _| raw_all_reduce(world, mine, sum), &|mine, _| {
            world.all_reduce_in_place(mine.as_chunks_mut::<4>().0, Sum).unwrap()
        }),
        ("all_reduce_while", &|mine, _| raw_all_reduce_while(world, mine, || ()), &|mine, _| {
            world.all_reduce_while(mine, Sum, || ()).unwrap()
        }),
        (
            "reduce_scatter_into",
            &|mine, all| raw.reduce_scatter_block_into(mine, &mut all[..share(mine.len())], sum),
            &|mine, all| {
                world.reduce_scatter_into(mine, &mut all[..share(mine.len())], Sum).unwrap()
            },
        ),
    ]);
}

/// Each rank but the first sends to the first, or all send round a ring.
fn messages(world: &Comm, measure: &mut impl FnMut(&[Row])) {
    let (raw, rank, size) = (world.as_mpi(), world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let at = |rank: usize| raw.process_at_rank(rank as i32);
    let to_first = |send: &dyn Fn(), receive: &dyn Fn()| match rank {
        0 => (1..size).for_each(|_| receive()),
        _ => send(),
    };
    measure(&[
        (
            "receive_any_vec",
            &|mine, _| {
                to_first(&|| at(0).send(mine), &|| {
                    drop(black_box(raw.any_process().receive_vec::<f64>()))
                })
            },
            &|mine, _| {
                let receive = || drop(black_box(world.receive_any_vec::<f64>().unwrap()));
                to_first(&|| world.send_slice(mine, 0).unwrap(), &receive)
            },
        ),
        (
            "send_receive_vec",
            &|mine, _| {
                scope(|scope| {
                    let sent = at(next).immediate_send(scope, &*mine);
                    black_box(at(previous).receive_vec::<f64>());
                    sent.wait();
                })
            },
            &|mine, _| drop(black_box(world.send_receive_vec(mine, next, previous).unwrap())),
        ),
        (
            "send_object",
            &|mine, _| {
                let receive = || drop(decode(&raw.any_process().receive_vec().0));
                to_first(&|| at(0).send(&encode(mine)[..]), &receive)
            },
            &|mine, _| {
                let receive = || drop(black_box(world.receive_any_object::<Vec<f64>>().unwrap()));
                to_first(&|| world.send_object(mine, 0).unwrap(), &receive)
            },
        ),
    ]);
}

fn encode(values: &[f64]) -> Vec<u8> {
    rmp_serde::to_vec_named(values).unwrap()
}

fn decode(bytes: &[u8]) -> Vec<f64> {
    black_box(rmp_serde::from_slice(bytes).unwrap())
}

/// The raw side tells the counts first, as it must.
fn gathers(world: &Comm, len: usize, measure: &mut impl FnMut(&[Row])) {
    let (raw, is_root, object) = (world.as_mpi(), world.rank() == 0, vec![0.5; len]);
    let root = raw.process_at_rank(0);
    // Ranks that receive get the counts and the starts, and then make their own call.
    let raw_gather = |mine: &[u8], to_all: bool, gathered: &mut dyn FnMut(&[i32], &[i32])| {
        let (count, mut counts) = (mine.len() as i32, vec![0; world.size()]);
        match (to_all, is_root) {
            (true, _) => raw.all_gather_into(&count, &mut counts[..]),
            (false, true) => root.gather_into_root(&count, &mut counts[..]),
            (false, false) => {
                root.gather_into(&count);
                return root.gather_varcount_into(mine);
            }
        }
        let starts = Vec::from_iter(
            counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))),
        );
        gathered(&counts, &starts);
    };
    let gather_into =
        |mine: &[u8], all: &mut [u8], to_all: bool, counts: &[i32], starts: &[i32]| {
            let mut places = PartitionMut::new(all, counts, starts);
            if to_all {
                raw.all_gather_varcount_into(mine, &mut places)
            } else {
                root.gather_varcount_into_root(mine, &mut places)
            }
        };
    let raw_flat = |mine: &[f64], all: &mut [f64], to_all| {
        let (mine, all) = (bytemuck::cast_slice(mine), bytemuck::cast_slice_mut(all));
        raw_gather(mine, to_all, &mut |counts, starts| {
            gather_into(mine, all, to_all, counts, starts)
        });
    };
    let raw_objects = |to_all| {
        let mine = encode(&object);
        raw_gather(&mine, to_all, &mut |counts, starts| {
            let mut all = vec![0; counts.iter().sum::<i32>() as usize];
            gather_into(&mine, &mut all, to_all, counts, starts);
            drop(Vec::from_iter(starts.iter().map(|&start| decode(&all[start as usize..]))));
        });
    };
    let raw_broadcast: Call = &|_, _| {
        let value = is_root.then(|| object.clone());
        let mut bytes = value.map_or(Vec::new(), |value| encode(&value));
        let mut count = bytes.len();
        root.broadcast_into(&mut count);
        bytes.resize(count, 0);
        root.broadcast_into(&mut bytes[..]);
        decode(&bytes);
    };
    measure(&[
        ("gather_uneven_into", &|mine, all| raw_flat(mine, all, false), &|mine, all| {
            world.gather_uneven_into(mine, Some(all), 0).unwrap()
        }),
        ("all_gather_uneven_into", &|mine, all| raw_flat(mine, all, true), &|mine, all| {
            world.all_gather_uneven_into(mine, all).unwrap()
        }),
        ("broadcast_object", raw_broadcast, &|_, _| {
            black_box(world.broadcast_object(is_root.then(|| object.clone()), 0).unwrap());
        }),
        ("gather_objects", &|_, _| raw_objects(false), &|_, _| {
            black_box(world.gather_objects(&object, 0).unwrap());
        }),
        ("all_gather_objects", &|_, _| raw_objects(true), &|_, _| {
            black_box(world.all_gather_objects(&object).unwrap());
        }),
    ]);
}

/// How much of a reduction is hidden behind work that takes as long.
fn overlap(world: &Comm) {
    say(world, "overlap, µs      bytes   blocking   then work   ours, while   raw, while   hidden");
    for len in LENS {
        let values = RefCell::new(vec![0.0; len]);
        let reduce = || world.all_reduce_in_place(&mut *values.borrow_mut(), Sum).unwrap();
        let alone = race(world, &mut [only(reduce)])[0];
        let work = || {
            let clock = Instant::now();
            while clock.elapsed().as_secs_f64() * 1e6 < alone {}
        };
        let times = race(
            world,
            &mut [
                only(reduce),
                only(|| {
                    reduce();
                    work()
                }),
                only(|| world.all_reduce_while(&mut *values.borrow_mut(), Sum, work).unwrap()),
                only(|| raw_all_reduce_while(world, &mut values.borrow_mut(), work)),
            ],
        );
        let [blocking, in_turn, ours, raw] = times[..] else { unreachable!() };
        let (bytes, hidden) = (8 * len, 100.0 * (in_turn - ours) / blocking);
        say(
            world,
            format!(
                "{bytes:>22} {blocking:>10.1} {in_turn:>11.1} {ours:>13.1} {raw:>12.1} {hidden:>7.0}%"
            ),
        );
    }
}
