//! Communicators made from a communicator.

use super::Comm;
use crate::{
    error::{Brief, Error, Result},
    geometry::{Group, list},
    runtime::{Team, call},
};
use bytemuck::{bytes_of, cast_slice_mut};
use std::borrow::Borrow;

impl Comm {
    /// One communicator for each colour, with its ranks ordered by `key` and then as they are here.
    /// Collective.
    #[doc(alias = "MPI_Comm_split", alias = "Split")]
    pub fn split(&self, color: usize, key: usize) -> Result<Comm> {
        Ok(self.split_optional(Some(color), key)?.expect("a rank with a colour is a member"))
    }

    /// Like [`split`](Self::split), but a rank without a colour gets no communicator. Collective.
    #[doc(alias = "MPI_UNDEFINED")]
    pub fn split_optional(&self, color: Option<usize>, key: usize) -> Result<Option<Comm>> {
        let comm = self.label();
        self.agree(&call!("split", comm), Self::check_room_for(1))?;
        let mine = [usize::from(color.is_some()), color.unwrap_or(0), key];
        let mut all = vec![[0usize; 3]; self.size()];
        self.unchecked().gather(bytes_of(&mine), cast_slice_mut(&mut all), None);
        let mut ranks: Vec<usize> =
            (0..self.size()).filter(|&rank| all[rank][..2] == mine[..2]).collect();
        ranks.sort_by_key(|&rank| all[rank][2]);
        Ok(color.map(|_| self.create_of(&ranks)))
    }

    /// Collective over `ranks`, who have agreed to make it.
    pub(crate) fn create_of(&self, ranks: &[usize]) -> Comm {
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
        if !members.contains(&self.context().me) {
            return check.map(|()| None);
        }
        let world_ranks = Brief(&members);
        let team = Team::new(self.context(), members.iter().copied());
        team.agree(
            &call!("new communicator", world_ranks),
            check.and_then(|()| Self::check_room_for(1)),
        )?;
        Ok(Some(Self::create(self.context(), Group::new(members))))
    }
}
