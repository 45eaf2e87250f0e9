//! What is forwarded, under which names, and how.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::client::Address;
use crate::wire::compression::Compression;
use crate::wire::pattern::Pattern;
use crate::wire::uplink::BULK;

const POSITIONS: &str = "pipit-positions";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Empty if there is no uplink.
    pub bootstrap: Vec<Address>,
    /// This and the next two hold names and patterns.
    pub topics: Vec<String>,
    pub exclude: Vec<String>,
    /// The most urgent first.
    pub priority: Vec<String>,
    pub prefix: String,
    pub origin: Option<String>,
    /// `None` takes the best that the far side allows.
    pub delivery: Option<Delivery>,
    pub interval: Duration,
    pub bytes_per_second: Option<u64>,
    pub compression: Compression,
    pub timeout: Duration,
    pub transaction_timeout: Duration,
    pub dead_letter_topic: Option<String>,
    pub status_topic: Option<String>,
    pub status_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            bootstrap: Vec::new(),
            topics: Vec::new(),
            exclude: Vec::new(),
            priority: Vec::new(),
            prefix: String::new(),
            origin: None,
            delivery: None,
            interval: Duration::from_secs(10),
            bytes_per_second: None,
            compression: Compression::Gzip,
            timeout: Duration::from_secs(30),
            transaction_timeout: Duration::from_secs(60),
            dead_letter_topic: None,
            status_topic: None,
            status_interval: Duration::from_secs(15 * 60),
        }
    }
}

impl Delivery {
    pub fn name(self) -> &'static str {
        match self {
            Self::ExactlyOnce => "exactly-once",
            Self::AtLeastOnce => "at-least-once",
        }
    }
}

impl Settings {
    /// Starts the names of all that is the site's own on the far side, so that one ACL covers it.
    pub(super) fn namespace(&self) -> String {
        match &self.origin {
            Some(origin) if self.prefix.is_empty() => format!("{origin}."),
            _ => self.prefix.clone(),
        }
    }

    pub(super) fn positions_topic(&self) -> String {
        self.namespace() + POSITIONS
    }

    /// A reflashed site is a new cluster, and so shares nothing with its earlier life.
    pub(super) fn transactional_id(&self, cluster_id: &str) -> String {
        format!("{}pipit-{cluster_id}", self.namespace())
    }

    pub(super) fn far_name(&self, topic: &str) -> String {
        format!("{}{topic}", self.prefix)
    }

    pub(super) fn site_name<'a>(&'a self, cluster_id: &'a str) -> &'a str {
        let of_prefix = Some(self.prefix.trim_end_matches(['.', '-', '_']));
        self.origin.as_deref().or(of_prefix).filter(|it| !it.is_empty()).unwrap_or(cluster_id)
    }
}

enum Choice {
    /// Taken as it is, so that a dot in it is only a dot.
    Name(String),
    Pattern(Pattern),
}

/// Says which topics go, and in what order.
pub struct Chooser {
    /// The first that matches decides.
    rules: Vec<(Choice, Option<u8>)>,
}

impl Chooser {
    pub fn new(settings: &Settings) -> Self {
        let mut rules = Vec::new();
        let mut add = |text: &String, rank| {
            let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            let choice = match is_name {
                true => Ok(Choice::Name(text.clone())),
                false => Pattern::new(text).map(Choice::Pattern),
            };
            rules.extend(choice.map(|choice| (choice, rank)));
        };
        settings.dead_letter_topic.iter().chain(&settings.exclude).for_each(|it| add(it, None));
        settings.priority.iter().zip(0..BULK).for_each(|(it, rank)| add(it, Some(rank)));
        settings.topics.iter().for_each(|it| add(it, Some(BULK)));
        Self { rules }
    }

    /// Other sites' positions mean nothing further on.
    pub fn rank(&self, topic: &str) -> Option<u8> {
        let matches = |(choice, _): &&(Choice, _)| match choice {
            Choice::Name(name) => name == topic,
            Choice::Pattern(pattern) => pattern.matches(topic),
        };
        self.rules.iter().find(matches)?.1.filter(|_| !topic.ends_with(POSITIONS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_exact_and_the_first_rule_that_matches_decides() {
        let list = |items: &[&str]| items.iter().map(|it| it.to_string()).collect();
        let chooser = Chooser::new(&Settings {
            topics: list(&["sensors.*", "a.b"]),
            exclude: list(&["sensors.debug"]),
            priority: list(&["fire", "sensors.alarms?"]),
            dead_letter_topic: Some("sensors.refused".into()),
            ..Settings::default()
        });
        let chosen = ["fire", "sensors.alarm", "sensors.heat", "a.b"];
        assert_eq!(chosen.map(|it| chooser.rank(it)), [0, 1, BULK, BULK].map(Some));
        let others =
            ["a-b", "my-sensors", "sensors.debug", "sensors.refused", "sensors.pipit-positions"];
        assert_eq!(others.map(|it| chooser.rank(it)), [None; 5]);
    }
}
