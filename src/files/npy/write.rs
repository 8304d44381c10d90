//! Writing one array as a `.npy` file.

use super::header_for;
use crate::{
    array::{DistArray, Layout},
    error::Result,
    files::{
        broadcast_path,
        draft::{Draft, check_size_limit},
        element::{NpyElement, Scalar, shape_in_file},
        handle::Handle,
        io_error, on_first,
        write::Writer,
    },
    runtime::{ElementType, call},
};
use ndarray::{ArrayView, Dimension};
use std::{io::Write, path::Path};

// With the bound on each method, the compiler says what to do about another element type.
impl<T, D: Dimension> DistArray<T, D> {
    /// Writes the whole array, from replica 0, as a `.npy` file at exactly `path`, on a file system
    /// that all members see. Collective over the mesh.
    ///
    /// On success the file is synced. A failed or killed write leaves an earlier file whole; a
    /// killed one also leaves a `.procmesh-*.tmp` beside it, which can be deleted.
    #[doc(alias = "MPI_File_write_all", alias = "save")]
    pub fn write_npy(&self, path: impl AsRef<Path>) -> Result<()>
    where
        T: NpyElement,
    {
        write(self.layout(), self.padded(), self.number(), path.as_ref())
    }
}

impl<D: Dimension> Layout<D> {
    /// [`DistArray::write_npy`] from the caller's own block. Collective over the mesh.
    pub fn write_npy<T: NpyElement>(
        &self,
        block: ArrayView<'_, T, D>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        write(self, block, 0, path.as_ref())
    }
}

fn write<T: NpyElement, D: Dimension>(
    layout: &Layout<D>,
    block: ArrayView<'_, T, D>,
    number: u64,
    path: &Path,
) -> Result<()> {
    let (layout, element, failed) = (&*layout.0, ElementType::of::<T>(), io_error("write", path));
    let _span = layout.mesh.span("write_npy");
    let call = call!("write_npy", path, element, layout; [layout.in_call(number), None]);
    let writer = Writer::new(layout, block.into_dyn(), path);
    let Some(team) = layout.mesh.team() else { return writer.map(drop) };
    let mut writer = team.agree(&call, writer)?;
    let comm = layout.mesh.comm()?;
    let header = header_for(T::Scalar::DTYPE, &shape_in_file::<T>(&layout.shape));
    let offset = header.len() as u64;

    let start = || {
        check_size_limit(offset)?;
        let mut draft = Draft::create(path)?;
        draft.file.write_all(&header).map(|()| draft)
    };
    let draft = on_first(&comm, &call, || start().map_err(&failed))?;
    let draft_path = broadcast_path(&comm, draft.as_ref().map(|draft| draft.file.path()))?;
    let opened = writer.open(&call, &draft_path, offset)?;
    let file = opened.as_ref().map(|opened| Handle::new(opened, &draft_path));
    writer.write(&call, file.as_ref(), offset)?;
    team.agree(&call, file.map_or(Ok(()), |file| file.sync()).map_err(&failed))?;
    team.agree(&call, draft.map_or(Ok(()), Draft::publish).map_err(&failed))
}
