//! Hellos and frames from peers that hold the secret, to a member or to a node that is joining.
//!
//! An input is a byte that picks the node's card, and then a session's script. The seeds are what
//! each node of a real cluster heard.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pipit::cluster::{LinkId, LinkOutput};

use super::Target;
use super::card::Card;
use super::clients::{Client, NEWEST, Scene, Stage};
use super::node::{PEER_PORT, address, blank_card};
use super::panics::excusing_raft;
use super::session::{ACCEPT, DIALLED, FRAME, HANG_UP, Session, WAIT};

pub const TARGET: Target = Target { name: "peers", seeds, run, memory_bytes: 96 << 20 };

const NODES: u8 = 3;

/// For each node in turn: blank, as a member, and as a member with damaged segments.
static CARDS: LazyLock<Vec<Card>> = LazyLock::new(|| {
    let blank: Vec<Card> = (0..NODES).map(|_| blank_card()).collect();
    let mut site = Site::start(&blank);
    Client { stage: &mut site, age: NEWEST }.furnish();
    site.each_client(|client| client.write());
    site.sessions.iter_mut().for_each(|session| session.node.stop());
    let members: Vec<Card> = site.sessions.into_iter().map(|session| session.node.card).collect();
    let damaged: Vec<Card> = members.iter().map(Card::image).collect();
    for (spacing, card) in (2..).zip(&damaged) {
        let mut card = card.state();
        for path in card.files().iter().filter(|path| path.ends_with(".log")).step_by(spacing) {
            card.rot(path, |bytes| bytes[80] ^= 1);
        }
    }
    [blank, members, damaged].concat()
});

/// A node, and the number that it has for a link.
type End = (usize, LinkId);

struct Site {
    sessions: Vec<Session>,
    wires: BTreeMap<End, End>,
    /// The node that clients talk to.
    asked: usize,
}

impl Site {
    fn start(cards: &[Card]) -> Self {
        let start = |(index, card): (u8, &Card)| Session::start(index, card.image()).unwrap();
        let sessions = (0..).zip(cards).map(start).collect();
        let mut site = Self { sessions, wires: BTreeMap::new(), asked: 0 };
        while !site.sessions.iter().all(|session| session.node.broker.is_ready()) {
            assert!(site.sessions[0].node.now.as_secs() < 60, "the cluster does not form");
            site.pause();
        }
        site
    }

    fn each_client(&mut self, scene: Scene) {
        for asked in 0..self.sessions.len() {
            self.asked = asked;
            scene(&mut Client { stage: self, age: NEWEST });
        }
    }

    fn tell(&mut self, (node, link): End, kind: u8, frame: &[u8]) {
        self.sessions[node].step(kind, &[&[link.0 as u8], frame].concat());
    }

    fn carry(&mut self, node: usize, output: LinkOutput) {
        match output {
            LinkOutput::Dial { link, address: dialled } => {
                let is_dialled = |&index: &u8| dialled == format!("{}:{PEER_PORT}", address(index));
                let other = usize::from((0..NODES).find(is_dialled).unwrap());
                self.sessions[other].step(ACCEPT, &[]);
                let (near, far) = ((node, link), (other, self.sessions[other].accepted.unwrap()));
                self.wires.extend([(near, far), (far, near)]);
                self.tell(near, DIALLED, &[]);
            }
            LinkOutput::Send { link, frame, .. } => {
                if let Some(&far) = self.wires.get(&(node, link)) {
                    self.tell(far, FRAME, &frame);
                }
            }
            LinkOutput::Close(link) => {
                if let Some(far) = self.wires.remove(&(node, link)) {
                    self.tell(far, HANG_UP, &[]);
                }
            }
        }
    }

    fn carry_all(&mut self) {
        while let Some(node) = self.sessions.iter().position(|session| !session.sent.is_empty()) {
            let sent = std::mem::take(&mut self.sessions[node].sent);
            sent.into_iter().for_each(|output| self.carry(node, output));
        }
    }
}

impl Stage for Site {
    fn session(&mut self) -> &mut Session {
        self.carry_all();
        &mut self.sessions[self.asked]
    }

    fn pause(&mut self) {
        self.sessions.iter_mut().for_each(|session| session.step(WAIT, &[8]));
        self.carry_all();
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let scenes: [(u8, Scene); 7] = [
        (0, |_| {}),
        (NODES, |client| client.write()),
        (NODES, |client| client.use_transactions()),
        (NODES, |client| client.alter_topics()),
        (NODES, |client| {
            client.alter_settings();
            client.manage();
        }),
        (NODES, |client| {
            client.alter_access();
            client.change_secret();
        }),
        (2 * NODES, |client| client.stage.pause()),
    ];
    let mut seeds = Vec::new();
    for (first_card, scene) in scenes {
        let mut site = Site::start(&CARDS[first_card.into()..][..NODES.into()]);
        site.each_client(scene);
        let scripts = (first_card..).zip(site.sessions);
        seeds.extend(scripts.map(|(card, session)| [&[card], &session.script[..]].concat()));
    }
    seeds
}

pub fn replay(input: &[u8]) -> Session {
    let (&number, script) = input.split_first().unwrap_or((&0, &[]));
    let card = CARDS[usize::from(number) % CARDS.len()].image();
    let mut session = Session::start(number % NODES, card).unwrap();
    session.play(script);
    session
}

fn run(input: &[u8]) -> bool {
    excusing_raft(|| {
        let mut session = replay(input);
        let is_registered = session.node.broker.cluster().is_registered();
        session.finish();
        is_registered
    })
}
