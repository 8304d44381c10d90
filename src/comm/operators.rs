//! The public reductions, and what each does to each type.

use crate::sys::mpi::{BuiltIn, Operator};
use mpi::collective::SystemOperation;
use num_complex::Complex;
use std::{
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

    pub trait Sealed<T>: super::Operator<T> {
        /// For a sum of integers: to a type in which it cannot overflow, and back.
        const WIDENING: Option<Widening<T>> = None;

        /// The value that changes no other.
        const IDENTITY: T;
    }
}

macro_rules! reduction {
    ($op:ty, $type:ty, $identity:expr, $native:expr, $combine:expr $(, $widening:expr)?) => {
        impl Reduction<$type> for $op {}
        impl sealed::Sealed<$type> for $op {
            const IDENTITY: $type = $identity;
            $(const WIDENING: Option<sealed::Widening<$type>> = Some($widening);)?
        }
        impl Operator<$type> for $op {
            #[inline]
            fn combine(a: $type, b: $type) -> $type {
                $combine(a, b)
            }

            fn built_in() -> Option<BuiltIn<$type>> {
                Option::map($native, BuiltIn::on::<$type>)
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
