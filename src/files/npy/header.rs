//! What a `.npy` file says about itself.

use super::{
    descr::{descr_of, parse_descr},
    literal::{self, Literal, Value},
};
use crate::{
    error::{Error, Result},
    files::{
        element::{Dtype, NpyElement, Scalar},
        stored::{Place, Stored},
    },
};
use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

const MAGIC: &[u8] = b"\x93NUMPY";
const HDF5_MAGIC: &[u8] = b"\x89HDF";
/// NumPy itself refuses headers of more than 10,000 bytes.
const MOST_HEADER_BYTES: usize = 1 << 16;

/// The shape and element type of a `.npy` file.
///
/// Its shape makes a layout of `IxDyn`. For a fixed number of axes, convert it first:
/// `<[usize; 2]>::try_from(info.shape())?`.
///
/// ```no_run
/// use procmesh::{DistArray, Layout, NpyInfo, ProcessMesh};
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let info = NpyInfo::read(world, "field.npy")?;
/// let mesh = ProcessMesh::balanced(world, procmesh::default_names(info.shape().len()))?;
/// let layout = Layout::new(&mesh, info.shape(), mesh.dim_names())?;
/// if info.holds::<f32>() {
///     println!("{}", DistArray::<f32, _>::read_npy(&layout, "field.npy")?.sum()?);
/// }
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NpyInfo {
    shape: Vec<usize>,
    descr: String,
    /// For plain numbers, their type and whether their bytes are swapped.
    number: Option<(Dtype, bool)>,
    is_fortran_order: bool,
    data_offset: u64,
}

impl NpyInfo {
    /// The array's shape. Local.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type as NumPy spells it, such as `<f8`. Local.
    pub fn dtype(&self) -> &str {
        &self.descr
    }

    /// Whether the elements are of type `T`, in either byte order. Local.
    pub fn holds<T: NpyElement>(&self) -> bool {
        let is_of_scalars = self.number.is_some_and(|(dtype, _)| dtype == T::Scalar::DTYPE);
        is_of_scalars && self.shape.ends_with(&T::axes())
    }

    /// Whether the first axis runs fastest in the file. Local.
    pub fn is_fortran_order(&self) -> bool {
        self.is_fortran_order
    }

    pub(in crate::files) fn into_stored(self) -> Stored {
        Stored {
            shape: self.shape,
            dtype: self.number.map(|(dtype, _)| dtype),
            type_text: self.descr,
            is_byte_swapped: self.number.is_some_and(|(_, is_swapped)| is_swapped),
            is_fortran_order: self.is_fortran_order,
            place: Place::At(self.data_offset),
            packing: None,
        }
    }

    /// Checks that a header is sound, and that a file of `found` bytes has all its data. Local.
    pub(in crate::files) fn parse(path: &Path, start: &[u8], found: u64) -> Result<Self> {
        let is_hdf5 = start.starts_with(HDF5_MAGIC);
        let cure = if is_hdf5 { "read it with Dataset::hdf5" } else { "write it with numpy.save" };
        let refuse =
            |fault| Error::NotNpy { path: path.into(), reason: format!("{fault}; {cure}") };
        let check_length = |expected: u128| {
            (expected <= found.into()).ok_or(Error::Truncated {
                path: path.into(),
                expected,
                found,
            })
        };
        let length = header_length(start).map_err(refuse)?;
        check_length(length as u128)?;
        let dictionary = start.get(if start[6] == 1 { 10 } else { 12 }..length).unwrap_or_default();
        let info = Self::from_text(&String::from_utf8_lossy(dictionary), length).map_err(refuse)?;
        let element = info.number.map_or(0, |(dtype, _)| dtype.size);
        let data = info
            .shape
            .iter()
            .fold(element as u128, |bytes, &len| bytes.saturating_mul(len as u128));
        check_length(data.saturating_add(length as u128))?;
        Ok(info)
    }

    fn from_text(mut text: &str, data_offset: usize) -> Result<Self, String> {
        let Value::Items(entries) = literal::parse(&mut text, 0)?.value else {
            return Err("its header is not a dictionary".into());
        };
        let entry = |key: &str| {
            let is_named = |[name, _]: &&[Literal; 2]| matches!(name.value, Value::String(name) if name == key);
            let found = entries.as_chunks().0.iter().rfind(is_named);
            found.map(|[_, value]| value).ok_or(format!("its header has no '{key}'"))
        };
        let (descr, order, shape) = (entry("descr")?, entry("fortran_order")?, entry("shape")?);
        let (descr, number) = match descr.value {
            Value::String(name) => (name, parse_descr(name)),
            _ => (descr.text, None),
        };
        let is_fortran_order = match order.text {
            "True" => true,
            "False" => false,
            other => return Err(format!("its fortran_order is {other:.40}, not True or False")),
        };
        // Python 2 put an L after long integers.
        let length = |item: &Literal| match item.value {
            Value::Word(digits) => digits.trim_end_matches(['L', 'l']).parse().ok(),
            _ => None,
        };
        let lengths = match &shape.value {
            Value::Items(items) => items.iter().map(length).collect(),
            _ => None,
        };
        Ok(Self {
            shape: lengths
                .ok_or(format!("its shape, {:.80}, is not a tuple of lengths", shape.text))?,
            descr: number.map_or(descr.into(), |(dtype, is_swapped)| descr_of(dtype, is_swapped)),
            number,
            is_fortran_order,
            data_offset: data_offset as u64,
        })
    }
}

/// A file's header, or enough of its start to tell why it has none.
pub fn read_header(file: &File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(12).read_to_end(&mut start)?;
    let rest = header_length(&start).unwrap_or(0).saturating_sub(start.len());
    start.reserve(rest);
    file.take(rest as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// The length that a file's first 12 bytes give its header, or what is wrong with them.
fn header_length(start: &[u8]) -> Result<usize, String> {
    let length = match start.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ..]) => 10 + usize::from(u16::from_le_bytes([a, b])),
        Some(&[2 | 3, _, a, b, c, d, ..]) => 12 + u32::from_le_bytes([a, b, c, d]) as usize,
        Some(&[version @ (0 | 4..), ..]) => {
            return Err(format!("its format version is {version}, not 1 to 3"));
        }
        Some(_) => 12,
        None if start.is_empty() => return Err("it is empty".into()),
        None if start.starts_with(b"PK") => {
            return Err("it is a zip archive, perhaps a .npz".into());
        }
        None if start.starts_with(HDF5_MAGIC) => {
            return Err("it is an HDF5 or NetCDF-4 file".into());
        }
        None => return Err(format!("it begins with \"{}\"", start.escape_ascii())),
    };
    if length > MOST_HEADER_BYTES {
        return Err(format!(
            "its header claims {length} bytes, and the limit is {MOST_HEADER_BYTES}"
        ));
    }
    Ok(length)
}

/// The header of a row-major file in this machine's byte order, in version 1.
pub fn header_for(dtype: Dtype, shape: &[usize]) -> Vec<u8> {
    const BEFORE_TEXT: usize = MAGIC.len() + 4;
    let lengths = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let (descr, comma) = (descr_of(dtype, false), if shape.len() == 1 { "," } else { "" });
    let text =
        format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({lengths}{comma})}}");
    // Blanks and a newline bring the data to a multiple of 64 bytes.
    let len = (BEFORE_TEXT + text.len() + 1).next_multiple_of(64) - BEFORE_TEXT;
    let padded = format!("{text:<width$}\n", width = len - 1);
    [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat()
}
