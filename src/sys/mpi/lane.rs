//! A bounded queue of array messages in one direction, with room to pack them.

use super::{
    Datatype, Network, Tag, byte,
    requests::{Request, Start},
};
use crate::sys::{
    memory::{Cells, Memory},
    shm::ring::Ring,
};
use std::{cell::RefCell, marker::PhantomData, ptr::NonNull};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Send,
    Receive,
}

/// Each message in flight, with its length if it is packed.
type Flights = Ring<(Request, Option<usize>)>;

thread_local! {
    /// Lanes are kept, so that a repeated transfer allocates nothing.
    static SPARE: RefCell<Vec<(Flights, NonNull<u8>)>> = const { RefCell::new(Vec::new()) };
}

/// The array stays borrowed while messages are in flight. The value must not be forgotten.
pub struct Lane<'a> {
    network: &'a Network,
    direction: Direction,
    flights: Flights,
    memory: NonNull<u8>,
    array: Memory<'a>,
    borrow: PhantomData<&'a mut &'a ()>,
}

impl<'a> Lane<'a> {
    pub const BYTES: usize = 3 << 19;
    const MOST_IN_FLIGHT: usize = 128;

    pub fn new(network: &'a Network, direction: Direction, array: Memory<'a>) -> Self {
        let (flights, memory) = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
            (
                Ring::new(Self::BYTES, Self::MOST_IN_FLIGHT),
                NonNull::from(vec![0u8; Self::BYTES].leak()).cast(),
            )
        });
        Self { network, direction, flights, memory, array, borrow: PhantomData }
    }

    /// Starts a message straight on the array's `cells`, unless the lane is full. They are either
    /// contiguous, or `datatype` is that of cells of their shape in their frame.
    pub fn start_in_place(
        &mut self,
        peer: usize,
        tag: Tag,
        cells: &Cells,
        datatype: Option<&Datatype>,
    ) -> bool {
        let Some(place) = self.flights.place(0) else { return false };
        assert!(datatype.is_some() || cells.is_contiguous());
        let first = self.array.start_of(cells, self.direction == Direction::Receive);
        let (count, datatype) =
            datatype.map_or((cells.bytes(), byte()), |datatype| (1, datatype.raw()));
        // SAFETY: the cells lie in the array, which is borrowed for as long as the lane lives.
        let request = unsafe {
            Request::start(
                self.how(),
                first,
                count,
                datatype,
                &self.network.comm,
                self.network.rank_of(peer),
                tag.raw(),
            )
        };
        self.flights.push(place, (request, None));
        true
    }

    /// Starts a message in the lane's own memory, unless that is full. `pack` fills one to send.
    pub fn start_packed(
        &mut self,
        peer: usize,
        tag: Tag,
        bytes: usize,
        pack: impl FnOnce(Memory<'_>),
    ) -> bool {
        let Some(place) = self.flights.place(bytes) else { return false };
        // SAFETY: the ring gives this part of the memory to this message alone, until it is done.
        let request = unsafe {
            let data = self.memory.as_ptr().add(place.start);
            if self.direction == Direction::Send {
                pack(Memory::packed(data, bytes, true));
            }
            Request::start(
                self.how(),
                data,
                bytes,
                byte(),
                &self.network.comm,
                self.network.rank_of(peer),
                tag.raw(),
            )
        };
        self.flights.push(place, (request, Some(bytes)));
        true
    }

    /// Finishes the oldest message if it is done. `unpack` gets it if it is packed.
    pub fn finish_oldest(&mut self, unpack: impl FnOnce(Memory<'_>)) -> bool {
        let Some((place, (_, packed))) =
            self.flights.pop_oldest_if(|(request, _)| request.is_done())
        else {
            return false;
        };
        if let Some(bytes) = packed {
            // SAFETY: MPI is done with this part, and `&mut self` keeps it from being placed again.
            unpack(unsafe { Memory::packed(self.memory.as_ptr().add(place.start), bytes, false) });
        }
        true
    }

    pub fn is_full(&self) -> bool {
        self.flights.place(0).is_none()
    }

    fn how(&self) -> Start {
        if self.direction == Direction::Send { Start::Send } else { Start::Receive }
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        // Otherwise the unfinished requests end the job.
        if self.flights.is_empty() {
            let flights = std::mem::replace(&mut self.flights, Ring::new(0, 0));
            SPARE.with_borrow_mut(|spare| spare.push((flights, self.memory)));
        }
    }
}
