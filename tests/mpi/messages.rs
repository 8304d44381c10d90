//! Messages between two ranks arrive whatever their size and order, and raise no false alarm.

use crate::{
    counters::{HEAP_BYTES, HEAP_PEAK},
    support::{Outcome, assert_refused, both_ways, sleep_ms},
};
use bytemuck::Pod;
use procmesh::{Comm, DistArray, Layout, ProcessMesh, Sum, mpi::traits::*, testing::on_ranks};
use std::{thread, time::Instant};

/// The number of `u64` in one MiB.
const MIB: usize = 1 << 17;

fn numbered(stamp: usize, len: usize) -> Vec<u64> {
    (0..len).map(|index| (stamp << 32 | index) as u64).collect()
}

#[track_caller]
fn expect(comm: &Comm, from: usize, stamp: usize, len: usize) -> Outcome {
    assert!(comm.receive_vec::<u64>(from)? == numbered(stamp, len), "message {stamp} is wrong");
    Ok(())
}

#[test]
fn a_send_that_completes_late_is_no_deadlock() {
    both_ways(3, |world| {
        let cases = [([0, 1, 2], 128, [500, 1500]), ([2, 0, 1], 5 * MIB, [300, 800])];
        for ([waiter, sender, late], len, [pause, delay]) in cases {
            // While `late` computes, the other two look like two thirds of a circle.
            if world.rank() == waiter {
                world.send(world.receive::<u8>(sender)?, late)?;
            } else if world.rank() == sender {
                world.send_slice(&numbered(7, len), late)?;
                sleep_ms(pause);
                world.send(9u8, waiter)?;
            } else {
                sleep_ms(delay);
                assert_eq!(world.receive::<u8>(waiter)?, 9);
                expect(world, sender, 7, len)?;
            }
        }
        Ok(())
    });
}

#[test]
fn very_many_small_messages_cross_a_barrier() {
    const COUNT: u64 = 300_000;
    both_ways(2, |world| {
        // A thread of each rank competes for the cores, for longer than a wait goes unexamined.
        let start = Instant::now();
        thread::spawn(move || while start.elapsed().as_secs() < 2 {});
        if world.rank() == 0 {
            (0..COUNT).try_for_each(|value| world.send(value, 1))?;
        }
        world.barrier()?;
        if world.rank() == 1 {
            for value in 0..COUNT {
                assert_eq!(world.receive::<u64>(0)?, value);
            }
        }
        Ok(())
    });
}

#[test]
fn ranks_may_all_send_first_at_any_size() {
    both_ways(3, |world| {
        let rank = world.rank();
        // Each sends to itself, then around a ring, and then ranks 0 and 1 to each other.
        let partner = [1, 0, 2][rank];
        for (to, from) in [(rank, rank), ((rank + 1) % 3, (rank + 2) % 3), (partner, partner)] {
            for len in [0, 500, 512, MIB, 4 * MIB, 4 * MIB + 1] {
                world.send_slice(&numbered(rank, len), to)?;
                expect(world, from, from, len)?;
            }
            // These are more than a rank buffers without proof that it must.
            let (count, len) = (5, 3 * MIB);
            (0..count).try_for_each(|turn| world.send_slice(&numbered(rank + turn, len), to))?;
            (0..count).try_for_each(|turn| expect(world, from, from + turn, len))?;
        }
        Ok(())
    });
}

