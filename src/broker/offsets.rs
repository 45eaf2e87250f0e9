//! ListOffsets and OffsetForLeaderEpoch: finding places in a log.

use super::Broker;
use super::jobs::{Sought, Task};
use crate::auth::{Resource, Rights};
use crate::store::{Found, Wanted};
use crate::wire::access::Operation;
use crate::wire::ids::LogId;
use crate::wire::kafka::list_offsets::*;
use crate::wire::kafka::*;

const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

/// A ListOffsets request. It searches one partition at a time, by timestamp where it must.
pub struct Lookup {
    to: ReplyTo,
    is_read_committed: bool,
    topics: Vec<(Box<str>, usize)>,
    asked: Vec<(Result<LogId, ErrorCode>, ListOffsetsPartition)>,
    answers: Vec<ListOffsetsPartitionResponse>,
    /// For the partition under way: the offset reached, and the timestamp sought.
    search: Option<(i64, i64)>,
}

enum Step {
    /// An offset and its record's timestamp.
    Found(Option<(i64, i64)>),
    Run(Task),
}

impl Broker {
    pub(super) fn list_offsets(&mut self, to: ReplyTo, request: ListOffsetsRequest<'_>) {
        let topics = request
            .topics
            .iter()
            .filter(|topic| !topic.partitions.is_empty())
            .map(|topic| (topic.name.into(), topic.partitions.len()))
            .collect();
        let (mut asked, rights) = (Vec::new(), self.rights(to));
        for topic in request.topics {
            asked.extend(topic.partitions.into_iter().map(|partition| {
                (
                    self.log_allowed(
                        (&rights, Operation::Describe),
                        topic.name,
                        partition.partition_index,
                    ),
                    partition,
                )
            }));
        }
        let is_read_committed = request.isolation_level == READ_COMMITTED;
        let lookup =
            Lookup { to, is_read_committed, topics, asked, answers: Vec::new(), search: None };
        self.look_up(lookup, None);
    }

    fn look_up(&mut self, mut lookup: Lookup, mut outcome: Option<Result<Step, ErrorCode>>) {
        while let Some((log, asked)) = lookup.asked.get(lookup.answers.len()) {
            let mut answer = ListOffsetsPartitionResponse {
                partition_index: asked.partition_index,
                ..Default::default()
            };
            match outcome.take().unwrap_or_else(|| {
                self.next_step(
                    (lookup.to, lookup.is_read_committed),
                    (*log)?,
                    asked,
                    &mut lookup.search,
                )
            }) {
                Ok(Step::Run(task)) => {
                    // A batch in memory may leave the log's tail while the search waits with it.
                    let pinned =
                        if let Task::Search { batch, .. } = &task { batch.len() } else { 0 };
                    self.connections.set_work(lookup.to, pinned);
                    self.start(task);
                    self.lookups.insert(lookup.to, lookup);
                    return;
                }
                Ok(Step::Found(None)) => {}
                Ok(Step::Found(Some((offset, timestamp)))) => {
                    (answer.offset, answer.timestamp) = (offset, timestamp);
                    if let Ok(readable) =
                        log.and_then(|log| self.readable(log, asked.current_leader_epoch))
                    {
                        let summary = &readable.log.summary;
                        let is_written = offset < summary.end && asked.timestamp != LATEST;
                        answer.leader_epoch =
                            if is_written { summary.epochs.at(offset) } else { readable.epoch };
                    }
                }
                Err(code) => answer.error_code = code,
            }
            lookup.search = None;
            lookup.answers.push(answer);
        }
        let mut answers = lookup.answers.into_iter();
        let topics = lookup.topics.iter().map(|(name, count)| ListOffsetsTopicResponse {
            name,
            partitions: answers.by_ref().take(*count).collect(),
        });
        self.connections.reply(
            lookup.to,
            &ListOffsetsResponse { topics: topics.collect(), ..Default::default() },
        );
    }

