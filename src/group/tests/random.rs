//! Clients that do anything at any time, against a log that lags and a coordinator that moves.

use fastrand::Rng;

use super::site::*;
use crate::wire::kafka::*;

/// Joins that are waiting, and which client sent each.
type Joins = Vec<(usize, ReplyTo)>;

fn act(site: &mut Site, rng: &mut Rng, clients: &mut [Client], joins: &mut Joins) {
    let index = rng.usize(..clients.len());
    let client = clients[index];
    match rng.u8(..20) {
        0..5 => joins.push((index, site.join(client))),
        5..9 => _ = site.sync(client, clients),
        9 => _ = site.heartbeat(client),
        10 => _ = site.leave(client),
        11 => clients[index].id = "",
        12 => _ = site.send(8, &client.commit_request("lines", rng.i64(0..3))),
        13 => _ = site.send(8, &Client::OUTSIDER.commit_request("lines", rng.i64(0..3))),
        14 => _ = site.send(2, &DeleteGroupsRequest { groups_names: vec![GROUP] }),
        15 if rng.u8(..4) == 0 => site.reload(0),
        15..18 if !site.unreplicated.is_empty() => site.replicate(),
        _ => site.wait(rng.u64(..5)),
    }
    for (index, to) in joins.extract_if(.., |(_, to)| !site.is_waiting(*to)) {
        let response: JoinGroupResponse<'_> = site.reply(to);
        let is_unknown = response.error_code == ErrorCode::UNKNOWN_MEMBER_ID;
        clients[index].id = if is_unknown { "" } else { response.member_id };
        clients[index].generation = response.generation_id;
    }
}

#[test]
fn every_request_is_answered_once_and_memory_ends_up_equal_to_the_log() {
    for seed in 0..100 {
        let (mut site, mut rng, mut joins) = (Site::new(), Rng::with_seed(seed), Joins::new());
        let mut clients = [None, None, Some("gw1"), Some("gw1"), Some("gw2")]
            .map(|instance| Client { instance, ..Client::default() });
        (site.is_stalled, site.surely_current) = (true, true);
        for _ in 0..300 {
            act(&mut site, &mut rng, &mut clients, &mut joins);
        }
        site.is_stalled = false;
        site.collect();
        site.wait(600);
        assert_eq!(site.replies.len() as u64, site.requests_sent, "seed {seed}");
        assert_eq!((site.state().1, site.groups.next_deadline()), (0, None), "seed {seed}");

        let committed = site.committed("lines");
        site.reload(0);
        assert_eq!((site.committed("lines"), site.state().1), (committed, 0), "seed {seed}");
    }
}
