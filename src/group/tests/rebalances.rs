use super::site::*;
use crate::group::{MAX_WRITE_BYTES, Settings};
use crate::wire::kafka::{ErrorCode as E, *};

fn join_error(site: &Site, to: ReplyTo) -> E {
    site.reply::<JoinGroupResponse<'_>>(to).error_code
}

#[test]
fn the_first_rebalance_waits_for_members_that_start_together() {
    let mut site = Site::new();
    let (mut first, mut second) = (site.newcomer(), site.newcomer());
    let first_join = site.join(first);
    site.wait(2);
    let second_join = site.join(second);
    site.wait(2);
    assert!(site.is_waiting(first_join));
    site.wait(1);

    let (leader, follower) =
        (site.joined(&mut first, first_join), site.joined(&mut second, second_join));
    assert_eq!((leader.leader, leader.generation_id, leader.members.len()), (first.id, 1, 2));
    assert_eq!((follower.leader, follower.generation_id, follower.members.len()), (first.id, 1, 0));
}

#[test]
fn an_old_client_joins_without_asking_for_an_id() {
    let settings = Settings { initial_rebalance_delay: Default::default(), ..Settings::default() };
    let response = Site::with(settings, 1).call(0, &Client::default().join_request());
    assert_eq!((response.error_code, response.protocol_name), (E::NONE, Some("range")));
    assert!(response.member_id.starts_with("app-"));
}

#[test]
fn assignments_wait_for_the_leader_and_for_the_log() {
    let mut site = Site::new();
    let [leader, follower] = site.gather([None; 2]);
    site.is_stalled = true;
    let follower_sync = site.sync(follower, &[]);
    let leader_sync = site.sync(leader, &[leader, follower]);
    assert!(site.is_waiting(follower_sync) && site.is_waiting(leader_sync));
    site.replicate();
    assert_eq!(site.assignment(follower_sync), Ok(follower.id));
    assert_eq!(site.assignment(leader_sync), Ok(leader.id));
}

#[test]
fn an_assignment_overtaken_by_a_rebalance_is_not_handed_out() {
    let mut site = Site::new();
    let [mut leader] = site.gather([None]);
    site.is_stalled = true;
    let overtaken = site.sync(leader, &[leader]);
    let newcomer = site.newcomer();
    site.join(newcomer);
    assert_eq!(site.assignment(overtaken), Err(E::REBALANCE_IN_PROGRESS));

    let join = site.join(leader);
    site.joined(&mut leader, join);
    let sync = site.sync(leader, &[leader]);
    site.replicate();
    assert!(site.is_waiting(sync));
    site.replicate();
    assert_eq!(site.assignment(sync), Ok(leader.id));
}

#[test]
fn a_newcomer_makes_the_others_join_again() {
    let mut site = Site::new();
    let [mut old] = site.stable([None]);
    let before = old;
    let mut new = site.newcomer();
    assert_eq!(site.heartbeat(old), E::NONE);
    let new_join = site.join(new);
    assert_eq!(site.heartbeat(old), E::REBALANCE_IN_PROGRESS);

    let old_join = site.join(old);
    assert_eq!(site.joined(&mut new, new_join).leader, old.id);
    assert_eq!(site.joined(&mut old, old_join).generation_id, 2);
    assert_eq!(site.heartbeat(before), E::ILLEGAL_GENERATION);
}

#[test]
fn only_the_leader_causes_a_rebalance_by_joining_unchanged() {
    let mut site = Site::new();
    let [leader, mut follower] = site.stable([None; 2]);
    let join = site.join(follower);
    assert_eq!(site.joined(&mut follower, join).generation_id, 1);
    assert_eq!(site.state(), ("Stable", 2));
    site.join(leader);
    assert_eq!(site.state(), ("PreparingRebalance", 2));
}

#[test]
fn a_repeated_join_releases_the_first() {
    let mut site = Site::new();
    let [leader, _] = site.stable([None; 2]);
    let (first, second) = (site.join(leader), site.join(leader));
    assert_eq!(join_error(&site, first), E::REBALANCE_IN_PROGRESS);
    assert!(site.is_waiting(second));
}

