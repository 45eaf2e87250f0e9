//! Everything that a node reads from its card. It must refuse to start, or else serve and go on.
//!
//! An input is a byte that says whether the folder starts empty, and then the parts of a folder.

use std::sync::LazyLock;

use pipit::store::{Found, Logs, Pool, Wanted, salvage_file};
use pipit::wire::batch::{Batch, batches};
use pipit::wire::compression::Compression;
use pipit::wire::ids::LogId;
use pipit::wire::records::{BatchBuilder, Marker, records};

use super::Target;
use super::card::Card;
use super::clients::{Client, NEWEST, Scene, TOPIC};
use super::folder::{self, Folder, coordinators_log, parts_of};
use super::node::{blank_card, open_store};
use super::script::{part, parts};
use super::session::{RESTART, Session, WAIT};

pub const TARGET: Target = Target { name: "files", seeds, run, memory_bytes: 96 << 20 };

const EMPTY: u8 = 0;
pub const USED: u8 = 1;

/// With groups, transactions, and a segment that is long enough to have an index.
static USED_CARD: LazyLock<Card> = LazyLock::new(|| {
    let mut session = Session::start(0, blank_card()).unwrap();
    let mut client = Client { stage: &mut session, age: NEWEST };
    client.furnish();
    for timestamp in 0..2 {
        let mut large = BatchBuilder::new();
        large.push(timestamp, None, Some(&[b'x'; 34_000]));
        client.produce(TOPIC, 1, &large.finish(Compression::None), None);
    }
    client.join_group();
    client.use_new_group();
    client.use_transactions();
    client.stage.session().step(RESTART, &[]);
    session.node.card
});

/// What a node is asked once it runs.
static VISIT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut session = Session::start(0, USED_CARD.image()).unwrap();
    session.step(WAIT, &[11]);
    let mut client = Client { stage: &mut session, age: 2 };
    client.read();
    client.describe();
    client.write();
    session.step(WAIT, &[17]);
    session.script
});

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let scenes: [Scene; 4] = [
        |client| client.write(),
        |client| client.use_transactions(),
        |client| client.alter_topics(),
        |client| {
            client.write();
            client.stage.session().step(WAIT, &[13]);
        },
    ];
    for scene in scenes {
        let mut session = Session::start(0, blank_card()).unwrap();
        Client { stage: &mut session, age: NEWEST }.furnish();
        session.step(RESTART, &[]);
        scene(&mut Client { stage: &mut session, age: NEWEST });
        let mut parts = parts_of(&session.node.card);
        seeds.push([vec![EMPTY], parts.concat()].concat());
        parts[1] = part(folder::FRAME, &[]);
        seeds.push([vec![EMPTY], parts.concat()].concat());
        session.node.stop();
        seeds.push([vec![EMPTY], parts_of(&session.node.card).concat()].concat());
    }

    let card = USED_CARD.image();
    let files = card.state().files().len() as u8;
    let mut edits: Vec<_> =
        (0..files).map(|file| part(folder::DAMAGE, &[&[file, 90, 0, 0, 1]])).collect();
    edits.push(part(folder::SLOT, &[&[0; 20]]));
    let (_, recovered) = open_store(&card).unwrap();
    let notes = recovered.notes.iter();
    edits.extend(notes.map(|(key, value)| part(folder::NOTE, &[&key.to_le_bytes(), value])));
    let places = (0..2).flat_map(|kind| (0..=u8::MAX).map(move |partition| (kind, partition)));
    let places: Vec<_> =
        places.filter_map(|it| Some((it, coordinators_log(&recovered, it.0, it.1)?))).collect();
    let logs = Logs::new(recovered, Pool::default());
    for ((kind, partition), id) in places {
        let Some(log) = logs.get(id) else { continue };
        log.verify(&card, id, |batch| {
            for record in
                records(batch, &mut Vec::new()).unwrap().flatten().filter(|_| !batch.is_control())
            {
                let (key, value) = (record.key.unwrap(), record.value.unwrap_or_default());
                edits
                    .push(part(folder::RECORD, &[&[kind, partition, key.len() as u8], key, value]));
            }
        });
    }
    seeds.extend(edits.into_iter().map(|edit| [vec![USED], edit].concat()));
    seeds
}

fn run(input: &[u8]) -> bool {
    let Some((&start, input)) = input.split_first() else { return false };
    let mut folder = Folder::on(if start == EMPTY { blank_card() } else { USED_CARD.image() });
    parts(input).for_each(|(kind, content)| _ = folder.add(kind, content));
    inspect(&folder.card);
    let Ok(mut session) = Session::start(0, folder.card) else { return false };
    session.play(&VISIT);
    session.node.stop();
    session.reply.is_some()
}

/// As `pipit inspect` does, and as a consumer does that starts at the end.
fn inspect(card: &Card) {
    let Ok((_, recovered)) = open_store(card) else { return };
    let logs = Logs::new(recovered, Pool::default());
    let visit = |batch: Batch<'_>| _ = Marker::of(batch);
    for id in logs.ids() {
        logs.get(id).unwrap().verify(card, id, visit);
        read_last_batch(card, &logs, id);
    }
    let files = card.state().files();
    files.iter().rev().take(2).for_each(|path| _ = salvage_file(card, path, visit));
}

fn read_last_batch(card: &Card, logs: &Logs, id: LogId) -> Option<()> {
    let log = logs.get(id)?;
    let offset = log.layout.end.checked_sub(1)?;
    let Found::Disk(read) = log.find(id, Wanted::range(offset, i64::MAX, 1)) else { return None };
    let chunk = read.run(card, &Pool::default(), &mut Vec::new()).ok()?;
    let batch = batches(&chunk.batches).next()?;
    assert!(batch.checksum_holds() && batch.end_offset() > offset);
    Some(())
}
