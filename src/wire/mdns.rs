//! The little of multicast DNS (RFC 6762 and 6763) by which nodes find each other, and clients a site.
//!
//! A node's TXT record holds its peer address, signed with the cluster's key. So other sites and
//! forgers are told apart without being dialled.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddrV4};

use ring::hmac;

use super::secret::LinkKey;

pub const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(224, 0, 0, 251), 5353);
pub const SERVICE: &str = "_pipit._tcp.local";
pub const A: u16 = 1;
pub const PTR: u16 = 12;
const TXT: u16 = 16;
const SRV: u16 = 33;
const ANY: u16 = 255;
const INTERNET: u16 = 1;
const RESPONSE: u16 = 0x8000;
const AUTHORITATIVE: u16 = 0x0400;
/// The opcode and the error, which are both zero in all that counts.
const OTHER_USES: u16 = 0x780f;
/// Short, since a node that loses power says no goodbye.
const LIFE_SECONDS: u16 = 10;
const NAME_BYTES_MAX: usize = 255;
const ENTRIES_MAX: u16 = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    name: String,
    kind: u16,
    data: Vec<u8>,
}

/// Names are in small letters.
#[derive(Debug, Default, PartialEq)]
pub struct Packet {
    pub id: u16,
    /// Each with the kind of record that it asks for.
    pub questions: Vec<(String, u16)>,
    /// None in a query.
    pub records: Vec<Record>,
}

struct Reader<'a> {
    packet: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.at += count;
        self.packet.get(self.at - count..self.at)
    }

    fn number(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    fn name(&mut self) -> Option<String> {
        let (mut name, mut resume_at) = (Vec::new(), None);
        // Pointers may lead in a circle.
        for _ in 0..NAME_BYTES_MAX {
            match self.take(1)?[0] {
                0 => {
                    self.at = resume_at.unwrap_or(self.at);
                    return Some(
                        String::from_utf8_lossy(name.get(1..).unwrap_or_default()).to_lowercase(),
                    );
                }
                length @ 1..64 if name.len() < NAME_BYTES_MAX => {
                    name.push(b'.');
                    name.extend(
                        self.take(length.into())?
                            .iter()
                            .map(|&it| if it == b'.' { b'?' } else { it }),
                    );
                }
                high @ 0xc0.. => {
                    let target = u16::from_be_bytes([high & 0x3f, self.take(1)?[0]]);
                    resume_at.get_or_insert(self.at);
                    self.at = target.into();
                }
                _ => return None,
            }
        }
        None
    }
}

fn put_name(out: &mut Vec<u8>, name: &str) {
    for label in name.split('.').chain([""]) {
        out.push(label.len() as u8);
        out.extend_from_slice(label.as_bytes());
    }
}

fn put_numbers(out: &mut Vec<u8>, numbers: &[u16]) {
    numbers.iter().for_each(|number| out.extend_from_slice(&number.to_be_bytes()));
}

impl Packet {
    pub fn query(id: u16, name: &str, kind: u16) -> Self {
        Self { id, questions: vec![(name.to_owned(), kind)], records: Vec::new() }
    }

    /// Keeps a query's questions, and a response's records.
    pub fn read(packet: &[u8]) -> Option<Self> {
        let mut reader = Reader { packet, at: 0 };
        let [id, flags, questions, answers, authorities, more] = [(); 6].map(|()| reader.number());
        let mut read = Self { id: id?, ..Self::default() };
        (flags? & OTHER_USES == 0 && questions? <= ENTRIES_MAX).then_some(())?;
        for _ in 0..questions? {
            read.questions.push((reader.name()?, reader.number()?));
            reader.number()?;
        }
        if flags? & RESPONSE != 0 {
            read.questions.clear();
            for _ in 0..answers?.saturating_add(authorities?).saturating_add(more?).min(ENTRIES_MAX)
            {
                let (name, kind, _class_and_life) =
                    (reader.name()?, reader.number()?, reader.take(6)?);
                let length = reader.number()?;
                read.records.push(Record {
                    name,
                    kind,
                    data: reader.take(length.into())?.to_vec(),
                });
            }
        }
        Some(read)
    }

    pub fn write(&self) -> Vec<u8> {
        let (mut out, flags) =
            (Vec::new(), if self.records.is_empty() { 0 } else { RESPONSE | AUTHORITATIVE });
        put_numbers(
            &mut out,
            &[self.id, flags, self.questions.len() as u16, self.records.len() as u16, 0, 0],
        );
        for (name, kind) in &self.questions {
            put_name(&mut out, name);
            put_numbers(&mut out, &[*kind, INTERNET]);
        }
        // All are shared records: several nodes answer for one name, and none may flush the others'.
        for Record { name, kind, data } in &self.records {
            put_name(&mut out, name);
            put_numbers(&mut out, &[*kind, INTERNET, 0, LIFE_SECONDS, data.len() as u16]);
            out.extend_from_slice(data);
        }
        out
    }

