//! A place in a partition as people write it: an end, an offset or a time.

use super::client::Start;
use crate::config;
use crate::wire::calendar;

pub const NAME: &str = "start|end|OFFSET|TIME";

pub fn parse(text: &str) -> Result<Start, &'static str> {
    parse_at(text.trim(), crate::runtime::date::now().as_millis() as i64).ok_or(
        "write start, end, an offset such as 100, an age such as 2h, or a date such as \
         2026-12-24 or 2026-12-24T18:00+01:00, which is UTC without a zone",
    )
}

fn parse_at(text: &str, now_ms: i64) -> Option<Start> {
    let ms = match (text, text.parse()) {
        ("start" | "beginning" | "earliest", _) => return Some(Start::Earliest),
        ("end" | "latest", _) => return Some(Start::Latest),
        (_, Ok(offset)) => return (offset >= 0).then_some(Start::Offset(offset)),
        _ if let Some(ms) = text.strip_prefix('@') => ms.parse().ok()?,
        _ if let Ok(age) = config::duration(text.trim_end_matches("ago")) => {
            now_ms - age.as_millis() as i64
        }
        _ => date_ms(text)?,
    };
    // Below zero, the protocol's times have other meanings.
    Some(Start::Time(ms.max(0)))
}

/// ISO 8601, with the time of day as exact as one likes.
fn date_ms(text: &str) -> Option<i64> {
    let (date, time) = text.split_once(['T', 't', ' ']).unwrap_or((text, "0:0"));
    let (time, zone) = time.split_at(time.find(['Z', 'z', 'U', '+', '-']).unwrap_or(time.len()));
    let (time, fraction) = time.trim().split_once('.').unwrap_or((time.trim(), "0"));
    let numbers = |text: &str, between| {
        text.split(between)
            .map(|it| it.parse::<u16>().ok().map(i64::from))
            .collect::<Option<Vec<_>>>()
    };
    let [year @ 1000..=9999, month, day] = numbers(date, '-')?[..] else { return None };
    let seconds = match numbers(time, ':')?[..] {
        [hour, minute] => calendar::seconds([year, month, day, hour, minute, 0])?,
        [hour, minute, second] => calendar::seconds([year, month, day, hour, minute, second])?,
        _ => return None,
    };
    let ahead_minutes = match zone {
        "" | "Z" | "z" | "UTC" => 0,
        _ => {
            let minutes = match numbers(&zone[1..], ':')?[..] {
                [both] if zone.len() == 5 => both / 100 * 60 + both % 100,
                [hours @ 0..24] => hours * 60,
                [hours @ 0..24, minutes @ 0..60] => hours * 60 + minutes,
                _ => return None,
            };
            minutes * format!("{}1", &zone[..1]).parse::<i64>().ok()?
        }
    };
    let ms: u16 = format!("{fraction:0<3.3}").parse().ok()?;
    Some((seconds - ahead_minutes * 60) * 1000 + i64::from(ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        // `date -u -d 2024-02-29T17:00 +%s`
        let evening = 1_709_226_000_000;
        let read = |text| parse_at(text, evening + 7_200_000);
        for text in [
            "2024-02-29T17:00:00Z",
            "2024-02-29 17:00",
            "2024-02-29 17:00:00 UTC",
            "2024-02-29T18:00+01:00",
            "2024-02-29 22:30:00 +0530",
            "2024-02-29T12:00-05",
            "2h",
            "120 min ago",
            "@1709226000000",
        ] {
            assert_eq!(read(text), Some(Start::Time(evening)), "{text}");
        }
        assert_eq!(read("2024-02-29T17:00:00.25Z"), Some(Start::Time(evening + 250)));
        assert_eq!(read("2024-02-29"), Some(Start::Time(evening - 17 * 3_600_000)));
        assert_eq!(read("1969-12-31"), Some(Start::Time(0)));
        assert_eq!(read("2024"), Some(Start::Offset(2024)));
        for wrong in
            ["", "-1", "2023-02-29", "29-02-24", "2024-02-29T25:00", "2024-02-29 1:00Z1", "x"]
        {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
