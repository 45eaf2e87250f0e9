//! One connection to a node with one partition.

use std::time::Duration;

use pipit::broker::{ClientOutput, Frame, Offer};
use pipit::store::Buffer;
use pipit::wire::kafka::*;

use crate::card::Card;
use crate::memory;
use crate::node::{Node, address};

const TOPIC: &str = "readings";
const VERSION: i16 = 11;

pub struct Client {
    pub node: Node,
    connection: u64,
}

fn frame(version: i16, request: &impl Request) -> Vec<u8> {
    let mut frame = Vec::new();
    write_request(&mut frame, 0, version, "", request);
    frame.split_off(4)
}

impl Client {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let mut node = Node::start(0, Card::new(0)).unwrap();
        node.wait(Duration::from_secs(5));
        let local = (address(0), 9092).into();
        let connection = node.broker.client_connected(0, local, address(9)).unwrap();
        let mut client = Self { node, connection };
        let (num_partitions, replication_factor) = (1, 1);
        let configs =
            settings.iter().map(|&(name, it)| ConfigEntry { name, value: Some(it) }).collect();
        let topic = CreatableTopic {
            name: TOPIC,
            num_partitions,
            replication_factor,
            configs,
            ..Default::default()
        };
        let request =
            CreateTopicsRequest { topics: vec![topic], timeout_ms: 1000, ..Default::default() };
        client.send(&mut [frame(4, &request)]);
        client
    }

    /// Gives the replies, and the number of blocks that they took.
    fn send(&mut self, frames: &mut [Vec<u8>]) -> (Vec<Buffer>, usize) {
        let before = memory::BLOCKS.get();
        for frame in &mut *frames {
            let offer = self.node.broker.offer_request(self.connection, &mut Frame::Lent(frame));
            assert_eq!(offer, Ok(Offer::Taken));
        }
        self.node.settle();
        let blocks = memory::BLOCKS.get() - before;
        let replies = self.node.clients.drain(..).filter_map(|output| match output {
            ClientOutput::Reply(_, reply) => Some(reply),
            _ => None,
        });
        let replies: Vec<Buffer> = replies.collect();
        assert_eq!(replies.len(), frames.len());
        let bytes = replies.iter().map(|reply| reply.len()).sum();
        self.node.broker.client_sent(self.connection, replies.len(), bytes);
        (replies, blocks)
    }

    /// That many requests, which share a commit. Gives the blocks that they took.
    pub fn produce(&mut self, batch: &[u8], requests: usize) -> usize {
        let partition_data = vec![PartitionProduceData { index: 0, records: batch }];
        let topic_data =
            vec![TopicProduceData { name: TOPIC, partition_data, ..Default::default() }];
        let request =
            ProduceRequest { acks: -1, timeout_ms: 1000, topic_data, ..Default::default() };

        self.send(&mut vec![frame(VERSION, &request); requests]).1
    }

    /// Gives the batches, and the blocks that they took.
    pub fn fetch(&mut self, fetch_offset: i64, partition_max_bytes: i32) -> (Vec<u8>, usize) {
        let partitions =
            vec![FetchPartition { fetch_offset, partition_max_bytes, ..Default::default() }];
        let topics = vec![FetchTopic { topic: TOPIC, partitions, ..Default::default() }];
        let (replies, blocks) =
            self.send(&mut [frame(VERSION, &FetchRequest { topics, ..Default::default() })]);
        let (_, reply): (_, FetchResponse<'_>) = read_response(&replies[0][4..], VERSION).unwrap();
        (reply.responses[0].partitions[0].records.to_vec(), blocks)
    }
}
