//! Writing an array's cells into a stretch of a file, in row-major order.

use super::{
    draft::check_size_limit,
    handle::Handle,
    io_error,
    runs::{LEAST_SHARE_BYTES, RUN_BYTES, Runs, blocks_suit_the_file},
    segments::{Segments, in_long_rows},
};
use crate::{
    array::ErasedLayout,
    error::Result,
    geometry::{Slabs, shape_of, volume},
    runtime::{Call, profile},
    sys::memory::{RawView, zeroed_vec},
    transfer::Endpoint,
};
use bytemuck::{Pod, cast_slice};
use ndarray::{ArrayViewD, ArrayViewMutD, Slice};
use std::{fs::File, io, ops::Range, path::Path};

/// Shorter writes cost more than moving their cells to a rank that makes a long one.
const LEAST_WRITE_BYTES: usize = LEAST_SHARE_BYTES;

/// One rank's part in a write. Its collective steps are over the mesh's members.
pub struct Writer<'a, T> {
    layout: &'a ErasedLayout,
    cells: ArrayViewD<'a, T>,
    /// What errors call the file.
    path: &'a Path,
    /// `None` where each rank writes its own block.
    runs: Option<Runs>,
    buffer: Vec<T>,
}

impl<'a, T: Pod> Writer<'a, T> {
    /// Checks the block, and allocates. Local.
    pub fn new(layout: &'a ErasedLayout, block: ArrayViewD<'a, T>, path: &'a Path) -> Result<Self> {
        let (cells, element) = (layout.cells(block)?, size_of::<T>());
        // Writers of one file wait for each other's locks, so one run is better written by one rank.
        let one_run = RUN_BYTES.min(layout.mesh.parent().chunk_limit());
        let is_one_run = volume(&layout.shape).saturating_mul(element) <= one_run;
        let members = layout.mesh.ids();
        let writers = if is_one_run { &members[..1] } else { members };
        let writes_own_block = writers.len() == members.len()
            && blocks_suit_the_file(layout, element, false, LEAST_WRITE_BYTES);
        let runs = (!writes_own_block).then_some(Runs::new(layout, writers, element, false)?);
        let buffer_len = match &runs {
            Some(runs) => runs.buffer_len(),
            None if in_long_rows(cells.view(), LEAST_WRITE_BYTES / element).is_some() => 0,
            None => cells.len().min(RUN_BYTES.div_ceil(element)),
        };
        Ok(Self { layout, cells, path, runs, buffer: zeroed_vec(buffer_len)? })
    }

    /// The bytes of the whole array.
    pub fn bytes(&self) -> u64 {
        (volume(&self.layout.shape) * size_of::<T>()) as u64
    }

    /// Opens the file at `draft` on the ranks that have a share. The cells begin at `offset`. Collective.
    pub fn open(&self, call: &Call, draft: &Path, offset: u64) -> Result<Option<File>> {
        let has_share = match &self.runs {
            Some(runs) => runs.has_share(),
            None => self.layout.holds_original() && !self.cells.is_empty(),
        };
        let open = || {
            check_size_limit(offset + self.bytes()).map_err(io_error("write", self.path))?;
            let opened = File::options().write(true).open(draft);
            opened.map_err(io_error("reach, on a file system that all ranks share,", self.path))
        };
        self.layout.mesh.member_team()?.agree(call, has_share.then(open).transpose())
    }

    /// `file` is what [`open`](Self::open) gave. Collective.
    pub fn write(&mut self, call: &Call, file: Option<&Handle>, offset: u64) -> Result<()> {
        let (layout, failed) = (self.layout, io_error("write", self.path));
        let team = layout.mesh.member_team()?;
        profile::add_bytes(if layout.holds_original() {
            self.cells.len() * size_of::<T>()
        } else {
            0
        });
        let Some(runs) = &self.runs else {
            let written = file.map_or(Ok(()), |file| self.write_own_block(file, offset));
            return team.agree(call, written.map_err(failed));
        };
        let from = Endpoint::plain(RawView::reading(&self.cells));
        for round in runs.rounds() {
            let mut run = runs.view(&round, &mut self.buffer);
            let to = Endpoint::plain(RawView::writing(&mut run));
            layout.move_once(call, &layout.distribution, &round.runs, &from, &to)?;
            let written = file.zip(round.region.as_ref()).map_or(Ok(()), |(file, region)| {
                write_region(layout, file, offset, region, 0, runs.run(&round, &mut self.buffer))
            });
            team.agree(call, written.map_err(&failed))?;
        }
        Ok(())
    }

    /// Straight from the block if its rows are long, and otherwise through the buffer.
    fn write_own_block(&mut self, file: &Handle, offset: u64) -> io::Result<()> {
        let mut done = 0;
        let mut write_next = |values: &[T]| {
            done += values.len();
            write_region(
                self.layout,
                file,
                offset,
                &self.layout.region,
                done - values.len(),
                values,
            )
        };
        if let Some(rows) = in_long_rows(self.cells.view(), LEAST_WRITE_BYTES / size_of::<T>()) {
            return rows
                .rows()
                .into_iter()
                .try_for_each(|row| write_next(row.to_slice().expect("a row")));
        }
        for slab in Slabs::new(self.cells.shape(), self.buffer.len()).iter() {
            let (shape, cells) = (shape_of(&slab), &self.cells);
            let packed = &mut self.buffer[..volume(&shape)];
            ArrayViewMutD::from_shape(&shape[..], &mut *packed)
                .expect("a slab fits the buffer")
                .assign(&cells.slice_each_axis(|of| Slice::from(slab[of.axis.index()].clone())));
            write_next(packed)?;
        }
        Ok(())
    }
}

/// Writes the cells of `region` that follow its first `skipped` ones in row-major order.
fn write_region<T: Pod>(
    layout: &ErasedLayout,
    file: &Handle,
    offset: u64,
    region: &[Range<usize>],
    skipped: usize,
    values: &[T],
) -> io::Result<()> {
    let segments = Segments::new(offset, &layout.shape, size_of::<T>(), region);
    let (bytes, start): (&[u8], _) = (cast_slice(values), skipped * size_of::<T>());
    let most_bytes = RUN_BYTES.min(layout.mesh.parent().chunk_limit());
    let mut pieces = segments.pieces(start..start + bytes.len(), most_bytes);
    pieces.try_for_each(|(offset, piece)| file.write_at(offset, &bytes[piece]))
}