#[test]
fn a_member_leaving_completes_a_join() {
    let mut site = Site::new();
    let [leader, mut follower] = site.stable([None; 2]);
    let newcomer = site.newcomer();
    site.join(newcomer);
    let join = site.join(follower);
    assert!(site.is_waiting(join));
    assert_eq!(site.leave(leader), E::NONE);
    assert_ne!(site.joined(&mut follower, join).leader, leader.id);
    assert_eq!(site.leave(leader), E::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_promised_id_holds_up_a_join_until_it_expires() {
    let mut site = Site::new();
    let [mut leader] = site.stable([None]);
    let late = site.newcomer();
    let join = site.join(leader);
    site.wait(SESSION_SECONDS - 1);
    assert!(site.is_waiting(join));
    site.wait(1);
    assert_eq!(site.joined(&mut leader, join).members.len(), 1);
    let too_late = site.join(late);
    assert_eq!(join_error(&site, too_late), E::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_silent_member_is_dropped_and_an_empty_group_needs_no_timer() {
    let mut site = Site::new();
    let [alive, silent] = site.stable([None; 2]);
    site.wait_beating(SESSION_SECONDS - 1, &[alive]);
    assert_eq!(site.state(), ("Stable", 2));
    site.wait(1);
    assert_eq!(site.heartbeat(silent), E::UNKNOWN_MEMBER_ID);
    assert_eq!(site.heartbeat(alive), E::REBALANCE_IN_PROGRESS);

    let request = LeaveGroupRequest { group_id: GROUP, member_id: alive.id, members: vec![] };
    assert_eq!(site.call(0, &request).error_code, E::NONE);
    assert_eq!((site.state(), site.groups.next_deadline()), (("Empty", 0), None));
}

#[test]
fn heartbeats_do_not_excuse_a_member_from_joining() {
    let mut site = Site::new();
    let [mut prompt, stuck] = site.stable([None; 2]);
    let join = site.join(prompt);
    site.wait_beating(REBALANCE_SECONDS - 1, &[stuck]);
    assert!(site.is_waiting(join));
    site.wait(1);
    assert_eq!(site.joined(&mut prompt, join).members.len(), 1);
}

#[test]
fn heartbeats_do_not_excuse_a_leader_from_assigning() {
    let mut site = Site::new();
    let [leader, follower] = site.gather([None; 2]);
    let sync = site.sync(follower, &[]);
    site.wait_beating(REBALANCE_SECONDS, &[leader]);
    assert_eq!(site.assignment(sync), Err(E::REBALANCE_IN_PROGRESS));
    assert_eq!(site.heartbeat(leader), E::UNKNOWN_MEMBER_ID);
}

#[test]
fn the_protocol_is_the_common_one_that_most_prefer() {
    let mut site = Site::new();
    let mut offer = |names: &[&'static str]| {
        let protocols = names.iter().map(|&name| JoinGroupRequestProtocol { name, metadata: b"" });
        let request = Client::default().join_request();
        site.send(3, &JoinGroupRequest { protocols: protocols.collect(), ..request })
    };
    let leader = offer(&["own", "range", "sticky"]);
    offer(&["sticky", "range"]);
    offer(&["sticky", "own", "range"]);
    let misfit = offer(&["own"]);
    assert_eq!(join_error(&site, misfit), E::INCONSISTENT_GROUP_PROTOCOL);
    site.wait(3);
    assert_eq!(site.reply::<JoinGroupResponse<'_>>(leader).protocol_name, Some("sticky"));
}

#[test]
fn bad_joins_are_refused_and_leave_no_group_behind() {
    let mut site = Site::new();
    let good = || Client::default().join_request();
    let (long_id, metadata) = ("g".repeat(1025), &vec![0; MAX_WRITE_BYTES]);
    let huge = vec![JoinGroupRequestProtocol { name: "range", metadata }];
    for (request, expected) in [
        (JoinGroupRequest { group_id: "", ..good() }, E::INVALID_GROUP_ID),
        (JoinGroupRequest { group_id: &long_id, ..good() }, E::INVALID_GROUP_ID),
        (JoinGroupRequest { session_timeout_ms: 5_999, ..good() }, E::INVALID_SESSION_TIMEOUT),
        (JoinGroupRequest { member_id: "stranger", ..good() }, E::UNKNOWN_MEMBER_ID),
        (JoinGroupRequest { protocol_type: "", ..good() }, E::INCONSISTENT_GROUP_PROTOCOL),
        (JoinGroupRequest { protocols: vec![], ..good() }, E::INCONSISTENT_GROUP_PROTOCOL),
        (JoinGroupRequest { protocols: huge, ..good() }, E::GROUP_MAX_SIZE_REACHED),
    ] {
        assert_eq!(site.call(3, &request).error_code, expected);
        assert_eq!(site.state(), ("Dead", 0));
    }
}

#[test]
fn a_full_group_turns_newcomers_away_and_keeps_its_members() {
    let by_count = Settings { max_members_per_group: 2, ..Settings::default() };
    let by_memory = Settings { max_member_bytes: 1000, ..Settings::default() };
    for settings in [by_count, by_memory] {
        let mut site = Site::with(settings, 1);
        let [leader, _] = site.stable([None; 2]);
        let refused = site.join(Client::default());
        assert_eq!(join_error(&site, refused), E::GROUP_MAX_SIZE_REACHED);
        let join = site.join(leader);
        assert!(site.is_waiting(join));
    }
}

#[test]
fn an_assignment_too_large_to_store_starts_another_rebalance() {
    let mut site = Site::new();
    let [leader] = site.gather([None]);
    let (member_id, assignment) = (leader.id, &vec![0; MAX_WRITE_BYTES]);
    let request = SyncGroupRequest {
        group_id: GROUP,
        generation_id: 1,
        member_id,
        assignments: vec![SyncGroupRequestAssignment { member_id, assignment }],
        ..Default::default()
    };
    assert_eq!(site.call(4, &request).error_code, E::UNKNOWN_SERVER_ERROR);
    assert_eq!(site.state(), ("PreparingRebalance", 1));
}
