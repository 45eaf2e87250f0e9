//! Every topic setting: its name in Kafka, the values that it takes, and its default.

use std::ops::RangeInclusive;

use crate::wire::batch::MAX_BATCH_BYTES;
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::Refusal;

/// Every node holds every topic's settings in memory.
const VALUE_BYTES_MAX: usize = 64;
const LONG_MAX: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
/// In the order of their numbers in a batch.
pub const CODECS: [&str; 6] = ["uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"];
const NO_THROTTLE: &str = "the brokers' setting cluster.copy_rate limits copying";

pub struct Setting {
    pub name: &'static str,
    pub values: Values,
    /// `None` if it depends on the topic or the broker.
    pub default: Option<&'static str>,
}

pub enum Values {
    Int(RangeInclusive<i32>),
    Long(RangeInclusive<i64>),
    Ratio,
    Switch,
    OneOf(&'static [&'static str]),
    SomeOf([&'static str; 2]),
    /// Only the default, for this reason. Its type is that of the values.
    Fixed(&'static Values, &'static str),
}

const fn setting(name: &'static str, values: Values, default: &'static str) -> Setting {
    Setting { name, values, default: Some(default) }
}

const fn long_from(name: &'static str, least: i64, default: &'static str) -> Setting {
    setting(name, Values::Long(least..=i64::MAX), default)
}

const fn without_default(name: &'static str, values: Values) -> Setting {
    Setting { name, values, default: None }
}

/// `docs/topics.md` says what each does, and lists those that mean nothing here.
pub static SETTINGS: [Setting; 34] = {
    use Values::*;
    const LIST: &Values = &SomeOf(["", ""]);
    [
        setting("cleanup.policy", SomeOf(["delete", "compact"]), "delete"),
        setting("compression.gzip.level", Int(-1..=9), "-1"),
        setting("compression.lz4.level", Int(1..=17), "9"),
        setting("compression.type", OneOf(&CODECS), "producer"),
        setting("compression.zstd.level", Int(-131_072..=22), "3"),
        long_from("delete.retention.ms", 0, "86400000"),
        long_from("file.delete.delay.ms", 0, "60000"),
        long_from("flush.messages", 1, LONG_MAX),
        long_from("flush.ms", 0, LONG_MAX),
        setting("follower.replication.throttled.replicas", Fixed(LIST, NO_THROTTLE), ""),
        setting("index.interval.bytes", Int(0..=i32::MAX), "4096"),
        setting("leader.replication.throttled.replicas", Fixed(LIST, NO_THROTTLE), ""),
        long_from("local.retention.bytes", -2, "-2"),
        long_from("local.retention.ms", -2, "-2"),
        long_from("max.compaction.lag.ms", 1, LONG_MAX),
        // A mebibyte and the twelve bytes before a batch's length.
        setting("max.message.bytes", Int(0..=MAX_BATCH_BYTES as i32), "1048588"),
        long_from("message.timestamp.after.max.ms", 0, LONG_MAX),
        long_from("message.timestamp.before.max.ms", 0, LONG_MAX),
        setting("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime"),
        setting("min.cleanable.dirty.ratio", Ratio, "0.5"),
        long_from("min.compaction.lag.ms", 0, "0"),
        without_default("min.insync.replicas", Int(1..=i32::MAX)),
        setting("preallocate", Switch, "false"),
        setting("remote.log.copy.disable", Switch, "false"),
        setting("remote.log.delete.on.disable", Switch, "false"),
        setting("remote.storage.enable", Fixed(&Switch, "pipit has no remote storage"), "false"),
        long_from("retention.bytes", -1, "-1"),
        long_from("retention.ms", -1, WEEK_MS),
        without_default("segment.bytes", Int(4096..=1 << 30)),
        setting("segment.index.bytes", Int(4..=i32::MAX), "10485760"),
        long_from("segment.jitter.ms", 0, "0"),
        long_from("segment.ms", 1, WEEK_MS),
        setting("unclean.leader.election.enable", Switch, "false"),
        without_default("when.full", OneOf(&["drop-oldest", "reject"])),
    ]
};

pub fn invalid<T>(message: String) -> Result<T, Refusal> {
    Err(Refusal::new(ErrorCode::INVALID_CONFIG, message))
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|_| !list.trim().is_empty())
}

