//! Making a distributed array, and reaching its block.

use super::{Block, Layout, addresses::Address};
use crate::{
    elements::{Element, without_ghosts},
    error::{Error, Result, check_shape},
    geometry::volume,
    runtime::{Call, ElementType, Team, call},
    sys::mpi::{Storage, Window},
};
use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension};
use std::{fmt, marker::PhantomData, rc::Rc};

/// An array spread over a mesh. Each rank holds its block, with any ghosts around it, and lends it
/// as a plain ndarray view.
///
/// Constructors and operations are collective over the mesh's members, who must all pass the same
/// array. A rank outside the mesh holds an empty block, and need not call. Roots are process ids.
/// Dropping an array is local.
///
/// ```
/// use procmesh::{DistArray, Layout, ProcessMesh};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let line = ProcessMesh::balanced(world, ["p"])?;
/// let rows = Layout::new(&line, [6, 5], [Some("p"), None])?;
/// let columns = Layout::new(&line, [6, 5], [None, Some("p")])?;
/// let by_rows = DistArray::from_fn(&rows, |(i, j)| 10 * i + j)?;
/// let by_columns = by_rows.redistribute(&columns)?;
/// assert_eq!(by_columns.all_gather()?[[4, 3]], 43);
/// # Ok(()) }) }
/// ```
///
/// Cells are [`Element`]s, since they travel as bytes:
///
/// ```compile_fail,E0277
/// fn flags(layout: &procmesh::Layout<procmesh::ndarray::Ix1>) {
///     procmesh::DistArray::<bool, _>::zeros(layout);
/// }
/// ```
///
/// An array stays on its thread, though its views may go to rayon's:
///
/// ```compile_fail,E0277
/// fn elsewhere(array: procmesh::DistArray<f64, procmesh::ndarray::Ix1>) {
///     std::thread::spawn(move || drop(array));
/// }
/// ```
#[doc(alias = "DTensor", alias = "PencilArray")]
pub struct DistArray<T, D> {
    pub(super) layout: Layout<D>,
    pub(super) storage: Storage,
    /// The same on all members, and another for each of their arrays.
    number: u64,
    _address: Option<Address>,
    element: PhantomData<T>,
}

// With the bound on the method, the compiler says what to do about another element type.
impl<T, D: Dimension> DistArray<T, D> {
    /// An array of zeros. Collective over the mesh.
    pub fn zeros(layout: &Layout<D>) -> Result<Self>
    where
        T: Element,
    {
        Self::allocate("DistArray::zeros", layout, Ok(()))
    }
}

impl<T: Element, D: Dimension> DistArray<T, D> {
    /// Fills each block from its cells' global indices, in row-major order. Ghosts start as zero.
    /// Collective over the mesh.
    pub fn from_fn(layout: &Layout<D>, mut value_at: impl FnMut(D::Pattern) -> T) -> Result<Self> {
        let mut array = Self::allocate("DistArray::from_fn", layout, Ok(()))?;
        array.indexed_iter_mut().for_each(|(index, cell)| *cell = value_at(index));
        Ok(array)
    }

    /// Copies each rank's own block; see [`Layout::from_blocks`]. Given another array's
    /// [`local`](Self::local), this clones it. Collective over the mesh.
    pub fn from_local(layout: &Layout<D>, block: ArrayView<'_, T, D>) -> Result<Self> {
        let fits = check_shape("this rank's block", &layout.0.local_shape, block.shape());
        let mut array = Self::allocate("DistArray::from_local", layout, fits)?;
        array.local_mut().assign(&block);
        Ok(array)
    }

    pub(crate) fn allocate(
        name: &'static str,
        layout: &Layout<D>,
        check: Result<()>,
    ) -> Result<Self> {
        let (of, element) = (&*layout.0, ElementType::of::<T>());
        let _span = of.mesh.span(name);
        Self::allocate_in(layout.mesh().team(), &call!(name, element, of), layout, check)
    }

