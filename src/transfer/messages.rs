//! The part of a transfer that goes by MPI messages.
//!
//! Each end decides for itself whether a chunk is contiguous, a subarray datatype, or packed:
//! the bytes on the network are the same.

use super::{
    Endpoints,
    stream::{Batch, Cursor, Cutting, Stream},
};
use crate::{
    geometry::{Route, Slabs},
    runtime::{Context, Peer},
    sys::{
        memory::{Cells, Memory},
        mpi::{Datatype, Direction, Lane, environment},
    },
};

const CUTTING: Cutting = Cutting { chunk_bytes: Lane::BYTES / 3, alone_bytes: 2 << 10 };
/// MPI's datatype engines spend more on a shorter run than our packing does.
const SHORTEST_SUBARRAY_RUN: usize = 128;

#[allow(clippy::large_enum_variant, reason = "there is one for each batch, made once")]
enum Way {
    Packed,
    /// With the datatypes of a full slab and of a short one, unless they are contiguous.
    InPlace {
        cells: Cells,
        slabs: Slabs,
        datatypes: [Option<Datatype>; 2],
    },
}

impl Way {
    fn choose(batch: &Batch, chunk_bytes: usize, with_datatypes: bool) -> Option<Self> {
        let cells = batch.only.clone()?;
        let slabs = Slabs::new(cells.shape(), chunk_bytes);
        let [full, short] = [0, slabs.count() - 1].map(|slab| cells.part(&slabs.get(slab)));
        let datatypes = match full.is_contiguous() {
            true => [None, None],
            false if !with_datatypes || full.run() < SHORTEST_SUBARRAY_RUN => return None,
            false => [
                Some(Datatype::of(&full)?),
                (short.bytes() < full.bytes()).then(|| Datatype::of(&short)).flatten(),
            ],
        };
        Some(Self::InPlace { cells, slabs, datatypes })
    }
}

struct Connection {
    peer: usize,
    stream: Stream,
    /// One for each batch.
    ways: Vec<Way>,
}

pub struct Messages {
    sends: Vec<Connection>,
    receives: Vec<Connection>,
}

impl Messages {
    pub(super) fn new(
        sides: &Endpoints,
        sends: &[(Peer, &Route)],
        receives: &[(Peer, &Route)],
    ) -> Self {
        let cutting = Cutting { chunk_bytes: CUTTING.chunk_bytes.min(sides.chunk), ..CUTTING };
        // In an exchange both ways, only Open MPI's datatypes measure faster than packing.
        let with_datatypes = sends.is_empty() || receives.is_empty() || environment::is_open_mpi();
        let connect = |link: &Peer, stream: Stream| {
            let ways = stream.batches.iter().map(|batch| {
                Way::choose(batch, cutting.chunk_bytes, with_datatypes).unwrap_or(Way::Packed)
            });
            Connection { peer: link.world_rank, ways: ways.collect(), stream }
        };
        Self {
            sends: sends
                .iter()
                .map(|(link, route)| connect(link, sides.packing(&route.pieces, cutting)))
                .collect(),
            receives: receives
                .iter()
                .map(|(link, route)| connect(link, sides.unpacking(&route.pieces, cutting)))
                .collect(),
        }
    }

    /// Posts as many messages as the lanes hold. `None` if there are none to post.
    #[inline]
    pub fn start<'a>(
        &'a self,
        context: &'a Context,
        [from, to]: [Memory<'a>; 2],
    ) -> Option<Flight<'a>> {
        if self.sends.is_empty() && self.receives.is_empty() {
            return None;
        }
        let mut receives = Traffic::new(context, &self.receives, Direction::Receive, to);
        let mut sends = Traffic::new(context, &self.sends, Direction::Send, from);
        receives.post();
        sends.post();
        Some(Flight { sends, receives })
    }
}

pub struct Flight<'a> {
    sends: Traffic<'a>,
    receives: Traffic<'a>,
}

impl Flight<'_> {
    /// Does what can be done without waiting, and tells whether that was anything.
    pub fn step(&mut self) -> bool {
        (self.receives.finish_one() | self.receives.post())
            | (self.sends.finish_one() | self.sends.post())
    }

    pub fn is_done(&self) -> bool {
        self.sends.is_done() && self.receives.is_done()
    }
}

/// A connection, and a chunk of it.
type Position = (usize, Cursor);

/// The messages of one direction. They are posted and finished in the same order.
struct Traffic<'a> {
    context: &'a Context,
    connections: &'a [Connection],
    direction: Direction,
    array: Memory<'a>,
    lane: Lane<'a>,
    to_post: Position,
    to_finish: Position,
}

impl<'a> Traffic<'a> {
    fn new(
        context: &'a Context,
        connections: &'a [Connection],
        direction: Direction,
        array: Memory<'a>,
    ) -> Self {
        let lane = Lane::new(&context.network, direction, array);
        Self {
            context,
            connections,
            direction,
            array,
            lane,
            to_post: Default::default(),
            to_finish: Default::default(),
        }
    }

    fn post(&mut self) -> bool {
        let mut has_posted = false;
        while let Some(Connection { peer, stream, ways }) = self.connections.get(self.to_post.0) {
            let (at, tag) = (self.to_post.1, self.context.array_tag(*peer));
            let is_posted = match &ways[at.batch] {
                _ if self.lane.is_full() => false,
                Way::Packed => self.lane.start_packed(*peer, tag, stream.bytes(at), |chunk| {
                    stream.copy(at, self.array, chunk)
                }),
                Way::InPlace { cells, slabs, datatypes } if slabs.count() == 1 => {
                    self.lane.start_in_place(*peer, tag, cells, datatypes[0].as_ref())
                }
                Way::InPlace { cells, slabs, datatypes } => {
                    let is_short = stream.bytes(at) < stream.bytes(Cursor { slab: 0, ..at });
                    self.lane.start_in_place(
                        *peer,
                        tag,
                        &cells.part(&slabs.get(at.slab)),
                        datatypes[usize::from(is_short)].as_ref(),
                    )
                }
            };
            if !is_posted {
                break;
            }
            (self.to_post, has_posted) = (self.after(self.to_post), true);
        }
        has_posted
    }

    fn finish_one(&mut self) -> bool {
        let (connection, at) = self.to_finish;
        let is_finished = self.lane.finish_oldest(|chunk| {
            if self.direction == Direction::Receive {
                self.connections[connection].stream.copy(at, chunk, self.array);
            }
        });
        if is_finished {
            self.to_finish = self.after(self.to_finish);
        }
        is_finished
    }

    fn after(&self, (connection, at): Position) -> Position {
        let stream = &self.connections[connection].stream;
        stream.next(at).map_or((connection + 1, Cursor::default()), |next| (connection, next))
    }

    fn is_done(&self) -> bool {
        self.to_finish.0 == self.connections.len()
    }
}
