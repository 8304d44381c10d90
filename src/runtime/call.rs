//! A collective call as ranks compare it: a digest, and text for when digests differ.

use crate::error::{Error, Result};
use std::{any::type_name, fmt};

pub struct Call<'a> {
    pub name: &'static str,
    pub arguments: &'a [(&'static str, &'a dyn fmt::Debug)],
    pub digest: u64,
    /// The numbers of the arrays that are read and written, where this rank has a part in them. A
    /// caller's own view has number 0.
    pub arrays: [Option<u64>; 2],
}

/// A [`Call`] whose arguments, all `Hash + Debug`, are labelled with their variables' names.
/// The arrays may follow a semicolon.
macro_rules! call {
    ($name:expr $(, $argument:ident)*) => {
        call!($name $(, $argument)*; [None; 2])
    };
    ($name:expr $(, $argument:ident)*; $arrays:expr) => {
        $crate::runtime::Call {
            name: $name,
            arguments: &[$((stringify!($argument), &$argument)),*],
            digest: $crate::geometry::digest(&($crate::geometry::digest(&$name), $(&$argument,)*)),
            arrays: $arrays,
        }
    };
}
pub(crate) use call;

/// A [`Call`] between two ranks. It is shown in reports but never compared, so it needs no digest.
macro_rules! message_call {
    ($name:expr $(, $argument:ident)*) => {
        $crate::runtime::Call {
            name: $name,
            arguments: &[$((stringify!($argument), &$argument)),*],
            digest: 0,
            arrays: [None; 2],
        }
    };
}
pub(crate) use message_call;

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = self.arguments.iter().map(|(label, value)| format!("{label} = {value:?}"));
        let arrays = self
            .arrays
            .iter()
            .flatten()
            .filter(|&&number| number > 0)
            .map(|number| format!("array #{number}"));
        write!(f, "{}({})", self.name, arguments.chain(arrays).collect::<Vec<_>>().join(", "))
    }
}

/// An element type, as an argument of a call.
#[derive(Clone, Copy, Hash)]
pub struct ElementType {
    pub name: &'static str,
    pub size: usize,
}

impl ElementType {
    #[inline]
    pub fn of<T>() -> Self {
        Self { name: type_name::<T>(), size: size_of::<T>() }
    }

    #[inline]
    pub fn check_sized(self) -> Result<()> {
        if self.size > 0 {
            return Ok(());
        }
        Err(Error::Invalid {
            what: "the element type",
            value: self.name.into(),
            cure: "use a type of at least one byte",
        })
    }
}

impl fmt::Debug for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
