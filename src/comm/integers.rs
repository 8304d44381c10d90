//! Sums and products of integers in 128 bits, where it shows whether they fit their own type.

use crate::{
    error::{Error, Result},
    sys::memory::vectorized,
};
use std::any::type_name;

/// An operation whose result can outgrow its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Multiply,
}

impl Arithmetic {
    /// No sum of 64-bit values that fit in memory leaves 128 bits. A product that does stays at the
    /// limit, with the right sign, until a factor is zero.
    #[inline]
    pub fn apply(self, a: i128, b: i128) -> i128 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Multiply => a.saturating_mul(b).max(-i128::MAX),
        }
    }
}

/// What generic code needs to reduce an integer type exactly.
pub struct Exact<T> {
    pub arithmetic: Arithmetic,
    /// The greatest value of `T`.
    pub limit: u64,
    pub widen: fn(T) -> i128,
    /// The value as a `T`, or [`Error::Overflow`].
    pub narrow: fn(i128) -> Result<T>,
    /// A number that no value's magnitude is above.
    pub bound: fn(&[T]) -> u64,
}

impl<T: Integer> Exact<T> {
    pub const fn of(arithmetic: Arithmetic) -> Self {
        Self { arithmetic, limit: T::LIMIT, widen: T::widen, narrow: narrow::<T>, bound: T::bound }
    }
}

impl<T> Exact<T> {
    /// Whether so many terms, of magnitudes up to `greatest`, might not fit.
    #[inline]
    pub fn may_overflow(&self, greatest: u64, terms: u64) -> bool {
        let bound = match self.arithmetic {
            Arithmetic::Add => greatest.checked_mul(terms),
            Arithmetic::Multiply => greatest.checked_pow(terms.try_into().unwrap_or(u32::MAX)),
        };
        bound.is_none_or(|bound| bound > self.limit)
    }
}

/// The value that is farthest from zero, which tells the user how wide a type is needed.
#[inline]
pub fn farthest(a: i128, b: i128) -> i128 {
    std::cmp::max_by_key(a, b, |&value| (value.unsigned_abs(), value))
}

#[inline]
fn narrow<T: Integer>(wide: i128) -> Result<T> {
    T::try_from(wide).map_err(|_| Error::Overflow { sum: wide, element: type_name::<T>() })
}

/// The arithmetic of one type.
pub trait Integer: Copy + TryFrom<i128> {
    const LIMIT: u64;
    fn widen(self) -> i128;
    fn bound(values: &[Self]) -> u64;
}

macro_rules! integers {
    ($($type:ty: $unsigned:ty;)*) => {$(
        impl Integer for $type {
            const LIMIT: u64 = <$type>::MAX as u64;

            #[inline]
            fn widen(self) -> i128 {
                self as i128
            }

            #[inline]
            fn bound(values: &[Self]) -> u64 {
                // AVX2 has no maximum of 64-bit values. Their bitwise or is at most twice that.
                let join = |a: $unsigned, b: $unsigned| if Self::BITS == 64 { a | b } else { a.max(b) };
                // A core fetches several streams from memory faster than one.
                let len = values.len() / 4;
                let [a, b, c, d] = [0, 1, 2, 3].map(|quarter| &values[quarter * len..][..len]);
                vectorized(
                    #[inline(always)]
                    || {
                        let of_four = |at: usize| [a[at], b[at], c[at], d[at]].map(|value| value.abs_diff(0));
                        let quarters = (0..len).map(|at| of_four(at).into_iter().fold(0, join));
                        let rest = values[4 * len..].iter().map(|value| value.abs_diff(0));
                        join(quarters.fold(0, join), rest.fold(0, join)) as u64
                    },
                )
            }
        }
    )*};
}

integers! {
    i8: u8; i16: u16; i32: u32; i64: u64; isize: usize;
    u8: u8; u16: u16; u32: u32; u64: u64; usize: usize;
}

#[cfg(test)]
mod tests {
    use super::Integer;

    fn check<T: Integer>(edges: [T; 2], mut random: impl FnMut() -> T) {
        for len in [0, 1, 33, 1 << 16] {
            let mixed = (0..len).map(|_| random()).collect();
            for values in [vec![edges[0]; len], vec![edges[1]; len], mixed] {
                let greatest = values.iter().map(|value| value.widen().abs()).max().unwrap_or(0);
                assert!((greatest..=2 * greatest).contains(&T::bound(&values).into()));
            }
        }
    }

    #[test]
    fn a_bound_is_at_most_twice_the_greatest_magnitude() {
        let mut random = fastrand::Rng::with_seed(1);
        macro_rules! each {
            ($($type:ident)*) => { $(check([$type::MIN, $type::MAX], || random.$type(..));)* };
        }
        each!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
    }
}
