//! The four kinds of certificate that pipit issues.
//!
//! They are written by hand, since rcgen would bring a general DER writer and a calendar into the
//! binary, and a second X.509 parser to read the issuer, for what takes a page here.

use std::net::IpAddr;

use super::certificate::{BASIC_CONSTRAINTS, EXTENDED_KEY_USAGE, SUBJECT_KEY_ID};
use super::der::{self, BIT_STRING, BOOLEAN, INTEGER, OCTET_STRING, OID, sequence, write};
use super::name::COMMON_NAME;
use super::{Certificate, Usage};

const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1d, 17];
const AUTHORITY_KEY_ID: &[u8] = &[0x55, 0x1d, 35];
const TRUE: &[u8] = &[BOOLEAN, 1, 0xff];
const SIGNS_HANDSHAKES: &[u8] = &[BIT_STRING, 2, 7, 0x80];
const SIGNS_CERTIFICATES: &[u8] = &[BIT_STRING, 2, 1, 0x06];

#[derive(Clone, Copy)]
pub enum Role<'a> {
    Root,
    /// A CA that can issue servers' certificates and nothing else.
    Gateway,
    /// For these host names and addresses.
    Server(&'a [String]),
    Client,
}

pub struct Draft<'a> {
    pub role: Role<'a>,
    pub common_name: &'a str,
    /// A whole SubjectPublicKeyInfo.
    pub key_info: &'a [u8],
    pub key_id: &'a [u8],
    pub serial: [u8; 16],
    /// `None` for one that signs itself.
    pub issuer: Option<Certificate<'a>>,
}

impl Draft<'_> {
    /// What is to be signed. It is valid at any date that a gateway's clock may show.
    pub fn body(&self, signature_algorithm: &[u8]) -> Vec<u8> {
        let name = write(der::UTF8_STRING, &[self.common_name.as_bytes()]);
        let subject = write(der::SET, &[&sequence(&[&write(OID, &[COMMON_NAME]), &name])]);
        sequence(&[
            &write(der::explicit(0), &[&[INTEGER, 1, 2]]),
            // The first byte keeps the number positive and its encoding shortest.
            &write(INTEGER, &[&[1], &self.serial]),
            &sequence(&[signature_algorithm]),
            &sequence(&[self.issuer.map_or(&subject, |issuer| issuer.subject)]),
            &sequence(&[
                &write(der::UTC_TIME, &[b"700101000000Z"]),
                &write(der::GENERALIZED_TIME, &[b"99991231235959Z"]),
            ]),
            &sequence(&[&subject]),
            self.key_info,
            &write(der::explicit(3), &[&sequence(&[&self.extensions()])]),
        ])
    }

    fn extensions(&self) -> Vec<u8> {
        let (constraints, key_usage, usage): (&[&[u8]], _, _) = match self.role {
            Role::Root => (&[TRUE], SIGNS_CERTIFICATES, None),
            Role::Gateway => (&[TRUE, &[INTEGER, 1, 0]], SIGNS_CERTIFICATES, Some(Usage::Server)),
            Role::Server(_) => (&[], SIGNS_HANDSHAKES, Some(Usage::Server)),
            Role::Client => (&[], SIGNS_HANDSHAKES, Some(Usage::Client)),
        };
        let mut all = Vec::new();
        let mut add = |id: &[u8], is_critical: bool, value: &[u8]| {
            let critical = if is_critical { TRUE } else { &[] };
            all.extend(sequence(&[&write(OID, &[id]), critical, &write(OCTET_STRING, &[value])]));
        };
        add(BASIC_CONSTRAINTS, true, &sequence(constraints));
        add(KEY_USAGE, true, key_usage);
        add(SUBJECT_KEY_ID, false, &write(OCTET_STRING, &[self.key_id]));
        if let Some(id) = self.issuer.and_then(|issuer| issuer.key_id) {
            add(AUTHORITY_KEY_ID, false, &sequence(&[&write(der::implicit(0), &[id])]));
        }
        if let Some(usage) = usage {
            add(EXTENDED_KEY_USAGE, false, &sequence(&[&usage.oid()]));
        }
        if let Role::Server(hosts) = self.role {
            let names: Vec<u8> = hosts.iter().flat_map(|host| alternative_names(host)).collect();
            add(ALTERNATIVE_NAMES, false, &sequence(&[&names]));
        }
        all
    }
}

fn alternative_names(host: &str) -> Vec<u8> {
    let as_name = write(der::implicit(2), &[host.as_bytes()]);
    let as_address = |octets: &[u8]| write(der::implicit(7), &[octets]);
    let is_in_names = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match host.parse() {
        // A client built on OpenSSL 1.1 may look for the address among the names.
        Ok(IpAddr::V4(ip)) => [as_address(&ip.octets()), as_name].concat(),
        Ok(IpAddr::V6(ip)) => as_address(&ip.octets()),
        // One malformed name makes some clients refuse the whole certificate.
        Err(_) if host.split('.').any(str::is_empty) || !host.bytes().all(is_in_names) => vec![],
        Err(_) => as_name,
    }
}

pub fn signed(body: &[u8], signature_algorithm: &[u8], signature: &[u8]) -> Vec<u8> {
    sequence(&[body, &sequence(&[signature_algorithm]), &der::bits(signature)])
}
