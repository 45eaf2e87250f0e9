//! The TOML settings file, as editors on any system save it.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::{Given, declared};

/// Far more than any real settings file, and a guard against being pointed at something else.
const FILE_BYTES_MAX: u64 = 1 << 20;

/// The text of a file in UTF-8 or UTF-16, with or without a byte order mark, with plain newlines.
pub fn read_text(path: &Path) -> Result<String, String> {
    decode(path, |bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// The same, but what is not UTF-8 is Windows-1252, in which Excel saves CSV in the West.
pub fn read_sheet(path: &Path) -> Result<String, String> {
    const FROM_128: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
    let western = |&byte: &u8| {
        byte.checked_sub(128).and_then(|at| FROM_128.chars().nth(at.into())).unwrap_or(byte.into())
    };
    let text = decode(path, |bytes| {
        str::from_utf8(bytes).map_or_else(|_| bytes.iter().map(western).collect(), String::from)
    })?;
    if text.starts_with("PK\x03\x04") {
        Err("it is a workbook; save it as CSV".to_owned())
    } else {
        Ok(text)
    }
}

/// So that a power cut leaves the old text or the new. Only its owner can read it.
pub fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let (draft, mut options) = (path.with_extension("new"), fs::OpenOptions::new());
    let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    fs::File::open(path.with_file_name(""))?.sync_all()
}

fn decode(path: &Path, of_bytes: impl Fn(&[u8]) -> String) -> Result<String, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err("it is larger than 1 MiB".to_owned());
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => of_bytes(&bytes),
    };
    // Old DOS editors end a file with a control character.
    Ok(text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\x1a', '\0'])
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

pub fn read(path: &Path) -> Result<Vec<Given>, String> {
    let shown = path.display();
    let text = read_text(path).map_err(|cause| {
        format!(
            "cannot read the settings file {shown}: {cause}; check the path, and who may read it"
        )
    })?;
    if text.starts_with("{\\rtf") {
        return Err(format!("{shown} is rich text; save it as plain text"));
    }
    let place = |position: usize| {
        format!(
            "{shown}, line {}",
            text.bytes().take(position).filter(|&byte| byte == b'\n').count() + 1
        )
    };
    let table = DeTable::parse(&text).map_err(|error| {
        let position = error.span().map_or(0, |span| span.start);
        let line_start = text.as_bytes()[..position.min(text.len())]
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |end| end + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let advice = if line.contains(['“', '”', '‘', '’', '„']) {
            "it has curly quotes; type straight ones (\") instead".to_owned()
        } else if line.contains('\u{a0}') {
            "it has a non-breaking space; type a plain one instead".to_owned()
        } else if line.contains('\\') {
            "it has a backslash; put the value in single quotes (') instead".to_owned()
        } else if ["True", "False", "TRUE", "FALSE"].iter().any(|it| line.trim().ends_with(it)) {
            "write true or false in small letters".to_owned()
        } else if error.message().contains("duplicate") {
            "it is there twice; keep one, with all of a section's settings under it".to_owned()
        } else {
            format!(
                "{}; a line should look like name = \"value\"",
                error.message().replace('\n', ", ")
            )
        };
        format!("{}: {advice}", place(position))
    })?;
    let mut given = Vec::new();
    flatten("", table.get_ref(), &place, &mut given)?;
    Ok(given)
}

fn flatten(
    prefix: &str,
    table: &DeTable<'_>,
    place: &dyn Fn(usize) -> String,
    given: &mut Vec<Given>,
) -> Result<(), String> {
    for (name, value) in table {
        let is_name =
            [declared::TOPIC, declared::USER].contains(&prefix) && value.get_ref().is_table();
        let part =
            if is_name { declared::quoted(name.get_ref()) } else { name.get_ref().to_string() };
        let (key, origin) = (format!("{prefix}{part}"), place(name.span().start));
        match value.get_ref() {
            DeValue::Table(inner) if inner.is_empty() && prefix == declared::TOPIC => {
                given.push(Given {
                    key: format!("{key}.partitions"),
                    value: "default".to_owned(),
                    origin,
                });
            }
            DeValue::Table(inner) => flatten(&format!("{key}."), inner, place, given)?,
            other => {
                let value = text_of(other).ok_or_else(|| format!("{origin}: {key} has a kind of value that no setting takes; put it in quotes"))?;
                if value.contains('\u{fffd}') {
                    return Err(format!(
                        "{origin}: {key} has a character that is not UTF-8; save the file as UTF-8"
                    ));
                }
                given.push(Given { key, value, origin });
            }
        }
    }
    Ok(())
}

/// A value as it would be given in a flag.
fn text_of(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .ok()
            .map(|number| number.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Array(items) => Some(
            items.iter().map(|item| text_of(item.get_ref())).collect::<Option<Vec<_>>>()?.join(","),
        ),
        DeValue::Datetime(_) | DeValue::Table(_) => None,
    }
}
