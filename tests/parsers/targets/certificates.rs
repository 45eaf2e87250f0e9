//! The part of `texts` that reads X.509 and PEM.

use pipit::wire::x509::{Certificate, Draft, Role, Usage, pem, rfc2253, signed, with_public_point};

use super::texts::saved_in_every_way;

const ALGORITHM: &[u8] = b"\x06\x03\x2b\x65\x70";
const KEY_INFO: &[u8] = b"\x30\x0d\x30\x05\x06\x03\x2b\x65\x70\x03\x04\0key";
const SEC1_KEY: &[u8] = b"\x30\x08\x02\x01\x01\x04\x03key";
const PKCS8_KEY: &[u8] = b"\x30\x11\x02\x01\0\x30\0\x04\x0a\x30\x08\x02\x01\x01\x04\x03key";

fn issue(role: Role<'_>, common_name: &str, issuer: Option<Certificate<'_>>) -> Vec<u8> {
    let draft =
        Draft { role, common_name, key_info: KEY_INFO, key_id: b"id", serial: [7; 16], issuer };
    signed(&draft.body(ALGORITHM), ALGORITHM, b"signature")
}

pub fn certificates() -> Vec<Vec<u8>> {
    let root = issue(Role::Root, "site", None);
    let hosts = ["gw1".into(), "192.0.2.1".into()];
    let issued = [Role::Gateway, Role::Server(&hosts), Role::Client]
        .map(|role| issue(role, "line 1", Certificate::parse(&root)));
    [root, SEC1_KEY.into(), PKCS8_KEY.into()].into_iter().chain(issued).collect()
}

/// Or a private key.
pub fn read_certificate(der: &[u8]) -> bool {
    let Some(certificate) = Certificate::parse(der) else {
        return with_public_point(der, b"point").is_some();
    };
    _ = (certificate.is_ca(), certificate.allows(Usage::Client), read_name(certificate.subject));
    let issued = issue(Role::Client, "line 1", Some(certificate));
    assert_eq!(Certificate::parse(&issued).unwrap().issuer, certificate.subject);
    true
}

pub fn names() -> Vec<Vec<u8>> {
    let names: [&[u8]; 3] = [
        b"\x31\x0d\x30\x0b\x06\x03\x55\x04\x03\x0c\x04 a,b\x31\x0b\x30\x09\x06\x03\x55\x04\x06\x13\x02GB",
        b"\x31\x16\x30\x09\x06\x03\x55\x04\x0a\x1e\x02\0a\x30\x09\x06\x03\x55\x04\x0b\x16\x02#+",
        b"\x31\x0c\x30\x0a\x06\x05\x2a\x86\x48\x86\x0d\x02\x01\x07",
    ];
    names.map(Vec::from).into()
}

/// No value may pass for a second attribute, or a client could pose as another.
pub fn read_name(der: &[u8]) -> bool {
    let Some(name) = rfc2253(der) else { return false };
    let (mut characters, mut signs) = (name.chars(), String::new());
    while let Some(character) = characters.next() {
        match character {
            '\\' => _ = characters.next().unwrap(),
            '=' => signs.push('='),
            ',' | '+' => signs.push(','),
            _ => {}
        }
    }
    assert!(signs.split(',').all(|attribute| attribute == "="), "{name}");
    true
}

pub fn pem_files() -> Vec<Vec<u8>> {
    let certificate = pem::write("CERTIFICATE", &issue(Role::Root, "site", None));
    let mut files =
        saved_in_every_way(&format!("Notes\n{}", pem::write("EC PRIVATE KEY", SEC1_KEY)));
    files.push((certificate + &pem::write("ENCRYPTED PRIVATE KEY", PKCS8_KEY)).into());
    files
}

pub fn read_pem(file: &[u8]) -> bool {
    let blocks = pem::read(file).unwrap_or_default();
    for der in blocks.iter().filter_map(|block| block.der.as_ref()) {
        let again = pem::read(pem::write("CERTIFICATE", der).as_bytes()).unwrap();
        assert_eq!(again[0].der.as_ref(), Some(der));
    }
    !blocks.is_empty()
}
