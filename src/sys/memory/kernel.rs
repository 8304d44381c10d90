//! The innermost loops of every copy: a plane of equal runs of bytes.

use std::ptr;

/// A loop, with its strides in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    pub from: isize,
    pub to: isize,
}

impl Axis {
    pub const SINGLE: Self = Self { len: 1, from: 0, to: 0 };
}

#[derive(Clone, Copy, Debug)]
pub struct Plane {
    pub rows: Axis,
    pub columns: Axis,
    pub run: usize,
    pub is_transpose: bool,
}

/// Copies a plane. All its runs must be valid at both addresses. Runs that overlap give wrong values, but no
/// undefined behaviour.
pub type Kernel = unsafe fn(&Plane, *const u8, *mut u8);

/// From this length on, a run that goes through the cache is left to `memcpy`.
pub const LONG_RUN: usize = 4096;

/// Short runs get fixed-size moves, since a call to `memcpy` would cost more than the copy.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn choose(plane: &Plane, bypass_cache: bool) -> Kernel {
    match plane.run {
        1 => exact::<1>,
        2 => exact::<2>,
        3 => two_moves::<2>,
        4 => exact::<4>,
        5..8 => two_moves::<4>,
        8 => exact::<8>,
        9..16 => two_moves::<8>,
        16 => exact::<16>,
        17..=32 => two_moves::<16>,
        #[cfg(target_arch = "x86_64")]
        33..=64 if is_x86_feature_detected!("avx") => two_wide_moves::<32>,
        #[cfg(target_arch = "x86_64")]
        65..=128 if is_x86_feature_detected!("avx") => two_wide_moves::<64>,
        33..=64 => two_moves::<32>,
        65..=128 => two_moves::<64>,
        #[cfg(target_arch = "x86_64")]
        256.. if bypass_cache && is_x86_feature_detected!("avx") => by_lines::<true>,
        #[cfg(target_arch = "x86_64")]
        129..LONG_RUN if is_x86_feature_detected!("avx") => by_lines::<false>,
        #[cfg(target_arch = "x86_64")]
        LONG_RUN.. if is_x86_feature_detected!("avx") => long_avoiding_4k_aliasing,
        _ => long,
    }
}

/// Copies a slice with the kernel that runs of `run_bytes` get.
pub fn copy_in_runs(from: &[u8], to: &mut [u8], run_bytes: usize, bypass_cache: bool) {
    assert!(from.len() == to.len() && !from.is_empty());
    let run = run_bytes.min(from.len());
    let columns = Axis { len: from.len() / run, from: run as isize, to: run as isize };
    let plane = Plane { rows: Axis::SINGLE, columns, run, is_transpose: false };
    // SAFETY: the runs follow each other in the two slices.
    unsafe { choose(&plane, bypass_cache)(&plane, from.as_ptr(), to.as_mut_ptr()) }
    to[columns.len * run..].copy_from_slice(&from[columns.len * run..]);
}

/// # Safety
///
/// As for a [`Kernel`], with `copy_run` copying one run.
#[inline(always)]
unsafe fn for_each_run(
    plane: &Plane,
    from: *const u8,
    to: *mut u8,
    copy_run: impl Fn(*const u8, *mut u8),
) {
    const TILE: usize = 32;
    let Plane { rows, columns, run, is_transpose } = *plane;
    let cell = |row: usize, column: usize| {
        let (row, column) = (row as isize, column as isize);
        // SAFETY: the loops below stay within the plane.
        unsafe {
            copy_run(
                from.offset(row * rows.from + column * columns.from),
                to.offset(row * rows.to + column * columns.to),
            )
        }
    };
    if columns.len == 2 {
        for row in 0..rows.len {
            cell(row, 0);
            cell(row, 1);
        }
    } else if is_transpose && run < 64 {
        for first_row in (0..rows.len).step_by(TILE) {
            for first_column in (0..columns.len).step_by(TILE) {
                for row in first_row..rows.len.min(first_row + TILE) {
                    (first_column..columns.len.min(first_column + TILE))
                        .for_each(|column| cell(row, column));
                }
            }
        }
    } else {
        for row in 0..rows.len {
            (0..columns.len).for_each(|column| cell(row, column));
        }
    }
}

unsafe fn exact<const N: usize>(plane: &Plane, from: *const u8, to: *mut u8) {
    // SAFETY: a `Kernel` that is chosen for runs of `N` bytes.
    unsafe { for_each_run(plane, from, to, |from, to| ptr::copy(from, to, N)) }
}

