//! Finding out, before any buffer is written, whether a reduction of integers overflows.
//!
//! The reduction itself wraps around, which gives the true result whenever that fits. Three steps
//! decide whether it does, and each is only taken if the one before leaves a doubt:
//!
//! 1. Each rank bounds the magnitudes of its values. If they could stand on all
//!    ranks and still fit, it has no doubt. The ranks pool their doubts as they agree.
//! 2. The ranks reduce a bound for each run of values, which clears each run whose combined bound fits.
//! 3. They reduce the remaining runs in 128 bits, a batch at a time, and look at the results.

use super::{
    Comm, Payload, Reduction,
    integers::{Arithmetic, farthest},
};
use crate::{
    error::{Error, Result},
    runtime::{Call, Team},
    sys::mpi::{Operator, Reduce},
};
use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use std::any::type_name;

/// Shorter runs would slow the second step, and more of them would take memory.
const SHORTEST_RUN_BYTES: usize = 4096;
const MOST_RUNS: usize = 4096;

/// How many values are widened at a time.
const BATCH: usize = 1 << 14;

/// Scans this rank's part of a reduction over `ranks` ranks. If this is false on every rank, nothing
/// overflows; otherwise [`Comm::check_overflow`] tells. Free unless it is a sum or a product of integers.
#[inline]
pub fn may_overflow<T: Pod, R: Reduction<T>>(values: &[T], _: R, ranks: usize) -> bool {
    const STEP_BYTES: usize = 512 << 10;
    let Some(exact) = R::EXACT else { return false };
    // From the back: the end was written last, and MPI reads the start first, so both find the cache.
    let steps = cast_slice(values).chunks(STEP_BYTES / size_of::<R::Scalar>()).rev();
    exact.may_overflow(steps.map(exact.bound).max().unwrap_or(0), ranks as u64)
}

#[inline]
fn run_len<T>(values: &[T]) -> usize {
    values.len().div_ceil(MOST_RUNS).max(SHORTEST_RUN_BYTES / size_of::<T>())
}

impl Comm {
    /// The same `Error::Overflow` on every rank, if a result that any of them would get does not
    /// fit. Collective, for ranks that have agreed on the reduction.
    #[cold]
    pub(super) fn check_overflow<T: Pod, R: Reduction<T>>(
        &self,
        values: &[T],
        _: R,
        kind: Reduce,
    ) -> Result<()> {
        let Some(exact) = R::EXACT else { return Ok(()) };
        let values: &[R::Scalar] = cast_slice(values);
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
            worst[0] = misfits.copied().fold(worst[0], farthest);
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

/// Gives all members the same `Error::Overflow`, unless the `misfit` of each is 0. Collective.
pub fn agree_on_fit<T, R: Reduction<T>>(team: &Team, call: &Call, misfit: i128) -> Result<()> {
    let Some(exact) = R::EXACT else { return Ok(()) };
    let join = |into: &mut [i128], from: &[i128]| into[0] = farthest(into[0], from[0]);
    let worst = Payload::fold(team, call, false, &[misfit], join)?;
    (exact.narrow)(worst.bytes().map_or(0, pod_read_unaligned)).map(drop)
}

/// A wide result as a `T`, or `Error::Overflow`.
#[inline]
pub fn narrowed<T, R: Reduction<T>>(wide: R::Wide) -> Result<T> {
    R::narrow(wide).map_err(|sum| Error::Overflow { sum, element: type_name::<R::Scalar>() })
}

macro_rules! wide_operators {
    ($($name:ident: $combine:expr;)*) => {$(
        #[derive(Clone, Copy)]
        struct $name;

        impl Operator<i128> for $name {
            const STATELESS: Option<Self> = Some(Self);

            #[inline]
            fn combine(self, a: i128, b: i128) -> i128 {
                $combine(a, b)
            }
        }
    )*};
}

wide_operators! {
    WideSum: |a, b| Arithmetic::Add.apply(a, b);
    WideProduct: |a, b| Arithmetic::Multiply.apply(a, b);
    Farthest: farthest;
}
