//! A copy between two boxes of cells, cut into bounded slabs and reduced to the fewest loops.

use super::{
    Cells, Combiner, Memory, Strides,
    kernel::{self, Axis, Plane},
};
use crate::geometry::{Dims, Offsets, Slabs, row_major_strides, shape_of, volume};
use smallvec::SmallVec;
use std::{cmp::Reverse, collections::HashMap, rc::Rc};

/// One end of a copy.
#[derive(Clone, Copy)]
pub enum End<'a> {
    Array(&'a Cells),
    /// Packed bytes, in which each slab starts at this offset.
    Packed(usize),
}

/// A copy, or a combine, that is ready to run. Boxes that overlap give wrong values, but no
/// undefined behaviour.
#[derive(Clone)]
pub struct StridedCopy {
    pattern: Rc<Pattern>,
    /// Where the source and the destination start, in bytes.
    offsets: [isize; 2],
}

/// All of a copy but where its boxes start. The many copies of a transfer have few patterns.
struct Pattern {
    /// The source's and the destination's, unless packed.
    arrays: [Option<Rc<Strides>>; 2],
    /// From one slab to the next. The last of these axes is the one that is cut.
    steps: SmallVec<Axis, 2>,
    full: Loops,
    /// For the last slab along the cut axis, if that is shorter.
    short: Option<Box<Loops>>,
    slabs: usize,
}

type Key = (Dims, [Option<(*const Strides, Offsets)>; 2], usize, bool);

/// Makes copies that share their patterns.
#[derive(Default)]
pub struct Patterns(HashMap<Key, Rc<Pattern>>);

impl Patterns {
    /// The slabs are those of [`Slabs`]. `bypass_cache` is for a destination that is too large to
    /// stay in the cache anyway.
    pub fn copy(&mut self, ends: [End; 2], most_bytes: usize, bypass_cache: bool) -> StridedCopy {
        let cells = ends.map(|end| if let End::Array(cells) = end { Some(cells) } else { None });
        let shape = &cells[0].or(cells[1]).expect("a copy has an array at one end").shape;
        assert!(cells.iter().flatten().all(|cells| cells.shape == *shape));
        let arrays = cells.map(|cells| cells.map(|c| (Rc::as_ptr(&c.array), c.strides.clone())));
        let pattern = (self.0.entry((shape.clone(), arrays, most_bytes, bypass_cache)))
            .or_insert_with(|| Rc::new(Pattern::new(shape, cells, most_bytes, bypass_cache)));
        let offsets = ends.map(|end| match end {
            End::Array(cells) => cells.offset,
            End::Packed(start) => start.try_into().expect("an offset within a chunk"),
        });
        StridedCopy { pattern: pattern.clone(), offsets }
    }

    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.0.len() * (size_of::<Pattern>() + size_of::<Loops>())
    }
}

impl Pattern {
    fn new(shape: &[usize], ends: [Option<&Cells>; 2], most_bytes: usize, bypass: bool) -> Self {
        let slabs = Slabs::new(shape, most_bytes);
        let loops = |slab: &[usize]| {
            let [from, to] =
                ends.map(|end| end.map_or_else(|| row_major_strides(slab), |c| c.strides.clone()));
            let axis = |axis: usize| Axis { len: slab[axis], from: from[axis], to: to[axis] };
            Loops::new(merge_axes((0..slab.len()).map(axis)), volume(slab), bypass)
        };
        let step = |(axis, (&len, &slab)): (usize, (&usize, &usize))| {
            let [from, to] = ends.map(|end| end.map_or(0, |c| c.strides[axis] * slab as isize));
            (slab < len).then(|| Axis { len: len.div_ceil(slab), from, to })
        };
        let last = shape_of(&slabs.get(slabs.count() - 1));
        Self {
            arrays: ends.map(|end| end.map(|cells| cells.array.clone())),
            steps: shape.iter().zip(slabs.largest()).enumerate().filter_map(step).collect(),
            full: loops(slabs.largest()),
            short: (&last[..] != slabs.largest()).then(|| Box::new(loops(&last))),
            slabs: slabs.count(),
        }
    }
}

impl StridedCopy {
    #[inline]
    pub fn slabs(&self) -> usize {
        self.pattern.slabs
    }

