//! A topic's settings, under Kafka's names. One is accepted only if it takes effect.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::wire::batch::MAX_BATCH_BYTES;
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::Refusal;

const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
const MIN_IN_SYNC: &str = "min.insync.replicas";

/// Each setting with the values it takes.
const KNOWN: [(&str, std::ops::RangeInclusive<i64>); 2] =
    [(MAX_MESSAGE_BYTES, 0..=MAX_BATCH_BYTES as i64), (MIN_IN_SYNC, 1..=i32::MAX as i64)];

/// The settings that were given. The rest have their defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicSettings(BTreeMap<String, String>);

impl TopicSettings {
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let invalid = |message| Refusal::new(ErrorCode::INVALID_CONFIG, message);
        let Some((_, range)) = KNOWN.iter().find(|(known, _)| *known == name) else {
            let known = KNOWN.map(|(name, _)| name).join(", ");
            return Err(invalid(format!("pipit has no topic setting {name:?}; it has {known}")));
        };
        if !value.trim().parse().is_ok_and(|number| range.contains(&number)) {
            let (low, high) = (range.start(), range.end());
            return Err(invalid(format!(
                "{name} cannot be {value:?}; give a number from {low} to {high}"
            )));
        }
        self.0.insert(name.to_owned(), value.trim().to_owned());
        Ok(())
    }

    pub fn given(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    fn number(&self, name: &str) -> Option<i64> {
        self.0.get(name)?.parse().ok()
    }

    pub fn max_batch_bytes(&self) -> usize {
        // Kafka's default: a mebibyte and the twelve bytes before a batch's length.
        self.number(MAX_MESSAGE_BYTES).map_or((1 << 20) + 12, |bytes| bytes as usize)
    }

    pub fn min_in_sync(&self) -> Option<u8> {
        self.number(MIN_IN_SYNC).map(|count| u8::try_from(count).unwrap_or(u8::MAX))
    }
}
