//! The memory of an array: ordinary, or in a shared window.

use super::{SharedBlock, Window};
use crate::{
    error::{Error, Result},
    sys::memory::zeroed_vec,
};
use bytemuck::Pod;
use std::rc::Rc;

/// Zeroed when new.
pub enum Storage {
    /// The bytes from `start` on.
    Private {
        memory: Vec<u8>,
        start: usize,
    },
    Shared(SharedBlock),
}

impl Storage {
    /// Starts on a cache line, or on a stricter boundary.
    pub fn private(bytes: usize, align: usize) -> Result<Self> {
        let align = align.max(64);
        let mut memory = zeroed_vec::<u8>(bytes.saturating_add(align))
            .map_err(|_| Error::OutOfMemory { bytes: bytes as u128 })?;
        let start = memory.as_ptr().addr().wrapping_neg() % align;
        memory.truncate(start + bytes);
        Ok(Self::Private { memory, start })
    }

    /// The shared block if there is one, and otherwise ordinary memory.
    pub fn new(shared: Option<SharedBlock>, bytes: usize, align: usize) -> Result<Self> {
        shared.map_or_else(|| Self::private(bytes, align), |block| Ok(Self::Shared(block)))
    }

    #[inline]
    pub fn values<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(match self {
            Self::Private { memory, start } => &memory[*start..],
            Self::Shared(block) => block.bytes(),
        })
    }

    #[inline]
    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(match self {
            Self::Private { memory, start } => &mut memory[*start..],
            Self::Shared(block) => block.bytes_mut(),
        })
    }

    /// The window, to lend the block to peers while its values are borrowed.
    #[inline]
    pub fn window(&self) -> Option<Rc<Window>> {
        match self {
            Self::Private { .. } => None,
            Self::Shared(block) => Some(block.window.clone()),
        }
    }
}
