//! Items that move to the owners of their cells.

use crate::{
    counters::{SENDS, process_bytes},
    random_arrays::{Case, run_cases},
    support::{Outcome, assert_refused, both_ways, by_messages},
};
use fastrand::Rng;
use procmesh::{Error, Layout, ProcessMesh, testing::on_ranks};
use std::{
    assert_matches,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// Its replica, a number of its own, and its index.
type Item = [isize; 7];

fn to_owners(case: &Case, line: &ProcessMesh, rng: &mut Rng, own: &mut Rng) -> Outcome {
    let (layout, goes_far) = (&case.layout, rng.u8(..3) == 0);
    let block = case.block.clone().unwrap_or_default();
    let has_none =
        if goes_far { case.shape.contains(&0) } else { block.iter().any(|on| on.is_empty()) };
    let count = if case.block.is_none() || has_none { 0 } else { own.usize(..600) };
    let new_item = |_| {
        let mut item: Item = [case.replica as isize, own.isize(..), 0, 0, 0, 0, 0];
        for (axis, on) in block.iter().enumerate() {
            let len = case.shape[axis] as isize;
            let near = on.start as isize - 1..on.end as isize + 1;
            let at = own.isize(if goes_far { -2 * len..3 * len } else { near });
            item[2 + axis] = if case.periodic[axis] { at } else { at.clamp(0, len - 1) };
        }
        item
    };
    let start: Vec<Item> = (0..count).map(new_item).collect();
    let is_mine = |item: &Item| {
        let wrapped = |axis: usize| item[2 + axis].rem_euclid(case.shape[axis] as isize) as usize;
        case.block.is_some()
            && item[0] == case.replica as isize
            && (0..block.len()).all(|axis| block[axis].contains(&wrapped(axis)))
    };
    let mut expected = line.comm()?.all_gather_uneven(&start)?.concat();
    expected.retain(is_mine);

    fn index<const N: usize>(item: &Item) -> [isize; N] {
        std::array::from_fn(|axis| item[2 + axis])
    }
    let [mut found, mut again] = [start.clone(), start];
    for items in [&mut found, &mut again] {
        match case.shape.len() {
            0 => layout.migrate(items, index::<0>),
            1 => layout.migrate(items, index::<1>),
            2 => layout.migrate(items, index::<2>),
            3 => layout.migrate(items, index::<3>),
            4 => layout.migrate(items, index::<4>),
            _ => layout.migrate(items, index::<5>),
        }?;
    }
    assert!(found == again, "the order differs for {layout:?}");
    found.sort_unstable();
    expected.sort_unstable();
    assert!(found == expected, "{layout:?}");
    Ok(())
}

#[test]
fn items_reach_the_owners_that_a_serial_search_finds() {
    for (ranks, cases) in [(1, 10), (2, 40), (4, 12), (7, 8)] {
        on_ranks(ranks, |world| run_cases(world, cases, &[to_owners]));
    }
    by_messages(5)
        .env("PROCMESH_CHUNK_LIMIT", "200")
        .run(|world| run_cases(world, 6, &[to_owners]));
}

#[test]
fn long_and_short_buckets_move_between_periodic_slabs() {
    for ranks in [2, 5] {
        both_ways(ranks, |world| {
            let line = ProcessMesh::balanced(world, ["p"])?;
            let slabs = Layout::new(&line, [ranks, 3], [Some("p"), None])?.with_periodic([true; 2]);
            // Between any two ranks go either a megabyte or a few items.
            let bucket = |from: usize, to: usize| {
                let count = if (from + 2 * to).is_multiple_of(3) { 4 } else { 40_000 };
                (0..count).map(move |n| [to as isize - ranks as isize, n - 9, from as isize])
            };
            let mut items = Vec::from_iter((0..ranks).flat_map(|to| bucket(world.rank(), to)));
            let mut expected =
                Vec::from_iter((0..ranks).flat_map(|from| bucket(from, world.rank())));
            slabs.migrate(&mut items, |item| [item[0], item[1]])?;
            items.sort_unstable();
            expected.sort_unstable();
            assert!(items == expected);
            Ok(())
        });
    }
}

#[test]
fn a_large_swap_takes_no_copy_of_the_items() {
    on_ranks(2, |world| {
        let cells = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 2, ["p"])?;
        let (me, other, count) = (world.rank(), 1 - world.rank(), 1 << 14);
        // Room that is never touched takes no memory. Without it, the allocator might copy them all.
        let mut items = Vec::with_capacity(3 * count);
        items.extend((0..count).map(|n| [2 * n + other; 512]));
        let before = process_bytes("status", "VmHWM");
        cells.migrate(&mut items, |item| [item[0] as isize % 2])?;
        let more = process_bytes("status", "VmHWM") - before;
        assert!(more < 8 << 20, "{more} more bytes for 64 MiB of items");
        items.sort_unstable_by_key(|item| item[0]);
        assert!(items.into_iter().eq((0..count).map(|n| [2 * n + me; 512])));
        Ok(())
    });
}

