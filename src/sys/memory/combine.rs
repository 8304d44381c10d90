//! The innermost loops of a combine. The copy kernels are of no use here: they write some bytes twice.

use super::{kernel::Plane, vectorized};
use bytemuck::Pod;
use std::marker::PhantomData;

/// A way to combine cells, with their type erased.
pub type Combiner<'a> = &'a dyn CombineKernel;

pub trait CombineKernel {
    /// Combines each cell of the plane at `from` into the one at `to`, row by row.
    ///
    /// # Safety
    ///
    /// All runs of the plane are valid at both addresses. They may overlap.
    unsafe fn run(&self, plane: &Plane, from: *const u8, to: *mut u8);
}

struct Elementwise<T, F>(F, PhantomData<T>);

/// `combine` gets the destination's cell, and then the one that arrives.
pub fn elementwise<T: Pod>(combine: impl Fn(T, T) -> T) -> impl CombineKernel {
    Elementwise(combine, PhantomData)
}

impl<T: Pod, F: Fn(T, T) -> T> CombineKernel for Elementwise<T, F> {
    unsafe fn run(&self, plane: &Plane, from: *const u8, to: *mut u8) {
        let Plane { rows, columns, run, .. } = *plane;
        assert!(run.is_multiple_of(size_of::<T>()), "runs are of whole elements");
        // The closures hold copies. What they borrowed would be read again after each write.
        let combine_run = move |from: *const u8, to: *mut u8, len: usize| {
            for index in 0..len {
                // SAFETY: the cell is within a run, and any bytes are a `T`.
                unsafe {
                    let (from, to) = (from.cast::<T>().add(index), to.cast::<T>().add(index));
                    to.write_unaligned(self.0(to.read_unaligned(), from.read_unaligned()));
                }
            }
        };
        let combine_at = move |row: usize, column: usize, len: usize| {
            let (row, column) = (row as isize, column as isize);
            let from = from.wrapping_offset(row * rows.from + column * columns.from);
            combine_run(from, to.wrapping_offset(row * rows.to + column * columns.to), len);
        };
        let cells = move || {
            (0..rows.len).flat_map(move |row| (0..columns.len).map(move |column| (row, column)))
        };
        // Single cells each miss the cache, and a short loop lets the processor wait for many at once.
        match (run / size_of::<T>(), columns.len) {
            (1, 2) => (0..rows.len).for_each(|row| {
                combine_at(row, 0, 1);
                combine_at(row, 1, 1);
            }),
            (1, _) => cells().for_each(|(row, column)| combine_at(row, column, 1)),
            (len, _) => vectorized(
                #[inline(always)]
                move || {
                    for row in 0..rows.len {
                        for column in 0..columns.len {
                            combine_at(row, column, len);
                        }
                    }
                },
            ),
        }
    }
}
