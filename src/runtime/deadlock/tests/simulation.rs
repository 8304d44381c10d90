//! Ranks that drive their detectors as `waiting.rs` does, over a network with random delays.
//!
//! They buffer a message only when a verdict says so, which leaves every circle to the detector.

use super::programs::{Program, Protocol, Step};
use crate::runtime::deadlock::{Detector, Item, Notice, Verdict};
use fastrand::Rng;
use std::{collections::BTreeMap, mem, ops::Range};

/// Far more ticks than any job needs.
const TIME_LIMIT: u64 = 100_000;

#[derive(Debug)]
pub enum Ending {
    Finished,
    /// `rank` got the verdict in this step of its program, while it waited for `peer`.
    Aborted {
        verdict: Verdict,
        rank: usize,
        step: usize,
        peer: usize,
    },
    Hung,
}

/// How long a rank lets a wait for a header or a message last before it is overdue.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Short,
    /// Only a blocked send is ever overdue.
    Endless,
}

/// What has happened at least once in a job.
#[derive(Default)]
pub struct Seen {
    pub buffering: bool,
    pub wait_begun_again: bool,
    /// A rank heard that an item was blocked when it no longer waited for it.
    pub stale_notice: bool,
}

enum Packet {
    Header,
    Message,
    Receipt,
    Notice([u64; 6]),
}

struct Network {
    rng: Rng,
    now: u64,
    /// Some jobs have slow items, and some slow notices.
    longest_item_delay: u64,
    longest_notice_delay: u64,
    /// By time of arrival: the sender, the receiver, and the packet.
    in_flight: BTreeMap<u64, Vec<(usize, usize, Packet)>>,
}

impl Network {
    fn send(&mut self, from: usize, to: usize, packet: Packet) {
        let longest = match packet {
            Packet::Notice(_) => self.longest_notice_delay,
            _ => self.longest_item_delay,
        };
        // Most packets are quick, so that the slow ones are overtaken by whole chains of others.
        let delay = if self.rng.u8(..4) == 0 { self.rng.u64(..=longest) } else { 0 };
        self.in_flight.entry(self.now + 1 + delay).or_default().push((from, to, packet));
    }
}

/// What has passed between a rank and one peer.
#[derive(Clone, Default)]
struct Link {
    headers_sent: u64,
    headers_arrived: u64,
    messages_sent: u64,
    receipts_arrived: u64,
    messages_arrived: u64,
    /// Taken from the network, whether received by the program or buffered.
    messages_taken: u64,
    messages_received: u64,
    must_take: u64,
}

struct Rank<'a> {
    me: usize,
    program: &'a Program,
    step: usize,
    /// When it entered the step, if it has.
    entered_at: Option<u64>,
    links: Vec<Link>,
    unread_notices: Vec<(usize, [u64; 6])>,
    detector: Detector<usize>,
    patience: Patience,
    /// The wait that the detector knows of.
    wait: Option<Wait>,
    /// Those that a wait for any has yet to turn to.
    senders: Range<usize>,
}

#[derive(Clone, Copy)]
struct Wait {
    peer: usize,
    item: Item,
    overdue_at: u64,
    /// Any header that comes ends a wait for neighbours, even if it is not the announced one.
    items_missing: usize,
}

pub struct Job<'a> {
    ranks: Vec<Rank<'a>>,
    network: Network,
    pub seen: Seen,
}

impl<'a> Job<'a> {
    pub fn new(programs: &'a [Program], patience: Patience, mut rng: Rng) -> Self {
        let rank = |(me, program)| Rank {
            me,
            program,
            step: 0,
            entered_at: None,
            links: vec![Link::default(); programs.len()],
            unread_notices: Vec::new(),
            detector: Detector::new(),
            patience,
            wait: None,
            senders: 0..0,
        };
        let network = Network {
            now: 0,
            longest_item_delay: rng.u64(..60),
            longest_notice_delay: rng.u64(..60),
            in_flight: BTreeMap::new(),
            rng,
        };
        let ranks = programs.iter().enumerate().map(rank).collect();
        Self { ranks, network, seen: Seen::default() }
    }

