//! Making a random program from a seed.
//!
//! A program is one list of steps for all ranks, and each rank does its part of each step in turn.
//! The earliest unfinished step can always go on, provided that a send never needs its receive to
//! have begun. That is what the crate promises, so every such program must finish.

use fastrand::Rng;
use std::collections::{BTreeMap, VecDeque};

/// A communicator, by the order of its making.
pub type CommNumber = usize;

/// All ranks in a step are world ranks, and all lengths count `u64`s.
#[derive(Clone, Debug)]
pub enum Step {
    /// The members make a communicator, by themselves or by a split of the world.
    Make {
        comm: CommNumber,
        members: Vec<usize>,
        by_split: bool,
    },
    /// One rank drops a communicator, with its array.
    Drop {
        comm: CommNumber,
        rank: usize,
    },
    Send(Message),
    Receive(Message),
    Collective {
        comm: CommNumber,
        kind: Collective,
        len: usize,
    },
    /// The members make an array with two rows each, in place of the one that they had.
    MakeArray {
        comm: CommNumber,
        columns: usize,
        is_shared: bool,
    },
    ExchangeHalo {
        comm: CommNumber,
        overlaps: bool,
    },
    Sleep {
        rank: usize,
        milliseconds: u64,
    },
    /// Each of these ranks waits for the next, and the last for the first.
    Circle(Vec<(usize, Wait)>),
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub comm: CommNumber,
    pub from: usize,
    pub to: usize,
    pub len: usize,
    /// The number of the step that sends it, which its values are made from.
    pub stamp: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Collective {
    Barrier,
    AllReduce,
    Broadcast,
    AllToAll,
    Gather,
    Redistribute,
    /// Every rank calls `send_receive`, round a ring.
    Shift,
    /// A gather in which one rank names another root, which must fail and leave no trace.
    Refused,
}

/// How a rank of a circle waits for the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Receive,
    Barrier,
}

const STEPS: usize = 100;
const MOST_COMMUNICATORS: usize = 4;
/// More than a rank waits before it starts to look for a deadlock.
const LONG_SLEEP_MS: u64 = 600;

struct Generator {
    rng: Rng,
    ranks: usize,
    steps: Vec<Step>,
    made: usize,
    /// The members of each communicator in use, and whether they have an array.
    in_use: BTreeMap<CommNumber, (Vec<usize>, bool)>,
    /// Sent and not yet received, oldest first.
    in_flight: VecDeque<Message>,
    /// Each waits for a random later moment.
    drops: Vec<Step>,
}

/// A program that must finish.
pub fn legal_program(seed: u64, ranks: usize) -> Vec<Step> {
    let mut generator = Generator {
        rng: Rng::with_seed(seed),
        ranks,
        steps: Vec::new(),
        made: 0,
        in_use: BTreeMap::new(),
        in_flight: VecDeque::new(),
        drops: Vec::new(),
    };
    generator.make_communicator(ranks);
    let long_sleep_at = generator.rng.usize(STEPS / 4..STEPS);
    for turn in 0..STEPS {
        if turn == long_sleep_at {
            generator.sleep(LONG_SLEEP_MS);
        }
        generator.add_random_steps();
    }
    generator.receive_all(|_| true);
    generator.steps
}

/// The legal program of this seed, with one circle somewhere in it. Also gives the circle's ranks.
pub fn program_with_circle(seed: u64, ranks: usize) -> (Vec<Step>, Vec<usize>) {
    let (mut steps, mut rng) = (legal_program(seed, ranks), Rng::with_seed(!seed));
    let count = rng.usize(1..=ranks);
    let members = random_ranks(&mut rng, ranks, count);
    let mut waits = Vec::new();
    for (index, &rank) in members.iter().enumerate() {
        // A barrier of one rank would end, and so would two barriers of the same two ranks.
        let may_be_barrier = count > 2 || index == 1;
        waits
            .push((rank, if may_be_barrier && rng.bool() { Wait::Barrier } else { Wait::Receive }));
    }
    steps.insert(rng.usize(..=steps.len()), Step::Circle(waits));
    (steps, members)
}

fn random_ranks(rng: &mut Rng, ranks: usize, count: usize) -> Vec<usize> {
    let mut all = Vec::from_iter(0..ranks);
    rng.shuffle(&mut all);
    all.truncate(count);
    all
}

