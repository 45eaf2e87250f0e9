//! What follows when the far side turns batches away. Each time the ledger learns something that
//! makes the next try differ: a pause, a smaller batch, or a record that must not be sent.

use std::time::Duration;

use super::causes::is_about_records;
use super::desk::{Desk, Halt};
use super::load::Load;
use super::outgoing::Outgoing;
use super::pipe::Rejection;
use crate::client::{Failure, Setback};

const SUSPECT_FOR: Duration = Duration::from_secs(3600);

pub fn judge(desk: &Desk, loads: &[Load], rejections: Vec<Rejection>) -> Halt {
    let (now, mut halt) = (desk.now(), Halt::Topics);
    let Ok(mut ledger) = desk.ledger() else { return Halt::Deposed };
    for rejection in rejections {
        let Some(load) = loads.iter().find(|load| load.route == rejection.label.route) else {
            halt = Halt::Link(Setback::Passing(Failure::failed(rejection.cause)));
            continue;
        };
        let Some(topic) = ledger.topic(load.id) else { continue };
        let Rejection { label, code, cause, culprits } = rejection;
        let named = culprits.iter().filter_map(|&index| label.origins.get(index as usize));
        let mut places: Vec<_> = named.copied().collect();
        if let ([], [only]) = (&*places, &*label.origins) {
            places.push(*only);
        }
        if !is_about_records(code) || label.origins.is_empty() {
            match topic.retry.until <= now {
                true if code.is_retriable() => topic.stumble(cause, now),
                true => topic.fail(cause, now),
                false => {}
            }
            continue;
        }
        topic.suspect_until = now + SUSPECT_FOR;
        if places.is_empty() {
            topic.halve_batches(label.plain_bytes, now);
        } else if let Some(name) = &desk.settings.dead_letter_topic {
            let shared = cause.as_str().into();
            places.iter().for_each(|&place| topic.refuse(place, &shared));
            set_horizons(topic, load, &places, now);
            topic.complain(
                format!("{}: {cause}; it goes to {name:?} on this site", name_of(places[0])),
                now,
            );
        } else {
            let way_out = "its partition waits; uplink.dead_letter_topic would let it go on";
            for place in places {
                if topic.hold(place, now) {
                    topic.complain(format!("{}: {cause}; {way_out}", name_of(place)), now);
                }
            }
        }
    }
    halt
}

fn name_of((partition, offset): (i32, i64)) -> String {
    format!("the record at offset {offset} of partition {partition}")
}

/// Or else each try would run into new refusals, and none would ever be committed.
fn set_horizons(topic: &mut Outgoing, load: &Load, refused: &[(i32, i64)], now: Duration) {
    let reached = topic.partitions.iter_mut().zip(&load.progress.positions);
    for ((backlog, position), partition) in reached.zip(0..) {
        let last =
            refused.iter().filter(|place| place.0 == partition).map(|place| place.1 + 1).max();
        backlog.horizon = backlog.horizon.max(Some(position.offset)).max(last);
    }
    topic.settle(now);
}
