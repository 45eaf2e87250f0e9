//! The APIs that the broker serves, and their versions.

use std::ops::RangeInclusive;

use super::*;

pub trait Request: Encode {
    const API: ApiKey;
    type Response<'a>: Response + Decode<'a>;
}

pub trait Response: Encode {
    const API: ApiKey;
}

macro_rules! apis {
    ($(
        $name:ident = $key:literal, $versions:expr, flexible $flexible:expr,
        $request:ty => $response:ty;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(i16)]
        pub enum ApiKey {
            $($name = $key,)*
        }

        impl ApiKey {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn from_code(code: i16) -> Option<Self> {
                match code {
                    $($key => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// The versions that pipit speaks, as a broker and as a client.
            pub fn versions(self) -> RangeInclusive<i16> {
                match self {
                    $(Self::$name => $versions,)*
                }
            }

            pub fn is_flexible(self, version: i16) -> bool {
                let first = match self {
                    $(Self::$name => $flexible,)*
                };
                version >= first
            }
        }

        $(
            impl Request for $request {
                const API: ApiKey = ApiKey::$name;
                type Response<'a> = $response;
            }

            impl<'a> Response for $response {
                const API: ApiKey = ApiKey::$name;
            }
        )*
    };
}

const NEVER: i16 = i16::MAX;

// The newest versions are those of Kafka 4.2. The oldest are what clients still send by default,
// or older where that costs nothing.
apis! {
    Produce = 0, 3..=13, flexible 9, ProduceRequest<'_> => ProduceResponse<'a>;
    Fetch = 1, 3..=18, flexible 12, FetchRequest<'_> => FetchResponse<'a>;
    ListOffsets = 2, 1..=11, flexible 6, ListOffsetsRequest<'_> => ListOffsetsResponse<'a>;
    Metadata = 3, 0..=13, flexible 9, MetadataRequest<'_> => MetadataResponse<'a>;
    OffsetCommit = 8, 1..=10, flexible 8, OffsetCommitRequest<'_> => OffsetCommitResponse<'a>;
    OffsetFetch = 9, 1..=10, flexible 6, OffsetFetchRequest<'_> => OffsetFetchResponse<'a>;
    FindCoordinator = 10, 0..=6, flexible 3,
        FindCoordinatorRequest<'_> => FindCoordinatorResponse<'a>;
    JoinGroup = 11, 0..=9, flexible 6, JoinGroupRequest<'_> => JoinGroupResponse<'a>;
    Heartbeat = 12, 0..=4, flexible 4, HeartbeatRequest<'_> => HeartbeatResponse;
    LeaveGroup = 13, 0..=5, flexible 4, LeaveGroupRequest<'_> => LeaveGroupResponse<'a>;
    SyncGroup = 14, 0..=5, flexible 4, SyncGroupRequest<'_> => SyncGroupResponse<'a>;
    DescribeGroups = 15, 0..=6, flexible 5, DescribeGroupsRequest<'_> => DescribeGroupsResponse<'a>;
    ListGroups = 16, 0..=5, flexible 3, ListGroupsRequest<'_> => ListGroupsResponse<'a>;
    SaslHandshake = 17, 0..=1, flexible NEVER, SaslHandshakeRequest<'_> => SaslHandshakeResponse<'a>;
    ApiVersions = 18, 0..=4, flexible 3, ApiVersionsRequest<'_> => ApiVersionsResponse<'a>;
    CreateTopics = 19, 0..=7, flexible 5, CreateTopicsRequest<'_> => CreateTopicsResponse<'a>;
    DeleteTopics = 20, 0..=6, flexible 4, DeleteTopicsRequest<'_> => DeleteTopicsResponse<'a>;
    DeleteRecords = 21, 0..=2, flexible 2, DeleteRecordsRequest<'_> => DeleteRecordsResponse<'a>;
    InitProducerId = 22, 0..=5, flexible 2, InitProducerIdRequest<'_> => InitProducerIdResponse;
    OffsetForLeaderEpoch = 23, 0..=4, flexible 4,
        OffsetForLeaderEpochRequest<'_> => OffsetForLeaderEpochResponse<'a>;
    AddPartitionsToTxn = 24, 0..=5, flexible 3,
        AddPartitionsToTxnRequest<'_> => AddPartitionsToTxnResponse<'a>;
    AddOffsetsToTxn = 25, 0..=4, flexible 3, AddOffsetsToTxnRequest<'_> => AddOffsetsToTxnResponse;
    EndTxn = 26, 0..=5, flexible 3, EndTxnRequest<'_> => EndTxnResponse;
    WriteTxnMarkers = 27, 1..=2, flexible 1, WriteTxnMarkersRequest<'_> => WriteTxnMarkersResponse<'a>;
    TxnOffsetCommit = 28, 0..=5, flexible 3, TxnOffsetCommitRequest<'_> => TxnOffsetCommitResponse<'a>;
    DescribeAcls = 29, 1..=3, flexible 2, DescribeAclsRequest<'_> => DescribeAclsResponse<'a>;
    CreateAcls = 30, 1..=3, flexible 2, CreateAclsRequest<'_> => CreateAclsResponse<'a>;
    DeleteAcls = 31, 1..=3, flexible 2, DeleteAclsRequest<'_> => DeleteAclsResponse<'a>;
    DescribeConfigs = 32, 0..=4, flexible 4,
        DescribeConfigsRequest<'_> => DescribeConfigsResponse<'a>;
    AlterConfigs = 33, 0..=2, flexible 2, AlterConfigsRequest<'_> => AlterConfigsResponse<'a>;
    DescribeLogDirs = 35, 1..=4, flexible 2, DescribeLogDirsRequest<'_> => DescribeLogDirsResponse<'a>;
    SaslAuthenticate = 36, 0..=2, flexible 2,
        SaslAuthenticateRequest<'_> => SaslAuthenticateResponse<'a>;
    CreatePartitions = 37, 0..=3, flexible 2,
        CreatePartitionsRequest<'_> => CreatePartitionsResponse<'a>;
    DeleteGroups = 42, 0..=2, flexible 2, DeleteGroupsRequest<'_> => DeleteGroupsResponse<'a>;
    ElectLeaders = 43, 0..=2, flexible 2, ElectLeadersRequest<'_> => ElectLeadersResponse<'a>;
    IncrementalAlterConfigs = 44, 0..=1, flexible 1,
        IncrementalAlterConfigsRequest<'_> => IncrementalAlterConfigsResponse<'a>;
    AlterPartitionReassignments = 45, 0..=1, flexible 0,
        AlterPartitionReassignmentsRequest<'_> => AlterPartitionReassignmentsResponse<'a>;
    ListPartitionReassignments = 46, 0..=0, flexible 0,
        ListPartitionReassignmentsRequest<'_> => ListPartitionReassignmentsResponse<'a>;
    OffsetDelete = 47, 0..=0, flexible NEVER, OffsetDeleteRequest<'_> => OffsetDeleteResponse<'a>;
    DescribeClientQuotas = 48, 0..=1, flexible 1,
        DescribeClientQuotasRequest<'_> => DescribeClientQuotasResponse<'a>;
    AlterClientQuotas = 49, 0..=1, flexible 1,
        AlterClientQuotasRequest<'_> => AlterClientQuotasResponse<'a>;
    DescribeUserScramCredentials = 50, 0..=0, flexible 0,
        DescribeUserScramCredentialsRequest<'_> => DescribeUserScramCredentialsResponse<'a>;
    AlterUserScramCredentials = 51, 0..=0, flexible 0,
        AlterUserScramCredentialsRequest<'_> => AlterUserScramCredentialsResponse<'a>;
    DescribeQuorum = 55, 0..=2, flexible 0, DescribeQuorumRequest<'_> => DescribeQuorumResponse<'a>;
    DescribeCluster = 60, 0..=2, flexible 0, DescribeClusterRequest => DescribeClusterResponse<'a>;
    DescribeProducers = 61, 0..=0, flexible 0,
        DescribeProducersRequest<'_> => DescribeProducersResponse<'a>;
    DescribeTransactions = 65, 0..=0, flexible 0,
        DescribeTransactionsRequest<'_> => DescribeTransactionsResponse<'a>;
    ListTransactions = 66, 0..=2, flexible 0,
        ListTransactionsRequest<'_> => ListTransactionsResponse<'a>;
    ConsumerGroupHeartbeat = 68, 0..=1, flexible 0,
        ConsumerGroupHeartbeatRequest<'_> => ConsumerGroupHeartbeatResponse<'a>;
    ConsumerGroupDescribe = 69, 0..=1, flexible 0,
        ConsumerGroupDescribeRequest<'_> => ConsumerGroupDescribeResponse<'a>;
    DescribeTopicPartitions = 75, 0..=0, flexible 0,
        DescribeTopicPartitionsRequest<'_> => DescribeTopicPartitionsResponse<'a>;
    Manage = 28_777, 0..=0, flexible 0, ManageRequest<'_> => ManageResponse<'a>;
}

/// Each with the lowest level served and the level in force. Tools take a broker's release from
/// `metadata.version`, which is Kafka 4.2's. Clients pick their protocols by the others.
const FEATURES: [(&str, i16, i16); 3] =
    [("group.version", 0, 1), ("metadata.version", 29, 29), ("transaction.version", 0, 2)];

impl ApiKey {
    pub fn advertised(self) -> ApiVersion {
        // librdkafka before 2.11.1 stops compressing unless Produce is advertised from 0.
        let min_version = if self == Self::Produce { 0 } else { *self.versions().start() };
        ApiVersion { api_key: self as i16, min_version, max_version: *self.versions().end() }
    }
}

impl ApiVersionsResponse<'_> {
    /// The broker's answer to ApiVersions.
    pub fn served(version: i16) -> Self {
        // `Manage` is not Kafka's.
        let apis = ApiKey::ALL.iter().filter(|&&api| api != ApiKey::Manage);
        // Older clients fail on a level of 0.
        let shown = FEATURES.into_iter().filter(|&(_, lowest, _)| lowest > 0 || version >= 4);
        let supported =
            |(name, min_version, max_version)| SupportedFeature { name, min_version, max_version };
        let finalized = |(name, _, level)| FinalizedFeature {
            name,
            max_version_level: level,
            min_version_level: level,
        };
        Self {
            api_keys: apis.map(|api| api.advertised()).collect(),
            supported_features: shown.map(supported).collect(),
            finalized_features_epoch: 0,
            finalized_features: FEATURES.map(finalized).into(),
            ..Self::default()
        }
    }
}
