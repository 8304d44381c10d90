//! Compiled plans, kept for the next call like theirs.

use super::{CompiledPlan, Endpoints};
use std::{cell::RefCell, collections::VecDeque, rc::Rc};

/// The newest is kept whatever its size.
const MOST_CALLS: usize = 256;
const MOST_BYTES: usize = 32 << 20;

/// The plans of one call, to be run in order.
pub type Steps = Rc<[CompiledPlan]>;

/// The plans of the latest distinct calls, by a digest of each. Planning is local, so ranks need
/// not keep the same ones.
#[derive(Default)]
pub struct PlanCache(RefCell<VecDeque<(u64, Steps)>>);

impl PlanCache {
    /// The steps of a call, of which the first is for `arrays`.
    #[inline]
    pub fn get(
        &self,
        key: u64,
        arrays: &[Endpoints],
        make: impl FnOnce() -> Vec<CompiledPlan>,
    ) -> Steps {
        let mut kept = self.0.borrow_mut();
        let found = kept.iter().find(|(known, steps)| *known == key && steps[0].fits(arrays));
        if let Some((_, steps)) = found {
            return steps.clone();
        }
        kept.push_front((key, make().into()));
        let mut bytes = 0;
        let fitting = kept.iter().take(MOST_CALLS).take_while(|(_, steps)| {
            bytes += steps.iter().map(|step| step.bytes).sum::<usize>();
            bytes <= MOST_BYTES
        });
        let count = fitting.count().max(1);
        kept.truncate(count);
        kept[0].1.clone()
    }
}
