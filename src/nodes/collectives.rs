//! The collectives of [`Nodes`]: their checks, and the choice between one level and two.

use super::Nodes;
use crate::{
    comm::{FlatMut, Reduction, flat, on_root},
    elements::{Element, Elements, ElementsMut},
    error::Result,
    runtime::{ElementType, call},
    sys::mpi::Reduce,
    transfer::LARGEST_COMBINED_BYTES,
};
use bytemuck::{cast_slice, cast_slice_mut};
use ndarray::Dimension;
use std::slice;

impl Nodes {
    /// [`Comm::broadcast`](crate::Comm::broadcast) in two levels. Collective over the parent.
    pub fn broadcast<E: ElementsMut + ?Sized>(&self, data: &mut E, root: usize) -> Result<()> {
        let data = data.elements_mut();
        let (nodes, element, shape) = (self.0.label, ElementType::of::<E::Item>(), data.raw_dim());
        let shape = shape.slice();
        let _span = self.parent().span("Nodes::broadcast", data.len() * element.size);
        let data = self.parent().check_root(root).and_then(|()| FlatMut::new(data));
        let call = call!("Nodes::broadcast", nodes, root, element, shape);
        let mut data = self.parent().own_part(&call, data)?;
        match data.bytes() {
            data if self.goes_in_levels(data.len()) => self.broadcast_in_levels(&call, data, root),
            data => self.parent().broadcast_bytes(&call, data, root),
        }
    }

    /// [`Comm::gather`](crate::Comm::gather) in two levels. Collective over the parent.
    pub fn gather<T: Element>(&self, value: T, root: usize) -> Result<Option<Vec<T>>> {
        let mut all = (self.parent().rank() == root).then(|| vec![value; self.parent().size()]);
        self.gather_into(&[value], all.as_deref_mut(), root).map(|()| all)
    }

    /// [`Comm::gather_into`](crate::Comm::gather_into) in two levels. Collective over the parent.
    pub fn gather_into<E: Elements + ?Sized>(
        &self,
        mine: &E,
        all: Option<&mut [E::Item]>,
        root: usize,
    ) -> Result<()> {
        let (parent, mine) = (self.parent(), mine.elements());
        let (nodes, element, shape) = (self.0.label, ElementType::of::<E::Item>(), mine.shape());
        let _span = self.parent().span("Nodes::gather", mine.len() * element.size);
        let call = call!("Nodes::gather", nodes, root, element, shape);
        let total = mine.len().saturating_mul(parent.size());
        let buffers = on_root(parent, root, all, total).and_then(|all| Ok((flat(&mine)?, all)));
        let (mine, all) = parent.own_part(&call, buffers)?;
        let (mine, all) = (cast_slice(&mine), cast_slice_mut(all));
        if self.goes_in_levels(total.saturating_mul(element.size)) {
            self.gather_in_levels(&call, mine, all, root)
        } else {
            parent.gather_bytes(&call, mine, all, Some(root))
        }
    }

    /// [`Comm::scatter`](crate::Comm::scatter) in two levels. Collective over the parent.
    pub fn scatter<T: Element>(&self, all: Option<&[T]>, root: usize) -> Result<T> {
        let mut mine = [T::zeroed()];
        self.scatter_into(all, &mut mine, root).map(|()| mine[0])
    }

    /// [`Comm::scatter_into`](crate::Comm::scatter_into) in two levels. Collective over the parent.
    pub fn scatter_into<E: ElementsMut + ?Sized>(
        &self,
        all: Option<&[E::Item]>,
        mine: &mut E,
        root: usize,
    ) -> Result<()> {
        let (parent, mine) = (self.parent(), mine.elements_mut());
        let (nodes, element, length) = (self.0.label, ElementType::of::<E::Item>(), mine.len());
        let _span = self.parent().span("Nodes::scatter", length * element.size);
        let call = call!("Nodes::scatter", nodes, root, element, length);
        let total = length.saturating_mul(parent.size());
        let buffers =
            on_root(parent, root, all, total).and_then(|all| Ok((all, FlatMut::new(mine)?)));
        let (all, mut mine) = parent.own_part(&call, buffers)?;
        if self.goes_in_levels(total.saturating_mul(element.size)) {
            self.scatter_in_levels(&call, cast_slice(all), mine.bytes(), root)
        } else {
            parent.scatter_bytes(&call, cast_slice(all), mine.bytes(), root)
        }
    }

