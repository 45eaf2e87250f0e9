use super::site::*;
use crate::wire::kafka::{ErrorCode as E, JoinGroupResponse};

fn restarted(client: Client) -> Client {
    Client { instance: client.instance, ..Client::default() }
}

#[test]
fn a_restart_keeps_the_assignment_and_fences_the_old_process() {
    let mut site = Site::new();
    let [leader, old] = site.stable([Some("gw1"), Some("gw2")]);
    site.is_stalled = true;
    let mut new = restarted(old);
    let join = site.join(new);
    assert!(site.is_waiting(join));
    site.replicate();
    assert_eq!(site.joined(&mut new, join).generation_id, 1);

    site.reload(0);
    let sync = site.sync(new, &[]);
    assert_eq!(site.assignment(sync), Ok(old.id));
    assert_eq!(site.heartbeat(leader), E::NONE);
    assert_eq!(site.heartbeat(old), E::FENCED_INSTANCE_ID);
    assert_eq!(site.commit(old, 1), E::FENCED_INSTANCE_ID);
}

#[test]
fn a_restarted_leader_is_kept_from_assigning() {
    let mut site = Site::new();
    let [leader] = site.stable([Some("gw1")]);
    let new = site.call(9, &restarted(leader).join_request());
    assert_eq!((new.leader, new.skip_assignment, new.members.len()), (new.member_id, true, 1));
    let older = site.call(5, &restarted(leader).join_request());
    assert_eq!((older.leader, older.members.len()), (new.member_id, 0));
}

#[test]
fn a_restart_during_a_rebalance_answers_the_old_process() {
    let mut site = Site::new();
    let [old, _] = site.stable([Some("gw1"), None]);
    let old_join = site.join(old);
    let new_join = site.join(restarted(old));
    assert_eq!(site.reply::<JoinGroupResponse<'_>>(old_join).error_code, E::FENCED_INSTANCE_ID);
    assert!(site.is_waiting(new_join));
}

#[test]
fn a_restart_while_the_leader_assigns_starts_over() {
    let mut site = Site::new();
    let [_, old] = site.gather([None, Some("gw2")]);
    site.join(restarted(old));
    assert_eq!(site.state(), ("PreparingRebalance", 2));
}

#[test]
fn a_static_member_that_misses_a_join_keeps_its_place_but_not_the_lead() {
    let mut site = Site::new();
    let [absent, mut present, leaver] = site.stable([Some("gw1"), None, None]);
    site.leave(leaver);
    let join = site.join(present);
    site.wait_beating(REBALANCE_SECONDS, &[absent]);
    let response = site.joined(&mut present, join);
    assert_eq!((response.leader, response.members.len()), (present.id, 2));
}

#[test]
fn an_operator_removes_a_static_member_by_its_instance_id() {
    let mut site = Site::new();
    let [member] = site.stable([Some("gw1")]);
    assert_eq!(site.leave(Client { id: "other", ..member }), E::FENCED_INSTANCE_ID);
    assert_eq!(site.leave(restarted(member)), E::NONE);
    assert_eq!(site.state(), ("Empty", 0));
}
