//! Messages from whichever rank sends first.

use crate::counters::{HEAP_BYTES, HEAP_PEAK};
use crate::support::{assert_job_ends, assert_refused, both_ways, sleep_ms};
use procmesh::{
    Error,
    testing::{Job, on_ranks},
};

#[test]
fn every_message_arrives_once_and_each_senders_in_order() {
    const LENS: [usize; 4] = [0, 3, 100_000, 700_000];
    on_ranks(5, |world| {
        // Its ranks are in another order than the world's, and world rank 0 is a stranger to it.
        let comm = world.include([3, 1, 4, 2])?;
        let Some(comm) = comm else { return Ok(world.send_slice(&vec![9u8; 6 << 20], 3)?) };
        if comm.rank() > 0 {
            sleep_ms(50 * comm.rank() as u64);
            world.send(comm.rank(), 3)?;
            return Ok(LENS
                .iter()
                .try_for_each(|&len| comm.send_slice(&vec![comm.rank(); len], 0))?);
        }
        comm.send_slice(&[0usize; 0], 0)?;
        let mut seen = [0; 4];
        for _ in 0..1 + 3 * LENS.len() {
            let (sender, data) = comm.receive_any_vec::<usize>()?;
            assert!(data == vec![sender; LENS[seen[sender]]]);
            seen[sender] += 1;
        }
        assert_eq!(seen, [1, 4, 4, 4]);
        assert_eq!([1, 4, 2].map(|from| world.receive::<usize>(from).unwrap()), [1, 2, 3]);
        assert_eq!(world.receive_any_vec::<u8>()?, (0, vec![9; 6 << 20]));
        Ok(())
    });
}

#[test]
fn a_farm_is_told_when_its_workers_have_ended() {
    on_ranks(1, |world| {
        assert_refused(world.receive_any::<u8>(), &["ended", "size is 1"]);
        Ok(())
    });
    on_ranks(4, |world| {
        if world.rank() > 0 {
            // The last is still at work long after the others have ended.
            sleep_ms(if world.rank() == 2 { 1200 } else { 0 });
            return Ok(world.send(world.rank() as f64, 0)?);
        }
        let error = assert_refused(world.receive_any::<u64>(), &["f64", "u64"]);
        let Error::WrongMessage { sender: first, .. } = error else { panic!("{error}") };
        let mut results = vec![(first, world.receive::<f64>(first)?)];
        let end = loop {
            match world.receive_any() {
                Ok(result) => results.push(result),
                Err(error) => break error,
            }
        };
        results.sort_by_key(|result| result.0);
        assert_eq!(results, [(1, 1.0), (2, 2.0), (3, 3.0)]);
        assert!(matches!(end, Error::NoSender { size: 4 }), "{end}");
        Ok(())
    });
}

#[test]
fn a_farm_whose_workers_wait_for_it_is_a_deadlock() {
    assert_job_ends(Job::new(4), &["deadlock", "any rank", "receive_any"], |world| {
        match world.rank() {
            0 => drop(world.receive_any::<u8>()?),
            1 => {}
            2 => drop(world.receive::<u8>(3)?),
            _ => drop(world.receive::<u8>(0)?),
        }
        Ok(())
    });
}

#[test]
fn ranks_that_all_wait_for_any_are_a_deadlock() {
    assert_job_ends(Job::new(5), &["deadlock", "any rank"], |world| {
        match world.rank() {
            1 => {}
            2 => drop(world.receive::<u8>(3)?),
            _ => drop(world.receive_any::<u8>()?),
        }
        Ok(())
    });
}

#[test]
fn messages_for_other_receives_are_buffered_only_if_nobody_else_can_send() {
    on_ranks(3, |world| {
        let (control, block) = (world.split(0, 0)?, vec![1u8; 8 << 20]);
        match world.rank() {
            0 => {
                HEAP_PEAK.set(HEAP_BYTES.get());
                let before = HEAP_BYTES.get();
                assert_eq!(control.receive_any()?, (2, 2));
                assert!(HEAP_PEAK.get() - before < 1 << 20);
                assert_eq!(control.receive_any()?, (1, 1));
                (0..3).try_for_each(|_| {
                    world.receive_vec::<u8>(1).map(|found| assert!(found == block))
                })?;
            }
            1 => (0..3)
                .try_for_each(|_| world.send_slice(&block, 0))
                .and_then(|()| control.send(1, 0))?,
            _ => {
                sleep_ms(700);
                control.send(2, 0)?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_large_message_gets_its_turn_among_small_ones() {
    on_ranks(3, |world| {
        const SMALL_ONES: usize = 200;
        let other = world.split(0, 0)?;
        match world.rank() {
            0 => {
                // To get at these, it buffers all the small ones.
                other.receive::<u8>(1).and(other.receive::<u8>(2))?;
                sleep_ms(500);
                let senders = (0..=SMALL_ONES).map(|_| world.receive_any_vec::<u8>().unwrap().0);
                assert!(Vec::from_iter(senders)[..SMALL_ONES].contains(&2));
            }
            1 => (0..SMALL_ONES)
                .try_for_each(|_| world.send(0u8, 0))
                .and_then(|()| other.send(0u8, 0))?,
            _ => {
                let large = vec![0u8; 6 << 20];
                other.send(0u8, 0).and_then(|()| world.send_slice(&large, 0))?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_blocked_sender_is_released_through_a_wait_for_any() {
    on_ranks(3, |world| {
        match world.rank() {
            0 => world.send(world.receive_any::<u8>()?.1, 2)?,
            1 => world.send_slice(&vec![7u8; 20 << 20], 2).and_then(|()| world.send(5u8, 0))?,
            _ => assert!(
                world.receive::<u8>(0)? == 5 && world.receive_vec::<u8>(1)? == [7].repeat(20 << 20)
            ),
        }
        Ok(())
    });
}

#[test]
fn neighbours_swap_vectors_of_any_length() {
    both_ways(3, |world| {
        let (rank, from) = (world.rank(), world.rank().checked_sub(1));
        for scale in [0, 1, 600_000] {
            let data = |rank: usize| vec![rank as f64; (rank + 1) * scale];
            let to = Some(rank + 1).filter(|&to| to < 3);
            assert!(world.send_receive_vec(&data(rank), to, from)? == from.map(data));
            let ring = world.send_receive_vec(&data(rank), (rank + 2) % 3, (rank + 1) % 3)?;
            assert!(ring == Some(data((rank + 1) % 3)));
        }
        assert_refused(world.send_receive_vec(&[1], 0, 3), &["source 3"]);
        Ok(())
    });
}
