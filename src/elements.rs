//! What data can be made of, and one way to look at slices, vectors and arrays.

use bytemuck::Pod;
use ndarray::{
    ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Axis, Data, DataMut, Dimension, Ix1, RawData,
    Slice,
};

/// A type that can travel as plain bytes: any [`Pod`], such as a number, or an array of them.
///
/// A struct of such fields, with no padding, derives it. The last attribute tells the derive where
/// `bytemuck` is, so you need not depend on that:
///
/// ```
/// use procmesh::bytemuck::{Pod, Zeroable};
///
/// #[repr(C)]
/// #[derive(Clone, Copy, Pod, Zeroable)]
/// #[bytemuck(crate = "procmesh::bytemuck")]
/// struct Particle {
///     position: [f64; 3],
///     id: u64,
/// }
/// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
/// let all = world.all_gather(Particle { position: [0.0; 3], id: world.rank() as u64 })?;
/// # Ok(()) }) }
/// ```
///
/// Anything else travels as a serde object; see [`Comm::send_object`](crate::Comm::send_object).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel as plain bytes",
    label = "not a `bytemuck::Pod` type",
    note = "a struct of numbers needs `#[repr(C)] #[derive(Clone, Copy, Pod, Zeroable)] \
            #[bytemuck(crate = \"procmesh::bytemuck\")]`; write a `bool` as `u8`, and a tuple as an array",
    note = "any serde value can travel with `send_object`, `broadcast_object` or `gather_objects`"
)]
pub trait Element: Pod {}

#[diagnostic::do_not_recommend]
impl<T: Pod> Element for T {}

/// Data that a call can read: a slice, a `Vec`, a `[T; N]`, or an ndarray array or view with any
/// strides. Elements count in logical, row-major order.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a slice, vector or array of plain elements",
    note = "elements must be `bytemuck::Pod`: see `procmesh::Element` for a struct of your own",
    note = "for one value, use a call such as `send`, `broadcast_value` or `all_reduce`; \
            any serde value can travel with `send_object`, `broadcast_object` or `gather_objects`"
)]
pub trait Elements {
    /// The element type.
    type Item: Pod;
    /// The number of axes.
    type Dim: Dimension;
    /// The data as a view. Local.
    fn elements(&self) -> ArrayView<'_, Self::Item, Self::Dim>;
}

/// [`Elements`] that a call can also write.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a writable slice, vector or array of plain elements",
    note = "elements must be `bytemuck::Pod`: see `procmesh::Element` for a struct of your own",
    note = "for one value, use a call such as `receive`, `broadcast_value` or `all_reduce`; \
            any serde value can travel with `receive_object` or `broadcast_object`"
)]
pub trait ElementsMut: Elements {
    /// The data as a mutable view. Local.
    fn elements_mut(&mut self) -> ArrayViewMut<'_, Self::Item, Self::Dim>;
}

macro_rules! elements {
    ([$($generics:tt)*] $type:ty, $item:ty, $dim:ty, [$($writable:tt)*], |$data:ident| $view:expr, $view_mut:expr) => {
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Elements for $type {
            type Item = $item;
            type Dim = $dim;
            #[inline]
            fn elements(&self) -> ArrayView<'_, $item, $dim> {
                let $data = self;
                $view
            }
        }
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> ElementsMut for $type where $($writable)* {
            #[inline]
            fn elements_mut(&mut self) -> ArrayViewMut<'_, $item, $dim> {
                let $data = self;
                $view_mut
            }
        }
    };
}

elements!([T: Pod] [T], T, Ix1, [], |data| data.into(), data.into());
elements!([T: Pod] Vec<T>, T, Ix1, [], |data| data.into(), data.into());
elements!([T: Pod] Box<[T]>, T, Ix1, [], |data| data.into(), data.into());
elements!([T: Pod, const N: usize] [T; N], T, Ix1, [], |data| data.into(), data.into());
elements!([T: Pod, D: Dimension] ArrayRef<T, D>, T, D, [], |data| data.view(), data.view_mut());
elements!([T: Pod, S: Data<Elem = T>, D: Dimension] ArrayBase<S, D>, T, D, [S: DataMut], |data| data.view(), data.view_mut());
elements!([E: Elements + ?Sized] &mut E, E::Item, E::Dim, [E: ElementsMut], |data| (**data).elements(), (**data).elements_mut());

impl<E: Elements + ?Sized> Elements for &E {
    type Item = E::Item;
    type Dim = E::Dim;
    #[inline]
    fn elements(&self) -> ArrayView<'_, E::Item, E::Dim> {
        (**self).elements()
    }
}

/// Strips `widths`, which may be empty for none, from both ends of each axis that is long enough.
pub(crate) fn without_ghosts<S: RawData, D: Dimension>(
    mut padded: ArrayBase<S, D>,
    widths: &[usize],
) -> ArrayBase<S, D> {
    for (axis, &width) in
        widths.iter().enumerate().take(padded.ndim()).filter(|(_, width)| **width > 0)
    {
        let width = width.min(padded.shape()[axis] / 2);
        padded.slice_axis_inplace(Axis(axis), Slice::from(width..padded.shape()[axis] - width));
    }
    padded
}
