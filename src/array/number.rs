//! The element types that have a dot product and a norm, and the arithmetic of each.

use super::pairwise::{Run, in_lanes};
use crate::{
    comm::{Rules, Sum},
    error::Result,
};
use bytemuck::Pod;
use num_complex::Complex;

/// An element type with a [`dot`](crate::DistArray::dot) product and a
/// [`norm`](crate::DistArray::norm): floats, complex numbers, and integers up to 64 bits.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no dot product or norm",
    note = "those take floats, complex numbers and integers; for other elements, use `fold`"
)]
pub trait Number: Pod + Products {
    /// The type of a norm: `f32` for `f32` and `Complex<f32>`, and otherwise `f64`.
    type Real: Real;
}

/// An element type whose sums round, and which has a [`sum_exact`](crate::DistArray::sum_exact):
/// `f32`, `f64` and their complex numbers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no correctly rounded sum",
    note = "that takes `f32`, `f64` and their complex numbers; `sum` of integers is always exact"
)]
pub trait Float: Number + Rounded {}

/// What the crate knows of a [`Number`]. Users cannot name it, which seals that trait.
pub trait Products: Sized {
    /// A dot product of some of the cells.
    type Partial: Pod;
    fn dot(batch: &[Run<Self, 2>]) -> Self::Partial;
    fn join(a: Self::Partial, b: Self::Partial) -> Self::Partial;
    fn finish(total: Self::Partial) -> Result<Self>;
    /// The sum of the squared magnitudes, which may overflow or underflow.
    fn squares(batch: &[Run<Self, 1>]) -> f64;
    /// The real and the imaginary part.
    fn parts(self) -> [f64; 2];
}

/// The same for a [`Float`].
pub trait Rounded {
    /// One term of a dot product.
    fn times(self, other: Self) -> Self;
}

/// `f32` or `f64`.
pub trait Real: Pod {
    /// The least normal number.
    const LEAST: f64;
    /// A power of two. Times it, tiny values have normal squares in `f64`, and divided by it, huge
    /// ones do.
    const RESCALE: f64;
    fn from_f64(value: f64) -> Self;
    /// Rounds an integer to the precision of this type.
    fn round(value: u128) -> f64;
}

pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

macro_rules! float {
    ($type:ty, $real:ty, $times:expr, $square:expr, $parts:expr) => {
        impl Number for $type {
            type Real = $real;
        }

        impl Float for $type {}

        impl Rounded for $type {
            #[inline]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }

        impl Products for $type {
            type Partial = Self;

            #[inline]
            fn dot(batch: &[Run<Self, 2>]) -> Self {
                in_lanes(batch, |[a, b]| a.times(b), Self::join)
            }

            #[inline]
            fn join(a: Self, b: Self) -> Self {
                a + b
            }

            fn finish(total: Self) -> Result<Self> {
                Ok(total)
            }

            #[inline]
            fn squares(batch: &[Run<Self, 1>]) -> f64 {
                in_lanes(batch, |[cell]| $square(cell), |a: $real, b| a + b).into()
            }

            #[inline]
            fn parts(self) -> [f64; 2] {
                $parts(self).map(f64::from)
            }
        }
    };
}

macro_rules! reals {
    ($($real:ty: $rescale:expr),*) => {$(
        float!($real, $real, |a, b| a * b, |x| x * x, |x| [x, 0.0]);
        float!(Complex<$real>, $real, |a: Self, b| a.conj() * b, |z: Self| z.norm_sqr(),
            |z: Self| [z.re, z.im]);

        impl Real for $real {
            const LEAST: f64 = <$real>::MIN_POSITIVE as f64;
            const RESCALE: f64 = power_of_two($rescale);

            fn from_f64(value: f64) -> Self {
                value as Self
            }

            fn round(value: u128) -> f64 {
                (value as Self).into()
            }
        }
    )*};
}

reals!(f32: 0, f64: 600);

/// `$wide` holds any product of two values.
macro_rules! integers {
    ($wide:ty: $($type:ty)*) => {$(
        impl Number for $type {
            type Real = f64;
        }

        impl Products for $type {
            /// The sums of the products' upper and lower 64 bits, neither of which can overflow.
            type Partial = [i128; 2];

            #[inline]
            fn dot(batch: &[Run<Self, 2>]) -> [i128; 2] {
                let pairs = batch.iter().flat_map(|[a, b]| a.iter().zip(*b));
                let products = pairs.map(|(&a, &b)| a as $wide * b as $wide);
                products.map(|p| [(p >> 64) as i128, p as u64 as i128]).fold([0; 2], Self::join)
            }

            #[inline]
            fn join(a: [i128; 2], b: [i128; 2]) -> [i128; 2] {
                [a[0] + b[0], a[1] + b[1]]
            }

            fn finish([upper, lower]: [i128; 2]) -> Result<Self> {
                let upper = upper + (lower >> 64);
                let total = upper.checked_mul(1 << 64).map(|upper| upper + lower as u64 as i128);
                let exact = <Sum as Rules<Self>>::EXACT.expect("sums of integers are exact");
                (exact.narrow)(total.unwrap_or(upper.signum() * i128::MAX))
            }

            #[inline]
            fn squares(batch: &[Run<Self, 1>]) -> f64 {
                in_lanes(batch, |[cell]| cell as f64 * cell as f64, |a, b| a + b)
            }

            #[inline]
            fn parts(self) -> [f64; 2] {
                [self as f64, 0.0]
            }
        }
    )*};
}

integers!(i128: i8 i16 i32 i64 isize);
integers!(u128: u8 u16 u32 u64 usize);
