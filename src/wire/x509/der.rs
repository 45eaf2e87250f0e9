//! DER's tag, length and contents, in both directions.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BIT_STRING: u8 = 0x03;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const UTF8_STRING: u8 = 0x0c;
pub const UTC_TIME: u8 = 0x17;
pub const GENERALIZED_TIME: u8 = 0x18;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

/// The tag of a numbered field that wraps another value.
pub const fn explicit(number: u8) -> u8 {
    0xa0 | number
}

/// The tag of a numbered field that holds plain bytes.
pub const fn implicit(number: u8) -> u8 {
    0x80 | number
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub tag: u8,
    pub contents: &'a [u8],
    /// With the tag and the length.
    pub whole: &'a [u8],
}

/// The values that are still to be read. A read that fails takes nothing.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any(&mut self) -> Option<Value<'a>> {
        let (tag, length, rest) = match *self.0 {
            [tag, ..] if tag & 0x1f == 0x1f => return None,
            [tag, length @ 0..=0x7f, ref rest @ ..] => (tag, [0, length], rest),
            [tag, 0x81, length @ 0x80..=0xff, ref rest @ ..] => (tag, [0, length], rest),
            [tag, 0x82, high @ 1..=0xff, low, ref rest @ ..] => (tag, [high, low], rest),
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(u16::from_be_bytes(length).into())?;
        let whole = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Some(Value { tag, contents, whole })
    }

    pub fn value(&mut self, tag: u8) -> Option<Value<'a>> {
        if self.0.first() == Some(&tag) { self.any() } else { None }
    }

    pub fn contents(&mut self, tag: u8) -> Option<&'a [u8]> {
        self.value(tag).map(|value| value.contents)
    }

    pub fn enter(&mut self, tag: u8) -> Option<Self> {
        self.contents(tag).map(Self)
    }

    /// A bit string of whole bytes.
    pub fn bits(&mut self) -> Option<&'a [u8]> {
        self.contents(BIT_STRING)?.strip_prefix(&[0])
    }
}

pub fn write(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length = contents.len().to_be_bytes();
    let length = &length[contents.len().leading_zeros() as usize / 8..];
    match contents.len() {
        short @ ..0x80 => [&[tag, short as u8], &contents[..]].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], length, &contents].concat(),
    }
}

pub fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    write(SEQUENCE, parts)
}

pub fn bits(bytes: &[u8]) -> Vec<u8> {
    write(BIT_STRING, &[&[0], bytes])
}