    fn next_step(
        &self,
        (to, is_read_committed): (ReplyTo, bool),
        id: LogId,
        asked: &ListOffsetsPartition,
        search: &mut Option<(i64, i64)>,
    ) -> Result<Step, ErrorCode> {
        let readable = self.readable(id, asked.current_leader_epoch)?;
        let (log, summary) = (readable.log, &readable.log.summary);
        let end = if is_read_committed { summary.stable() } else { summary.watermark };
        let at_the_end = |found| match readable.leader {
            // Without a controller the watermark may never move, and what is known has to do.
            Some(leader)
                if !leader.knows_watermark(log) && !self.cluster.is_cut_off(self.clock.now) =>
            {
                Err(if to.version >= FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE {
                    ErrorCode::OFFSET_NOT_AVAILABLE
                } else {
                    ErrorCode::LEADER_NOT_AVAILABLE
                })
            }
            _ => Ok(Step::Found(found)),
        };
        let first_version = match asked.timestamp {
            MAX_TIMESTAMP => 7,
            EARLIEST_LOCAL => 8,
            LATEST_TIERED => 9,
            EARLIEST_PENDING_UPLOAD => 11,
            ..EARLIEST_PENDING_UPLOAD => i16::MAX,
            _ => 0,
        };
        let timestamp = match asked.timestamp {
            _ if to.version < first_version => return Err(ErrorCode::UNSUPPORTED_VERSION),
            EARLIEST | EARLIEST_LOCAL => return Ok(Step::Found(Some((summary.start, -1)))),
            LATEST => return at_the_end(Some((end, -1))),
            LATEST_TIERED | EARLIEST_PENDING_UPLOAD => return Ok(Step::Found(None)),
            MAX_TIMESTAMP => log.max_timestamp().unwrap_or(i64::MAX),
            timestamp => timestamp,
        };
        let (offset, timestamp) = *search.get_or_insert((summary.start, timestamp));
        let offset = offset.max(summary.start);
        match log.find(id, Wanted { min_timestamp: timestamp, ..Wanted::range(offset, end, 0) }) {
            Found::Damaged { .. } => Err(ErrorCode::KAFKA_STORAGE_ERROR),
            Found::Disk(read) => Ok(Step::Run(Task::Look(to, read))),
            Found::Memory(mut pieces) => match pieces.pop() {
                Some(batch) => Ok(Step::Run(Task::Search { to, batch, offset, timestamp })),
                None => at_the_end(None),
            },
        }
    }

    /// `None` if the log has changed under the search, which is then made again.
    pub(super) fn search_done(&mut self, to: ReplyTo, result: Option<Result<Sought, ErrorCode>>) {
        let Some(mut lookup) = self.lookups.remove(&to) else { return };
        if let (Some((offset, _)), Some(Ok(Err(next)))) = (&mut lookup.search, result) {
            *offset = next;
        }
        let found = |it: Sought| it.ok().map(|found| Step::Found(Some(found)));
        self.look_up(lookup, result.and_then(|result| result.map(found).transpose()));
    }

    pub(super) fn offset_for_leader_epoch(
        &mut self,
        to: ReplyTo,
        request: &OffsetForLeaderEpochRequest<'_>,
    ) {
        let rights = Some(self.rights(to))
            .filter(|it| !it.allows(Operation::ClusterAction, Resource::Cluster));
        let rights = rights.unwrap_or(Rights::ALL);
        let answer = |topic: &str, asked: &OffsetForLeaderPartition| {
            let mut answer = EpochEndOffset { partition: asked.partition, ..Default::default() };
            let log = self.log_allowed((&rights, Operation::Describe), topic, asked.partition);
            match log.and_then(|log| self.end_of_epoch(log, asked)) {
                Ok(Some(end)) => (answer.leader_epoch, answer.end_offset) = end,
                Ok(None) => {}
                Err(code) => answer.error_code = code,
            }
            answer
        };
        let topics = request.topics.iter().map(|topic| OffsetForLeaderTopicResult {
            topic: topic.topic,
            partitions: topic.partitions.iter().map(|asked| answer(topic.topic, asked)).collect(),
        });
        let response =
            OffsetForLeaderEpochResponse { topics: topics.collect(), ..Default::default() };
        self.connections.reply(to, &response);
    }

    fn end_of_epoch(
        &self,
        log: LogId,
        asked: &OffsetForLeaderPartition,
    ) -> Result<Option<(i32, i64)>, ErrorCode> {
        let readable = self.readable(log, asked.current_leader_epoch)?;
        let summary = &readable.log.summary;
        let (epoch, end) = summary.end_of_epoch(asked.leader_epoch);
        // A stand-in's log may stop short of the epoch's end, which a client would take for a loss.
        if readable.leader.is_none() && end >= summary.watermark {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        Ok(match asked.leader_epoch {
            asked if asked == readable.epoch => Some((asked, summary.end)),
            asked if (0..readable.epoch).contains(&asked) => {
                Some((if epoch < 0 { asked } else { epoch }, end))
            }
            _ => None,
        })
    }
}