    /// [`Comm::reduce`](crate::Comm::reduce) in two levels. Collective over the parent.
    pub fn reduce<T: Element>(
        &self,
        value: T,
        op: impl Reduction<T>,
        root: usize,
    ) -> Result<Option<T>> {
        let mut result = [value];
        self.reduce_into(&[value], Some(&mut result), op, root)?;
        Ok((self.parent().rank() == root).then_some(result[0]))
    }

    /// [`Comm::reduce_into`](crate::Comm::reduce_into) in two levels. Collective over the parent.
    pub fn reduce_into<E: Elements + ?Sized>(
        &self,
        mine: &E,
        result: Option<&mut [E::Item]>,
        op: impl Reduction<E::Item>,
        root: usize,
    ) -> Result<()> {
        let (parent, mine) = (self.parent(), mine.elements());
        let (nodes, element, shape) = (self.0.label, ElementType::of::<E::Item>(), mine.shape());
        let _span = self.parent().span("Nodes::reduce", mine.len() * element.size);
        let call = call!("Nodes::reduce", nodes, op, root, element, shape);
        let buffers =
            on_root(parent, root, result, mine.len()).and_then(|result| Ok((flat(&mine)?, result)));
        let (mine, result) = parent.own_part(&call, buffers)?;
        if self.reduces_unchecked(&mine, op) {
            return self.reduce_in_levels(&call, self.begin(&call)?, &mine, result, op, root);
        }
        match parent.agree_on_reduction(&call, &mine, op, Reduce::To(root))?.bytes() {
            Some(total) if parent.rank() == root => result.copy_from_slice(cast_slice(total)),
            Some(_) => {}
            None if self.reduces_in_levels(op) => {
                self.reduce_in_levels(&call, None, &mine, result, op, root)?
            }
            None => parent.unchecked().reduce(Some(&mine), result, op, Reduce::To(root)),
        }
        Ok(())
    }

    /// [`Comm::all_reduce`](crate::Comm::all_reduce) in two levels. Collective over the parent.
    pub fn all_reduce<T: Element>(&self, mut value: T, op: impl Reduction<T>) -> Result<T> {
        self.all_reduce_in_place(slice::from_mut(&mut value), op).map(|()| value)
    }

    /// [`Comm::all_reduce_in_place`](crate::Comm::all_reduce_in_place) in two levels. Collective
    /// over the parent.
    pub fn all_reduce_in_place<E: ElementsMut + ?Sized>(
        &self,
        data: &mut E,
        op: impl Reduction<E::Item>,
    ) -> Result<()> {
        let data = data.elements_mut();
        let (nodes, element, shape) = (self.0.label, ElementType::of::<E::Item>(), data.raw_dim());
        let shape = shape.slice();
        let _span = self.parent().span("Nodes::all_reduce", data.len() * element.size);
        let (parent, call) = (self.parent(), call!("Nodes::all_reduce", nodes, op, element, shape));
        let mut data = parent.own_part(&call, FlatMut::new(data))?;
        let values = data.values();
        if self.reduces_unchecked(values, op) {
            return self.all_reduce_in_levels(&call, self.begin(&call)?, values, op);
        }
        match parent.agree_on_reduction(&call, values, op, Reduce::All)?.bytes() {
            Some(total) => values.copy_from_slice(cast_slice(total)),
            None if self.reduces_in_levels(op) => {
                self.all_reduce_in_levels(&call, None, values, op)?
            }
            None => parent.unchecked().reduce(None, values, op, Reduce::All),
        }
        Ok(())
    }

    /// The levels do not keep the order of the ranks, and cannot cut an element.
    #[inline]
    fn reduces_in_levels<T, R: Reduction<T>>(&self, _: R) -> bool {
        self.0.has_windows && R::IS_COMMUTATIVE && size_of::<T>() <= LARGEST_COMBINED_BYTES
    }

    /// Otherwise the values travel with the agreement, or the flat call is no slower.
    #[inline]
    fn goes_in_levels(&self, bytes: usize) -> bool {
        self.0.has_windows && bytes > self.parent().payload_limit()
    }

    /// Whether a reduction goes in levels with no check for overflow, so that its first data need
    /// not wait for the agreement.
    #[inline]
    fn reduces_unchecked<T, R: Reduction<T>>(&self, values: &[T], op: R) -> bool {
        R::EXACT.is_none() && self.reduces_in_levels(op) && self.goes_in_levels(size_of_val(values))
    }
}
