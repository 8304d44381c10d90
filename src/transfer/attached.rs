//! The routes that travel with headers.

use super::{
    chunks::{Chunk, Cursor, Ends},
    plan::CompiledPlan,
};
use crate::{
    runtime::{Attachments, NeighborCheck, Peer},
    sys::memory::{Buffer, Memory},
};

impl CompiledPlan {
    /// Sends a neighbour our header, with any data that goes with it.
    #[inline]
    pub(super) fn send_header(&self, check: &NeighborCheck, to: &Peer, arrays: &[Ends]) {
        match self.attached_chunk(to) {
            Some(chunk) => {
                check.send(to, chunk.bytes(), |room| chunk.pack(arrays, Memory::writing(room)))
            }
            None => check.send(to, 0, |_| ()),
        }
    }

    #[inline]
    fn attached_chunk(&self, to: &Peer) -> Option<Chunk<'_>> {
        self.sends.all[self.sends.attached_for(to)?].chunks.at(Cursor::default())
    }
}

/// What an agreement carries for a run.
pub struct Attached<'r> {
    pub plan: &'r CompiledPlan,
    pub arrays: &'r [Ends<'r>],
    /// What has come, by route.
    pub kept: &'r mut Vec<(usize, Buffer)>,
}

impl Attachments for Attached<'_> {
    fn bytes_for(&self, to: &Peer) -> usize {
        self.plan.attached_chunk(to).map_or(0, |chunk| chunk.bytes())
    }

    fn pack(&self, to: &Peer, room: &mut [u8]) {
        if let Some(chunk) = self.plan.attached_chunk(to) {
            chunk.pack(self.arrays, Memory::writing(room));
        }
    }

    fn keep(&mut self, from: &Peer, data: Buffer) {
        self.kept.extend(self.plan.receives.attached_for(from).map(|route| (route, data)));
    }
}
