//! Copying a plane whose source is contiguous down its rows, and whose destination along its columns.
//!
//! Each tile is turned in a buffer. So every cache line is read or written whole and at once, which
//! matters most where a stride is a power of two: all lines of a column then compete for one set.

use super::kernel::{Kernel, Plane, prefetch};
use std::{arch::x86_64::*, array::from_fn, mem::MaybeUninit, ptr};

const LINE: usize = 64;
/// A tile takes this much of each run of the source, and of each row of the destination.
const RUN_BYTES: usize = 256;
const ROW_BYTES: usize = 1024;
const MOST_ROWS: usize = 32;

/// It has a line to spare, so that the tile's rows too fall into different sets of the cache.
#[repr(C, align(64))]
struct TileRow([u8; ROW_BYTES + LINE]);

/// `None` for planes of other kinds, for cells of unusual sizes, and without AVX2.
pub fn choose(plane: &Plane, bypass_cache: bool) -> Option<Kernel> {
    let Plane { rows, columns, run, .. } = *plane;
    let is_dense = rows.from == run as isize && columns.to == run as isize;
    let fills_vectors = rows.len * run >= 16 && columns.len * run >= 32;
    if !(is_dense && fills_vectors && is_x86_feature_detected!("avx2")) {
        return None;
    }
    let [cached, streamed]: [Kernel; 2] = match run {
        1 => [by_tiles::<16, false>, by_tiles::<16, true>],
        2 => [by_tiles::<8, false>, by_tiles::<8, true>],
        4 => [by_tiles::<4, false>, by_tiles::<4, true>],
        8 => [by_tiles::<2, false>, by_tiles::<2, true>],
        16 => [by_tiles::<1, false>, by_tiles::<1, true>],
        _ => return None,
    };
    Some(if bypass_cache { streamed } else { cached })
}

/// `CELLS` cells fill 16 bytes, which is half a vector.
///
/// # Safety
///
/// As for a [`Kernel`] that [`choose`] gave for this plane.
#[target_feature(enable = "avx2")]
unsafe fn by_tiles<const CELLS: usize, const STREAM: bool>(
    plane: &Plane,
    from: *const u8,
    to: *mut u8,
) {
    let (Plane { rows, columns, .. }, size) = (*plane, 16 / CELLS);
    let mut tile = MaybeUninit::<[TileRow; MOST_ROWS]>::uninit();
    let tile = tile.as_mut_ptr().cast::<TileRow>();
    for (first, width) in parts(columns.len, 2 * CELLS, ROW_BYTES / size) {
        for (top, height) in parts(rows.len, CELLS, MOST_ROWS.min(RUN_BYTES / size)) {
            // SAFETY: each part lies within its axis, so its cells lie in the plane, and they fit the
            // tile. All of the tile that is read has just been written.
            unsafe {
                let source = from.offset(first as isize * columns.from).add(top * size);
                fill_tile::<CELLS>(source, columns.from, tile, [height, width]);
                for row in 0..height {
                    let place = to.offset((top + row) as isize * rows.to).add(first * size);
                    write_row::<STREAM>(tile.add(row).cast(), place, width * size, rows.to);
                }
            }
        }
    }
    if STREAM {
        // This orders streamed stores before any later one.
        _mm_sfence();
    }
}

/// Cuts `len`, which is at least `least`, into starts and lengths from `least` to `most`, which is at
/// least twice that. They do not overlap, since streamed bytes may not be touched before the fence.
#[inline(always)]
fn parts(len: usize, least: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    let edge =
        move |part: usize| if part * most < len { (part * most).min(len - least) } else { len };
    (0..len.div_ceil(most)).map(move |part| (edge(part), edge(part + 1) - edge(part)))
}

/// The starts of steps that cover `len`, which is at least one step. The last may overlap the one before.
#[inline(always)]
fn steps(len: usize, step: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(step)).map(move |index| (index * step).min(len - step))
}

/// # Safety
///
/// The source has `width` runs of `height` cells, `stride` bytes apart. They fit the tile, and are at
/// least `2 * CELLS` runs of `CELLS`.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn fill_tile<const CELLS: usize>(
    source: *const u8,
    stride: isize,
    tile: *mut TileRow,
    [height, width]: [usize; 2],
) {
    let size = 16 / CELLS;
    let run_bytes = RUN_BYTES.min(MOST_ROWS * size).max(LINE);
    for first in steps(width, 2 * CELLS) {
        let run = |index: usize| source.wrapping_offset((first + index) as isize * stride);
        // The processor cannot follow so many runs by itself, so we fetch two tiles ahead.
        for index in 0..2 * CELLS {
            for line in 0..run_bytes / LINE {
                _mm_prefetch::<_MM_HINT_T1>(
                    run(index).wrapping_add(2 * run_bytes + line * LINE).cast(),
                );
            }
        }
        for top in steps(height, CELLS) {
            // SAFETY: these `CELLS` rows of `2 * CELLS` columns lie within the source and the tile.
            unsafe {
                let cells = |index: usize| run(index).add(top * size).cast();
                let squares =
                    from_fn(|index| _mm256_loadu2_m128i(cells(index + CELLS), cells(index)));
                for (row, vector) in turned::<CELLS>(squares).into_iter().enumerate() {
                    _mm256_storeu_si256(tile.add(top + row).byte_add(first * size).cast(), vector);
                }
            }
        }
    }
}

/// Transposes two squares, one in each half of the vectors. A round interleaves the first rows with the
/// last ones, which moves one bit of a cell's row number to its column number.
#[inline]
#[target_feature(enable = "avx2")]
fn turned<const CELLS: usize>(mut rows: [__m256i; CELLS]) -> [__m256i; CELLS] {
    for _ in 0..CELLS.ilog2() {
        let earlier = rows;
        for index in 0..CELLS / 2 {
            let (a, b) = (earlier[index], earlier[index + CELLS / 2]);
            (rows[2 * index], rows[2 * index + 1]) = match CELLS {
                2 => (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)),
                4 => (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)),
                8 => (_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)),
                _ => (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)),
            };
        }
    }
    rows
}

/// Copies a row of a tile to its place, and fetches a later row's; places are `stride` apart. With
/// `STREAM`, whole lines are written without being fetched.
///
/// # Safety
///
/// Both are valid for `bytes`, and do not overlap.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn write_row<const STREAM: bool>(from: *const u8, to: *mut u8, bytes: usize, stride: isize) {
    let rows_ahead = if STREAM { 16 } else { 8 };
    let later = to.wrapping_offset(stride.wrapping_mul(rows_ahead));
    let fetch = |at: usize| prefetch(later.wrapping_add(at));
    if !STREAM || bytes < 2 * LINE {
        (0..bytes).step_by(LINE).for_each(fetch);
        fetch(bytes - 1);
        // SAFETY: as the caller vouches.
        return unsafe { ptr::copy_nonoverlapping(from, to, bytes) };
    }
    let head = to.addr().wrapping_neg() % LINE;
    let tail = bytes - (bytes - head) % LINE;
    // SAFETY: the three parts make up the row, and the middle one is whole lines.
    unsafe {
        if head > 0 {
            fetch(0);
            ptr::copy_nonoverlapping(from, to, head);
        }
        for at in (head..tail).step_by(LINE / 2) {
            _mm256_stream_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()));
        }
        if tail < bytes {
            fetch(bytes - 1);
            ptr::copy_nonoverlapping(from.add(tail), to.add(tail), bytes - tail);
        }
    }
}
