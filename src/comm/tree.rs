//! A reduction by a closure that need not be commutative.

use super::Comm;
use crate::runtime::Call;
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use smallvec::SmallVec;

/// An `Option<A>` as bytes: 1 if there is a value, and then the value.
type Message = SmallVec<u8, 128>;

fn encode<A: Pod>(value: Option<A>) -> Message {
    let mut message: Message = smallvec::from_elem(0, 1 + size_of::<A>());
    if let Some(value) = &value {
        message[0] = 1;
        message[1..].copy_from_slice(bytes_of(value));
    }
    message
}

fn decode<A: Pod>(message: &Message) -> Option<A> {
    (message[0] == 1).then(|| pod_read_unaligned(&message[1..]))
}

impl Comm {
    /// Merges the values of the ranks that have one, in rank order, and gives every rank the same
    /// bits. Collective, for ranks that have agreed on `call`.
    pub(crate) fn merge_in_rank_order<A: Pod>(
        &self,
        call: &Call,
        own: Option<A>,
        mut merge: impl FnMut(A, A) -> A,
    ) -> Option<A> {
        let (rank, size, mut total) = (self.rank(), self.size(), own);
        // A binomial tree: before each step, `total` covers `step` ranks, from ours on.
        for step in (0..).map(|power| 1 << power).take_while(|&step| step < size) {
            if rank & step != 0 {
                self.exchange(call, [(rank - step, &encode(total)[..])], []);
                break;
            }
            if rank + step < size {
                let mut message = encode::<A>(None);
                self.exchange(call, [], [(rank + step, &mut message[..])]);
                total = total.into_iter().chain(decode(&message)).reduce(&mut merge);
            }
        }
        let mut message = encode(total);
        self.unchecked().broadcast(&mut message, 0);
        decode(&message)
    }
}