    #[inline]
    pub fn bytes(&self, slab: usize) -> usize {
        self.loops(slab).bytes
    }

    /// Where a slab ends in the packed bytes at one end of the copy.
    #[inline]
    pub fn packed_end(&self, slab: usize) -> usize {
        self.offsets[usize::from(self.pattern.arrays[0].is_some())] as usize + self.bytes(slab)
    }

    /// How many bytes at a time it copies.
    #[inline]
    pub fn run_bytes(&self) -> usize {
        self.pattern.full.plane.run
    }

    /// The same for copies that differ only in where their boxes start.
    pub fn pattern_id(&self) -> usize {
        Rc::as_ptr(&self.pattern).addr()
    }

    /// The axes of a slab in logical order, merged where they continue each other.
    pub(in crate::sys) fn axes(&self, slab: usize) -> &[Axis] {
        &self.loops(slab).in_order
    }

    /// Whether the source, and the destination, is an array.
    pub(in crate::sys) fn has_arrays(&self) -> [bool; 2] {
        self.pattern.arrays.each_ref().map(Option::is_some)
    }

    #[inline]
    fn loops(&self, slab: usize) -> &Loops {
        let Pattern { full, short, steps, .. } = &*self.pattern;
        let is_last_of_cut = || steps.last().is_some_and(|cut| slab % cut.len == cut.len - 1);
        short.as_deref().filter(|_| slab > 0 && is_last_of_cut()).unwrap_or(full)
    }

    /// Where a slab starts in the source, or in the destination, once it is shown to lie in there.
    #[inline(always)]
    pub(in crate::sys) fn start(
        &self,
        slab: usize,
        memory: Memory,
        is_destination: bool,
    ) -> *mut u8 {
        assert!(slab < self.slabs());
        let end = usize::from(is_destination);
        let packed_len = (self.offsets[end] as usize).saturating_add(self.bytes(slab));
        let offset = self.offsets[end] + if slab > 0 { self.slab_offset(slab, end) } else { 0 };
        let array = self.pattern.arrays[end].as_deref();
        memory.first(array, packed_len, is_destination).wrapping_offset(offset)
    }

    /// The bytes from the first slab to this one, at one end.
    fn slab_offset(&self, slab: usize, end: usize) -> isize {
        let (mut offset, mut rest) = (0, slab);
        for step in self.pattern.steps.iter().rev() {
            offset += (rest % step.len) as isize * [step.from, step.to][end];
            rest /= step.len;
        }
        offset
    }

    /// Copies one slab.
    #[inline]
    pub fn run(&self, slab: usize, from: Memory, to: Memory) {
        // Small copies have one slab. With that as a constant, finding it costs next to nothing.
        if slab == 0 { self.run_slab(0, from, to) } else { self.run_later_slab(slab, from, to) }
    }

    #[inline(never)]
    fn run_later_slab(&self, slab: usize, from: Memory, to: Memory) {
        self.run_slab(slab, from, to);
    }

    #[inline(always)]
    fn run_slab(&self, slab: usize, from: Memory, to: Memory) {
        let loops = self.loops(slab);
        let kernel = loops.kernels[usize::from(to.bypasses_cache)];
        let (from, to) = (self.start(slab, from, false), self.start(slab, to, true));
        // SAFETY: both boxes lie in their memory, and the loops visit exactly one slab of them.
        let copy_plane = |from, to| unsafe { kernel(&loops.plane, from, to) };
        match &loops.outer[..] {
            [] => copy_plane(from, to),
            outer => repeat(outer, from, to, &copy_plane),
        }
    }

    /// Combines one slab into the destination, in logical order.
    pub fn combine(&self, slab: usize, from: Memory, to: Memory, combine: Combiner) {
        let (mut outer, run) = match self.axes(slab) {
            [outer @ .., Axis { len, from: 1, to: 1 }] => (outer, *len),
            all => (all, 1),
        };
        let [columns, rows] =
            [(); 2].map(|()| outer.split_off_last().copied().unwrap_or(Axis::SINGLE));
        let plane = Plane { rows, columns, run, is_transpose: false };
        let (from, to) = (self.start(slab, from, false), self.start(slab, to, true));
        // SAFETY: as in `run`.
        repeat(outer, from, to, &|from, to| unsafe { combine.run(&plane, from, to) });
    }
}

