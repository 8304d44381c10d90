//! NumPy's spellings of a type of number.

use crate::files::element::{Dtype, Kind};
use std::ffi::c_long;

const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };
const FOREIGN_ORDER: char = if cfg!(target_endian = "little") { '>' } else { '<' };

/// Each kind's letter, which goes with a size in bytes, and its word, which goes with one in bits.
const KINDS: [(Kind, &str, &str); 5] = [
    (Kind::Bool, "b", "bool"),
    (Kind::Int, "i", "int"),
    (Kind::Uint, "u", "uint"),
    (Kind::Float, "f", "float"),
    (Kind::Complex, "c", "complex"),
];

/// The letters and the names of C's types.
const C_TYPES: [(&str, Kind, usize); 18] = [
    ("? bool bool_", Kind::Bool, 1),
    ("b byte", Kind::Int, 1),
    ("B ubyte", Kind::Uint, 1),
    ("h short", Kind::Int, 2),
    ("H ushort", Kind::Uint, 2),
    ("i intc", Kind::Int, 4),
    ("I uintc", Kind::Uint, 4),
    ("l long", Kind::Int, size_of::<c_long>()),
    ("L ulong", Kind::Uint, size_of::<c_long>()),
    ("q longlong", Kind::Int, 8),
    ("Q ulonglong", Kind::Uint, 8),
    ("p n intp int int_", Kind::Int, size_of::<usize>()),
    ("P N uintp uint", Kind::Uint, size_of::<usize>()),
    ("e half", Kind::Float, 2),
    ("f single", Kind::Float, 4),
    ("d double float float_", Kind::Float, 8),
    ("F csingle", Kind::Complex, 8),
    ("D cdouble complex complex_", Kind::Complex, 16),
];

/// The type that a text such as `<f8`, `<d` or `float64` names, and whether its bytes are swapped.
pub fn parse_descr(text: &str) -> Option<(Dtype, bool)> {
    let name = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
    let number_after = |prefix| name.strip_prefix(prefix)?.parse::<u16>().ok().map(usize::from);
    let sized = KINDS.into_iter().find_map(|(kind, letter, word)| {
        let in_bits = || number_after(word).filter(|bits| bits % 8 == 0).map(|bits| bits / 8);
        Some(Dtype { kind, size: number_after(letter).or_else(in_bits)? })
    });
    let of_c = || {
        let is_named = |names: &str| names.split(' ').any(|known| known == name);
        C_TYPES
            .into_iter()
            .find(|(names, ..)| is_named(names))
            .map(|(_, kind, size)| Dtype { kind, size })
    };
    Some((sized.or_else(of_c)?, text.starts_with(FOREIGN_ORDER)))
}

/// The usual spelling, such as `<f8`.
pub fn descr_of(dtype: Dtype, is_byte_swapped: bool) -> String {
    let order = match (dtype.size, is_byte_swapped) {
        (1, _) => '|',
        (_, true) => FOREIGN_ORDER,
        (_, false) => NATIVE_ORDER,
    };
    let (_, letter, _) = KINDS.into_iter().find(|(kind, ..)| *kind == dtype.kind).expect("a kind");
    format!("{order}{letter}{}", dtype.size)
}