/// Covers a run with one move from each end.
#[inline(always)]
unsafe fn two_moves<const N: usize>(plane: &Plane, from: *const u8, to: *mut u8) {
    let rest = plane.run - N;
    // SAFETY: a `Kernel` that is chosen for runs of `N` to `2 * N` bytes.
    unsafe {
        for_each_run(plane, from, to, |from, to| {
            ptr::copy(from, to, N);
            ptr::copy(from.add(rest), to.add(rest), N);
        });
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn two_wide_moves<const N: usize>(plane: &Plane, from: *const u8, to: *mut u8) {
    // SAFETY: the same `Kernel`, chosen on a processor with AVX.
    unsafe { two_moves::<N>(plane, from, to) }
}

unsafe fn long(plane: &Plane, from: *const u8, to: *mut u8) {
    let run = plane.run;
    // SAFETY: a `Kernel` for any run.
    unsafe { for_each_run(plane, from, to, |from, to| ptr::copy(from, to, run)) }
}

/// On AMD's Zen 3, `memcpy` is over ten times slower if the destination lies just past the source
/// within its page. A large `Vec` begins 16 bytes into a page and a window at 0, so that is common.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn long_avoiding_4k_aliasing(plane: &Plane, from: *const u8, to: *mut u8) {
    let one_run = Plane { rows: Axis::SINGLE, columns: Axis::SINGLE, ..*plane };
    // SAFETY: a `Kernel` that is chosen for runs of many lines on a processor with AVX.
    unsafe {
        for_each_run(plane, from, to, |from, to| {
            match to.addr().wrapping_sub(from.addr()) % 4096 {
                1..32 => by_lines::<false>(&one_run, from, to),
                _ => ptr::copy(from, to, one_run.run),
            }
        });
    }
}

/// Writes whole cache lines; if `STREAM`, without reading them first or keeping them.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn by_lines<const STREAM: bool>(plane: &Plane, from: *const u8, to: *mut u8) {
    use std::arch::x86_64::{
        _mm_sfence, _mm256_loadu_si256, _mm256_store_si256, _mm256_stream_si256,
    };
    let run = plane.run;
    // The processor's own prefetching follows a run past its end, not to the next one.
    let ahead = if plane.columns.len > 1 && run <= 16384 {
        plane.columns.from.wrapping_mul(2048usize.div_ceil(run) as isize)
    } else {
        2048
    };
    // SAFETY: a `Kernel` that is chosen for runs of over two lines on a processor with AVX. Lines
    // are stored at aligned addresses, and the fence orders streamed stores before any later one.
    unsafe {
        for_each_run(plane, from, to, |from, to| {
            let head = to.addr().wrapping_neg() % 64;
            let tail = run - (run - head) % 64;
            // An ordinary store to a streamed line would fetch it back, so those ends are exact.
            let (first, last) = if STREAM { (head, run - tail) } else { (64, 64) };
            if head > 0 {
                ptr::copy(from, to, first);
            }
            let mut line = head;
            while line < tail {
                prefetch(from.wrapping_add(line).wrapping_offset(ahead));
                for half in [line, line + 32] {
                    let (place, bytes) =
                        (to.add(half).cast(), _mm256_loadu_si256(from.add(half).cast()));
                    if STREAM {
                        _mm256_stream_si256(place, bytes)
                    } else {
                        _mm256_store_si256(place, bytes)
                    }
                }
                line += 64;
            }
            if tail < run {
                ptr::copy(from.add(run - last), to.add(run - last), last);
            }
        });
        if STREAM {
            _mm_sfence();
        }
    }
}

/// Starts to take a cache line from other cores, ahead of a store. A store that has to do so itself
/// holds up all later ones.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch_for_write<T>(place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory, and every x86-64 processor takes this one.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to fetch a cache line, to read it. Any address will do.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch<T>(place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes no memory, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(place.cast());
    }
}

/// Runs `work` with AVX2 if the processor has it. Only code that is inlined into `work` gains, so
/// mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}

#[cfg(test)]
mod tests {
    use super::copy_in_runs;

    #[test]
    fn long_runs_are_copied_at_any_distance_within_a_page() {
        let (mut rng, len) = (fastrand::Rng::with_seed(1), 3 * 4096 + 77);
        let from = Vec::from_iter((0..len).map(|_| rng.u8(1..)));
        for distance in (0..70).chain([4095]) {
            let mut memory = vec![0; len + 4096];
            let start =
                (from.as_ptr().addr() + distance).wrapping_sub(memory.as_ptr().addr()) % 4096;
            copy_in_runs(&from, &mut memory[start..][..len], 4096 + distance, false);
            assert_eq!(memory[start..][..len], from);
            assert_eq!(memory.iter().filter(|&&byte| byte != 0).count(), len);
        }
    }
}