/// Calls `visit` with the two addresses of each step of some nested loops.
fn repeat(axes: &[Axis], from: *const u8, to: *mut u8, visit: &impl Fn(*const u8, *mut u8)) {
    let Some((axis, inner)) = axes.split_first() else { return visit(from, to) };
    for step in 0..axis.len as isize {
        let (from, to) =
            (from.wrapping_offset(step * axis.from), to.wrapping_offset(step * axis.to));
        if inner.is_empty() { visit(from, to) } else { repeat(inner, from, to, visit) }
    }
}

type Axes = SmallVec<Axis, 3>;

/// Drops axes of one cell, and joins each axis with the next if that continues it at both ends.
fn merge_axes(axes: impl IntoIterator<Item = Axis>) -> Axes {
    let mut merged = Axes::new();
    for axis in axes.into_iter().filter(|axis| axis.len > 1) {
        let whole = (axis.from * axis.len as isize, axis.to * axis.len as isize);
        match merged.last_mut() {
            Some(outer) if (outer.from, outer.to) == whole => {
                *outer = Axis { len: outer.len * axis.len, ..axis };
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// The copy of one slab.
struct Loops {
    in_order: Axes,
    /// The same axes, in the order that is fastest, around a plane.
    outer: Axes,
    plane: Plane,
    /// The usual one, and one for memory that asks to bypass the cache.
    kernels: [kernel::Kernel; 2],
    bytes: usize,
}

impl Loops {
    fn new(in_order: Axes, bytes: usize, bypass_cache: bool) -> Self {
        let mut sorted = in_order.clone();
        sorted.sort_by_key(|axis| Reverse(axis.to.unsigned_abs()));
        let mut outer = merge_axes(sorted);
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
        let choose = |bypass| {
            #[cfg(target_arch = "x86_64")]
            if let Some(kernel) = super::transpose::choose(&plane, bypass) {
                return kernel;
            }
            kernel::choose(&plane, bypass)
        };
        Self { in_order, outer, plane, kernels: [bypass_cache, true].map(choose), bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::{End, Patterns};
    use crate::sys::memory::{Cells, RawView};
    use ndarray::{Array3, ArrayRef3, ArrayViewMut3, s};

    /// Rows of the destination start anywhere in a line, and are shorter or longer than a tile.
    #[test]
    fn transposes_match_ndarray() {
        let mut rng = fastrand::Rng::with_seed(2);
        for run in [1, 2, 4, 8, 16].repeat(40) {
            let (rows, columns, skipped) =
                (rng.usize(2..70), rng.usize(2..2200 / run), rng.usize(..64));
            let source = Array3::from_shape_simple_fn((columns, rows, run), || rng.u8(..));
            let from = source.view().permuted_axes([1, 0, 2]);
            for bypass_cache in [false, true] {
                let mut memory = vec![0; skipped + from.len()];
                let mut to = ArrayViewMut3::from_shape(from.dim(), &mut memory[skipped..]).unwrap();
                copy_box(&from, &mut to, [0; 3], rng.usize(run..=2 * from.len()), bypass_cache);
                assert_eq!(to, from);
            }
        }
    }

    fn copy_box(
        from: &ArrayRef3<u8>,
        to: &mut ArrayRef3<u8>,
        corner: [isize; 3],
        most_bytes: usize,
        bypass_cache: bool,
    ) {
        let views = [RawView::reading(from), RawView::writing(to)];
        let arrays = views.map(|view| view.strides());
        let cells = [(&arrays[0], [0; 3]), (&arrays[1], corner)]
            .map(|(array, corner)| Cells::new(array, &corner, from.shape(), &[], |_| 0));
        let copy =
            Patterns::default().copy(cells.each_ref().map(End::Array), most_bytes, bypass_cache);
        let [from, to] = [0, 1].map(|end| views[end].bind(&arrays[end]).unwrap());
        (0..copy.slabs()).for_each(|slab| copy.run(slab, from, to));
    }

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

                let most_bytes = rng.usize(run / 2..=2 * from.len());
                copy_box(&from, &mut found, [0, 1, 0], most_bytes, rng.bool());
                assert_eq!(found, expected, "runs of {run}");
            }
        }
    }
}