#[test]
fn a_root_that_receives_in_turn_does_not_buffer_every_sender() {
    both_ways(6, |world| {
        // MPI gets the first length in one piece, and the second in chunks.
        for len in [3 * MIB, 8 * MIB] {
            let mut block = vec![world.rank() as u64 + 1; len];
            world.barrier()?;
            let before = HEAP_PEAK.get();
            if world.rank() == 0 {
                for sender in 1..world.size() {
                    world.receive_into(&mut block, sender)?;
                    assert!(block == vec![sender as u64 + 1; len]);
                }
                // One block is the comparison's own.
                let growth = (HEAP_PEAK.get() - before) as usize;
                assert!(growth < 8 * len + (7 << 20), "the root grew by {growth} bytes");
            } else {
                sleep_ms(if world.rank() == 1 { 600 } else { 0 });
                world.send_slice(&block, 0)?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_sender_that_always_waits_piles_nothing_up() {
    on_ranks(2, |world| {
        let stream = |count: usize| {
            let mut block = numbered(world.rank(), MIB / 16);
            for turn in 0..count as u64 {
                if world.rank() == 0 {
                    block[0] = turn;
                    world.send_slice(&block, 1)?;
                } else {
                    // The receiver is the slower one, so it never waits.
                    sleep_ms(2);
                    world.receive_into(&mut block, 0)?;
                    assert_eq!(block[..2], [turn, 1]);
                }
            }
            anyhow::Ok(HEAP_BYTES.get())
        };
        let (warm, end) = (stream(150)?, stream(900)?);
        assert!(world.rank() == 1 || end - warm < 16 << 10, "it grew from {warm} to {end} bytes");
        Ok(())
    });
}

#[test]
fn raw_messages_travel_beside_ours() {
    both_ways(2, |world| {
        let other = world.as_mpi().process_at_rank(1 - world.rank() as i32);
        let tags = [0, 7, 32, 33];
        if world.rank() == 0 {
            tags.iter().for_each(|tag| other.send_with_tag(tag, *tag));
            world.send(100i32, 1)?;
            // The other rank's long wait must not be taken for a lost message.
            sleep_ms(700);
            world.send(101i32, 1)?;
            other.send_with_tag(&-1, 1);
        } else {
            assert_eq!(world.receive::<i32>(0)?, 100);
            assert_eq!(tags.map(|_| other.receive::<i32>().0), tags);
            assert_eq!(world.receive::<i32>(0)?, 101);
            assert_eq!(other.receive::<i32>().0, -1);
        }
        Ok(())
    });
}

#[test]
fn a_message_left_on_a_dropped_communicator_disturbs_no_other() {
    both_ways(2, |world| {
        // There are enough turns for the communicators to be freed, and their ids used again.
        for turn in 0..20 {
            let comm = world.split(0, 0)?;
            if world.rank() == 0 {
                comm.send_slice(&numbered(turn, 3), 1)?;
                comm.send_slice(&vec![0u64; if turn % 8 == 1 { 5 * MIB } else { turn % 3 }], 1)?;
            } else {
                expect(&comm, 0, turn, 3)?;
            }
            // The spare message is left either before or after it is buffered.
            if turn % 2 == 0 {
                comm.barrier()?;
            }
        }
        Ok(())
    });
}

#[test]
fn large_messages_may_be_left_at_the_end() {
    both_ways(3, |world| {
        assert_eq!(world.all_reduce(world.rank(), Sum)?, 3);
        // Rank 0 ends at once, and the others send to it, to each other and to themselves.
        for to in (0..3).filter(|_| world.rank() > 0) {
            for len in [1, MIB, 9 * MIB] {
                world.send_slice(&vec![world.rank() as u64; len], to)?;
            }
        }
        Ok(())
    });
}

#[test]
fn no_other_type_passes_for_the_one_that_was_sent() {
    fn check<Sent: Pod + PartialEq, Asked: Pod>(world: &Comm, value: Sent) -> Outcome {
        if world.rank() == 0 {
            return Ok(world.send(value, 1)?);
        }
        let names = [std::any::type_name::<Sent>(), std::any::type_name::<Asked>()];
        assert_refused(world.receive::<Asked>(0).map(drop), &names);
        assert_refused(world.receive_vec::<Asked>(0).map(drop), &names);
        assert!(world.receive::<Sent>(0)? == value);
        Ok(())
    }
    both_ways(2, |world| {
        check::<_, [u64; 20]>(world, [[1i32, 2, 3]; 3])?;
        check::<_, [[i32; 2]; 3]>(world, [[4i32, 5, 6]; 2])?;
        check::<_, u32>(world, [7u32])?;
        check::<_, i64>(world, 8f64)?;
        check::<_, u64>(world, 9usize)
    });
}

#[test]
fn more_kinds_of_message_than_tags_keep_their_types_and_communicators() {
    both_ways(2, |world| {
        let comms: Vec<Comm> = (0..12).map(|_| world.split(0, 0)).collect::<Result<_, _>>()?;
        let other = 1 - world.rank();
        // Four types on each communicator make 48 kinds, and the second turn uses them all again.
        for turn in 0..2 {
            let value = |sender: usize, index: usize| (100 * turn + 20 * sender + index) as u8;
            for (index, comm) in comms.iter().enumerate() {
                let ours = value(world.rank(), index);
                comm.send(ours, other)?;
                comm.send([ours; 2], other)?;
                comm.send(u16::from(ours), other)?;
                comm.send(f32::from(ours), other)?;
            }
            for (index, comm) in comms.iter().enumerate().rev() {
                let theirs = value(other, index);
                assert_eq!(comm.receive::<u8>(other)?, theirs);
                assert_refused(comm.receive::<u16>(other), &["[u8; 2]"]);
                assert_eq!(comm.receive::<[u8; 2]>(other)?, [theirs; 2]);
                assert_eq!(comm.receive::<u16>(other)?, u16::from(theirs));
                assert_eq!(comm.receive::<f32>(other)?, f32::from(theirs));
            }
        }
        Ok(())
    });
}

#[test]
fn two_communicators_may_be_read_in_the_other_order() {
    both_ways(2, |world| {
        let reversed = world.split(0, 1 - world.rank())?;
        for len in [0, 1, MIB, 9 * MIB] {
            if world.rank() == 0 {
                world.send_slice(&numbered(1, len), 1)?;
                reversed.send_slice(&numbered(2, len), 0)?;
                world.send_slice(&numbered(3, 1), 1)?;
            } else {
                expect(&reversed, 1, 2, len)?;
                expect(world, 0, 1, len)?;
                expect(world, 0, 3, 1)?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_blocked_sender_is_released_from_inside_an_exchange() {
    both_ways(3, |world| {
        let line = ProcessMesh::balanced(world, ["p"])?;
        let layout = Layout::new(&line, [6, 100_000], [Some("p"), None])?.with_halo_widths([1, 0]);
        let (rank, len) = (world.rank(), 9 * MIB);
        let mut array = DistArray::from_fn(&layout, |(row, _)| row)?;
        // The second turn waits for neighbours only.
        for turn in 0..2 {
            let send = || world.send_slice(&numbered(rank + turn, len), (rank + 1) % 3);
            match rank {
                1 => array.exchange_halo_while(|_| ()).and_then(|()| send())?,
                _ => array.exchange_halo_while(|_| send())??,
            }
            let from = (rank + 2) % 3;
            expect(world, from, from + turn, len)?;
            assert!(rank == 0 || array.padded()[[0, 99_999]] == 2 * rank - 1);
        }
        Ok(())
    });
}
