//! Makes a data folder from the parts of an input, with true checksums where a part's kind says so.
//! It knows the formats from docs/storage.md.

use pipit::store::{Disk, Logs, Open, Pool};
use pipit::wire::batch::{self, Batch};
use pipit::wire::compression::Compression;
use pipit::wire::ids::LogId;
use pipit::wire::kafka::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use pipit::wire::records::BatchBuilder;

use super::card::Card;
use super::node::open_store;
use super::script::part;

/// The body of both checkpoints.
pub const CHECKPOINT: u8 = b'C';
/// The body of the journal's next frame. An empty one is a frame that was lost.
pub const FRAME: u8 = b'J';
/// A path, a newline, and the batches of a segment.
pub const SEGMENT: u8 = b'S';
/// The number of a file, a position of three bytes, and bytes to put there. With none it is cut.
pub const DAMAGE: u8 = b'D';
/// The first slot of every index.
pub const SLOT: u8 = b'I';
/// A key of eight bytes, and a value.
pub const NOTE: u8 = b'N';
/// Whether it is of the transactions' topic, its partition, the length of its key, key and value.
pub const RECORD: u8 = b'R';

const PAGE: usize = 4096;
const FILE_HEADER: usize = 16;

fn checksum(parts: &[&[u8]]) -> [u8; 4] {
    crc32c::crc32c(&parts.concat()).to_le_bytes()
}

fn length(bytes: &[u8]) -> [u8; 4] {
    (bytes.len() as u32).to_le_bytes()
}

fn header(kind: &[u8]) -> Vec<u8> {
    let start = [kind, &1_u32.to_le_bytes()].concat();
    [&start[..], &checksum(&[&start])].concat()
}

/// What follows a length and a checksum.
fn body(bytes: &[u8], start: usize) -> &[u8] {
    &bytes[start..][..u32::from_le_bytes(*bytes.first_chunk().unwrap()) as usize]
}

pub fn coordinators_log(notes: &pipit::store::Recovered, kind: u8, partition: u8) -> Option<LogId> {
    let name = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC][usize::from(kind % 2)];
    let (topic, _) = pipit::cluster::stored_image(&notes.notes)?.topic_named(name)?;
    Some(LogId { topic, partition: partition.into() })
}

/// The parts that make a folder like this one.
pub fn parts_of(card: &Card) -> Vec<Vec<u8>> {
    let contents = |path: &str| {
        let mut contents = Vec::new();
        card.state().rot(path, |bytes| contents.clone_from(bytes));
        contents
    };
    let checkpoint = contents("checkpoint.a");
    let catalog = body(&checkpoint[FILE_HEADER..], 8);
    let (_salt, mut sequence): (u64, u64) = postcard::from_bytes(catalog).unwrap();
    let mut parts = vec![part(CHECKPOINT, &[catalog])];
    let journal = contents("journal");
    for frame in (PAGE..journal.len()).step_by(PAGE).map(|at| &journal[at..]) {
        if frame.starts_with(&sequence.to_le_bytes()) {
            parts.push(part(FRAME, &[body(&frame[8..], 12)]));
            sequence += 1;
        }
    }
    let files = card.state().files();
    let segments = files.iter().filter(|path| path.ends_with(".log"));
    parts.extend(
        segments
            .map(|path| part(SEGMENT, &[path.as_bytes(), b"\n", &contents(path)[FILE_HEADER..]])),
    );
    parts
}

pub struct Folder {
    pub card: Card,
    salt: u64,
    sequence: u64,
    frame_at: usize,
}

impl Folder {
    pub fn on(card: Card) -> Self {
        Self { card, salt: 0, sequence: 0, frame_at: PAGE }
    }

    fn write(&self, path: &str, position: usize, bytes: &[u8]) -> Option<()> {
        for (end, _) in path.match_indices('/') {
            self.card.create_folder(&path[..end]).ok()?;
        }
        let mut file = self.card.open(path, Open::Write).ok()?;
        file.write_at(position as u64, bytes).and_then(|()| file.sync()).ok()
    }

