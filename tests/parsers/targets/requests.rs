//! Kafka requests to a lone node, and responses to the command line.
//!
//! An input is a session's script, or `RESPONSE` with an API, a version and a frame.

use std::sync::LazyLock;

use fastrand::Rng;
use pipit::wire::kafka::{ApiKey, ConsumerAssignment, read_versioned};

use super::Target;
use super::apis::messages_of;
use super::card::Card;
use super::clients::{Client, NEWEST, Scene};
use super::logins::GUEST;
use super::node::blank_card;
use super::script::part;
use super::session::{CLIENT, REQUEST, RESTART, Session, WAIT};

pub const TARGET: Target = Target { name: "requests", seeds, run, memory_bytes: 96 << 20 };

const RESPONSE: u8 = 0;

pub static FURNISHED: LazyLock<Card> = LazyLock::new(|| {
    let mut session = Session::start(0, blank_card()).unwrap();
    Client { stage: &mut session, age: NEWEST }.furnish();
    session.node.stop();
    session.node.card
});

fn start() -> Session {
    Session::start(0, FURNISHED.image()).unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let scenes: [Scene; 13] = [
        |client| client.write(),
        |client| client.read(),
        |client| client.use_group(),
        |client| {
            client.use_new_group();
            client.stage.session().step(RESTART, &[]);
            client.describe();
        },
        |client| {
            client.use_transactions();
            client.read();
            client.stage.session().step(WAIT, &[17]);
        },
        |client| {
            client.alter_settings();
            client.write();
        },
        |client| client.alter_topics(),
        |client| client.manage(),
        |client| {
            client.alter_access();
            client.change_secret();
        },
        |client| {
            client.log_in_as_admin();
            client.manage();
        },
        |client| {
            client.log_in_as_user();
            client.write();
            client.read();
            client.use_transactions();
        },
        |client| {
            client.stage.session().step(CLIENT, &[GUEST]);
            client.use_group();
            client.use_new_group();
        },
        |client| {
            client.stage.session().step(CLIENT, &[GUEST]);
            client.alter_settings();
            client.alter_topics();
            client.alter_access();
        },
    ];
    let mut seeds = Vec::new();
    for (scene, age) in scenes.iter().flat_map(|scene| (0..=NEWEST).map(move |age| (scene, age))) {
        let mut session = start();
        scene(&mut Client { stage: &mut session, age });
        seeds.push(session.script);
    }
    let rng = &mut Rng::with_seed(0);
    for (number, &api) in (0..).zip(ApiKey::ALL) {
        let messages = messages_of(api);
        let requests =
            api.versions().map(|version| part(REQUEST, &[&(messages.request)(rng, version)]));
        let requests: Vec<u8> = requests.flatten().collect();
        seeds.push([&requests[..], &part(CLIENT, &[&[GUEST]]), &requests].concat());
        let (oldest, newest) = api.versions().into_inner();
        seeds.extend([oldest, newest].map(|version| {
            [&[RESPONSE, number, version as u8][..], &(messages.response)(rng, version)].concat()
        }));
    }
    seeds
}

fn run(input: &[u8]) -> bool {
    if let [RESPONSE, number, version, ref frame @ ..] = *input {
        let api = ApiKey::ALL[usize::from(number) % ApiKey::ALL.len()];
        let (oldest, newest) = api.versions().into_inner();
        let reread =
            |frame| (messages_of(api).reread)(frame, i16::from(version).clamp(oldest, newest));
        _ = read_versioned::<ConsumerAssignment<'_>>(frame);
        let Ok(again) = reread(frame) else { return false };
        assert_eq!(reread(&again).as_ref(), Ok(&again));
        return true;
    }
    let mut session = start();
    session.play(input);
    session.finish();
    assert_eq!(session.node.broker.cluster().failure(), None);
    session.reply.is_some()
}
