//! A copy between two boxes of cells, cut into bounded slabs and reduced to the fewest loops.

use super::{
    Cells, Memory,
    kernel::{self, Axis, Plane},
    view::Anchor,
};
use crate::geometry::{Region, Slabs, shape_of};
use smallvec::SmallVec;
use std::cmp::Reverse;

/// One end of a copy.
#[derive(Clone, Copy)]
pub enum End<'a> {
    Array(&'a Cells),
    /// Packed bytes, in which each slab starts at this offset.
    Packed(usize),
}

#[derive(Debug)]
pub struct StridedCopy {
    /// From one slab to the next. The last of these axes is the one that is cut.
    steps: SmallVec<[Axis; 2]>,
    full: Loops,
    /// For the last slab along the cut axis, if that is shorter.
    short: Option<Box<Loops>>,
    slabs: usize,
}

impl StridedCopy {
    /// The slabs are those of [`Slabs`]. `bypass_cache` is for a destination that is too large to stay
    /// in the cache anyway.
    pub fn new(from: End<'_>, to: End<'_>, most_bytes: usize, bypass_cache: bool) -> Self {
        let ((End::Array(cells), _) | (_, End::Array(cells))) = (from, to) else {
            panic!("a copy has an array at one end")
        };
        assert!(
            [from, to]
                .iter()
                .all(|end| !matches!(end, End::Array(other) if other.shape() != cells.shape()))
        );
        let slabs = Slabs::new(cells.shape(), most_bytes);
        let loops = |shape: &[usize]| {
            let region: Region = shape.iter().map(|&len| 0..len).collect();
            let [from, to] = [from, to].map(|end| match end {
                End::Array(cells) => cells.part(&region),
                End::Packed(start) => cells.part(&region).packed_at(start),
            });
            Loops::new(&from, &to, bypass_cache)
        };
        let step = |(axis, (&len, &slab)): (usize, (&usize, &usize))| {
            let stride = |end| {
                if let End::Array(cells) = end { cells.strides[axis] * slab as isize } else { 0 }
            };
            (slab < len).then(|| Axis {
                len: len.div_ceil(slab),
                from: stride(from),
                to: stride(to),
            })
        };
        let last = shape_of(&slabs.get(slabs.count() - 1));
        Self {
            steps: cells.shape().iter().zip(slabs.largest()).enumerate().filter_map(step).collect(),
            full: loops(slabs.largest()),
            short: (&last[..] != slabs.largest()).then(|| Box::new(loops(&last))),
            slabs: slabs.count(),
        }
    }

    #[inline]
    pub fn slabs(&self) -> usize {
        self.slabs
    }

    #[inline]
    pub fn bytes(&self, slab: usize) -> usize {
        self.loops(slab).bytes
    }

    /// How many bytes at a time it copies.
    pub fn run_bytes(&self) -> usize {
        self.full.plane.run
    }

    #[inline]
    fn loops(&self, slab: usize) -> &Loops {
        match (&self.short, self.steps.last()) {
            (Some(short), Some(cut)) if slab % cut.len == cut.len - 1 => short,
            _ => &self.full,
        }
    }

    /// Copies one slab. The two boxes may be in one array; the plan keeps them apart.
    #[inline]
    pub fn run(&self, slab: usize, from: Memory<'_>, to: Memory<'_>) {
        assert!(slab < self.slabs);
        let loops = self.loops(slab);
        let (mut from, mut to, mut rest) =
            (from.resolve(&loops.from, false), to.resolve(&loops.to, true), slab);
        for step in self.steps.iter().rev() {
            let at = (rest % step.len) as isize;
            (from, to, rest) = (
                from.wrapping_offset(at * step.from),
                to.wrapping_offset(at * step.to),
                rest / step.len,
            );
        }
        // SAFETY: both boxes lie in their memory, and the loops visit exactly one slab of them.
        unsafe { loops.repeat(&loops.outer, from, to) }
    }
}

/// The copy of one slab, as if it were the first.
#[derive(Debug)]
struct Loops {
    from: Anchor,
    to: Anchor,
    outer: SmallVec<[Axis; 2]>,
    plane: Plane,
    kernel: kernel::Kernel,
    bytes: usize,
}

