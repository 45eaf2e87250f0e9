//! Ties the group coordinator to the offsets topic: FindCoordinator, loading a partition on
//! becoming its leader, and writing what the coordinator decides.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Broker;
use super::commit_waits::Writer;
use super::jobs::{Reader, Task};
use super::metadata::AUTO_CREATE_TIMEOUT;
use crate::cluster::Image;
use crate::group::{self, OFFSETS_TOPIC, Output, WriteId};
use crate::store::{Chunk, Found, Read, ReadError, Wanted};
use crate::wire::batch::{Batch, batches};
use crate::wire::ids::{LogId, TopicId};
use crate::wire::kafka::*;
use crate::wire::records::records;

/// Enough to give each broker of a usual site one. The number can never change afterwards.
pub const OFFSETS_PARTITIONS: u32 = 3;
/// Small segments, so that little is left uncompacted to replay.
pub const OFFSETS_SETTINGS: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("segment.bytes", "262144")];
/// Longer than it takes to drop a slow follower, so only a write with no way forward runs out.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
const LOAD_BYTES: usize = 256 << 10;
const RETRY_AFTER: Duration = Duration::from_millis(500);
const GROUP_KEY: i8 = 0;

/// The partitions of the offsets topic that this node leads.
pub type Coordinated = BTreeMap<i32, Load>;

pub struct Load {
    log: LogId,
    epoch: i32,
    /// The next offset to replay, until the partition is active.
    next: Option<i64>,
    is_reading: bool,
    /// After a read that failed.
    pub retry_at: Option<Duration>,
}

impl group::Topics for Image {
    fn find(&self, name: &str) -> Option<(Uuid, i32)> {
        self.topic_named(name).map(|(id, topic)| (id.0, topic.partitions.len() as i32))
    }

    fn name_of(&self, id: &Uuid) -> Option<&str> {
        self.topic(TopicId(*id)).map(|topic| &*topic.name)
    }
}

impl Broker {
    pub(super) fn find_coordinator(
        &mut self,
        to: ReplyTo,
        request: &FindCoordinatorRequest<'_>,
        body: &[u8],
    ) {
        let is_missing = request.key_type == GROUP_KEY && self.log_named(OFFSETS_TOPIC, 0).is_err();
        let creation = (is_missing && self.cluster.controller_node().is_some())
            .then(|| Ok(self.default_topic(OFFSETS_TOPIC)));
        self.call_controller(
            ApiKey::FindCoordinator,
            to,
            body,
            creation.into_iter().collect(),
            AUTO_CREATE_TIMEOUT,
        );
    }

    pub(super) fn answer_find_coordinator(
        &mut self,
        to: ReplyTo,
        request: &FindCoordinatorRequest<'_>,
    ) {
        let keys = if to.version < 4 { &[request.key][..] } else { &request.coordinator_keys };
        let locate = |group: &str| {
            let (id, topic) = self.cluster.image()?.topic_named(OFFSETS_TOPIC)?;
            let partition = group::partition_for(group, topic.partitions.len() as i32);
            let node =
                self.serving_node(LogId { topic: id, partition }, topic.partition(partition)?)?;
            Some((node.0, self.address_of(to, node)?))
        };
        let found: Vec<_> =
            keys.iter().map(|key| locate(key).filter(|_| request.key_type == GROUP_KEY)).collect();
        let coordinators = keys.iter().zip(&found).map(|(key, found)| {
            let (error_code, message) = match found {
                Some((node_id, (host, port))) => {
                    return FoundCoordinator {
                        key,
                        node_id: *node_id,
                        host,
                        port: *port,
                        ..Default::default()
                    };
                }
                None if request.key_type == GROUP_KEY => (
                    ErrorCode::COORDINATOR_NOT_AVAILABLE,
                    "the group's coordinator is not available",
                ),
                None => (
                    ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
                    "pipit does not support transactions",
                ),
            };
            FoundCoordinator {
                key,
                node_id: -1,
                host: "",
                port: -1,
                error_code,
                error_message: Some(message.into()),
            }
        });
        let mut response =
            FindCoordinatorResponse { coordinators: coordinators.collect(), ..Default::default() };
        if let Some(FoundCoordinator { node_id, host, port, error_code, error_message, .. }) =
            response.coordinators.first().cloned()
        {
            response = FindCoordinatorResponse {
                node_id,
                host,
                port,
                error_code,
                error_message,
                ..response
            };
        }
        self.connections.reply(to, &response);
    }

    pub(super) fn group_request(
        &mut self,
        to: ReplyTo,
        header: &RequestHeader<'_>,
        body: &[u8],
    ) -> Result<(), Malformed> {
        let Some((image, connection)) =
            self.cluster.image().zip(self.connections.get(to.connection))
        else {
            return Ok(());
        };
        let surely_current = self.cluster.is_surely_current(self.clock.now);
        let mut context = group::Context {
            clock: self.clock,
            rng: &mut self.rng,
            topics: image,
            client_address: connection.remote,
            surely_current,
        };
        self.groups.handle(&mut context, header, body, to)
    }

