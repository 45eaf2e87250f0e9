//! A record as one line of JSON. What `consume` writes, `produce` reads back to the same bytes.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::client::Draft;
use crate::client::harmless;
use crate::wire::records::{NO_TIMESTAMP, Record};

pub fn write(partition: i32, record: &Record<'_>) -> String {
    let Record { offset, timestamp, key, value, headers } = *record;
    let header = |(name, value): (&[u8], _)| {
        format!("{{\"name\":{},{}}}", quoted(&String::from_utf8_lossy(name)), field("value", value))
    };
    format!(
        "{{\"partition\":{partition},\"offset\":{offset},\"timestamp\":{timestamp},{},{},\"headers\":[{}]}}",
        field("key", key),
        field("value", value),
        headers.iter().map(header).collect::<Vec<_>>().join(",")
    )
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

fn field(name: &str, bytes: Option<&[u8]>) -> String {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
        None => format!("\"{name}\":null"),
        Some(Ok(text)) => format!("\"{name}\":{}", quoted(text)),
        Some(Err(bytes)) => format!("\"{name}_base64\":\"{}\"", BASE64_STANDARD.encode(bytes)),
    }
}

/// An unknown field is refused, since it would be lost.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a \"value\"")]
struct Line<'a> {
    #[serde(default, borrow, deserialize_with = "even_null")]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(default, borrow, deserialize_with = "even_null")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    headers: Option<Vec<Header<'a>>>,
    timestamp: Option<i64>,
    #[serde(rename = "partition")]
    _partition: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a \"name\" and a \"value\"")]
struct Header<'a> {
    name: String,
    #[serde(default, borrow, deserialize_with = "even_null")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

fn even_null<'a, D: Deserializer<'a>>(source: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(source).map(Some)
}

type Field = Option<Vec<u8>>;

/// `None` if the field is left out. A number or an object stands for its own text.
fn bytes(
    name: &str,
    json: Option<&RawValue>,
    base64: Option<&String>,
) -> Result<Option<Field>, String> {
    Ok(Some(match (json.map(RawValue::get), base64) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(format!("has both {name} and {name}_base64; keep one")),
        (None, Some(text)) => {
            let wrong = |_| format!("has a {name}_base64 that is not base64; correct it");
            Some(BASE64_STANDARD.decode(text).map_err(wrong)?)
        }
        (Some("null"), None) => None,
        (Some(json), None) if json.starts_with('"') => {
            Some(serde_json::from_slice::<String>(json.as_bytes()).map_err(explain)?.into_bytes())
        }
        (Some(json), None) => Some(json.into()),
    }))
}

fn explain(error: serde_json::Error) -> String {
    let cause = error.to_string().replace(" at line 1 column ", " at column ");
    format!("is no record in JSON: {:.200}; correct it, or leave out --json", harmless(&cause))
}

fn value(json: Option<&RawValue>, base64: Option<&String>) -> Result<Field, String> {
    bytes("value", json, base64)?
        .ok_or_else(|| "lacks a \"value\"; give one, or null for none".to_owned())
}

/// Adds to what the flags have given. An error goes behind "line 3".
pub fn read(line: &[u8], draft: &mut Draft) -> Result<(), String> {
    // serde would take a list for the fields in their order.
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err("is not an object in JSON; correct it, or leave out --json".to_owned());
    }
    let line: Line<'_> = serde_json::from_slice(line).map_err(explain)?;
    if line.timestamp.is_some_and(|ms| ms < NO_TIMESTAMP) {
        return Err("has a timestamp before 1970; give milliseconds since then".to_owned());
    }
    (draft.value, draft.timestamp) =
        (value(line.value, line.value_base64.as_ref())?, line.timestamp);
    if let Some(key) = bytes("key", line.key, line.key_base64.as_ref())? {
        draft.key = key;
    }
    for header in line.headers.iter().flatten() {
        draft
            .headers
            .push(&header.name, value(header.value, header.value_base64.as_ref())?.as_deref());
    }
    Ok(())
}
