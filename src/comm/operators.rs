//! The public reductions, and what each does to each type.

use super::{
    integer_sum::SumInLanes,
    integers::{Arithmetic, Exact, farthest},
};
use crate::sys::{
    memory::vectorized,
    mpi::{BuiltIn, Operator},
};
use bytemuck::Pod;
use mpi::collective::SystemOperation;
use num_complex::Complex;
use std::{
    array, convert,
    fmt::Debug,
    hash::{Hash, Hasher},
    num::Wrapping,
    ops::{Add, Mul, Neg},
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

/// A way to combine values of type `T`.
///
/// | Reduction | Takes |
/// |---|---|
/// | [`Sum`], [`Product`] | integers up to 64 bits, their [`Wrapping`] forms, floats and complex numbers |
/// | [`Min`], [`Max`] | the same, but for complex numbers |
/// | all four | `[T; N]` of those, entry by entry; `f16` and `bf16` with the cargo feature `half` |
/// | [`Combine`](fn@crate::Combine) | any [`Element`](crate::Element) |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reduction of `{T}`",
    label = "cannot reduce `{T}`",
    note = "for your own types or rules, pass `procmesh::Combine(|a, b| ...)`",
    note = "`Sum`, `Product`, `Min` and `Max` take numbers and `[number; N]`; `f16` and `bf16` need \
            procmesh's cargo feature `half`; for booleans, call `any` or `all`"
)]
pub trait Reduction<T>: Copy + Debug + Hash + Rules<T> {}

/// What the crate knows of a reduction. Users cannot name it, which seals [`Reduction`].
pub trait Rules<T>: Operator<T> {
    /// `T` without any `[_; N]` around it.
    type Scalar: Pod;

    /// What an array's many values are combined in: 128 bits for integers that must be exact,
    /// `f32` for shorter floats, and otherwise `T`, though perhaps in another form.
    type Wide: Pod;

    /// Set where the true result may not fit. Then `combine` wraps around, which gives the true
    /// result whenever that fits.
    const EXACT: Option<Exact<Self::Scalar>> = None;

    /// Whether the order of the values can change no bit of the result.
    const IS_ORDER_FREE: bool = false;

    fn widen(value: T) -> Self::Wide;

    fn combine_wide(self, a: Self::Wide, b: Self::Wide) -> Self::Wide;

    /// The value as a `T`, or the integer in it that fits least.
    fn narrow(wide: Self::Wide) -> Result<T, i128>;

    /// The total of one batch of runs, where there is a faster way than to widen each value.
    #[inline]
    fn total(_runs: &[&[T]]) -> Option<Self::Wide> {
        None
    }

    /// Combines each value of `from` into the one at its place in `into`, which is as long.
    #[inline]
    fn combine_into(self, into: &mut [T], from: &[T])
    where
        T: Copy,
    {
        assert_eq!(into.len(), from.len());
        vectorized(
            #[inline(always)]
            || {
                for (total, &value) in into.iter_mut().zip(from) {
                    *total = self.combine(*total, value);
                }
            },
        );
    }
}

/// The [`Rules`] of a reduction whose values need no wider type.
macro_rules! not_widened {
    ($type:ty) => {
        type Wide = $type;

        #[inline(always)]
        fn widen(value: $type) -> $type {
            value
        }

        #[inline(always)]
        fn combine_wide(self, a: $type, b: $type) -> $type {
            self.combine(a, b)
        }

        #[inline(always)]
        fn narrow(wide: $type) -> Result<$type, i128> {
            Ok(wide)
        }
    };
}
pub(super) use not_widened;

/// The [`Rules`] of a sum or a product of integers.
macro_rules! exact {
    ($type:ty, $arithmetic:expr) => {
        type Wide = i128;
        const EXACT: Option<Exact<$type>> = Some(Exact::of($arithmetic));

        #[inline(always)]
        fn widen(value: $type) -> i128 {
            value as i128
        }

        #[inline(always)]
        fn combine_wide(self, a: i128, b: i128) -> i128 {
            $arithmetic.apply(a, b)
        }

        #[inline(always)]
        fn narrow(wide: i128) -> Result<$type, i128> {
            wide.try_into().map_err(|_| wide)
        }

        #[inline]
        fn total(runs: &[&[$type]]) -> Option<i128> {
            ($arithmetic == Arithmetic::Add).then(|| SumInLanes::sum(runs))
        }
    };
}

