//! The part of a transfer between ranks that share memory.
//!
//! Ordinary arrays go through the sender's outbox, a chunk at a time. An array in a shared window
//! is lent to the peer instead, which copies once.

use super::{
    Endpoint, Endpoints,
    stream::{Cursor, Stream},
};
use crate::{
    geometry::{Piece, Route, padded},
    runtime::{Context, Peer},
    sys::{
        memory::{Memory, Strides},
        mpi::Window,
        shm::Queues,
    },
};
use std::{cell::Cell, rc::Rc};

/// Shorter runs are packed in the mailbox's workspace, unless the chunk is under half this size.
const SHORT_BYTES: usize = 4096;

/// An end of a transfer, and its place in pairs.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Source,
    Destination,
}
use End::{Destination, Source};

/// Something that we put in a peer's inbox.
enum Outgoing {
    Pack(Stream),
    Lend(End),
}

/// What we do with something in ours.
enum Incoming {
    Unpack(Stream),
    /// Reads the peer's source or writes its destination.
    Visit(End, Rc<Strides>, Stream),
}

trait Task {
    /// Its chunks, unless it is a single step.
    fn stream(&self) -> Option<&Stream>;
}

impl Task for Outgoing {
    fn stream(&self) -> Option<&Stream> {
        if let Self::Pack(stream) = self { Some(stream) } else { None }
    }
}

impl Task for Incoming {
    fn stream(&self) -> Option<&Stream> {
        let (Self::Unpack(stream) | Self::Visit(.., stream)) = self;
        Some(stream)
    }
}

/// Tasks for one peer, to be done in order, and how far the running transfer is.
struct Queue<T> {
    link: Peer,
    mail: usize,
    tasks: Vec<T>,
    at: Cell<(usize, Cursor)>,
}

impl<T: Task> Queue<T> {
    fn add(queues: &mut Vec<Self>, link: Peer, task: T) {
        match queues.iter_mut().find(|queue| queue.link.world_rank == link.world_rank) {
            Some(queue) => queue.tasks.push(task),
            None => queues.extend(link.mail.map(|mail| Self {
                link,
                mail,
                tasks: vec![task],
                at: Cell::default(),
            })),
        }
    }

    /// Moves on by one chunk if `attempt` finds the peer ready for it.
    #[inline]
    fn step(&self, attempt: impl FnOnce(&T, Cursor) -> bool) -> bool {
        let (index, at) = self.at.get();
        let Some(task) = self.tasks.get(index).filter(|task| attempt(task, at)) else {
            return false;
        };
        let next = task.stream().and_then(|stream| stream.next(at));
        self.at.set(next.map_or((index + 1, Cursor::default()), |next| (index, next)));
        true
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.at.get().0 == self.tasks.len()
    }
}

#[derive(Default)]
pub struct OnNode {
    outgoing: Vec<Queue<Outgoing>>,
    incoming: Vec<Queue<Incoming>>,
    /// The peers that we lend to.
    borrowers: Vec<usize>,
}

impl OnNode {
    pub(super) fn new(
        sides: &Endpoints,
        sends: &[(Peer, &Route)],
        receives: &[(Peer, &Route)],
    ) -> Self {
        let mut this = Self::default();
        let [ours_from, ours_to] = sides.frames;
        // A queue can hold a task from each direction. Both ends put the lent destination first.
        for &(link, route) in receives {
            if lent(sides, link, route, Destination) == Some(Destination) {
                this.lend(link, Destination);
            }
        }
        for &(link, route) in sends {
            let cutting = sides.cutting_on_node(&route.pieces);
            match lent(sides, link, route, Source) {
                None => Queue::add(
                    &mut this.outgoing,
                    link,
                    Outgoing::Pack(sides.packing(&route.pieces, cutting)),
                ),
                Some(Source) => this.lend(link, Source),
                Some(Destination) => {
                    let theirs = sides.to.peer_frame(&route.peer_block);
                    let stream =
                        sides.stream(&route.pieces, Some(ours_from), Some(&theirs), cutting);
                    Queue::add(
                        &mut this.incoming,
                        link,
                        Incoming::Visit(Destination, theirs, stream),
                    );
                }
            }
        }
        for &(link, route) in receives {
            let cutting = sides.cutting_on_node(&route.pieces);
            match lent(sides, link, route, Destination) {
                None => Queue::add(
                    &mut this.incoming,
                    link,
                    Incoming::Unpack(sides.unpacking(&route.pieces, cutting)),
                ),
                Some(Source) => {
                    let theirs = sides.from.peer_frame(&route.peer_block);
                    let stream = sides.stream(&route.pieces, Some(&theirs), Some(ours_to), cutting);
                    Queue::add(&mut this.incoming, link, Incoming::Visit(Source, theirs, stream));
                }
                Some(Destination) => {}
            }
        }
        this
    }

    fn lend(&mut self, link: Peer, end: End) {
        Queue::add(&mut self.outgoing, link, Outgoing::Lend(end));
        self.borrowers.extend(link.mail);
    }

