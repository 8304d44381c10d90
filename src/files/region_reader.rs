//! One rank's reading of regions of a dataset, converted to the array's element type.

use super::{
    dataset::Selection,
    element::{Dtype, NpyElement, Scalar, convert},
    handle::Handle,
    runs::{RUN_BYTES, in_file_order},
    segments::{Segments, in_long_rows},
    source::{Library, Opened},
    stored::{Place, Stored},
};
use crate::geometry::{Dims, Region, Slabs, shape_of, unravel, volume};
use bytemuck::{Zeroable, cast_slice_mut};
use ndarray::{ArrayViewD, ArrayViewMutD, ShapeBuilder, Slice};
use std::{io, ops::Range, path::Path};

/// The system reads whole pages, so cells that lie closer than this are read with their gaps.
pub const PAGE_BYTES: usize = 4 << 10;
/// The most that is read at once with gaps.
const SIEVE_BYTES: usize = 256 << 10;
/// HDF5 takes some KiB for each chunk that one read touches, however small that is.
const MOST_CHUNKS: usize = 256;

/// What all ranks know of a read.
pub struct Reading<'a> {
    pub stored: &'a Stored,
    pub dtype: Dtype,
    pub selection: &'a Selection,
    /// The most bytes to hand to MPI in one call.
    pub chunk_limit: usize,
}

impl Reading<'_> {
    /// The larger of an element's sizes in the file and in memory, which bounds the buffers.
    pub fn element_bytes<T: NpyElement>(&self) -> usize {
        size_of::<T>().max(self.dtype.size * volume(&T::axes()))
    }

    /// Whether the file holds the very bytes of the elements.
    fn is_verbatim<T: NpyElement>(&self) -> bool {
        let Stored { is_fortran_order, packing, .. } = self.stored;
        let is_one_piece = !is_fortran_order || volume(&T::axes()) == 1;
        self.dtype == T::Scalar::DTYPE && packing.is_none() && is_one_piece
    }
}

pub struct RegionReader<'a> {
    reading: &'a Reading<'a>,
    file: Handle<'a>,
    library: Option<&'a Library>,
    /// Stored numbers, before they are converted.
    numbers: Vec<u8>,
}

impl<'a> RegionReader<'a> {
    pub fn new(
        reading: &'a Reading<'a>,
        Opened { file, library }: &'a Opened,
        path: &'a Path,
    ) -> Self {
        Self {
            reading,
            file: Handle::new(file, path),
            library: library.as_ref(),
            numbers: Vec::new(),
        }
    }

    /// Fills a block whose `region` is not empty: straight if its rows allow, or else a part at a time.
    pub fn read_block<T: NpyElement>(
        &mut self,
        region: &[Range<usize>],
        mut cells: ArrayViewMutD<T>,
    ) -> io::Result<()> {
        let Reading { stored, selection, .. } = self.reading;
        let ordered = if stored.is_fortran_order {
            cells.view_mut().reversed_axes()
        } else {
            cells.view_mut()
        };
        if let Place::At(_) = stored.place
            && self.reading.is_verbatim::<T>()
            && let Some(mut rows) = in_long_rows(ordered, PAGE_BYTES / size_of::<T>())
        {
            let (in_file, mut done) = (selection.in_file(region), 0);
            for row in rows.rows_mut() {
                let bytes = cast_slice_mut(row.into_slice().expect("a row"));
                self.read_numbers(&in_file, done, bytes)?;
                done += bytes.len();
            }
            return Ok(());
        }
        let mut buffer = Vec::new();
        for part in parts_of(region, self.reading, self.reading.element_bytes::<T>()) {
            let shape = shape_of(&part);
            buffer.resize(volume(&shape), T::zeroed());
            self.read(&part, &mut buffer)?;
            let packed = ArrayViewD::from_shape(shape[..].set_f(stored.is_fortran_order), &buffer);
            let in_block = |axis: usize| {
                part[axis].start - region[axis].start..part[axis].end - region[axis].start
            };
            (cells.slice_each_axis_mut(|of| Slice::from(in_block(of.axis.index()))))
                .assign(&packed.expect("the buffer has the part's length"));
        }
        Ok(())
    }

    /// Fills `values` with the cells of a region that is not empty, in the file's order.
    pub fn read<T: NpyElement>(
        &mut self,
        region: &[Range<usize>],
        values: &mut [T],
    ) -> io::Result<()> {
        let (selection, axes) = (self.reading.selection, T::axes());
        if self.reading.is_verbatim::<T>() {
            return self.read_numbers(&selection.in_file(region), 0, cast_slice_mut(values));
        }
        let components = volume(&axes);
        let all: &mut [T::Scalar] = cast_slice_mut(values);
        if !self.reading.stored.is_fortran_order || components == 1 {
            return self.read_converted(&selection.in_file(region), all);
        }
        // In Fortran's order an element's own axes are the slowest, so its components lie apart.
        let mut scalars = vec![T::Scalar::zeroed(); all.len() / components];
        for component in 0..components {
            let one = unravel(component, &axes).into_iter().map(|at| at..at + 1);
            let part: Region = region.iter().cloned().chain(one).collect();
            self.read_converted(&selection.in_file(&part), &mut scalars)?;
            all[component..]
                .iter_mut()
                .step_by(components)
                .zip(&scalars)
                .for_each(|(to, from)| *to = *from);
        }
        Ok(())
    }

