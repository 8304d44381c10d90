//! A small node for the models: its shared memory, and what a rank does with it.
//!
//! The bytes are Loom's cells, so a read or write that the queues leave unordered fails the model
//! even if the value is right.

use crate::{
    atomic::AtomicU64,
    chunks::{ChunkQueues, Entry, Outbox, Sizes},
    headers::HeaderSlots,
    ring::LINE,
};
use loom::{cell::Cell, model::Builder, thread};
use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// A header slot holds its sequence number, a header of one word, and two words of payload.
const SLOT_WORDS: usize = 4;

/// A rank stops when what it waits for has not come, since spinning would give Loom endless runs.
/// Loom also tries the runs in which the rank looks later, and those go on.
pub struct GaveUp {
    /// Polls once more. It tells a rank that was only early from one that would hang.
    could_go_on: Box<dyn Fn(&Rank) -> bool>,
}

pub type Outcome<T = ()> = Result<T, GaveUp>;

/// One rank's part of the shared memory.
struct Segment {
    header_words: Vec<AtomicU64>,
    queue_words: Vec<AtomicU64>,
    /// One value stands for each cache line.
    outbox: Vec<Cell<u64>>,
    /// The block that it can lend.
    block: Cell<u64>,
}

impl Segment {
    fn new(ranks: usize, sizes: Sizes) -> Self {
        let zeros = |count| (0..count).map(|_| AtomicU64::default()).collect();
        let outbox_lines = sizes.outboxes.iter().sum::<usize>() / LINE;
        Self {
            header_words: zeros(HeaderSlots::inbox_words(ranks, SLOT_WORDS)),
            queue_words: zeros(sizes.inbox_words(ranks)),
            outbox: (0..outbox_lines).map(|_| Cell::new(0)).collect(),
            block: Cell::new(0),
        }
    }

    fn lines(&self, place: Range<usize>) -> &[Cell<u64>] {
        &self.outbox[place.start / LINE..place.end.div_ceil(LINE)]
    }
}

pub struct Model {
    pub ranks: usize,
    /// How many entries a queue holds.
    pub depth: usize,
    /// The cache lines in each of a rank's two outboxes.
    pub outbox_lines: usize,
    /// What every rank runs.
    pub program: fn(&mut Rank) -> Outcome,
}

impl Model {
    /// Panics if any run has a data race, a wrong value or a hang, or if none gets to the end.
    pub fn check(&'static self) {
        let complete_runs = Arc::new(AtomicUsize::new(0));
        let counter = complete_runs.clone();
        Builder::new().check(move || {
            counter.fetch_add(self.run_once().into(), Relaxed);
        });
        assert!(complete_runs.load(Relaxed) > 0, "some rank gave up in every run");
    }

    /// Tells whether all ranks got to the end.
    fn run_once(&'static self) -> bool {
        let outboxes = [self.outbox_lines * LINE; 2];
        let sizes = Sizes { depth: self.depth, spacing: self.depth, outboxes };
        // The ranks borrow the memory and outlive their threads, and Loom has no scoped threads.
        let node =
            &*Vec::from_iter((0..self.ranks).map(|_| Segment::new(self.ranks, sizes))).leak();
        let run = move |me| {
            let mut rank = Rank::new(me, node, sizes);
            (self.program)(&mut rank).err().map(|gave_up| (rank, gave_up))
        };
        let others: Vec<_> = (1..self.ranks).map(|me| thread::spawn(move || run(me))).collect();
        let mut unfinished = Vec::from_iter(run(0));
        unfinished.extend(others.into_iter().filter_map(|other| other.join().expect("no panic")));

        // After the joins every store is visible, so some rank must be able to move.
        let can_move = unfinished.iter().any(|(rank, gave_up)| (gave_up.could_go_on)(rank));
        assert!(unfinished.is_empty() || can_move, "the ranks would wait for ever");
        unfinished.is_empty()
    }
}

pub struct Rank {
    pub me: usize,
    pub queues: ChunkQueues<'static>,
    headers: HeaderSlots<'static>,
    /// How many calls it has begun. Only models of two ranks make calls.
    calls: u64,
    node: &'static [Segment],
}

impl Rank {
    fn new(me: usize, node: &'static [Segment], sizes: Sizes) -> Self {
        let queue_words = node.iter().map(|segment| &segment.queue_words[..]).collect();
        let header_words = node.iter().map(|segment| &segment.header_words[..]).collect();
        Self {
            me,
            queues: ChunkQueues::new(me, queue_words, sizes),
            headers: HeaderSlots::new(me, header_words, SLOT_WORDS),
            calls: 0,
            node,
        }
    }

    fn wait<T>(&self, poll: impl Fn(&Self) -> Option<T> + 'static) -> Outcome<T> {
        poll(self).ok_or_else(|| GaveUp { could_go_on: Box::new(move |rank| poll(rank).is_some()) })
    }

    fn wait_until(&self, is_done: impl Fn(&Self) -> bool + 'static) -> Outcome {
        self.wait(move |rank| is_done(rank).then_some(()))
    }

    /// Sends the other rank the header of a new call.
    pub fn propose(&mut self, header: u64, payload: &[u8]) {
        self.calls += 1;
        self.headers.send(1 - self.me, self.calls, &[header], payload);
    }

    /// The other rank's header and payload for this call.
    pub fn receive_header(&self) -> Outcome<(u64, Vec<u8>)> {
        let slot = self.wait(|rank| rank.headers.poll(1 - rank.me, rank.calls))?;
        let mut payload = vec![0; slot.payload_len];
        let [header] = slot.read(&mut payload);
        Ok((header, payload))
    }

    /// Pushes a chunk with one cache line for each of `values`.
    pub fn push(&self, peers: &[usize], outbox: Outbox, values: &[u64]) -> Outcome {
        let (peers, values) = (peers.to_vec(), values.to_vec());
        self.wait_until(move |rank| {
            rank.queues.push(&peers, outbox, values.len() * LINE, |place| {
                let lines = rank.node[rank.me].lines(place);
                lines.iter().zip(&values).for_each(|(line, &value)| line.set(value));
            })
        })
    }

    /// Reads and pops the peer's next entry, which must be a chunk.
    pub fn pop(&self, peer: usize) -> Outcome<Vec<u64>> {
        let entry = self.wait(move |rank| rank.queues.front(peer))?;
        let Entry::Chunk(place) = entry else { panic!("a chunk was due, not {entry:?}") };
        let values = self.node[peer].lines(place).iter().map(Cell::get).collect();
        self.queues.pop(peer);
        Ok(values)
    }

    pub fn block(&self) -> &Cell<u64> {
        &self.node[self.me].block
    }

    pub fn lend(&self, peer: usize, outbox: Outbox, window: u64, is_writable: bool) -> Outcome {
        self.wait_until(move |rank| rank.queues.lend(peer, outbox, window, is_writable))
    }

    pub fn wait_for_return(&self, peer: usize) -> Outcome {
        self.wait_until(move |rank| rank.queues.is_empty(peer))
    }

    /// Has `visit` use the peer's block, whose next entry must be `loan`.
    pub fn borrow(&self, peer: usize, loan: Entry, visit: impl FnOnce(&Cell<u64>)) -> Outcome {
        assert_eq!(self.wait(move |rank| rank.queues.front(peer))?, loan);
        visit(&self.node[peer].block);
        self.queues.pop(peer);
        Ok(())
    }
}
