//! Array memory with its type erased, and bounds-checked boxes of cells in it.
//!
//! Bounds are checked once, when [`Cells`] are made from an array's [`Strides`]. Using them then
//! only takes proof that the memory has those very strides.

use crate::geometry::{Dims, Offsets, Repeat, row_major_strides, volume};
use bytemuck::Pod;
use ndarray::{ArrayRef, Dimension};
use std::{iter::zip, marker::PhantomData, ptr, rc::Rc};

/// How an array lies in memory. Strides count elements.
#[derive(Debug)]
pub struct Strides {
    shape: Box<[usize]>,
    strides: Box<[isize]>,
    element: usize,
}

impl Strides {
    pub fn row_major(shape: Dims, element: usize) -> Rc<Self> {
        Rc::new(Self { strides: row_major_strides(&shape).into(), shape: shape.into(), element })
    }

    /// The axis along which cells lie closest together.
    pub fn densest_axis(&self) -> Option<usize> {
        let long_axes = (0..self.shape.len()).filter(|&axis| self.shape[axis] > 1);
        long_axes.min_by_key(|&axis| self.strides[axis].unsigned_abs())
    }

    pub(in crate::sys) fn row_major_bytes(&self) -> Option<usize> {
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        axes.try_fold(1usize, |cells, (&len, &stride)| {
            cells.checked_mul(len).filter(|_| stride as usize == cells)
        })?
        .checked_mul(self.element)
    }
}

/// A borrowed array of any element type and dimension.
#[derive(Clone, Copy)]
pub struct RawView<'a> {
    first: *mut u8,
    shape: &'a [usize],
    strides: &'a [isize],
    element: usize,
    writable: bool,
}

impl<'a> RawView<'a> {
    #[inline]
    pub fn reading<T: Pod, D: Dimension>(array: &'a ArrayRef<T, D>) -> Self {
        let (first, shape, strides) =
            (array.as_ptr().cast_mut().cast(), array.shape(), array.strides());
        Self { first, shape, strides, element: size_of::<T>(), writable: false }
    }

    #[inline]
    pub fn writing<T: Pod, D: Dimension>(array: &'a mut ArrayRef<T, D>) -> Self {
        let first = array.as_mut_ptr().cast();
        Self { first, writable: true, ..Self::reading(array) }
    }

    /// An array without cells, for a rank that has none on this side of a transfer.
    pub fn nothing(element: usize) -> Self {
        Self { first: ptr::null_mut(), shape: &[0], strides: &[0], element, writable: true }
    }

    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    pub fn element(&self) -> usize {
        self.element
    }

    pub fn strides(&self) -> Rc<Strides> {
        let (shape, strides) = (self.shape.into(), self.strides.into());
        Rc::new(Strides { shape, strides, element: self.element })
    }

    /// The memory, if it has these strides.
    #[inline]
    pub fn bind(&self, strides: &'a Strides) -> Option<Memory<'a>> {
        let (ours, known) = (zip(self.shape, self.strides), zip(&strides.shape, &strides.strides));
        let fits = self.element == strides.element
            && self.shape.len() == strides.shape.len()
            && zip(ours, known).all(|(axis, known)| axis == known);
        // SAFETY: the strides are those of an array that is borrowed for `'a`.
        fits.then(|| unsafe { Memory::strided(self.first, strides, self.writable) })
    }
}

/// Borrowed memory: an array with known strides, or packed bytes. It is only ever reached through
/// raw pointers, so its copies may name the same bytes.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    first: *mut u8,
    /// Null for packed bytes.
    strides: *const Strides,
    packed_len: usize,
    writable: bool,
    /// Whether writes to it should not go through the cache.
    pub(super) bypasses_cache: bool,
    borrow: PhantomData<&'a Strides>,
}

impl<'a> Memory<'a> {
    /// # Safety
    ///
    /// For `'a`, every cell that `strides` reach from `first`:
    /// - may be read;
    /// - if `writable`, may be given any bytes, and is behind no reference that is used.
    #[inline]
    pub(in crate::sys) unsafe fn strided(
        first: *mut u8,
        strides: &'a Strides,
        writable: bool,
    ) -> Self {
        Self { first, strides, packed_len: 0, writable, bypasses_cache: false, borrow: PhantomData }
    }

    #[inline]
    pub fn reading(packed: &'a [u8]) -> Self {
        let (first, packed_len) = (packed.as_ptr().cast_mut(), packed.len());
        Self {
            first,
            strides: ptr::null(),
            packed_len,
            writable: false,
            bypasses_cache: false,
            borrow: PhantomData,
        }
    }

    #[inline]
    pub fn writing(packed: &'a mut [u8]) -> Self {
        let (packed_len, first) = (packed.len(), packed.as_mut_ptr());
        Self {
            first,
            strides: ptr::null(),
            packed_len,
            writable: true,
            bypasses_cache: false,
            borrow: PhantomData,
        }
    }

    #[inline]
    pub fn bypassing_cache(self, bypasses_cache: bool) -> Self {
        Self { bypasses_cache, ..self }
    }

    /// Whether it starts at `address`, and has the access that is asked for.
    #[inline]
    pub(in crate::sys) fn is_at(&self, address: *mut u8, to_write: bool) -> bool {
        self.first == address && (self.writable || !to_write)
    }

    /// Its address, once it is shown to be an array with these strides, or without any, to be
    /// `packed_len` bytes.
    #[inline]
    pub(super) fn first(
        &self,
        array: Option<&Strides>,
        packed_len: usize,
        to_write: bool,
    ) -> *mut u8 {
        let fits =
            array.map_or(packed_len <= self.packed_len, |array| ptr::eq(array, self.strides));
        assert!(fits && (self.writable || !to_write));
        self.first
    }
}

/// A box of cells that is not empty, within an array. Its last axis runs over one element's bytes.
pub struct Cells {
    pub(super) array: Rc<Strides>,
    pub(super) shape: Dims,
    /// These two are in bytes.
    pub(super) offset: isize,
    pub(super) strides: Offsets,
}

impl Cells {
    /// The box of `shape` at `corner`. Each repeat, whose step `step_of` picks, becomes one more
    /// axis before the one that it runs along.
    pub fn new(
        array: &Rc<Strides>,
        corner: &[isize],
        shape: &[usize],
        repeats: &[Repeat],
        step_of: fn(&Repeat) -> isize,
    ) -> Self {
        assert!(corner.len() == array.shape.len() && shape.len() == corner.len());
        let (mut lens, mut strides, mut offset) = (Dims::new(), Offsets::new(), 0);
        for (axis, &len) in array.shape.iter().enumerate() {
            // ndarray allows any stride on an axis of one cell.
            let stride = if len > 1 { array.strides[axis] * array.element as isize } else { 0 };
            let along = repeats.iter().filter(|repeat| repeat.axis == axis);
            let loops =
                along.map(|repeat| (repeat.count, step_of(repeat))).chain([(shape[axis], 1)]);
            let (mut lowest, mut highest) = (corner[axis] as i128, corner[axis] as i128);
            for (count, step) in loops {
                let reach = (count as i128 - 1) * step as i128;
                (lowest, highest) = (lowest + reach.min(0), highest + reach.max(0));
                assert!(
                    count > 0 && lowest >= 0 && highest < len as i128,
                    "cells outside the array"
                );
                lens.push(count);
                strides.push(if count > 1 { step * stride } else { 0 });
            }
            offset += corner[axis] * stride;
        }
        lens.push(array.element);
        strides.push(1);
        assert!((1..=isize::MAX as usize).contains(&volume(&lens)));
        Self { array: array.clone(), shape: lens, offset, strides }
    }
}