    fn read_converted<S: Scalar>(
        &mut self,
        in_file: &[Range<usize>],
        values: &mut [S],
    ) -> io::Result<()> {
        let (dtype, mut numbers) = (self.reading.dtype, std::mem::take(&mut self.numbers));
        numbers.resize(values.len() * dtype.size, 0);
        self.read_numbers(in_file, 0, &mut numbers)?;
        if let Some(packing) = &self.reading.stored.packing {
            const BATCH: usize = 1024;
            let mut floats = [0.0; BATCH];
            for (values, numbers) in
                values.chunks_mut(BATCH).zip(numbers.chunks(BATCH * dtype.size))
            {
                convert(dtype, numbers, &mut floats);
                for (value, &stored) in values.iter_mut().zip(&floats) {
                    *value = S::from_parts(packing.unpack(stored), 0.0);
                }
            }
        } else {
            convert(dtype, &numbers, values);
        }
        self.numbers = numbers;
        Ok(())
    }

    /// Reads a region of the file, after its first `skipped` bytes, into this machine's byte order.
    fn read_numbers(
        &self,
        in_file: &[Range<usize>],
        skipped: usize,
        bytes: &mut [u8],
    ) -> io::Result<()> {
        let Reading { stored, dtype, chunk_limit, .. } = *self.reading;
        let Place::At(offset) = stored.place else {
            return self.library.expect("a library for the chunks")(in_file, bytes);
        };
        let shape: Dims = in_file_order(stored.shape.iter().copied(), stored.is_fortran_order);
        let region: Region = in_file_order(in_file.iter().cloned(), stored.is_fortran_order);
        let segments = Segments::new(offset, &shape, dtype.size, &region);
        let mut pieces = segments.pieces(skipped..skipped + bytes.len(), chunk_limit);
        if segments.stride().is_some_and(|stride| stride <= PAGE_BYTES) {
            self.read_with_gaps(pieces, bytes)?;
        } else {
            pieces.try_for_each(|(offset, piece)| self.file.read_at(offset, &mut bytes[piece]))?;
        }
        if stored.is_byte_swapped {
            bytes.chunks_exact_mut(dtype.part_size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    /// Reads pieces that lie close together in one call.
    fn read_with_gaps(
        &self,
        mut pieces: impl Iterator<Item = (u64, Range<usize>)> + Clone,
        bytes: &mut [u8],
    ) -> io::Result<()> {
        let (most_bytes, mut stretch) =
            (SIEVE_BYTES.min(self.reading.chunk_limit) as u64, Vec::new());
        while let Some((start, _)) = pieces.clone().next() {
            let (mut end, mut count) = (start, 0);
            for (offset, piece) in pieces.clone() {
                let new_end = offset + piece.len() as u64;
                if count > 0 && (offset - end > PAGE_BYTES as u64 || new_end - start > most_bytes) {
                    break;
                }
                (end, count) = (new_end, count + 1);
            }
            stretch.resize((end - start) as usize, 0);
            self.file.read_at(start, &mut stretch)?;
            for (offset, piece) in pieces.by_ref().take(count) {
                let len = piece.len();
                bytes[piece].copy_from_slice(&stretch[(offset - start) as usize..][..len]);
            }
        }
        Ok(())
    }
}

/// Cuts a region into parts of bounded size. Where the file has chunks, no chunk is in two parts,
/// since each part would have to decompress it anew.
fn parts_of(
    region: &[Range<usize>],
    reading: &Reading,
    element: usize,
) -> impl Iterator<Item = Region> {
    let is_fortran_order = reading.stored.is_fortran_order;
    // For each axis, the length of a chunk, and how far into one the selection begins.
    let grid_of = |axis| match (&reading.stored.place, reading.selection.axis_in_file(axis)) {
        (Place::ThroughLibrary(Some(chunk)), (axis, start)) => (chunk[axis], start % chunk[axis]),
        _ => (1, 0),
    };
    let grid = Vec::from_iter((0..region.len()).map(grid_of));
    let chunks_of = |(range, &(len, shift)): (&Range<usize>, &(usize, usize))| {
        (range.start + shift) / len..(range.end + shift).div_ceil(len)
    };
    let chunks: Region = region.iter().zip(&grid).map(chunks_of).collect();
    let chunk_cells: usize =
        grid.iter().zip(region).map(|(&(len, _), range)| range.len().min(len)).product();

    let counts: Dims = in_file_order(chunks.iter().map(Range::len), is_fortran_order);
    let has_chunks = matches!(reading.stored.place, Place::ThroughLibrary(Some(_)));
    let most_chunks = if has_chunks { MOST_CHUNKS } else { usize::MAX };
    let slabs = Slabs::new(&counts, most_chunks.min(RUN_BYTES / element / chunk_cells));
    let region = Region::from(region);
    (0..slabs.count()).map(move |position| {
        let slab: Region = in_file_order(slabs.get(position).into_iter(), is_fortran_order);
        let cells_of = |axis: usize| {
            let ((len, shift), whole) = (grid[axis], &region[axis]);
            let edge = |chunk: usize| {
                ((chunks[axis].start + chunk) * len)
                    .saturating_sub(shift)
                    .clamp(whole.start, whole.end)
            };
            edge(slab[axis].start)..edge(slab[axis].end)
        };
        (0..region.len()).map(cells_of).collect()
    })
}
