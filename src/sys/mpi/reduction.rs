//! A way to combine values, as an MPI operation and a datatype.

use super::{Datatype, check};
use crate::sys::memory::vectorized;
use bytemuck::Pod;
use mpi::{
    collective::SystemOperation, datatype::SystemDatatype, ffi, raw::AsRaw, traits::Equivalence,
};
use std::{
    ffi::{c_int, c_void},
    marker::PhantomData,
    ops::Add,
};

/// An associative and commutative way to combine values of type `T`.
pub trait Operator<T>: Copy {
    fn combine(a: T, b: T) -> T;

    /// MPI's own operation, where it can be trusted to do the same.
    fn built_in() -> Option<BuiltIn<T>> {
        None
    }
}

/// One of MPI's own operations, with a datatype that has the layout of `T`.
pub struct BuiltIn<T>(SystemOperation, SystemDatatype, PhantomData<T>);

impl<T> BuiltIn<T> {
    /// `operation` on values that MPI reads as `As`.
    pub fn on<As: Equivalence<Out = SystemDatatype>>(operation: SystemOperation) -> Self {
        const { assert!(size_of::<As>() == size_of::<T>() && align_of::<As>() == align_of::<T>()) };
        Self(operation, As::equivalent_datatype(), PhantomData)
    }
}

// These three are for the library's own counts and flags. The public reductions are in `comm`.
#[derive(Clone, Copy)]
pub struct Sum;
#[derive(Clone, Copy)]
pub struct Min;
#[derive(Clone, Copy)]
pub struct Max;

impl<T: Add<Output = T>> Operator<T> for Sum {
    fn combine(a: T, b: T) -> T {
        a + b
    }
}

impl<T: Ord> Operator<T> for Min {
    fn combine(a: T, b: T) -> T {
        a.min(b)
    }
}

impl<T: Ord> Operator<T> for Max {
    fn combine(a: T, b: T) -> T {
        a.max(b)
    }
}

/// An [`Operator`] as MPI takes it.
pub(super) struct Operation {
    pub datatype: ffi::MPI_Datatype,
    pub raw: ffi::MPI_Op,
    is_ours: bool,
    /// Keeps `datatype` alive, unless that is predefined.
    _derived: Option<Datatype>,
}

impl Operation {
    pub fn new<T: Pod, R: Operator<T>>() -> Self {
        if let Some(BuiltIn(operation, datatype, _)) = R::built_in() {
            let (datatype, raw) = (datatype.as_raw(), operation.as_raw());
            return Self { datatype, raw, is_ours: false, _derived: None };
        }
        // To our own function a datatype is only a size.
        let mut derived = None;
        let datatype = match size_of::<T>() {
            1 => u8::equivalent_datatype().as_raw(),
            2 => u16::equivalent_datatype().as_raw(),
            4 => u32::equivalent_datatype().as_raw(),
            8 => u64::equivalent_datatype().as_raw(),
            size => derived.insert(Datatype::bytes(size)).raw(),
        };
        let mut raw = SystemOperation::sum().as_raw();
        // SAFETY: the function has MPI's signature, and is only used with a datatype as large as `T`.
        check(unsafe { ffi::MPI_Op_create(Some(combine_buffers::<T, R>), 1, &mut raw) });
        Self { datatype, raw, is_ours: true, _derived: derived }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: we made it, and the call that used it has returned.
            check(unsafe { ffi::MPI_Op_free(&mut self.raw) });
        }
    }
}

/// # Safety
///
/// `input` and `output` each hold `*count` values of `T`, which need not be aligned.
unsafe extern "C" fn combine_buffers<T: Pod, R: Operator<T>>(
    input: *mut c_void,
    output: *mut c_void,
    count: *mut c_int,
    _: *mut ffi::MPI_Datatype,
) {
    // SAFETY: MPI passes a valid count.
    let (input, output, count) = (input.cast::<T>(), output.cast::<T>(), unsafe { *count });
    vectorized(
        #[inline(always)]
        move || {
            for index in 0..count as usize {
                // SAFETY: the index is within both buffers.
                unsafe {
                    let (a, b) = (input.add(index), output.add(index));
                    b.write_unaligned(R::combine(a.read_unaligned(), b.read_unaligned()));
                }
            }
        },
    );
}
