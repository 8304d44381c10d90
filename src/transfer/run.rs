//! Running a plan: for a whole team, or between neighbours.

use super::{
    Endpoints, PerArray,
    attached::Attached,
    chunks::{Cursor, DESTINATION, Ends, SOURCE},
    messages::MessageStream,
    on_node::OnNode,
    plan::CompiledPlan,
    state::{State, Target},
};
use crate::{
    error::Result,
    runtime::{Attachments, Call, Expected, NeighborCheck, Peer, Tag, Team},
    sys::{
        memory::Combiner,
        mpi::{Requests, environment::abort_on_unwind},
        shm::Outbox,
    },
};

/// One run of a plan. MPI may work on memory that is borrowed for `'a`.
struct Run<'r, 'a> {
    plan: &'r CompiledPlan,
    state: &'r mut State,
    sends: MessageStream<'r, 'a>,
    receives: MessageStream<'r, 'a>,
}

impl CompiledPlan {
    #[inline]
    fn with_run<'a, R>(&self, tag: Tag, work: impl FnOnce(&mut Run<'_, 'a>) -> R) -> R {
        abort_on_unwind(|| {
            State::with(self, |state| {
                Requests::scope(|sent| {
                    Requests::scope(|received| {
                        let sends = MessageStream::new(&self.sends, SOURCE, tag, sent);
                        let receives =
                            MessageStream::new(&self.receives, DESTINATION, tag, received);
                        work(&mut Run { plan: self, state, sends, receives })
                    })
                })
            })
        })
    }

    /// Gives `work` the node's queues, if the plan uses them.
    #[inline]
    fn with_queues<'a, R>(
        &self,
        target: Target<'_, 'a>,
        arrays: &[Endpoints<'a>],
        work: impl FnOnce(Option<&OnNode<'_, 'a>>) -> R,
    ) -> R {
        if self.pushes.is_empty() && self.pops.is_empty() {
            return work(None);
        }
        let queues = &*self.context.queues();
        queues.with_loans(|loans| work(Some(&OnNode { queues, loans, target, first: &arrays[0] })))
    }

    /// Moves the cells if `team` agrees on the call, and otherwise writes nothing. Without a team,
    /// the ranks have agreed already. A plan that combines needs `combine`.
    pub fn run<'a>(
        &'a self,
        call: &Call,
        team: Option<&Team>,
        arrays: &[Endpoints<'a>],
        combine: Option<Combiner>,
    ) -> Result<()> {
        self.with_bound(arrays, |ends| {
            let target = Target { plan: self, arrays: ends, combine };
            self.with_run(Tag::Data, |run| {
                self.with_queues(target, arrays, |on_node| {
                    if let Some(team) = team {
                        run.agree(call, team, ends, on_node)?;
                    }
                    run.begin_writing(target);
                    while !run.is_done(on_node) {
                        if !run.step(target, ends, on_node) {
                            self.context.wait_until(call, || {
                                run.step(target, ends, on_node) || run.is_done(on_node)
                            });
                        }
                    }
                    Ok(())
                })
            })
        })
    }

    /// Moves the cells, and checks only with the neighbours that they make the same call.
    pub fn exchange<'a>(
        &'a self,
        call: &Call,
        team: &Team,
        arrays: &[Endpoints<'a>],
        combine: Option<Combiner>,
    ) {
        let check = NeighborCheck::new(team, call);
        self.with_bound(arrays, |ends| {
            let target = Target { plan: self, arrays: ends, combine };
            self.with_run(Tag::Halo(call.digest), |run| {
                run.start_exchange(&check, ends, ends);
                run.finish_exchange(&check, target, arrays, ends);
            })
        })
    }

    /// [`exchange`](Self::exchange), with `work` running while messages travel. Meanwhile only our
    /// own buffers are in use, so `work` may read the arrays that `endpoints` finds in `owner`, and
    /// make calls of its own.
    pub fn exchange_while<O: ?Sized, R>(
        &self,
        call: &Call,
        team: &Team,
        owner: &mut O,
        endpoints: impl Fn(&mut O) -> PerArray<Endpoints<'_>>,
        work: impl FnOnce(&O) -> R,
    ) -> R {
        let check = NeighborCheck::new(team, call);
        self.with_run(Tag::Halo(call.digest), |run| {
            self.with_bound(&endpoints(owner), |ends| run.start_exchange(&check, ends, &[]));
            // On a node the cores do the copying, so nothing is gained by starting it early.
            let result = check.while_open(&self.neighbors, || work(owner));
            let arrays = endpoints(owner);
            self.with_bound(&arrays, |ends| {
                let target = Target { plan: self, arrays: ends, combine: None };
                run.finish_exchange(&check, target, &arrays, &[]);
            });
            result
        })
    }
}

