//! Who hears from whom in an agreement: recursive doubling, as in a short `MPI_Allreduce`.
//!
//! Ranks meet in groups, and all in a group merge the same parts in the same order. So every rank
//! ends with the same bits, even if merging is not commutative or rounds.

/// One round of one rank.
pub struct Round<P> {
    /// Whom it sends what it has.
    pub sends: Vec<P>,
    /// The parts that it merges, in the order of the ranks that they stand for. `None` is its own.
    pub parts: Vec<Option<P>>,
}

/// The rounds of the rank at `position` among `size`, in groups of at most `radix`, a power of two.
/// A rank sends at most once to any other.
pub fn rounds<P: Copy>(
    size: usize,
    position: usize,
    radix: usize,
    peer: impl Fn(usize) -> P,
) -> Vec<Round<P>> {
    // The groups need a power of two. So the first ranks pair up, and one of each pair stands in.
    let core = if size <= radix { size } else { 1 << size.ilog2() };
    let pairs = size - core;
    let partner = (position < 2 * pairs).then(|| peer(position ^ 1));
    if let Some(stand_in) = partner.filter(|_| position % 2 == 1) {
        return vec![Round { sends: vec![stand_in], parts: vec![Some(stand_in)] }];
    }
    let in_core = position - pairs.min(position / 2);
    let core_peer = |index: usize| (index != in_core).then(|| peer(index + index.min(pairs)));

    let mut rounds = Vec::new();
    rounds.extend(partner.map(|other| Round { sends: Vec::new(), parts: vec![None, Some(other)] }));
    let mut stride = 1;
    while stride < core {
        let group = radix.min(core / stride);
        let first = in_core - in_core / stride % group * stride;
        let parts: Vec<_> = (0..group).map(|index| core_peer(first + index * stride)).collect();
        rounds.push(Round { sends: parts.iter().flatten().copied().collect(), parts });
        stride *= group;
    }
    rounds.extend(partner.map(|other| Round { sends: vec![other], parts: vec![None] }));
    rounds
}

#[cfg(test)]
mod tests {
    use super::rounds;
    use std::collections::HashMap;

    /// With the merge written out as text, equal results mean equal bits.
    #[test]
    fn all_ranks_merge_everything_in_one_order() {
        for (size, radix) in (1..70).flat_map(|size| [(size, 2), (size, 8)]) {
            let plans: Vec<_> = (0..size).map(|at| rounds(size, at, radix, |peer| peer)).collect();
            let mut values: Vec<String> = (0..size).map(|rank| rank.to_string()).collect();
            let (mut next, mut sent) = (vec![0; size], HashMap::new());
            for rank in (0..size).cycle().take(size * 30) {
                let Some(round) = plans[rank].get(next[rank]) else { continue };
                for &to in &round.sends {
                    sent.entry((rank, to)).or_insert_with(|| values[rank].clone());
                }
                let part = |from: &Option<usize>| {
                    from.map_or(Some(&values[rank]), |from| sent.get(&(from, rank))).cloned()
                };
                if let Some(parts) = round.parts.iter().map(part).collect::<Option<Vec<_>>>() {
                    values[rank] = parts.into_iter().reduce(|a, b| format!("({a} {b})")).unwrap();
                    next[rank] += 1;
                }
            }
            let in_order = (0..size).map(|rank| rank.to_string()).collect::<Vec<_>>().join(" ");
            assert_eq!(values[0].replace(['(', ')'], ""), in_order);
            assert!(values.iter().all(|value| *value == values[0]));
            let sends =
                |rank: usize| plans[rank].iter().map(|round| round.sends.len()).sum::<usize>();
            assert_eq!(sent.len(), (0..size).map(sends).sum::<usize>(), "one for each pair");
            let most = size.next_power_of_two().ilog2() as usize;
            assert!(radix > 2 || (0..size).all(|rank| sends(rank) <= most));
        }
    }
}
