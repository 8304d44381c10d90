//! A way to combine values, as an MPI operation and a datatype.

use super::{Datatype, check, environment, int};
use crate::sys::memory::vectorized;
use bytemuck::Pod;
use mpi::{
    collective::SystemOperation, datatype::SystemDatatype, ffi, raw::AsRaw, traits::Equivalence,
};
use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    marker::PhantomData,
    ops::Add,
    ptr,
};

/// An associative way to combine values of type `T`.
pub trait Operator<T>: Copy {
    /// If not, MPI combines the ranks' values in rank order.
    const IS_COMMUTATIVE: bool = true;

    /// The operator itself, unless it has state. MPI may then use it on any thread.
    const STATELESS: Option<Self> = None;

    /// `a` comes from earlier ranks than `b`.
    fn combine(self, a: T, b: T) -> T;

    /// MPI's own operation, where it can be trusted to do the same.
    fn built_in() -> Option<BuiltIn<T>> {
        None
    }
}

/// One of MPI's own operations, with a datatype that has the layout of `T`.
pub struct BuiltIn<T> {
    operation: SystemOperation,
    datatype: SystemDatatype,
    /// How many of the datatype make one `T`.
    per_value: usize,
    value: PhantomData<T>,
}

impl<T> BuiltIn<T> {
    /// `operation` on values that MPI reads as `As`.
    pub fn on<As: Equivalence<Out = SystemDatatype>>(operation: SystemOperation) -> Self {
        const { assert!(size_of::<As>() == size_of::<T>() && align_of::<As>() == align_of::<T>()) };
        Self { operation, datatype: As::equivalent_datatype(), per_value: 1, value: PhantomData }
    }

    /// The same operation on each entry of an array.
    pub fn on_arrays<const N: usize>(self) -> BuiltIn<[T; N]> {
        let Self { operation, datatype, per_value, .. } = self;
        BuiltIn { operation, datatype, per_value: per_value * N, value: PhantomData }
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
    const STATELESS: Option<Self> = Some(Self);

    fn combine(self, a: T, b: T) -> T {
        a + b
    }
}

impl<T: Ord> Operator<T> for Min {
    const STATELESS: Option<Self> = Some(Self);

    fn combine(self, a: T, b: T) -> T {
        a.min(b)
    }
}

impl<T: Ord> Operator<T> for Max {
    const STATELESS: Option<Self> = Some(Self);

    fn combine(self, a: T, b: T) -> T {
        a.max(b)
    }
}

thread_local! {
    /// The operator of the reduction that this thread is in. MPI passes its callback no state.
    static CURRENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// An [`Operator`] as MPI takes it.
pub(super) struct Operation {
    pub datatype: ffi::MPI_Datatype,
    pub raw: ffi::MPI_Op,
    per_value: usize,
    is_ours: bool,
    /// Keeps `datatype` alive, unless that is predefined.
    _derived: Option<Datatype>,
}

impl Operation {
    /// Lends `work` the operation. Unless `op` is stateless, `work` may pass it only to blocking calls.
    pub fn with<T: Pod, R: Operator<T>, V>(op: R, work: impl FnOnce(&Self) -> V) -> V {
        let operation = Self::new::<T, R>();
        if R::STATELESS.is_some() {
            return work(&operation);
        }
        let outer = CURRENT.replace(ptr::from_ref(&op).cast());
        let result = environment::abort_on_unwind(|| work(&operation));
        CURRENT.set(outer);
        result
    }

    /// The count that MPI needs for so many values.
    pub fn count(&self, values: usize) -> c_int {
        int(values * self.per_value)
    }

    fn new<T: Pod, R: Operator<T>>() -> Self {
        if let Some(BuiltIn { operation, datatype, per_value, .. }) = R::built_in() {
            let (datatype, raw) = (datatype.as_raw(), operation.as_raw());
            return Self { datatype, raw, per_value, is_ours: false, _derived: None };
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
        let (mut raw, commutes) = (SystemOperation::sum().as_raw(), R::IS_COMMUTATIVE.into());
        // SAFETY: the function has MPI's signature, and is only used with a datatype as large as `T`.
        check(unsafe { ffi::MPI_Op_create(Some(combine_buffers::<T, R>), commutes, &mut raw) });
        Self { datatype, raw, per_value: 1, is_ours: true, _derived: derived }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: we made it, and the call that used it is over.
            check(unsafe { ffi::MPI_Op_free(&mut self.raw) });
        }
    }
}

/// # Safety
///
/// - `input` and `output` each hold `*count` values of `T`, which need not be aligned.
/// - Unless `R` is stateless, the call comes from within [`Operation::with`] for an `R`, or from a
///   thread that is in none.
unsafe extern "C" fn combine_buffers<T: Pod, R: Operator<T>>(
    input: *mut c_void,
    output: *mut c_void,
    count: *mut c_int,
    _: *mut ffi::MPI_Datatype,
) {
    // SAFETY: MPI passes a valid count.
    let (input, output, count) = (input.cast::<T>(), output.cast::<T>(), unsafe { *count });
    environment::as_callback(|| {
        // SAFETY: the pointer is null, or `Operation::with` holds an `R` there.
        let op = R::STATELESS.or_else(|| unsafe { CURRENT.get().cast::<R>().as_ref() }.copied());
        let op = op.unwrap_or_else(|| {
            environment::abort(
                "MPI applies a Combine on a thread of its own; turn off its asynchronous progress",
            )
        });
        vectorized(
            #[inline(always)]
            move || {
                for index in 0..count as usize {
                    // SAFETY: the index is within both buffers.
                    unsafe {
                        let (a, b) = (input.add(index), output.add(index));
                        b.write_unaligned(op.combine(a.read_unaligned(), b.read_unaligned()));
                    }
                }
            },
        );
    });
}
