//! Messages of classic group membership, and what consumers put inside them.

use super::{
    Decode, Encode, ErrorCode, ErrorMessage, Malformed, OPERATIONS_OMITTED, Reader, Writer,
    messages,
};

messages! {
    struct JoinGroupRequest<'a> {
        group_id: &'a str,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: &'a str,
        group_instance_id: Option<&'a str> [5..],
        protocol_type: &'a str,
        protocols: Vec<JoinGroupRequestProtocol<'a>>,
        reason: Option<&'a str> [8..],
    }

    struct JoinGroupRequestProtocol<'a> {
        name: &'a str,
        metadata: &'a [u8],
    }

    struct JoinGroupResponse<'a> {
        throttle_time_ms: i32 [2..],
        error_code: ErrorCode,
        generation_id: i32 = -1,
        protocol_type: Option<&'a str> [7..],
        protocol_name: Option<&'a str> [0.., null 7..],
        leader: &'a str,
        skip_assignment: bool [9..],
        member_id: &'a str,
        members: Vec<JoinGroupResponseMember<'a>>,
    }

    struct JoinGroupResponseMember<'a> {
        member_id: &'a str,
        group_instance_id: Option<&'a str> [5..],
        metadata: &'a [u8],
    }
}

messages! {
    struct SyncGroupRequest<'a> {
        group_id: &'a str,
        generation_id: i32,
        member_id: &'a str,
        group_instance_id: Option<&'a str> [3..],
        protocol_type: Option<&'a str> [5..],
        protocol_name: Option<&'a str> [5..],
        assignments: Vec<SyncGroupRequestAssignment<'a>>,
    }

    struct SyncGroupRequestAssignment<'a> {
        member_id: &'a str,
        assignment: &'a [u8],
    }

    struct SyncGroupResponse<'a> {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        protocol_type: Option<&'a str> [5..],
        protocol_name: Option<&'a str> [5..],
        assignment: &'a [u8],
    }
}

messages! {
    struct HeartbeatRequest<'a> {
        group_id: &'a str,
        generation_id: i32,
        member_id: &'a str,
        group_instance_id: Option<&'a str> [3..],
    }

    struct HeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
    }
}

messages! {
    struct LeaveGroupRequest<'a> {
        group_id: &'a str,
        member_id: &'a str [0..=2],
        members: Vec<MemberIdentity<'a>> [3..],
    }

    struct MemberIdentity<'a> {
        member_id: &'a str,
        group_instance_id: Option<&'a str>,
        reason: Option<&'a str> [5..],
    }

    struct LeaveGroupResponse<'a> {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        members: Vec<MemberResponse<'a>> [3..],
    }

    struct MemberResponse<'a> {
        member_id: &'a str,
        group_instance_id: Option<&'a str>,
        error_code: ErrorCode,
    }
}

messages! {
    struct DescribeGroupsRequest<'a> {
        groups: Vec<&'a str>,
        include_authorized_operations: bool [3..],
    }

    struct DescribeGroupsResponse<'a> {
        throttle_time_ms: i32 [1..],
        groups: Vec<DescribedGroup<'a>>,
    }

    struct DescribedGroup<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a> [6..],
        group_id: &'a str,
        group_state: &'a str,
        protocol_type: &'a str,
        /// The name of the chosen protocol.
        protocol_data: &'a str,
        members: Vec<DescribedGroupMember<'a>>,
        authorized_operations: i32 [3..] = OPERATIONS_OMITTED,
    }

    struct DescribedGroupMember<'a> {
        member_id: &'a str,
        group_instance_id: Option<&'a str> [4..],
        client_id: &'a str,
        client_host: &'a str,
        member_metadata: &'a [u8],
        member_assignment: &'a [u8],
    }
}

messages! {
    struct ListGroupsRequest<'a> {
        states_filter: Vec<&'a str> [4..],
        types_filter: Vec<&'a str> [5..],
    }

    struct ListGroupsResponse<'a> {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        groups: Vec<ListedGroup<'a>>,
    }

    struct ListedGroup<'a> {
        group_id: &'a str,
        protocol_type: &'a str,
        group_state: &'a str [4..],
        group_type: &'a str [5..],
    }
}

messages! {
    struct DeleteGroupsRequest<'a> {
        groups_names: Vec<&'a str>,
    }

    struct DeleteGroupsResponse<'a> {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult<'a>>,
    }

    struct DeletableGroupResult<'a> {
        group_id: &'a str,
        error_code: ErrorCode,
    }
}

/// The protocol type of groups whose metadata and assignments have the layouts below.
pub const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

// Version 0 of each. Later versions only add fields at the end, so this reads them all.
messages! {
    struct ConsumerSubscription<'a> {
        topics: Vec<&'a str>,
        user_data: &'a [u8],
    }

    struct ConsumerAssignment<'a> {
        assigned_partitions: Vec<AssignedTopic<'a>>,
        user_data: &'a [u8],
    }

    struct AssignedTopic<'a> {
        topic: &'a str,
        partitions: Vec<i32>,
    }
}

/// Reads a structure that stands behind its own version number and is not flexible.
pub fn read_versioned<'a, T: Decode<'a>>(mut bytes: &'a [u8]) -> Result<T, Malformed> {
    let version = Reader::new(bytes, 0, false).read()?;
    bytes = &bytes[size_of::<i16>()..];
    Reader::new(bytes, version, false).read()
}

/// The counterpart of `read_versioned`.
pub fn write_versioned(version: i16, value: &dyn Encode) -> Vec<u8> {
    let mut bytes = version.to_be_bytes().to_vec();
    value.encode(&mut Writer::new(&mut bytes, version, false));
    bytes
}
