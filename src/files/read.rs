//! Reading a file into any layout.

use super::{
    NpyElement, NpyInfo,
    handle::Handle,
    io_error,
    runs::Runs,
    source::{ATTEMPTS, Source},
};
use crate::{
    array::{Block, DistArray, ErasedLayout, Layout},
    comm::{Comm, Min},
    error::{Error, Result, check_shape},
    runtime::{ElementType, Team, call},
    sys::memory::{RawView, zeroed_vec},
    transfer::Endpoint,
};
use ndarray::{ArrayViewMut, Dimension};
use std::{fs::File, path::Path};

impl<T: NpyElement, D: Dimension> DistArray<T, D> {
    /// Reads a `.npy` file of the layout's shape and this element type, in C or Fortran order and
    /// either byte order. Collective over the mesh. [`NpyInfo`] tells what a file holds.
    ///
    /// The array is one version of the file, even if another program replaces it meanwhile.
    #[doc(alias = "MPI_File_read_all", alias = "load")]
    pub fn read_npy(layout: &Layout<D>, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // The file goes first, so that a wrong one is named before memory is taken for it.
        let reader = layout
            .mesh()
            .team()
            .map(|team| Reader::open::<T>(team, &layout.0, path, 0, Ok(())))
            .transpose()?;
        let mut array = Self::allocate("read_npy", layout, Ok(()))?;
        if let Some(reader) = reader {
            array.writing(|_, block| reader.read::<T>(block))?;
        }
        Ok(array)
    }

    /// [`read_npy`](Self::read_npy) over this array's cells. Collective over the mesh.
    ///
    /// A wrong or cut file changes nothing. The array is left partly read only with the error of a
    /// disk that fails midway, or with [`Error::FileChanged`].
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
    Reader::open::<T>(team, layout, path, block.number, fits)?.read::<T>(block)
}

/// A read that the members have agreed on, of a file that fits the layout.
struct Reader<'a> {
    team: &'a Team,
    comm: Comm,
    layout: &'a ErasedLayout,
    path: &'a Path,
    source: Source,
}

impl<'a> Reader<'a> {
    fn open<T: NpyElement>(
        team: &'a Team,
        layout: &'a ErasedLayout,
        path: &'a Path,
        number: u64,
        check: Result<()>,
    ) -> Result<Self> {
        let element = ElementType::of::<T>();
        let call = call!("read_npy", path, element, layout; [None, layout.in_call(number)]);
        team.agree(&call, check)?;
        let comm = layout.mesh.comm()?;
        let source = open_fitting::<T>(&comm, layout, path)?;
        Ok(Self { team, comm, layout, path, source })
    }

    /// Starts again if the file changes meanwhile, since the array may then hold two versions.
    fn read<T: NpyElement>(mut self, block: Block) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let outcome = self.read_once::<T>(block);
            if !self.source.has_changed(&self.comm, self.path)? {
                return outcome;
            }
            match open_fitting::<T>(&self.comm, self.layout, self.path) {
                Ok(source) => self.source = source,
                // Its writer is not done, or writes another array.
                Err(_) => break,
            }
        }
        Err(Error::FileChanged { path: self.path.into() })
    }

    fn read_once<T: NpyElement>(&self, block: Block) -> Result<()> {
        let Self { team, layout, path, source: Source { info, .. }, .. } = self;
        let call = call!("read_npy", path);
        let (runs, own_file) = self.deal_shares(size_of::<T>())?;
        let ready =
            layout.endpoint(&block).and_then(|to| Ok((to, zeroed_vec::<T>(runs.buffer_len())?)));
        let (to, mut buffer) = team.agree(&call, ready)?;
        let file = self.source.file.as_ref().or(own_file.as_ref());
        let file = file.map(|file| Handle::new(file, path, false));

        for round in runs.rounds() {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(runs.run(&round, &mut buffer));
            let read = file
                .as_ref()
                .filter(|_| !bytes.is_empty())
                .map_or(Ok(()), |file| file.read_at(info.data_offset + round.offset, bytes));
            to_native_order::<T>(info, bytes);
            team.agree(&call, read.map_err(io_error("read", path)))?;
            let run = runs.view(&round, &mut buffer);
            let from = Endpoint::plain(RawView::reading(&run));
            layout.move_once(&call, &round.runs, &layout.distribution, &from, &to)?;
        }
        Ok(())
    }

    /// Each rank with a share opens the file, which the first has done already.
    ///
    /// If one of them finds another version, the first rank reads alone. Trying again might never
    /// end: a writer may be faster than we are, and hosts may have stale caches or their own copies.
    fn deal_shares(&self, element: usize) -> Result<(Runs, Option<File>)> {
        let (source, members) = (&self.source, self.layout.mesh.ids());
        let deal_to = |ids| Runs::new(self.layout, ids, element, source.info.is_fortran_order());
        let runs = deal_to(members)?;
        let must_open = runs.has_share() && source.file.is_none();
        let own_file = must_open.then(|| source.open_again(self.path)).flatten();
        let is_ready = !must_open || own_file.is_some();
        if self.comm.all_reduce(i32::from(is_ready), Min)? == 1 {
            Ok((runs, own_file))
        } else {
            Ok((deal_to(&members[..1])?, None))
        }
    }
}

/// Collective. All ranks judge the same header, so all come to the same result.
fn open_fitting<T: NpyElement>(comm: &Comm, layout: &ErasedLayout, path: &Path) -> Result<Source> {
    let source = Source::open(comm, path)?;
    source.info.check_holds::<T>(path)?;
    check_shape(&format!("{path:?}"), &layout.shape, source.info.shape())?;
    Ok(source)
}

fn to_native_order<T: NpyElement>(info: &NpyInfo, bytes: &mut [u8]) {
    if info.is_byte_swapped() {
        let parts = if T::KIND == 'c' { 2 } else { 1 };
        bytes.chunks_exact_mut(size_of::<T>() / parts).for_each(<[u8]>::reverse);
    }
}
