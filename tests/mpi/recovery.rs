//! After a failed call the ranks are still in step, and the next call gives the right values.

use crate::support::{assert_refused, both_ways};
use procmesh::{DistArray, Layout, ProcessMesh, ndarray::Array2};
use std::panic::{self, AssertUnwindSafe};

#[test]
fn a_caught_panic_in_gather_slabs_is_an_error_on_the_other_ranks() {
    both_ways(3, |world| {
        let layout = Layout::new(&ProcessMesh::balanced(world, ["p"])?, [4, 3], [None, Some("p")])?;
        let array = DistArray::from_fn(&layout, |(i, j)| 10 * i + j)?;
        for (root, bad_row) in [(0, 0), (2, 1), (1, 3)] {
            let attempt = panic::catch_unwind(AssertUnwindSafe(|| {
                array.gather_slabs(24, root, |ranges, _| {
                    assert!(ranges[0].start != bad_row, "the disk is full");
                    Ok(())
                })
            }));
            assert_eq!(attempt.is_err(), world.rank() == root);
            if let Ok(result) = attempt {
                assert_refused(result, &["panicked", "the disk is full"]);
            }
            let mut seen = Vec::new();
            array.gather_slabs(24, root, |_, slab| {
                seen.extend(slab.iter().copied());
                Ok(())
            })?;
            assert!(world.rank() != root || seen == [0, 1, 2, 10, 11, 12, 20, 21, 22, 30, 31, 32]);
        }
        Ok(())
    });
}

#[test]
fn data_sent_ahead_of_a_failed_call_never_arrives() {
    both_ways(4, |world| {
        let (line, rank) = (ProcessMesh::balanced(world, ["p"])?, world.rank());
        // The smaller blocks travel with the headers, and the larger ones in many chunks.
        for (side, is_shared) in [(40, false), (800, false), (800, true)] {
            let layout = |splits: [Option<&str>; 2]| {
                let layout = Layout::new(&line, [side, side], splits)?;
                anyhow::Ok(if is_shared { layout.shared() } else { layout })
            };
            let (rows, columns) = (layout([Some("p"), None])?, layout([None, Some("p")])?);
            let value = |(i, j): (usize, usize)| (1 + i * side + j) as u64;
            let whole = Array2::from_shape_fn((side, side), value);
            let stale_whole = Array2::from_elem((side, side), u64::MAX);
            let fresh = DistArray::from_fn(&rows, value)?;
            let stale = DistArray::from_fn(&rows, |_| u64::MAX)?;
            let mut target = DistArray::<u64, _>::zeros(&columns)?;

            // In each failing call, one rank alone does something else.
            assert_refused(stale.gather(if rank == 3 { 1 } else { 0 }), &["disagree"]);
            assert!(fresh.gather(0)?.is_none_or(|gathered| gathered == whole));

            let root = if rank == 2 { 9 } else { 1 };
            assert_refused(target.scatter_from(Some(stale_whole.view()), root), &["disagree"]);
            let failed = match rank {
                0 => world.barrier(),
                _ => stale.redistribute_into(&mut target),
            };
            assert_refused(failed, &["disagree"]);
            assert!(target.local().iter().all(|&cell| cell == 0), "a failed call has written");

            fresh.redistribute_into(&mut target)?;
            assert!(target.indexed_iter().all(|(at, &cell)| cell == value(at)));
            target.local_mut().fill(0);
            target.scatter_from(Some(whole.view()), 1)?;
            assert!(target.indexed_iter().all(|(at, &cell)| cell == value(at)));
        }
        Ok(())
    });
}
