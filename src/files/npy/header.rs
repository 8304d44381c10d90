//! What a `.npy` file says about itself.

use crate::error::{Error, Result};
use bytemuck::Pod;
use ndarray_npy::npy::header::{Header, Layout};
use num_complex::Complex;
use py_literal::Value;
use std::{
    any::type_name,
    fs::File,
    io::{self, Read},
    path::Path,
};

/// NumPy itself refuses headers of more than 10,000 bytes.
const MOST_HEADER_BYTES: usize = 1 << 16;
/// The header's parser takes time that is exponential in this.
const MOST_NESTING: usize = 4;

/// An element type that `.npy` files can hold: integers up to 64 bits, floats, and complex numbers.
pub trait NpyElement: Pod + sealed::Kind {}

pub(in crate::files) mod sealed {
    pub trait Kind {
        const KIND: char;
    }
}

macro_rules! npy_elements {
    ($($kind:literal: $($type:ty),*;)*) => {$($(
        impl NpyElement for $type {}
        impl sealed::Kind for $type {
            const KIND: char = $kind;
        }
    )*)*};
}

npy_elements! {
    'i': i8, i16, i32, i64, isize;
    'u': u8, u16, u32, u64, usize;
    'f': f32, f64;
    'c': Complex<f32>, Complex<f64>;
}

const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

fn type_code<T: NpyElement>() -> String {
    format!("{}{}", T::KIND, size_of::<T>())
}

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
    dtype: String,
    is_fortran_order: bool,
    pub(in crate::files) data_offset: u64,
}

impl NpyInfo {
    /// The array's shape. Local.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type as NumPy spells it, such as `<f8`. Local.
    pub fn dtype(&self) -> &str {
        &self.dtype
    }

    /// Whether the elements are of type `T`, in either byte order. Local.
    pub fn holds<T: NpyElement>(&self) -> bool {
        self.code() == type_code::<T>()
    }

    /// Whether the first axis runs fastest in the file. Local.
    pub fn is_fortran_order(&self) -> bool {
        self.is_fortran_order
    }

    fn code(&self) -> &str {
        self.dtype.strip_prefix(['<', '>', '|', '=']).unwrap_or(&self.dtype)
    }

    pub(in crate::files) fn is_byte_swapped(&self) -> bool {
        self.dtype.starts_with(['<', '>']) && !self.dtype.starts_with(NATIVE_ORDER)
    }

    pub(in crate::files) fn check_holds<T: NpyElement>(&self, path: &Path) -> Result<()> {
        if self.holds::<T>() {
            return Ok(());
        }
        let found = describe(self.code())
            .map_or(self.dtype.clone(), |name| format!("{name} ({})", self.dtype));
        Err(Error::WrongElementType {
            path: path.into(),
            expected: format!(
                "{} ({})",
                describe(&type_code::<T>()).unwrap_or_default(),
                type_name::<T>()
            ),
            found,
        })
    }

    /// Checks that a header is sound, and that a file of `found` bytes has all its data. Local.
    pub(in crate::files) fn parse(path: &Path, start: &[u8], found: u64) -> Result<Self> {
        let refuse = |reason: String| Error::NotNpy { path: path.into(), reason };
        let check_length = |expected: u128| {
            (expected <= found.into()).then_some(()).ok_or(Error::Truncated {
                path: path.into(),
                expected,
                found,
            })
        };
        // The parser would allocate whatever length the file claims, so that is checked first.
        let length = header_length(start).map_err(refuse)?;
        check_length(length as u128)?;
        check_nesting(start.get(10..).unwrap_or_default()).map_err(refuse)?;

        let header =
            Header::from_reader(&mut &start[..]).map_err(|error| refuse(error.to_string()))?;
        let dtype = header
            .type_descriptor
            .as_string()
            .cloned()
            .unwrap_or_else(|| header.type_descriptor.to_string());
        let info = Self {
            shape: header.shape,
            dtype,
            is_fortran_order: header.layout.is_fortran(),
            data_offset: length as u64,
        };
        let element = number_kind(info.code()).map_or(0, |(_, size)| size);
        let data = info
            .shape
            .iter()
            .fold(element as u128, |bytes, &len| bytes.saturating_mul(len as u128));
        check_length(data.saturating_add(length as u128))?;
        Ok(info)
    }
}

/// A file's header, or enough of its start to tell why it has none.
pub(in crate::files) fn read_header(file: &File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(12).read_to_end(&mut start)?;
    let rest = header_length(&start).unwrap_or(0).saturating_sub(start.len());
    start.reserve(rest);
    file.take(rest as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// The length that a file's first 12 bytes give its header, or what is wrong with them.
fn header_length(start: &[u8]) -> Result<usize, String> {
    let length = match start.strip_prefix(b"\x93NUMPY") {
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
        None => return Err(format!("it begins with \"{}\"", start.escape_ascii())),
    };
    if length > MOST_HEADER_BYTES {
        return Err(format!(
            "its header claims {length} bytes, and the limit is {MOST_HEADER_BYTES}"
        ));
    }
    Ok(length)
}

/// Refuses a text that would keep the parser busy. Brackets count only outside strings, and strings
/// end here exactly where they do for the parser.
fn check_nesting(text: &[u8]) -> Result<(), String> {
    let (mut depth, mut open_quote, mut bytes) = (0usize, None, text.iter().copied());
    while let Some(byte) = bytes.next() {
        match (open_quote, byte) {
            (None, b'\'' | b'"') => open_quote = Some(byte),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            (Some(quote), _) if byte == quote => open_quote = None,
            (Some(_), b'\\') => {
                let escaped = bytes.next();
                // The parser reads `\N{…}` past any quote, and NumPy never writes it.
                if escaped == Some(b'N') {
                    return Err("its header has a \\N escape".into());
                }
            }
            _ => {}
        }
        if depth > MOST_NESTING {
            return Err("its element type is a nested record".into());
        }
    }
    Ok(())
}

/// The name and size of a plain number type such as `f8`.
fn number_kind(code: &str) -> Option<(&'static str, u8)> {
    let (kind, size) = code.split_at_checked(1)?;
    let names = [("i", "int"), ("u", "uint"), ("f", "float"), ("c", "complex")];
    Some((names.into_iter().find(|(code, _)| *code == kind)?.1, size.parse().ok()?))
}

fn describe(code: &str) -> Option<String> {
    number_kind(code).map(|(name, size)| format!("{name}{}", u32::from(size) * 8))
}

/// The header of a row-major file in this machine's byte order.
pub(in crate::files) fn header_for<T: NpyElement>(shape: &[usize]) -> Vec<u8> {
    let order = if size_of::<T>() == 1 { '|' } else { NATIVE_ORDER };
    let type_descriptor = Value::String(format!("{order}{}", type_code::<T>()));
    Header { type_descriptor, layout: Layout::Standard, shape: shape.into() }
        .to_bytes()
        .expect("a short header of plain values")
}