    pub fn run(&mut self) -> Ending {
        for now in 0..TIME_LIMIT {
            self.network.now = now;
            for (from, to, packet) in self.network.in_flight.remove(&now).unwrap_or_default() {
                self.ranks[to].deliver(from, packet);
            }
            for rank in &mut self.ranks {
                let is_descheduled = self.network.rng.u8(..4) == 0;
                if !is_descheduled
                    && let Some(ending) = rank.tick(&mut self.network, &mut self.seen)
                {
                    return ending;
                }
            }
            if self.ranks.iter().all(Rank::has_ended) {
                return Ending::Finished;
            }
        }
        Ending::Hung
    }
}

impl Rank<'_> {
    fn has_ended(&self) -> bool {
        self.step == self.program.len()
    }

    fn deliver(&mut self, from: usize, packet: Packet) {
        let link = &mut self.links[from];
        match packet {
            Packet::Header => link.headers_arrived += 1,
            Packet::Message => link.messages_arrived += 1,
            Packet::Receipt => link.receipts_arrived += 1,
            Packet::Notice(words) => self.unread_notices.push((from, words)),
        }
    }

    fn tick(&mut self, network: &mut Network, seen: &mut Seen) -> Option<Ending> {
        let Some(step) = self.program.get(self.step) else {
            if self.wait.is_none() {
                self.end_program(network.now);
            }
            return self.serve(network, seen);
        };
        let entered_at = self.entered_at.unwrap_or_else(|| self.enter(step, network));
        let ticks_in_step = network.now - entered_at;
        if matches!(*step, Step::Compute(ticks) if ticks_in_step < ticks) {
            return None;
        }

        if let Step::ReceiveAny = step {
            return self.receive_any(network, seen);
        }

        let missing = self.missing_items(step, ticks_in_step);
        let Some(&(peer, item)) = missing.first() else {
            self.leave(step, network);
            return None;
        };
        if let Some(wait) = self.wait.filter(|wait| wait.items_missing != missing.len()) {
            seen.wait_begun_again |= wait.peer == peer;
            self.end_wait();
        }
        if self.wait.is_none() {
            let is_still_spinning = network.rng.bool();
            if is_still_spinning {
                return None;
            }
            let is_never_overdue =
                self.patience == Patience::Endless && !matches!(item, Item::Receipt(_));
            let overdue_at =
                if is_never_overdue { u64::MAX } else { network.now + network.rng.u64(..8) };
            self.begin_wait(Wait { peer, item, overdue_at, items_missing: missing.len() });
        }
        self.serve(network, seen)
    }

    fn receive_any(&mut self, network: &mut Network, seen: &mut Seen) -> Option<Ending> {
        let has_message = |link: &Link| link.messages_arrived > link.messages_received;
        if let Some(from) = self.links.iter().position(has_message) {
            self.leave(&Step::Receive(from), network);
            return None;
        }
        if self.wait.is_none() {
            let (peer, item) = (self.me, Item::Message(0));
            let overdue_at = network.now + network.rng.u64(..8);
            self.wait = Some(Wait { peer, item, overdue_at, items_missing: 1 });
            self.senders = 0..self.links.len();
            self.detector.begin_wait_for_any(self.me);
        }
        let next = |from: usize| self.links[from].messages_taken + 1;
        let can_send =
            |&from: &usize| from != self.me || self.links[from].messages_sent >= next(from);
        self.detector
            .widen(|| self.senders.find(can_send).map(|from| (from, Item::Message(next(from)))));
        self.serve(network, seen)
    }

    /// An ended rank discards all messages, and waits for a header of the last agreement.
    fn end_program(&mut self, now: u64) {
        self.detector.end_program();
        self.links.iter_mut().for_each(|link| link.must_take = u64::MAX);
        let peer = (self.me + 1) % self.links.len();
        let item = Item::Header(self.links[peer].headers_sent + 1);
        self.begin_wait(Wait { peer, item, overdue_at: now, items_missing: 1 });
    }

    fn begin_wait(&mut self, wait: Wait) {
        self.wait = Some(wait);
        self.detector.begin_wait(self.me, wait.peer, wait.item);
    }

    /// Sends what the step sends, and returns the time.
    fn enter(&mut self, step: &Step, network: &mut Network) -> u64 {
        match step {
            Step::Exchange(peers) => {
                for &peer in peers {
                    self.links[peer].headers_sent += 1;
                    network.send(self.me, peer, Packet::Header);
                }
            }
            &Step::Send(to, _) => {
                self.links[to].messages_sent += 1;
                network.send(self.me, to, Packet::Message);
            }
            Step::Receive(_) | Step::ReceiveAny | Step::Compute(_) => {}
        }
        *self.entered_at.insert(network.now)
    }

    fn missing_items(&self, step: &Step, ticks_in_step: u64) -> Vec<(usize, Item)> {
        let header = |&peer: &usize| {
            let Link { headers_sent, headers_arrived, .. } = self.links[peer];
            (headers_arrived < headers_sent).then_some((peer, Item::Header(headers_sent)))
        };
        let missing = match *step {
            Step::Exchange(ref peers) => return peers.iter().filter_map(header).collect(),
            Step::Compute(_) | Step::ReceiveAny | Step::Send(_, Protocol::Eager) => None,
            Step::Send(_, Protocol::Late(ticks)) if ticks_in_step >= ticks => None,
            Step::Send(to, _) => {
                let Link { messages_sent, receipts_arrived, .. } = self.links[to];
                (receipts_arrived < messages_sent).then_some((to, Item::Receipt(messages_sent)))
            }
            Step::Receive(from) => {
                let next = self.links[from].messages_received + 1;
                (self.links[from].messages_arrived < next).then_some((from, Item::Message(next)))
            }
        };
        missing.into_iter().collect()
    }

    fn leave(&mut self, step: &Step, network: &mut Network) {
        self.end_wait();
        if let Step::Receive(from) = *step {
            self.links[from].messages_received += 1;
            self.take_up_to(from, self.links[from].messages_received, network);
        }
        self.step += 1;
        self.entered_at = None;
    }

    fn end_wait(&mut self) {
        self.wait = None;
        self.detector.end_wait();
    }

    /// Takes the peer's messages up to this one, as far as they have arrived.
    fn take_up_to(&mut self, from: usize, message: u64, network: &mut Network) {
        let link = &mut self.links[from];
        while link.messages_taken < message.min(link.messages_arrived) {
            link.messages_taken += 1;
            network.send(self.me, from, Packet::Receipt);
        }
    }

    /// What a waiting rank does for others. Returns the end of the job if a verdict calls for it.
    fn serve(&mut self, network: &mut Network, seen: &mut Seen) -> Option<Ending> {
        for from in 0..self.links.len() {
            self.take_up_to(from, self.links[from].must_take, network);
        }
        let is_overdue = self.wait.is_some_and(|wait| network.now >= wait.overdue_at);
        let me = self.me;
        let mut send = |to, notice: Notice| network.send(me, to, Packet::Notice(notice.encode()));

        for (from, words) in mem::take(&mut self.unread_notices) {
            let notice = Notice::decode(words);
            if let Notice::Blocked { item, .. } = notice {
                let is_awaited = self.wait.is_some_and(|w| (w.peer, w.item) == (from, item));
                seen.stale_notice |= !is_awaited && !self.has_ended();
            }
            if let Some(message) = self.detector.receive(from, notice, &mut send) {
                let link = &mut self.links[from];
                seen.buffering |= link.messages_taken < message;
                link.must_take = link.must_take.max(message);
            }
        }
        if let Some((verdict, wait)) = self.detector.verdict().zip(self.wait) {
            return Some(Ending::Aborted { verdict, rank: me, step: self.step, peer: wait.peer });
        }
        let owes = |peer: usize, item| match item {
            Item::Header(number) => self.links[peer].headers_sent < number,
            Item::Message(number) => self.links[peer].messages_sent < number,
            Item::Receipt(number) => self.links[peer].messages_taken < number,
        };
        self.detector.step(is_overdue, owes, send);
        None
    }
}
