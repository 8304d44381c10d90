//! Making communicators, and typed messages.

use crate::support::{
    assert_mentions, assert_refused, communicator_limit, in_small_chunks, is_open_mpi,
};
use procmesh::{
    Comm, Error, ForeignComm, Sum,
    mpi::{self, Threading, traits::*},
    ndarray::{Array2, array},
    testing::{Job, on_ranks},
};
use std::{assert_matches, process::ExitCode};

#[test]
fn each_group_passes_only_its_own_list() {
    on_ranks(8, |world| {
        let first = world.rank() / 4 * 4;
        let group = world.include(first..first + 4)?.expect("a member");
        assert_eq!(
            (group.rank(), group.all_reduce(world.rank(), Sum)?),
            (world.rank() % 4, [6, 22][first / 4])
        );
        Ok(())
    });
}

#[test]
fn an_excluded_rank_goes_on_at_once() {
    on_ranks(5, |world| {
        match world.exclude([0])? {
            Some(rest) => {
                assert_eq!(rest.reduce(world.rank(), Sum, 1)?, (world.rank() == 2).then_some(10))
            }
            None => assert_eq!(world.rank(), 0),
        }
        assert_eq!(world.reduce(1, Sum, 0)?, (world.rank() == 0).then_some(5));
        Ok(())
    });
}

#[test]
fn splits_take_any_color_and_key() {
    on_ranks(5, |world| {
        let rank = world.rank();
        let part = world
            .split_optional((rank != 2).then_some(usize::MAX - rank % 2), usize::MAX - rank)?;
        let members = part.as_ref().map(|part| part.all_gather(rank)).transpose()?;
        assert_eq!(
            members,
            [Some(vec![4, 0]), Some(vec![3, 1]), None, Some(vec![3, 1]), Some(vec![4, 0])][rank]
        );

        let group = world.group().include([3, 0])?.union(&world.group().exclude([0, 1, 2])?);
        if let Some(chosen) = world.subset(&group)? {
            assert_eq!(chosen.all_gather(rank)?, [3, 0, 4]);
            assert_eq!(chosen.group().translate([2], world.group())?, [Some(4)]);
        }
        assert_refused(world.include([0, 1, 2, 3, 4, 9]), &["rank 9", "size is 5"]);
        Ok(())
    });
}

#[test]
fn messages_stay_in_their_half() {
    on_ranks(8, |world| {
        let half = world.split(world.rank() % 2, world.rank())?;
        let partner = (half.rank() + 2) % 4;
        assert_eq!(
            half.send_receive(world.rank(), partner, partner)?,
            Some([4, 5, 6, 7, 0, 1, 2, 3][world.rank()])
        );
        let error = assert_refused(half.send(1u8, 6), &["destination 6", "size is 4"]);
        assert_matches!(error, Error::RankOutOfRange { rank: 6, size: 4, .. });
        Ok(())
    });
}

#[test]
fn a_message_of_another_type_or_length_is_kept() {
    in_small_chunks(2, |world| {
        for len in [0, 1, 25, 26, 5000] {
            let sent: Vec<f64> = (0..len).map(f64::from).collect();
            if world.rank() == 0 {
                world.send_slice(&sent, 1)?;
            } else {
                assert_refused(world.receive_vec::<i64>(0), &[&format!("{len} × f64"), "i64"]);
                let mut too_long = vec![-1.0; sent.len() + 1];
                assert_refused(
                    world.receive_into(&mut too_long, 0),
                    &[&format!("{} × f64", len + 1)],
                );
                assert!(too_long.iter().all(|&value| value == -1.0));
            }
            world.barrier()?;
            if world.rank() == 1 {
                assert_eq!(world.receive_vec::<f64>(0)?, sent);
            }
        }
        let (other, mut received) = (1 - world.rank(), Array2::<usize>::zeros((2, 2)));
        let sent = array![[1, 2], [3, 4]] * (1 + world.rank());
        world.send_receive_into(
            &sent.t(),
            other,
            &mut received.slice_mut(procmesh::ndarray::s![..;-1, ..]),
            other,
        )?;
        assert_eq!(received, array![[2, 4], [1, 3]] * (1 + other));
        Ok(())
    });
}

#[test]
fn a_program_that_owns_mpi_lends_its_communicators() {
    let outcome = Job::new(4).outcome_of_main(|| {
        let universe = mpi::initialize().unwrap();
        let rank = universe.world().rank();
        let half = universe
            .world()
            .split_by_color_with_key(mpi::topology::Color::with_value(rank % 2), -rank)
            .unwrap();
        // SAFETY: `half` outlives both handles, and MPI is running.
        let (from_c, from_fortran) = unsafe {
            (
                ForeignComm::from_c(half.as_raw()),
                ForeignComm::from_fortran(mpi::ffi::RSMPI_Comm_c2f(half.as_raw())),
            )
        };
        for ours in [Comm::from_mpi(&half), Comm::from_mpi(&from_c), Comm::from_mpi(&from_fortran)]
        {
            assert_eq!(ours.unwrap().all_gather(rank).unwrap(), [rank % 2 + 2, rank % 2]);
        }
        let (world, mut total) = (Comm::from_mpi(&universe.world()).unwrap(), 0);
        world.as_mpi().all_reduce_into(&rank, &mut total, mpi::collective::SystemOperation::sum());
        assert_eq!((total, world.all_reduce(rank, Sum).unwrap()), (6, 6));
        // SAFETY: the null handle is allowed.
        assert_refused(
            Comm::from_mpi(&unsafe { ForeignComm::from_c(mpi::ffi::RSMPI_COMM_NULL) }),
            &["MPI_COMM_NULL"],
        );
        drop(world);
        half.barrier();
        ExitCode::SUCCESS
    });
    assert!(outcome.as_ref().is_none_or(|outcome| outcome.success), "{outcome:?}");
}

#[test]
fn the_thread_level_can_be_chosen() {
    on_ranks(1, |_| {
        assert!(mpi::environment::threading_support() >= Threading::Funneled);
        Ok(())
    });
    let outcome = Job::new(2).outcome_of_main(|| {
        procmesh::run_with_threading(Threading::Multiple, |_| {
            assert_eq!(mpi::environment::threading_support(), Threading::Multiple);
            Ok(())
        })
    });
    assert!(outcome.as_ref().is_none_or(|outcome| outcome.success), "{outcome:?}");
}

#[test]
fn communicators_that_one_rank_keeps_run_out_with_an_error() {
    on_ranks(2, |world| {
        // MPICH has about 2,000 ids, and Open MPI many more.
        let (mut kept, mut refusal) = (Vec::new(), None);
        for turn in 0..2100 {
            match world.include([0, 1]) {
                Ok(comm) => kept.extend(comm.filter(|_| turn % 2 == world.rank())),
                Err(error) => {
                    refusal = Some((turn, error));
                    break;
                }
            }
        }
        assert_eq!(refusal.is_none(), is_open_mpi());
        if let Some((turn, error)) = refusal {
            assert!(
                turn + 10 > communicator_limit(),
                "only {turn} communicators could be made: {error}"
            );
            assert_mentions(error, &["communicator", "drop"]);
        }
        kept.clear();
        assert_eq!(world.split(0, 0)?.all_gather(world.rank())?, [0, 1]);
        Ok(())
    });
}
