//! A reduction by a closure that need not be commutative.

use super::Comm;
use crate::runtime::Call;
use bytemuck::{Pod, bytes_of, bytes_of_mut};

impl Comm {
    /// Merges the values of the ranks that have one, in rank order, and gives every rank the same
    /// bits. Collective, for ranks that have agreed on `call`.
    pub(crate) fn merge_in_rank_order<A: Pod>(
        &self,
        call: &Call,
        own: Option<A>,
        mut merge: impl FnMut(A, A) -> A,
    ) -> Option<A> {
        let (rank, size) = (self.rank(), self.size());
        let (mut present, mut total) = ([u8::from(own.is_some())], own.unwrap_or(A::zeroed()));
        // A binomial tree: before each step, `total` covers the next `step` ranks from ours.
        for step in (0..).map(|power| 1 << power).take_while(|&step| step < size) {
            if rank & step != 0 {
                self.exchange(
                    call,
                    [(rank - step, &present[..]), (rank - step, bytes_of(&total))],
                    [],
                );
                break;
            }
            if rank + step < size {
                let (mut has, mut theirs) = ([0], A::zeroed());
                self.exchange(
                    call,
                    [],
                    [(rank + step, &mut has[..]), (rank + step, bytes_of_mut(&mut theirs))],
                );
                if has == [1] {
                    total = if present == [1] { merge(total, theirs) } else { theirs };
                    present = [1];
                }
            }
        }
        self.unchecked().broadcast(&mut present, 0);
        self.unchecked().broadcast(bytes_of_mut(&mut total), 0);
        (present == [1]).then_some(total)
    }
}