    /// No user code runs between this and the end of the run, so the queues can hold its state.
    #[inline]
    pub fn start<'a>(
        &'a self,
        context: &'a Context,
        spans: [Memory<'a>; 2],
        windows: [Option<&'a Window>; 2],
    ) -> Run<'a> {
        self.outgoing.iter().for_each(|queue| queue.at.set(Default::default()));
        self.incoming.iter().for_each(|queue| queue.at.set(Default::default()));
        let mailbox =
            (!self.outgoing.is_empty() || !self.incoming.is_empty()).then(|| context.mailbox());
        Run { work: self, mailbox, spans, windows, returned: Cell::new(0) }
    }
}

/// Which end of a route is lent, if either. `our_end` is ours; the peer finds the same answer.
fn lent(sides: &Endpoints, link: Peer, route: &Route, our_end: End) -> Option<End> {
    let suits = |end: End, side: &Endpoint| {
        let row = || match end == our_end {
            true => side.view.shape().last().copied(),
            false => padded(&route.peer_block, side.origin).last().copied(),
        };
        side.window.is_some_and(|window| window.is_mapped_by(link.world_rank))
            && !is_sparse(&route.pieces, row().unwrap_or(1), side.view.element())
    };
    [(Source, sides.from), (Destination, sides.to)]
        .into_iter()
        .find(|&(end, side)| suits(end, side))
        .map(|(end, _)| end)
}

/// Whether most cells lie in short runs with gaps between them. Packed, those take fewer cache
/// lines from one core to the other, and share none with cells that their owner is writing.
fn is_sparse(pieces: &[Piece], row: usize, element: usize) -> bool {
    const LINE: usize = 64;
    let cells: usize = pieces.iter().map(Piece::cells).sum();
    // In a large transfer the second copy weighs more.
    let (short_run, wide_gap) =
        if cells * element < 64 << 10 { (8 * LINE, 1) } else { (LINE, LINE) };
    let is_thin = |piece: &&Piece| {
        piece
            .shape
            .last()
            .is_some_and(|&len| len * element < short_run && (row - len) * element >= wide_gap)
    };
    2 * pieces.iter().filter(is_thin).map(Piece::cells).sum::<usize>() > cells
}

pub struct Run<'a> {
    work: &'a OnNode,
    mailbox: Option<std::cell::Ref<'a, Queues>>,
    spans: [Memory<'a>; 2],
    windows: [Option<&'a Window>; 2],
    /// How many of the borrowers are known to be done.
    returned: Cell<usize>,
}

impl Run<'_> {
    /// Offers each peer one thing if there is room, and counts the offers.
    #[inline]
    pub fn offer(&self) -> usize {
        let Some(mailbox) = &self.mailbox else { return 0 };
        let offer = |queue: &&Queue<Outgoing>| {
            queue.step(|task, at| match task {
                Outgoing::Pack(stream) => {
                    let pack = |chunk: Memory| stream.copy(at, self.spans[Source as usize], chunk);
                    let bytes = stream.bytes(at);
                    let in_short_runs =
                        stream.run_bytes(at) < SHORT_BYTES && bytes >= SHORT_BYTES / 2;
                    mailbox.offer(queue.mail, bytes, in_short_runs, pack)
                }
                Outgoing::Lend(end) => mailbox.lend(queue.mail, self.window(*end)),
            })
        };
        self.work.outgoing.iter().filter(offer).count()
    }

    pub fn retract(&self, offers: usize) {
        self.mailbox.iter().for_each(|mailbox| (0..offers).for_each(|_| mailbox.retract()));
    }

    /// Does what can be done without waiting, and tells whether that was anything.
    #[inline]
    pub fn step(&self) -> bool {
        let Some(mailbox) = &self.mailbox else { return false };
        let mut has_moved = self.offer() > 0;
        for queue in &self.work.incoming {
            has_moved |= queue.step(|task, at| match task {
                Incoming::Unpack(stream) => {
                    let unpack =
                        |chunk: Memory| stream.copy(at, chunk, self.spans[Destination as usize]);
                    mailbox.take(queue.mail, stream.bytes(at), unpack)
                }
                Incoming::Visit(end, frame, stream) => {
                    let visit = |theirs: Memory| {
                        let [from, to] = if *end == Source {
                            [theirs, self.spans[Destination as usize]]
                        } else {
                            [self.spans[Source as usize], theirs]
                        };
                        stream.copy(at, from, to);
                        stream.next(at).is_none()
                    };
                    let (peer, window) = (queue.link.world_rank, self.window(*end));
                    mailbox.visit(queue.mail, peer, window, frame, *end == Destination, visit)
                }
            });
        }
        let returned = self.returned.get();
        if let Some(&peer) = self.work.borrowers.get(returned)
            && self.work.outgoing.iter().all(Queue::is_done)
            && mailbox.is_done(peer)
        {
            self.returned.set(returned + 1);
            return true;
        }
        has_moved
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.returned.get() == self.work.borrowers.len()
            && self.work.outgoing.iter().all(Queue::is_done)
            && self.work.incoming.iter().all(Queue::is_done)
    }

    fn window(&self, end: End) -> &Window {
        self.windows[end as usize].expect("the program fits")
    }
}
