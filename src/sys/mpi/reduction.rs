//! The reductions, and their MPI operations.

use super::check;
use mpi::{collective::SystemOperation, ffi, raw::AsRaw, traits::Equivalence};
use num_complex::Complex;
use std::{
    ffi::{c_int, c_void},
    fmt::Debug,
    hash::{Hash, Hasher},
};

/// Adds. In a communicator's calls, integers wrap around on overflow; in an array's, that is an
/// error.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_SUM")]
pub struct Sum;

/// Multiplies. Integers wrap around on overflow.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_PROD")]
pub struct Product;

/// Keeps the least value. A NaN on any rank gives NaN, as in NumPy.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_MIN")]
pub struct Min;

/// Keeps the greatest value. A NaN on any rank gives NaN, as in NumPy.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_MAX")]
pub struct Max;

// A derived hash of a unit struct is empty, and ranks compare their operations by hash.
macro_rules! hash_by_name {
    ($($op:ident)*) => {$(
        impl Hash for $op {
            #[inline]
            fn hash<H: Hasher>(&self, state: &mut H) {
                stringify!($op).hash(state);
            }
        }
    )*};
}

hash_by_name!(Sum Product Min Max);

/// A way to combine values of type `T`: [`Sum`] and [`Product`] for integers up to 64 bits, floats
/// and complex numbers, and [`Min`] and [`Max`] for the real ones among them.
pub trait Reduction<T>: Copy + Debug + Hash + sealed::Sealed<T> {}

mod sealed {
    pub type Widening<T> = (fn(T) -> i128, fn(i128) -> Option<T>);

    pub trait Sealed<T> {
        /// For a sum of integers: to a type in which it cannot overflow, and back.
        const WIDENING: Option<Widening<T>> = None;

        /// The value that changes no other.
        const IDENTITY: T;

        fn combine(a: T, b: T) -> T;

        /// The datatype of `T`, and MPI's own operation if it can be trusted with it.
        fn native() -> (super::ffi::MPI_Datatype, Option<super::SystemOperation>);
    }
}

macro_rules! reduction {
    ($op:ty, $type:ty, $identity:expr, $native:expr, $combine:expr $(, $widening:expr)?) => {
        impl Reduction<$type> for $op {}
        impl sealed::Sealed<$type> for $op {
            const IDENTITY: $type = $identity;
            $(const WIDENING: Option<sealed::Widening<$type>> = Some($widening);)?

            #[inline]
            fn combine(a: $type, b: $type) -> $type {
                $combine(a, b)
            }

            fn native() -> (ffi::MPI_Datatype, Option<SystemOperation>) {
                (<$type>::equivalent_datatype().as_raw(), $native)
            }
        }
    };
}

// MPI's own operations are left out where they can be wrong: Open MPI's vector code saturates
// narrow sums, some builds order unsigned values as signed, and none defines what a NaN does.
macro_rules! integers {
    ($($type:ty)*) => {$(
        reduction!(Sum, $type, 0, (<$type>::BITS >= 32).then(SystemOperation::sum), <$type>::wrapping_add,
            (|value| value as i128, |sum| sum.try_into().ok()));
        reduction!(Product, $type, 1, None, <$type>::wrapping_mul);
        reduction!(Min, $type, <$type>::MAX, (<$type>::MIN != 0).then(SystemOperation::min), Ord::min);
        reduction!(Max, $type, <$type>::MIN, (<$type>::MIN != 0).then(SystemOperation::max), Ord::max);
    )*};
}

/// Ranks combine in different orders, so the bits of a zero or a NaN must not depend on the order.
/// All ones is a NaN. This form is five vector instructions.
macro_rules! extreme {
    ($type:ty, $beats:tt, $join_zeros:tt) => {
        |a: $type, b: $type| {
            let (one, other) = (if a $beats b { a } else { b }, if b $beats a { b } else { a });
            let nan = if a.is_nan() | b.is_nan() { !0 } else { 0 };
            <$type>::from_bits((one.to_bits() $join_zeros other.to_bits()) | nan)
        }
    };
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        reduction!(Sum, $type, 0.0, Some(SystemOperation::sum()), std::ops::Add::add);
        reduction!(Product, $type, 1.0, Some(SystemOperation::product()), std::ops::Mul::mul);
        reduction!(Sum, Complex<$type>, Complex::new(0.0, 0.0), Some(SystemOperation::sum()), std::ops::Add::add);
        reduction!(Product, Complex<$type>, Complex::new(1.0, 0.0), Some(SystemOperation::product()), std::ops::Mul::mul);
        reduction!(Min, $type, <$type>::INFINITY, None, extreme!($type, <, |));
        reduction!(Max, $type, <$type>::NEG_INFINITY, None, extreme!($type, >, &));
    )*};
}

integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
floats!(f32 f64);

/// A reduction as MPI takes it.
pub(super) struct Operation {
    pub datatype: ffi::MPI_Datatype,
    pub raw: ffi::MPI_Op,
    is_ours: bool,
}

impl Operation {
    pub fn new<T: Copy, R: Reduction<T>>() -> Self {
        let (datatype, native) = R::native();
        let mut raw = native.unwrap_or_else(SystemOperation::sum).as_raw();
        if native.is_none() {
            // SAFETY: the function has MPI's signature, and is only used with the datatype of `T`.
            check(unsafe { ffi::MPI_Op_create(Some(combine_all::<T, R>), 1, &mut raw) });
        }
        Self { datatype, raw, is_ours: native.is_none() }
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

unsafe extern "C" fn combine_all<T: Copy, R: Reduction<T>>(
    input: *mut c_void,
    output: *mut c_void,
    count: *mut c_int,
    _: *mut ffi::MPI_Datatype,
) {
    #[inline(always)]
    unsafe fn each<T: Copy, R: Reduction<T>>(input: *const T, output: *mut T, count: usize) {
        for index in 0..count {
            // SAFETY: see below.
            unsafe {
                let (a, b) = (input.add(index), output.add(index));
                b.write_unaligned(R::combine(a.read_unaligned(), b.read_unaligned()));
            }
        }
    }
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn each_with_avx2<T: Copy, R: Reduction<T>>(
        input: *const T,
        output: *mut T,
        count: usize,
    ) {
        // SAFETY: see below.
        unsafe { each::<T, R>(input, output, count) }
    }

    // SAFETY: MPI passes two buffers of `count` values, which need not be aligned.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return each_with_avx2::<T, R>(input.cast(), output.cast(), *count as usize);
        }
        each::<T, R>(input.cast(), output.cast(), *count as usize);
    }
}