#[test]
fn a_fault_on_one_rank_moves_nothing_and_the_next_call_works() {
    both_ways(4, |world| {
        let cells = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 4, ["p"])?;
        let (is_culprit, start) = (world.rank() == 2, vec![0, 1, 2, 3]);
        let mut items = start.clone();
        let beyond = cells.migrate(&mut items, |&at| [at + isize::from(is_culprit)]);
        assert_refused(beyond, &["rank 2", "index 4", "0..4"]);
        let two_axes = cells.migrate(&mut items, |&at| [at, 0]);
        assert_matches!(two_axes, Err(Error::WrongCount { expected: 1, found: 2, .. }));

        let index_of = |&at: &isize| if is_culprit && at == 3 { panic!("lost") } else { [at] };
        match catch_unwind(AssertUnwindSafe(|| cells.migrate(&mut items, index_of))) {
            Ok(result) => assert!(!is_culprit && result.unwrap_err().to_string().contains("lost")),
            Err(_) => assert!(is_culprit),
        }
        assert_eq!(items, start);
        cells.migrate(&mut items, |&at| [at])?;
        assert_eq!(items, [world.rank() as isize; 4]);
        Ok(())
    });
}

#[test]
fn a_receiver_without_memory_moves_nothing() {
    on_ranks(2, |world| {
        let cells = Layout::new(&ProcessMesh::balanced(world, ["p"])?, 2, ["p"])?;
        let count = [1, 128][world.rank()];
        let mut items = vec![[0u8; 1 << 16]; 16 * count];
        if world.rank() == 0 {
            let bytes = (process_bytes("status", "VmSize") + (32 << 20)) as libc::rlim_t;
            let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
            // SAFETY: the pointer is to a whole `rlimit`.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        }
        assert_refused(cells.migrate(&mut items, |_| [0]), &["rank 0", "cannot allocate"]);
        assert_eq!(items.len(), 16 * count);
        Ok(())
    });
}

#[test]
fn a_short_step_sends_only_to_the_neighbours() {
    by_messages(8).run(|world| {
        let ring = ProcessMesh::balanced(world, ["p"])?.with_periodic(["p"])?;
        let (cells, next) = (Layout::new(&ring, 8, ["p"])?, world.rank() as isize + 1);
        let step = sends(|| cells.migrate(&mut vec![next], |&at| [at]));
        // Two agreements, a count for each of the two neighbours, and the item.
        assert_eq!(step, 2 * sends(|| world.barrier()) + 3);
        Ok(())
    });
}

/// The messages that `call` sends from this rank.
pub fn sends<T>(call: impl FnOnce() -> procmesh::Result<T>) -> isize {
    let before = SENDS.get();
    call().unwrap();
    SENDS.get() - before
}
