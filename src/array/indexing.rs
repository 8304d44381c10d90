//! Reaching the cells of a block by their global indices.

use super::{DistArray, Layout, layout::dimension};
use crate::{
    elements::Element,
    geometry::{Dims, volume},
    sys::memory::vectorized,
};
use ndarray::Dimension;
use std::ops::Range;

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// The cell or ghost at a global index, or `None` if this rank does not hold it. Local.
    ///
    /// The index does not wrap around: the ghost before an axis's first cell is at -1.
    ///
    /// ```
    /// use procmesh::{DistArray, Layout, ProcessMesh};
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let ring = ProcessMesh::balanced(world, ["x"])?.with_periodic(["x"])?;
    /// let mut u = DistArray::from_fn(&Layout::new(&ring, 10, ["x"])?.with_halo(1), |i| i)?;
    /// u.exchange_halo()?;
    /// assert_eq!(u.get([-1]), (world.rank() == 0).then_some(&9));
    /// # Ok(()) }) }
    /// ```
    #[inline]
    pub fn get(&self, index: impl AsRef<[isize]>) -> Option<&T> {
        self.storage.values().get(self.layout.position_of(index.as_ref())?)
    }

    /// [`get`](Self::get), to write. Local.
    #[inline]
    pub fn get_mut(&mut self, index: impl AsRef<[isize]>) -> Option<&mut T> {
        self.storage.values_mut().get_mut(self.layout.position_of(index.as_ref())?)
    }

    /// The cells of this rank's block with their global indices, in row-major order. Local.
    #[inline]
    pub fn indexed_iter(&self) -> impl Iterator<Item = (D::Pattern, &T)> {
        let (row_len, cells) = self.layout.row();
        let rows = self.storage.values().chunks_exact(row_len);
        let rows = self.layout.with_first_indices(rows.map(move |row| &row[cells.clone()]));
        cell_by_cell(rows, self.layout.row_count())
    }

    /// [`indexed_iter`](Self::indexed_iter), to write. Local.
    #[inline]
    pub fn indexed_iter_mut(&mut self) -> impl Iterator<Item = (D::Pattern, &mut T)> {
        let count = self.layout.row_count();
        cell_by_cell(self.rows_mut(), count)
    }

    /// The rows of this rank's block, each with the global index of its first cell.
    #[inline]
    pub(super) fn rows_mut(&mut self) -> impl Iterator<Item = (D, &mut [T])> {
        let (row_len, cells) = self.layout.row();
        let rows = self.storage.values_mut().chunks_exact_mut(row_len);
        self.layout.with_first_indices(rows.map(move |row| &mut row[cells.clone()]))
    }
}

impl<D: Dimension> Layout<D> {
    /// Where a global index lies in the row-major memory of our block with its ghosts.
    #[inline]
    fn position_of(&self, index: &[isize]) -> Option<usize> {
        let held = &self.0.padded_region;
        if index.len() != held.len() || (index.is_empty() && !self.mesh().is_member()) {
            return None;
        }
        index.iter().zip(held).try_fold(0, |position, (at, range)| {
            // An index before the start wraps around to a large one, so one comparison is enough.
            let (at, len) = (at.wrapping_sub(range.start) as usize, range.end - range.start);
            (at < len as usize).then(|| position * len as usize + at)
        })
    }

    /// The length of a row with its ghosts, or 1 if there are no rows, and where its cells are.
    fn row(&self) -> (usize, Range<usize>) {
        let len = self.0.local_shape.last().map_or(1, |&len| len);
        let width = self.0.widths.last().map_or(0, |&width| width);
        ((len + 2 * width).max(1), width..width + len)
    }

    /// The rows that have cells.
    fn row_count(&self) -> usize {
        let cells = if self.mesh().is_member() { volume(&self.0.local_shape) } else { 0 };
        cells.checked_div(self.row().1.len()).unwrap_or(0)
    }

