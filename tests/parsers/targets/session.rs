//! A node with its clients and peers, driven by the steps of a script. Every reply is checked.
//!
//! A session writes its steps down, so a valid one is its own seed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use pipit::broker::{ClientOutput, Frame, Offer};
use pipit::cluster::{Closure, LinkId, LinkOutput};
use pipit::wire::kafka::{ApiKey, ProduceRequest, RequestHeader, SaslHandshakeRequest};

use super::apis::messages_of;
use super::card::Card;
use super::node::{DOORS, Node, address};
use super::script::{part, parts};

/// A frame from the current client.
pub const REQUEST: u8 = b'R';
/// The number of the client that is current from here on. It also picks the listener.
pub const CLIENT: u8 = b'C';
/// A power of two of milliseconds.
pub const WAIT: u8 = b'W';
/// After a clean stop, unless a byte follows.
pub const RESTART: u8 = b'X';
/// A peer connects.
pub const ACCEPT: u8 = b'A';
/// Each starts with the number of a link.
pub const DIALLED: u8 = b'D';
pub const FRAME: u8 = b'F';
pub const HANG_UP: u8 = b'H';

const CLIENTS: u8 = 6;
/// 50 days, which is past the longest timeout that a request can name.
const LONGEST_WAIT: u8 = 32;

pub struct Session {
    pub node: Node,
    pub script: Vec<u8>,
    clients: BTreeMap<u8, Client>,
    current: u8,
    dialling: BTreeSet<LinkId>,
    /// For whoever plays the clients and the peers.
    pub reply: Option<Vec<u8>>,
    pub sent: Vec<LinkOutput>,
    pub accepted: Option<LinkId>,
}

#[derive(Default)]
struct Client {
    connection: u64,
    unsent: VecDeque<Vec<u8>>,
    must_wait: bool,
    /// `None` for a token without a header, of which this many are still to be sent.
    unanswered: VecDeque<Option<Asked>>,
    raw_tokens: u8,
}

impl Client {
    fn note_taken(&mut self, frame: &[u8]) -> Option<()> {
        if self.raw_tokens > 0 {
            self.raw_tokens -= 1;
            self.unanswered.push_back(None);
            return None;
        }
        let (header, body) = RequestHeader::decode(frame).ok()?;
        let RequestHeader { api_key: api, version, correlation_id, .. } = header;
        if api == ApiKey::Produce && header.body::<ProduceRequest<'_>>(body).ok()?.acks == 0 {
            return None;
        }
        if (api, version) == (ApiKey::SaslHandshake, 0) {
            let mechanism = header.body::<SaslHandshakeRequest<'_>>(body).ok()?.mechanism;
            self.raw_tokens = if mechanism == "PLAIN" { 1 } else { 2 };
        }
        let version = if api.versions().contains(&version) { version } else { 0 };
        self.unanswered.push_back(Some(Asked { api, version, correlation_id }));
        Some(())
    }
}

#[derive(Debug)]
struct Asked {
    api: ApiKey,
    version: i16,
    correlation_id: i32,
}

impl Asked {
    fn check(&self, reply: &[u8]) {
        assert!(reply.starts_with(&self.correlation_id.to_be_bytes()), "{self:?} is out of turn");
        let reread = (messages_of(self.api).reread)(reply, self.version);
        assert_eq!(reread.as_deref(), Ok(reply), "the reply to {self:?} is malformed");
    }
}

impl Session {
    pub fn start(index: u8, card: Card) -> Result<Self, String> {
        let (script, clients, current, dialling, reply, sent, accepted) = Default::default();
        let node = Node::start(index, card)?;
        let mut session = Self { node, script, clients, current, dialling, reply, sent, accepted };
        session.exchange();
        Ok(session)
    }

    pub fn play(&mut self, script: &[u8]) {
        parts(script).for_each(|(kind, content)| self.step(kind, content));
    }

