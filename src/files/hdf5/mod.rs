//! HDF5 files, through a serial HDF5 library.
//!
//! The library keeps the file's structure. The cells of a contiguous dataset lie in one row of bytes,
//! which ranks read and write as they do a `.npy` file's.

mod netcdf;
mod read;
mod write;

pub use read::{describe, parse_description};
pub use write::write_hdf5;

use super::element::{Dtype, Kind};
use hdf5_metno::{Datatype, types::TypeDescriptor};

/// The type of number, if it is one, and its name.
fn number_type(datatype: &Datatype) -> (Option<Dtype>, String) {
    let (size, descriptor) = (datatype.size(), datatype.to_descriptor());
    let kind = match &descriptor {
        Ok(TypeDescriptor::Boolean) => Some(Kind::Bool),
        Ok(TypeDescriptor::Integer(_)) => Some(Kind::Int),
        Ok(TypeDescriptor::Unsigned(_)) => Some(Kind::Uint),
        Ok(TypeDescriptor::Float(_)) => Some(Kind::Float),
        // This is how h5py stores complex numbers.
        Ok(TypeDescriptor::Compound(record)) => {
            let is_part = |ty: &TypeDescriptor| {
                matches!(ty, TypeDescriptor::Float(_)) && 2 * ty.size() == size
            };
            let names = record.fields.iter().map(|field| (field.name.as_str(), is_part(&field.ty)));
            names.eq([("r", true), ("i", true)]).then_some(Kind::Complex)
        }
        // Without its own feature for them, the library's binding cannot describe short floats.
        Err(error) if error.to_string().contains("float") => Some(Kind::Float),
        _ => None,
    };
    let text = descriptor.map_or(format!("{size} bytes"), |descriptor| descriptor.to_string());
    (kind.map(|kind| Dtype { kind, size }), text)
}

/// Evaluates `$body` with `$number` as the Rust type of a [`Dtype`] that is
/// supported. A boolean is read as a byte, since a file could hold any.
macro_rules! with_number {
    ($dtype:expr, $number:ident => $body:expr) => {
        with_number!($dtype, $number => $body;
            (Int | Bool, 1) i8, (Int, 2) i16, (Int, 4) i32, (Int, 8) i64,
            (Uint, 1) u8, (Uint, 2) u16, (Uint, 4) u32, (Uint, 8) u64,
            #[cfg(feature = "half")] (Float, 2) half::f16, (Float, 4) f32, (Float, 8) f64,
            (Complex, 8) num_complex::Complex<f32>, (Complex, 16) num_complex::Complex<f64>)
    };
    ($dtype:expr, $number:ident => $body:expr;
     $($(#[$only:meta])? ($($kind:ident)|+, $size:literal) $type:ty),*) => {
        match ($dtype.kind, $dtype.size) {
            $($(#[$only])? ($($crate::files::element::Kind::$kind)|+, $size) => {
                type $number = $type;
                $body
            })*
            _ => unreachable!("{} is not supported", $dtype),
        }
    };
}
use with_number;