impl Generator {
    fn add_random_steps(&mut self) {
        let comm = *self.rng.choice(self.in_use.keys()).expect("the first one is never retired");
        match self.rng.usize(..100) {
            0..8 if self.in_use.len() < MOST_COMMUNICATORS => {
                let count = self.rng.usize(1..=self.ranks).max(self.rng.usize(1..=self.ranks));
                self.make_communicator(count);
            }
            0..8 if comm > 0 => self.retire(comm),
            8..16 if !self.drops.is_empty() => {
                let index = self.rng.usize(..self.drops.len());
                self.steps.push(self.drops.swap_remove(index));
            }
            16..22 => {
                let milliseconds = self.rng.u64(..10);
                self.sleep(milliseconds);
            }
            22..40 => self.collective(comm),
            40..55 => self.exchange_halo(comm),
            55..75 if !self.in_flight.is_empty() => self.receive_one(),
            _ => self.send(comm),
        }
    }

    /// From nothing to 9 MiB, which is more than one chunk, and more than is buffered freely.
    fn random_len(&mut self) -> usize {
        match self.rng.usize(..10) {
            0 => 0,
            1..4 => self.rng.usize(1..10),
            4..6 => self.rng.usize(400..1200),
            6..8 => self.rng.usize(4000..140_000),
            _ => self.rng.usize(300_000..9 << 17),
        }
    }

    fn random_member(&mut self, comm: CommNumber) -> usize {
        *self.rng.choice(&self.in_use[&comm].0).expect("a communicator has members")
    }

    fn make_communicator(&mut self, count: usize) {
        let (comm, members) = (self.made, random_ranks(&mut self.rng, self.ranks, count));
        self.made += 1;
        self.in_use.insert(comm, (members.clone(), false));
        self.steps.push(Step::Make { comm, members, by_split: self.rng.bool() });
    }

    /// Ends the use of a communicator, at times with messages that nobody will receive.
    fn retire(&mut self, comm: CommNumber) {
        if self.rng.bool() {
            self.receive_all(|message| message.comm == comm);
        }
        self.in_flight.retain(|message| message.comm != comm);
        let (members, _) = self.in_use.remove(&comm).expect("it is in use");
        self.drops.extend(members.into_iter().map(|rank| Step::Drop { comm, rank }));
    }

    fn sleep(&mut self, milliseconds: u64) {
        self.steps.push(Step::Sleep { rank: self.rng.usize(..self.ranks), milliseconds });
    }

    fn collective(&mut self, comm: CommNumber) {
        use Collective::*;
        let kinds = [Barrier, AllReduce, Broadcast, AllToAll, Gather, Redistribute, Shift, Refused];
        let kind = kinds[self.rng.usize(..kinds.len())];
        if matches!(kind, Shift) {
            self.receive_all(|message| message.comm == comm);
        }
        let len = self.random_len() / 8;
        self.steps.push(Step::Collective { comm, kind, len });
    }

    fn exchange_halo(&mut self, comm: CommNumber) {
        // Only a repeated exchange lets a rank run ahead of distant ones, so most arrays are kept.
        let had_array = std::mem::replace(&mut self.in_use.get_mut(&comm).expect("in use").1, true);
        if !had_array || self.rng.usize(..5) == 0 {
            let columns = self.random_len() / 4;
            self.steps.push(Step::MakeArray { comm, columns, is_shared: self.rng.bool() });
        }
        self.steps.push(Step::ExchangeHalo { comm, overlaps: self.rng.bool() });
    }

    fn send(&mut self, comm: CommNumber) {
        let (from, to) = (self.random_member(comm), self.random_member(comm));
        let message = Message { comm, from, to, len: self.random_len(), stamp: self.steps.len() };
        self.in_flight.push_back(message);
        self.steps.push(Step::Send(message));
    }

    /// Takes the oldest message of a random communicator and pair, since those arrive in order.
    fn receive_one(&mut self) {
        let route = |message: &Message| (message.comm, message.from, message.to);
        let chosen = route(&self.in_flight[self.rng.usize(..self.in_flight.len())]);
        let oldest = self.in_flight.iter().position(|message| route(message) == chosen);
        self.steps.extend(oldest.and_then(|index| self.in_flight.remove(index)).map(Step::Receive));
    }

    fn receive_all(&mut self, is_chosen: impl Fn(&Message) -> bool) {
        self.steps.extend(self.in_flight.iter().copied().filter(&is_chosen).map(Step::Receive));
        self.in_flight.retain(|message| !is_chosen(message));
    }
}
