//! Sends numbered lines to a topic, in order within each partition.
//!
//! A batch whose fate is unknown is sent again unchanged, so with `acks=all` the broker recognises
//! it and stores it once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::Cluster;
use crate::cli::Failure;
use crate::client::{Address, REPLY_TIMEOUT, Setback, Topic, partition_for_key, worse};
use crate::wire::compression::Compression;
use crate::wire::kafka::{
    ApiVersionsRequest, ErrorCode, InitProducerIdRequest, PartitionProduceData, ProduceRequest,
    TopicProduceData,
};
use crate::wire::records::{self, BatchBuilder, OwnedHeaders, Record};

/// Records are sent once they take this much, which keeps a batch within Kafka's default limit.
const QUEUE_BYTES: usize = 900_000;
/// How long the leader may wait for its followers. Less than `REPLY_TIMEOUT`.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Acks {
    #[value(alias = "-1")]
    All = -1,
    #[value(name = "1")]
    Leader = 1,
    #[value(name = "0")]
    Nobody = 0,
}

/// Sending stopped. Every line before `line` has been sent.
pub struct Unsent {
    pub failure: Failure,
    pub line: u64,
}

#[derive(Clone, Default)]
pub struct Draft {
    /// `None` for now.
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: OwnedHeaders,
}

struct Queued {
    line: u64,
    timestamp: i64,
    draft: Draft,
}

impl Queued {
    fn record(&self) -> Record<'_> {
        let Draft { key, value, headers, .. } = &self.draft;
        let (key, value, headers) = (key.as_deref(), value.as_deref(), headers.borrowed());
        Record { offset: 0, timestamp: self.timestamp, key, value, headers }
    }

    fn bytes(&self) -> usize {
        self.record().most_bytes()
    }
}

#[derive(Default)]
struct Queue {
    records: VecDeque<Queued>,
    /// How many of the records went out in a batch that has not been answered.
    in_doubt: usize,
    sequence: i32,
}

impl Queue {
    fn batch(&mut self, identity: Option<(i64, i16)>, max_bytes: usize) -> Vec<u8> {
        if self.in_doubt == 0 {
            let mut bytes = 0;
            let fitting = self.records.iter().take_while(|record| {
                bytes += record.bytes();
                bytes <= max_bytes
            });
            self.in_doubt = fitting.count().max(1);
        }
        let mut builder = BatchBuilder::new();
        if let Some((id, epoch)) = identity {
            builder.set_producer(records::Producer { id, epoch, base_sequence: self.sequence });
        }
        for record in self.records.iter().take(self.in_doubt) {
            builder.add(&record.record());
        }
        builder.finish(Compression::None)
    }
}

/// The records on their way, and the account of those that are not any more.
struct Backlog {
    queues: BTreeMap<i32, Queue>,
    /// Shrinks when the topic's limit proves smaller.
    max_batch_bytes: usize,
    records_sent: u64,
    last_line_sent: u64,
    /// The first line that the broker will never take.
    refusal: Option<Unsent>,
}

impl Backlog {
    fn partitions(&self) -> impl Iterator<Item = i32> {
        self.queues.iter().filter(|(_, queue)| !queue.records.is_empty()).map(|(&index, _)| index)
    }

    fn first_line(&self) -> Option<u64> {
        self.queues.values().filter_map(|queue| queue.records.front()).map(|it| it.line).min()
    }

    fn acknowledge(&mut self, partition: i32) {
        let Some(queue) = self.queues.get_mut(&partition) else { return };
        let count = std::mem::take(&mut queue.in_doubt);
        let last = queue.records.drain(..count).next_back();
        // Sequences wrap to 0, not to a negative number.
        queue.sequence = queue.sequence.wrapping_add(count as i32) & i32::MAX;
        self.records_sent += count as u64;
        self.last_line_sent = self.last_line_sent.max(last.map_or(0, |record| record.line));
    }