    /// The question, if it has one for these records.
    pub fn asks_for(&self, name: &str, kind: u16) -> Option<&(String, u16)> {
        self.questions.iter().find(|it| it.0 == name && [kind, ANY].contains(&it.1))
    }

    pub fn addresses_of(&self, name: &str) -> impl Iterator<Item = Ipv4Addr> {
        let named = self.records.iter().filter(move |it| it.kind == A && it.name == name);
        named.filter_map(|it| <[u8; 4]>::try_from(&it.data[..]).ok()).map(Ipv4Addr::from)
    }

    /// The nodes that hold one of these keys, each with the number of its run.
    pub fn peers(&self, keys: &[LinkKey]) -> impl Iterator<Item = (u32, SocketAddrV4)> {
        self.records.iter().filter(|it| it.kind == TXT).filter_map(
            |Record { name, data, .. }| {
                let run = name.strip_prefix("pipit-")?.strip_suffix(SERVICE)?.strip_suffix('.')?;
                let text = str::from_utf8(data.get(1..=usize::from(*data.first()?))?).ok()?;
                let address = text.strip_prefix("peer=")?.split(' ').next()?.parse().ok()?;
                let run = u32::from_str_radix(run, 16).ok()?;
                keys.iter().any(|&key| signed(key, run, address) == text).then_some((run, address))
            },
        )
    }
}

fn signed(key: LinkKey, run: u32, address: SocketAddrV4) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &key.0);
    let tag = hmac::sign(&key, format!("pipit mdns 1 {run} {address}").as_bytes());
    let mut text = format!("peer={address} ");
    tag.as_ref()[..16].iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    text
}

impl Record {
    pub fn address(name: &str, address: Ipv4Addr) -> Self {
        Self { name: name.to_owned(), kind: A, data: address.octets().into() }
    }

    /// All that a browser of services expects. Peers need only the TXT records, of which there is
    /// one for each key.
    pub fn of_node(keys: &[LinkKey], run: u32, address: SocketAddrV4) -> Vec<Self> {
        let (instance, host) =
            (format!("pipit-{run:08x}.{SERVICE}"), format!("pipit-{run:08x}.local"));
        let (mut pointer, mut place) = (Vec::new(), Vec::new());
        put_name(&mut pointer, &instance);
        put_numbers(&mut place, &[0, 0, address.port()]);
        put_name(&mut place, &host);
        let mut records = vec![
            Self { name: SERVICE.to_owned(), kind: PTR, data: pointer },
            Self { name: instance.clone(), kind: SRV, data: place },
            Self::address(&host, *address.ip()),
        ];
        records.extend(keys.iter().map(|&key| {
            let text = signed(key, run, address);
            Self {
                name: instance.clone(),
                kind: TXT,
                data: [&[text.len() as u8], text.as_bytes()].concat(),
            }
        }));
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sites_own_nodes_are_found_and_only_where_they_said() {
        let (ours, address) = ([LinkKey([1; 32])], "192.0.2.11:9093".parse().unwrap());
        let bytes =
            Packet { records: Record::of_node(&ours, 7, address), ..Packet::default() }.write();
        let found = |bytes: &[u8], keys| {
            Packet::read(bytes).unwrap_or_default().peers(keys).collect::<Vec<_>>()
        };
        assert_eq!(found(&bytes, &ours), [(7, address)]);
        assert_eq!(found(&bytes, &[LinkKey([2; 32])]), []);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(found(&changed, &ours).iter().all(|&it| it == (7, address)));
            assert_eq!(found(&bytes[..at], &ours), []);
        }
    }

    #[test]
    fn names_may_be_compressed_and_in_any_case_but_not_circular() {
        let mut query = b"\0\x09\0\0\0\x02\0\0\0\0\0\0\x01a\x05LOCAL\0\0\x1c\0\x01\x06Shop42\xc0\x0e\0\x01\x80\x01".to_vec();
        assert!(Packet::read(&query).unwrap().asks_for("shop42.local", A).is_some());
        assert!(Packet::read(&query).unwrap().asks_for("a.local", A).is_none());
        let pointer = query.len() - 5;
        query[pointer] = pointer as u8 - 1;
        assert_eq!(Packet::read(&query), None);
    }
}
