//! Meshes and their communicators.

use crate::{counters, support::assert_refused, support::communicator_limit};
use procmesh::{
    DistArray, Error, Layout, ProcessMesh, Shift, Sum, mpi::traits::Communicator, ndarray::array,
    testing::on_ranks,
};
use std::assert_matches;

#[test]
fn a_table_keeps_its_order_and_leaves_ranks_out() {
    on_ranks(8, |world| {
        let mesh = ProcessMesh::from_ranks(world, array![[2, 4, 5], [0, 1, 3]], ["x", "y"])?;
        assert_eq!((mesh.shape(), mesh.process_ids()), (&[2, 3][..], vec![2, 4, 5, 0, 1, 3]));
        assert_eq!(mesh.dim_names(), ["x", "y"]);
        if world.rank() >= 6 {
            assert!(!mesh.contains(world.rank()) && mesh.coordinates().is_none());
            assert_matches!(mesh.submesh(["x"]), Err(Error::NotInMesh { .. }));
            assert_matches!(mesh.comm(), Err(Error::NotInMesh { .. }));
            assert_matches!(mesh.comm_along("x"), Err(Error::NotInMesh { .. }));
            return Ok(());
        }
        assert_eq!(mesh.comm()?.all_gather(world.rank())?, [2, 4, 5, 0, 1, 3]);
        let column = [[2, 0], [4, 1], [5, 3]][mesh.coordinate("y")?];
        assert_eq!(mesh.submesh(["x"])?.process_ids(), column);
        assert_eq!(mesh.comm_along("x")?.all_gather(world.rank())?, column);
        Ok(())
    });
}

#[test]
fn each_dimension_has_its_lines() {
    on_ranks(8, |world| {
        let assert_lines = |mesh: &ProcessMesh, dim: &str, lines: &[&[usize]]| {
            let line = lines.iter().find(|line| line.contains(&world.rank())).unwrap();
            assert_eq!(mesh.submesh([dim])?.process_ids(), *line);
            assert_eq!(mesh.comm_along(dim)?.all_gather(world.rank())?, *line);
            anyhow::Ok(())
        };
        let flat = ProcessMesh::new(world, [2, 4], ["dp", "tp"])?;
        assert_lines(&flat, "dp", &[&[0, 4], &[1, 5], &[2, 6], &[3, 7]])?;
        assert_lines(&flat, "tp", &[&[0, 1, 2, 3], &[4, 5, 6, 7]])?;
        let cube = ProcessMesh::balanced(world, ["pp", "dp", "tp"])?;
        assert_lines(&cube, "pp", &[&[0, 4], &[1, 5], &[2, 6], &[3, 7]])?;
        assert_lines(&cube, "dp", &[&[0, 2], &[1, 3], &[4, 6], &[5, 7]])?;
        assert_lines(&cube, "tp", &[&[0, 1], &[2, 3], &[4, 5], &[6, 7]])?;
        assert_lines(
            &cube.flatten(["pp", "tp"], "both")?,
            "both",
            &[&[0, 1, 4, 5], &[2, 3, 6, 7]],
        )?;
        assert_lines(
            &cube.flatten(["tp", "pp"], "both")?,
            "both",
            &[&[0, 4, 1, 5], &[2, 6, 3, 7]],
        )?;
        assert_eq!(world.all_gather(cube.unique_id())?, [cube.unique_id(); 8]);
        Ok(())
    });
}

#[test]
fn shifts_wrap_where_periodic() {
    on_ranks(9, |world| {
        let (mesh, rank) = (ProcessMesh::new(world, [3, 3], ["y", "x"])?, world.rank());
        let (source, destination) =
            [(2, 1), (0, 2), (1, 0), (5, 4), (3, 5), (4, 3), (8, 7), (6, 8), (7, 6)][rank];
        assert_eq!(
            mesh.with_periodic(["x"])?.shift("x", 1)?,
            Shift { source: Some(source), destination: Some(destination) }
        );
        let open = mesh.shift("x", 1)?;
        assert_eq!(
            open,
            Shift {
                source: (rank % 3 > 0).then_some(source),
                destination: (rank % 3 < 2).then_some(destination)
            }
        );
        assert_eq!(world.send_receive(rank, open.destination, open.source)?, open.source);
        assert_eq!(mesh.neighbor([1, 1])?, (rank < 6 && rank % 3 < 2).then_some(rank + 4));
        Ok(())
    });
}