    /// Tries smaller batches, down to the one line that is at fault.
    fn split(&mut self, partition: i32, topic: &str) {
        let Some(queue) = self.queues.get_mut(&partition) else { return };
        let count = std::mem::take(&mut queue.in_doubt);
        let bytes: usize = queue.records.iter().take(count).map(Queued::bytes).sum();
        match queue.records.front() {
            Some(&Queued { line, .. }) if count == 1 => {
                let failure = Failure::failed(format!(
                    "line {line} is longer than topic {topic:?} allows; shorten it, or raise the \
                     topic's max.message.bytes with `pipit topic alter`"
                ));
                self.stop_at(Unsent { failure, line });
            }
            _ => self.max_batch_bytes = self.max_batch_bytes.min(bytes / 2),
        }
    }

    /// Drops a line and those after it, as far as they have not gone out.
    fn stop_at(&mut self, refusal: Unsent) {
        for queue in self.queues.values_mut() {
            let before = queue.records.partition_point(|record| record.line < refusal.line);
            queue.records.truncate(before.max(queue.in_doubt));
        }
        if self.refusal.as_ref().is_none_or(|earlier| refusal.line < earlier.line) {
            self.refusal = Some(refusal);
        }
    }
}

pub struct Producer {
    cluster: Cluster,
    topic: Topic,
    /// Fixed for the run, so that a key stays in one partition even if the topic grows.
    partition_count: i32,
    only_partition: Option<i32>,
    acks: Acks,
    /// The producer id and epoch, which only `acks=all` can use.
    identity: Option<(i64, i16)>,
    backlog: Backlog,
    queued_bytes: usize,
    /// Brokers that were sent batches with `acks=0`.
    unanswered: BTreeSet<Address>,
}

impl Producer {
    pub fn new(
        mut cluster: Cluster,
        topic: Topic,
        only_partition: Option<i32>,
        acks: Acks,
    ) -> Result<Self, Failure> {
        let identity = (acks == Acks::All).then(|| identify(&mut cluster)).transpose()?;
        Ok(Self {
            cluster,
            partition_count: topic.partition_count(),
            topic,
            only_partition,
            acks,
            identity,
            backlog: Backlog {
                queues: BTreeMap::new(),
                max_batch_bytes: QUEUE_BYTES,
                records_sent: 0,
                last_line_sent: 0,
                refusal: None,
            },
            queued_bytes: 0,
            unanswered: BTreeSet::new(),
        })
    }

    pub fn records_sent(&self) -> u64 {
        self.backlog.records_sent
    }

    pub fn has_sent_after(&self, line: u64) -> bool {
        self.backlog.last_line_sent > line
    }

    /// Queues a record, after sending the others if the queue is full.
    pub fn push(&mut self, line: u64, draft: Draft) -> Result<(), Unsent> {
        let by_key = || draft.key.as_ref().map(|key| partition_for_key(key, self.partition_count));
        let partition = self.only_partition.or_else(by_key).unwrap_or(0);
        let now = || crate::runtime::date::now().as_millis() as i64;
        let record = Queued { line, timestamp: draft.timestamp.unwrap_or_else(now), draft };
        if self.queued_bytes + record.bytes() > QUEUE_BYTES {
            self.flush()?;
        }
        self.queued_bytes += record.bytes();
        self.backlog.queues.entry(partition).or_default().records.push_back(record);
        Ok(())
    }

    /// Sends all that is queued. After an error, nothing is.
    pub fn flush(&mut self) -> Result<(), Unsent> {
        self.queued_bytes = 0;
        let mut patience = self.cluster.patience();
        while self.backlog.first_line().is_some() {
            let Err(setback) = self.send_round() else {
                patience.recover();
                continue;
            };
            if let Err(failure) = patience.endure(setback).and_then(|()| self.find_leaders()) {
                let line = self.backlog.first_line().unwrap_or(self.backlog.last_line_sent + 1);
                self.backlog.stop_at(Unsent { failure, line });
                self.backlog.queues.clear();
            }
        }
        self.backlog.refusal.take().map_or(Ok(()), Err)
    }

