//! Messages of the group protocol in which the broker deals the partitions (KIP-848).

use super::{ErrorCode, ErrorMessage, OPERATIONS_OMITTED, Uuid, messages, nullable};

messages! {
    /// After a member's first, a null or -1 says that the field has not changed.
    struct ConsumerGroupHeartbeatRequest<'a> {
        group_id: &'a str,
        member_id: &'a str,
        member_epoch: i32,
        instance_id: Option<&'a str>,
        rack_id: Option<&'a str>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<&'a str>>,
        subscribed_topic_regex: Option<&'a str> [1..],
        server_assignor: Option<&'a str>,
        /// What the member is reading.
        topic_partitions: Option<Vec<PartitionsOfTopicId>>,
    }

    struct PartitionsOfTopicId {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    struct ConsumerGroupHeartbeatResponse<'a> {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        member_id: Option<&'a str>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<HeartbeatAssignment>,
    }

    struct HeartbeatAssignment {
        topic_partitions: Vec<PartitionsOfTopicId>,
    }
}

nullable!(HeartbeatAssignment);

messages! {
    struct ConsumerGroupDescribeRequest<'a> {
        group_ids: Vec<&'a str>,
        include_authorized_operations: bool,
    }

    struct ConsumerGroupDescribeResponse<'a> {
        throttle_time_ms: i32,
        groups: Vec<DescribedConsumerGroup<'a>>,
    }

    struct DescribedConsumerGroup<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        group_id: &'a str,
        group_state: &'a str,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: &'a str,
        members: Vec<DescribedConsumer<'a>>,
        authorized_operations: i32 = OPERATIONS_OMITTED,
    }

    struct DescribedConsumer<'a> {
        member_id: &'a str,
        instance_id: Option<&'a str>,
        rack_id: Option<&'a str>,
        member_epoch: i32,
        client_id: &'a str,
        client_host: &'a str,
        subscribed_topic_names: Vec<&'a str>,
        subscribed_topic_regex: Option<&'a str>,
        assignment: DescribedAssignment<'a>,
        target_assignment: DescribedAssignment<'a>,
        member_type: i8 [1..] = -1,
    }

    struct DescribedAssignment<'a> {
        topic_partitions: Vec<DescribedAssignedTopic<'a>>,
    }

    struct DescribedAssignedTopic<'a> {
        topic_id: Uuid,
        topic_name: &'a str,
        partitions: Vec<i32>,
    }
}
