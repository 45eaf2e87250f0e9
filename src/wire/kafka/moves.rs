//! Moving partitions and their leaders, the metadata quorum, and pipit's own requests.

use super::{ErrorCode, ErrorMessage, Uuid, messages};

messages! {
    struct AlterPartitionReassignmentsRequest<'a> {
        timeout_ms: i32 = 60_000,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<ReassignableTopic<'a>>,
    }

    struct ReassignableTopic<'a> {
        name: &'a str,
        partitions: Vec<ReassignablePartition>,
    }

    struct ReassignablePartition {
        partition_index: i32,
        /// `None` cancels the move under way.
        replicas: Option<Vec<i32>>,
    }

    struct AlterPartitionReassignmentsResponse<'a> {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        responses: Vec<ReassignableTopicResponse<'a>>,
    }

    struct ReassignableTopicResponse<'a> {
        name: &'a str,
        partitions: Vec<ReassignablePartitionResponse<'a>>,
    }

    struct ReassignablePartitionResponse<'a> {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
    }
}

messages! {
    struct ListPartitionReassignmentsRequest<'a> {
        timeout_ms: i32 = 60_000,
        topics: Option<Vec<ListedTopic<'a>>>,
    }

    struct ListedTopic<'a> {
        name: &'a str,
        partition_indexes: Vec<i32>,
    }

    struct ListPartitionReassignmentsResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        topics: Vec<OngoingTopicReassignment<'a>>,
    }

    struct OngoingTopicReassignment<'a> {
        name: &'a str,
        partitions: Vec<OngoingPartitionReassignment>,
    }

    struct OngoingPartitionReassignment {
        partition_index: i32,
        replicas: Vec<i32>,
        adding_replicas: Vec<i32>,
        removing_replicas: Vec<i32>,
    }
}

messages! {
    struct ElectLeadersRequest<'a> {
        /// 0 for the preferred leader, 1 for any replica that is live.
        election_type: i8 [1..],
        topic_partitions: Option<Vec<TopicPartitions<'a>>>,
        timeout_ms: i32 = 60_000,
    }

    struct TopicPartitions<'a> {
        topic: &'a str,
        partitions: Vec<i32>,
    }

    struct ElectLeadersResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult<'a>>,
    }

    struct ReplicaElectionResult<'a> {
        topic: &'a str,
        partition_result: Vec<ElectionResult<'a>>,
    }

    struct ElectionResult<'a> {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
    }
}

messages! {
    struct DescribeQuorumRequest<'a> {
        topics: Vec<QuorumTopic<'a>>,
    }

    struct QuorumTopic<'a> {
        topic_name: &'a str,
        partitions: Vec<QuorumPartition>,
    }

    struct QuorumPartition {
        partition_index: i32,
    }

    struct DescribeQuorumResponse<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a> [2..],
        topics: Vec<DescribedQuorumTopic<'a>>,
        nodes: Vec<QuorumNode<'a>> [2..],
    }

    struct DescribedQuorumTopic<'a> {
        topic_name: &'a str,
        partitions: Vec<DescribedQuorum<'a>>,
    }

    struct DescribedQuorum<'a> {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a> [2..],
        leader_id: i32,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<QuorumReplica>,
        observers: Vec<QuorumReplica>,
    }

    struct QuorumReplica {
        replica_id: i32,
        replica_directory_id: Uuid [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    struct QuorumNode<'a> {
        node_id: i32 [2..],
        listeners: Vec<QuorumListener<'a>> [2..],
    }

    struct QuorumListener<'a> {
        name: &'a str [2..],
        host: &'a str [2..],
        port: u16 [2..],
    }
}

messages! {
    struct DescribeLogDirsRequest<'a> {
        topics: Option<Vec<TopicPartitions<'a>>>,
    }

    struct DescribeLogDirsResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode [3..],
        results: Vec<LogDir<'a>>,
    }

    struct LogDir<'a> {
        error_code: ErrorCode,
        log_dir: &'a str,
        topics: Vec<LogDirTopic<'a>>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
    }

    struct LogDirTopic<'a> {
        name: &'a str,
        partitions: Vec<LogDirPartition>,
    }

    struct LogDirPartition {
        partition_index: i32,
        partition_size: i64,
        offset_lag: i64,
        is_future_key: bool,
    }
}

messages! {
    /// For `pipit cluster`. Both sides are JSON, of the types in `wire::manage`.
    struct ManageRequest<'a> {
        question: &'a [u8],
    }

    struct ManageResponse<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        answer: &'a [u8],
    }
}