impl Setting {
    pub fn find(name: &str) -> Option<&'static Self> {
        SETTINGS.binary_search_by_key(&name, |it| it.name).ok().map(|index| &SETTINGS[index])
    }

    pub fn named(name: &str) -> Result<&'static Self, Refusal> {
        Self::find(name).map_or_else(
            || {
                // Only its start is compared, since a name may be as long as a request.
                let name = format!("{name:.80}");
                let distance = |it: &&Self| strsim::levenshtein(it.name, &name);
                let nearest = SETTINGS.iter().min_by_key(distance).map_or("", |it| it.name);
                invalid(format!("there is no topic setting \"{name}\"; the nearest is {nearest}"))
            },
            Ok,
        )
    }

    pub fn check_length(&self, value: &str) -> Result<(), Refusal> {
        match self.values {
            _ if value.len() <= VALUE_BYTES_MAX => Ok(()),
            Values::Fixed(..) => self.parse(value).map(drop),
            _ => invalid(format!("{} takes at most {VALUE_BYTES_MAX} bytes", self.name)),
        }
    }

    /// The value as it is stored and shown.
    pub fn parse(&self, text: &str) -> Result<String, Refusal> {
        let value = text.trim();
        let number = |least: i64, most: i64| {
            let number = value.parse().ok().filter(|number| (least..=most).contains(number));
            number.map(|it| it.to_string()).ok_or(format!("give a number from {least} to {most}"))
        };
        let parsed = match &self.values {
            Values::Int(range) => number((*range.start()).into(), (*range.end()).into()),
            Values::Long(range) => number(*range.start(), *range.end()),
            Values::Ratio if value.parse().is_ok_and(|it: f64| (0.0..=1.0).contains(&it)) => {
                Ok(value.to_owned())
            }
            Values::Ratio => Err("give a number from 0 to 1".to_owned()),
            Values::Switch => Some(value.to_ascii_lowercase())
                .filter(|word| word.parse::<bool>().is_ok())
                .ok_or("give true or false".to_owned()),
            Values::OneOf(words) if words.contains(&value) => Ok(value.to_owned()),
            Values::OneOf(words) => Err(format!("give {}", words.join(" or "))),
            Values::SomeOf(words) if items(value).all(|word| words.contains(&word)) => {
                let first = items(value).next();
                let second = items(value).find(|&word| Some(word) != first);
                Ok(first.into_iter().chain(second).collect::<Vec<_>>().join(","))
            }
            Values::SomeOf([one, other]) => {
                Err(format!("give {one} or {other}, or both with a comma"))
            }
            Values::Fixed(_, why) => (self.default.filter(|it| it.eq_ignore_ascii_case(value)))
                .map(str::to_owned)
                .ok_or((*why).to_owned()),
        };
        parsed
            .or_else(|advice| invalid(format!("{} cannot be \"{text:.80}\"; {advice}", self.name)))
    }
}

impl Values {
    /// Kafka's number for the type.
    pub fn type_code(&self) -> i8 {
        match self {
            Self::Switch => 1,
            Self::OneOf(_) => 2,
            Self::Int(_) => 3,
            Self::Long(_) => 5,
            Self::Ratio => 6,
            Self::SomeOf(_) => 7,
            Self::Fixed(values, _) => values.type_code(),
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::SomeOf(_) | Self::Fixed(Self::SomeOf(_), _))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_is_found_takes_its_own_default_and_is_in_the_manual() {
        let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/topics.md");
        let manual = std::fs::read_to_string(manual).unwrap();
        for setting in &SETTINGS {
            assert_eq!(Setting::named(setting.name).unwrap().name, setting.name);
            assert!(manual.contains(&format!("`{}`", setting.name)), "{}", setting.name);
            if let Some(default) = setting.default {
                assert_eq!(setting.parse(default).as_deref(), Ok(default));
            }
        }
    }

    #[test]
    fn a_misspelt_name_gets_a_suggestion() {
        let refusal = Setting::named("retension.ms").err().unwrap();
        assert!(refusal.message.ends_with("the nearest is retention.ms"), "{refusal:?}");
    }
}
