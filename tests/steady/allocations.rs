//! Producing and fetching take no block of memory for each record. Counted in the core and the store
//! together, with the card's own blocks.

use pipit::wire::compression::Compression;
use pipit::wire::records::BatchBuilder;

use crate::client::Client;

/// Of about `bytes` in all.
fn batch_of(records: usize, bytes: usize) -> Vec<u8> {
    let (mut builder, value) = (BatchBuilder::new(), vec![7; bytes / records - 8]);
    (0..records).for_each(|_| builder.push(0, None, Some(&value)));
    builder.finish(Compression::None)
}

/// The blocks for producing in that many commits, and for fetching it all.
fn blocks(batch: &[u8], requests: usize, commits: usize) -> [usize; 2] {
    let mut client = Client::new(&[]);
    let produce = (0..commits).map(|_| client.produce(batch, requests)).sum();
    let (fetched, fetch) = client.fetch(0, 2 << 20);
    assert_eq!(fetched.len(), batch.len() * requests * commits);
    [produce, fetch]
}

#[test]
fn a_batch_of_many_records_takes_no_more_blocks_than_one_of_one() {
    // Through the journal and from memory, and then in place and from files.
    for (records, bytes) in [(100, 1500), (2000, 40_000)] {
        let [one, many] = [1, records].map(|records| blocks(&batch_of(records, bytes), 1, 20));
        for (one, many) in one.into_iter().zip(many) {
            assert!(one > 0 && many < one + 20, "{many} blocks for {records} records, {one} for 1");
        }
    }
}

#[test]
fn a_fetch_takes_no_block_for_each_batch() {
    // A commit of 200 requests goes to a file.
    for (requests, commits) in [(10, 100), (200, 5)] {
        let [_, fetch] = blocks(&batch_of(1, 100), requests, commits);
        assert!(fetch < 100, "{fetch} blocks for 1000 batches");
    }
}

/// Those are for the request's lists and its reply. Its batch takes none.
#[test]
fn a_request_with_one_record_takes_fewer_than_eight_blocks() {
    let [few, many] = [2, 10].map(|requests| blocks(&batch_of(1, 100), requests, 100)[0]);
    assert!(many - few < 800 * 8, "{} blocks for each request", (many - few) as f32 / 800.0);
}
