//! The numbers that files hold, and converting between them.

use crate::geometry::Dims;
use bytemuck::{Pod, pod_read_unaligned};
use num_complex::Complex;
use serde::{Deserialize, Serialize};
use std::fmt;

/// An element type that files can hold: integers up to 64 bits, floats, complex numbers, and
/// `[T; N]` of these, which is one more axis in the file. `f16` needs the cargo feature `half`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element of a file",
    note = "files hold numbers and `[number; N]`; cast a struct's cells to such an array with \
            `bytemuck`, or write an array for each field",
    note = "read booleans as `u8`; `f16` needs procmesh's cargo feature `half`; write `bf16` as `f32`"
)]
pub trait NpyElement: Pod + Components {}

/// What the crate knows of an [`NpyElement`]. Users cannot name it, which seals that trait.
pub trait Components {
    /// The element without any `[_; N]` around it.
    type Scalar: Scalar;

    /// The axes that the element adds to a file.
    fn axes() -> Dims {
        Dims::new()
    }
}

/// A number that any other converts to, as with `as`.
pub trait Scalar: Pod {
    const DTYPE: Dtype;
    fn from_i64(value: i64) -> Self;
    fn from_u64(value: u64) -> Self;
    /// A real type drops the imaginary part.
    fn from_parts(re: f64, im: f64) -> Self;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Bool,
    Int,
    Uint,
    Float,
    Complex,
}

/// A type of number, apart from its byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dtype {
    pub kind: Kind,
    pub size: usize,
}

impl Dtype {
    pub const HALF: Self = Self { kind: Kind::Float, size: 2 };

    /// The bytes of a real number, or of each part of a complex one.
    pub fn part_size(self) -> usize {
        if self.kind == Kind::Complex { self.size / 2 } else { self.size }
    }

    /// Whether [`convert`] takes it.
    pub fn is_supported(self) -> bool {
        match self.kind {
            Kind::Bool => self.size == 1,
            Kind::Int | Kind::Uint => matches!(self.size, 1 | 2 | 4 | 8),
            Kind::Float => {
                matches!(self.size, 4 | 8) || (self == Self::HALF && cfg!(feature = "half"))
            }
            Kind::Complex => matches!(self.size, 8 | 16),
        }
    }

    /// Whether each of its values is also one of `other`.
    pub fn fits_in(self, other: Self) -> bool {
        use Kind::{Bool, Complex, Float, Int, Uint};
        match (self.kind, other.kind) {
            (Bool, _) => true,
            (Int, Int) | (Uint, Uint) | (Float, Float | Complex) | (Complex, Complex) => {
                self.part_size() <= other.part_size()
            }
            // A sign or an exponent takes bits of its own.
            (Uint, Int) | (Int | Uint, Float | Complex) => self.size < other.part_size(),
            _ => false,
        }
    }
}

/// NumPy's name for it, such as `float64`.
impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{:?}", self.kind).to_lowercase();
        if self.kind == Kind::Bool {
            f.write_str(&name)
        } else {
            write!(f, "{name}{}", 8 * self.size)
        }
    }
}

/// Converts numbers of a supported type, in this machine's byte order, into as many others.
pub fn convert<T: Scalar>(from: Dtype, bytes: &[u8], into: &mut [T]) {
    fn each<S: Pod, T>(bytes: &[u8], into: &mut [T], convert: impl Fn(S) -> T) {
        let values = bytes.chunks_exact(size_of::<S>()).map(pod_read_unaligned);
        into.iter_mut().zip(values).for_each(|(slot, value)| *slot = convert(value));
    }
    macro_rules! widened {
        ($type:ty, $from:ident $(, $imaginary:literal)?) => {
            each(bytes, into, |value: $type| T::$from(value.into() $(, $imaginary)?))
        };
    }
    match (from.kind, from.size) {
        (Kind::Bool, 1) => each(bytes, into, |value: u8| T::from_u64((value != 0).into())),
        (Kind::Int, 1) => widened!(i8, from_i64),
        (Kind::Int, 2) => widened!(i16, from_i64),
        (Kind::Int, 4) => widened!(i32, from_i64),
        (Kind::Int, 8) => each(bytes, into, T::from_i64),
        (Kind::Uint, 1) => widened!(u8, from_u64),
        (Kind::Uint, 2) => widened!(u16, from_u64),
        (Kind::Uint, 4) => widened!(u32, from_u64),
        (Kind::Uint, 8) => each(bytes, into, T::from_u64),
        #[cfg(feature = "half")]
        (Kind::Float, 2) => widened!(half::f16, from_parts, 0.0),
        (Kind::Float, 4) => widened!(f32, from_parts, 0.0),
        (Kind::Float, 8) => each(bytes, into, |value| T::from_parts(value, 0.0)),
        (Kind::Complex, 8) => {
            each(bytes, into, |[re, im]: [f32; 2]| T::from_parts(re.into(), im.into()))
        }
        (Kind::Complex, 16) => each(bytes, into, |[re, im]: [f64; 2]| T::from_parts(re, im)),
        _ => unreachable!("{from} was refused when the file was opened"),
    }
}

macro_rules! scalar {
    ($kind:ident $type:ty, |$integer:ident| $from_integer:expr, $from_parts:expr) => {
        #[diagnostic::do_not_recommend]
        impl NpyElement for $type {}

        impl Components for $type {
            type Scalar = Self;
        }

        impl Scalar for $type {
            const DTYPE: Dtype = Dtype { kind: Kind::$kind, size: size_of::<Self>() };

            #[inline]
            fn from_i64($integer: i64) -> Self {
                $from_integer
            }

            #[inline]
            fn from_u64($integer: u64) -> Self {
                $from_integer
            }

            #[inline]
            fn from_parts(re: f64, im: f64) -> Self {
                $from_parts(re, im)
            }
        }
    };
    ($kind:ident: $($type:ty)*) => {
        $(scalar!($kind $type, |value| value as Self, |re, _| re as Self);)*
    };
}

scalar!(Int: i8 i16 i32 i64 isize);
scalar!(Uint: u8 u16 u32 u64 usize);
scalar!(Float: f32 f64);
scalar!(Complex Complex<f32>, |value| Self::from(value as f32), |re, im| Self::new(re as f32, im as f32));
scalar!(Complex Complex<f64>, |value| Self::from(value as f64), Self::new);
#[cfg(feature = "half")]
scalar!(Float half::f16, |value| Self::from_f64(value as f64), |re, _| Self::from_f64(re));

#[diagnostic::do_not_recommend]
impl<T: NpyElement, const N: usize> NpyElement for [T; N] {}

impl<T: Components, const N: usize> Components for [T; N] {
    type Scalar = T::Scalar;

    fn axes() -> Dims {
        [N].into_iter().chain(T::axes()).collect()
    }
}

/// The shape that an array of these elements has in a file.
pub fn shape_in_file<T: NpyElement>(shape: &[usize]) -> Vec<usize> {
    [shape, &T::axes()].concat()
}
