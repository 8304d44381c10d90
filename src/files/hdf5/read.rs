//! What an HDF5 dataset holds and where, and reading the cells that only the library can find.

use super::{netcdf, number_type, with_number};
use crate::{
    encoding::{decode, encode},
    error::{Error, Result},
    files::{
        element::{Dtype, Kind},
        source::Library,
        stored::{Place, Stored},
    },
};
use bytemuck::cast_slice;
use hdf5_metno::{Dataset, Hyperslab, SliceOrIndex, dataset::Layout, file::MetadataCacheConfig};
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
    // The library counts its cache in the file's bytes, and an index of chunks takes ten times those.
    let bytes = 128 << 10;
    let cache = MetadataCacheConfig {
        initial_size: bytes,
        min_size: bytes,
        max_size: bytes,
        ..Default::default()
    };
    let root = hdf5_metno::File::with_options()
        .with_fapl(|access| access.mdc_config(&cache))
        .open(path)?;
    let dataset = match root.dataset(&netcdf::name_in_file(&root, name)) {
        Ok(dataset) => dataset,
        Err(_) if root.group(name).is_ok() => {
            let members = root.group(name)?.member_names()?;
            let first = Vec::from_iter(members.iter().take(20));
            return Err(
                format!("{name:?} is not a dataset, but a group that holds {first:?}").into()
            );
        }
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
    if netcdf::is_bare_dimension(&dataset) {
        return Err(format!("{name:?} is a NetCDF dimension, and has no values").into());
    }
    if let Some(filter) = dataset.filters().iter().find(|filter| !filter.is_available()) {
        let (id, cure) =
            (filter.id(), "install its plugin, and name that folder in HDF5_PLUGIN_PATH");
        return Err(
            format!("{name:?} is compressed with filter {id}, which HDF5 lacks; {cure}").into()
        );
    }
    let (in_file, type_text) = number_type(&datatype);
    let type_text = format!("{type_text} in {name:?}");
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
        _ => Place::ThroughLibrary(dataset.chunk()),
    };

    let dtype = in_file.map(|in_file| netcdf::meant_type(&dataset, in_file));
    let packing = readable.map(|in_file| netcdf::packing(&dataset, in_file)).transpose()?.flatten();
    let library =
        readable.filter(|_| matches!(place, Place::ThroughLibrary(_))).map(|dtype| -> Library {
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
