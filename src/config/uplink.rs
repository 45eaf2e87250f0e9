//! The values of `[uplink]`, and what they must be together.

use super::keys::remote_address;
use super::values::{self, Parsed};
use crate::auth::Mechanism;
use crate::client::Address;
use crate::cluster::check_name;
use crate::runtime::{KAFKA_PORT, Options};
use crate::uplink::Delivery;
use crate::wire::compression::Compression;
use crate::wire::kafka::is_internal;
use crate::wire::pattern::Pattern;

const LIST_MAX: usize = 200;
/// Leaves most of a name's 249 bytes to the topic.
const PREFIX_BYTES_MAX: usize = 100;

fn items(text: &str) -> Parsed<impl Iterator<Item = &str>> {
    match values::list(text).count() {
        0..=LIST_MAX => Ok(values::list(text)),
        _ => Err(format!("give at most {LIST_MAX}")),
    }
}

pub fn bootstrap(text: &str) -> Parsed<Vec<Address>> {
    let address =
        |item| remote_address(item, KAFKA_PORT).map(|(host, port)| Address { host, port });
    items(text)?.map(address).collect()
}

pub fn patterns(text: &str) -> Parsed<Vec<String>> {
    let pattern = |item: &str| {
        // As a regular expression `sensors*` is valid, and matches nothing that was meant.
        let repeats_a_letter = |(at, _): (usize, _)| {
            let mut before = item[..at].chars().rev();
            before.next().is_none_or(|c| !".])".contains(c)) && before.next() != Some('\\')
        };
        if item.match_indices('*').any(repeats_a_letter) {
            return Err("patterns are regular expressions, so write .* for any text".to_owned());
        }
        Pattern::new(item).map(|_| item.to_owned())
    };
    items(text)?.map(pattern).collect()
}

pub fn prefix(text: &str) -> Parsed<String> {
    let is_sound = text.len() <= PREFIX_BYTES_MAX && check_name(&format!("{text}x")).is_ok();
    let expected = || format!("give up to {PREFIX_BYTES_MAX} letters, digits, '.', '_' or '-'");
    is_sound.then(|| text.to_owned()).ok_or_else(expected)
}

pub fn topic(text: &str) -> Parsed<Option<String>> {
    match text {
        "" => Ok(None),
        _ if is_internal(text) => Err("that topic is the brokers' own; name another".to_owned()),
        _ => check_name(text).map(|()| Some(text.to_owned())).map_err(|refusal| refusal.message),
    }
}

pub fn delivery(text: &str) -> Parsed<Option<Delivery>> {
    let mut all = [None, Some(Delivery::ExactlyOnce), Some(Delivery::AtLeastOnce)].into_iter();
    all.find(|it| it.map_or("auto", Delivery::name).eq_ignore_ascii_case(text))
        .ok_or_else(|| "give auto, exactly-once or at-least-once".to_owned())
}

pub fn compression(text: &str) -> Parsed<Compression> {
    let mut names = ["none", "gzip", "snappy", "lz4", "zstd"].into_iter();
    let code = names.position(|name| name.eq_ignore_ascii_case(text));
    code.and_then(|code| Compression::from_attributes(code as i16))
        .ok_or_else(|| "give gzip, zstd, lz4, snappy or none".to_owned())
}

pub fn mechanism(text: &str) -> Parsed<Option<Mechanism>> {
    Mechanism::named(text)
        .map(Some)
        .ok_or_else(|| "give SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN".to_owned())
}

/// In bytes a second, also where it is given in bits, as links are sold.
pub fn rate(text: &str) -> Parsed<Option<u64>> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(None);
    }
    let lower = text.to_ascii_lowercase();
    let amount = lower.strip_suffix("/s").unwrap_or(&lower);
    // `Mb` means bits to some and bytes to others.
    let is_unclear = text.trim_end_matches("/s").ends_with('b') && text.ends_with("/s");
    let bits = ["bps", "bits", "bit"].into_iter().find_map(|unit| amount.strip_suffix(unit));
    let bytes = values::size(bits.unwrap_or(amount).trim(), 0..=1 << 40).ok();
    let bytes = bytes.map(|count| if bits.is_some() { count / 8 } else { count });
    let is_bytes_per_second = text.ends_with("Bps");
    match bytes.filter(|&bytes| bytes >= 100 && !is_unclear && !is_bytes_per_second) {
        Some(bytes) => Ok(Some(bytes)),
        None => {
            Err("give a rate such as \"50 kB/s\" or \"2 Mbit/s\", from 100 B/s up, or unlimited"
                .into())
        }
    }
}

pub fn check(options: &Options) -> Result<(), String> {
    let (settings, access) = (&options.broker.uplink, &options.uplink);
    let has_topics = !(settings.topics.is_empty() && settings.priority.is_empty());
    let mistake = if settings.bootstrap.is_empty() {
        if !has_topics && settings.status_topic.is_none() {
            return Ok(());
        }
        "uplink.bootstrap is missing; name a broker of the far cluster"
    } else if !has_topics && settings.status_topic.is_none() {
        "uplink.topics is missing; name the topics to forward, or \".*\" for all"
    } else if access.user.is_some() != access.password.is_some() {
        "uplink.user and uplink.password go together; give both"
    } else if access.mechanism.is_some() && access.user.is_none() {
        "uplink.mechanism needs uplink.user and uplink.password"
    } else if access.key.is_some() && access.certificate.is_none() {
        "uplink.key needs uplink.certificate; give both"
    } else if access.tls == Some(false) && access.has_tls_files() {
        "uplink.tls is false, so its certificates would not be used; leave out one or the other"
    } else {
        return Ok(());
    };
    Err(mistake.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_in_bytes_unless_it_says_bits() {
        let read =
            ["50 kB/s", "1 MiB", "2 Mbit/s", "64kbps", "Unlimited"].map(|it| rate(it).unwrap());
        assert_eq!(read, [Some(50_000), Some(1 << 20), Some(250_000), Some(8000), None]);
        for unclear in ["2 Mb/s", "2 MBps", "0", "fast"] {
            assert!(rate(unclear).is_err(), "{unclear}");
        }
    }

    #[test]
    fn a_shell_pattern_is_not_taken_for_a_regular_expression() {
        assert!(patterns(r"sensors.* .* line[0-9]* (a|b)* pump\d*").is_ok());
        for wrong in ["*", "sensors*", "sensors-*", "*.heat"] {
            assert!(patterns(wrong).unwrap_err().contains("write .*"), "{wrong}");
        }
        assert!(patterns("line[").unwrap_err().contains("not valid"));
    }
}
