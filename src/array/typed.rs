//! The steps of an operation that need the element type: making its result, and calling the
//! user's closure. A layout's calls and an array's share them.

use super::{Block, Layout, layout::dimension};
use crate::{
    error::{Error, Result},
    geometry::{Distribution, Region, Slabs, shape_of, volume},
    runtime::call,
    sys::{
        memory::{RawView, zeroed_vec},
        mpi::Window,
    },
    transfer::Endpoint,
};
use bytemuck::Pod;
use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};
use std::{borrow::Borrow, ops::Range};

impl<D: Dimension> Layout<D> {
    pub(super) fn overlap<T: Pod, R>(
        &self,
        mut padded: ArrayViewMut<'_, T, D>,
        window: Option<&Window>,
        number: u64,
        work: impl FnOnce(ArrayView<'_, T, D>) -> R,
    ) -> Result<R> {
        let (ghosts, local) = RawView::writing_ghosts(&mut padded, &self.0.widths);
        let (mut work, mut result) = (Some((work, local)), None);
        let block = Block { window, number, ..Block::of::<T>(ghosts) };
        self.0.exchange_halo(
            block,
            Some(&mut || result = work.take().map(|(work, local)| work(local))),
        )?;
        Ok(result.expect("a finished exchange has run the closure"))
    }

    pub(super) fn gather_new<T: Pod>(
        &self,
        block: Block,
        region: Option<&[Range<usize>]>,
        root: usize,
    ) -> Result<Option<Array<T, D>>> {
        let shape = region.map_or(Ok(self.0.shape.clone()), |region| self.0.check_region(region));
        let whole = shape.and_then(|shape| {
            (root == self.mesh().process_id()).then(|| zeros(&shape)).transpose()
        });
        fill_new(whole, |whole| {
            self.0.gather(
                block,
                region,
                whole.map(|whole| whole.as_deref_mut().map(RawView::writing)),
                root,
            )
        })
    }

    pub(super) fn all_gather_new<T: Pod>(&self, block: Block) -> Result<Array<T, D>> {
        self.mesh().member_team()?;
        fill_new(zeros(self.shape()), |whole| {
            self.0.all_gather(block, whole.map(|whole| RawView::writing(whole)))
        })
    }

    pub(super) fn visit_slabs<T: Pod>(
        &self,
        block: Block,
        most_bytes: usize,
        root: usize,
        mut visit: impl FnMut(&[Range<usize>], ArrayView<'_, T, D>) -> anyhow::Result<()>,
    ) -> Result<()> {
        let (layout, element, is_root) =
            (&*self.0, block.element, root == self.mesh().process_id());
        let call = call!("gather_slabs", most_bytes, root, element, layout; [layout.in_call(block.number), None]);
        let slabs = Slabs::new(self.shape(), most_bytes / element.size.max(1));
        let ready = layout.endpoint(&block).and_then(|from| {
            layout.check_root(root)?;
            Ok((from, zeroed_vec::<T>(if is_root { volume(slabs.largest()) } else { 0 })?))
        });
        let Some(team) = self.mesh().team() else { return ready.map(drop) };
        let (from, mut buffer) = team.agree(&call, ready)?;
        for region in slabs.iter() {
            let shape = dimension::<D>(&shape_of(&region));
            let mut slab = ArrayViewMut::from_shape(shape, &mut buffer).ok().filter(|_| is_root);
            let to = slab.as_deref_mut().map_or(RawView::nothing(element.size), RawView::writing);
            let want = Distribution::on_one(root, self.shape()).clipped(&region);
            layout.move_once(&call, &layout.distribution, &want, &from, &Endpoint::plain(to))?;
            let visited = slab.map_or(Ok(()), |slab| visit(&region, slab.view()));
            team.agree(&call, visited.map_err(Error::Closure))?;
        }
        Ok(())
    }
}

pub(super) fn region(ranges: impl IntoIterator<Item: Borrow<Range<usize>>>) -> Region {
    ranges.into_iter().map(|range| range.borrow().clone()).collect()
}

pub(super) fn zeros<T: Pod, D: Dimension>(shape: &[usize]) -> Result<Array<T, D>> {
    Ok(Array::from_shape_vec(dimension::<D>(shape), zeroed_vec(volume(shape))?)
        .expect("a layout's shapes are within ndarray's limit"))
}

/// Hands `fill` the new array, or the failure to make it, which it must report to all ranks.
pub(super) fn fill_new<A>(
    array: Result<A>,
    fill: impl FnOnce(Result<&mut A>) -> Result<()>,
) -> Result<A> {
    match array {
        Ok(mut array) => fill(Ok(&mut array)).map(|()| array),
        Err(error) => Err(fill(Err(error)).expect_err("a failure is reported")),
    }
}
