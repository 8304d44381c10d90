//! How an array lies in a file, whatever the format.

use super::element::{Dtype, Kind, NpyElement, Scalar};
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::{any::type_name, ops::RangeInclusive, path::Path};

#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    pub shape: Vec<usize>,
    /// `None` unless the elements are plain numbers.
    pub dtype: Option<Dtype>,
    /// The element type as the format spells it.
    pub type_text: String,
    pub is_byte_swapped: bool,
    pub is_fortran_order: bool,
    pub place: Place,
    pub packing: Option<Packing>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Place {
    /// In one row of bytes, from this offset on.
    At(u64),
    /// Where only the format's library finds it, perhaps in chunks of this shape.
    ThroughLibrary(Option<Vec<usize>>),
}

/// NetCDF's way to keep floats in short integers: a value is `stored × scale + offset`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Packing {
    pub scale: f64,
    pub offset: f64,
    /// Stored numbers that stand for no value, as do all outside the `valid` ones.
    pub missing: Vec<f64>,
    pub valid: RangeInclusive<f64>,
    /// The type of the values, `float32` or `float64`.
    pub dtype: Dtype,
}

impl Packing {
    #[inline]
    pub fn unpack(&self, stored: f64) -> f64 {
        if self.missing.contains(&stored) || !self.valid.contains(&stored) {
            f64::NAN
        } else if self.dtype.size == size_of::<f32>() {
            (stored as f32 * self.scale as f32 + self.offset as f32).into()
        } else {
            stored * self.scale + self.offset
        }
    }
}

impl Stored {
    /// The type of the stored numbers, if they can be read as `T`.
    pub fn check_readable_as<T: NpyElement>(&self, path: &Path, may_lose: bool) -> Result<Dtype> {
        let wanted = T::Scalar::DTYPE;
        let refuse = |found| Error::WrongElementType {
            path: path.into(),
            expected: format!("{wanted} ({})", type_name::<T>()),
            found,
        };
        let Some(dtype) = self.dtype else { return Err(refuse(self.type_text.clone())) };
        let found = format!("{dtype} ({})", self.type_text);
        if dtype == Dtype::HALF && !dtype.is_supported() {
            return Err(refuse(format!("{found}, which needs procmesh's cargo feature `half`")));
        }
        // As an integer a packed value is mostly zero, so even a cast is more likely a slip.
        let is_float = matches!(wanted.kind, Kind::Float | Kind::Complex);
        match &self.packing {
            _ if !dtype.is_supported() => Err(refuse(found)),
            Some(packing) if !(packing.dtype.fits_in(wanted) || (may_lose && is_float)) => {
                Err(refuse(format!(
                    "{}, packed as {found} by scale_factor and add_offset (Dataset::packed gives \
                     the stored numbers)",
                    packing.dtype
                )))
            }
            None if !(dtype.fits_in(wanted) || may_lose) => Err(refuse(found)),
            _ => Ok(dtype),
        }
    }
}