    /// Starts or ends this node's work as coordinator, if `log` belongs to the offsets topic.
    pub(super) fn review_coordination(&mut self, log: LogId) {
        let epoch = self.replicas.leader(log).map(|leader| leader.epoch);
        let held = self
            .coordinated
            .get(&log.partition)
            .filter(|load| load.log == log)
            .map(|load| load.epoch);
        if held != epoch
            && (held.is_some() || self.log_named(OFFSETS_TOPIC, log.partition) == Ok(log))
        {
            self.groups.resign(log.partition);
            self.coordinated.remove(&log.partition);
            if let Some(epoch) = epoch {
                self.groups.begin_loading(log.partition);
                self.coordinated.insert(
                    log.partition,
                    Load { log, epoch, next: Some(0), is_reading: false, retry_at: None },
                );
            }
        }
    }

    /// A partition is active once it is replayed to its end and all of that is replicated.
    fn load_groups(&mut self, partition: i32) {
        while let Some(load) = self.coordinated.get_mut(&partition).filter(|load| !load.is_reading)
        {
            load.retry_at.take_if(|at| *at <= self.clock.now);
            let next = load.next.filter(|_| load.retry_at.is_none());
            let Some((next, log)) = next.zip(self.logs.get(load.log)) else { return };
            let summary = &log.summary;
            let next = *load.next.insert(next.max(summary.start));
            if next >= summary.end {
                load.next = None;
                return self.groups.finish_loading(partition, self.clock.now);
            }
            match log.find(load.log, Wanted::range(next, summary.watermark, LOAD_BYTES)) {
                Found::Damaged { .. } => return,
                Found::Memory(pieces) if pieces.is_empty() => return,
                Found::Memory(pieces) => {
                    pieces.iter().for_each(|piece| self.replay(partition, piece))
                }
                Found::Disk(read) => {
                    load.is_reading = true;
                    self.start(Task::Read(Reader::Coordinator, read));
                }
            }
        }
    }

    fn replay(&mut self, partition: i32, bytes: &[u8]) {
        let mut scratch = Vec::new();
        for batch in batches(bytes) {
            for record in records(batch, &mut scratch).into_iter().flatten().flatten() {
                self.groups.load(partition, record.key.unwrap_or_default(), record.value);
            }
            self.coordinated
                .entry(partition)
                .and_modify(|load| load.next = Some(batch.end_offset()));
        }
    }

    pub(super) fn coordinator_read_done(&mut self, read: &Read, result: Result<Chunk, ReadError>) {
        let is_current = self.logs.accept(read, result.as_ref().ok());
        let is_awaited =
            |load: &&mut Load| load.log == read.log && load.next == Some(read.wanted.offset);
        let Some(load) = self.coordinated.get_mut(&read.log.partition).filter(is_awaited) else {
            return;
        };
        load.is_reading = false;
        match result {
            _ if !is_current => {}
            Ok(chunk) => self.replay(read.log.partition, &chunk.batches),
            Err(_) => load.retry_at = Some(self.clock.now + RETRY_AFTER),
        }
    }

    pub(super) fn poll_groups(&mut self) {
        let loading: Vec<i32> = self
            .coordinated
            .iter()
            .filter(|(_, load)| load.next.is_some())
            .map(|(&partition, _)| partition)
            .collect();
        loading.into_iter().for_each(|partition| self.load_groups(partition));
        if self.groups.next_deadline().is_some_and(|deadline| deadline <= self.clock.now) {
            self.groups.handle_timeout(self.clock);
        }
        while let Some(output) = self.groups.poll_output() {
            match output {
                Output::Reply(to, frame) => self.connections.reply_frame(to, frame),
                Output::Write { partition, id, batch } => {
                    self.write_for_group(partition, id, &batch)
                }
            }
        }
    }

    fn write_for_group(&mut self, partition: i32, id: WriteId, batch: &[u8]) {
        let Some((log, batch)) =
            self.coordinated.get(&partition).map(|load| load.log).zip(Batch::first(batch).ok())
        else {
            return;
        };
        match self.writable(log).map(|(leader, _)| (leader.epoch, leader.has_min_in_sync())) {
            Ok((epoch, true)) => {
                self.logs.append(log, batch, epoch);
                self.replicas.appended(self.clock.now, log, batch.size());
                let end = self.logs.open(log).summary.end;
                self.commit_waits.add(
                    log,
                    end,
                    Writer::Coordinator(id),
                    self.clock.now + WRITE_TIMEOUT,
                );
            }
            Ok(_) => self.group_write_settled(log, id, Err(ErrorCode::NOT_ENOUGH_REPLICAS)),
            Err(code) => self.group_write_settled(log, id, Err(code)),
        }
    }

    pub(super) fn group_write_settled(
        &mut self,
        log: LogId,
        id: WriteId,
        result: Result<(), ErrorCode>,
    ) {
        self.groups.written(self.clock, log.partition, id, result);
        // After a failed write the coordinator no longer knows what the log holds.
        if !self.groups.holds(log.partition)
            && let Some(load) = self.coordinated.remove(&log.partition)
        {
            self.review_coordination(load.log);
            self.wants_poll = true;
        }
    }
}
