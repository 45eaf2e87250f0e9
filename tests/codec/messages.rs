//! Every message at every version: read back, compared with the reference, and damaged.

use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::messages as reference;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message};
use pipit::wire::kafka::{self, ApiKey, Encode, Malformed, Reader, Sample, Writer};

use crate::damage::{cap_memory, damaged};
use crate::fields::fields;
use crate::seeds;

/// Fields that only versions older than Kafka 4's have, or only those newer than the reference's.
const UNKNOWN_TO_REFERENCE: [&str; 4] =
    ["commit_timestamp", "is_default", "topic_id", "transaction_version"];

/// The reference's names for fields that pipit names alike in every message.
fn their_names(path: &str) -> [String; 4] {
    let renamed = |ours, theirs| path.replace(ours, theirs);
    [
        path.to_owned(),
        format!("{path}_filter"),
        renamed("creations.pattern", "creations.resource_pattern"),
        renamed("components.name", "components._match"),
    ]
}

fn encode(api: ApiKey, version: i16, message: &dyn Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut Writer::new(&mut bytes, version, api.is_flexible(version)));
    bytes
}

/// Decodes some bytes, and gives what it made of them and how many are left.
type Describe = fn(Reader<'_>) -> Result<(String, usize), Malformed>;

fn check<Ours, Theirs>(api: ApiKey, describe: Describe)
where
    Ours: Sample + Encode + Debug,
    Theirs: Message + Decodable + Encodable + Debug,
{
    cap_memory();
    assert!(*api.versions().start() <= Theirs::VERSIONS.min);
    // Kafka marks InitProducerId 6 as unstable, and does not advertise it.
    assert!(*api.versions().end() >= Theirs::VERSIONS.max || api == ApiKey::InitProducerId);
    for version in api.versions() {
        let decode = |bytes: &[u8]| describe(Reader::new(bytes, version, api.is_flexible(version)));
        for (seed, mut rng) in seeds() {
            let case = format!("{api:?} version {version}, seed {seed}");
            let ours = Ours::sample(&mut rng, version);
            let bytes = encode(api, version, &ours);
            assert_eq!(decode(&bytes), Ok((format!("{ours:?}"), 0)), "{case}");
            if (Theirs::VERSIONS.min..=Theirs::VERSIONS.max).contains(&version) {
                compare::<Theirs>(&ours, &bytes, version, &case);
            }
            if !bytes.is_empty() {
                let cut = &bytes[..rng.usize(..bytes.len())];
                assert_eq!(decode(cut), Err(Malformed::Truncated), "{case}");
            }
            for _ in 0..20 {
                // Either answer will do; a panic or an abort will not.
                let _ = decode(&damaged(&mut rng, &bytes));
            }
        }
    }
}

fn compare<Theirs>(ours: &impl Debug, bytes: &[u8], version: i16, case: &str)
where
    Theirs: Decodable + Encodable + Debug,
{
    let theirs = Theirs::decode(&mut Bytes::copy_from_slice(bytes), version).expect(case);
    let mut again = Vec::new();
    theirs.encode(&mut again, version).expect(case);
    assert_eq!(again, bytes, "{case}");

    let their_fields = fields(&theirs);
    for (path, values) in fields(ours) {
        match their_names(&path).iter().find_map(|name| their_fields.get(name)) {
            Some(their_values) => assert_eq!(&values, their_values, "{path} in {case}"),
            None => assert!(
                UNKNOWN_TO_REFERENCE.iter().any(|name| path.ends_with(name)),
                "the reference has no {path} in {case}"
            ),
        }
    }
}

fn check_headers<Request: HeaderVersion, Response: HeaderVersion>(api: ApiKey) {
    assert_eq!(
        format!("{:?}", reference::ApiKey::try_from(api as i16).unwrap()),
        format!("{api:?}")
    );
    for version in api.versions() {
        assert_eq!(api.is_flexible(version), Request::header_version(version) == 2);
        let has_tags = api.is_flexible(version) && api != ApiKey::ApiVersions;
        assert_eq!(has_tags, Response::header_version(version) == 1);
    }
}

macro_rules! apis {
    ($($test:ident: $api:ident, $request:ident, $response:ident;)*) => {
        $(
            #[test]
            fn $test() {
                check_headers::<reference::$request, reference::$response>(ApiKey::$api);
                apis!(@check $api, $request);
                apis!(@check $api, $response);
            }
        )*

        #[test]
        fn no_api_is_left_out() {
            assert_eq!(ApiKey::ALL, [$(ApiKey::$api,)* ApiKey::Manage]);
        }
    };
    (@check $api:ident, $message:ident) => {
        check::<kafka::$message, reference::$message>(ApiKey::$api, |mut reader| {
            Ok((format!("{:?}", reader.read::<kafka::$message>()?), reader.rest().len()))
        })
    };
}

apis! {
    produce: Produce, ProduceRequest, ProduceResponse;
    fetch: Fetch, FetchRequest, FetchResponse;
    list_offsets: ListOffsets, ListOffsetsRequest, ListOffsetsResponse;
    metadata: Metadata, MetadataRequest, MetadataResponse;
    offset_commit: OffsetCommit, OffsetCommitRequest, OffsetCommitResponse;
    offset_fetch: OffsetFetch, OffsetFetchRequest, OffsetFetchResponse;
    find_coordinator: FindCoordinator, FindCoordinatorRequest, FindCoordinatorResponse;
    join_group: JoinGroup, JoinGroupRequest, JoinGroupResponse;
    heartbeat: Heartbeat, HeartbeatRequest, HeartbeatResponse;
    leave_group: LeaveGroup, LeaveGroupRequest, LeaveGroupResponse;
    sync_group: SyncGroup, SyncGroupRequest, SyncGroupResponse;
    describe_groups: DescribeGroups, DescribeGroupsRequest, DescribeGroupsResponse;
    list_groups: ListGroups, ListGroupsRequest, ListGroupsResponse;
    sasl_handshake: SaslHandshake, SaslHandshakeRequest, SaslHandshakeResponse;
    api_versions: ApiVersions, ApiVersionsRequest, ApiVersionsResponse;
    create_topics: CreateTopics, CreateTopicsRequest, CreateTopicsResponse;
    delete_topics: DeleteTopics, DeleteTopicsRequest, DeleteTopicsResponse;
    delete_records: DeleteRecords, DeleteRecordsRequest, DeleteRecordsResponse;
    init_producer_id: InitProducerId, InitProducerIdRequest, InitProducerIdResponse;
    offset_for_leader_epoch: OffsetForLeaderEpoch,
        OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse;
    add_partitions_to_txn: AddPartitionsToTxn, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse;
    add_offsets_to_txn: AddOffsetsToTxn, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse;
    end_txn: EndTxn, EndTxnRequest, EndTxnResponse;
    write_txn_markers: WriteTxnMarkers, WriteTxnMarkersRequest, WriteTxnMarkersResponse;
    txn_offset_commit: TxnOffsetCommit, TxnOffsetCommitRequest, TxnOffsetCommitResponse;
    describe_acls: DescribeAcls, DescribeAclsRequest, DescribeAclsResponse;
    create_acls: CreateAcls, CreateAclsRequest, CreateAclsResponse;
    delete_acls: DeleteAcls, DeleteAclsRequest, DeleteAclsResponse;
    describe_configs: DescribeConfigs, DescribeConfigsRequest, DescribeConfigsResponse;
    alter_configs: AlterConfigs, AlterConfigsRequest, AlterConfigsResponse;
    describe_log_dirs: DescribeLogDirs, DescribeLogDirsRequest, DescribeLogDirsResponse;
    sasl_authenticate: SaslAuthenticate, SaslAuthenticateRequest, SaslAuthenticateResponse;
    create_partitions: CreatePartitions, CreatePartitionsRequest, CreatePartitionsResponse;
    delete_groups: DeleteGroups, DeleteGroupsRequest, DeleteGroupsResponse;
    elect_leaders: ElectLeaders, ElectLeadersRequest, ElectLeadersResponse;
    incremental_alter_configs: IncrementalAlterConfigs,
        IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse;
    alter_partition_reassignments: AlterPartitionReassignments,
        AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse;
    list_partition_reassignments: ListPartitionReassignments,
        ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse;
    offset_delete: OffsetDelete, OffsetDeleteRequest, OffsetDeleteResponse;
    describe_client_quotas: DescribeClientQuotas,
        DescribeClientQuotasRequest, DescribeClientQuotasResponse;
    alter_client_quotas: AlterClientQuotas, AlterClientQuotasRequest, AlterClientQuotasResponse;
    describe_user_scram_credentials: DescribeUserScramCredentials,
        DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse;
    alter_user_scram_credentials: AlterUserScramCredentials,
        AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse;
    describe_quorum: DescribeQuorum, DescribeQuorumRequest, DescribeQuorumResponse;
    describe_cluster: DescribeCluster, DescribeClusterRequest, DescribeClusterResponse;
    describe_producers: DescribeProducers, DescribeProducersRequest, DescribeProducersResponse;
    describe_transactions: DescribeTransactions,
        DescribeTransactionsRequest, DescribeTransactionsResponse;
    list_transactions: ListTransactions, ListTransactionsRequest, ListTransactionsResponse;
    consumer_group_heartbeat: ConsumerGroupHeartbeat,
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse;
    consumer_group_describe: ConsumerGroupDescribe,
        ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse;
    describe_topic_partitions: DescribeTopicPartitions,
        DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse;
}
