//! Messages that create, grow, trim and delete topics.

use super::{ConfigEntry, ErrorCode, ErrorMessage, Uuid, messages};

messages! {
    struct CreateTopicsRequest<'a> {
        topics: Vec<CreatableTopic<'a>>,
        timeout_ms: i32 = 60_000,
        validate_only: bool [1..],
    }

    struct CreatableTopic<'a> {
        name: &'a str,
        /// -1 for the default, as is `replication_factor`.
        num_partitions: i32,
        replication_factor: i16,
        assignments: Vec<CreatableReplicaAssignment>,
        configs: Vec<ConfigEntry<'a>>,
    }

    struct CreatableReplicaAssignment {
        partition_index: i32,
        broker_ids: Vec<i32>,
    }

    struct CreateTopicsResponse<'a> {
        throttle_time_ms: i32 [2..],
        topics: Vec<CreatableTopicResult<'a>>,
    }

    struct CreatableTopicResult<'a> {
        name: &'a str,
        topic_id: Uuid [7..],
        error_code: ErrorCode,
        error_message: ErrorMessage<'a> [1..],
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatedTopicConfig<'a>>> [5..] = Some(Vec::new()),
        topic_config_error_code: ErrorCode [5.., tag 0],
    }

    struct CreatedTopicConfig<'a> {
        name: &'a str,
        value: Option<&'a str>,
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }
}

messages! {
    struct DeleteTopicsRequest<'a> {
        topics: Vec<DeleteTopicState<'a>> [6..],
        topic_names: Vec<&'a str> [0..=5],
        timeout_ms: i32,
    }

    struct DeleteTopicState<'a> {
        name: Option<&'a str>,
        topic_id: Uuid,
    }

    struct DeleteTopicsResponse<'a> {
        throttle_time_ms: i32 [1..],
        responses: Vec<DeletableTopicResult<'a>>,
    }

    struct DeletableTopicResult<'a> {
        name: Option<&'a str> [0.., null 6..],
        topic_id: Uuid [6..],
        error_code: ErrorCode,
        error_message: ErrorMessage<'a> [5..],
    }
}

messages! {
    struct CreatePartitionsRequest<'a> {
        topics: Vec<CreatePartitionsTopic<'a>>,
        timeout_ms: i32,
        validate_only: bool,
    }

    struct CreatePartitionsTopic<'a> {
        name: &'a str,
        /// The new total.
        count: i32,
        assignments: Option<Vec<CreatePartitionsAssignment>>,
    }

    struct CreatePartitionsAssignment {
        broker_ids: Vec<i32>,
    }

    struct CreatePartitionsResponse<'a> {
        throttle_time_ms: i32,
        results: Vec<CreatePartitionsTopicResult<'a>>,
    }

    struct CreatePartitionsTopicResult<'a> {
        name: &'a str,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
    }
}

messages! {
    struct DeleteRecordsRequest<'a> {
        topics: Vec<DeleteRecordsTopic<'a>>,
        timeout_ms: i32,
    }

    struct DeleteRecordsTopic<'a> {
        name: &'a str,
        partitions: Vec<DeleteRecordsPartition>,
    }

    struct DeleteRecordsPartition {
        partition_index: i32,
        /// -1 for the high watermark.
        offset: i64,
    }

    struct DeleteRecordsResponse<'a> {
        throttle_time_ms: i32,
        topics: Vec<DeleteRecordsTopicResult<'a>>,
    }

    struct DeleteRecordsTopicResult<'a> {
        name: &'a str,
        partitions: Vec<DeleteRecordsPartitionResult>,
    }

    struct DeleteRecordsPartitionResult {
        partition_index: i32,
        low_watermark: i64,
        error_code: ErrorCode,
    }
}

/// Whether only the brokers make this topic and write to it.
pub fn is_internal(topic: &str) -> bool {
    [super::OFFSETS_TOPIC, super::TRANSACTIONS_TOPIC].contains(&topic)
}
