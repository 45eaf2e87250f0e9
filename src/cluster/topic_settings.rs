//! A topic's settings, under Kafka's names. One is accepted only if it takes effect.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::wire::batch::MAX_BATCH_BYTES;
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::Refusal;

const DAY_MS: i64 = 86_400_000;

enum Values {
    Number(RangeInclusive<i64>),
    Ratio,
    OneOf([&'static str; 2]),
    SomeOf([&'static str; 2]),
}

const KNOWN: [(&str, Values); 12] = [
    ("cleanup.policy", Values::SomeOf(["delete", "compact"])),
    ("delete.retention.ms", Values::Number(0..=i64::MAX)),
    ("max.compaction.lag.ms", Values::Number(1..=i64::MAX)),
    ("max.message.bytes", Values::Number(0..=MAX_BATCH_BYTES as i64)),
    ("min.cleanable.dirty.ratio", Values::Ratio),
    ("min.compaction.lag.ms", Values::Number(0..=i64::MAX)),
    ("min.insync.replicas", Values::Number(1..=i32::MAX as i64)),
    ("retention.bytes", Values::Number(-1..=i64::MAX)),
    ("retention.ms", Values::Number(-1..=i64::MAX)),
    ("segment.bytes", Values::Number(4096..=1 << 30)),
    ("segment.ms", Values::Number(1..=i64::MAX)),
    ("when.full", Values::OneOf(["drop-oldest", "reject"])),
];

/// The settings that were given. The rest have their defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicSettings(BTreeMap<String, String>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WhenFull {
    #[default]
    DropOldest,
    Reject,
}

/// How a topic's records age. Times are on the retention clock.
#[derive(Clone, Copy, Debug)]
pub struct Cleanup {
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// The longest span of arrivals in one segment.
    pub roll_ms: i64,
    pub compaction: Option<Compacting>,
}

#[derive(Clone, Copy, Debug)]
pub struct Compacting {
    pub lag_ms: (i64, i64),
    pub dirty_ratio: f64,
    pub tombstone_ms: i64,
}

impl FromStr for WhenFull {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "drop-oldest" => Ok(Self::DropOldest),
            "reject" => Ok(Self::Reject),
            _ => Err(()),
        }
    }
}

impl Values {
    /// What to give instead, if `value` will not do.
    fn objection(&self, value: &str) -> Option<String> {
        match self {
            Self::Number(range) if !value.parse().is_ok_and(|number| range.contains(&number)) => {
                Some(format!("a number from {} to {}", range.start(), range.end()))
            }
            Self::Ratio if !value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)) => {
                Some("a number from 0 to 1".to_owned())
            }
            Self::OneOf(words) if !words.contains(&value) => Some(words.join(" or ")),
            Self::SomeOf(words) if !value.split(',').all(|word| words.contains(&word.trim())) => {
                Some(format!("{}, or both with a comma", words.join(" or ")))
            }
            _ => None,
        }
    }
}

impl TopicSettings {
    pub fn of<'a>(given: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, Refusal> {
        let invalid = |message| Err(Refusal::new(ErrorCode::INVALID_CONFIG, message));
        let mut settings = Self::default();
        for (name, value) in given {
            let Some((_, values)) = KNOWN.iter().find(|(known, _)| *known == name) else {
                let known = KNOWN.map(|(name, _)| name).join(", ");
                return invalid(format!(
                    "pipit has no topic setting \"{name:.80}\"; it has {known}"
                ));
            };
            if let Some(expected) = values.objection(value.trim()) {
                return invalid(format!("{name} cannot be \"{value:.80}\"; give {expected}"));
            }
            settings.0.insert(name.to_owned(), value.trim().to_owned());
        }
        let (min, max) = settings.compaction_lag_ms();
        if min > max {
            return invalid(
                "min.compaction.lag.ms cannot be above max.compaction.lag.ms".to_owned(),
            );
        }
        Ok(settings)
    }

    pub fn given(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.parse().ok()
    }

    pub fn max_batch_bytes(&self) -> usize {
        // Kafka's default: a mebibyte and the twelve bytes before a batch's length.
        self.get("max.message.bytes").unwrap_or((1 << 20) + 12)
    }

    pub fn min_in_sync(&self) -> Option<u8> {
        self.get("min.insync.replicas").map(|count: u32| u8::try_from(count).unwrap_or(u8::MAX))
    }

    pub fn segment_bytes(&self) -> Option<u32> {
        self.get("segment.bytes")
    }

    pub fn deletes(&self) -> bool {
        self.0.get("cleanup.policy").is_none_or(|policy| policy.contains("delete"))
    }

    pub fn compacts(&self) -> bool {
        self.0.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    /// Whether its oldest records may go to make room.
    pub fn gives_way(&self, default: WhenFull) -> bool {
        !self.compacts() && self.get("when.full").unwrap_or(default) == WhenFull::DropOldest
    }

    fn compaction_lag_ms(&self) -> (i64, i64) {
        let (min, max) = (self.get("min.compaction.lag.ms"), self.get("max.compaction.lag.ms"));
        (min.unwrap_or(0), max.unwrap_or(i64::MAX))
    }

    pub fn cleanup(&self) -> Cleanup {
        let limit = |name, default| {
            Some(self.get(name).unwrap_or(default)).filter(|&limit| limit >= 0 && self.deletes())
        };
        let retention_ms = limit("retention.ms", 7 * DAY_MS);
        let segment_ms = self.get("segment.ms").unwrap_or(7 * DAY_MS);
        Cleanup {
            retention_ms,
            retention_bytes: limit("retention.bytes", -1).map(i64::unsigned_abs),
            // So a record outlives its retention by a quarter at most, however slow the topic.
            roll_ms: retention_ms.map_or(segment_ms, |ms| segment_ms.min(ms / 4)).max(1),
            compaction: self.compacts().then(|| Compacting {
                lag_ms: self.compaction_lag_ms(),
                dirty_ratio: self.get("min.cleanable.dirty.ratio").unwrap_or(0.5),
                tombstone_ms: self.get("delete.retention.ms").unwrap_or(DAY_MS),
            }),
        }
    }
}
