//! Reading a dataset into any layout.

use super::{
    Dataset,
    dataset::Selection,
    element::{Dtype, NpyElement, shape_in_file},
    io_error,
    region_reader::{PAGE_BYTES, Reading, RegionReader},
    runs::{LEAST_SHARE_BYTES, Runs, blocks_suit_the_file},
    source::{ATTEMPTS, Source},
    stored::Place,
};
use crate::{
    array::{DistArray, ErasedLayout, Layout},
    comm::Comm,
    error::{Error, Result, check_shape},
    runtime::{Call, ElementType, call, profile},
    sys::memory::{RawView, zeroed_vec},
    transfer::Endpoint,
};
use ndarray::{ArrayViewMut, ArrayViewMutD, Dimension};
use std::path::Path;

// With the bound on each method, the compiler says what to do about another element type.
impl<T, D: Dimension> DistArray<T, D> {
    /// Reads a [`Dataset`] of the layout's shape, and no more of its file. Collective over the mesh.
    ///
    /// Its numbers are converted if nothing can be lost, or if [`Dataset::cast`] allows it. The array
    /// is one version of the file, even if another program replaces it meanwhile.
    #[doc(alias = "MPI_File_read_all", alias = "load")]
    pub fn read(layout: &Layout<D>, dataset: Dataset) -> Result<Self>
    where
        T: NpyElement,
    {
        Self::read_new("read", layout, &dataset)
    }

    /// [`read`](Self::read) over this array's cells. Collective over the mesh.
    ///
    /// A wrong or cut file changes nothing. The array is left partly read only with the error of a
    /// disk or a chunk that fails midway, or with [`Error::FileChanged`].
    pub fn read_from(&mut self, dataset: Dataset) -> Result<()>
    where
        T: NpyElement,
    {
        let number = self.number();
        let (layout, padded) = self.layout_and_padded_mut();
        read_into("read", &layout.0, padded.into_dyn(), number, &dataset)
    }

    /// [`read`](Self::read) of a whole `.npy` file, in C or Fortran order and either byte order.
    /// Collective over the mesh. [`NpyInfo`](crate::NpyInfo) tells what a file holds.
    pub fn read_npy(layout: &Layout<D>, path: impl AsRef<Path>) -> Result<Self>
    where
        T: NpyElement,
    {
        Self::read_new("read_npy", layout, &Dataset::npy(path))
    }

    /// [`read_from`](Self::read_from) a whole `.npy` file. Collective over the mesh.
    pub fn read_npy_into(&mut self, path: impl AsRef<Path>) -> Result<()>
    where
        T: NpyElement,
    {
        let number = self.number();
        let (layout, padded) = self.layout_and_padded_mut();
        read_into("read_npy", &layout.0, padded.into_dyn(), number, &Dataset::npy(path))
    }

