//! Messages straight from and into an array, with no packing of ours.

use super::{Address, Datatype, Mode, Request, Requests, byte};
use crate::sys::memory::{Memory, StridedCopy};

/// MPI's datatype engines spend more on a shorter run than our packing does.
const SHORTEST_SUBARRAY_RUN: usize = 128;

/// How MPI reaches the slabs of all copies of one pattern, between an array and packed bytes.
pub struct InPlace {
    /// Keeps the pattern, and so its id, alive.
    like: StridedCopy,
    /// For a full slab and for the last one, unless they are contiguous.
    datatypes: [Option<Datatype>; 2],
}

impl InPlace {
    /// `None` if packing is the better way, or the only one.
    pub fn new(copy: &StridedCopy, with_datatypes: bool) -> Option<Self> {
        let [is_send, is_receive] = copy.has_arrays();
        assert!(is_send != is_receive);
        let describe = |slab: usize| {
            let in_array =
                copy.axes(slab).iter().map(|a| (a.len, if is_send { a.from } else { a.to }));
            match Vec::from_iter(in_array)[..] {
                [] | [(_, 1)] => Some(None),
                ref axes @ [.., (SHORTEST_SUBARRAY_RUN.., 1)] if with_datatypes => {
                    Datatype::of(axes).map(Some)
                }
                _ => None,
            }
        };
        let last = copy.slabs() - 1;
        let full = describe(0)?;
        let short = if copy.bytes(last) < copy.bytes(0) { describe(last)? } else { None };
        Some(Self { like: copy.clone(), datatypes: [full, short] })
    }
}

impl<'a> Requests<'a> {
    /// Sends the slab that `copy` would pack, or receives the one that it would unpack.
    #[inline]
    pub fn start_in_place(
        &mut self,
        (copy, slab): (&StridedCopy, usize),
        how: &InPlace,
        array: Memory<'a>,
        address: Address,
    ) {
        assert_eq!(copy.pattern_id(), how.like.pattern_id());
        let [_, is_receive] = copy.has_arrays();
        let (count, datatype) = match &how.datatypes[usize::from(copy.bytes(slab) < copy.bytes(0))]
        {
            Some(datatype) => (1, datatype.raw()),
            None => (copy.bytes(slab), byte()),
        };
        let (mode, first) = (
            if is_receive { Mode::Receive } else { Mode::Send },
            copy.start(slab, array, is_receive),
        );
        // SAFETY: the datatype was made from this slab's own axes, and the slab lies in the array,
        // which is borrowed for as long as the queue lives.
        self.push(unsafe { Request::start(mode, first, count, datatype, address) });
    }
}
