//! One rank's part of a generated program, with every value checked.

use super::generate::{Collective, CommNumber, Step, Wait};
use crate::support::{Outcome, sleep_ms};
use anyhow::{Context, ensure};
use procmesh::{Comm, DistArray, Error, Layout, ProcessMesh, Sum, ndarray::Ix2};
use std::collections::BTreeMap;

/// What a rank holds between steps.
struct Rank<'a> {
    world: &'a Comm,
    comms: BTreeMap<CommNumber, Comm>,
    arrays: BTreeMap<CommNumber, DistArray<u64, Ix2>>,
}

pub fn perform(world: &Comm, steps: &[Step]) -> Outcome {
    let mut rank = Rank { world, comms: BTreeMap::new(), arrays: BTreeMap::new() };
    for (number, step) in steps.iter().enumerate() {
        rank.take_step(number, step).with_context(|| format!("step {number}, {step:?}"))?;
    }
    Ok(())
}

/// Values that tell their step and their rank. They repeat with an odd period, which is quick to
/// make even without optimisation, and shows a piece that is out of place.
fn values(stamp: usize, rank: usize, len: usize) -> Vec<u64> {
    let period = Vec::from_iter((0..251).map(|index| (stamp << 32 | rank << 16 | index) as u64));
    let mut values = period.repeat(len.div_ceil(period.len()));
    values.truncate(len);
    values
}

fn rank_within(comm: &Comm, world_rank: usize) -> usize {
    comm.group().world_ranks().iter().position(|&member| member == world_rank).expect("a member")
}

impl Rank<'_> {
    fn take_step(&mut self, number: usize, step: &Step) -> Outcome {
        let me = self.world.rank();
        match *step {
            Step::Make { comm, ref members, by_split } => {
                let place = members.iter().position(|&member| member == me);
                let made = match by_split {
                    true => self.world.split_optional(place.map(|_| 0), place.unwrap_or(0))?,
                    false => self.world.include(members)?,
                };
                ensure!(made.as_ref().map(Comm::rank) == place, "the rank is wrong");
                self.comms.extend(made.map(|made| (comm, made)));
            }
            Step::Drop { comm, rank } if rank == me => {
                self.comms.remove(&comm);
                self.arrays.remove(&comm);
            }
            Step::Send(message) if message.from == me => {
                let (comm, data) =
                    (&self.comms[&message.comm], values(message.stamp, me, message.len));
                comm.send_slice(&data, rank_within(comm, message.to))?;
            }
            Step::Receive(message) if message.to == me => {
                let comm = &self.comms[&message.comm];
                let data = comm.receive_vec::<u64>(rank_within(comm, message.from))?;
                ensure!(data == values(message.stamp, message.from, message.len), "wrong values");
            }
            Step::Collective { comm, kind, len } if self.comms.contains_key(&comm) => {
                let is_right = collective(&self.comms[&comm], kind, number, len)?;
                ensure!(is_right, "wrong values");
            }
            Step::MakeArray { comm, columns, is_shared } if self.comms.contains_key(&comm) => {
                let rows = rows_of(&self.comms[&comm], columns)?;
                let layout = rows.with_halo_widths([1, 0]).with_periodic([true, false]);
                let layout = if is_shared { layout.shared() } else { layout };
                self.arrays.insert(comm, DistArray::zeros(&layout)?);
            }
            Step::ExchangeHalo { comm, overlaps } => {
                if let Some(array) = self.arrays.get_mut(&comm) {
                    exchange_halo(&self.comms[&comm], array, number, overlaps)?;
                }
            }
            Step::Sleep { rank, milliseconds } if rank == me => sleep_ms(milliseconds),
            Step::Circle(ref waits) => wait_in_circle(self.world, waits)?,
            _ => {}
        }
        Ok(())
    }
}

/// Two rows for each rank.
fn rows_of(comm: &Comm, columns: usize) -> procmesh::Result<Layout<Ix2>> {
    let line = ProcessMesh::balanced(comm, ["p"])?;
    Layout::new(&line, [2 * comm.size(), columns], [Some("p"), None])
}