    /// `None` if the part is not whole.
    pub fn add(&mut self, kind: u8, content: &[u8]) -> Option<()> {
        match kind {
            CHECKPOINT => {
                let file =
                    [&header(b"pipitCKP")[..], &length(content), &checksum(&[content]), content];
                self.write("checkpoint.a", 0, &file.concat())?;
                self.write("checkpoint.b", 0, &file.concat())?;
                (self.salt, self.sequence) = postcard::from_bytes(content).ok()?;
                self.write("journal", 0, &header(b"pipitJNL"))?;
                // A journal that is shorter than it once was counts as damaged.
                self.write("journal", 34 * PAGE, &[0])
            }
            FRAME => {
                let (salt, sequence) = (self.salt.to_le_bytes(), self.sequence.to_le_bytes());
                let head = [&sequence[..], &length(content), &checksum(&[&salt, content])].concat();
                let frame = [&head[..], &checksum(&[&salt, &head]), content].concat();
                self.write("journal", self.frame_at, &frame)?;
                self.frame_at += frame.len().next_multiple_of(PAGE);
                self.sequence = self.sequence.checked_add(1)?;
                Some(())
            }
            SEGMENT => {
                let (path, batches) = content.split_at(content.iter().position(|&it| it == b'\n')?);
                let mut file = [&header(b"pipitSEG"), &batches[1..]].concat();
                let mut at = FILE_HEADER;
                while let Ok(size) = Batch::first(&file[at..]).map(Batch::size) {
                    batch::seal(&mut file[at..at + size]);
                    at += size;
                }
                let path = str::from_utf8(path).ok().filter(|path| path.starts_with("logs/"))?;
                self.write(path, 0, &file)
            }
            DAMAGE => {
                let (&[number, a, b, c], bytes) = content.split_first_chunk()?;
                let mut card = self.card.state();
                let path = card.files().into_iter().cycle().nth(number.into())?;
                card.rot(&path, |file| {
                    let at = u32::from_le_bytes([a, b, c, 0]) as usize % (file.len() + 1);
                    let end = if bytes.is_empty() { usize::MAX } else { at + bytes.len() };
                    file.splice(at..end.min(file.len()), bytes.iter().copied());
                });
                Some(())
            }
            SLOT => {
                let (slot, files) = (content.get(..20)?, self.card.state().files());
                files.iter().try_for_each(|path| {
                    let Some(stem) = path.strip_suffix(".index") else { return Some(()) };
                    let serial: u64 = stem.rsplit('.').next()?.parse().ok()?;
                    self.write(
                        path,
                        FILE_HEADER,
                        &[slot, &checksum(&[&serial.to_le_bytes(), slot])].concat(),
                    )
                })
            }
            NOTE | RECORD => self.add_through_store(kind, content),
            _ => None,
        }
    }

    fn add_through_store(&self, kind: u8, content: &[u8]) -> Option<()> {
        let (mut store, recovered) = open_store(&self.card).ok()?;
        let (&[topic, partition, key_bytes], record) = content.split_first_chunk()?;
        let log = coordinators_log(&recovered, topic, partition);
        let mut logs = Logs::new(recovered, Pool::default());
        if kind == NOTE {
            let (key, value) = content.split_first_chunk()?;
            logs.note(u64::from_le_bytes(*key), Some(value.to_vec().into()));
        } else {
            let (log, (key, value)) = log.zip(record.split_at_checked(key_bytes.into()))?;
            let mut builder = BatchBuilder::new();
            builder.push(0, Some(key), Some(value).filter(|value| !value.is_empty()));
            let epoch = logs.open(log).summary.last_epoch().max(0);
            logs.append(log, Batch::first(&builder.finish(Compression::None)).ok()?, epoch);
        }
        logs.take_commands().into_iter().for_each(|command| store.submit(command));
        store.stop(Default::default()).ok()
    }
}
