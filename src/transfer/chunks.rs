//! The pieces for one peer, as a row of chunks of bounded size.
//!
//! Small pieces share a chunk and large ones are cut into slabs. The cuts depend on shapes alone,
//! so the sender and the receiver make the same ones.

use crate::sys::{
    memory::{Combiner, Memory, StridedCopy},
    mpi::InPlace,
};
use std::rc::Rc;

/// The source and the destination of one array.
pub type Ends<'a> = [Memory<'a>; 2];
pub const SOURCE: usize = 0;
pub const DESTINATION: usize = 1;

/// One piece of one array.
pub struct CompiledPiece {
    pub copy: StridedCopy,
    pub array: u32,
    /// Whether it shares its chunk with the one before.
    pub joins_previous: bool,
    /// How MPI reaches it, if it needs no packing.
    pub in_place: Option<Rc<InPlace>>,
}

#[derive(Default)]
pub struct Chunks(pub Box<[CompiledPiece]>);

/// A place in the row. The default is its start.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    piece: usize,
    slab: usize,
}

/// Several whole pieces, or one slab of a piece.
#[derive(Clone, Copy)]
pub struct Chunk<'p> {
    pub pieces: &'p [CompiledPiece],
    pub slab: usize,
    /// The chunk after this one.
    pub next: Cursor,
}

impl Chunks {
    /// `None` at the end.
    #[inline]
    pub fn at(&self, Cursor { piece, slab }: Cursor) -> Option<Chunk<'_>> {
        let (first, rest) = self.0[piece..].split_first()?;
        let past = piece + 1 + rest.iter().take_while(|next| next.joins_previous).count();
        let next = match slab + 1 < first.copy.slabs() {
            true => Cursor { piece, slab: slab + 1 },
            false => Cursor { piece: past, slab: 0 },
        };
        Some(Chunk { pieces: &self.0[piece..past], slab, next })
    }

    #[inline]
    pub fn is_over(&self, at: Cursor) -> bool {
        at.piece == self.0.len()
    }
}

impl Chunk<'_> {
    /// Its packed size.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.pieces[self.pieces.len() - 1].copy.packed_end(self.slab)
    }

    /// How many bytes at a time its largest piece is copied: a halo's face, and not a corner.
    #[inline]
    pub fn run_bytes(&self) -> usize {
        let copies = self.pieces.iter().map(|piece| &piece.copy);
        copies.max_by_key(|copy| copy.bytes(self.slab)).expect("a piece").run_bytes()
    }

    #[inline]
    pub fn pack(&self, arrays: &[Ends], packed: Memory) {
        self.apply(None, |array| [arrays[array][SOURCE], packed]);
    }

    #[inline]
    pub fn unpack(&self, packed: &[u8], arrays: &[Ends], combine: Option<Combiner>) {
        assert_eq!(packed.len(), self.bytes(), "both ends cut alike");
        self.apply(combine, |array| [Memory::reading(packed), arrays[array][DESTINATION]]);
    }

    /// Copies or combines each piece between the two ends that its array has.
    #[inline]
    pub fn apply<'a>(&self, combine: Option<Combiner>, ends_of: impl Fn(usize) -> Ends<'a>) {
        for CompiledPiece { copy, array, .. } in self.pieces {
            let [from, to] = ends_of(*array as usize);
            match combine {
                Some(combine) => copy.combine(self.slab, from, to, combine),
                None => copy.run(self.slab, from, to),
            }
        }
    }
}
