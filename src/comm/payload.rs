//! The few values that travel with an agreement, so that a small collective needs no other message.

use super::Comm;
use crate::{
    error::Result,
    runtime::{Call, Merge, Outcome, Team},
};
use bytemuck::{Pod, cast_slice, cast_slice_mut};

/// All ranks' flags and values, after an agreement.
pub struct Payload(Outcome);

impl Payload {
    /// Whether values of this type can be used where they lie in a payload.
    pub const fn is_aligned_for<T>() -> bool {
        align_of::<T>() <= 16
    }

    /// Agrees on `call`, and combines the values of the ranks that have any, place by place.
    #[inline]
    pub fn fold<T: Pod>(
        team: &Team,
        call: &Call,
        flag: bool,
        values: &[T],
        combine_into: impl Fn(&mut [T], &[T]),
    ) -> Result<Self> {
        let fold =
            |into: &mut [u8], from: &[u8]| combine_into(cast_slice_mut(into), cast_slice(from));
        team.agree_carrying(call, flag.into(), cast_slice(values), Merge::Fold(&fold)).map(Self)
    }

    /// Agrees on `call`, and joins the ranks' bytes in the order of their world ranks.
    #[inline]
    pub fn concatenate(team: &Team, call: &Call, flags: u16, bytes: &[u8]) -> Result<Self> {
        team.agree_carrying(call, flags, bytes, Merge::Concatenate).map(Self)
    }

    /// The bitwise or of all ranks' flags.
    #[inline]
    pub fn flags(&self) -> u16 {
        self.0.flags
    }

    /// The values, aligned for any number, or `None` if no rank sent any.
    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        let bytes = self.0.value();
        (!bytes.is_empty()).then_some(bytes)
    }
}

impl Comm {
    /// The most bytes in a payload; the same on every rank.
    #[inline]
    pub(crate) fn payload_limit(&self) -> usize {
        self.team().value_limit()
    }

    /// `own` if the whole payload of `total` bytes fits, and otherwise nothing.
    #[inline]
    pub(super) fn if_few<'a, T>(&self, own: &'a [T], total: usize) -> &'a [T] {
        if total <= self.payload_limit() { own } else { &[] }
    }

    /// What `rank` sent, if every rank concatenated `len` values.
    #[inline]
    pub(super) fn share_of<'a, T>(&self, rank: usize, all: &'a [T], len: usize) -> &'a [T] {
        let world_rank = self.group().world_ranks()[rank];
        let position = self.team().members().partition_point(|&member| member < world_rank);
        &all[position * len..][..len]
    }

    /// Passes on a rank's checked arguments, after which it must agree on `call`. If they are bad,
    /// it takes its part in that agreement here, and the call fails on all ranks.
    #[inline]
    pub(crate) fn own_part<T>(&self, call: &Call, checked: Result<T>) -> Result<T> {
        checked.map_err(|error| self.team().refuse(call, error))
    }

    /// Agrees on `call`, and tells whether any rank has set `flag`.
    #[inline]
    pub(super) fn agree_on_flag(&self, call: &Call, flag: bool) -> Result<bool> {
        Ok(Payload::concatenate(self.team(), call, flag.into(), &[])?.flags() != 0)
    }
}

/// The first `len` values in `bytes`, which need not be aligned.
#[inline]
pub fn vec_from<T: Pod>(bytes: &[u8], len: usize) -> Vec<T> {
    match size_of::<T>() {
        0 => vec![T::zeroed(); len],
        size => bytes[..len * size].chunks_exact(size).map(bytemuck::pod_read_unaligned).collect(),
    }
}