#[test]
fn a_derived_communicator_needs_only_its_members() {
    on_ranks(5, |world| {
        let part = ProcessMesh::from_ranks(world, [4, 3, 2, 1, 0], ["p"])?.slice("p", 1..4)?;
        if part.is_member() {
            assert_eq!(part.comm()?.all_gather(world.rank())?, [3, 2, 1]);
        }
        assert_eq!(world.all_reduce(1, Sum)?, 5);
        Ok(())
    });
}

#[test]
fn lines_with_the_same_members_keep_their_messages_apart() {
    on_ranks(2, |world| {
        let mesh = ProcessMesh::new(world, [1, 2], ["y", "x"])?;
        let comms = [world.clone(), mesh.comm()?, mesh.comm_along("x")?];
        if world.rank() == 0 {
            comms.iter().zip(0u8..).try_for_each(|(comm, value)| comm.send(value, 1))?;
        } else {
            assert_eq!(
                comms.iter().rev().map(|comm| comm.receive(0)).collect::<Result<Vec<u8>, _>>()?,
                [2, 1, 0]
            );
        }
        Ok(())
    });
}

#[test]
fn a_cartesian_communicator_has_the_mesh_layout() {
    on_ranks(6, |world| {
        let mesh =
            ProcessMesh::new(world, [2, 3], ["y", "x"])?.with_periodic(["x"])?.reorder(["x"])?;
        let cartesian = mesh.to_cartesian()?;
        let layout = cartesian.get_layout();
        assert_eq!((layout.dims, layout.periods), (vec![3, 2], vec![true, false]));
        assert_eq!(layout.coords, [world.rank() as i32 % 3, world.rank() as i32 / 3]);
        assert_eq!(Some(cartesian.rank() as usize), mesh.rank_of(world.rank()));
        Ok(())
    });
}

#[test]
fn bad_meshes_are_named() {
    on_ranks(4, |world| {
        assert_refused(ProcessMesh::new(world, [2, 2], ["x", "x"]), &["\"x\"", "twice"]);
        assert_refused(
            ProcessMesh::from_ranks(world, array![1, 3, 1], ["x"]),
            &["process id 1", "twice"],
        );
        assert_refused(
            ProcessMesh::new(world, [2, 2], ["x"]),
            &["dimension names", "must be 2, not 1"],
        );
        assert_refused(
            ProcessMesh::from_ranks(world, array![0, 4], ["x"]),
            &["process id 4", "size is 4"],
        );
        let error =
            assert_refused(ProcessMesh::new(world, [2, 3], ["x", "y"]), &["[2, 3]", "4 processes"]);
        assert_matches!(error, Error::ShapeDoesNotFit { processes: 4, .. });
        let mesh = ProcessMesh::new(world, [2, 2], ["x", "y"])?;
        assert_refused(mesh.submesh(["z"]), &["\"z\"", "[\"x\", \"y\"]"]);
        assert_refused(mesh.comm_along(2), &["dimension 2"]);
        Ok(())
    });
}

#[test]
fn communicators_are_reused_and_freed() {
    on_ranks(2, |world| {
        let mesh = ProcessMesh::new(world, [2, 1], ["y", "x"])?;
        let live = counters::COMMUNICATORS.get();
        for _ in 0..5000 {
            assert_eq!(
                (mesh.comm_along("y")?.size(), mesh.submesh(["x", "y"])?.comm()?.size()),
                (2, 2)
            );
        }
        assert_eq!(counters::COMMUNICATORS.get(), live);
        for _ in 0..5000 {
            ProcessMesh::balanced(world, ["p"])?;
            // Idle ones are freed in batches.
            assert!(counters::COMMUNICATORS.get() <= live + 17);
        }

        let plain = Layout::new(&mesh, [4], ["y"])?;
        for layout in [plain.shared(), plain] {
            let arrays = (0..3000)
                .map(|number| DistArray::from_fn(&layout, |i| number + i))
                .collect::<Result<Vec<_>, _>>()?;
            for number in [0, 100, 2999] {
                assert_eq!(arrays[number].all_gather()?, array![0, 1, 2, 3] + number);
            }
        }
        Ok(())
    });
}

#[test]
fn running_out_of_communicators_is_an_error() {
    on_ranks(1, |world| {
        let mut kept = Vec::new();
        let error = loop {
            match world.split(0, 0) {
                Ok(comm) => kept.push(comm),
                Err(error) => break error,
            }
        };
        assert!(
            matches!(error, Error::TooLarge { .. }) && kept.len() + 10 > communicator_limit(),
            "{error}"
        );
        kept.clear();
        assert_eq!(world.split(0, 0)?.size(), 1);
        Ok(())
    });
}
