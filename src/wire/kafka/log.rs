//! Messages that write, read and search a partition's log.

use super::{ErrorCode, ErrorMessage, NodeEndpoint, Uuid, messages};

/// The isolation level at which a consumer sees no open or aborted transaction.
pub const READ_COMMITTED: i8 = 1;

messages! {
    struct ProduceRequest<'a> {
        transactional_id: Option<&'a str> [3..],
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<TopicProduceData<'a>>,
    }

    struct TopicProduceData<'a> {
        name: &'a str [0..=12],
        topic_id: Uuid [13..],
        partition_data: Vec<PartitionProduceData<'a>>,
    }

    struct PartitionProduceData<'a> {
        index: i32,
        records: &'a [u8],
    }

    struct ProduceResponse<'a> {
        responses: Vec<TopicProduceResponse<'a>>,
        throttle_time_ms: i32 [1..],
        node_endpoints: Vec<NodeEndpoint<'a>> [10.., tag 0],
    }

    struct TopicProduceResponse<'a> {
        name: &'a str [0..=12],
        topic_id: Uuid [13..],
        partition_responses: Vec<PartitionProduceResponse<'a>>,
    }

    struct PartitionProduceResponse<'a> {
        index: i32,
        error_code: ErrorCode,
        /// Must be -1 after an error.
        base_offset: i64,
        log_append_time_ms: i64 [2..] = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<BatchIndexAndErrorMessage<'a>> [8..],
        error_message: ErrorMessage<'a> [8..],
        current_leader: LeaderIdAndEpoch [10.., tag 0],
    }

    struct BatchIndexAndErrorMessage<'a> {
        batch_index: i32,
        batch_index_error_message: ErrorMessage<'a>,
    }

    /// Sends a client to the new leader without a round of Metadata.
    struct LeaderIdAndEpoch {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }
}

messages! {
    struct InitProducerIdRequest<'a> {
        transactional_id: Option<&'a str>,
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16,
    }
}

// The tagged fields that only Kafka's own replicas exchange are skipped like any unknown tag.
messages! {
    struct FetchRequest<'a> {
        replica_id: i32 [0..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 [3..] = i32::MAX,
        isolation_level: i8 [4..],
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic<'a>>,
        forgotten_topics_data: Vec<ForgottenTopic<'a>> [7..],
        rack_id: &'a str [11..],
    }

    struct FetchTopic<'a> {
        topic: &'a str [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<FetchPartition>,
    }

    struct FetchPartition {
        partition: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        partition_max_bytes: i32,
    }

    struct ForgottenTopic<'a> {
        topic: &'a str [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<i32>,
    }

    struct FetchResponse<'a> {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode [7..],
        session_id: i32 [7..],
        responses: Vec<FetchTopicResponse<'a>>,
        node_endpoints: Vec<NodeEndpoint<'a>> [16.., tag 0],
    }

    struct FetchTopicResponse<'a> {
        topic: &'a str [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<FetchPartitionResponse<'a>>,
    }

    struct FetchPartitionResponse<'a> {
        partition_index: i32,
        error_code: ErrorCode,
        high_watermark: i64,
        last_stable_offset: i64 [4..] = -1,
        log_start_offset: i64 [5..] = -1,
        aborted_transactions: Option<Vec<AbortedTransaction>> [4..],
        preferred_read_replica: i32 [11..] = -1,
        records: &'a [u8],
        diverging_epoch: DivergingEpoch [12.., tag 0],
        current_leader: LeaderIdAndEpoch [12.., tag 1],
    }

    struct AbortedTransaction {
        producer_id: i64,
        first_offset: i64,
    }

    struct DivergingEpoch {
        epoch: i32 = -1,
        end_offset: i64 = -1,
    }
}

/// Values of `ListOffsetsPartition::timestamp` that name a place rather than a time.
pub mod list_offsets {
    pub const LATEST: i64 = -1;
    pub const EARLIEST: i64 = -2;
    /// From version 7.
    pub const MAX_TIMESTAMP: i64 = -3;
    /// From version 8.
    pub const EARLIEST_LOCAL: i64 = -4;
    /// From version 9.
    pub const LATEST_TIERED: i64 = -5;
    /// From version 11.
    pub const EARLIEST_PENDING_UPLOAD: i64 = -6;
}

messages! {
    struct ListOffsetsRequest<'a> {
        replica_id: i32,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic<'a>>,
        timeout_ms: i32 [10..],
    }

    struct ListOffsetsTopic<'a> {
        name: &'a str,
        partitions: Vec<ListOffsetsPartition>,
    }

    struct ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: i64,
    }

    struct ListOffsetsResponse<'a> {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListOffsetsTopicResponse<'a>>,
    }

    struct ListOffsetsTopicResponse<'a> {
        name: &'a str,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }

    struct ListOffsetsPartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }
}

messages! {
    struct OffsetForLeaderEpochRequest<'a> {
        replica_id: i32 [3..] = -2,
        topics: Vec<OffsetForLeaderTopic<'a>>,
    }

    struct OffsetForLeaderTopic<'a> {
        topic: &'a str,
        partitions: Vec<OffsetForLeaderPartition>,
    }

    struct OffsetForLeaderPartition {
        partition: i32,
        current_leader_epoch: i32 [2..] = -1,
        leader_epoch: i32,
    }

    struct OffsetForLeaderEpochResponse<'a> {
        throttle_time_ms: i32 [2..],
        topics: Vec<OffsetForLeaderTopicResult<'a>>,
    }

    struct OffsetForLeaderTopicResult<'a> {
        topic: &'a str,
        partitions: Vec<EpochEndOffset>,
    }

    struct EpochEndOffset {
        error_code: ErrorCode,
        partition: i32,
        leader_epoch: i32 [1..] = -1,
        end_offset: i64 = -1,
    }
}