macro_rules! reduction {
    ($op:ty, $type:ty, $combine:expr, $built_in:expr) => {
        reduction!($op, $type, $combine, $built_in, not_widened!($type););
    };
    ($op:ty, $type:ty, $combine:expr, $built_in:expr, order_free) => {
        reduction!($op, $type, $combine, $built_in,
            not_widened!($type); const IS_ORDER_FREE: bool = true;);
    };
    ($op:ty, $type:ty, $combine:expr, $built_in:expr, $($rule:item)*) => {
        #[diagnostic::do_not_recommend]
        impl Reduction<$type> for $op {}

        impl Rules<$type> for $op {
            type Scalar = $type;
            $($rule)*
        }

        impl Operator<$type> for $op {
            const STATELESS: Option<Self> = Some(Self);

            #[inline(always)]
            fn combine(self, a: $type, b: $type) -> $type {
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
            order_free
        );
        reduction!(
            Max,
            $type,
            Ord::max,
            (<$integer>::MIN != 0).then(|| BuiltIn::on::<$integer>(SystemOperation::max())),
            order_free
        );
    };
}

macro_rules! integers {
    ($($type:ty: $unsigned:ty),*) => {$(
        reduction!(Sum, $type, <$type>::wrapping_add, built_in_sum!($unsigned),
            exact!($type, Arithmetic::Add););
        reduction!(Product, $type, <$type>::wrapping_mul, None,
            exact!($type, Arithmetic::Multiply););
        reduction!(Sum, Wrapping<$type>, Add::add, built_in_sum!($unsigned), order_free);
        reduction!(Product, Wrapping<$type>, Mul::mul, None, order_free);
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

/// The [`Rules`] by which an array finds an extreme in three instructions a step. A minimum keeps any
/// NaN by itself, whose bits are set right once, at the end. A maximum is one of the negated values.
macro_rules! as_minimum {
    ($type:ty, $flip:expr) => {
        type Wide = $type;

        #[inline(always)]
        fn widen(value: $type) -> $type {
            $flip(value)
        }

        #[inline(always)]
        fn combine_wide(self, a: $type, b: $type) -> $type {
            let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
            <$type>::from_bits(one.to_bits() | other.to_bits())
        }

        #[inline(always)]
        fn narrow(wide: $type) -> Result<$type, i128> {
            Ok(if wide.is_nan() { <$type>::from_bits(!0) } else { $flip(wide) })
        }
    };
}

// MPI does not define what a NaN does to a minimum, and C multiplies infinite complex numbers
// by other rules than Rust does, so those are left to us.
macro_rules! floats {
    ($($type:ty)*) => {$(
        reduction!(Sum, $type, Add::add, Some(BuiltIn::on::<$type>(SystemOperation::sum())));
        reduction!(Product, $type, Mul::mul, Some(BuiltIn::on::<$type>(SystemOperation::product())));
        reduction!(Min, $type, extreme!($type, <, |), None, as_minimum!($type, convert::identity););
        reduction!(Max, $type, extreme!($type, >, &), None, as_minimum!($type, Neg::neg););
        reduction!(Sum, Complex<$type>, Add::add,
            Some(BuiltIn::on::<Complex<$type>>(SystemOperation::sum())));
        reduction!(Product, Complex<$type>, Mul::mul, None);
    )*};
}

/// MPI has no operations on these. A long sum in so few bits would stall, so arrays add in `f32`.
#[cfg(feature = "half")]
macro_rules! short_floats {
    ($($type:ty)*) => {$(
        short_floats!(Sum, $type, Add::add);
        short_floats!(Product, $type, Mul::mul);
        reduction!(Min, $type, extreme!($type, <, |), None);
        reduction!(Max, $type, extreme!($type, >, &), None);
    )*};
    ($op:ty, $type:ty, $combine:expr) => {
        reduction!($op, $type, $combine, None,
            type Wide = f32;

            #[inline(always)]
            fn widen(value: $type) -> f32 {
                value.to_f32()
            }

            #[inline(always)]
            fn combine_wide(self, a: f32, b: f32) -> f32 {
                $combine(a, b)
            }

            #[inline(always)]
            fn narrow(wide: f32) -> Result<$type, i128> {
                Ok(<$type>::from_f32(wide))
            }
        );
    };
}

/// Each reduction takes arrays of what it takes, entry by entry.
macro_rules! arrays {
    ($($op:ident)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Pod, const N: usize> Reduction<[T; N]> for $op where $op: Reduction<T> {}

        impl<T: Pod, const N: usize> Rules<[T; N]> for $op
        where
            $op: Rules<T>,
        {
            type Scalar = <$op as Rules<T>>::Scalar;
            type Wide = [<$op as Rules<T>>::Wide; N];
            const EXACT: Option<Exact<Self::Scalar>> = <$op as Rules<T>>::EXACT;
            const IS_ORDER_FREE: bool = <$op as Rules<T>>::IS_ORDER_FREE;

            #[inline(always)]
            fn widen(value: [T; N]) -> Self::Wide {
                value.map(<$op as Rules<T>>::widen)
            }

            #[inline(always)]
            fn combine_wide(self, a: Self::Wide, b: Self::Wide) -> Self::Wide {
                array::from_fn(|at| <$op as Rules<T>>::combine_wide(self, a[at], b[at]))
            }

            #[inline(always)]
            fn narrow(wide: Self::Wide) -> Result<[T; N], i128> {
                let entries = wide.map(<$op as Rules<T>>::narrow);
                let misfit = entries.iter().filter_map(|entry| entry.err()).reduce(farthest);
                misfit.map_or(Ok(entries.map(|entry| entry.unwrap_or(T::zeroed()))), Err)
            }
        }

        impl<T: Copy, const N: usize> Operator<[T; N]> for $op
        where
            $op: Operator<T>,
        {
            const STATELESS: Option<Self> = Some(Self);

            #[inline(always)]
            fn combine(self, a: [T; N], b: [T; N]) -> [T; N] {
                array::from_fn(|at| <$op as Operator<T>>::combine(self, a[at], b[at]))
            }

            fn built_in() -> Option<BuiltIn<[T; N]>> {
                <$op as Operator<T>>::built_in().map(BuiltIn::on_arrays)
            }
        }
    )*};
}

integers!(i8: u8, i16: u16, i32: u32, i64: u64, isize: usize);
integers!(u8: u8, u16: u16, u32: u32, u64: u64, usize: usize);
floats!(f32 f64);
#[cfg(feature = "half")]
short_floats!(half::f16 half::bf16);
arrays!(Sum Product Min Max);
