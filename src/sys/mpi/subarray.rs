//! The public subarray datatype, and its buffers for rsmpi.

use super::{Datatype, environment, int};
use crate::{
    error::{Error, Result, check_count, check_limit, check_range, check_shape},
    geometry::{ravel, volume},
};
use bytemuck::Pod;
use mpi::{Count, datatype::DatatypeRef, topology::SimpleCommunicator, traits::*};
use ndarray::{ArrayRef, Dimension, IntoDimension};
use std::{ffi::c_void, marker::PhantomData};

/// An MPI datatype for a block within a row-major array, for use with rsmpi's own calls and no
/// `unsafe`. Every call on it is local.
///
/// It is an `MPI_Type_create_subarray`, resized to one element so that a gatherv can put blocks
/// anywhere.
///
/// ```
/// use procmesh::{Subarray, mpi::traits::*, ndarray::Array2};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let mine = vec![world.rank() as f32 + 1.0; 3 * 2];
/// let mut whole = Array2::<f32>::zeros((3, 2 * world.size()));
/// let block = Subarray::new(whole.dim(), (3, 2))?;
/// let root = world.as_mpi().process_at_rank(0);
/// if world.rank() == 0 {
///     let starts = (0..world.size()).map(|rank| (0, 2 * rank));
///     root.gather_varcount_into_root(&mine, &mut block.tiles_mut(&mut whole, starts)?);
///     assert_eq!(whole[[2, 1]], 1.0);
/// } else {
///     root.gather_varcount_into(&mine);
/// }
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
#[doc(
    alias = "MPI_Type_create_subarray",
    alias = "Create_subarray",
    alias = "MPI_Type_create_resized"
)]
pub struct Subarray<T, D> {
    datatype: Datatype,
    whole: D,
    block: D,
    element: PhantomData<T>,
}

/// One block of an array, as an rsmpi buffer. `B` is the borrow of the array.
///
/// It counts as one item, so rsmpi's gather, scatter and all-to-all cannot divide it among ranks
/// and would move nothing. For their whole-array side, use [`SubarrayTiles`] and the `varcount` calls.
#[derive(Debug)]
pub struct SubarrayBuffer<'a, B> {
    first: *mut c_void,
    count: Count,
    datatype: &'a Datatype,
    borrow: PhantomData<B>,
}

/// One block of an array for each rank, as the root's buffer in rsmpi's gatherv and scatterv.
#[derive(Debug)]
pub struct SubarrayTiles<'a, B> {
    array: SubarrayBuffer<'a, B>,
    counts: Vec<Count>,
    displacements: Vec<Count>,
}

impl<T: Equivalence + Pod, D: Dimension> Subarray<T, D> {
    /// The type of a `block` within arrays of shape `whole`. The block may be empty.
    pub fn new(
        whole: impl IntoDimension<Dim = D>,
        block: impl IntoDimension<Dim = D>,
    ) -> Result<Self> {
        environment::check_usable()?;
        let (whole, block) = (whole.into_dimension(), block.into_dimension());
        check_block(&whole, &block, &D::zeros(whole.ndim()))?;
        whole
            .slice()
            .iter()
            .try_for_each(|&len| check_limit("a Subarray's axis", len, Count::MAX as usize))?;
        check_limit(
            "a Subarray's array, in bytes,",
            volume(whole.slice()).saturating_mul(size_of::<T>()),
            isize::MAX as usize - 1,
        )?;
        // MPI has no subarray that is empty or without axes.
        let (sizes, part) = match block.ndim() == 0 || block.size() == 0 {
            true => (&[1][..], &[1][..]),
            false => (whole.slice(), block.slice()),
        };
        let datatype = Datatype::subarray(sizes, part, T::equivalent_datatype().as_raw())
            .resized(size_of::<T>());
        Ok(Self { datatype, whole, block, element: PhantomData })
    }

