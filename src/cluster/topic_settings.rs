//! A topic's settings: changing them, and what they come to.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::setting_table::{CODECS, Setting, invalid, items};
use crate::wire::compression::Compression;
use crate::wire::peer::{Edit, Refusal};
use crate::wire::records::Timestamps;

const DEFAULT_BATCH_BYTES_MAX: usize = 1_048_588;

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

impl WhenFull {
    pub fn name(self) -> &'static str {
        match self {
            Self::DropOldest => "drop-oldest",
            Self::Reject => "reject",
        }
    }
}

impl FromStr for WhenFull {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        [Self::DropOldest, Self::Reject].into_iter().find(|it| it.name() == text).ok_or(())
    }
}

impl TopicSettings {
    pub fn of<'a>(given: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, Refusal> {
        let mut settings = Self::default();
        for (name, value) in given {
            settings.set(Setting::named(name)?, value)?;
        }
        settings.checked()
    }

    pub fn edited(mut self, edits: &[(String, Edit)]) -> Result<Self, Refusal> {
        for (name, edit) in edits {
            let setting = Setting::named(name)?;
            let old = self.value(name).or(setting.default).unwrap_or_default();
            let list: Vec<&str> = match edit {
                Edit::Set(value) => vec![value],
                Edit::Delete => {
                    self.0.remove(name);
                    continue;
                }
                _ if !setting.values.is_list() => {
                    return invalid(format!("{name} is not a list; set it instead"));
                }
                Edit::Append(more) => items(old).chain(items(more)).collect(),
                Edit::Subtract(less) => {
                    items(old).filter(|item| !items(less).any(|it| it == *item)).collect()
                }
            };
            self.set(setting, &list.join(","))?;
        }
        self.checked()
    }

    fn set(&mut self, setting: &Setting, value: &str) -> Result<(), Refusal> {
        setting.check_length(value)?;
        self.0.insert(setting.name.to_owned(), setting.parse(value)?);
        Ok(())
    }

    fn checked(self) -> Result<Self, Refusal> {
        let (min, max) = self.compaction_lag_ms();
        if min > max {
            return invalid(
                "min.compaction.lag.ms cannot be above max.compaction.lag.ms".to_owned(),
            );
        }
        Ok(self)
    }

    /// `None` unless it was given.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn given(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.value(name)?.parse().ok()
    }

    fn or_default<T: FromStr + Default>(&self, name: &str) -> T {
        let default = || Setting::find(name)?.default?.parse().ok();
        self.get(name).or_else(default).unwrap_or_default()
    }

    pub fn max_batch_bytes(&self) -> usize {
        // Each produce request asks, and the table would be searched and its text parsed.
        self.get("max.message.bytes").unwrap_or(DEFAULT_BATCH_BYTES_MAX)
    }

    /// `None` keeps each batch as it was sent.
    pub fn compression(&self) -> Option<Compression> {
        let name = self.value("compression.type")?;
        Compression::from_attributes(CODECS.iter().position(|&known| known == name)? as i16)
    }

    pub fn timestamps(&self, now_ms: i64) -> Timestamps {
        if self.value("message.timestamp.type") == Some("LogAppendTime") {
            return Timestamps::Stamp(now_ms);
        }
        let limit = |name| self.get(name).filter(|&ms: &i64| ms < i64::MAX);
        Timestamps::Between(
            limit("message.timestamp.before.max.ms")
                .map_or(i64::MIN, |ms| now_ms.saturating_sub(ms)),
            limit("message.timestamp.after.max.ms")
                .map_or(i64::MAX, |ms| now_ms.saturating_add(ms)),
        )
    }

    pub fn elects_unclean(&self) -> bool {
        self.or_default("unclean.leader.election.enable")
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
        self.deletes()
            && !self.compacts()
            && self.get("when.full").unwrap_or(default) == WhenFull::DropOldest
    }

    fn compaction_lag_ms(&self) -> (i64, i64) {
        (self.or_default("min.compaction.lag.ms"), self.or_default("max.compaction.lag.ms"))
    }

    pub fn cleanup(&self) -> Cleanup {
        let limit =
            |name| Some(self.or_default(name)).filter(|&it: &i64| it >= 0 && self.deletes());
        let (retention_ms, segment_ms) =
            (limit("retention.ms"), self.or_default::<i64>("segment.ms"));
        Cleanup {
            retention_ms,
            retention_bytes: limit("retention.bytes").map(i64::unsigned_abs),
            // So a record outlives its retention by a quarter at most, however slow the topic.
            roll_ms: retention_ms.map_or(segment_ms, |ms| segment_ms.min(ms / 4)).max(1),
            compaction: self.compacts().then(|| Compacting {
                lag_ms: self.compaction_lag_ms(),
                dirty_ratio: self.or_default("min.cleanable.dirty.ratio"),
                tombstone_ms: self.or_default("delete.retention.ms"),
            }),
        }
    }
}

/// Whether records could go at once if a setting changed so. What is not known counts as the worst.
pub fn could_delete(name: &str, before: Option<&str>, after: Option<&str>) -> bool {
    let limit = |text: Option<&str>| match text?.trim().parse::<i64>().ok()? {
        -1 => Some(i64::MAX),
        limit => Some(limit),
    };
    match name.trim() {
        "retention.ms" | "retention.bytes" => {
            limit(after).is_none_or(|after| after < limit(before).unwrap_or(i64::MAX))
        }
        "cleanup.policy" => after
            .zip(before)
            .is_none_or(|(after, before)| !after.split(',').all(|it| before.contains(it.trim()))),
        "when.full" => after != Some("reject") && (after.is_none() || after != before),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_largest_batch_is_the_tables_by_default() {
        let settings = super::TopicSettings::default();
        assert_eq!(settings.max_batch_bytes(), settings.or_default::<usize>("max.message.bytes"));
    }
}
