//! Dealing partitions to members, who are known here by their place in a list.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Assignor {
    /// As even as the subscriptions allow, moving few partitions.
    #[default]
    Uniform,
    /// Each topic in consecutive runs, so that equal topics are dealt alike.
    Range,
}

/// One topic. Every owner is `None` or one of the subscribers, of which there is at least one.
pub struct Deck {
    pub subscribers: Vec<u16>,
    /// Of each partition.
    pub owners: Vec<Option<u16>>,
}

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|assignor| assignor.name() == name)
    }

    /// Gives every partition an owner. Dealing the result again changes nothing.
    pub fn deal(self, decks: &mut [Deck], members: usize) {
        match self {
            Self::Uniform => uniform(decks, members),
            Self::Range => decks.iter_mut().for_each(range),
        }
    }
}

fn range(Deck { subscribers, owners }: &mut Deck) {
    let (each, extra) = (owners.len() / subscribers.len(), owners.len() % subscribers.len());
    let runs = subscribers.iter().enumerate().flat_map(|(place, &member)| {
        std::iter::repeat_n(Some(member), each + usize::from(place < extra))
    });
    *owners = runs.collect();
}

fn uniform(decks: &mut [Deck], members: usize) {
    let mut loads = vec![0; members];
    let owned = decks.iter().flat_map(|deck| deck.owners.iter().flatten());
    owned.for_each(|&owner| loads[usize::from(owner)] += 1);
    let total: usize = decks.iter().map(|deck| deck.owners.len()).sum();
    // The unowned first, and then those of the overloaded, so that few move twice or needlessly.
    pass(decks, &mut loads, usize::MAX);
    pass(decks, &mut loads, total.div_ceil(members.max(1)));
    // Each move lowers the sum of the loads' squares, so this ends.
    while pass(decks, &mut loads, 0) {}
}

/// Gives the least loaded subscriber each partition that has no owner, or whose owner has more than
/// `tolerated` and two more than it. Says whether any moved.
fn pass(decks: &mut [Deck], loads: &mut [usize], tolerated: usize) -> bool {
    let mut has_moved = false;
    for Deck { subscribers, owners } in decks {
        let lightest_of = |loads: &[usize]| {
            subscribers.iter().copied().min_by_key(|&it| loads[usize::from(it)]).unwrap_or(0)
        };
        let mut lightest = lightest_of(loads);
        for owner in owners.iter_mut().rev() {
            let floor = tolerated.max(loads[usize::from(lightest)] + 1);
            if owner.is_none_or(|owner| loads[usize::from(owner)] > floor) {
                owner.replace(lightest).into_iter().for_each(|old| loads[usize::from(old)] -= 1);
                loads[usize::from(lightest)] += 1;
                (lightest, has_moved) = (lightest_of(loads), true);
            }
        }
    }
    has_moved
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deck(subscribers: &[u16], partitions: usize) -> Deck {
        Deck { subscribers: subscribers.to_vec(), owners: vec![None; partitions] }
    }

    fn owners(decks: &[Deck]) -> Vec<u16> {
        decks.iter().flat_map(|deck| deck.owners.iter().map(|owner| owner.unwrap())).collect()
    }

    #[test]
    fn range_deals_equal_topics_alike() {
        let mut decks = [deck(&[0, 1, 2], 4), deck(&[0, 1, 2], 4), deck(&[1, 2], 1)];
        Assignor::Range.deal(&mut decks, 3);
        assert_eq!(owners(&decks), [0, 0, 1, 2, 0, 0, 1, 2, 1]);
    }

    #[test]
    fn a_newcomer_takes_its_share_and_nothing_else_moves() {
        for (partitions, members) in (0..20).flat_map(|count| (1..8).map(move |it| (count, it))) {
            let everyone: Vec<u16> = (0..=members).collect();
            let mut decks = [partitions, 3].map(|count| deck(&everyone[1..], count));
            Assignor::Uniform.deal(&mut decks, everyone.len());
            let before = owners(&decks);
            decks.iter_mut().for_each(|deck| deck.subscribers = everyone.clone());
            Assignor::Uniform.deal(&mut decks, everyone.len());
            let after = owners(&decks);
            let moved: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).collect();
            assert!(moved.iter().all(|(_, new)| **new == 0));
            let loads = everyone.iter().map(|it| after.iter().filter(|owner| *owner == it).count());
            assert!(loads.clone().max() <= loads.min().map(|least| least + 1));
            Assignor::Uniform.deal(&mut decks, everyone.len());
            assert_eq!(owners(&decks), after);
        }
    }

    #[test]
    fn a_member_with_a_topic_to_itself_gets_less_of_the_shared_one() {
        let mut decks = [deck(&[0, 1], 4), deck(&[0], 4)];
        Assignor::Uniform.deal(&mut decks, 2);
        assert_eq!(owners(&decks), [1, 1, 1, 1, 0, 0, 0, 0]);
    }
}
