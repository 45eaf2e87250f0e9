//! Each API's messages, by its key. A new API does not compile until it is listed here.

use fastrand::Rng;
use pipit::wire::kafka::*;

pub struct Messages {
    /// Random ones in a version, as frames without their lengths.
    pub request: fn(&mut Rng, i16) -> Vec<u8>,
    pub response: fn(&mut Rng, i16) -> Vec<u8>,
    /// Decodes a response, and encodes it again.
    pub reread: fn(&[u8], i16) -> Result<Vec<u8>, Malformed>,
}

pub fn request_frame(correlation_id: i32, version: i16, request: &impl Request) -> Vec<u8> {
    let mut frame = Vec::new();
    write_request(&mut frame, correlation_id, version, "fuzzer", request);
    frame.split_off(4)
}

fn response_frame(correlation_id: i32, version: i16, response: &impl Response) -> Vec<u8> {
    let mut frame = Vec::new();
    write_response(&mut frame, correlation_id, version, response);
    frame.split_off(4)
}

macro_rules! messages_of {
    ($($api:ident: $request:ty,)*) => {
        pub fn messages_of(api: ApiKey) -> Messages {
            match api {$(
                ApiKey::$api => Messages {
                    request: |rng, version| {
                        request_frame(0, version, &<$request>::sample(rng, version))
                    },
                    response: |rng, version| {
                        let response = <$request as Request>::Response::sample(rng, version);
                        response_frame(0, version, &response)
                    },
                    reread: |frame, version| {
                        let (id, response) =
                            read_response::<<$request as Request>::Response<'_>>(frame, version)?;
                        Ok(response_frame(id, version, &response))
                    },
                },
            )*}
        }
    };
}

messages_of! {
    Produce: ProduceRequest,
    Fetch: FetchRequest,
    ListOffsets: ListOffsetsRequest,
    Metadata: MetadataRequest,
    OffsetCommit: OffsetCommitRequest,
    OffsetFetch: OffsetFetchRequest,
    FindCoordinator: FindCoordinatorRequest,
    JoinGroup: JoinGroupRequest,
    Heartbeat: HeartbeatRequest,
    LeaveGroup: LeaveGroupRequest,
    SyncGroup: SyncGroupRequest,
    DescribeGroups: DescribeGroupsRequest,
    ListGroups: ListGroupsRequest,
    SaslHandshake: SaslHandshakeRequest,
    ApiVersions: ApiVersionsRequest,
    CreateTopics: CreateTopicsRequest,
    DeleteTopics: DeleteTopicsRequest,
    DeleteRecords: DeleteRecordsRequest,
    InitProducerId: InitProducerIdRequest,
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest,
    AddPartitionsToTxn: AddPartitionsToTxnRequest,
    AddOffsetsToTxn: AddOffsetsToTxnRequest,
    EndTxn: EndTxnRequest,
    WriteTxnMarkers: WriteTxnMarkersRequest,
    TxnOffsetCommit: TxnOffsetCommitRequest,
    DescribeAcls: DescribeAclsRequest,
    CreateAcls: CreateAclsRequest,
    DeleteAcls: DeleteAclsRequest,
    DescribeConfigs: DescribeConfigsRequest,
    AlterConfigs: AlterConfigsRequest,
    DescribeLogDirs: DescribeLogDirsRequest,
    SaslAuthenticate: SaslAuthenticateRequest,
    CreatePartitions: CreatePartitionsRequest,
    DeleteGroups: DeleteGroupsRequest,
    ElectLeaders: ElectLeadersRequest,
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest,
    AlterPartitionReassignments: AlterPartitionReassignmentsRequest,
    ListPartitionReassignments: ListPartitionReassignmentsRequest,
    OffsetDelete: OffsetDeleteRequest,
    DescribeClientQuotas: DescribeClientQuotasRequest,
    AlterClientQuotas: AlterClientQuotasRequest,
    DescribeUserScramCredentials: DescribeUserScramCredentialsRequest,
    AlterUserScramCredentials: AlterUserScramCredentialsRequest,
    DescribeQuorum: DescribeQuorumRequest,
    DescribeCluster: DescribeClusterRequest,
    DescribeProducers: DescribeProducersRequest,
    DescribeTransactions: DescribeTransactionsRequest,
    ListTransactions: ListTransactionsRequest,
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest,
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest,
    DescribeTopicPartitions: DescribeTopicPartitionsRequest,
    Manage: ManageRequest,
}
