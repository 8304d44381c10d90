//! Carries out a plan: by local copies, through the node's shared memory, and by messages.
//!
//! Element type and dimension are erased here, so this is compiled once.

mod cache;
mod endpoint;
mod messages;
mod on_node;
mod stream;

pub use cache::PlanCache;
pub use endpoint::Endpoint;

use crate::{
    comm::Comm,
    error::Result,
    geometry::{Piece, Plan, Route},
    runtime::{Agreement, Call, Context, PartnerCheck, Peer, Team},
    sys::{
        memory::{Memory, Strides},
        mpi::environment::abort_on_unwind,
    },
};
use endpoint::Endpoints;
use messages::{Flight, Messages};
use on_node::OnNode;
use std::rc::Rc;
use stream::{Cursor, Stream};

/// A destination this large does not stay in the cache, so writes should not go through it.
const OUT_OF_CACHE_BYTES: usize = 16 << 20;

/// A plan made ready for arrays with particular strides. Running it allocates nothing.
pub struct CompiledPlan {
    context: &'static Context,
    frames: [Rc<Strides>; 2],
    in_windows: [bool; 2],
    local: Stream,
    on_node: OnNode,
    messages: Messages,
    partners: Vec<Peer>,
}

impl CompiledPlan {
    /// The plan's peers are ranks of `comm`.
    pub fn new(plan: &Plan, comm: &Comm, from: &Endpoint, to: &Endpoint) -> Self {
        let context = comm.context();
        let arriving = plan.receives.iter().flat_map(|route| &route.pieces).chain(&plan.local);
        let bytes = arriving.map(Piece::cells).sum::<usize>() * to.view.element();
        let frames = [from.view.frame(), to.view.frame()];
        let sides = Endpoints {
            from,
            to,
            frames: &frames,
            bypass_cache: bytes >= OUT_OF_CACHE_BYTES,
            chunk: context.network.comm.chunk,
        };

        // Everyone serves its peers in order of distance, so that no queue waits on a later one.
        let (me, ranks) = (comm.rank(), comm.size());
        let linked = |routes, distance: &dyn Fn(usize) -> usize| {
            let mut routes: Vec<&Route> = Vec::from_iter(routes);
            routes.sort_by_key(|route| distance(route.peer) % ranks);
            let linked = routes
                .into_iter()
                .map(|route| (context.link(comm.group().world_ranks()[route.peer]), route));
            linked.partition::<Vec<_>, _>(|(link, _)| link.mail.is_some())
        };
        let (near_sends, far_sends) = linked(&plan.sends, &|peer| ranks + peer - me);
        let (near_receives, far_receives) = linked(&plan.receives, &|peer| ranks + me - peer);
        let mut partners: Vec<Peer> = [&near_sends, &far_sends, &near_receives, &far_receives]
            .into_iter()
            .flatten()
            .map(|(link, _)| *link)
            .collect();
        partners.sort_unstable_by_key(|link| link.world_rank);
        partners.dedup_by_key(|link| link.world_rank);

        Self {
            context,
            in_windows: [from.window.is_some(), to.window.is_some()],
            local: sides.copying(&plan.local),
            on_node: OnNode::new(&sides, &near_sends, &near_receives),
            messages: Messages::new(&sides, &far_sends, &far_receives),
            partners,
            frames,
        }
    }

    /// Whether the program was made for arrays that lie in memory as these do.
    #[inline]
    pub fn fits(&self, from: &Endpoint, to: &Endpoint) -> bool {
        self.in_windows == [from.window.is_some(), to.window.is_some()]
            && self.spans(from, to).is_some()
    }

    #[inline]
    fn spans<'a>(&'a self, from: &Endpoint<'a>, to: &Endpoint<'a>) -> Option<[Memory<'a>; 2]> {
        Some([from.view.bind(&self.frames[0])?, to.view.bind(&self.frames[1])?])
    }

    /// Moves the cells if `vote` passes, and otherwise writes nothing. Without a vote, the ranks
    /// have agreed already.
    pub fn run(
        &self,
        call: &Call,
        vote: Option<Agreement>,
        from: &Endpoint,
        to: &Endpoint,
    ) -> Result<()> {
        abort_on_unwind(|| {
            let spans = self.spans(from, to).expect("the program fits");
            let on_node = self.on_node.start(self.context, spans, [from.window, to.window]);
            // Packing while the vote travels hides one of the two.
            let offers = on_node.offer();
            if let Some(vote) = vote {
                vote.decide().inspect_err(|_| on_node.retract(offers))?;
            }
            self.finish(
                call,
                spans,
                Cursor::default(),
                on_node,
                self.messages.start(self.context, spans),
            );
            Ok(())
        })
    }

    /// Moves cells within one array, and checks only with the partners that they make the same
    /// call. `meanwhile` runs while messages travel, and may make calls of its own.
    pub fn run_with_partners(
        &self,
        team: &Team,
        call: &Call,
        array: &Endpoint,
        meanwhile: Option<&mut dyn FnMut()>,
    ) {
        abort_on_unwind(|| {
            let spans = self.spans(array, array).expect("the program fits");
            let mut check = PartnerCheck::new(team, call, &self.partners);
            check.tell_off_node();
            let flight = self.messages.start(self.context, spans);
            // On a node the cores do the copying, so nothing is gained by starting it early, and no
            // peer touches our memory while the user's code runs.
            if let Some(work) = meanwhile {
                check.while_open(work);
            }
            check.tell_on_node();
            let on_node = self.on_node.start(self.context, spans, [array.window; 2]);
            on_node.offer();
            let mut local = Cursor::default();
            self.local.copy_next(&mut local, spans[0], spans[1]);
            check.verify();
            self.finish(call, spans, local, on_node, flight);
        });
    }

    /// The three kinds of work take turns by the chunk, so that none waits for another, and so
    /// that parts of the same rows are written while those rows are in the cache.
    #[inline]
    fn finish(
        &self,
        call: &Call,
        [from, to]: [Memory; 2],
        mut local: Cursor,
        on_node: on_node::Run,
        mut flight: Option<Flight>,
    ) {
        while !(self.local.is_over(local)
            && on_node.is_done()
            && flight.as_ref().is_none_or(Flight::is_done))
        {
            self.context.wait_until(call, || {
                flight.as_mut().is_some_and(Flight::step)
                    | on_node.step()
                    | self.local.copy_next(&mut local, from, to)
            });
        }
    }
}
