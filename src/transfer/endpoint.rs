//! An array at one end of a transfer.

use crate::sys::{memory::RawView, mpi::Window};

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
}

/// The source and the destination of one array in a transfer. They may be the same.
pub type Endpoints<'a> = [Endpoint<'a>; 2];

/// One value for each array of a transfer, of which the usual few need no allocation.
pub type PerArray<T> = smallvec::SmallVec<T, 8>;
