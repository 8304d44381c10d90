//! What the ranks do in each model. Rank 0 is the one that pushes and lends.

use crate::{
    chunks::{
        Entry,
        Outbox::{Agreed, Early},
    },
    node::{Model, Outcome, Rank},
};

/// Makes a test of each model, and lists them all.
macro_rules! models {
    ($($name:ident: $ranks:literal ranks, depth $depth:literal, $lines:literal lines;)*) => {
        pub static ALL: &[(&str, &Model)] = &[$((stringify!($name), &$name::MODEL)),*];
        $(mod $name {
            pub static MODEL: super::Model = super::Model {
                ranks: $ranks,
                depth: $depth,
                outbox_lines: $lines,
                program: super::$name,
            };

            #[test]
            fn holds_in_every_order() {
                MODEL.check();
            }
        })*
    };
}

models! {
    read_only_loan: 2 ranks, depth 2, 1 lines;
    writable_loan: 2 ranks, depth 2, 1 lines;
    header_slots_are_reused: 2 ranks, depth 1, 1 lines;
    queue_slots_wrap: 2 ranks, depth 2, 8 lines;
    outbox_space_is_reused: 2 ranks, depth 8, 3 lines;
    two_peers_read_one_chunk: 3 ranks, depth 4, 1 lines;
    early_entries_are_retracted: 2 ranks, depth 2, 1 lines;
    retraction_spares_unread_chunks: 2 ranks, depth 2, 2 lines;
}

const WINDOW: u64 = 7;

/// The lender writes its block before and after the loan.
fn read_only_loan(rank: &mut Rank) -> Outcome {
    for value in [10, 20] {
        if rank.me == 0 {
            rank.block().set(value);
            rank.lend(1, Agreed, WINDOW, false)?;
            assert_eq!(rank.block().get(), value, "the lender may read meanwhile");
            rank.wait_for_return(1)?;
        } else {
            let loan = Entry::Loan { window: WINDOW, is_writable: false };
            rank.borrow(0, loan, |block| assert_eq!(block.get(), value))?;
        }
    }
    Ok(())
}

fn writable_loan(rank: &mut Rank) -> Outcome {
    for value in [10, 20] {
        if rank.me == 0 {
            rank.block().set(value);
            rank.lend(1, Agreed, WINDOW, true)?;
            rank.wait_for_return(1)?;
            assert_eq!(rank.block().get(), value + 1);
        } else {
            let loan = Entry::Loan { window: WINDOW, is_writable: true };
            rank.borrow(0, loan, |block| block.set(block.get() + 1))?;
        }
    }
    Ok(())
}

/// Each of the two slots is written twice, with payloads that end on and off a word's end.
fn header_slots_are_reused(rank: &mut Rank) -> Outcome {
    for (call, payload_len) in [(1, 11), (2, 16), (3, 3), (4, 0)] {
        let sent_by = |sender: usize| {
            let header = 100 * sender as u8 + 20 * call;
            (u64::from(header), (header..header + payload_len).collect::<Vec<u8>>())
        };
        let (header, payload) = sent_by(rank.me);
        rank.propose(header, &payload);
        assert_eq!(rank.receive_header()?, sent_by(1 - rank.me));
    }
    Ok(())
}

/// Rank 0 pushes each chunk once, and all other ranks read it.
fn stream(rank: &Rank, readers: &[usize], chunks: &[&[u64]]) -> Outcome {
    for &chunk in chunks {
        if rank.me == 0 {
            rank.push(readers, Agreed, chunk)?;
        } else {
            assert_eq!(rank.pop(0)?, chunk);
        }
    }
    Ok(())
}

/// The outbox has room for all, so only the slots hold the writer back.
fn queue_slots_wrap(rank: &mut Rank) -> Outcome {
    stream(rank, &[1], &[&[1], &[2], &[3], &[4], &[5]])
}

/// The queue has slots for all, so only the outbox holds the writer back.
fn outbox_space_is_reused(rank: &mut Rank) -> Outcome {
    stream(rank, &[1], &[&[1, 2], &[3], &[4], &[5, 6]])
}

/// The second chunk takes the place of the first, so it must wait for both readers.
fn two_peers_read_one_chunk(rank: &mut Rank) -> Outcome {
    stream(rank, &[1, 2], &[&[1], &[2]])
}

/// The start of a call as a transfer makes it: the header goes first, `send_early` runs while it
/// travels, and the peer's header decides. Gives `None` if the calls agree, and otherwise the peers
/// whose loans were taken back.
fn begin_call(
    rank: &mut Rank,
    call: u64,
    send_early: impl FnOnce(&Rank) -> Outcome,
) -> Outcome<Option<Vec<usize>>> {
    rank.propose(call, &[]);
    send_early(rank)?;
    if rank.receive_header()?.0 == call {
        rank.queues.confirm();
        return Ok(None);
    }
    let mut borrowers = Vec::new();
    rank.queues.retract(|peer| borrowers.push(peer));
    Ok(Some(borrowers))
}

const NOTHING: fn(&Rank) -> Outcome = |_| Ok(());

/// The call after a failed one uses the same slots and space, with the kinds of entry swapped. The
/// reader may look before they are written, and must not find the retracted ones there.
fn early_entries_are_retracted(rank: &mut Rank) -> Outcome {
    if rank.me == 1 {
        assert_eq!(begin_call(rank, 1, NOTHING)?, Some(vec![]));
        assert_eq!(begin_call(rank, 3, NOTHING)?, None);
        let loan = Entry::Loan { window: WINDOW, is_writable: false };
        rank.borrow(0, loan, |block| assert_eq!(block.get(), 20))?;
        assert_eq!(rank.pop(0)?, [30]);
        return Ok(());
    }
    let chunk_and_loan = |rank: &Rank| {
        rank.push(&[1], Early, &[10])?;
        rank.lend(1, Early, WINDOW, true)
    };
    assert_eq!(begin_call(rank, 2, chunk_and_loan)?, Some(vec![1]));
    assert!(rank.queues.is_empty(1));
    rank.block().set(20);
    let loan_and_chunk = |rank: &Rank| {
        rank.lend(1, Early, WINDOW, false)?;
        assert!(rank.push(&[1], Early, &[30]).is_ok(), "the retracted space is free at once");
        Ok(())
    };
    assert_eq!(begin_call(rank, 3, loan_and_chunk)?, None);
    rank.wait_for_return(1)?;
    rank.block().set(40);
    Ok(())
}

/// The writer goes on to a call that fails while the reader is still in the one before. What it
/// retracts lies both in a fresh slot and in one that has been used.
fn retraction_spares_unread_chunks(rank: &mut Rank) -> Outcome {
    if rank.me == 1 {
        assert_eq!(begin_call(rank, 1, NOTHING)?, None);
        assert_eq!(rank.pop(0)?, [10]);
        assert_eq!(begin_call(rank, 2, NOTHING)?, Some(vec![]));
        assert_eq!(begin_call(rank, 4, NOTHING)?, None);
        assert_eq!(rank.pop(0)?, [40, 41]);
        assert_eq!(rank.queues.front(0), None);
        return Ok(());
    }
    assert_eq!(begin_call(rank, 1, |rank| rank.push(&[1], Early, &[10]))?, None);
    let two_chunks = |rank: &Rank| {
        rank.push(&[1], Early, &[20])?;
        rank.push(&[1], Early, &[30])
    };
    assert_eq!(begin_call(rank, 3, two_chunks)?, Some(vec![]));
    assert_eq!(begin_call(rank, 4, |rank| rank.push(&[1], Early, &[40, 41]))?, None);
    Ok(())
}
