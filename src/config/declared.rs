//! `[topic.NAME]` and `[user.NAME]`: what a site is to have from its first start.

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};

use super::values::{self, Parsed, count, switch};
use crate::auth::scram;
use crate::cluster::{TopicSettings, check_name};
use crate::wire::access::{
    Acl, CLUSTER_NAME, Credential, Hash, NAME_BYTES_MAX, Operation, PatternKind, Permission,
    ResourceKind, USER_BYTES_MAX, USER_PREFIX, UserEdit, WILDCARD,
};
use crate::wire::ids::TopicId;
use crate::wire::kafka::is_internal;
use crate::wire::peer::NewTopic;
use crate::wire::site::Declaration;

pub const TOPIC: &str = "topic.";
pub const USER: &str = "user.";
const HASH_PREFIX: &str = "scram1:";
const ITERATIONS: u32 = *scram::ITERATIONS.start();

/// A name as a part of a key. One with dots is quoted, as it was in the file.
pub fn quoted(name: &str) -> String {
    let is_bare = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    if !name.is_empty() && name.chars().all(is_bare) {
        name.to_owned()
    } else {
        format!("'{name}'")
    }
}

fn split(rest: &str) -> Option<(&str, &str)> {
    match rest.chars().next()? {
        '\'' => rest[1..].split_once("'."),
        '"' => rest[1..].split_once("\"."),
        _ => rest.split_once('.'),
    }
}

/// `None` if the key declares nothing.
pub fn set(all: &mut Declaration, key: &str, text: &str) -> Option<Parsed<()>> {
    if let Some((name, setting)) = key.strip_prefix(TOPIC).and_then(split) {
        return Some(set_of_topic(all, name, setting, text));
    }
    let (name, setting) = key.strip_prefix(USER).and_then(split)?;
    Some(set_of_user(all, name, setting, text))
}

fn set_of_topic(all: &mut Declaration, name: &str, setting: &str, text: &str) -> Parsed<()> {
    check_name(name).map_err(|refusal| refusal.message)?;
    if is_internal(name) {
        return Err("that topic is the brokers' own".to_owned());
    }
    let place = all.topics.partition_point(|it| *it.name < *name);
    if all.topics.get(place).is_none_or(|it| it.name != name) {
        let (partitions, factor, assignments, settings, only_asking) = Default::default();
        let (id, name) = (TopicId([0; 16]), name.to_owned());
        all.topics.insert(
            place,
            NewTopic { id, name, partitions, factor, assignments, settings, only_asking },
        );
    }
    let topic = &mut all.topics[place];
    let number = |most| (text != "default").then(|| count(text, 1..=most)).transpose();
    match setting {
        "partitions" => topic.partitions = number(100_000)?,
        "replicas" => topic.factor = number(7)?.map(|count| count as u16),
        _ => {
            let value = topic_value(setting, text);
            TopicSettings::of([(setting, &*value)]).map_err(|refusal| {
                format!("{}; a topic's name that has dots goes in quotes", refusal.message)
            })?;
            topic.settings.retain(|(old, _)| old != setting);
            let place = topic.settings.partition_point(|it| *it.0 < *setting);
            topic.settings.insert(place, (setting.to_owned(), value));
        }
    }
    Ok(())
}

/// A topic setting's value as Kafka writes it. Whatever is no time or size with a unit stays.
pub fn topic_value(name: &str, text: &str) -> String {
    let converted = match name.rsplit('.').next() {
        _ if text.parse::<i64>().is_ok() => None,
        Some("ms") => values::duration(text).ok().map(|time| time.as_millis() as u64),
        Some("bytes") => values::size(text, 0..=u64::MAX).ok(),
        _ => None,
    };
    converted.map_or_else(|| text.to_owned(), |number| number.to_string())
}

fn set_of_user(all: &mut Declaration, name: &str, setting: &str, text: &str) -> Parsed<()> {
    if !(1..=USER_BYTES_MAX).contains(&name.len())
        || name.contains(|it: char| it == '\'' || it.is_control())
    {
        return Err(format!("name a user with 1 to {USER_BYTES_MAX} bytes of plain text"));
    }
    let edits = match setting {
        "password_hash" => credentials(text)
            .ok_or("give the whole line that `pipit user hash` prints")?
            .into_iter()
            .map(UserEdit::Set)
            .collect(),
        "admin" => vec![UserEdit::Admin(switch(text)?)],
        "allow" | "deny" => {
            let permission = if setting == "allow" { Permission::Allow } else { Permission::Deny };
            let principal = format!("{USER_PREFIX}{name}");
            all.acls.retain(|it| it.principal != principal || it.permission != permission);
            for rule in text.split(',').filter(|rule| !rule.trim().is_empty()) {
                for acl in acls(&principal, permission, rule).ok_or(
                    "give rules such as \"write topic readings\", \"read group till-*\" or \"describe cluster\"",
                )? {
                    all.acls.insert(all.acls.partition_point(|it| *it < acl), acl);
                }
            }
            return Ok(());
        }
        _ => {
            return Err(
                "a user has password_hash, which `pipit user hash` makes, admin, allow and deny"
                    .to_owned(),
            );
        }
    };
    // In one order, so that two files that say the same have one checksum.
    let rank = |edits: &[UserEdit]| matches!(edits, [UserEdit::Admin(_)]);
    all.users.retain(|it| (&*it.0, rank(&it.1)) != (name, rank(&edits)));
    let place = all.users.partition_point(|it| (&*it.0, rank(&it.1)) < (name, rank(&edits)));
    all.users.insert(place, (name.to_owned(), edits));
    Ok(())
}

