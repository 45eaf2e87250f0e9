//! Messages that run transactions, and those that show them to operators.

use super::{ErrorCode, ErrorMessage, OffsetCommitResponseTopic, PartitionResult, messages};

/// The internal topic that holds the state of each transactional id.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

// Version 4 moved the same fields into a list, for Kafka's brokers to send to each other.
messages! {
    struct AddPartitionsToTxnRequest<'a> {
        transactions: Vec<AddPartitionsToTxnTransaction<'a>> [4..],
        v3_and_below_transactional_id: &'a str [0..=3],
        v3_and_below_producer_id: i64 [0..=3],
        v3_and_below_producer_epoch: i16 [0..=3],
        v3_and_below_topics: Vec<AddPartitionsToTxnTopic<'a>> [0..=3],
    }

    struct AddPartitionsToTxnTransaction<'a> {
        transactional_id: &'a str,
        producer_id: i64,
        producer_epoch: i16,
        verify_only: bool,
        topics: Vec<AddPartitionsToTxnTopic<'a>>,
    }

    struct AddPartitionsToTxnTopic<'a> {
        name: &'a str,
        partitions: Vec<i32>,
    }

    struct AddPartitionsToTxnResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode [4..],
        results_by_transaction: Vec<AddPartitionsToTxnResult<'a>> [4..],
        results_by_topic_v3_and_below: Vec<AddPartitionsToTxnTopicResult<'a>> [0..=3],
    }

    struct AddPartitionsToTxnResult<'a> {
        transactional_id: &'a str,
        topic_results: Vec<AddPartitionsToTxnTopicResult<'a>>,
    }

    struct AddPartitionsToTxnTopicResult<'a> {
        name: &'a str,
        results_by_partition: Vec<AddPartitionsToTxnPartitionResult>,
    }

    struct AddPartitionsToTxnPartitionResult {
        partition_index: i32,
        partition_error_code: ErrorCode,
    }
}

messages! {
    struct AddOffsetsToTxnRequest<'a> {
        transactional_id: &'a str,
        producer_id: i64,
        producer_epoch: i16,
        group_id: &'a str,
    }

    struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }

    struct TxnOffsetCommitRequest<'a> {
        transactional_id: &'a str,
        group_id: &'a str,
        producer_id: i64,
        producer_epoch: i16,
        generation_id: i32 [3..] = -1,
        member_id: &'a str [3..],
        group_instance_id: Option<&'a str> [3..],
        topics: Vec<TxnOffsetCommitRequestTopic<'a>>,
    }

    struct TxnOffsetCommitRequestTopic<'a> {
        name: &'a str,
        partitions: Vec<TxnOffsetCommitRequestPartition<'a>>,
    }

    struct TxnOffsetCommitRequestPartition<'a> {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [2..] = -1,
        committed_metadata: Option<&'a str>,
    }

    struct TxnOffsetCommitResponse<'a> {
        throttle_time_ms: i32,
        topics: Vec<OffsetCommitResponseTopic<'a>>,
    }
}

messages! {
    struct EndTxnRequest<'a> {
        transactional_id: &'a str,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    struct EndTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        /// For the next transaction.
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}

messages! {
    struct WriteTxnMarkersRequest<'a> {
        markers: Vec<WritableTxnMarker<'a>>,
    }

    struct WritableTxnMarker<'a> {
        producer_id: i64,
        producer_epoch: i16,
        /// True for a commit.
        transaction_result: bool,
        topics: Vec<PartitionsOfTopic<'a>>,
        coordinator_epoch: i32,
        transaction_version: i8 [2..],
    }

    struct PartitionsOfTopic<'a> {
        name: &'a str,
        partition_indexes: Vec<i32>,
    }

    struct WriteTxnMarkersResponse<'a> {
        markers: Vec<WritableTxnMarkerResult<'a>>,
    }

    struct WritableTxnMarkerResult<'a> {
        producer_id: i64,
        topics: Vec<WritableTxnMarkerTopicResult<'a>>,
    }

    struct WritableTxnMarkerTopicResult<'a> {
        name: &'a str,
        partitions: Vec<PartitionResult>,
    }
}

messages! {
    struct DescribeProducersRequest<'a> {
        topics: Vec<PartitionsOfTopic<'a>>,
    }

    struct DescribeProducersResponse<'a> {
        throttle_time_ms: i32,
        topics: Vec<ProducersOfTopic<'a>>,
    }

    struct ProducersOfTopic<'a> {
        name: &'a str,
        partitions: Vec<ProducersOfPartition<'a>>,
    }

    struct ProducersOfPartition<'a> {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        active_producers: Vec<ProducerState>,
    }

    struct ProducerState {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32,
        last_timestamp: i64,
        coordinator_epoch: i32,
        current_txn_start_offset: i64,
    }
}

messages! {
    struct DescribeTransactionsRequest<'a> {
        transactional_ids: Vec<&'a str>,
    }

    struct DescribeTransactionsResponse<'a> {
        throttle_time_ms: i32,
        transaction_states: Vec<DescribedTransaction<'a>>,
    }

    struct DescribedTransaction<'a> {
        error_code: ErrorCode,
        transactional_id: &'a str,
        transaction_state: &'a str,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TransactionTopic<'a>>,
    }

    struct TransactionTopic<'a> {
        topic: &'a str,
        partitions: Vec<i32>,
    }

    struct ListTransactionsRequest<'a> {
        state_filters: Vec<&'a str>,
        producer_id_filters: Vec<i64>,
        /// Only those that began more than this many milliseconds ago.
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<&'a str> [2..],
    }

    struct ListTransactionsResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<&'a str>,
        transaction_states: Vec<ListedTransaction<'a>>,
    }

    struct ListedTransaction<'a> {
        transactional_id: &'a str,
        producer_id: i64,
        transaction_state: &'a str,
    }
}
