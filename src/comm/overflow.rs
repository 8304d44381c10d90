//! Finding out, before any buffer is written, whether a reduction of integers overflows.
//!
//! The reduction itself wraps around, which gives the true result whenever that fits. Three steps
//! decide whether it does, and each is only taken if the one before leaves a doubt:
//!
//! 1. Each rank bounds the magnitudes of its values. If they could stand on all
//!    ranks and still fit, it has no doubt. The ranks pool their doubts as they agree.
//! 2. The ranks reduce a bound for each run of values, which clears each run whose combined bound fits.
//! 3. They reduce the remaining runs in 128 bits, a batch at a time, and look at the results.

use super::{Comm, Reduction, integers::Arithmetic};
use crate::{
    error::Result,
    sys::mpi::{Operator, Reduce},
};

/// Shorter runs would slow the second step, and more of them would take memory.
const SHORTEST_RUN_BYTES: usize = 4096;
const MOST_RUNS: usize = 4096;

/// How many values are widened at a time.
const BATCH: usize = 1 << 14;

/// Scans this rank's part of a reduction over `ranks` ranks. If this is false on every rank, nothing
/// overflows; otherwise [`Comm::check_overflow`] tells. Free unless it is a sum or a product of integers.
#[inline]
pub fn may_overflow<T, R: Reduction<T>>(values: &[T], _: R, ranks: usize) -> bool {
    R::EXACT.is_some_and(|exact| exact.may_overflow((exact.bound)(values), ranks as u64))
}

#[inline]
fn run_len<T>(values: &[T]) -> usize {
    values.len().div_ceil(MOST_RUNS).max(SHORTEST_RUN_BYTES / size_of::<T>())
}

impl Comm {
    /// The same `Error::Overflow` on every rank, if a result that any of them would get does not
    /// fit. Collective, for ranks that have agreed on the reduction.
    #[cold]
    pub(super) fn check_overflow<T: Copy, R: Reduction<T>>(
        &self,
        values: &[T],
        _: R,
        kind: Reduce,
    ) -> Result<()> {
        let Some(exact) = R::EXACT else { return Ok(()) };
        // A zero on a later rank does not save the products of a scan.
        let least = i128::from(exact.arithmetic == Arithmetic::Multiply);
        let bound = |run| least.max((exact.bound)(run).into());
        let mut bounds: Vec<i128> = values.chunks(run_len(values)).map(bound).collect();
        self.reduce_wide(&mut bounds, exact.arithmetic, Reduce::All);
        let mut in_doubt = (values.chunks(run_len(values)).zip(bounds))
            .filter(|&(_, bound)| bound > exact.limit.into())
            .flat_map(|(run, _)| run)
            .map(|&value| (exact.widen)(value))
            .peekable();
        if in_doubt.peek().is_none() {
            return Ok(());
        }

        let kind = if let Reduce::To(_) = kind { Reduce::All } else { kind };
        let has_results = kind != Reduce::ExclusiveScan || self.rank() > 0;
        let (mut batch, mut worst) = (Vec::new(), [0]);
        while in_doubt.peek().is_some() {
            batch.clear();
            batch.extend(in_doubt.by_ref().take(BATCH));
            self.reduce_wide(&mut batch, exact.arithmetic, kind);
            let misfits =
                batch.iter().filter(|&&wide| has_results && (exact.narrow)(wide).is_err());
            worst[0] = misfits.copied().fold(worst[0], Farthest::combine);
        }
        if kind != Reduce::All {
            self.unchecked().reduce(None, &mut worst, Farthest, Reduce::All);
        }
        (exact.narrow)(worst[0]).map(drop)
    }

    fn reduce_wide(&self, values: &mut [i128], arithmetic: Arithmetic, kind: Reduce) {
        match arithmetic {
            Arithmetic::Add => self.unchecked().reduce(None, values, WideSum, kind),
            Arithmetic::Multiply => self.unchecked().reduce(None, values, WideProduct, kind),
        }
    }
}

#[derive(Clone, Copy)]
struct WideSum;

impl Operator<i128> for WideSum {
    #[inline]
    fn combine(a: i128, b: i128) -> i128 {
        Arithmetic::Add.apply(a, b)
    }
}

#[derive(Clone, Copy)]
struct WideProduct;

impl Operator<i128> for WideProduct {
    #[inline]
    fn combine(a: i128, b: i128) -> i128 {
        Arithmetic::Multiply.apply(a, b)
    }
}

/// Keeps the value that is farthest from zero, which tells the user how wide a type is needed.
#[derive(Clone, Copy)]
pub struct Farthest;

impl Operator<i128> for Farthest {
    #[inline]
    fn combine(a: i128, b: i128) -> i128 {
        std::cmp::max_by_key(a, b, |&value| (value.unsigned_abs(), value))
    }
}
