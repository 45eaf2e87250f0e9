//! What is read ahead for a consumer is served only if a read of its own would give the same.

use std::time::Duration;

use pipit::wire::batch::{Batch, batches};
use pipit::wire::compression::Compression;
use pipit::wire::records::BatchBuilder;

use crate::client::Client;

/// Each fills a segment, and a reply.
const BATCH_BYTES: usize = 200_000;
const REPLY_BYTES: i32 = 300_000;

fn write(client: &mut Client, keys: &[u8]) {
    for &key in keys {
        let mut builder = BatchBuilder::new();
        builder.push(0, Some(&[key]), Some(&vec![key; BATCH_BYTES]));
        client.produce(&builder.finish(Compression::None), 1);
    }
}

/// The offsets of the records in a reply.
fn read(client: &mut Client, offset: i64) -> Vec<i64> {
    let (fetched, _) = client.fetch(offset, REPLY_BYTES);
    batches(&fetched).filter(|it| it.record_count() > 0).map(Batch::base_offset).collect()
}

#[test]
fn the_next_reply_is_in_memory_and_another_offset_is_not_mistaken_for_it() {
    let mut client = Client::new(&[]);
    write(&mut client, &[0, 1, 2, 3, 4]);
    assert_eq!([0, 3, 1].map(|offset| read(&mut client, offset)), [[0], [3], [1]]);
    let files = client.node.card.state().files();
    for file in files.iter().filter(|file| file.ends_with(".log")) {
        client.node.card.state().make_unreadable(file, BATCH_BYTES / 2);
    }
    assert_eq!(read(&mut client, 2), [2]);
    assert!(read(&mut client, 3).is_empty());
}

/// With aborted records in place of replaced ones, a consumer would take them for committed.
#[test]
fn what_compaction_has_removed_since_is_not_served() {
    let mut client =
        Client::new(&[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")]);
    write(&mut client, &[0, 1, 1, 2]);
    assert_eq!(read(&mut client, 0), [0]);
    client.node.wait(Duration::from_millis(1500));
    assert_eq!(read(&mut client, 1), [2]);
}
