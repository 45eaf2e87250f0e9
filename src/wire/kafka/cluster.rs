//! Messages by which a client finds its way: versions, brokers, leaders and coordinators.

use super::{ErrorCode, ErrorMessage, Uuid, messages, nullable};

/// In a field of authorized operations: the client did not ask.
pub const OPERATIONS_OMITTED: i32 = i32::MIN;

messages! {
    struct ApiVersionsRequest<'a> {
        client_software_name: &'a str [3..],
        client_software_version: &'a str [3..],
    }

    struct ApiVersionsResponse<'a> {
        error_code: ErrorCode,
        api_keys: Vec<ApiVersion>,
        throttle_time_ms: i32 [1..],
        supported_features: Vec<SupportedFeature<'a>> [3.., tag 0],
        finalized_features_epoch: i64 [3.., tag 1] = -1,
        finalized_features: Vec<FinalizedFeature<'a>> [3.., tag 2],
        zk_migration_ready: bool [3.., tag 3],
    }

    struct ApiVersion {
        api_key: i16,
        min_version: i16,
        max_version: i16,
    }

    struct SupportedFeature<'a> {
        name: &'a str,
        min_version: i16,
        max_version: i16,
    }

    struct FinalizedFeature<'a> {
        name: &'a str,
        max_version_level: i16,
        min_version_level: i16,
    }
}

messages! {
    struct MetadataRequest<'a> {
        /// `None` asks for every topic, and so does an empty list in version 0.
        topics: Option<Vec<MetadataRequestTopic<'a>>> [0.., null 1..],
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    struct MetadataRequestTopic<'a> {
        topic_id: Uuid [10..],
        name: Option<&'a str> [0.., null 10..],
    }

    struct MetadataResponse<'a> {
        throttle_time_ms: i32 [3..],
        brokers: Vec<NodeEndpoint<'a>>,
        cluster_id: Option<&'a str> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<MetadataResponseTopic<'a>>,
        cluster_authorized_operations: i32 [8..=10] = OPERATIONS_OMITTED,
        error_code: ErrorCode [13..],
    }

    /// A broker's address, in Metadata and in the leader hints of Produce and Fetch.
    struct NodeEndpoint<'a> {
        node_id: i32,
        host: &'a str,
        port: i32,
        rack: Option<&'a str> [1..],
    }

    struct MetadataResponseTopic<'a> {
        error_code: ErrorCode,
        name: Option<&'a str> [0.., null 12..],
        topic_id: Uuid [10..],
        is_internal: bool [1..],
        partitions: Vec<MetadataResponsePartition>,
        topic_authorized_operations: i32 [8..] = OPERATIONS_OMITTED,
    }

    struct MetadataResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: i32,
        leader_epoch: i32 [7..] = -1,
        replica_nodes: Vec<i32>,
        isr_nodes: Vec<i32>,
        offline_replicas: Vec<i32> [5..],
    }
}

messages! {
    struct FindCoordinatorRequest<'a> {
        key: &'a str [0..=3],
        /// 0 for a group, 1 for a transactional id.
        key_type: i8 [1..],
        coordinator_keys: Vec<&'a str> [4..],
    }

    struct FindCoordinatorResponse<'a> {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode [0..=3],
        error_message: ErrorMessage<'a> [1..=3],
        node_id: i32 [0..=3],
        host: &'a str [0..=3],
        port: i32 [0..=3],
        coordinators: Vec<FoundCoordinator<'a>> [4..],
    }

    struct FoundCoordinator<'a> {
        key: &'a str,
        node_id: i32,
        host: &'a str,
        port: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
    }
}

messages! {
    struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        /// 1 for brokers, 2 for controllers.
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }

    struct DescribeClusterResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: &'a str,
        controller_id: i32 = -1,
        brokers: Vec<DescribeClusterBroker<'a>>,
        cluster_authorized_operations: i32 = OPERATIONS_OMITTED,
    }

    struct DescribeClusterBroker<'a> {
        broker_id: i32,
        host: &'a str,
        port: i32,
        rack: Option<&'a str>,
        is_fenced: bool [2..],
    }
}

messages! {
    struct DescribeTopicPartitionsRequest<'a> {
        /// Empty asks for every topic.
        topics: Vec<TopicRequest<'a>>,
        response_partition_limit: i32 = 2000,
        cursor: Option<Cursor<'a>>,
    }

    struct TopicRequest<'a> {
        name: &'a str,
    }

    /// The first partition of a page.
    struct Cursor<'a> {
        topic_name: &'a str,
        partition_index: i32,
    }

    struct DescribeTopicPartitionsResponse<'a> {
        throttle_time_ms: i32,
        topics: Vec<DescribeTopicPartitionsResponseTopic<'a>>,
        next_cursor: Option<Cursor<'a>>,
    }

    struct DescribeTopicPartitionsResponseTopic<'a> {
        error_code: ErrorCode,
        name: Option<&'a str>,
        topic_id: Uuid,
        is_internal: bool,
        partitions: Vec<DescribeTopicPartitionsResponsePartition>,
        topic_authorized_operations: i32 = OPERATIONS_OMITTED,
    }

    struct DescribeTopicPartitionsResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: i32,
        leader_epoch: i32 = -1,
        replica_nodes: Vec<i32>,
        isr_nodes: Vec<i32>,
        eligible_leader_replicas: Option<Vec<i32>>,
        last_known_elr: Option<Vec<i32>>,
        offline_replicas: Vec<i32>,
    }
}

nullable!(Cursor<'a>);
