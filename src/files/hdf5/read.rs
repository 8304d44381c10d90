//! What an HDF5 dataset holds and where, and reading the cells that only the library can find.

use super::with_number;
use crate::{
    encoding::{decode, encode},
    error::{Error, Result},
    files::{
        element::{Dtype, Kind, Scalar},
        source::Library,
        stored::{Packing, Place, Stored},
    },
};
use bytemuck::cast_slice;
use hdf5_metno::{
    Attribute, Dataset, Datatype, Hyperslab, SliceOrIndex,
    dataset::Layout,
    types::{FixedAscii, FixedUnicode, TypeDescriptor, VarLenAscii, VarLenUnicode},
};
use ndarray::IxDyn;
use serde::{Deserialize, Serialize};
use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, path::Path};

/// What rank 0 tells the others.
#[derive(Serialize, Deserialize)]
enum Description {
    Found(Stored),
    /// The name that was asked for, and those of the datasets beside it.
    Unknown(String, Vec<String>),
    Failed(String),
}

/// Describes the dataset `name` of `file`, which was opened from `path`, in bytes for all ranks.
pub fn describe(file: &File, path: &Path, name: &str) -> (Vec<u8>, Option<Library>) {
    let (description, library) = open(file, path, name).unwrap_or_else(|error| {
        let mut start = [0; 4];
        let reason = match file.read_exact_at(&mut start, 0).map(|()| &start) {
            Ok([b'C', b'D', b'F', _]) => {
                "it is a classic NetCDF file; convert it with `nccopy -k nc4`".into()
            }
            Ok(b"\x93NUM") => "it is a .npy file, which Dataset::npy reads".into(),
            _ => error.to_string(),
        };
        (Description::Failed(reason), None)
    });
    (encode(&description).expect("plain values"), library)
}

pub fn parse_description(path: &Path, bytes: &[u8]) -> Result<Stored> {
    match decode(bytes)? {
        Description::Found(stored) => Ok(stored),
        Description::Unknown(name, known) => {
            Err(Error::not_stored(path, "dataset", name, known.into_iter()))
        }
        Description::Failed(reason) => {
            Err(Error::Hdf5 { action: "read", path: path.into(), reason })
        }
    }
}

fn open(
    file: &File,
    path: &Path,
    name: &str,
) -> hdf5_metno::Result<(Description, Option<Library>)> {
    let root = hdf5_metno::File::open(path)?;
    let dataset = match root.dataset(name) {
        Ok(dataset) => dataset,
        Err(error) if root.link_exists(name) => {
            return Err(format!("{name:?} is not a dataset: {error}").into());
        }
        Err(_) => {
            let group = name.rsplit_once('/').and_then(|(group, _)| root.group(group).ok());
            let known = group.as_ref().unwrap_or(&root).member_names()?;
            return Ok((Description::Unknown(name.into(), known), None));
        }
    };
    let (datatype, shape) = (dataset.dtype()?, dataset.get_shape()?);
    if dataset.space()?.is_null() {
        return Err(format!("{name:?} has no shape and no values").into());
    }
    let (in_file, type_text) = number_type(&datatype);
    let readable = in_file.filter(|dtype| dtype.is_supported());

    // A link can lead to a dataset of another file.
    let is_here = dataset.layout() == Layout::Contiguous && dataset.filename() == root.filename();
    let is_native =
        |dtype: Dtype| dtype.kind == Kind::Bool || with_number!(dtype, N => datatype.is::<N>());
    let offset = dataset.offset().filter(|_| is_here && readable.is_some_and(is_native));
    let bytes =
        shape.iter().fold(datatype.size() as u128, |bytes, &len| bytes.saturating_mul(len as u128));
    let place = match offset {
        // A dataset that was never written has no place, whatever the library says of it.
        Some(offset) if u128::from(dataset.storage_size()) == bytes => {
            if bytes + u128::from(offset) > file.metadata().map_err(|e| e.to_string())?.len().into()
            {
                return Err("it is cut short; copy or write it again".into());
            }
            Place::At(offset)
        }
        _ => Place::InChunks(dataset.chunk().unwrap_or(vec![1; shape.len()])),
    };

    let is_unsigned = |dtype: &Dtype| dtype.kind == Kind::Int && says_true(&dataset, "_Unsigned");
    let dtype =
        in_file.filter(is_unsigned).map(|dtype| Dtype { kind: Kind::Uint, ..dtype }).or(in_file);
    let packing = dtype
        .zip(readable)
        .map(|(dtype, in_file)| packing(&dataset, dtype, in_file))
        .transpose()?
        .flatten();
    let library =
        readable.filter(|_| matches!(place, Place::InChunks(_))).map(|dtype| -> Library {
            Box::new(move |region, bytes| {
                read_region(&dataset, dtype, region, bytes).map_err(io::Error::other)
            })
        });
    let stored = Stored {
        shape,
        dtype,
        type_text,
        is_byte_swapped: false,
        is_fortran_order: false,
        place,
        packing,
    };
    Ok((Description::Found(stored), library))
}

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

/// `dtype` is what the numbers stand for, which may be the unsigned form of the type `in_file`.
fn packing(dataset: &Dataset, dtype: Dtype, in_file: Dtype) -> hdf5_metno::Result<Option<Packing>> {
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
            Ok(&[value]) if dtype.kind != Kind::Complex => Ok(value),
            _ => Err(format!(
                "its {} is not one number for real values, so it cannot be applied",
                attribute.name()
            )),
        }
    };
    let mut missing: Vec<f64> = Vec::new();
    for attribute in [find("_FillValue")?, find("missing_value")?].into_iter().flatten() {
        missing.extend(attribute.read_raw::<f64>().unwrap_or_default());
    }
    if dtype != in_file {
        missing
            .iter_mut()
            .for_each(|value| *value = value.rem_euclid(256f64.powi(dtype.size as i32)));
    }
    // As in NumPy, single precision is kept if all three have no more.
    let is_single = |attribute: &Attribute| {
        attribute.dtype().is_ok_and(|ty| number_type(&ty).0 == Some(f32::DTYPE))
    };
    let is_single = dtype.fits_in(f32::DTYPE) && scale.iter().chain(&offset).all(is_single);
    let dtype = if is_single { f32::DTYPE } else { f64::DTYPE };
    Ok(Some(Packing {
        scale: one_number(&scale, 1.0)?,
        offset: one_number(&offset, 0.0)?,
        missing,
        dtype,
    }))
}

/// The library converts a string only to one of its own kind.
fn says_true(dataset: &Dataset, name: &str) -> bool {
    let Ok(attribute) = dataset.attr(name) else { return false };
    macro_rules! first_as {
        ($($type:ty),*) => {
            [$(attribute.read_raw::<$type>().ok().and_then(|all| Some(all.first()?.as_bytes().to_vec()))),*]
        };
    }
    let texts = first_as!(FixedAscii<8>, FixedUnicode<8>, VarLenAscii, VarLenUnicode);
    texts.into_iter().flatten().any(|text| text.eq_ignore_ascii_case(b"true"))
}

fn read_region(
    dataset: &Dataset,
    dtype: Dtype,
    region: &[Range<usize>],
    bytes: &mut [u8],
) -> hdf5_metno::Result<()> {
    let slab = Hyperslab::from(Vec::from_iter(region.iter().cloned().map(SliceOrIndex::from)));
    with_number!(dtype, N => {
        let values = if region.is_empty() { dataset.read_dyn()? } else { dataset.read_slice::<N, _, IxDyn>(slab)? };
        bytes.copy_from_slice(cast_slice(values.as_slice().expect("a row-major array")));
    });
    Ok(())
}
