//! What the ways of moving an array share: agreeing, finding or making the plan, and running it.

use super::{Block, ErasedLayout, layout::dimension};
use crate::{
    error::{Error, Result, check_count, check_range, check_shape},
    geometry::{Dims, Distribution, Plan, Region, Replica, shape_of, volume},
    runtime::{Call, Team, profile},
    sys::memory::{RawView, zeroed_vec},
    transfer::{Check, CompiledPlan, Endpoint, Endpoints, Operation},
};
use bytemuck::Pod;
use ndarray::{Array, Dimension};
use std::{borrow::Borrow, ops::Range};

impl ErasedLayout {
    /// Runs the steps that `make` gives, or gave before. All but the first work within the
    /// destination. A rank without a team has no part in the call.
    #[inline]
    pub(super) fn transfer(
        &self,
        team: Option<&Team>,
        call: &Call,
        ends: Result<Endpoints>,
        make: impl FnOnce(Endpoints, Check) -> Vec<CompiledPlan>,
    ) -> Result<()> {
        let Some(team) = team else { return ends.map(drop) };
        let ends @ [_, to] = ends.map_err(|error| team.refuse(call, error))?;
        team.context().check_running()?;
        let steps = self.plans.get(call.digest, &[ends], || make(ends, Check::Team(team)));
        profile::add_bytes(steps.iter().map(CompiledPlan::bytes_sent).sum());
        steps[0].run(call, Some(team), &[ends], None)?;
        steps[1..].iter().try_for_each(|step| step.run(call, None, &[[to, to]], None))
    }

    /// One of many steps of a call that the ranks have agreed on. Its plan is not worth keeping.
    pub fn move_once(
        &self,
        call: &Call,
        have: &Distribution,
        want: &Distribution,
        from: &Endpoint,
        to: &Endpoint,
    ) -> Result<()> {
        let (plan, ends) = (self.plan(have, want, Replica::First), [*from, *to]);
        self.compile(plan, ends, Check::Done).run(call, None, &[ends], None)
    }

    pub(super) fn plan(&self, have: &Distribution, want: &Distribution, replica: Replica) -> Plan {
        Plan::between(have, want, replica, self.mesh.process_id())
    }

    pub(super) fn compile(&self, plan: Plan, ends: Endpoints, check: Check) -> CompiledPlan {
        CompiledPlan::new(&[plan], &[ends], self.mesh.parent(), check, Operation::Replace)
    }

    #[inline]
    pub(super) fn on_root<'a>(
        &self,
        whole: Option<RawView<'a>>,
        shape: &[usize],
        root: usize,
        block: &Block,
    ) -> Result<Endpoint<'a>> {
        self.check_root(root)?;
        if root != self.mesh.process_id() {
            return Ok(Endpoint::plain(RawView::nothing(block.element.size)));
        }
        let whole = whole.ok_or(Error::MissingOnRoot { root })?;
        check_shape("the root's array", shape, whole.shape()).map(|()| Endpoint::plain(whole))
    }

    #[inline]
    pub(super) fn check_root(&self, root: usize) -> Result<()> {
        if self.mesh.contains(root) {
            Ok(())
        } else {
            Err(Error::RootNotInMesh { root, members: self.mesh.process_ids() })
        }
    }

    /// The shape of a region that lies within the array.
    pub(super) fn check_region(&self, region: &[Range<usize>]) -> Result<Dims> {
        check_count("ranges (one for each array axis)", self.shape.len(), region.len())?;
        region
            .iter()
            .zip(&self.shape)
            .try_for_each(|(range, &len)| check_range("the range", range, len))?;
        Ok(shape_of(region))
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
