//! The calls for grid solvers: several fields in one exchange, accumulation, and global indices.

use crate::timing::{Contender, Step, only, race, say, summary};
use procmesh::{
    Comm, DistArray, Layout, ProcessMesh, Result, Sum, exchange_halos,
    mpi::{point_to_point::send_receive_into, request::scope, traits::*},
    ndarray::{Array1, Array2, ArrayViewMut2, Axis, Dimension, Ix2, Zip, s},
};
use std::hint::black_box;

const SIDES: [usize; 5] = [40, 130, 400, 1000, 2500];

/// The microseconds of what we compare with, and ours.
type Times = Result<[f64; 2]>;
type Row = (&'static str, fn(&Comm, &Layout<Ix2>, usize) -> Times);

pub fn run(world: &Comm) -> anyhow::Result<()> {
    let rows: [Row; 5] = [
        ("five exchanges; exchange_halos", five_fields),
        ("fastest by hand; accumulate_halo", accumulation),
        ("1000 to_local; 1000 owner", owners),
        ("Zip::indexed; indexed_iter_mut, for", indexed::<true>),
        ("Zip::indexed; indexed_iter_mut, for_each", indexed::<false>),
    ];
    let ring = ProcessMesh::balanced(world, ["p"])?;
    for (name, time) in rows {
        say(world, format!("{name} (µs)"));
        let mut ratios = Vec::new();
        for (side, axis) in SIDES.into_iter().flat_map(|side| [(side, 0), (side, 1)]) {
            let splits = [0, 1].map(|other| (other == axis).then_some("p"));
            let layout =
                Layout::new(&ring, [side; 2], splits)?.with_halo(1).with_periodic([true; 2]);
            let [theirs, ours] = time(world, &layout, axis)?;
            let ratio = theirs / ours;
            say(
                world,
                format!("{side:>6}², axis {axis} cut {theirs:10.2} {ours:10.2} {ratio:6.2}x"),
            );
            ratios.push(ratio);
        }
        say(world, summary(&ratios));
    }
    Ok(())
}

/// The fastest of the others against the last.
fn compare(world: &Comm, contenders: &mut [Contender]) -> Times {
    let mut times = race(world, contenders);
    let ours = times.pop().expect("a contender");
    Ok([times.into_iter().fold(f64::MAX, f64::min), ours])
}

fn five_fields(world: &Comm, layout: &Layout<Ix2>, _: usize) -> Times {
    let field = |_| DistArray::from_fn(layout, |(i, j)| (i + j) as f64);
    let fields = || (0..5).map(field).collect::<Result<Vec<_>>>();
    let (mut apart, mut together) = (fields()?, fields()?);
    let one_by_one = only(|| apart.iter_mut().for_each(|field| field.exchange_halo().unwrap()));
    let times = compare(world, &mut [one_by_one, only(|| exchange_halos(&mut together).unwrap())]);
    assert!(apart.iter().zip(&together).all(|(a, b)| a.padded() == b.padded()));
    times
}

fn accumulation(world: &Comm, layout: &Layout<Ix2>, axis: usize) -> Times {
    let by_hand = |is_blocking| {
        let line = Array1::zeros(layout.padded_dim()[1 - axis]);
        let mut buffers = [(); 4].map(|()| line.clone());
        accumulating(layout, move |padded| {
            accumulate_by_hand(world, padded, Axis(axis), &mut buffers, is_blocking)
        })
    };
    let ours = accumulating(layout, |padded| layout.accumulate_halo(padded, Sum).unwrap());
    compare(world, &mut [by_hand(true), by_hand(false), ours])
}

/// A contender on a block of its own, in which all cells and ghosts start alike.
fn accumulating<'a>(
    layout: &Layout<Ix2>,
    mut call: impl FnMut(ArrayViewMut2<f64>) + 'a,
) -> Contender<'a> {
    let mut padded = Array2::zeros(layout.padded_dim());
    let (rows, columns) = layout.local_dim().into_pattern();
    Box::new(move |step| match step {
        Step::Prepare(stamp) => padded.fill(stamp as f64),
        Step::Run => call(padded.view_mut()),
        Step::Check(stamp) => {
            let terms = |at: usize, len: usize| 1 + u64::from(at == 0) + u64::from(at == len - 1);
            for ((i, j), &cell) in padded.slice(s![1..=rows, 1..=columns]).indexed_iter() {
                assert_eq!(cell, (stamp * terms(i, rows) * terms(j, columns)) as f64);
            }
        }
    })
}

