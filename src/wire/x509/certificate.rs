//! The fields of a certificate (RFC 5280) that pipit acts on.

use super::der::{self, BOOLEAN, INTEGER, OCTET_STRING, OID, Reader, SEQUENCE, explicit};
use crate::wire::calendar;

pub(super) const SUBJECT_KEY_ID: &[u8] = &[0x55, 0x1d, 14];
pub(super) const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
pub(super) const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 0x1d, 37];

/// Which end of a connection a certificate is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    Server = 1,
    Client = 2,
}

impl Usage {
    pub(super) fn oid(self) -> Vec<u8> {
        der::write(OID, &[&[0x2b, 6, 1, 5, 5, 7, 3, self as u8]])
    }
}

/// Names and algorithms are the contents of their sequences.
#[derive(Clone, Copy, Default)]
pub struct Certificate<'a> {
    pub der: &'a [u8],
    /// What the signature covers.
    pub body: &'a [u8],
    pub signature_algorithm: &'a [u8],
    pub signature: &'a [u8],
    /// Such a certificate has no extensions.
    pub is_version_1: bool,
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    /// Seconds since 1970.
    pub not_before: u64,
    pub not_after: u64,
    /// The whole SubjectPublicKeyInfo, of which the next two are the parts.
    pub key_info: &'a [u8],
    pub key_algorithm: &'a [u8],
    pub key: &'a [u8],
    pub key_id: Option<&'a [u8]>,
    is_marked_as_ca: bool,
    usages: Option<&'a [u8]>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let mut file = Reader(der);
        let mut outer = file.enter(SEQUENCE)?;
        let body = outer.value(SEQUENCE)?;
        let mut fields = Reader(body.contents);
        let is_version_1 = fields.value(explicit(0)).is_none();
        fields.value(INTEGER)?;
        let signature_algorithm = fields.contents(SEQUENCE)?;
        let issuer = fields.contents(SEQUENCE)?;
        let mut validity = fields.enter(SEQUENCE)?;
        let subject = fields.contents(SEQUENCE)?;
        let key_info = fields.value(SEQUENCE)?;
        let mut key = Reader(key_info.contents);
        outer.contents(SEQUENCE).filter(|repeated| *repeated == signature_algorithm)?;
        let mut certificate = Self {
            der,
            body: body.whole,
            signature_algorithm,
            signature: outer.bits()?,
            is_version_1,
            issuer,
            subject,
            not_before: seconds(validity.any()?)?,
            not_after: seconds(validity.any()?)?,
            key_info: key_info.whole,
            key_algorithm: key.contents(SEQUENCE)?,
            key: key.bits()?,
            ..Self::default()
        };
        while !fields.is_empty() && !is_version_1 {
            let field = fields.any()?;
            if field.tag == explicit(3) {
                certificate.read_extensions(Reader(field.contents).enter(SEQUENCE)?)?;
            }
        }
        (fields.is_empty() && outer.is_empty() && file.is_empty()).then_some(certificate)
    }

    fn read_extensions(&mut self, mut extensions: Reader<'a>) -> Option<()> {
        while !extensions.is_empty() {
            let mut extension = extensions.enter(SEQUENCE)?;
            let (id, _is_critical) = (extension.contents(OID)?, extension.value(BOOLEAN));
            let mut value = extension.enter(OCTET_STRING)?;
            match id {
                SUBJECT_KEY_ID => self.key_id = Some(value.contents(OCTET_STRING)?),
                EXTENDED_KEY_USAGE => self.usages = Some(value.contents(SEQUENCE)?),
                BASIC_CONSTRAINTS => {
                    self.is_marked_as_ca = value.enter(SEQUENCE)?.contents(BOOLEAN) == Some(&[0xff])
                }
                _ => {}
            }
        }
        Some(())
    }

    pub fn is_self_issued(&self) -> bool {
        self.subject == self.issuer
    }

    /// A root of version 1 has no way to say that it is one.
    pub fn is_ca(&self) -> bool {
        self.is_marked_as_ca || self.is_version_1 && self.is_self_issued()
    }

    pub fn allows(&self, usage: Usage) -> bool {
        let Some(mut listed) = self.usages.map(Reader) else { return true };
        std::iter::from_fn(|| listed.any()).any(|listed| listed.whole == usage.oid())
    }
}

fn seconds(time: der::Value<'_>) -> Option<u64> {
    let (pairs, b"Z") = time.contents.as_chunks() else { return None };
    let number = |pair: &[u8; 2]| {
        let [tens, ones] = pair.map(|digit| char::from(digit).to_digit(10));
        Some(i64::from(tens? * 10 + ones?))
    };
    let numbers: Vec<i64> = pairs.iter().map(number).collect::<Option<_>>()?;
    let (year, rest) = match (time.tag, &numbers[..]) {
        (der::UTC_TIME, [year @ 50..=99, rest @ ..]) => (1900 + year, rest),
        (der::UTC_TIME, [year, rest @ ..]) => (2000 + year, rest),
        (der::GENERALIZED_TIME, [century, year, rest @ ..]) => (century * 100 + year, rest),
        _ => return None,
    };
    let &[month, day, hour, minute, second] = rest else { return None };
    Some(calendar::seconds([year, month, day, hour, minute, second])?.try_into().unwrap_or(0))
}

/// An elliptic-curve key, in SEC1 or PKCS #8, as SEC1 with this public point. Java leaves the
/// point out, and ring insists on it.
pub fn with_public_point(private_key: &[u8], point: &[u8]) -> Option<Vec<u8>> {
    let mut fields = Reader(private_key).enter(SEQUENCE)?;
    fields.value(INTEGER)?;
    if fields.value(SEQUENCE).is_some() {
        fields = fields.enter(OCTET_STRING)?.enter(SEQUENCE)?;
        fields.value(INTEGER)?;
    }
    let (version, scalar) = (der::write(INTEGER, &[&[1]]), fields.value(OCTET_STRING)?);
    Some(der::sequence(&[&version, scalar.whole, &der::write(explicit(1), &[&der::bits(point)])]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_become_seconds() {
        for (tag, text, expected) in [
            (der::UTC_TIME, "700101000000Z", Some(0)),
            (der::UTC_TIME, "500101000000Z", Some(0)),
            (der::UTC_TIME, "240229120000Z", Some(1_709_208_000)),
            (der::UTC_TIME, "380119031408Z", Some(1 << 31)),
            (der::GENERALIZED_TIME, "99991231235959Z", Some(253_402_300_799)),
            (der::UTC_TIME, "241301000000Z", None),
            (der::UTC_TIME, "2401010000Z", None),
            (der::UTC_TIME, "240101000000+0100", None),
        ] {
            let encoded = der::write(tag, &[text.as_bytes()]);
            assert_eq!(seconds(Reader(&encoded).any().unwrap()), expected, "{text}");
        }
    }
}
