//! Messages that commit, fetch and delete a group's offsets.

use super::{ErrorCode, Uuid, messages};

/// The internal topic that holds groups and their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

messages! {
    struct OffsetCommitRequest<'a> {
        group_id: &'a str,
        generation_id_or_member_epoch: i32 = -1,
        member_id: &'a str,
        group_instance_id: Option<&'a str> [7..],
        retention_time_ms: i64 [2..=4] = -1,
        topics: Vec<OffsetCommitRequestTopic<'a>>,
    }

    struct OffsetCommitRequestTopic<'a> {
        name: &'a str [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<OffsetCommitRequestPartition<'a>>,
    }

    struct OffsetCommitRequestPartition<'a> {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [6..] = -1,
        commit_timestamp: i64 [1] = -1,
        committed_metadata: Option<&'a str>,
    }

    struct OffsetCommitResponse<'a> {
        throttle_time_ms: i32 [3..],
        topics: Vec<OffsetCommitResponseTopic<'a>>,
    }

    struct OffsetCommitResponseTopic<'a> {
        name: &'a str [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<PartitionResult>,
    }

    struct PartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}

// Version 8 moved the same topics into a list of groups.
messages! {
    struct OffsetFetchRequest<'a> {
        group_id: &'a str [0..=7],
        /// `None` asks for all that the group has committed.
        topics: Option<Vec<OffsetFetchRequestTopic<'a>>> [0..=7, null 2..],
        groups: Vec<OffsetFetchRequestGroup<'a>> [8..],
        require_stable: bool [7..],
    }

    struct OffsetFetchRequestGroup<'a> {
        group_id: &'a str,
        member_id: Option<&'a str> [9..],
        member_epoch: i32 [9..] = -1,
        topics: Option<Vec<OffsetFetchRequestTopic<'a>>>,
    }

    struct OffsetFetchRequestTopic<'a> {
        name: &'a str [0..=9],
        topic_id: Uuid [10..],
        partition_indexes: Vec<i32>,
    }

    struct OffsetFetchResponse<'a> {
        throttle_time_ms: i32 [3..],
        topics: Vec<OffsetFetchResponseTopic<'a>> [0..=7],
        error_code: ErrorCode [2..=7],
        groups: Vec<OffsetFetchResponseGroup<'a>> [8..],
    }

    struct OffsetFetchResponseGroup<'a> {
        group_id: &'a str,
        topics: Vec<OffsetFetchResponseTopic<'a>>,
        error_code: ErrorCode,
    }

    struct OffsetFetchResponseTopic<'a> {
        name: &'a str [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<OffsetFetchResponsePartition<'a>>,
    }

    struct OffsetFetchResponsePartition<'a> {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [5..] = -1,
        metadata: Option<&'a str> = Some(""),
        error_code: ErrorCode,
    }
}

messages! {
    struct OffsetDeleteRequest<'a> {
        group_id: &'a str,
        topics: Vec<OffsetDeleteRequestTopic<'a>>,
    }

    struct OffsetDeleteRequestTopic<'a> {
        name: &'a str,
        partitions: Vec<OffsetDeleteRequestPartition>,
    }

    struct OffsetDeleteRequestPartition {
        partition_index: i32,
    }

    struct OffsetDeleteResponse<'a> {
        error_code: ErrorCode,
        throttle_time_ms: i32,
        topics: Vec<OffsetDeleteResponseTopic<'a>>,
    }

    struct OffsetDeleteResponseTopic<'a> {
        name: &'a str,
        partitions: Vec<PartitionResult>,
    }
}
