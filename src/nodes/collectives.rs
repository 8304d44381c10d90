//! Collectives in two levels: within each node, and between one rank of each.

use super::Nodes;
use crate::{
    comm::{FlatMut, Reduction, flat, on_root},
    elements::{Elements, ElementsMut},
    error::Result,
    runtime::{Call, Element, call},
    sys::{memory::zeroed_vec, mpi::Reduce},
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ndarray::Dimension;
use std::{ops::Range, slice};

impl Nodes {
    /// [`Comm::broadcast`](crate::Comm::broadcast) in two levels. Collective over the parent.
    pub fn broadcast<E: ElementsMut + ?Sized>(&self, data: &mut E, root: usize) -> Result<()> {
        let data = data.elements_mut();
        let (nodes, element, shape) = (self.0.label, Element::of::<E::Item>(), data.raw_dim());
        let shape = shape.slice();
        let data = self.parent().check_root(root).and_then(|()| FlatMut::new(data));
        let call = call!("Nodes::broadcast", nodes, root, element, shape);
        let mut data = self.parent().agree(&call, data)?;
        let (root_node, _) = self.0.places[root];
        // The root's node spreads the data last, like the others, so that all do it at once.
        self.hand_over(&call, data.bytes(), root, self.ranks()[root_node][0]);
        if self.is_leader() {
            self.peers().unchecked().broadcast(data.bytes(), root_node);
        }
        self.local().unchecked().broadcast(data.bytes(), 0);
        Ok(())
    }

    /// [`Comm::gather`](crate::Comm::gather) in two levels. Collective over the parent.
    pub fn gather<T: Pod>(&self, value: T, root: usize) -> Result<Option<Vec<T>>> {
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
        let (nodes, element, shape) = (self.0.label, Element::of::<E::Item>(), mine.shape());
        let call = call!("Nodes::gather", nodes, root, element, shape);
        let share = mine.len().saturating_mul(element.size);
        let buffers = on_root(parent, root, all, mine.len().saturating_mul(parent.size()))
            .and_then(|all| Ok((flat(&mine)?, all, self.relay(root, share)?)));
        let (mine, all, mut relay) = parent.agree(&call, buffers)?;
        let (all, local) = (cast_slice_mut::<_, u8>(all), self.local().unchecked());

        if parent.rank() != root {
            local.gather(cast_slice(&mine), &mut relay, Some(self.local_collector(root)));
            parent.exchange(&call, [(root, &relay[..])], []);
            return Ok(());
        }
        let mut by_node = if relay.is_empty() { &mut *all } else { &mut relay[..] };
        let mut parts: Vec<_> = self
            .node_parts(share)
            .filter_map(|(leader, part)| Some((leader, by_node.split_off_mut(..part.len())?)))
            .collect();
        local.gather(cast_slice(&mine), parts.remove(self.index()).1, Some(local.rank));
        parent.exchange(&call, [], parts);
        for (rank, data) in self.ranks().iter().flatten().zip(relay.chunks(share.max(1))) {
            all[rank * share..][..share].copy_from_slice(data);
        }
        Ok(())
    }

    /// [`Comm::scatter`](crate::Comm::scatter) in two levels. Collective over the parent.
    pub fn scatter<T: Pod>(&self, all: Option<&[T]>, root: usize) -> Result<T> {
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
        let (nodes, element, length) = (self.0.label, Element::of::<E::Item>(), mine.len());
        let call = call!("Nodes::scatter", nodes, root, element, length);
        let share = length * element.size;
        let buffers = on_root(parent, root, all, length.saturating_mul(parent.size()))
            .and_then(|all| Ok((all, FlatMut::new(mine)?, self.relay(root, share)?)));
        let (all, mut mine, mut relay) = parent.agree(&call, buffers)?;
        let (all, local) = (cast_slice::<_, u8>(all), self.local().unchecked());

        if parent.rank() != root {
            parent.exchange(&call, [], [(root, &mut relay[..])]);
            local.scatter(&relay, mine.bytes(), self.local_collector(root));
            return Ok(());
        }
        for (rank, data) in self.ranks().iter().flatten().zip(relay.chunks_mut(share.max(1))) {
            data.copy_from_slice(&all[rank * share..][..share]);
        }
        let by_node = if relay.is_empty() { all } else { &relay };
        let mut parts: Vec<_> =
            self.node_parts(share).map(|(leader, part)| (leader, &by_node[part])).collect();
        let (_, ours) = parts.remove(self.index());
        parent.exchange(&call, parts, []);
        local.scatter(ours, mine.bytes(), local.rank);
        Ok(())
    }

    /// [`Comm::reduce`](crate::Comm::reduce) in two levels. Collective over the parent.
    pub fn reduce<T: Pod>(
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
        let (nodes, element, shape) = (self.0.label, Element::of::<E::Item>(), mine.shape());
        let call = call!("Nodes::reduce", nodes, op, root, element, shape);
        let buffers = on_root(parent, root, result, mine.len()).and_then(|result| {
            let holds_total =
                self.ranks()[self.0.places[root].0][0] == parent.rank() && parent.rank() != root;
            Ok((
                flat(&mine)?,
                result,
                self.on_leader(mine.len())?,
                zeroed_vec(mine.len() * usize::from(holds_total))?,
            ))
        });
        let (mine, result, mut of_node, mut total) = parent.agree(&call, buffers)?;
        let (root_node, _) = self.0.places[root];
        let total = if parent.rank() == root { result } else { &mut total[..] };
        self.local().unchecked().reduce(Some(&mine), &mut of_node, op, Reduce::To(0));
        if self.is_leader() {
            self.peers().unchecked().reduce(Some(&of_node), total, op, Reduce::To(root_node));
        }
        self.hand_over(&call, cast_slice_mut(total), self.ranks()[root_node][0], root);
        Ok(())
    }

    /// [`Comm::all_reduce`](crate::Comm::all_reduce) in two levels. Collective over the parent.
    pub fn all_reduce<T: Pod>(&self, mut value: T, op: impl Reduction<T>) -> Result<T> {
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
        let (nodes, element, shape) = (self.0.label, Element::of::<E::Item>(), data.raw_dim());
        let shape = shape.slice();
        let buffers =
            self.on_leader(data.len()).and_then(|of_node| Ok((FlatMut::new(data)?, of_node)));
        let (mut data, mut of_node) =
            self.parent().agree(&call!("Nodes::all_reduce", nodes, op, element, shape), buffers)?;
        self.local().unchecked().reduce(Some(data.values()), &mut of_node, op, Reduce::To(0));
        if self.is_leader() {
            self.peers().unchecked().reduce(Some(&of_node), data.values(), op, Reduce::All);
        }
        self.local().unchecked().broadcast(data.bytes(), 0);
        Ok(())
    }

    fn on_leader<T: Pod>(&self, len: usize) -> Result<Vec<T>> {
        zeroed_vec(if self.is_leader() { len } else { 0 })
    }

    /// Copies `data` from one rank of a node to another.
    fn hand_over(&self, call: &Call, data: &mut [u8], from: usize, to: usize) {
        match self.parent().rank() {
            _ if from == to => {}
            me if me == from => self.parent().exchange(call, [(to, &*data)], []),
            me if me == to => self.parent().exchange(call, [], [(from, data)]),
            _ => {}
        }
    }

    /// The local rank that holds this node's shares: the root on its node, elsewhere the leader.
    fn local_collector(&self, root: usize) -> usize {
        let (root_node, root_local) = self.0.places[root];
        if root_node == self.index() { root_local } else { 0 }
    }

    /// Room for shares in node order. The root needs it only if that is not rank order.
    fn relay(&self, root: usize, share: usize) -> Result<Vec<u8>> {
        let shares = match self.parent().rank() == root {
            true if self.0.places.is_sorted() => 0,
            true => self.parent().size(),
            false if self.local().rank() == self.local_collector(root) => self.local().size(),
            false => 0,
        };
        zeroed_vec(share.saturating_mul(shares))
    }

    /// Each node's leader, and its bytes among all shares in node order.
    fn node_parts(&self, share: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.ranks().iter().scan(0, move |end, ranks| {
            let start = std::mem::replace(end, *end + ranks.len() * share);
            Some((ranks[0], start..*end))
        })
    }
}
