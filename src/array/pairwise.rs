//! The loops that reduce one rank's cells: in vectors, and pairwise, so that rounding grows only
//! with the logarithm of their number.

use crate::sys::memory::vectorized;
use ndarray::{ArrayView, Axis, Dimension};
use smallvec::SmallVec;
use std::{array::from_fn, slice};

/// Cells that lie side by side in memory, at the same indices of `N` arrays. It is never empty.
pub type Run<'a, T, const N: usize> = [&'a [T]; N];

/// The cells of a batch where nothing rounds. An integer sum can take no more at once.
pub const LONG_BATCH: usize = 32 << 10;

/// Hands `visit` all cells of some views of one shape, which is not empty, in batches of runs of one
/// length, with at most `most_cells` in each.
#[inline]
pub fn for_each_batch<T, D: Dimension, const N: usize>(
    mut views: [ArrayView<'_, T, D>; N],
    most_cells: usize,
    mut visit: impl FnMut(&[Run<T, N>]),
) {
    const MOST_RUNS: usize = 64;
    let mut visit_long = |run: Run<T, N>| {
        for start in (0..run[0].len()).step_by(most_cells) {
            visit(&[run.map(|cells| &cells[start..cells.len().min(start + most_cells)])]);
        }
    };
    let first = views[0].clone();
    let whole = views.each_ref().map(|view| view.to_slice_memory_order().unwrap_or_default());
    if (0..N).all(|n| !whole[n].is_empty() && views[n].strides().iter().eq(first.strides())) {
        return visit_long(whole);
    }

    let long_axes = (0..first.ndim()).filter(|&axis| first.shape()[axis] > 1);
    let axis =
        Axis(long_axes.min_by_key(|&axis| first.strides()[axis].unsigned_abs()).unwrap_or(0));
    if first.stride_of(axis) < 0 {
        views.iter_mut().for_each(|view| view.invert_axis(axis));
    }
    let has_rows = views.iter().all(|view| view.stride_of(axis) == 1);
    let width = if has_rows { first.len_of(axis) } else { 1 };
    if width > most_cells {
        return for_each_run(&views, Some(axis), visit_long);
    }
    let (mut batch, mut len) = ([[&[][..]; N]; MOST_RUNS], 0);
    let full = MOST_RUNS.min(most_cells / width);
    for_each_run(&views, has_rows.then_some(axis), |run| {
        (batch[len], len) = (run, len + 1);
        if len == full {
            visit(&batch[..len]);
            len = 0;
        }
    });
    if len > 0 {
        visit(&batch[..len]);
    }
}

/// Visits the rows along `axis`, where all strides are 1, or else the single cells.
#[inline]
fn for_each_run<'a, T, D: Dimension, const N: usize>(
    views: &'a [ArrayView<'_, T, D>; N],
    axis: Option<Axis>,
    mut visit: impl FnMut(Run<'a, T, N>),
) {
    if let Some(axis) = axis {
        let mut rows = views.each_ref().map(|view| view.lanes(axis).into_iter());
        for _ in 0..rows[0].len() {
            visit(from_fn(|n| rows[n].next().and_then(|row| row.to_slice()).expect("a row")));
        }
    } else {
        let mut cells = views.each_ref().map(|view| view.iter());
        for _ in 0..cells[0].len() {
            visit(from_fn(|n| slice::from_ref(cells[n].next().expect("views of one shape"))));
        }
    }
}

/// The cells of a batch that is short enough for rounding not to build up within it.
pub fn short_batch<T>() -> usize {
    ((32 << 10) / size_of::<T>()).max(8 << 10)
}