    /// Pairs rows with the indices of their first cells, and skips the rows of ghosts.
    #[inline]
    fn with_first_indices<Row>(
        &self,
        rows: impl Iterator<Item = Row>,
    ) -> impl Iterator<Item = (D, Row)> {
        let starts: Dims = self.0.region.iter().map(|range| range.start).collect();
        Rows {
            // Without axes, even a rank outside the mesh has room for one cell.
            rows: rows.take(if self.mesh().is_member() { usize::MAX } else { 0 }),
            next: D::zeros(starts.len()),
            starts: dimension(&starts),
            lens: self.local_dim(),
            widths: dimension(&self.0.widths),
        }
    }
}

/// It holds plain copies of what it needs, so that a loop over it can keep all in registers.
struct Rows<R, D> {
    rows: R,
    /// The index of the next row among those of the block with its ghosts.
    next: D,
    starts: D,
    lens: D,
    widths: D,
}

impl<R: Iterator, D: Dimension> Iterator for Rows<R, D> {
    type Item = (D, R::Item);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let row = self.rows.next()?;
            let (mut index, mut is_ghost, mut carries) = (self.starts.clone(), false, true);
            for axis in (0..index.ndim().saturating_sub(1)).rev() {
                let local = self.next[axis].wrapping_sub(self.widths[axis]);
                is_ghost |= local >= self.lens[axis];
                index[axis] = index[axis].wrapping_add(local);
                if carries {
                    carries = self.next[axis] + 1 == self.lens[axis] + 2 * self.widths[axis];
                    self.next[axis] = if carries { 0 } else { self.next[axis] + 1 };
                }
            }
            if !is_ghost {
                return Some((index, row));
            }
        }
    }
}

#[inline]
fn cell_by_cell<D: Dimension, Row: IntoIterator<IntoIter: Default + ExactSizeIterator>>(
    rows: impl Iterator<Item = (D, Row)>,
    rows_left: usize,
) -> impl Iterator<Item = (D::Pattern, Row::Item)> {
    let place = Place::between_rows(rows_left);
    Cells { rows, rows_left, row: Default::default(), index: D::default(), place }
}

/// Within a row only the last index moves. `flat_map` would also keep a row for the far end, which
/// doubles the time of a `for` loop.
struct Cells<Rows, Row, D> {
    rows: Rows,
    /// Exactly how many more `rows` will give, or 0 if they have no cells.
    rows_left: usize,
    /// The rest of the current row, and the index of its next cell.
    row: Row,
    index: D,
    place: Place,
}

/// Where the next cell is. The row's length would tell as much, but the compiler turns a `for` loop
/// over a `match` of three or more known states into nested loops, and vectorises the inner one.
#[derive(Clone, Copy)]
enum Place {
    ThisRow,
    NextRow,
    Nowhere,
}

impl Place {
    #[inline(always)]
    fn between_rows(rows_left: usize) -> Self {
        if rows_left > 0 { Self::NextRow } else { Self::Nowhere }
    }
}

/// Returns the index, and moves it on by one cell.
#[inline]
fn advance<D: Dimension>(index: &mut D) -> D::Pattern {
    let current = index.clone();
    if let Some(last) = index.slice_mut().last_mut() {
        *last += 1;
    }
    current.into_pattern()
}

impl<D: Dimension, Row: IntoIterator<IntoIter: ExactSizeIterator>, Rows: Iterator<Item = (D, Row)>>
    Iterator for Cells<Rows, Row::IntoIter, D>
{
    type Item = (D::Pattern, Row::Item);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        match self.place {
            Place::ThisRow => {}
            Place::NextRow => {
                let (index, row) = self.rows.next()?;
                (self.index, self.row) = (index, row.into_iter());
                self.rows_left -= 1;
            }
            Place::Nowhere => return None,
        }
        let cell = self.row.next()?;
        self.place = match self.row.len() {
            0 => Place::between_rows(self.rows_left),
            _ => Place::ThisRow,
        };
        Some((advance(&mut self.index), cell))
    }

    #[inline]
    fn fold<A, F: FnMut(A, Self::Item) -> A>(self, start: A, mut add: F) -> A {
        let (mut total, Self { mut rows, mut row, mut index, .. }) = (start, self);
        vectorized(
            #[inline(always)]
            move || loop {
                for cell in row {
                    total = add(total, (advance(&mut index), cell));
                }
                let Some((first, cells)) = rows.next() else { return total };
                (index, row) = (first, cells.into_iter());
            },
        )
    }
}