    pub fn step(&mut self, kind: u8, content: &[u8]) {
        if self.node.has_failed() {
            return;
        }
        self.script.extend(part(kind, &[content]));
        let (&number, rest) = content.split_first().unwrap_or((&0, &[]));
        let (link, now, broker) = (LinkId(number.into()), self.node.now, &mut self.node.broker);
        let keys = broker.cluster().link_keys();
        let key = keys[rest.len() % keys.len()];
        match kind {
            REQUEST => {
                let client = self.clients.entry(self.current).or_insert_with(|| {
                    let local = SocketAddr::new(address(self.node.index), 9092);
                    let door = usize::from(self.current) % DOORS.len();
                    let connection = broker.client_connected(door, local, address(100)).unwrap();
                    Client { connection, ..Client::default() }
                });
                client.unsent.push_back(content.to_vec());
            }
            CLIENT => self.current = number % CLIENTS,
            WAIT => self.node.wait(Duration::from_millis(1 << (number % (LONGEST_WAIT + 1)))),
            RESTART => {
                if content.is_empty() {
                    self.node.stop();
                }
                self.node = Node::start(self.node.index, self.node.card.clone()).unwrap();
                (self.clients, self.dialling) = Default::default();
            }
            ACCEPT => self.accepted = broker.cluster_mut().link_accepted(now, key),
            DIALLED if self.dialling.remove(&link) => broker.cluster_mut().link_opened(link, key),
            FRAME if !self.dialling.contains(&link) => {
                broker.peer_frame(link, rest.to_vec().into())
            }
            HANG_UP => broker.cluster_mut().link_closed(now, link, Closure::Lost),
            _ => return,
        }
        self.exchange();
    }

    fn exchange(&mut self) {
        let can_send = |client: &Client| !client.must_wait && !client.unsent.is_empty();
        loop {
            let broker = &mut self.node.broker;
            self.clients.retain(|_, client| {
                while can_send(client) {
                    match broker
                        .offer_request(client.connection, &mut Frame::Lent(&mut client.unsent[0]))
                    {
                        Ok(Offer::Wait) => client.must_wait = true,
                        Ok(Offer::Taken) => {
                            let frame = client.unsent.pop_front().unwrap();
                            client.note_taken(&frame);
                        }
                        Err(_) => {
                            broker.client_closed(client.connection);
                            return false;
                        }
                    }
                }
                true
            });
            self.node.settle();
            self.take_outputs();
            if !self.clients.values().any(can_send) || self.node.has_failed() {
                return;
            }
        }
    }

    fn take_outputs(&mut self) {
        for output in self.node.links.drain(..) {
            if let LinkOutput::Dial { link, .. } = output {
                self.dialling.insert(link);
            }
            self.sent.push(output);
        }
        for output in std::mem::take(&mut self.node.clients) {
            let (ClientOutput::Reply(id, _) | ClientOutput::Resume(id) | ClientOutput::Close(id)) =
                output;
            let found = self.clients.iter_mut().find(|(_, client)| client.connection == id);
            let Some((&number, client)) = found else { continue };
            match output {
                ClientOutput::Reply(_, frame) => {
                    let (length, reply) = frame.split_first_chunk().unwrap();
                    assert_eq!(u32::from_be_bytes(*length) as usize, reply.len());
                    let asked = client.unanswered.pop_front().expect("a reply to no request");
                    asked.inspect(|asked| asked.check(reply));
                    self.node.broker.client_sent(id, 1, frame.len());
                    self.reply = Some(reply.to_vec());
                }
                ClientOutput::Resume(_) => client.must_wait = false,
                ClientOutput::Close(_) => {
                    self.clients.remove(&number);
                    self.node.broker.client_closed(id);
                }
            }
        }
    }

    /// Lets time pass until every request that was taken is answered.
    pub fn finish(&mut self) {
        self.clients.values_mut().for_each(|client| client.unsent.clear());
        for wait in [8, 13, 17, 22, LONGEST_WAIT] {
            if self.clients.values().any(|client| !client.unanswered.is_empty()) {
                self.step(WAIT, &[wait]);
            }
        }
        let unanswered = self.clients.values().find_map(|client| client.unanswered.front());
        assert!(unanswered.is_none() || self.node.has_failed(), "{unanswered:?} got no reply");
        self.node.card.state().files().iter().for_each(|path| assert_is_own_name(path));
    }
}

/// Nothing but the store's own words and numbers, and so no name that a client chose.
fn assert_is_own_name(path: &str) {
    const WORDS: [&str; 15] = [
        "checkpoint",
        "journal",
        "reserve",
        "logs",
        "log",
        "index",
        "damaged",
        "set",
        "aside",
        "store",
        "strays",
        "from",
        "at",
        "a",
        "b",
    ];
    let is_number = |word: &str| {
        let radix = if word.len() >= 16 { 16 } else { 10 };
        !word.is_empty() && word.chars().all(|digit| digit.is_digit(radix))
    };
    let mut words = path.split(['/', '.', '-']);
    assert!(words.all(|word| WORDS.contains(&word) || is_number(word)), "{path:?} is on the card");
}
