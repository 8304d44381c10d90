//! Each way of moving an array, once for all element and dimension types: check the arguments,
//! agree, find or make the plan, and run it.

use super::{Block, ErasedLayout};
use crate::{
    error::{Error, Result, check_count, check_range, check_shape},
    geometry::{Dims, Distribution, Plan, Replica, doubling_plans, shape_of, volume},
    runtime::{Call, Element, Team, call},
    sys::memory::RawView,
    transfer::{CompiledPlan, Endpoint},
};
use std::ops::Range;

/// From this size on, shared blocks are gathered like ordinary ones. Alone, the root would wait on
/// memory for every block, where its peers can fetch theirs.
const STAGED_GATHER_BYTES: usize = 4 << 20;

/// The whole array, or the part of it that is asked for, on a rank that should have one.
pub type Whole<'a> = Result<Option<RawView<'a>>>;

impl ErasedLayout {
    /// Gathers `region`, or everything.
    pub(super) fn gather(
        &self,
        block: Block,
        region: Option<&[Range<usize>]>,
        whole: Whole,
        root: usize,
    ) -> Result<()> {
        let (layout, element) = (self, block.element);
        let ranges = region.unwrap_or_default();
        let call = match region {
            Some(_) => {
                call!("gather_region", ranges, root, element, layout; [layout.in_call(block.number), None])
            }
            None => call!("gather", root, element, layout; [layout.in_call(block.number), None]),
        };
        let sides = self.endpoint(&block).and_then(|from| {
            let shape = region.map(|region| self.check_region(region)).transpose()?;
            let is_large = volume(&self.shape).saturating_mul(element.size) >= STAGED_GATHER_BYTES;
            let from = Endpoint { window: from.window.filter(|_| !is_large), ..from };
            Ok((from, self.on_root(whole?, shape.as_ref().unwrap_or(&self.shape), root, &block)?))
        });
        self.transfer(self.mesh.team(), &call, sides, |from, to| {
            let want = Distribution::on_one(root, &self.shape).clipped(ranges);
            vec![self.program(&self.distribution, &want, Replica::First, from, to)]
        })
    }

    pub(super) fn scatter(
        &self,
        whole: Option<RawView>,
        block: Result<Block>,
        element: Element,
        root: usize,
    ) -> Result<()> {
        let layout = self;
        let call = call!("scatter", root, element, layout; [None, block.as_ref().ok().and_then(|block| layout.in_call(block.number))]);
        let sides = block.and_then(|block| {
            Ok((self.on_root(whole, &self.shape, root, &block)?, self.endpoint(&block)?))
        });
        self.transfer(self.mesh.team(), &call, sides, |from, to| {
            vec![self.program(
                &Distribution::on_one(root, &self.shape),
                &self.distribution,
                Replica::First,
                from,
                to,
            )]
        })
    }

    pub(super) fn all_gather(&self, block: Block, whole: Result<RawView>) -> Result<()> {
        let (layout, element, team) = (self, block.element, self.mesh.member_team()?);
        let call = call!("all_gather", element, layout; [layout.in_call(block.number), None]);
        let sides = whole.and_then(|whole| {
            check_shape("the array to gather into", &self.shape, whole.shape())?;
            Ok((self.endpoint(&block)?, Endpoint::plain(whole)))
        });
        self.transfer(Some(team), &call, sides, |from, to| {
            if team.is_in_mailbox() || self.mesh.size() <= 3 {
                let everywhere = Distribution::replicated((*self.mesh).clone(), &self.shape);
                return vec![self.program(
                    &self.distribution,
                    &everywhere,
                    Replica::First,
                    from,
                    to,
                )];
            }
            let start: Dims = self.region.iter().map(|range| range.start).collect();
            let own_block = self.program(
                &self.distribution,
                &self.distribution,
                Replica::First,
                from,
                &Endpoint { origin: &start, ..*to },
            );
            let doubling = doubling_plans(&self.distribution, self.mesh.process_id());
            [own_block]
                .into_iter()
                .chain(
                    doubling.iter().map(|plan| CompiledPlan::new(plan, self.mesh.parent(), to, to)),
                )
                .collect()
        })
    }

