use super::review::PATIENCE;
use super::*;

const MIB: usize = 1 << 20;
const NOBODY: [[u64; 0]; 2] = [[]; 2];

/// With 12.5 MiB for large transfers. Each connection has the address that it is given with.
fn budget(hosts: &[u8]) -> Budget {
    let limits = Limits { memory_bytes: 48 * MIB, connections: 100, ..Limits::default() };
    let mut budget = Budget::new(limits.fitted());
    for (id, &host) in (0..).zip(hosts) {
        budget.open(id, [192, 0, 2, host].into(), false);
    }
    budget
}

/// The connections that are granted room, and those that are closed.
fn after(budget: &mut Budget, seconds: u64) -> [Vec<u64>; 2] {
    budget.now += Duration::from_secs(seconds);
    let [mut granted, mut evicted] = Default::default();
    while let Some(verdict) = budget.review() {
        match verdict {
            Verdict::Granted(id, _) => Vec::push(&mut granted, id),
            Verdict::Evict(id) => {
                budget.close(id);
                Vec::push(&mut evicted, id);
            }
        }
    }
    [granted, evicted]
}

#[test]
fn an_honest_client_passes_a_flood_and_small_needs_never_see_it() {
    let mut budget = budget(&[[1; 20].as_slice(), &[2], &[1; 20]].concat());
    let taken = (0..40).filter(|&id| budget.reserve(id, Use::Inbox, 6 * MIB));
    assert_eq!(taken.collect::<Vec<_>>(), [0, 1]);
    assert!(budget.reserve(40, Use::Reply, 100 << 10));
    assert_eq!(after(&mut budget, 0), NOBODY);
    assert_eq!(after(&mut budget, 1), [[2, 20], [0, 1]]);
}

#[test]
fn a_user_passes_a_flood_from_its_own_address() {
    let mut budget = budget(&[1; 40]);
    (0..40).for_each(|id| budget.set_user(id, if id == 20 { "ann" } else { "bo" }));
    (0..40).for_each(|id| _ = budget.reserve(id, Use::Reply, 6 * MIB));
    assert_eq!(after(&mut budget, 1), [[2, 20], [0, 1]]);
}

#[test]
fn inboxes_that_must_grow_do_not_wait_for_each_other() {
    let mut budget = budget(&[1; 100]);
    let mut begun: Vec<_> =
        (0..100).filter(|&id| budget.reserve(id, Use::Inbox, 40 << 10)).collect();
    let mut done = 0;
    while !begun.is_empty() {
        let grown: Vec<_> =
            begun.extract_if(.., |id| budget.reserve(*id, Use::Inbox, 120 << 10)).collect();
        assert!(!grown.is_empty());
        done += grown.into_iter().map(|id| budget.set(id, Use::Inbox, 0)).count();
        let [granted, evicted] = after(&mut budget, 0);
        assert_eq!(evicted, [0; 0]);
        begun.retain(|id| !granted.contains(id));
        begun.extend(granted);
    }
    assert_eq!(done, 100);
}

#[test]
fn nobody_is_closed_who_gets_on_or_waits_for_the_node_or_is_in_nobodys_way() {
    let mut budget = budget(&[1, 2, 3]);
    assert!(budget.reserve(0, Use::Inbox, 6 * MIB) && budget.reserve(1, Use::Inbox, 6 * MIB));
    assert_eq!(after(&mut budget, 50), NOBODY);
    assert!(!budget.reserve(2, Use::Reply, MIB));
    budget.moved(0);
    budget.account(1).unwrap().is_held_back = true;
    assert_eq!(after(&mut budget, 0), NOBODY);
    budget.set(0, Use::Inbox, 0);
    assert_eq!(after(&mut budget, 0), [vec![2], vec![]]);
}

#[test]
fn an_address_cannot_keep_the_room_by_trickling() {
    let mut budget = budget(&[1, 1, 2]);
    (0..3).for_each(|id| _ = budget.reserve(id, Use::Inbox, 6 * MIB));
    assert_eq!(after(&mut budget, 0), NOBODY);
    budget.now = PATIENCE;
    (0..2).for_each(|id| budget.moved(id));
    assert_eq!(after(&mut budget, 0), [[2], [0]]);
}

#[test]
fn an_overdraft_costs_the_largest_holder_its_connection_and_a_job_counts_until_it_ends() {
    let mut budget = budget(&[1, 1, 1]);
    [3, 9, 8].into_iter().zip(0..).for_each(|(size, id)| budget.add(id, Use::Work, size * MIB));
    budget.count_job(1, true);
    budget.close(1);
    assert_eq!(after(&mut budget, 0), NOBODY);
    budget.add(2, Use::Work, 5 * MIB);
    assert_eq!(after(&mut budget, 0), [vec![], vec![2]]);
    assert!(!budget.try_reserve(0, Use::Reply, MIB));
    budget.count_job(1, false);
    assert!(budget.try_reserve(0, Use::Reply, MIB));
}

#[test]
fn a_full_house_gives_up_strangers_first_and_then_the_largest_crowd() {
    let mut budget = budget(&[[2].as_slice(), &[1; 99]].concat());
    let victim =
        |budget: &Budget, host| budget.obstacle([192, 0, 2, host].into(), false).unwrap().1;
    (1..100).for_each(|id| budget.set_user(id, "ann"));
    assert_eq!(victim(&budget, 3), Some(0));
    budget.set_user(0, "ann");
    assert!(victim(&budget, 3).is_some_and(|id| id > 0));
    assert_eq!(victim(&budget, 1), None);
}
