//! PlanCache kept for the next call like theirs.

use super::{CompiledPlan, Endpoint};
use crate::runtime::Call;
use std::{cell::RefCell, collections::VecDeque, rc::Rc};

/// The programs of a layout's latest distinct calls, by the call's digest. Planning is local, so
/// ranks need not keep the same ones.
#[derive(Default)]
pub struct PlanCache(RefCell<VecDeque<(u64, Rc<[CompiledPlan]>)>>);

impl PlanCache {
    const KEPT: usize = 256;

    #[inline]
    pub fn get(
        &self,
        call: &Call,
        from: &Endpoint,
        to: &Endpoint,
        make: impl FnOnce() -> Vec<CompiledPlan>,
    ) -> Rc<[CompiledPlan]> {
        let mut kept = self.0.borrow_mut();
        if let Some((_, steps)) =
            kept.iter().find(|(digest, steps)| *digest == call.digest && steps[0].fits(from, to))
        {
            return steps.clone();
        }
        kept.truncate(Self::KEPT - 1);
        kept.push_front((call.digest, make().into()));
        kept[0].1.clone()
    }
}
