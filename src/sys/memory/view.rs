//! Array memory with its type erased, and bounds-checked boxes of cells in it.
//!
//! Bounds are checked once, when [`Cells`] are made in a [`Strides`]. Using them then only takes
//! proof that the memory has that very frame.

use crate::{
    elements::without_ghosts,
    geometry::{Dims, Offsets, row_major_strides, volume},
};
use bytemuck::Pod;
use ndarray::{ArrayRef, ArrayView, Dimension};
use smallvec::SmallVec;
use std::{marker::PhantomData, ops::Range, ptr, rc::Rc};

/// How an array lies in memory. Strides count elements.
#[derive(Debug)]
pub struct Strides {
    shape: Dims,
    strides: Offsets,
    element: usize,
}

impl Strides {
    pub fn row_major(shape: Dims, element: usize) -> Rc<Self> {
        Rc::new(Self { strides: row_major_strides(&shape), shape, element })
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

    /// A view for a halo exchange, and one for the user of all but the outer `widths`. Only a plan
    /// that writes nothing but ghosts may be run on the first while the second lives.
    pub fn writing_ghosts<T: Pod, D: Dimension>(
        array: &'a mut ArrayRef<T, D>,
        widths: &[usize],
    ) -> (Self, ArrayView<'a, T, D>) {
        let owned = without_ghosts(array.raw_view_mut(), widths);
        // SAFETY: the array is borrowed for `'a`, and a halo plan only reads these cells.
        (Self::writing(array), unsafe { owned.deref_into_view() })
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

    pub fn frame(&self) -> Rc<Strides> {
        Rc::new(Strides {
            shape: self.shape.into(),
            strides: self.strides.into(),
            element: self.element,
        })
    }

    /// The memory, if it has this frame.
    #[inline]
    pub fn bind(&self, frame: &'a Strides) -> Option<Memory<'a>> {
        let fits = self.element == frame.element
            && self.shape.iter().eq(&frame.shape)
            && self.strides.iter().eq(&frame.strides);
        // SAFETY: the frame is that of an array that is borrowed for `'a`.
        fits.then(|| unsafe { Memory::framed(self.first, frame, self.writable) })
    }
}

/// Borrowed memory: an array with a known frame, or packed bytes.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    first: *mut u8,
    /// Null for packed bytes.
    frame: *const Strides,
    packed_len: usize,
    writable: bool,
    borrow: PhantomData<&'a Strides>,
}

impl<'a> Memory<'a> {
    /// # Safety
    ///
    /// For `'a`, every cell of the frame may be read, and written if `writable`, with any bytes.
    #[inline]
    pub(in crate::sys) unsafe fn framed(
        first: *mut u8,
        frame: &'a Strides,
        writable: bool,
    ) -> Self {
        Self { first, frame, packed_len: 0, writable, borrow: PhantomData }
    }

    /// # Safety
    ///
    /// For `'a`, `len` bytes may be read, and written if `writable`.
    #[inline]
    pub(in crate::sys) unsafe fn packed(first: *mut u8, len: usize, writable: bool) -> Self {
        Self { first, frame: ptr::null(), packed_len: len, writable, borrow: PhantomData }
    }

    /// The address of the first byte of `cells`, once they are shown to lie in this memory.
    #[inline]
    pub(in crate::sys) fn start_of(&self, cells: &Cells, to_write: bool) -> *mut u8 {
        self.resolve(&cells.anchor, to_write)
    }

    #[inline]
    pub(in crate::sys) fn resolve(&self, anchor: &Anchor, to_write: bool) -> *mut u8 {
        let is_inside = match &anchor.frame {
            Some(frame) => ptr::eq(&**frame, self.frame),
            None => anchor.packed_end <= self.packed_len,
        };
        assert!(is_inside && (self.writable || !to_write));
        self.first.wrapping_offset(anchor.offset)
    }
}

/// Where some cells start, and what their memory must be.
#[derive(Clone, Debug)]
pub(in crate::sys) struct Anchor {
    frame: Option<Rc<Strides>>,
    packed_end: usize,
    offset: isize,
}

/// A box of cells that is not empty. Its last axis runs over the bytes of one element.
#[derive(Clone, Debug)]
pub struct Cells {
    pub(in crate::sys) anchor: Anchor,
    pub(in crate::sys) shape: Dims,
    /// In bytes.
    pub(in crate::sys) strides: Offsets,
}

impl Cells {
    /// The box of `shape` at `corner`. A `opposite` is a second one that far along the last axis; it
    /// becomes an axis of length 2 before that one.
    pub fn new(
        frame: &Rc<Strides>,
        corner: &[isize],
        shape: &[usize],
        opposite: Option<isize>,
    ) -> Self {
        let axes = frame.shape.len();
        assert!(corner.len() == axes && shape.len() == axes && frame.element > 0);
        let fits = |axis: usize, start: isize| {
            start >= 0
                && shape[axis] > 0
                && shape[axis] <= frame.shape[axis].saturating_sub(start as usize)
        };
        assert!((0..axes).all(|axis| fits(axis, corner[axis])), "cells outside their array");
        // ndarray allows any stride on an axis of one cell.
        let in_bytes = |(&len, stride): (&usize, &isize)| {
            if len > 1 { stride * frame.element as isize } else { 0 }
        };
        let mut strides: Offsets = frame.shape.iter().zip(&frame.strides).map(in_bytes).collect();
        let offset = corner.iter().zip(&strides).map(|(at, stride)| at * stride).sum();
        let mut shape = Dims::from(shape);
        if let Some(distance) = opposite {
            assert!(fits(axes - 1, corner[axes - 1] + distance), "cells outside their array");
            shape.insert(axes - 1, 2);
            strides.insert(axes - 1, distance * strides[axes - 1]);
        }
        shape.push(frame.element);
        strides.push(1);
        Self {
            anchor: Anchor { frame: Some(frame.clone()), packed_end: 0, offset },
            shape,
            strides,
        }
    }

    /// Room for these cells, in their logical order, at `start` of packed bytes.
    pub fn packed_at(&self, start: usize) -> Self {
        let anchor = Anchor {
            frame: None,
            packed_end: start.saturating_add(self.bytes()),
            offset: start as isize,
        };
        Self { anchor, strides: row_major_strides(&self.shape), shape: self.shape.clone() }
    }

    /// A box within this one.
    pub fn part(&self, region: &[Range<usize>]) -> Self {
        assert_eq!(region.len(), self.shape.len());
        let mut part = self.clone();
        for ((range, len), stride) in region.iter().zip(&mut part.shape).zip(&self.strides) {
            assert!(range.start < range.end && range.end <= *len);
            part.anchor.offset += range.start as isize * stride;
            *len = range.len();
        }
        part
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> usize {
        volume(&self.shape)
    }

    /// Length and stride of each axis, once those that continue each other are merged.
    pub(in crate::sys) fn merged_axes(&self) -> SmallVec<[(usize, isize); 8]> {
        let mut axes = SmallVec::<[(usize, isize); 8]>::new();
        for (&len, &stride) in self.shape.iter().zip(&self.strides).filter(|(len, _)| **len > 1) {
            match axes.last_mut() {
                Some(outer) if outer.1 == stride * len as isize => *outer = (outer.0 * len, stride),
                _ => axes.push((len, stride)),
            }
        }
        axes
    }

    /// How many bytes at a time follow each other in memory, in logical order.
    pub fn run(&self) -> usize {
        self.merged_axes().last().filter(|(_, stride)| *stride == 1).map_or(1, |(len, _)| *len)
    }

    pub fn is_contiguous(&self) -> bool {
        self.run() == self.bytes()
    }
}