    /// The block that begins at `start`, to send.
    pub fn block<'a>(
        &'a self,
        array: &'a ArrayRef<T, D>,
        start: impl IntoDimension<Dim = D>,
    ) -> Result<SubarrayBuffer<'a, &'a T>> {
        self.check_array(array)?;
        Ok(self.buffer(array.as_ptr().cast_mut(), self.offset(&start.into_dimension())?))
    }

    /// The block that begins at `start`, to receive into.
    pub fn block_mut<'a>(
        &'a self,
        array: &'a mut ArrayRef<T, D>,
        start: impl IntoDimension<Dim = D>,
    ) -> Result<SubarrayBuffer<'a, &'a mut T>> {
        self.check_array(array)?;
        Ok(self.buffer(array.as_mut_ptr(), self.offset(&start.into_dimension())?))
    }

    /// The blocks that begin at `starts`, one for each rank in order, to scatter. Ranks past the
    /// end of the list get nothing.
    pub fn tiles<'a>(
        &'a self,
        array: &'a ArrayRef<T, D>,
        starts: impl IntoIterator<Item: IntoDimension<Dim = D>>,
    ) -> Result<SubarrayTiles<'a, &'a T>> {
        let starts: Vec<D> = starts.into_iter().map(IntoDimension::into_dimension).collect();
        self.tiles_of(self.block(array, D::zeros(self.whole.ndim()))?, &starts)
    }

    /// The blocks that begin at `starts`, one for each rank in order, to gather into. They must not
    /// overlap.
    pub fn tiles_mut<'a>(
        &'a self,
        array: &'a mut ArrayRef<T, D>,
        starts: impl IntoIterator<Item: IntoDimension<Dim = D>>,
    ) -> Result<SubarrayTiles<'a, &'a mut T>> {
        let starts: Vec<D> = starts.into_iter().map(IntoDimension::into_dimension).collect();
        let tiles = self.tiles_of(self.block_mut(array, D::zeros(self.whole.ndim()))?, &starts)?;
        self.check_disjoint(starts)?;
        Ok(tiles)
    }

    fn tiles_of<'a, B>(
        &self,
        array: SubarrayBuffer<'a, B>,
        starts: &[D],
    ) -> Result<SubarrayTiles<'a, B>> {
        environment::check_usable()?;
        let displacement = |start| {
            let offset = self.offset(start)?;
            check_limit("a tile's offset, in elements,", offset, Count::MAX as usize)
                .map(|()| int(offset))
        };
        let mut displacements = starts.iter().map(displacement).collect::<Result<Vec<_>>>()?;
        let mut counts = vec![array.count; starts.len()];
        // rsmpi does not check the lists' length, and MPI reads one entry per rank.
        let ranks = starts.len().max(SimpleCommunicator::world().size() as usize);
        counts.resize(ranks, 0);
        displacements.resize(ranks, 0);
        Ok(SubarrayTiles { array, counts, displacements })
    }

    fn check_disjoint(&self, mut starts: Vec<D>) -> Result<()> {
        let apart = |a: &D, b: &D, axis: usize| a[axis].abs_diff(b[axis]) >= self.block[axis];
        starts.sort_unstable_by(|a, b| a.slice().cmp(b.slice()));
        for (index, a) in starts.iter().enumerate() {
            let mut near =
                starts[index + 1..].iter().take_while(|b| a.ndim() == 0 || !apart(a, b, 0));
            if let Some(b) = near.find(|b| !(0..a.ndim()).any(|axis| apart(a, b, axis))) {
                let (value, cure) = (format!("{a:?} and {b:?}"), "tiles to write must not overlap");
                return Err(Error::Invalid { what: "the tile starts", value, cure });
            }
        }
        Ok(())
    }

    fn check_array(&self, array: &ArrayRef<T, D>) -> Result<()> {
        check_shape("the array", self.whole.slice(), array.shape())?;
        if array.is_standard_layout() {
            return Ok(());
        }
        let (value, cure) = (
            format!("{:?}", array.strides()),
            "a Subarray needs a row-major array; see as_standard_layout",
        );
        Err(Error::Invalid { what: "the strides", value, cure })
    }

    fn offset(&self, start: &D) -> Result<usize> {
        check_block(&self.whole, &self.block, start)?;
        Ok(ravel(start.slice(), self.whole.slice()))
    }

    fn buffer<B>(&self, array: *mut T, offset: usize) -> SubarrayBuffer<'_, B> {
        // An empty array's address can equal `MPI_IN_PLACE`, so an empty block gets a real one.
        let (first, count) = match self.block.size() {
            0 => (std::ptr::from_ref(self).cast_mut().cast(), 0),
            _ => (array.wrapping_add(offset).cast(), 1),
        };
        SubarrayBuffer { first, count, datatype: &self.datatype, borrow: PhantomData }
    }
}

fn check_block<D: Dimension>(whole: &D, block: &D, start: &D) -> Result<()> {
    check_count("block axes", whole.ndim(), block.ndim())?;
    check_count("start indices", whole.ndim(), start.ndim())?;
    let range = |axis: usize| start[axis]..start[axis].saturating_add(block[axis]);
    (0..whole.ndim())
        .try_for_each(|axis| check_range("the block's range", &range(axis), whole[axis]))
}

// SAFETY: for all impls below: the datatype at `first`, and at each displacement from it, was
// checked to lie within an array that stays borrowed. Only a mutable borrow gives a mutable
// pointer, and any bytes are a valid `Pod`.
unsafe impl<'a, B> AsDatatype for SubarrayBuffer<'a, B> {
    type Out = DatatypeRef<'a>;
    fn as_datatype(&self) -> DatatypeRef<'a> {
        // SAFETY: the datatype is committed, and borrowed for `'a`.
        unsafe { DatatypeRef::from_raw(self.datatype.raw()) }
    }
}
// SAFETY: see above.
unsafe impl<B> Collection for SubarrayBuffer<'_, B> {
    fn count(&self) -> Count {
        self.count
    }
}
// SAFETY: see above.
unsafe impl<B> Pointer for SubarrayBuffer<'_, B> {
    fn pointer(&self) -> *const c_void {
        self.first
    }
}
// SAFETY: see above.
unsafe impl<T> PointerMut for SubarrayBuffer<'_, &mut T> {
    fn pointer_mut(&mut self) -> *mut c_void {
        self.first
    }
}
// SAFETY: see above.
unsafe impl<B> Buffer for SubarrayBuffer<'_, B> {}
// SAFETY: see above.
unsafe impl<T> BufferMut for SubarrayBuffer<'_, &mut T> {}
// SAFETY: see above.
unsafe impl<'a, B> AsDatatype for SubarrayTiles<'a, B> {
    type Out = DatatypeRef<'a>;
    fn as_datatype(&self) -> DatatypeRef<'a> {
        self.array.as_datatype()
    }
}
// SAFETY: see above.
unsafe impl<B> Pointer for SubarrayTiles<'_, B> {
    fn pointer(&self) -> *const c_void {
        self.array.first
    }
}
// SAFETY: see above.
unsafe impl<T> PointerMut for SubarrayTiles<'_, &mut T> {
    fn pointer_mut(&mut self) -> *mut c_void {
        self.array.first
    }
}

impl<B> Partitioned for SubarrayTiles<'_, B> {
    fn counts(&self) -> &[Count] {
        &self.counts
    }
    fn displs(&self) -> &[Count] {
        &self.displacements
    }
}
impl<B> PartitionedBuffer for SubarrayTiles<'_, B> {}
impl<T> PartitionedBufferMut for SubarrayTiles<'_, &mut T> {}
