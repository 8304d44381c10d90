//! Nodes, with made-up host names. `hosts` has the tests on real ones.

use crate::support::{Outcome, assert_refused, both_ways, by_messages, in_small_chunks};
use procmesh::{
    Comm, Error, Max, Nodes, ProcessMesh, Sum,
    ndarray::{Array2, ArrayView1},
    testing::on_ranks,
};
use std::{assert_matches, thread, time::Duration};

#[test]
fn awkward_hashes_do_not_merge_hosts() {
    assert_eq!(crc32fast::hash(b"plumless"), crc32fast::hash(b"buckeroo"));
    on_ranks(4, |world| {
        for names in [["node0", "node1"], ["plumless", "buckeroo"], ["", "\0"]] {
            let nodes = Nodes::by_name(world, names[world.rank() % 2])?;
            assert_eq!((nodes.count(), nodes.ranks()), (2, &[vec![0, 2], vec![1, 3]][..]));
            assert_eq!(nodes.names(), names);
        }
        Ok(())
    });
}

#[test]
fn leaders_pass_a_value_down() {
    on_ranks(8, |world| {
        let nodes = Nodes::by_name(world, ["b", "a"][world.rank() / 4])?;
        let mut value = [if world.rank() == 0 { 1000 } else { 0 }];
        if nodes.is_leader() {
            nodes.peers().broadcast(&mut value, 0)?;
            value[0] += world.rank();
        }
        nodes.local().broadcast(&mut value, 0)?;
        assert_eq!(value, [[1000], [1004]][world.rank() / 4]);
        Ok(())
    });
}

#[test]
fn peers_are_in_node_order_on_unequal_nodes() {
    on_ranks(4, |world| {
        let nodes = Nodes::by_name(world, ["A", "A", "A", "B"][world.rank()])?;
        assert_eq!(
            nodes.peers().all_gather(world.rank())?,
            [&[0, 3][..], &[1], &[2], &[0, 3]][world.rank()]
        );
        let mut value = [world.rank()];
        nodes.broadcast(&mut value, 2)?;
        assert_eq!(value, [2]);
        let error =
            assert_refused(ProcessMesh::by_node(&nodes, ["node", "core"]), &["[3, 1]", "tiled"]);
        assert_matches!(error, Error::UnequalNodes { .. });

        let crossed = Nodes::by_name(world, ["A", "B", "B", "A"][world.rank()])?;
        assert_eq!(crossed.peers().all_gather(world.rank())?, [[0, 1], [3, 2]][world.rank() / 2]);
        assert_eq!(ProcessMesh::by_node(&crossed, ["node", "core"])?.process_ids(), [0, 3, 1, 2]);
        assert_eq!(ProcessMesh::tiled(&crossed, [4], ["x"])?.process_ids(), [0, 3, 1, 2]);
        Ok(())
    });
}

pub fn check_two_levels(world: &Comm, nodes: &Nodes, len: usize) -> Outcome {
    let (rank, size) = (world.rank(), world.size());
    let of = |rank: usize| (0..len).map(|index| 100 * rank + index).collect::<Vec<_>>();
    let all: Vec<usize> = (0..size).flat_map(of).collect();
    let sums: Vec<usize> =
        (0..len).map(|index| (0..size).map(|rank| 100 * rank + index).sum()).collect();
    for root in 0..size {
        let mut data = of(rank);
        nodes.broadcast(&mut data, root)?;
        assert_eq!(data, of(root));
        nodes.scatter_into((rank == root).then_some(&all), &mut data, root)?;
        assert_eq!(data, of(rank));
        let (mut gathered, mut total) = (vec![0; all.len()], vec![0; len]);
        nodes.gather_into(&data, (rank == root).then_some(&mut gathered), root)?;
        nodes.reduce_into(&data, (rank == root).then_some(&mut total), Sum, root)?;
        assert!(rank != root || (gathered == all && total == sums));
    }
    let mut data = of(rank);
    nodes.all_reduce_in_place(&mut data, Sum)?;
    assert_eq!(data, sums);
    let (root, ranks) = (size - 1, Vec::from_iter(0..size));
    assert_eq!(nodes.gather(rank, root)?, (rank == root).then(|| ranks.clone()));
    assert_eq!(nodes.scatter(Some(&ranks), root)?, rank);
    assert_eq!(
        (nodes.reduce(rank, Max, root)?, nodes.all_reduce(rank, Max)?),
        ((rank == root).then_some(root), root)
    );
    Ok(())
}