/// First the axis that is cut, corners and all, and then the whole one, which needs no message.
fn accumulate_by_hand(
    world: &Comm,
    mut padded: ArrayViewMut2<f64>,
    cut: Axis,
    buffers: &mut [Array1<f64>; 4],
    is_blocking: bool,
) {
    let neighbor =
        |step| world.as_mpi().process_at_rank(((world.rank() + step) % world.size()) as i32);
    let (below, above, last) = (neighbor(world.size() - 1), neighbor(1), padded.len_of(cut) - 1);
    let [low, high, from_below, from_above] = buffers;
    let (low, high) = (contiguous(&padded, cut, 0, low), contiguous(&padded, cut, last, high));
    let [into_low, into_high] =
        [&mut *from_below, from_above].map(|room| room.as_slice_mut().unwrap());
    if is_blocking {
        send_receive_into(low, &below, into_high, &above);
        send_receive_into(high, &above, into_low, &below);
    } else {
        scope(|scope| {
            let requests = [
                above.immediate_receive_into(scope, into_high),
                below.immediate_receive_into(scope, into_low),
                below.immediate_send(scope, low),
                above.immediate_send(scope, high),
            ];
            requests.into_iter().for_each(|request| request.wait_without_status());
        });
    }
    padded.index_axis_mut(cut, 1).scaled_add(1.0, from_below);
    padded.index_axis_mut(cut, last - 1).scaled_add(1.0, from_above);

    if cut == Axis(1) {
        padded.swap_axes(0, 1);
    }
    let (low, first, last, high) =
        padded.multi_slice_mut((s![.., 0], s![.., 1], s![.., -2], s![.., -1]));
    Zip::from(low).and(first).and(last).and(high).for_each(|low, first, last, high| {
        *first += *high;
        *last += *low;
    });
}

/// A row as it lies, or a column packed into `room`.
fn contiguous<'a>(
    padded: &'a ArrayViewMut2<f64>,
    cut: Axis,
    at: usize,
    room: &'a mut Array1<f64>,
) -> &'a [f64] {
    let line = padded.index_axis(cut, at);
    line.to_slice().unwrap_or_else(|| {
        room.assign(&line);
        room.as_slice().unwrap()
    })
}

/// A thousand calls each, so that microseconds read as nanoseconds a call.
fn owners(world: &Comm, layout: &Layout<Ix2>, _: usize) -> Times {
    let (mut rng, side) = (fastrand::Rng::with_seed(1), layout.shape()[0]);
    let indices: Vec<[usize; 2]> =
        (0..1000).map(|_| [rng.usize(..side), rng.usize(..side)]).collect();
    let to_local = only(|| indices.iter().for_each(|&index| _ = black_box(layout.to_local(index))));
    let owner = only(|| indices.iter().for_each(|&index| _ = black_box(layout.owner(index))));
    compare(world, &mut [to_local, owner])
}

fn indexed<const IS_FOR_LOOP: bool>(world: &Comm, layout: &Layout<Ix2>, _: usize) -> Times {
    let (mut a, mut b) = (DistArray::zeros(layout)?, DistArray::zeros(layout)?);
    let (top, left) = layout.to_global([0, 0]).unwrap_or_default();
    let value = |i: usize, j: usize| (3 * i + j) as f64;
    let zip = only(|| {
        Zip::indexed(a.local_mut()).for_each(|(i, j), cell| *cell = value(top + i, left + j))
    });
    let ours = only(|| {
        if IS_FOR_LOOP {
            for ((i, j), cell) in b.indexed_iter_mut() {
                *cell = value(i, j);
            }
        } else {
            b.indexed_iter_mut().for_each(|((i, j), cell)| *cell = value(i, j));
        }
    });
    let times = compare(world, &mut [zip, ours]);
    assert_eq!(a.local(), b.local());
    times
}
