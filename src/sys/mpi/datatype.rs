//! Owned, committed MPI datatypes.

use super::{PROCMESH_ORDER_C, byte, check, int};
use mpi::{environment, ffi};
use std::{ffi::c_int, marker::PhantomData};

#[derive(Debug)]
pub struct Datatype(ffi::MPI_Datatype, PhantomData<*const ()>);

impl Datatype {
    /// `make` is one of MPI's type constructors, which writes a new handle.
    fn commit(make: impl FnOnce(&mut ffi::MPI_Datatype) -> c_int) -> Self {
        let mut raw = byte();
        check(make(&mut raw));
        // SAFETY: `make` succeeded, so this is a new datatype.
        check(unsafe { ffi::MPI_Type_commit(&mut raw) });
        Self(raw, PhantomData)
    }

    pub(super) fn bytes(count: usize) -> Self {
        // SAFETY: the count is not negative, and the old type is predefined.
        Self::commit(|made| unsafe { ffi::MPI_Type_contiguous(int(count), byte(), made) })
    }

    /// The corner `part` of a row-major array. It has an axis, and no empty one.
    pub(super) fn subarray(whole: &[usize], part: &[usize], element: ffi::MPI_Datatype) -> Self {
        assert_eq!(whole.len(), part.len());
        let ints = |sizes: &[usize]| {
            sizes.iter().map(|&size| int(size)).collect::<smallvec::SmallVec<_, 8>>()
        };
        let (axes, whole, part) = (int(whole.len()), ints(whole), ints(part));
        let starts = smallvec::from_elem::<c_int, 8>(0, whole.len());
        // SAFETY: the three lists have one entry per axis, and MPI checks their values.
        Self::commit(|made| unsafe {
            ffi::MPI_Type_create_subarray(
                axes,
                whole.as_ptr(),
                part.as_ptr(),
                starts.as_ptr(),
                PROCMESH_ORDER_C,
                element,
                made,
            )
        })
    }

    /// The same cells, with successive copies `extent` bytes apart.
    pub(super) fn resized(&self, extent: usize) -> Self {
        // SAFETY: the old type is live; the new one keeps what it needs of it.
        Self::commit(|made| unsafe { ffi::MPI_Type_create_resized(self.0, 0, extent as _, made) })
    }

    /// The subarray type of cells with these lengths and strides in bytes, from their first byte, if
    /// the strides nest as a row-major array's do.
    pub(super) fn of(axes: &[(usize, isize)]) -> Option<Self> {
        let (mut whole, mut part) = (Vec::new(), Vec::new());
        for (index, &(len, stride)) in axes.iter().enumerate() {
            let outer = index
                .checked_sub(1)
                .map_or(stride.checked_mul(len as isize)?, |outer| axes[outer].1);
            let size = (stride > 0 && outer % stride == 0).then(|| outer / stride)?;
            whole.push(
                (len as isize..=c_int::MAX as isize).contains(&size).then_some(size as usize)?,
            );
            part.push(len);
        }
        (axes.last()?.1 == 1).then(|| Self::subarray(&whole, &part, byte()))
    }

    pub(super) fn raw(&self) -> ffi::MPI_Datatype {
        self.0
    }
}

impl Drop for Datatype {
    fn drop(&mut self) {
        if !environment::is_finalized() {
            // SAFETY: we own the handle. Messages that still use it complete as usual.
            check(unsafe { ffi::MPI_Type_free(&mut self.0) });
        }
    }
}
