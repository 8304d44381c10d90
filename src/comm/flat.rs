//! Views with any strides as the plain slices that MPI's collectives take.

use crate::{error::Result, sys::memory::zeroed_vec};
use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension};
use std::borrow::Cow;

/// Copies only if the view is not row-major.
#[inline]
pub fn flat<'a, T: Pod, D: Dimension>(view: &ArrayView<'a, T, D>) -> Result<Cow<'a, [T]>> {
    if let Some(slice) = view.to_slice() {
        return Ok(slice.into());
    }
    let mut copy = zeroed_vec(view.len())?;
    shaped_like(view.raw_dim(), &mut copy).assign(view);
    Ok(copy.into())
}

/// A copy, if one is needed, goes back into the view on drop.
pub struct FlatMut<'a, T: Pod, D: Dimension> {
    view: ArrayViewMut<'a, T, D>,
    copy: Option<Vec<T>>,
}

impl<'a, T: Pod, D: Dimension> FlatMut<'a, T, D> {
    #[inline]
    pub fn new(view: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let copy =
            if view.is_standard_layout() { None } else { Some(flat(&view.view())?.into_owned()) };
        Ok(Self { view, copy })
    }

    #[inline]
    pub fn values(&mut self) -> &mut [T] {
        self.copy.as_deref_mut().or(self.view.as_slice_mut()).expect("a row-major view or its copy")
    }

    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self.values())
    }
}

impl<T: Pod, D: Dimension> Drop for FlatMut<'_, T, D> {
    fn drop(&mut self) {
        if let Some(copy) = &mut self.copy {
            let copy = shaped_like(self.view.raw_dim(), copy);
            self.view.assign(&copy);
        }
    }
}

fn shaped_like<T, D: Dimension>(shape: D, values: &mut [T]) -> ArrayViewMut<'_, T, D> {
    ArrayViewMut::from_shape(shape, values).expect("one value for each cell")
}
