//! Findings that were mended. Each is built from a seed, so that it outlives changes of format.

use pipit::wire::ids::{LogId, TopicId};
use pipit::wire::peer::{Message, ReplicaMessage, encode};

use crate::targets::script::part;
use crate::targets::{files, folder, peers, session};

const LOG: LogId = LogId { topic: TopicId([1; 16]), partition: 0 };

#[test]
fn a_journal_frame_with_impossible_numbers_counts_as_damaged() {
    const SETTLED: u8 = 3;
    const RESTART: u8 = 11;
    let ends_before_it_starts = ((0_u64, 0_i64), 0_i64, 1_i64, 99_u32, 16_u32, 0_i64, 0_i64, 0_u8);
    let seed = (files::TARGET.seeds)().remove(0);
    for entry in
        [encode(&(SETTLED, LOG, vec![ends_before_it_starts])), encode(&(RESTART, LOG, i64::MIN, 0))]
    {
        assert!(files::TARGET.check(&[seed.clone(), part(folder::FRAME, &[&entry])].concat()));
    }
}

#[test]
fn a_follower_does_not_restart_at_an_offset_that_it_could_not_store() {
    let ends_after_restart = |offset| {
        let mut session = peers::replay(&(peers::TARGET.seeds)()[3]);
        let partitions = session.node.broker.cluster().image().unwrap().partitions();
        let restarts: Vec<_> = partitions
            .map(|(log, _, it)| ReplicaMessage::Restart {
                log,
                epoch: it.leader_epoch,
                offset,
                last_epoch: 0,
            })
            .flat_map(|restart| encode(&Message::Replica(restart)))
            .collect();
        (0..20).for_each(|link| session.step(session::FRAME, &[&[link], &restarts[..]].concat()));
        let logs = session.node.broker.logs();
        logs.ids().any(|log| logs.get(log).unwrap().summary.end == offset)
    };
    assert_eq!([1 << 40, i64::MAX].map(ends_after_restart), [true, false]);
}

#[test]
fn stored_metadata_with_impossible_numbers_is_refused() {
    let seeds = (files::TARGET.seeds)();
    // The identity starts with the store's id, and the other two with an index or a term.
    for (key, number) in [(0_u64, 0_u64), (1, u64::MAX), (2, u64::MAX)] {
        let start = [&[files::USED, folder::NOTE][..], &key.to_le_bytes()].concat();
        let note = seeds.iter().find_map(|seed| seed.strip_prefix(&start[..])).unwrap();
        let (_, rest) = postcard::take_from_bytes::<u64>(note).unwrap();
        assert!(!files::TARGET.check(&[&start[..], &encode(&number), rest].concat()));
    }
}