/// Turns each batch into a partial result, and joins those as a balanced tree.
#[inline]
pub fn pairwise<T, D: Dimension, A, const N: usize>(
    views: [ArrayView<'_, T, D>; N],
    most_cells: usize,
    of_batch: impl Fn(&[Run<T, N>]) -> A,
    join: impl Fn(A, A) -> A,
) -> A {
    // There is one subtree for each bit of `count` that is set, and they join as those bits carry.
    let (mut subtrees, mut count) = (SmallVec::<A, 16>::new(), 0usize);
    for_each_batch(views, most_cells, |batch| {
        let mut total = of_batch(batch);
        for _ in 0..count.trailing_ones() {
            total = join(subtrees.pop().expect("a subtree for this bit"), total);
        }
        subtrees.push(total);
        count += 1;
    });
    subtrees.into_iter().rev().reduce(|later, earlier| join(earlier, later)).expect("a cell")
}

/// Joins the `term` of each cell of a batch. The compiler may not reorder floats, but it can put
/// independent lanes in a vector.
#[inline]
pub fn in_lanes<T: Copy, A: Copy, const N: usize>(
    batch: &[Run<T, N>],
    term: impl Fn([T; N]) -> A,
    join: impl Fn(A, A) -> A,
) -> A {
    vectorized(
        #[inline(always)]
        || match batch[0][0].len() {
            32.. => join_lanes::<_, _, N, 32, 8>(batch, term, join),
            8.. => join_lanes::<_, _, N, 8, 4>(batch, term, join),
            _ => join_lanes::<_, _, N, 1, 1>(batch, term, join),
        },
    )
}

/// Each run is taken `LANES` cells at a time, then `FEW` at a time, and then singly. The lanes begin
/// with the first cells, since no complex number leaves every other as it is: 1 × ∞ has a NaN in it.
#[inline(always)]
fn join_lanes<T: Copy, A: Copy, const N: usize, const LANES: usize, const FEW: usize>(
    batch: &[Run<T, N>],
    term: impl Fn([T; N]) -> A,
    join: impl Fn(A, A) -> A,
) -> A {
    let mut lanes = [term(from_fn(|n| batch[0][n][0])); LANES];
    for (at, lane) in lanes.iter_mut().enumerate() {
        *lane = term(from_fn(|n| batch[0][n][at]));
    }
    let (mut singles, mut taken) = (None, LANES);
    for run in batch {
        let rest: Run<T, N> = from_fn(|n| &run[n][taken..]);
        let rest = join_chunks::<_, _, N, LANES>(&mut lanes, rest, &term, &join);
        let rest = join_chunks::<_, _, N, FEW>(&mut lanes, rest, &term, &join);
        if let Some(last) =
            (0..rest[0].len()).map(|at| term(from_fn(|n| rest[n][at]))).reduce(&join)
        {
            singles = Some(singles.map_or(last, |earlier| join(earlier, last)));
        }
        taken = 0;
    }
    let total = join_halves(lanes, &join);
    singles.map_or(total, |singles| join(total, singles))
}

/// Joins whole chunks of `WIDTH` cells into the first lanes, and returns the cells left over.
#[inline(always)]
fn join_chunks<'a, T: Copy, A: Copy, const N: usize, const WIDTH: usize>(
    all_lanes: &mut [A],
    run: Run<'a, T, N>,
    term: &impl Fn([T; N]) -> A,
    join: &impl Fn(A, A) -> A,
) -> Run<'a, T, N> {
    // A copy can stay in registers, since it plainly does not overlap the cells.
    let mut lanes: [A; WIDTH] = *all_lanes.first_chunk().expect("enough lanes");
    let count = run[0].len() / WIDTH;
    let chunks: [&[[T; WIDTH]]; N] = from_fn(|n| &run[n].as_chunks().0[..count]);
    #[allow(clippy::needless_range_loop, reason = "the index is into each array's chunks")]
    for chunk in 0..count {
        for (at, lane) in lanes[..WIDTH].iter_mut().enumerate() {
            *lane = join(*lane, term(from_fn(|n| chunks[n][chunk][at])));
        }
    }
    all_lanes[..WIDTH].copy_from_slice(&lanes);
    from_fn(|n| &run[n][count * WIDTH..])
}

#[inline(always)]
fn join_halves<A: Copy, const LANES: usize>(lanes: [A; LANES], join: impl Fn(A, A) -> A) -> A {
    // Seen from the loops above, these steps would make the compiler choose narrower vectors.
    let mut lanes = std::hint::black_box(from_fn::<A, LANES, _>(|at| lanes[at]));
    for half in [16, 8, 4, 2, 1] {
        for at in 0..if half < LANES { half } else { 0 } {
            lanes[at] = join(lanes[at], lanes[half + at]);
        }
    }
    lanes[0]
}