    fn read_new(name: &'static str, layout: &Layout<D>, dataset: &Dataset) -> Result<Self>
    where
        T: NpyElement,
    {
        let _span = layout.mesh().span(name);
        // The file goes first, so that a wrong one is named before memory is taken for it.
        let open = || Reader::open::<T>(name, &layout.0, dataset, 0, Ok(()));
        let reader = layout.mesh().is_member().then(open).transpose()?;
        let mut array = Self::allocate(name, layout, Ok(()))?;
        if let Some(reader) = reader {
            reader.read(array.local_mut().into_dyn())?;
        }
        Ok(array)
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::read_from`] on the caller's own block. Collective over the mesh.
    pub fn read_into<T: NpyElement>(
        &self,
        block: ArrayViewMut<'_, T, D>,
        dataset: Dataset,
    ) -> Result<()> {
        read_into("read", &self.0, block.into_dyn(), 0, &dataset)
    }

    /// [`DistArray::read_npy_into`] on the caller's own block. Collective over the mesh.
    pub fn read_npy_into<T: NpyElement>(
        &self,
        block: ArrayViewMut<'_, T, D>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        read_into("read_npy", &self.0, block.into_dyn(), 0, &Dataset::npy(path))
    }
}

fn read_into<T: NpyElement>(
    name: &'static str,
    layout: &ErasedLayout,
    mut block: ArrayViewMutD<T>,
    number: u64,
    dataset: &Dataset,
) -> Result<()> {
    let _span = layout.mesh.span(name);
    let fits = layout.cells(block.view_mut()).map(drop);
    if !layout.mesh.is_member() {
        return fits;
    }
    Reader::open::<T>(name, layout, dataset, number, fits)?.read(layout.cells(block)?)
}

/// A read that the members have agreed on, of a file that fits the layout.
struct Reader<'a> {
    name: &'static str,
    comm: Comm,
    layout: &'a ErasedLayout,
    dataset: &'a Dataset,
    source: Source,
    dtype: Dtype,
    selection: Selection,
}

impl<'a> Reader<'a> {
    fn open<T: NpyElement>(
        name: &'static str,
        layout: &'a ErasedLayout,
        dataset: &'a Dataset,
        number: u64,
        check: Result<()>,
    ) -> Result<Self> {
        let element = ElementType::of::<T>();
        let call = call!(name, dataset, element, layout; [None, layout.in_call(number)]);
        layout.mesh.member_team()?.agree(&call, check.and_then(|()| layout.check(element)))?;
        Self::open_fitting::<T>(name, layout, dataset)
    }

    /// All ranks judge the same header, so all come to the same result.
    fn open_fitting<T: NpyElement>(
        name: &'static str,
        layout: &'a ErasedLayout,
        dataset: &'a Dataset,
    ) -> Result<Self> {
        let comm = layout.mesh.comm()?;
        let source = Source::open(&comm, dataset)?;
        let dtype = source.stored.check_readable_as::<T>(&dataset.path, dataset.may_lose)?;
        let selection = dataset.select(&source.stored.shape, T::axes().len())?;
        check_shape(
            &format!("{dataset:?}"),
            &shape_in_file::<T>(&layout.shape),
            &selection.shape(),
        )?;
        Ok(Self { name, comm, layout, dataset, source, dtype, selection })
    }

    /// Starts again if the file changes meanwhile, since the array may then hold two versions.
    fn read<T: NpyElement>(mut self, mut cells: ArrayViewMutD<T>) -> Result<()> {
        let path = &self.dataset.path;
        profile::add_bytes(cells.len() * size_of::<T>());
        for _ in 0..ATTEMPTS {
            let outcome = self.read_once(cells.view_mut());
            if !self.source.has_changed(&self.comm, path)? {
                return outcome;
            }
            match Self::open_fitting::<T>(self.name, self.layout, self.dataset) {
                Ok(reader) => self = reader,
                // Its writer is not done, or writes another array.
                Err(_) => break,
            }
        }
        Err(Error::FileChanged { path: path.clone() })
    }

    fn read_once<T: NpyElement>(&self, cells: ArrayViewMutD<T>) -> Result<()> {
        let Self { name, layout, dataset, source: Source { stored, .. }, dtype, selection, .. } =
            self;
        let reading =
            Reading { stored, dtype: *dtype, selection, chunk_limit: self.comm.chunk_limit() };
        let (call, members) = (call!(*name, dataset), layout.mesh.ids());
        let deal_to =
            |ids| Runs::new(layout, ids, reading.element_bytes::<T>(), stored.is_fortran_order);
        let mut runs = (!self.reads_own_blocks()).then_some(deal_to(members)?);

        // Each rank with a share opens the file, which the first has done already. If one of them
        // finds another version, the first reads alone. Trying again might never end: a writer may
        // be faster than we are, and hosts may have stale caches or their own copies.
        let has_share = runs.as_ref().map_or(!cells.is_empty(), Runs::has_share);
        let must_open = has_share && self.source.opened.is_none();
        let mut own = must_open.then(|| self.source.open_again(dataset)).flatten();
        if self.comm.any(must_open && own.is_none())? {
            (runs, own) = (Some(deal_to(&members[..1])?), None);
        }
        let opened = self.source.opened.as_ref().or(own.as_ref());
        let reader = opened.map(|opened| RegionReader::new(&reading, opened, &dataset.path));
        match (runs, reader) {
            (Some(runs), reader) => self.read_in_runs(&call, &runs, reader, cells),
            (None, Some(mut reader)) if has_share => {
                let read = reader.read_block(&layout.region, cells);
                self.comm.agree(&call, read.map_err(io_error("read", &dataset.path)))
            }
            (None, _) => self.comm.agree(&call, Ok(())),
        }
    }

    /// Otherwise ranks read runs that are contiguous in the file, and pass their cells on.
    fn reads_own_blocks(&self) -> bool {
        let stored = &self.source.stored;
        // Ranks on one node share the system's cache, so their short reads cost the disk nothing.
        let least_bytes =
            if self.comm.team().is_on_node() { 3 * PAGE_BYTES } else { LEAST_SHARE_BYTES };
        let suits = || {
            blocks_suit_the_file(self.layout, self.dtype.size, stored.is_fortran_order, least_bytes)
        };
        // Runs would cut across chunks, and decompress each many times.
        matches!(stored.place, Place::ThroughLibrary(_))
            || (self.layout.distribution.replicas() == 1 && suits())
    }

    fn read_in_runs<T: NpyElement>(
        &self,
        call: &Call,
        runs: &Runs,
        mut reader: Option<RegionReader>,
        mut cells: ArrayViewMutD<T>,
    ) -> Result<()> {
        let mut buffer = self.comm.agree(call, zeroed_vec::<T>(runs.buffer_len()))?;
        let to = Endpoint::plain(RawView::writing(&mut cells));
        for round in runs.rounds() {
            let read =
                reader.as_mut().zip(round.region.as_ref()).map_or(Ok(()), |(reader, region)| {
                    reader.read(region, runs.run(&round, &mut buffer))
                });
            self.comm.agree(call, read.map_err(io_error("read", &self.dataset.path)))?;
            let run = runs.view(&round, &mut buffer);
            let from = Endpoint::plain(RawView::reading(&run));
            self.layout.move_once(call, &round.runs, &self.layout.distribution, &from, &to)?;
        }
        Ok(())
    }
}
