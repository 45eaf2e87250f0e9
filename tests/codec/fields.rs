//! Flattens a message's debug output, so that the two codecs can be compared field by field.
//!
//! Equal bytes alone would not show that two neighbouring fields of one type have been swapped.

use std::collections::BTreeMap;
use std::fmt::Debug;

/// The values under each path of field names. Null and empty both leave no value.
pub fn fields(message: &impl Debug) -> BTreeMap<String, Vec<String>> {
    let text = format!("{message:#?}");
    let mut fields = BTreeMap::<String, Vec<String>>::new();
    let mut open: Vec<(usize, &str)> = Vec::new();
    for line in text.lines() {
        let mut value = line.trim_start();
        let depth = line.len() - value.len();
        open.retain(|&(outer, _)| outer < depth);
        if let Some((name, rest)) = value.split_once(": ") {
            open.push((depth, name));
            value = rest;
        }
        let path = open.iter().map(|&(_, name)| name).collect::<Vec<_>>().join(".");
        fields.entry(path).or_default().extend(scalars(value.trim_end_matches(',')));
    }
    fields
}

fn scalars(value: &str) -> Vec<String> {
    let numbers = |bytes: &[u8]| bytes.iter().map(u8::to_string).collect();
    let is_uuid = value.len() == 36 && value.matches('-').count() == 4;
    match value {
        "None" | "\"\"" => vec![],
        "NONE" => vec!["0".into()],
        _ if value.ends_with(['{', '(', '[', ']', ')', '}']) => vec![],
        _ if value.starts_with("b\"") => numbers(&value.as_bytes()[2..value.len() - 1]),
        _ if is_uuid => {
            numbers(&u128::from_str_radix(&value.replace('-', ""), 16).unwrap().to_be_bytes())
        }
        _ => vec![value.trim_start_matches("Kafka error ").into()],
    }
}