#[test]
fn two_levels_equal_one() {
    // A few values travel with the agreement, and more go through the window.
    let cases = [
        ("AABBB", 3),
        ("AABBB", 701),
        ("BACAB", 300),
        ("ABCDE", 300),
        ("AAAAA", 1),
        ("AAAAA", 999),
        ("ABBAB", 0),
    ];
    let check = |world: &Comm, cases: &[(&str, usize)]| {
        cases.iter().try_for_each(|&(hosts, len)| {
            check_two_levels(world, &Nodes::by_name(world, &hosts[world.rank()..][..1])?, len)
        })
    };
    on_ranks(5, |world| check(world, &cases));
    by_messages(3).run(|world| check(world, &[("ABA", 300)]));
    // These take several segments, of which the last is short.
    on_ranks(3, |world| check(world, &[("ABA", 600_001), ("AAA", 200_003)]));
}

#[test]
fn sums_in_two_levels_are_exact_and_the_same_everywhere() {
    on_ranks(5, |world| {
        for hosts in ["AAAAA", "ABABB"] {
            let nodes = Nodes::by_name(world, &hosts[world.rank()..][..1])?;
            let mut large = vec![i32::MAX / 4; 2000];
            assert_refused(nodes.all_reduce_in_place(&mut large, Sum), &["does not fit", "i32"]);
            assert_eq!(large, [i32::MAX / 4; 2000]);

            // Each order of adding these rounds in its own way, and each rank is late in turn.
            let mut rng = fastrand::Rng::with_seed(world.rank() as u64);
            let mine: Vec<f32> = (0..2000).map(|_| rng.f32() * 10f32.powi(rng.i32(0..6))).collect();
            let mut sums = Vec::new();
            for late in 0..3 {
                thread::sleep(Duration::from_millis(if world.rank() == late { 5 } else { 0 }));
                let mut sum = mine.clone();
                nodes.all_reduce_in_place(&mut sum, Sum)?;
                sums.extend(world.all_gather_uneven(&sum)?);
            }
            assert!(sums.iter().all(|sum| *sum == sums[0]));
        }
        Ok(())
    });
}

pub fn check_table(world: &Comm, nodes: &Nodes, root: usize) -> Outcome {
    let values = Array2::from_shape_fn((30, 17), |(i, j)| (root + 100 * i + j) as f32);
    let table = nodes.share((world.rank() == root).then(|| values.t()), root)?;
    assert_eq!(table.view(), values.t());
    assert_eq!(table.is_shared(), std::env::var("PROCMESH_TRANSPORT").is_err());
    Ok(())
}

#[test]
fn a_table_reaches_every_rank() {
    both_ways(3, |world| {
        let nodes = Nodes::by_name(world, world.rank().to_string())?;
        (0..3).try_for_each(|root| check_table(world, &nodes, root))?;
        assert!(nodes.share(Some(ArrayView1::<u8>::from(&[])), 1)?.view().is_empty());
        Ok(())
    });
}

#[test]
fn a_long_reduction_that_fails_writes_nothing_and_the_next_is_right() {
    both_ways(3, |world| {
        let (rank, nodes) = (world.rank(), Nodes::new(world)?);
        let values = |len: usize| Vec::from_iter((0..len).map(|at| (at + rank) as f64));
        for (len, culprit) in [(600, 0), (40_000, 1), (140_001, 2)] {
            // The culprit's values are few enough to travel with the agreement, or nearly the others'.
            for wrong_len in [1, len + 1] {
                let mut data = values(if rank == culprit { wrong_len } else { len });
                let mut result = vec![-1.0; data.len()];
                assert_refused(nodes.all_reduce_in_place(&mut data, Sum), &["disagree"]);
                assert_refused(nodes.reduce_into(&data, Some(&mut result), Sum, 1), &["disagree"]);
                assert!(data == values(data.len()) && result.iter().all(|&value| value == -1.0));
            }
            let mut data = values(len);
            nodes.all_reduce_in_place(&mut data, Sum)?;
            assert!(data.iter().enumerate().all(|(at, &sum)| sum == (3 * at + 3) as f64));
        }
        Ok(())
    });
}

#[test]
fn elements_larger_than_a_chunk_are_reduced() {
    fn check<const N: usize>(nodes: &Nodes) -> Outcome {
        let rank = nodes.parent().rank();
        let mut numbers = Vec::from_iter((0..4 * N).map(|at| (at + rank) as f64));
        nodes.all_reduce_in_place(numbers.as_chunks_mut::<N>().0, Sum)?;
        assert!(numbers.iter().enumerate().all(|(at, &sum)| sum == (3 * at + 3) as f64));
        Ok(())
    }
    in_small_chunks(3, |world| check::<30>(&Nodes::new(world)?));
    on_ranks(3, |world| {
        let nodes = Nodes::new(world)?;
        check::<9000>(&nodes).and(check::<33_000>(&nodes))
    });
}
