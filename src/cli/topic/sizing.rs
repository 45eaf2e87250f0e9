//! What a choice of partitions, replicas and retention means for a topic.

use serde::Serialize;

use crate::cli::client::{NewTopic, Setting};

use crate::status::words::{counted, size, span};

const DAY_MS: u64 = 86_400_000;

pub struct Site {
    pub brokers: u64,
    /// `None` if it is no pipit, or does not say.
    pub voters: Option<u64>,
    /// On the fullest card.
    pub room_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct Sizing {
    pub topic: String,
    pub partitions: u64,
    pub replicas: u64,
    /// How many nodes may be lost for good, from all in sync, with no record lost.
    pub records_survive: u64,
    /// How many may be down while `acks=all` goes on unaided.
    pub writes_survive: u64,
    pub retention_ms: Option<u64>,
    /// On all the cards together, if the topic has a limit.
    pub most_bytes: Option<u64>,
    /// What the cards have room for, kept that long.
    pub room_bytes_per_day: Option<u64>,
    pub warnings: Vec<String>,
}

/// `None` also for -1, which is no limit.
fn number(settings: &[Setting], name: &str) -> Option<u64> {
    settings.iter().find(|it| it.name == name)?.value.parse().ok()
}

impl Sizing {
    pub fn of(name: &str, topic: &NewTopic, site: &Site) -> Self {
        let (partitions, replicas) = (topic.partitions.max(1) as u64, topic.replicas.max(1) as u64);
        let expires = topic
            .settings
            .iter()
            .any(|it| it.name == "cleanup.policy" && it.value.contains("delete"));
        let limit = |name| number(&topic.settings, name).filter(|_| expires);
        let minimum = number(&topic.settings, "min.insync.replicas").unwrap_or(1);
        let spare_voters = site.voters.map_or(u64::MAX, |count| count.saturating_sub(1) / 2);
        let retention_ms = limit("retention.ms");
        let cards = site.brokers.min(partitions * replicas).max(replicas);
        let room = site.room_bytes.map(|room| room.saturating_mul(cards) / replicas);
        let mut warnings = Vec::new();
        if replicas == 1 && site.brokers > 1 {
            warnings.push(format!(
                "with a single replica, each partition is offline while its node is down, and lost \
                 with its card; --replicas {} avoids that",
                site.brokers.min(3)
            ));
        }
        Self {
            topic: name.to_owned(),
            partitions,
            replicas,
            records_survive: replicas - 1,
            writes_survive: replicas.saturating_sub(minimum).min(spare_voters),
            retention_ms,
            most_bytes: limit("retention.bytes").map(|it| it.saturating_mul(partitions * replicas)),
            room_bytes_per_day: room
                .zip(retention_ms.filter(|&ms| ms >= DAY_MS))
                .map(|(room, ms)| room / ms.div_ceil(DAY_MS)),
            warnings,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let (partitions, replicas) =
            (counted(self.partitions, "partition"), counted(self.replicas, "replica"));
        let failures = match (self.records_survive, self.writes_survive) {
            (0, _) => "records survive a power cut, but not the loss of their card".to_owned(),
            (lost, 0) => format!(
                "records survive the loss of {}; writes may stop while one is down",
                counted(lost, "node")
            ),
            (lost, down) => format!(
                "records survive the loss of {}; writes go on with {down} down",
                counted(lost, "node")
            ),
        };
        let kept = self
            .retention_ms
            .map_or("with no limit in time".to_owned(), |ms| format!("for {}", span(ms / 1000)));
        let mut disk = format!("each GB of records takes {} GB in all, {kept}", self.replicas);
        disk.extend(self.most_bytes.map(|bytes| format!(", up to about {}", size(bytes))));
        disk.extend(
            self.room_bytes_per_day
                .map(|bytes| format!("; there is room for {} a day", size(bytes))),
        );
        let mut lines = vec![
            format!("topic {:?}: {partitions}, with {replicas} each", self.topic),
            format!("  readers   up to {} in a group can share it", self.partitions),
            format!("  failures  {failures}"),
            format!("  disk      {disk}"),
        ];
        lines.extend(self.warnings.iter().map(|warning| format!("warning: {warning}")));
        lines
    }
}
