//! Reading a setting's value as people write it. An error says what is expected, and never repeats
//! the value: the caller knows whether it is a secret.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;

pub type Parsed<T> = Result<T, String>;

pub fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("give true or false".to_owned()),
    }
}

pub fn count(text: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
    let expected = || format!("give a whole number from {} to {}", range.start(), range.end());
    // Spreadsheets may write a whole number with a point.
    text.strip_suffix(".0")
        .unwrap_or(text)
        .replace('_', "")
        .parse()
        .ok()
        .filter(|count| range.contains(count))
        .ok_or_else(expected)
}

/// A number, and the unit after it in lower case.
fn quantity(text: &str) -> Option<(f64, String)> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c)).unwrap_or(text.len()),
    );
    Some((number.replace('_', "").parse().ok()?, unit.trim().to_ascii_lowercase()))
}

pub fn size(text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    let bytes = quantity(text).and_then(|(number, unit)| {
        let unit = unit.strip_suffix("bytes").or(unit.strip_suffix('b')).unwrap_or(&unit);
        let power =
            |prefix: &str| ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
        let (base, power) = match unit.strip_suffix('i') {
            Some(prefix) => (1024_u64, power(prefix).filter(|&power| power > 0)?),
            None => (1000, power(unit)?),
        };
        Some((number * base.pow(power as u32) as f64) as u64)
    });
    let expected = || {
        format!(
            "give a size such as \"8 MiB\", from {} to {}",
            show_size(*range.start()),
            show_size(*range.end())
        )
    };
    bytes.filter(|bytes| range.contains(bytes)).ok_or_else(expected)
}

fn show_size(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() / 10).min(4);
    format!("{} {}", bytes >> (10 * power), ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize])
}

pub fn duration(text: &str) -> Parsed<std::time::Duration> {
    let seconds = quantity(text).and_then(|(number, unit)| {
        Some(
            number
                * match unit.as_str() {
                    "ms" => 0.001,
                    "s" | "sec" | "second" | "seconds" => 1.0,
                    "m" | "min" | "minute" | "minutes" => 60.0,
                    "h" | "hour" | "hours" => 3600.0,
                    "d" | "day" | "days" => 86_400.0,
                    "" if number == 0.0 => 0.0,
                    _ => return None,
                },
        )
    });
    let seconds = seconds
        .filter(|&seconds| seconds < 1e10)
        .ok_or("give a duration such as \"500ms\", \"3s\" or \"7 days\"")?;
    Ok(std::time::Duration::from_secs_f64(seconds))
}

/// A host with an optional port. IPv6 addresses take brackets when a port follows.
pub fn host_and_port(text: &str, default_port: u16) -> Parsed<(String, u16)> {
    let expected = || format!("give a host and a port, such as \"192.0.2.11:{default_port}\"");
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') && text.parse::<IpAddr>().is_err() => {
            (host, port.parse().map_err(|_| expected())?)
        }
        _ => (text, default_port),
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_name = (1..=253).contains(&host.len())
        && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        && host.chars().any(|c| c.is_ascii_alphabetic());
    if is_name || host.parse::<IpAddr>().is_ok() {
        Ok((host.to_owned(), port))
    } else {
        Err(expected())
    }
}

pub fn listen_address(text: &str, default_port: u16) -> Parsed<SocketAddr> {
    let (host, port) = host_and_port(text, default_port)?;
    let host = if host == "localhost" { "127.0.0.1" } else { &host };
    let resolved = (host, port)
        .to_socket_addrs()
        .ok()
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or_else(|| {
        format!("no address is known for that name; give one such as \"0.0.0.0:{default_port}\"")
    })
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let read = |text| size(text, 0..=u64::MAX).ok();
        assert_eq!(
            ["2 GiB", "2gib", "1.5 MB", "64k", "1_000", "7 bytes"].map(read),
            [2 << 30, 2 << 30, 1_500_000, 64_000, 1000, 7].map(Some)
        );
        assert_eq!(["", "GiB", "-1", "1,5 GiB", "2 GiBs", "3 ib"].map(read), [None; 6]);
    }

    #[test]
    fn durations_need_a_unit() {
        let read = |text| duration(text).ok().map(|duration| duration.as_millis());
        assert_eq!(
            ["250ms", "3 s", "1.5 min", "7 days", "0"].map(read),
            [250, 3000, 90_000, 604_800_000, 0].map(Some)
        );
        assert_eq!(["3", "soon", "99999999999 days"].map(read), [None; 3]);
    }

    #[test]
    fn ports_are_optional() {
        let read = |text| host_and_port(text, 1).ok().map(|(host, port)| format!("{host} {port}"));
        assert_eq!(
            ["gw1", "gw1:2", "::1", "[::1]", "[::1]:2"].map(|text| read(text).unwrap()),
            ["gw1 1", "gw1 2", "::1 1", "::1 1", "::1 2"]
        );
        assert_eq!(
            ["", "9092", ":9092", "gw1:port", "http://gw1:2", "192.0.2:1", "gw1:70000"].map(read),
            [const { None }; 7]
        );
    }
}
