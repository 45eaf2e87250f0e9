//! A certificate's subject as text, the way Java writes it, so that Kafka's ACLs carry over.

use std::fmt::Write;

use super::der::{OID, Reader, SEQUENCE, SET, UTF8_STRING, Value};

pub(super) const COMMON_NAME: &[u8] = &[0x55, 4, 3];
/// PrintableString, TeletexString, IA5String and GeneralString.
const ASCII_STRINGS: [u8; 4] = [0x13, 0x14, 0x16, 0x1b];
const BMP_STRING: u8 = 0x1e;

/// `None` for a name that is empty or malformed. Nothing is dropped or replaced, so two names give
/// one text only if they have the same attributes with the same characters.
pub fn rfc2253(name: &[u8]) -> Option<String> {
    let (mut name, mut parts) = (Reader(name), Vec::new());
    loop {
        let (mut set, mut attributes) = (name.enter(SET)?, Vec::new());
        while attributes.is_empty() || !set.is_empty() {
            attributes.push(attribute(set.enter(SEQUENCE)?)?);
        }
        parts.push(attributes.join("+"));
        if name.is_empty() {
            parts.reverse();
            return Some(parts.join(","));
        }
    }
}

fn attribute(mut pair: Reader<'_>) -> Option<String> {
    let (id, value) = (dotted(pair.contents(OID)?)?, pair.any()?);
    let keyword = match id.as_str() {
        "2.5.4.3" => Some("CN"),
        "2.5.4.6" => Some("C"),
        "2.5.4.7" => Some("L"),
        "2.5.4.8" => Some("ST"),
        "2.5.4.9" => Some("STREET"),
        "2.5.4.10" => Some("O"),
        "2.5.4.11" => Some("OU"),
        "0.9.2342.19200300.100.1.1" => Some("UID"),
        "0.9.2342.19200300.100.1.25" => Some("DC"),
        _ => None,
    };
    let shown = match keyword.and_then(|_| text(value)) {
        Some(text) => escaped(&text),
        None => value.whole.iter().fold("#".to_owned(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        }),
    };
    pair.is_empty().then(|| format!("{}={shown}", keyword.unwrap_or(&id)))
}

fn text(Value { tag, contents, .. }: Value<'_>) -> Option<String> {
    if tag == UTF8_STRING || ASCII_STRINGS.contains(&tag) && contents.is_ascii() {
        return String::from_utf8(contents.to_vec()).ok();
    }
    let (BMP_STRING, (units, [])) = (tag, contents.as_chunks()) else { return None };
    units.iter().map(|unit| char::from_u32(u16::from_be_bytes(*unit).into())).collect()
}

fn escaped(text: &str) -> String {
    const PADDING: [char; 2] = [' ', '\r'];
    let start = text.len() - text.trim_start_matches(PADDING).len();
    let inner = start..text.trim_end_matches(PADDING).len();
    let mut escaped = String::new();
    for (at, character) in text.char_indices() {
        if character == '\0' {
            escaped.push_str("\\00");
            continue;
        }
        if ",=+<>#;\"\\".contains(character) || !inner.contains(&at) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

fn dotted(oid: &[u8]) -> Option<String> {
    oid.last().filter(|last| **last < 0x80)?;
    let mut text = String::new();
    for digits in oid.split_inclusive(|byte| *byte < 0x80) {
        // A leading zero would be a second spelling of the same number.
        digits.first().filter(|first| **first != 0x80)?;
        let push = |arc: u128, digit: &u8| Some(arc.checked_mul(0x80)? | u128::from(digit & 0x7f));
        let _ = match digits.iter().try_fold(0, push)? {
            arc if !text.is_empty() => write!(text, ".{arc}"),
            arc @ ..40 => write!(text, "0.{arc}"),
            arc @ ..80 => write!(text, "1.{}", arc - 40),
            arc => write!(text, "2.{}", arc - 80),
        };
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::super::der::{sequence, write};
    use super::*;

    const UNIT: &[u8] = &[0x55, 4, 11];
    const EMAIL: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1];

    fn pair(id: &[u8], tag: u8, value: &[u8]) -> Vec<u8> {
        sequence(&[&write(OID, &[id]), &write(tag, &[value])])
    }

    fn alone(id: &[u8], tag: u8, value: &[u8]) -> Vec<u8> {
        write(SET, &[&pair(id, tag, value)])
    }

    #[test]
    fn names_are_written_as_java_writes_them() {
        let common = |text: &str| alone(COMMON_NAME, UTF8_STRING, text.as_bytes());
        let both = write(SET, &[&pair(COMMON_NAME, 0x13, b"a"), &pair(UNIT, 0x13, b"b")]);
        for (name, expected) in [
            ([alone(UNIT, 0x13, b"b"), common("a")].concat(), "CN=a,OU=b"),
            (both, "CN=a+OU=b"),
            (common("a,OU=b"), r"CN=a\,OU\=b"),
            (common("a+OU=b"), r"CN=a\+OU\=b"),
            (common("  presse à 2 "), r"CN=\ \ presse à 2\ "),
            (common("#<\"\\;>\0"), r#"CN=\#\<\"\\\;\>\00"#),
            (alone(EMAIL, 0x16, b"a@b"), "1.2.840.113549.1.9.1=#1603614062"),
            (alone(COMMON_NAME, BMP_STRING, b"\0\xe9"), "CN=é"),
            (alone(COMMON_NAME, UTF8_STRING, b"\xff"), "CN=#0c01ff"),
            (alone(COMMON_NAME, 0x14, "é".as_bytes()), "CN=#1402c3a9"),
        ] {
            assert_eq!(rfc2253(&name).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_name_that_could_pass_for_another_has_no_text() {
        let admin = alone(COMMON_NAME, UTF8_STRING, b"admin");
        let with_more = sequence(&[&write(OID, &[COMMON_NAME]), b"\x0c\x01a", b"\x0c\x01b"]);
        for name in [
            vec![],
            [&admin[..], &write(SET, &[])].concat(),
            [&admin[..], &[0]].concat(),
            alone(&[0x55, 4, 0x80, 3], UTF8_STRING, b"admin"),
            alone(&[0x55, 4, 3, 0x81], UTF8_STRING, b"admin"),
            alone(&[&[0x55, 4, 0x81][..], &[0x80; 20], &[3]].concat(), UTF8_STRING, b"admin"),
            write(SET, &[&with_more]),
        ] {
            assert_eq!(rfc2253(&name), None, "{name:x?}");
        }
    }
}