    /// Collective over `team`, which holds the mesh's members, or is `None` if this rank has no
    /// part in the call.
    pub(super) fn allocate_in(
        team: Option<&Team>,
        call: &Call,
        layout: &Layout<D>,
        check: Result<()>,
    ) -> Result<Self> {
        fn agree<T>(team: Option<&Team>, call: &Call, own_part: Result<T>) -> Result<T> {
            match team {
                Some(team) => team.agree(call, own_part),
                None => own_part,
            }
        }
        let (members, align) = (layout.mesh().team(), align_of::<T>());
        let bytes = check.and_then(|()| layout.0.check(ElementType::of::<T>())).and_then(|()| {
            let bytes = volume(&layout.0.padded_shape) as u128 * size_of::<T>() as u128;
            usize::try_from(bytes).map_err(|_| Error::OutOfMemory { bytes })
        });
        let storage = if layout.0.is_shared {
            let bytes = agree(team, call, bytes)?;
            let block = members.and_then(|members| members.shared_block(call, bytes, align));
            Storage::new(block, bytes, align)
        } else {
            bytes.and_then(|bytes| Storage::private(bytes, align))
        };
        let storage = agree(team, call, storage)?;
        Ok(Self {
            layout: layout.clone(),
            _address: Address::record(storage.values(), &layout.0),
            storage,
            number: members.map_or(0, Team::number_array),
            element: PhantomData,
        })
    }

    /// The layout. Local.
    pub fn layout(&self) -> &Layout<D> {
        &self.layout
    }

    /// Whether this rank's block is in a shared window; see [`Layout::shared`]. Local.
    pub fn is_shared(&self) -> bool {
        matches!(self.storage, Storage::Shared(_))
    }

    /// This rank's block. Local.
    #[doc(alias = "to_local")]
    pub fn local(&self) -> ArrayView<'_, T, D> {
        without_ghosts(self.padded(), &self.layout.0.widths)
    }

    /// This rank's block, to write. Local.
    pub fn local_mut(&mut self) -> ArrayViewMut<'_, T, D> {
        without_ghosts(padded_mut(&self.layout, &mut self.storage), &self.layout.0.widths)
    }

    /// This rank's block with its ghosts, in row-major memory. Local.
    #[inline]
    pub fn padded(&self) -> ArrayView<'_, T, D> {
        ArrayView::from_shape(self.layout.padded_dim(), self.storage.values())
            .expect("the storage fills the shape")
    }

    /// This rank's block with its ghosts, to write. Local.
    pub fn padded_mut(&mut self) -> ArrayViewMut<'_, T, D> {
        padded_mut(&self.layout, &mut self.storage)
    }

    /// Lends the block to an operation that reads it.
    #[inline]
    pub(crate) fn reading<R>(&self, operation: impl FnOnce(Block) -> R) -> R {
        let window = self.storage.window();
        operation(Block {
            window: window.as_deref(),
            number: self.number,
            ..Block::reading(&self.padded())
        })
    }

    /// Lends the block to an operation that writes it.
    #[inline]
    pub(crate) fn writing<R>(&mut self, operation: impl FnOnce(&Layout<D>, Block) -> R) -> R {
        let (window, number) = (self.storage.window(), self.number);
        let (layout, mut padded) = self.layout_and_padded_mut();
        operation(
            layout,
            Block { window: window.as_deref(), number, ..Block::writing(&mut padded) },
        )
    }

    #[inline]
    pub(crate) fn layout_and_padded_mut(&mut self) -> (&Layout<D>, ArrayViewMut<'_, T, D>) {
        (&self.layout, padded_mut(&self.layout, &mut self.storage))
    }

    pub(super) fn window(&self) -> Option<Rc<Window>> {
        self.storage.window()
    }

    pub(crate) fn number(&self) -> u64 {
        self.number
    }
}

#[inline]
fn padded_mut<'a, T: Pod, D: Dimension>(
    layout: &Layout<D>,
    storage: &'a mut Storage,
) -> ArrayViewMut<'a, T, D> {
    ArrayViewMut::from_shape(layout.padded_dim(), storage.values_mut())
        .expect("the storage fills the shape")
}

impl<T: Pod + fmt::Debug, D: Dimension> fmt::Debug for DistArray<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?}, with the block {:?}:\n{:?}",
            self.layout,
            self.layout.local_ranges(),
            self.local()
        )
    }
}