impl<'a> Run<'_, 'a> {
    /// Agrees with the team. The first data travels while the headers do.
    #[inline]
    fn agree(
        &mut self,
        call: &Call,
        team: &Team,
        arrays: &[Ends<'a>],
        on_node: Option<&OnNode>,
    ) -> Result<()> {
        let (plan, State { pushes, attached: kept, .. }) = (self.plan, &mut *self.state);
        let has_attached = !(plan.sends.attached.is_empty() && plan.receives.attached.is_empty());
        let mut attached = Attached { plan, arrays, kept };
        let attachments = has_attached.then_some(&mut attached as &mut dyn Attachments);
        let send_ahead = |sends: &mut MessageStream<'_, 'a>| {
            sends.post(plan.context.network(), arrays, arrays);
            on_node.map(|node| node.push(pushes, Outbox::Early, |_| true));
        };
        let retract = |sends: &mut MessageStream| {
            on_node.inspect(|node| node.queues.retract());
            plan.context.retract(call, sends.peers_in_flight().into_iter(), || sends.have_left());
        };
        team.agree_while(call, attachments, &mut self.sends, send_ahead, retract)?;
        if let Some(node) = on_node {
            node.queues.confirm();
            // What peers sent ahead comes while we copy our own cells.
            let senders = plan.pops.iter().filter_map(|task| task.peer.node_rank);
            senders.for_each(|peer| node.queues.prefetch_front(peer));
        }
        Ok(())
    }

    /// Posts everything that goes between nodes.
    #[inline]
    fn start_exchange(&mut self, check: &NeighborCheck, arrays: &[Ends], lasting: &[Ends<'a>]) {
        let plan = self.plan;
        let expect = |&peer: &&'static Peer| peer.node_rank.is_none().then(|| check.expect(peer));
        self.state.expected.extend(plan.neighbors.iter().map(expect));
        self.receives.post(plan.context.network(), arrays, lasting);
        for peer in plan.neighbors.iter().filter(|peer| peer.node_rank.is_none()) {
            plan.send_header(check, peer, arrays);
        }
        self.sends.post(plan.context.network(), arrays, lasting);
    }

    /// Each neighbour is served as soon as its own header has come, whatever the others do.
    fn finish_exchange<'m>(
        &mut self,
        check: &NeighborCheck,
        target: Target<'_, 'm>,
        arrays: &[Endpoints<'m>],
        lasting: &[Ends<'a>],
    ) {
        let plan = self.plan;
        for (&peer, expected) in plan.neighbors.iter().zip(&mut self.state.expected) {
            if peer.node_rank.is_some() {
                *expected = Some(check.expect(peer));
                plan.send_header(check, peer, target.arrays);
            }
        }
        plan.with_queues(target, arrays, |on_node| {
            if let Some(node) = on_node {
                node.push(&mut self.state.pushes, Outbox::Early, |_| true);
                // A difference ends the job, so nothing is ever retracted.
                node.queues.confirm();
            }
            self.begin_writing(target);
            // Headers go first, since data that is combined must wait for what came with them.
            let step = |run: &mut Self| {
                run.check_headers(check, target) | run.step(target, lasting, on_node)
            };
            while self.state.expected.iter().any(Option::is_some) || !self.is_done(on_node) {
                if step(self) {
                    continue;
                }
                let missing = self.state.expected.iter().flatten().next().map(Expected::awaited);
                check.wait_until(missing, || {
                    step(self) || (missing.is_none() && self.is_done(on_node))
                });
            }
            check.finish();
        });
    }

    #[inline]
    fn check_headers(&mut self, check: &NeighborCheck, target: Target) -> bool {
        let mut has_moved = false;
        for slot in &mut self.state.expected {
            let Some(expected) = slot else { continue };
            let from = expected.from;
            let deliver = |packed: &[u8]| {
                if let Some(route) = self.plan.receives.attached_for(from) {
                    self.state.arrivals.deliver(target, route, Cursor::default(), packed);
                }
            };
            if check.poll(expected, deliver) {
                (*slot, has_moved) = (None, true);
            }
        }
        has_moved
    }

    /// This rank's own cells are combined before any other's. Then comes what the agreement brought.
    #[inline]
    fn begin_writing(&mut self, target: Target) {
        while target.combine.is_some() && target.step_local(&mut self.state.local) {}
        while let Some((route, packed)) = self.state.attached.pop() {
            self.state.arrivals.deliver(target, route, Cursor::default(), &packed);
        }
    }

    /// Does what can be done without waiting, and tells whether that was anything. The kinds of
    /// work take turns by the chunk, so that none waits for another, and so that parts of the same
    /// rows are written while those rows are in the cache.
    #[inline]
    fn step(&mut self, target: Target, lasting: &[Ends<'a>], on_node: Option<&OnNode>) -> bool {
        let State { local, pushes, pops, expected, arrivals, .. } = &mut *self.state;
        let (plan, network, mut has_moved) = (self.plan, self.plan.context.network(), false);
        if !self.receives.is_done() {
            has_moved |= (self.receives)
                .finish_oldest(|route, at, packed| arrivals.deliver(target, route, at, &packed));
            has_moved |= self.receives.post(network, target.arrays, lasting);
        }
        if !self.sends.is_done() {
            has_moved |= self.sends.finish_oldest(|_, _, _| ());
            has_moved |= self.sends.post(network, target.arrays, lasting);
        }
        let Some(node) = on_node else { return has_moved | target.step_local(local) };
        let is_checked = |peer: &Peer| {
            let index = plan.neighbors.binary_search_by_key(&peer.world_rank, |p| p.world_rank);
            index.ok().is_none_or(|index| expected[index].is_none())
        };
        // The local copy fills the time in which a peer's chunk is on its way.
        has_moved |= node.push(pushes, Outbox::Agreed, is_checked);
        has_moved |= target.step_local(local);
        has_moved | node.pop(pops, arrivals, is_checked)
    }

    #[inline]
    fn is_done(&self, on_node: Option<&OnNode>) -> bool {
        let State { local, pushes, pops, .. } = &*self.state;
        self.plan.local.is_over(*local)
            && self.sends.is_done()
            && self.receives.is_done()
            && pushes.iter().chain(pops).all(Option::is_none)
            && on_node.is_none_or(|node| node.loans.are_returned())
    }
}
