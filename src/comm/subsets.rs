//! Communicators made from a communicator.

use super::Comm;
use crate::{
    error::{Brief, Error, Result},
    geometry::{Group, list},
    runtime::{Team, call},
    sys::mpi::Communicator,
};
use bytemuck::{bytes_of, cast_slice_mut};
use std::borrow::Borrow;

impl Comm {
    /// One communicator for each colour, with its ranks ordered by `key` and then as they are here.
    /// Collective.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// let same_parity = world.split(world.rank() % 2, 0)?;
    /// assert_eq!(same_parity.rank(), world.rank() / 2);
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "MPI_Comm_split", alias = "Split")]
    pub fn split(&self, color: usize, key: usize) -> Result<Comm> {
        Ok(self.split_optional(Some(color), key)?.expect("a rank with a colour is a member"))
    }

    /// Like [`split`](Self::split), but a rank without a colour gets no communicator. Collective.
    #[doc(alias = "MPI_UNDEFINED")]
    pub fn split_optional(&self, color: Option<usize>, key: usize) -> Result<Option<Comm>> {
        // MPI takes 31 bits of each. Wider ones are split digit by digit, the lowest first, which
        // sorts by the whole key since each split keeps the order of equal keys.
        const BITS: u32 = 31;
        let digit = |value: usize, place: u32| value.unbounded_shr(place * BITS) % (1 << BITS);
        let widest = color.unwrap_or(0) | key;
        let high_digits = u8::from(digit(widest, 1) > 0) | u8::from(digit(widest, 2) > 0) << 1;
        let comm = self.label();
        let _span = self.span("split", 0);
        let call = call!("split", comm);
        let ((), high_digits) = self.team().agree_to_create(&call, Ok(()), high_digits, 1)?;

        let mut made = self.unchecked().split(color.map(|color| digit(color, 0)), digit(key, 0));
        for place in (1..=2).filter(|place| high_digits & *place as u8 != 0) {
            if let Ok(Some(coarser)) = made {
                made = coarser.split(color.map(|color| digit(color, place)), digit(key, place));
                coarser.free();
            }
        }
        let made = made.map(|made| made.map(|mpi| self.with_group(mpi)));
        self.agree(&call, made)
    }

    /// Collective over a new communicator, whose ranks learn who they are.
    fn with_group(&self, mpi: Communicator) -> Comm {
        let mut world_ranks = vec![0usize; mpi.size];
        mpi.gather(bytes_of(&self.context().me()), cast_slice_mut(&mut world_ranks), None);
        Self::adopt(self.context(), mpi, Group::new(world_ranks))
    }

    /// Collective over `ranks`, who have agreed to make it, and must agree on the result.
    pub(crate) fn create_of(&self, ranks: &[usize]) -> Result<Comm> {
        Self::create(
            self.context(),
            Group::new(ranks.iter().map(|&rank| self.group().world_ranks()[rank])),
        )
    }

    /// A communicator of these ranks, in this order. Collective over them alone: any other rank
    /// gets `None` at once, and need not call.
    ///
    /// ```
    /// # fn main() -> std::process::ExitCode { procmesh::run(|world| {
    /// if let Some(even) = world.include((0..world.size()).step_by(2))? {
    ///     assert_eq!(even.rank(), world.rank() / 2);
    /// }
    /// # Ok(()) }) }
    /// ```
    #[doc(alias = "new_group", alias = "MPI_Comm_create_group")]
    pub fn include(&self, ranks: impl IntoIterator<Item: Borrow<usize>>) -> Result<Option<Comm>> {
        let ranks = list(ranks);
        let named = ranks.iter().filter_map(|&rank| self.group().world_ranks().get(rank).copied());
        self.create_among(named.collect(), self.group().include(&ranks).map(drop))
    }

    /// A communicator of all but these ranks. Collective over its members alone: a listed rank gets
    /// `None` at once, and need not call.
    pub fn exclude(&self, ranks: impl IntoIterator<Item: Borrow<usize>>) -> Result<Option<Comm>> {
        let ranks = list(ranks);
        let named = Group::new(
            ranks.iter().filter_map(|&rank| self.group().world_ranks().get(rank).copied()),
        );
        self.create_among(
            self.group().difference(&named).world_ranks().into(),
            self.group().include(&ranks).map(drop),
        )
    }

    /// A communicator of a group of this one's members. Collective over the group alone: any other
    /// rank gets `None` at once, and need not call.
    #[doc(alias = "MPI_Comm_create", alias = "Create_group")]
    pub fn subset(&self, group: &Group) -> Result<Option<Comm>> {
        let check =
            group.difference(self.group()).world_ranks().first().map_or(Ok(()), |stranger| {
                let cure = "call subset on a communicator that holds the whole group";
                Err(Error::Invalid {
                    what: "the group's member, world rank",
                    value: stranger.to_string(),
                    cure,
                })
            });
        self.create_among(group.intersection(self.group()).world_ranks().into(), check)
    }

    /// Even with a bad list, the members that it does name hear of it.
    fn create_among(&self, members: Vec<usize>, check: Result<()>) -> Result<Option<Comm>> {
        if !members.contains(&self.context().me()) {
            return check.map(|()| None);
        }
        let world_ranks = Brief(&members);
        let team = Team::new(self.context(), members.iter().copied());
        let _span = self.span("new communicator", 0);
        let call = call!("new communicator", world_ranks);
        team.agree_to_create(&call, check, 0, 1)?;
        team.agree(&call, Self::create(self.context(), Group::new(members.iter().copied())))
            .map(Some)
    }
}
