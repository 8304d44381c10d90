//! Tests that need the hosts and small file systems that `ci/hosts.sh` makes.

use crate::{
    nodes::{check_table, check_two_levels},
    support::assert_refused,
};
use procmesh::{
    DistArray, Layout, Nodes, ProcessMesh,
    ndarray::{Array2, array},
    testing::on_ranks,
};
use std::{env, path::Path};

/// The host of each rank, as the launcher of `ci/hosts.sh` deals them.
fn hosts() -> Vec<String> {
    env::var("HOST_OF_RANK").expect("ci/hosts.sh").split(' ').map(String::from).collect()
}

#[test]
#[ignore = "needs ci/hosts.sh"]
fn several_hosts_are_found_and_crossed() {
    on_ranks(5, |world| {
        let (nodes, hosts) = (Nodes::new(world)?, hosts());
        assert_eq!(nodes.names()[nodes.index()], hosts[world.rank()]);
        assert_eq!(
            nodes.local().size(),
            hosts[..5].iter().filter(|host| **host == hosts[world.rank()]).count()
        );
        assert!(nodes.count() > 1);
        check_two_levels(world, &nodes, 3000)?;

        // Sharing follows the memory, though all ranks claim one host.
        let as_one = Nodes::by_name(world, "same")?;
        check_two_levels(world, &as_one, 3)?;
        (0..5).try_for_each(|root| check_table(world, &as_one, root))
    });
}

#[test]
#[ignore = "needs ci/hosts.sh"]
fn small_shared_memory_falls_back_to_ordinary() {
    on_ranks(2, |world| {
        let mesh = ProcessMesh::balanced(world, ["p"])?;
        let columns = Layout::new(&mesh, [4096, 4096], [None, Some("p")])?.with_halo(1).shared();
        let mut array = DistArray::from_fn(&columns, |(i, j)| 4096 * i + j)?;
        array.exchange_halo()?;
        assert!(
            !array.is_shared()
                && array.padded()[[1, [2049, 0][world.rank()]]] == 2048 - world.rank()
        );
        assert!(array.gather(0)?.is_none_or(
            |whole| whole == Array2::from_shape_fn((4096, 4096), |(i, j)| 4096 * i + j)
        ));
        let table = Nodes::new(world)?.share(array![[7u64]].broadcast((4096, 4096)), 0)?;
        assert!(!table.is_shared() && table.view()[[4095, 4095]] == 7);

        // Many small arrays use it up bit by bit.
        let small = Layout::new(&mesh, 1 << 20, ["p"])?.shared();
        let arrays = (0..20)
            .map(|number| DistArray::from_fn(&small, |_| number as u32))
            .collect::<Result<Vec<_>, _>>()?;
        assert_eq!(
            (arrays[0].is_shared(), arrays[19].is_shared()),
            (env::var("EXPECT_WINDOWS")? == "yes", false)
        );
        assert_eq!((arrays[1].sum()?, arrays[19].sum()?), (1 << 20, 19 << 20));
        Ok(())
    });
}

#[test]
#[ignore = "needs ci/hosts.sh"]
fn full_disk_leaves_the_old_file() {
    on_ranks(3, |world| {
        let (mesh, folder) = (ProcessMesh::balanced(world, ["p"])?, env::var("SMALL_DISK")?);
        let (small, path) =
            (Layout::new(&mesh, 1000, ["p"])?, Path::new(&folder).join("field.npy"));
        DistArray::from_fn(&small, |i| i)?.write_npy(&path)?;
        assert_refused(
            DistArray::from_fn(&Layout::new(&mesh, 1 << 20, ["p"])?, |i| i)?.write_npy(&path),
            &["field.npy"],
        );
        assert_eq!(DistArray::<usize, _>::read_npy(&small, &path)?.sum()?, 499_500);
        let mounted =
            DistArray::from_fn(&small, |i| i)?.write_npy(path.with_file_name("mounted.npy"));
        assert_refused(mounted, &["mounted.npy", "bind-mounted"]);

        let checkpoints = procmesh::Checkpoints::open(world, &folder)?.keep(1);
        let save = |step, len| {
            let array = DistArray::from_fn(&Layout::new(&mesh, len, ["p"])?, |i| i)?;
            checkpoints.save(step, |out| Ok(out.array("u", &array)?))
        };
        save(1, 1000)?;
        assert_refused(save(2, 1 << 20), &["step-00000002", "No space"]);
        assert_eq!(checkpoints.latest()?.unwrap().array::<usize, _>("u", &small)?.sum()?, 499_500);
        assert_eq!(std::fs::read_dir(folder)?.count(), 4, "no draft is left");
        Ok(())
    });
}
