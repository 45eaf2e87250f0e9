//! PEM, as editors, shells and other tools leave it. No error quotes the file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

const DASHES: &str = "-----";
const CUT_SHORT: &str = "it ends in the middle of a PEM block; copy the whole file again";
const DAMAGED: &str = "a PEM block in it is damaged; copy the file again";
const BINARY: &str = "it is binary (DER or PKCS #12), not PEM; convert it with `openssl x509 \
                      -inform der`, `openssl pkey -inform der` or `openssl pkcs12 -nodes`";

pub struct Block {
    pub label: String,
    /// `None` if a passphrase protects it.
    pub der: Option<Vec<u8>>,
}

pub fn read(file: &[u8]) -> Result<Vec<Block>, &'static str> {
    // PEM is ASCII, so this drops byte order marks and reads UTF-16 in either order.
    let ascii = file.iter().filter(|byte| (1..0x80).contains(*byte));
    let text: String = ascii.map(|&byte| char::from(byte)).collect();
    let mut blocks = Vec::new();
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = block.split_once(DASHES).ok_or(CUT_SHORT)?;
        let (body, _) = rest.split_once(&format!("-----END {label}{DASHES}")).ok_or(CUT_SHORT)?;
        let der = if label.starts_with("ENCRYPTED") || body.contains(",ENCRYPTED") {
            None
        } else {
            let body: String = body.split_ascii_whitespace().collect();
            Some(STANDARD.decode(body).map_err(|_| DAMAGED)?)
        };
        blocks.push(Block { label: label.to_owned(), der });
    }
    match file {
        [super::der::SEQUENCE, ..] if blocks.is_empty() => Err(BINARY),
        _ => Ok(blocks),
    }
}

pub fn write(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}{DASHES}\n{lines}-----END {label}{DASHES}\n")
}