/// Operations, a kind of resource, and a name that may end in `*`.
fn acls(principal: &str, permission: Permission, rule: &str) -> Option<Vec<Acl>> {
    let mut words: Vec<&str> = rule.split_whitespace().collect();
    let name = match words.last() {
        Some(&"cluster") if !words.contains(&"topic") && !words.contains(&"group") => CLUSTER_NAME,
        _ => words.pop()?,
    };
    let kind = words.pop()?;
    let kind = *ResourceKind::ALL.iter().find(|it| it.name() == kind)?;
    let (name, pattern) = match name.strip_suffix(WILDCARD) {
        None | Some("") => (name, PatternKind::Literal),
        Some(start) => (start, PatternKind::Prefixed),
    };
    let is_sound = name.len() <= NAME_BYTES_MAX
        && (name == WILDCARD || !name.contains(WILDCARD))
        && (kind != ResourceKind::Cluster || name == CLUSTER_NAME);
    (is_sound && !words.is_empty()).then_some(())?;
    let acl = |word: &&str| {
        let operation =
            *kind.operations().iter().chain([&Operation::All]).find(|it| it.name() == *word)?;
        let (principal, name, host) = (principal.to_owned(), name.to_owned(), WILDCARD.to_owned());
        Some(Acl { principal, kind, name, pattern, host, operation, permission })
    };
    words.iter().map(acl).collect()
}

/// The salt, and then each mechanism's two keys. It is not enough to log in with.
pub fn password_hash(password: &[u8], salt: [u8; scram::SALT_BYTES]) -> String {
    let mut bytes = salt.to_vec();
    for &hash in Hash::ALL {
        let salted = scram::salted_password(hash, password, &salt, ITERATIONS);
        let Credential { stored_key, server_key, .. } =
            scram::credential(hash, &salted, &salt, ITERATIONS);
        bytes.extend([stored_key, server_key].concat());
    }
    format!("{HASH_PREFIX}{}", BASE64.encode(bytes))
}

fn credentials(text: &str) -> Option<Vec<Credential>> {
    let bytes = BASE64.decode(text.strip_prefix(HASH_PREFIX)?).ok()?;
    let (salt, mut rest) = bytes.split_at_checked(scram::SALT_BYTES)?;
    let mut all = Vec::new();
    for (hash, length) in [(Hash::Sha256, 32), (Hash::Sha512, 64)] {
        let (stored_key, server_key) =
            (rest.split_off(..length)?.to_vec(), rest.split_off(..length)?.to_vec());
        all.push(Credential {
            hash,
            iterations: ITERATIONS,
            salt: salt.to_vec(),
            stored_key,
            server_key,
        });
    }
    rest.is_empty().then_some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_means_what_it_says_or_is_refused() {
        let read = |rule| {
            let acls = acls("User:a", Permission::Allow, rule)?;
            Some(
                acls.iter()
                    .map(|it| {
                        format!("{:?} {:?} {:?} {}", it.operation, it.kind, it.pattern, it.name)
                    })
                    .collect::<Vec<_>>()
                    .join("; "),
            )
        };
        assert_eq!(
            read(" write create topic till.*").unwrap(),
            "Write Topic Prefixed till.; Create Topic Prefixed till."
        );
        assert_eq!(read("read group *").unwrap(), "Read Group Literal *");
        assert_eq!(read("read topic cluster").unwrap(), "Read Topic Literal cluster");
        assert_eq!(read("describe cluster").unwrap(), "Describe Cluster Literal kafka-cluster");
        for wrong in [
            "",
            "cluster",
            "topic a",
            "read topic",
            "write group a",
            "read topic a*b",
            "read topic a b",
            "alter cluster a",
        ] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_hash_holds_the_password_for_every_mechanism() {
        let hash = password_hash(b"hunter2", [7; scram::SALT_BYTES]);
        let all = credentials(&hash).unwrap();
        assert!(all.len() == 2 && all.iter().all(|it| scram::is_password(it, b"hunter2")));
        assert!(credentials(&hash[..hash.len() - 4]).is_none());
    }
}
