//! DeleteRecords. The reply waits until every in-sync replica has flushed the new start, so that
//! neither a power cut nor a new leader brings the records back.

use std::time::Duration;

use super::access::find_allowed;
use super::topics::change_timeout;
use super::{Broker, replicate};
use crate::auth::Rights;
use crate::wire::access::Operation;
use crate::wire::ids::LogId;
use crate::wire::kafka::*;

const WATERMARK: i64 = -1;

/// A partition's index, and its log with the start that is waited for.
type Part = (i32, Result<(LogId, i64), ErrorCode>);

/// At most one for each connection.
pub struct Deletion {
    pub deadline: Duration,
    topics: Vec<(Box<str>, Vec<Part>)>,
}

impl Broker {
    pub(super) fn delete_records(&mut self, to: ReplyTo, request: &DeleteRecordsRequest<'_>) {
        let deadline = self.clock.now + change_timeout(request.timeout_ms);
        let rights = self.rights(to);
        let topics = request.topics.iter().map(|topic| {
            let parts = topic.partitions.iter().map(|asked| {
                (asked.partition_index, self.start_deleting(&rights, topic.name, asked))
            });
            (topic.name.into(), parts.collect())
        });
        let deletion = Deletion { deadline, topics: topics.collect() };
        self.deletions.insert(to, deletion);
    }

    fn start_deleting(
        &mut self,
        rights: &Rights,
        name: &str,
        asked: &DeleteRecordsPartition,
    ) -> Result<(LogId, i64), ErrorCode> {
        let image = self.cluster.image().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let (topic_id, topic) = find_allowed(image, (rights, Operation::Delete), name, None)?;
        if topic.is_internal() {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
        }
        let id = LogId { topic: topic_id, partition: asked.partition_index };
        let (leader, log) = self.writable(id)?;
        if !topic.settings.deletes() {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        let summary = &log.summary;
        let offset = if asked.offset == WATERMARK { summary.watermark } else { asked.offset };
        if !leader.knows_watermark(log) && (asked.offset == WATERMARK || offset > summary.watermark)
        {
            return Err(ErrorCode::LEADER_NOT_AVAILABLE);
        }
        if !(0..=summary.watermark).contains(&offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let start = offset.max(summary.start);
        replicate(self.clock.now, &mut self.cluster, &mut self.logs, |context| {
            self.replicas.raise_start(context, id, start, true);
        });
        Ok((id, start))
    }

    /// Timed out, for as long as it has to wait.
    fn deleted_until(&self, (id, start): (LogId, i64)) -> Result<i64, ErrorCode> {
        let (leader, log) = self.writable(id)?;
        Some(leader.flushed_start(log))
            .filter(|&flushed| flushed >= start)
            .ok_or(ErrorCode::REQUEST_TIMED_OUT)
    }

    pub(super) fn poll_deletions(&mut self) {
        for (to, deletion) in std::mem::take(&mut self.deletions) {
            let outcome = |(_, part): &Part| part.and_then(|part| self.deleted_until(part));
            let mut parts = deletion.topics.iter().flat_map(|(_, parts)| parts);
            if self.clock.now < deletion.deadline
                && parts.any(|part| outcome(part) == Err(ErrorCode::REQUEST_TIMED_OUT))
            {
                self.deletions.insert(to, deletion);
                continue;
            }
            let answer = |part: &Part| DeleteRecordsPartitionResult {
                partition_index: part.0,
                low_watermark: outcome(part).unwrap_or(-1),
                error_code: outcome(part).err().unwrap_or(ErrorCode::NONE),
            };
            let topics = deletion.topics.iter().map(|(name, parts)| DeleteRecordsTopicResult {
                name,
                partitions: parts.iter().map(answer).collect(),
            });
            let response = DeleteRecordsResponse { topics: topics.collect(), ..Default::default() };
            self.connections.reply(to, &response);
        }
    }
}
