//! What NetCDF-4's conventions add to the meaning of a dataset.

use super::number_type;
use crate::files::{
    element::{Dtype, Kind, Scalar},
    stored::Packing,
};
use hdf5_metno::{
    Attribute, Dataset, Group, Result,
    dataset::FillValue,
    types::{FixedAscii, FixedUnicode, VarLenAscii, VarLenUnicode},
};

/// A variable that is named like a dimension, but is not its coordinates, is stored under another name.
pub fn name_in_file(root: &Group, name: &str) -> String {
    let (group, own) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
    let renamed = format!("{group}_nc4_non_coord_{own}");
    if root.link_exists(&renamed) { renamed } else { name.into() }
}

/// A dimension without coordinates is stored as a dataset of zeros.
pub fn is_bare_dimension(dataset: &Dataset) -> bool {
    text_of(dataset, "NAME").starts_with("This is a netCDF dimension but not")
}

/// What the numbers stand for, which may be the unsigned form of their type in the file.
pub fn meant_type(dataset: &Dataset, in_file: Dtype) -> Dtype {
    let is_unsigned =
        in_file.kind == Kind::Int && text_of(dataset, "_Unsigned").eq_ignore_ascii_case("true");
    if is_unsigned { Dtype { kind: Kind::Uint, ..in_file } } else { in_file }
}

pub fn packing(dataset: &Dataset, in_file: Dtype) -> Result<Option<Packing>> {
    let names = dataset.attr_names()?;
    let find = |name: &str| {
        names.iter().any(|known| known == name).then(|| dataset.attr(name)).transpose()
    };
    let (scale, offset) = (find("scale_factor")?, find("add_offset")?);
    if scale.is_none() && offset.is_none() {
        return Ok(None);
    }
    let one_number = |attribute: &Option<Attribute>, default: f64| {
        let Some(attribute) = attribute else { return Ok(default) };
        match attribute.read_raw().as_deref() {
            Ok(&[value]) if in_file.kind != Kind::Complex => Ok(value),
            _ => Err(format!(
                "its {} is not one number for real values, so it cannot be applied",
                attribute.name()
            )),
        }
    };

    let meant = meant_type(dataset, in_file);
    let as_meant = |value: f64| {
        if meant == in_file { value } else { value.rem_euclid(256f64.powi(meant.size as i32)) }
    };
    // A limit in floats on a variable of integers is in the unpacked units, and is passed over.
    let stored_numbers = |name: &str| -> Result<Vec<f64>> {
        let Some(attribute) = find(name)? else { return Ok(Vec::new()) };
        let numbers: Vec<f64> = attribute.read_raw().unwrap_or_default();
        let is_of_floats = attribute.dtype()?.is::<f32>() || attribute.dtype()?.is::<f64>();
        let is_unpacked = name.starts_with("valid") && is_of_floats && in_file.kind != Kind::Float;
        Ok(numbers.into_iter().filter(|_| !is_unpacked).map(as_meant).collect())
    };
    let mut missing = [stored_numbers("_FillValue")?, stored_numbers("missing_value")?].concat();
    // Cells that were never written have NetCDF's default, which for bytes is a value like any other.
    let creation = dataset.create_plist()?;
    if creation.fill_value_defined() == FillValue::UserDefined && in_file.size > 1 {
        missing.extend(creation.fill_value_as::<f64>().map(as_meant));
    }
    let (range, least, most) = (
        stored_numbers("valid_range")?,
        stored_numbers("valid_min")?,
        stored_numbers("valid_max")?,
    );
    let least = range.first().or(least.first()).copied().unwrap_or(f64::NEG_INFINITY);
    let most = range.get(1).or(most.first()).copied().unwrap_or(f64::INFINITY);

    // As in NumPy, single precision is kept if all three have no more.
    let is_single = |attribute: &Attribute| {
        attribute.dtype().is_ok_and(|datatype| number_type(&datatype).0 == Some(f32::DTYPE))
    };
    let is_single = meant.fits_in(f32::DTYPE) && scale.iter().chain(&offset).all(is_single);
    let dtype = if is_single { f32::DTYPE } else { f64::DTYPE };
    let (scale, offset) = (one_number(&scale, 1.0)?, one_number(&offset, 0.0)?);
    Ok(Some(Packing { scale, offset, missing, valid: least..=most, dtype }))
}

/// The start of a string attribute, or nothing. The library converts a string only to its own kind.
fn text_of(dataset: &Dataset, name: &str) -> String {
    let Ok(attribute) = dataset.attr(name) else { return String::new() };
    macro_rules! first_as {
        ($($type:ty),*) => {
            [$(attribute.read_raw::<$type>().ok().and_then(|all| Some(all.first()?.as_bytes().to_vec()))),*]
        };
    }
    let texts = first_as!(FixedAscii<64>, FixedUnicode<64>, VarLenAscii, VarLenUnicode);
    String::from_utf8_lossy(&texts.into_iter().flatten().next().unwrap_or_default()).into()
}
