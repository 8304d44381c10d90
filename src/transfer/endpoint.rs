//! The arrays at the two ends of a transfer, and where a plan's pieces lie in them.

use super::stream::{Cutting, Stream};
use crate::{
    geometry::{Offsets, Piece, padded},
    sys::{
        memory::{Cells, RawView, Strides},
        mpi::Window,
        shm::Queues,
    },
};
use std::rc::Rc;

/// An array that a transfer reads or writes.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub view: RawView<'a>,
    /// Where the plan's block starts in the view. Empty if at its first cell.
    pub origin: &'a [usize],
    /// The window that holds the view, and each peer's block with the same ghosts around it.
    pub window: Option<&'a Window>,
}

impl<'a> Endpoint<'a> {
    #[inline]
    pub fn plain(view: RawView<'a>) -> Self {
        Self { view, origin: &[], window: None }
    }

    fn margin(&self, axis: usize) -> usize {
        self.origin.get(axis).copied().unwrap_or(0)
    }

    /// The frame of a peer's block in the window.
    pub(super) fn peer_frame(&self, block: &[usize]) -> Rc<Strides> {
        Strides::row_major(padded(block, self.origin), self.view.element())
    }

    fn cells(
        &self,
        frame: &Rc<Strides>,
        corner: &[isize],
        shape: &[usize],
        opposite: Option<isize>,
    ) -> Cells {
        let corner: Offsets =
            corner.iter().enumerate().map(|(axis, at)| at + self.margin(axis) as isize).collect();
        Cells::new(frame, &corner, shape, opposite)
    }
}

pub(super) struct Endpoints<'a> {
    pub from: &'a Endpoint<'a>,
    pub to: &'a Endpoint<'a>,
    pub frames: &'a [Rc<Strides>; 2],
    pub bypass_cache: bool,
    /// The most bytes in one chunk of any kind.
    pub chunk: usize,
}

impl Endpoints<'_> {
    /// For copies within the node. Several chunks keep both ends busy, and large ones cost less
    /// each, as long as they fit the second-level cache.
    pub fn cutting_on_node(&self, pieces: &[Piece]) -> Cutting {
        const CHUNKS: usize = 12;
        let bytes = pieces.iter().map(Piece::cells).sum::<usize>() * self.to.view.element();
        let chunk_bytes = (bytes / CHUNKS).clamp(32 << 10, Queues::LARGEST_OFFER).min(self.chunk);
        Cutting { chunk_bytes, alone_bytes: chunk_bytes }
    }

    pub fn copying(&self, pieces: &[Piece]) -> Stream {
        self.stream(
            pieces,
            Some(&self.frames[0]),
            Some(&self.frames[1]),
            self.cutting_on_node(pieces),
        )
    }

    pub fn packing(&self, pieces: &[Piece], cutting: Cutting) -> Stream {
        self.stream(pieces, Some(&self.frames[0]), None, cutting)
    }

    pub fn unpacking(&self, pieces: &[Piece], cutting: Cutting) -> Stream {
        self.stream(pieces, None, Some(&self.frames[1]), cutting)
    }

    /// An end without a frame is packed bytes.
    pub fn stream(
        &self,
        pieces: &[Piece],
        from: Option<&Rc<Strides>>,
        to: Option<&Rc<Strides>>,
        cutting: Cutting,
    ) -> Stream {
        let ends = pieces.iter().map(|piece| {
            let (from_opposite, to_opposite) = piece.opposite.unzip();
            (
                from.map(|frame| self.from.cells(frame, &piece.from, &piece.shape, from_opposite)),
                to.map(|frame| self.to.cells(frame, &piece.to, &piece.shape, to_opposite)),
            )
        });
        Stream::new(ends, cutting, self.bypass_cache && to.is_some())
    }
}