/// Makes the call, and tells whether its result is right.
fn collective(comm: &Comm, kind: Collective, stamp: usize, len: usize) -> procmesh::Result<bool> {
    let (me, size) = (comm.rank(), comm.size());
    let root = stamp % size;
    let cell = |(row, column): (usize, usize)| stamp << 32 | row << 24 | column;
    let array = || DistArray::from_fn(&rows_of(comm, len / size / 2)?, cell);
    Ok(match kind {
        Collective::Barrier => comm.barrier().map(|()| true)?,
        Collective::AllReduce => {
            let mut sums = vec![(stamp + me) as f64; len];
            comm.all_reduce_in_place(&mut sums, Sum)?;
            sums == vec![(stamp..stamp + size).sum::<usize>() as f64; len]
        }
        Collective::Broadcast => {
            comm.broadcast_vec(Some(values(stamp, me, len)), root)? == values(stamp, root, len)
        }
        Collective::AllToAll => {
            let part = |from: usize, to: usize| values(stamp, from * size + to, len / (1 + from));
            let parts =
                comm.all_to_all_uneven(&Vec::from_iter((0..size).map(|to| part(me, to))))?;
            parts == Vec::from_iter((0..size).map(|from| part(from, me)))
        }
        Collective::Gather => match array()?.gather(root)? {
            Some(whole) => whole.indexed_iter().all(|(at, &value)| value == cell(at)),
            None => me != root,
        },
        Collective::Shift => {
            let (to, from) = ((me + root) % size, (me + size - root) % size);
            let mut received = vec![0; 8 * len];
            comm.send_receive_into(&values(stamp, me, 8 * len), to, &mut received, from)?;
            received == values(stamp, from, 8 * len)
        }
        Collective::Refused => {
            let gathered = array()?.gather(if me == size - 1 { (root + 1) % size } else { root });
            matches!(gathered, Err(Error::Mismatch { .. })) == (size > 1)
        }
        Collective::Redistribute => {
            let array = array()?;
            let (line, shape) = (array.layout().mesh(), array.layout().global_dim());
            let columns = array.redistribute(&Layout::new(line, shape, [None, Some("p")])?)?;
            columns.indexed_iter().all(|(at, &value)| value == cell(at))
        }
    })
}

fn exchange_halo(
    comm: &Comm,
    array: &mut DistArray<u64, Ix2>,
    stamp: usize,
    overlaps: bool,
) -> Outcome {
    let (rows, columns, first) = (2 * comm.size(), array.local().ncols(), 2 * comm.rank());
    let row_values = |row: usize| values(stamp, row % rows, columns);
    for row in 0..2 {
        let mut block = array.local_mut();
        let mut cells = block.row_mut(row);
        cells
            .as_slice_mut()
            .expect("a row is contiguous")
            .copy_from_slice(&row_values(first + row));
    }
    match overlaps {
        true => array.exchange_halo_while(|_| sleep_ms(comm.rank() as u64))?,
        false => array.exchange_halo()?,
    }
    for row in 0..4 {
        let expected = row_values(first + rows + row - 1);
        ensure!(array.padded().row(row).as_slice() == Some(&expected), "row {row} is wrong");
    }
    Ok(())
}

/// Never returns on a rank of the circle. Nothing else is sent on the world, or on these pairs.
fn wait_in_circle(world: &Comm, waits: &[(usize, Wait)]) -> Outcome {
    let next_of = |index: usize| waits[(index + 1) % waits.len()].0;
    let mut pairs = BTreeMap::new();
    for (index, &(rank, wait)) in waits.iter().enumerate() {
        if wait == Wait::Barrier {
            pairs.extend(world.include([rank, next_of(index)])?.map(|pair| (index, pair)));
        }
    }
    let Some(index) = waits.iter().position(|&(rank, _)| rank == world.rank()) else {
        return Ok(());
    };
    match waits[index].1 {
        Wait::Receive => drop(world.receive::<u8>(next_of(index))?),
        Wait::Barrier => pairs[&index].barrier()?,
    }
    anyhow::bail!("a wait of the circle has ended")
}