    /// Flushes. With `acks=0` it also waits until the brokers have read what they were sent.
    pub fn finish(&mut self) -> Result<(), Unsent> {
        self.flush()?;
        for address in std::mem::take(&mut self.unanswered) {
            if let Ok(connection) = self.cluster.connection(&address) {
                let _ = connection.call(&ApiVersionsRequest::default(), REPLY_TIMEOUT);
            }
        }
        Ok(())
    }

    fn find_leaders(&mut self) -> Result<(), Failure> {
        self.cluster.try_another_contact();
        match self.cluster.refresh(&mut self.topic) {
            Err(Setback::Final(failure)) => Err(failure),
            _ => Ok(()),
        }
    }

    /// One batch for each partition. All leaders work at the same time.
    fn send_round(&mut self) -> Result<(), Setback> {
        let (mut routes, mut outcome) = self.cluster.route(&self.topic, self.backlog.partitions());
        let mut setbacks = Vec::new();
        routes.retain(|address, partitions| {
            self.send(address, partitions).map_err(|setback| setbacks.push(setback)).is_ok()
        });
        for (address, partitions) in &routes {
            outcome = worse(outcome, self.receive(address, partitions));
        }
        setbacks.into_iter().map(Err).fold(outcome, worse)
    }

    fn send(&mut self, address: &Address, partitions: &[i32]) -> Result<(), Setback> {
        let connection = self.cluster.connection(address)?;
        let Backlog { queues, max_batch_bytes, .. } = &mut self.backlog;
        let batches: Vec<_> = (partitions.iter())
            .map(|&index| queues.entry(index).or_default().batch(self.identity, *max_batch_bytes))
            .collect();
        let partition_data = (partitions.iter().zip(&batches))
            .map(|(&index, records)| PartitionProduceData { index, records })
            .collect();
        let (name, topic_id) = (&self.topic.name, self.topic.id);
        connection.send(&ProduceRequest {
            transactional_id: None,
            acks: self.acks as i16,
            timeout_ms: REPLICATION_TIMEOUT.as_millis() as i32,
            topic_data: vec![TopicProduceData { name, topic_id, partition_data }],
        })
    }

    fn receive(&mut self, address: &Address, partitions: &[i32]) -> Result<(), Setback> {
        let connection = self.cluster.in_use(address);
        if self.acks == Acks::Nobody {
            connection.expect_no_reply();
            partitions.iter().for_each(|&partition| self.backlog.acknowledge(partition));
            self.unanswered.insert(address.clone());
            return Ok(());
        }
        let response = connection.receive::<ProduceRequest<'_>>(REPLY_TIMEOUT)?;
        let mut outcome = Ok(());
        for &partition in partitions {
            let mut answers = response.responses.iter().flat_map(|it| &it.partition_responses);
            let answer = answers.find(|answer| answer.index == partition);
            match answer.map_or(ErrorCode::UNKNOWN_SERVER_ERROR, |answer| answer.error_code) {
                ErrorCode::NONE | ErrorCode::DUPLICATE_SEQUENCE_NUMBER => {
                    self.backlog.acknowledge(partition);
                }
                ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => {
                    self.backlog.split(partition, &self.topic.name);
                }
                code => {
                    let action = format!("write to {}", self.topic.describe(partition));
                    let detail = answer.and_then(|answer| {
                        let of_record = answer.record_errors.first();
                        (of_record.and_then(|it| it.batch_index_error_message.as_deref()))
                            .or(answer.error_message.as_deref())
                    });
                    outcome = worse(outcome, Err(Setback::refused(action, code, detail)));
                }
            }
        }
        outcome
    }
}

fn identify(cluster: &mut Cluster) -> Result<(i64, i16), Failure> {
    let request = InitProducerIdRequest { transaction_timeout_ms: i32::MAX, ..Default::default() };
    cluster.patience().retry(|| {
        let response = cluster.ask_any(&request)?;
        match response.error_code {
            // Leave to write to any topic would have been enough.
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
                Setback::unless_ok("write", ErrorCode::TOPIC_AUTHORIZATION_FAILED)
            }
            code => Setback::unless_ok("get a producer id", code),
        }?;
        Ok((response.producer_id, response.producer_epoch))
    })
}
