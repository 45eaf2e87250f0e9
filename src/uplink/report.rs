//! The uplink's state, as `pipit uplink status --json` prints it and the status topic carries it.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, SharedLedger};
use super::outgoing::{Outgoing, Problem, milliseconds};
use super::settings::{Delivery, Settings};
use crate::cluster::Image;
use crate::group::Clock;
use crate::wire::ids::{NodeId, show_id};

/// Of each topic, besides those in its progress.
const OPEN_GAPS_SHOWN: usize = 32;
const NO_QUORUM: &str = "this site has no controller, without which forwarding may stop; start a majority of the voters";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub site: String,
    pub cluster_id: String,
    /// `None` if the site has no uplink.
    pub forwarder: Option<NodeId>,
    /// `None` until this forwarder has reached the far side.
    pub delivery: Option<Delivery>,
    /// Why it is not exactly once.
    pub delivery_reason: Option<String>,
    /// What stops all topics now.
    pub error: Option<String>,
    /// Of all topics, deleted ones included.
    pub dropped: u64,
    pub topics: Vec<TopicReport>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicReport {
    pub name: String,
    pub far_name: String,
    /// In offsets. `None` while the leader of any partition has not been heard.
    pub backlog: Option<u64>,
    pub oldest_unsent_seconds: Option<u64>,
    /// By the forwarder's date, in milliseconds since 1970.
    pub last_success_ms: Option<i64>,
    /// `None` also if it was before this forwarder's time and the date is not to be believed.
    pub last_success_seconds_ago: Option<u64>,
    /// Whether `last_error` still holds some of it up.
    pub failing: bool,
    pub last_error: Option<String>,
    pub last_error_seconds_ago: Option<u64>,
    pub records_sent: u64,
    pub bytes_sent: u64,
    pub dead_letters: u64,
    pub dropped: u64,
    pub dropped_offsets: Vec<Gap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub partition: i32,
    pub first: i64,
    pub last: i64,
}

impl Gap {
    fn of(partition: i32, offsets: &Range<i64>) -> Self {
        Self { partition, first: offsets.start, last: offsets.end.saturating_sub(1) }
    }
}

fn seconds_between(then_ms: i64, now_ms: i64) -> Option<u64> {
    u64::try_from(now_ms.saturating_sub(then_ms)).ok().map(|ms| ms / 1000)
}

impl Report {
    /// From the metadata alone, for when the forwarder cannot be asked.
    pub fn as_noted(image: &Image, settings: &Settings, Clock { now, wall_ms }: Clock) -> Self {
        let forwarder = image.uplink.forwarder.filter(|_| image.has_uplink());
        let cause = match forwarder {
            Some(node) => format!(
                "node {node} is the forwarder and is not at work; another takes over if it has \
                 [uplink] in its settings and a majority of the voters is running"
            ),
            None if settings.bootstrap.is_empty() => {
                return Self { cluster_id: show_id(image.mark.id), ..Self::default() };
            }
            None => "no node is the forwarder yet; that needs a majority of the voters".to_owned(),
        };
        let shared = SharedLedger::new(settings.clone());
        let mut ledger = shared.lock();
        ledger.load(image, true);
        (ledger.problem, ledger.date_lead_ms) =
            (Some(Problem { cause, at: now }), wall_ms - milliseconds(now));
        Self { forwarder, ..ledger.report(now) }
    }
}

impl Ledger {
    pub fn report(&self, now: Duration) -> Report {
        let mut chosen: Vec<_> = self.chosen().collect();
        chosen.sort_unstable_by_key(|topic| &*topic.name);
        let topics: Vec<_> = chosen.into_iter().map(|topic| self.report_on(topic, now)).collect();
        let (delivery, reason) = self.delivery.clone().unzip();
        let cut_off = self.is_cut_off.then(|| NO_QUORUM.to_owned());
        Report {
            site: self.settings.site_name(&self.cluster_id).to_owned(),
            cluster_id: self.cluster_id.clone(),
            forwarder: self.uplink.forwarder,
            delivery,
            delivery_reason: reason.flatten(),
            error: self.problem.as_ref().map(|it| it.cause.clone()).or(cut_off),
            dropped: topics
                .iter()
                .map(|it| it.dropped)
                .fold(self.uplink.dropped, u64::saturating_add),
            topics,
            notices: self.uplink.notices.clone(),
        }
    }

    fn report_on(&self, topic: &Outgoing, now: Duration) -> TopicReport {
        let (progress, now_ms) = (&topic.progress, milliseconds(now));
        let mut gaps: Vec<_> = progress.gaps.iter().map(|it| Gap::of(it.0, &it.1)).collect();
        let (mut backlog, mut dropped) = (Some(0), progress.dropped);
        for (index, partition) in topic.partitions.iter().enumerate() {
            let unsent = topic.unsent(index);
            let start = partition.extent.map_or(unsent.start, |it| it.start.max(unsent.start));
            let waiting = partition.extent.map(|_| unsent.end.max(start).abs_diff(start));
            backlog = backlog.zip(waiting).map(|(sum, more): (u64, _)| sum.saturating_add(more));
            // These join the progress when the forwarder passes them.
            dropped = dropped.saturating_add(start.abs_diff(unsent.start));
            if start > unsent.start && gaps.len() < progress.gaps.len() + OPEN_GAPS_SHOWN {
                gaps.push(Gap::of(index as i32, &(unsent.start..start)));
            }
        }
        let oldest_ms = topic.partitions.iter().filter_map(|it| it.since_ms).min();
        let by_date = || seconds_between(progress.sent_at_ms?, now_ms + self.date_lead_ms);
        let is_held_up = backlog != Some(0) && !topic.is_failing() && self.problem.is_some();
        let problem = if is_held_up { &self.problem } else { &topic.problem };
        TopicReport {
            name: topic.name.to_string(),
            far_name: self.settings.far_name(&topic.name),
            backlog,
            oldest_unsent_seconds: oldest_ms.and_then(|then| seconds_between(then, now_ms)),
            last_success_ms: progress.sent_at_ms,
            last_success_seconds_ago: (topic.sent_at.map(|at| now.saturating_sub(at).as_secs()))
                .or_else(by_date),
            failing: is_held_up || topic.is_failing(),
            last_error: problem.as_ref().map(|it| it.cause.clone()),
            last_error_seconds_ago: problem.as_ref().map(|it| now.saturating_sub(it.at).as_secs()),
            records_sent: progress.records,
            bytes_sent: progress.bytes,
            dead_letters: progress.dead_letters,
            dropped,
            dropped_offsets: gaps,
        }
    }
}
