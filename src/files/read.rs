//! Reading a file into any layout.

use super::{NpyElement, NpyInfo, io_error, runs::Runs};
use crate::{
    array::{Block, DistArray, ErasedLayout, Layout},
    error::{Result, check_shape},
    runtime::{Element, Team, call},
    sys::{
        memory::{RawView, zeroed_vec},
        mpi::MpiFile,
    },
    transfer::Endpoint,
};
use ndarray::{ArrayViewMut, Dimension};
use std::{fs::File, path::Path};

impl<T: NpyElement, D: Dimension> DistArray<T, D> {
    /// Reads a `.npy` file of the layout's shape and this element type, in C or Fortran order and
    /// either byte order. Collective over the mesh. [`NpyInfo`] tells what a file holds.
    #[doc(alias = "MPI_File_read_all", alias = "load")]
    pub fn read_npy(layout: &Layout<D>, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // The file goes first, so that a wrong one is named before memory is taken for it.
        let source = layout
            .mesh()
            .team()
            .map(|team| Source::open::<T>(team, &layout.0, path, 0, Ok(())))
            .transpose()?;
        let mut array = Self::allocate("read_npy", layout, Ok(()))?;
        source
            .map_or(Ok(()), |source| {
                array.writing(|layout, block| source.read::<T>(&layout.0, block))
            })
            .map(|()| array)
    }

    /// [`read_npy`](Self::read_npy) over this array's cells. Collective over the mesh.
    ///
    /// A wrong or cut file changes nothing. Only if the disk fails midway is the array part read.
    pub fn read_npy_into(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.writing(|layout, block| read_into::<T>(&layout.0, block, path.as_ref()))
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::read_npy_into`] on the caller's own block. Collective over the mesh.
    pub fn read_npy_into<T: NpyElement>(
        &self,
        mut block: ArrayViewMut<'_, T, D>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        read_into::<T>(&self.0, Block::writing(&mut block), path.as_ref())
    }
}

fn read_into<T: NpyElement>(layout: &ErasedLayout, block: Block, path: &Path) -> Result<()> {
    let fits = layout.endpoint(&block).map(drop);
    let Some(team) = layout.mesh.team() else { return fits };
    Source::open::<T>(team, layout, path, block.number, fits)?.read::<T>(layout, block)
}

/// A file that all members have opened and found to be right.
struct Source<'a> {
    team: &'a Team,
    path: &'a Path,
    file: File,
    info: NpyInfo,
}

impl<'a> Source<'a> {
    fn open<T: NpyElement>(
        team: &'a Team,
        layout: &ErasedLayout,
        path: &'a Path,
        number: u64,
        check: Result<()>,
    ) -> Result<Self> {
        let element = Element::of::<T>();
        let opened = check.and_then(|()| NpyInfo::open(path)).and_then(|(file, info)| {
            info.check_holds::<T>(path)?;
            check_shape(&format!("{path:?}"), &layout.shape, info.shape())?;
            Ok(Self { team, path, file, info })
        });
        team.agree(
            &call!("read_npy", path, element, layout; [None, layout.in_call(number)]),
            opened,
        )
    }

    fn read<T: NpyElement>(&self, layout: &ErasedLayout, block: Block) -> Result<()> {
        let (path, found) = (self.path, &self.info);
        let call = call!("read_npy", path, found);
        let ready = Runs::new(layout, size_of::<T>(), found.is_fortran_order()).and_then(|runs| {
            let file = runs
                .has_share()
                .then(|| MpiFile::reopen(&self.file, false))
                .transpose()
                .map_err(io_error("open", path))?;
            Ok((layout.endpoint(&block)?, zeroed_vec::<T>(runs.buffer_len())?, file, runs))
        });
        let (to, mut buffer, file, runs) = self.team.agree(&call, ready)?;
        for round in runs.rounds() {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(runs.run(&round, &mut buffer));
            let read = file
                .as_ref()
                .filter(|_| !bytes.is_empty())
                .map_or(Ok(()), |file| file.read_at(found.data_offset + round.offset, bytes));
            if found.is_byte_swapped() {
                bytes
                    .chunks_exact_mut(size_of::<T>() / if T::KIND == 'c' { 2 } else { 1 })
                    .for_each(<[u8]>::reverse);
            }
            self.team.agree(&call, read.map_err(io_error("read", path)))?;
            let run = runs.view(&round, &mut buffer);
            let from = Endpoint::plain(RawView::reading(&run));
            layout.move_once(&call, &round.runs, &layout.distribution, &from, &to)?;
        }
        Ok(())
    }
}