    pub(super) fn redistribute(
        &self,
        block: Block,
        to: &Self,
        new_block: Result<Block>,
    ) -> Result<()> {
        let (from, element) = (self, block.element);
        let arrays = [
            from.in_call(block.number),
            new_block.as_ref().ok().and_then(|block| to.in_call(block.number)),
        ];
        let call = call!("redistribute", element, from, to; arrays);
        let sides = self
            .check_target(to)
            .and_then(|()| Ok((self.endpoint(&block)?, to.endpoint(&new_block?)?)));
        self.transfer(self.team_with(to).as_ref(), &call, sides, |source, target| {
            vec![self.program(&self.distribution, &to.distribution, Replica::Own, source, target)]
        })
    }

    pub(super) fn exchange_halo(
        &self,
        block: Block,
        meanwhile: Option<&mut dyn FnMut()>,
    ) -> Result<()> {
        let (layout, element) = (self, block.element);
        let name = if meanwhile.is_some() { "exchange_halo_while" } else { "exchange_halo" };
        let call = call!(name, element, layout; [layout.in_call(block.number), None]);
        let side = self.check(element).and_then(|()| {
            check_shape("the block with its ghosts", &self.padded_shape, block.view.shape())
        });
        let side = side.map(|()| Endpoint {
            view: block.view,
            origin: &self.widths,
            window: block.window,
        });
        let Some(team) = self.mesh.team() else {
            return side.map(|_| meanwhile.into_iter().for_each(|work| work()));
        };
        let side = team.agree_once(&call, side)?;
        let program = self.programs.get(&call, &side, &side, || {
            let plan = Plan::halo(&self.distribution, &self.halo, self.mesh.process_id());
            vec![CompiledPlan::new(&plan, self.mesh.parent(), &side, &side)]
        });
        program[0].run_with_partners(team, &call, &side, meanwhile);
        Ok(())
    }

    /// Runs the programs that `make` gives, or gave before. All but the first work within the
    /// destination. A rank without a team has no part in the call.
    #[inline]
    fn transfer(
        &self,
        team: Option<&Team>,
        call: &Call,
        sides: Result<(Endpoint, Endpoint)>,
        make: impl FnOnce(&Endpoint, &Endpoint) -> Vec<CompiledPlan>,
    ) -> Result<()> {
        let Some(team) = team else { return sides.map(drop) };
        let (from, to) = sides.map_err(|error| team.refuse(call, error))?;
        let vote = team.propose(call)?;
        let steps = self.programs.get(call, &from, &to, || make(&from, &to));
        steps[0].run(call, Some(vote), &from, &to)?;
        steps[1..].iter().try_for_each(|step| step.run(call, None, &to, &to))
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
        self.program(have, want, Replica::First, from, to).run(call, None, from, to)
    }

    fn program(
        &self,
        have: &Distribution,
        want: &Distribution,
        replica: Replica,
        from: &Endpoint,
        to: &Endpoint,
    ) -> CompiledPlan {
        CompiledPlan::new(
            &Plan::between(have, want, replica, self.mesh.process_id()),
            self.mesh.parent(),
            from,
            to,
        )
    }

    #[inline]
    fn on_root<'a>(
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

    #[inline]
    pub(super) fn check_target(&self, to: &Self) -> Result<()> {
        if self.mesh.parent_digest() != to.mesh.parent_digest() {
            let cure = "build both meshes on one communicator, with from_ranks or by slicing";
            return Err(Error::Invalid {
                what: "the new layout's",
                value: format!("{:?}", to.mesh),
                cure,
            });
        }
        check_shape("the new layout", &self.shape, &to.shape)
    }

    /// Where a redistribution to `to` is agreed, or refused.
    #[inline]
    pub(super) fn team_with(&self, to: &Self) -> Option<Team> {
        let same_ids = self.mesh.parent_digest() == to.mesh.parent_digest();
        self.mesh.team_with(if same_ids { &to.mesh } else { &self.mesh })
    }
}