impl Loops {
    fn new(from: &Cells, to: &Cells, bypass_cache: bool) -> Self {
        let all = from.shape.iter().zip(&from.strides).zip(&to.strides);
        let mut sorted: SmallVec<[Axis; 8]> = all
            .map(|((&len, &from), &to)| Axis { len, from, to })
            .filter(|axis| axis.len > 1)
            .collect();
        sorted.sort_by_key(|axis| Reverse(axis.to.unsigned_abs()));

        let mut outer = SmallVec::<[Axis; 2]>::new();
        for axis in sorted {
            match outer.last_mut() {
                Some(last)
                    if (last.from, last.to)
                        == (axis.from * axis.len as isize, axis.to * axis.len as isize) =>
                {
                    *last = Axis { len: last.len * axis.len, ..axis };
                }
                _ => outer.push(axis),
            }
        }
        let run = match outer.last() {
            Some(&Axis { len, from: 1, to: 1 }) => outer.pop().map_or(1, |_| len),
            _ => 1,
        };
        let columns = outer.pop().unwrap_or(Axis::SINGLE);
        // If the source is densest along another axis, this is a transpose, and goes in tiles.
        let densest = (0..outer.len()).min_by_key(|&index| outer[index].from.unsigned_abs());
        let across =
            densest.filter(|&index| outer[index].from.unsigned_abs() < columns.from.unsigned_abs());
        let rows =
            across.map(|index| outer.remove(index)).or_else(|| outer.pop()).unwrap_or(Axis::SINGLE);
        let plane = Plane { rows, columns, run, is_transpose: across.is_some() };
        let kernel = kernel::choose(run, bypass_cache);
        Self {
            bytes: from.bytes(),
            from: from.anchor.clone(),
            to: to.anchor.clone(),
            outer,
            plane,
            kernel,
        }
    }

    /// # Safety
    ///
    /// The cells that `axes` and the plane span from each address are valid and do not overlap.
    unsafe fn repeat(&self, axes: &[Axis], from: *const u8, to: *mut u8) {
        // SAFETY: each step stays within the cells that the caller vouches for.
        unsafe {
            let Some((axis, inner)) = axes.split_first() else {
                return (self.kernel)(&self.plane, from, to);
            };
            for step in 0..axis.len as isize {
                self.repeat(inner, from.offset(step * axis.from), to.offset(step * axis.to));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{End, StridedCopy};
    use crate::sys::memory::{Cells, RawView};
    use ndarray::{Array3, s};

    /// Every kernel, with and without streaming, at odd addresses, between all kinds of strides.
    #[test]
    fn copies_match_ndarray() {
        let mut rng = fastrand::Rng::with_seed(1);
        for run in (1..=140).chain([255, 511, 512, 513, 575, 1000, 4099]) {
            for _ in 0..4 {
                let (rows, columns) = if run < 20 {
                    (rng.usize(1..70), rng.usize(1..70))
                } else {
                    (3, rng.usize(1..4))
                };
                let source =
                    Array3::from_shape_simple_fn((columns, 2 * rows, run + 3), || rng.u8(..));
                let step = [1, -1, 2][rng.usize(..3)];
                let from = source
                    .slice(s![.., ..;step, 3..])
                    .permuted_axes([1, 0, 2])
                    .slice_move(s![..rows, .., ..]);
                let mut found = Array3::<u8>::zeros((rows, columns + 1, run + rng.usize(..3)));
                let mut expected = found.clone();
                expected.slice_mut(s![.., 1.., ..run]).assign(&from);

                let (reading, writing) = (RawView::reading(&from), RawView::writing(&mut found));
                let frames = [reading.frame(), writing.frame()];
                let cells = [(&frames[0], [0, 0, 0]), (&frames[1], [0, 1, 0])]
                    .map(|(frame, corner)| Cells::new(frame, &corner, from.shape(), None));
                let copy = StridedCopy::new(
                    End::Array(&cells[0]),
                    End::Array(&cells[1]),
                    rng.usize(run / 2..=2 * from.len()),
                    rng.bool(),
                );
                for slab in 0..copy.slabs() {
                    copy.run(
                        slab,
                        reading.bind(&frames[0]).unwrap(),
                        writing.bind(&frames[1]).unwrap(),
                    );
                }
                assert_eq!(found, expected, "runs of {run}");
            }
        }
    }
}
