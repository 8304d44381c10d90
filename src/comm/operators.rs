//! The public reductions, and what each does to each type.

use super::integers::{Arithmetic, Exact};
use crate::sys::{
    memory::vectorized,
    mpi::{BuiltIn, Operator},
};
use mpi::collective::SystemOperation;
use num_complex::Complex;
use std::{
    fmt::Debug,
    hash::{Hash, Hasher},
    num::Wrapping,
    ops::{Add, Mul},
};

/// Adds. A sum of integers is exact, or [`Error::Overflow`](crate::Error::Overflow) on every rank
/// if it does not fit their type. [`Wrapping`] integers wrap around.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_SUM")]
pub struct Sum;

/// Multiplies. Integers behave as in a [`Sum`].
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

/// A way to combine values of type `T`: [`Sum`] and [`Product`] for integers up to 64 bits, their
/// [`Wrapping`] forms, floats and complex numbers, and [`Min`] and [`Max`] for all but the last.
pub trait Reduction<T>: Copy + Debug + Hash + Rules<T> {}

/// What the crate knows of a reduction. Users cannot name it, which seals [`Reduction`].
pub trait Rules<T>: Operator<T> {
    /// Set where the true result may not fit `T`. Then `combine` wraps around, which gives the
    /// true result whenever that fits.
    const EXACT: Option<Exact<T>> = None;

    /// Whether the order of the values can change no bit of the result.
    const IS_ORDER_FREE: bool = false;

    /// Combines each value of `from` into the one at its place in `into`, which is as long.
    #[inline]
    fn combine_into(into: &mut [T], from: &[T])
    where
        T: Copy,
    {
        assert_eq!(into.len(), from.len());
        vectorized(
            #[inline(always)]
            || {
                for (total, &value) in into.iter_mut().zip(from) {
                    *total = Self::combine(*total, value);
                }
            },
        );
    }
}

macro_rules! reduction {
    ($op:ty, $type:ty, $combine:expr, $built_in:expr $(, $rule:item)*) => {
        impl Reduction<$type> for $op {}

        impl Rules<$type> for $op {
            $($rule)*
        }

        impl Operator<$type> for $op {
            #[inline(always)]
            fn combine(a: $type, b: $type) -> $type {
                $combine(a, b)
            }

            fn built_in() -> Option<BuiltIn<$type>> {
                $built_in
            }
        }
    };
}

/// MPI's sum, on the unsigned type, whose wrapping C defines. Open MPI's vector code saturates
/// narrow sums, so those are left to us.
macro_rules! built_in_sum {
    ($unsigned:ty) => {
        (<$unsigned>::BITS >= 32).then(|| BuiltIn::on::<$unsigned>(SystemOperation::sum()))
    };
}

/// `Min` and `Max` of `$type`, which MPI reads as `$integer`. Some builds of MPI order unsigned
/// values as signed, so those are left to us.
macro_rules! integer_extremes {
    ($type:ty, $integer:ty) => {
        reduction!(
            Min,
            $type,
            Ord::min,
            (<$integer>::MIN != 0).then(|| BuiltIn::on::<$integer>(SystemOperation::min())),
            const IS_ORDER_FREE: bool = true;
        );
        reduction!(
            Max,
            $type,
            Ord::max,
            (<$integer>::MIN != 0).then(|| BuiltIn::on::<$integer>(SystemOperation::max())),
            const IS_ORDER_FREE: bool = true;
        );
    };
}

macro_rules! integers {
    ($($type:ty: $unsigned:ty),*) => {$(
        reduction!(Sum, $type, <$type>::wrapping_add, built_in_sum!($unsigned),
            const EXACT: Option<Exact<$type>> = Some(Exact::of(Arithmetic::Add)););
        reduction!(Product, $type, <$type>::wrapping_mul, None,
            const EXACT: Option<Exact<$type>> = Some(Exact::of(Arithmetic::Multiply)););
        reduction!(Sum, Wrapping<$type>, Add::add, built_in_sum!($unsigned),
            const IS_ORDER_FREE: bool = true;);
        reduction!(Product, Wrapping<$type>, Mul::mul, None, const IS_ORDER_FREE: bool = true;);
        integer_extremes!($type, $type);
        integer_extremes!(Wrapping<$type>, $type);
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

// MPI does not define what a NaN does to a minimum, and C multiplies infinite complex numbers
// by other rules than Rust does, so those are left to us.
macro_rules! floats {
    ($($type:ty)*) => {$(
        reduction!(Sum, $type, Add::add, Some(BuiltIn::on::<$type>(SystemOperation::sum())));
        reduction!(Product, $type, Mul::mul, Some(BuiltIn::on::<$type>(SystemOperation::product())));
        reduction!(Min, $type, extreme!($type, <, |), None);
        reduction!(Max, $type, extreme!($type, >, &), None);
        reduction!(Sum, Complex<$type>, Add::add,
            Some(BuiltIn::on::<Complex<$type>>(SystemOperation::sum())));
        reduction!(Product, Complex<$type>, Mul::mul, None);
    )*};
}

integers!(i8: u8, i16: u16, i32: u32, i64: u64, isize: usize);
integers!(u8: u8, u16: u16, u32: u32, u64: u64, usize: usize);
floats!(f32 f64);
