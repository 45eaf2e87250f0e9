//! What well-behaved clients say. It makes seeds, and gives the nodes something to hold.

use pipit::wire::compression::Compression;
use pipit::wire::kafka::*;
use pipit::wire::records::Producer;

use super::apis::request_frame;
use super::batches::readings;
use super::session::{REQUEST, Session, WAIT};

pub const TOPIC: &str = "readings";
pub const COMPACTED_TOPIC: &str = "latest";
pub const GROUP: &str = "historians";
pub const NEW_GROUP: &str = "dashboards";
pub const TRANSACTIONAL_ID: &str = "copier";

/// One node alone, or one of several that are connected.
pub trait Stage {
    fn session(&mut self) -> &mut Session;
    /// Lets a moment pass.
    fn pause(&mut self);
}

impl Stage for Session {
    fn session(&mut self) -> &mut Session {
        self
    }

    fn pause(&mut self) {
        self.step(WAIT, &[10]);
    }
}

pub struct Client<'s> {
    pub stage: &'s mut dyn Stage,
    /// From 0 for each API's oldest version, to `NEWEST`.
    pub age: i16,
}

pub type Scene = fn(&mut Client<'_>);

pub const NEWEST: i16 = 3;

impl Client<'_> {
    pub fn version(&self, api: ApiKey) -> i16 {
        let (oldest, newest) = api.versions().into_inner();
        oldest + (newest - oldest) * self.age / NEWEST
    }

    pub fn ask<R: Request>(&mut self, request: &R) -> R::Response<'static> {
        let version = self.version(R::API);
        read_response(self.send(&request_frame(1, version, request)), version).unwrap().1
    }

    /// The reply is leaked, so that a response can borrow from it. Only seeds are made this way.
    pub fn send(&mut self, frame: &[u8]) -> &'static [u8] {
        self.stage.session().reply = None;
        self.stage.session().step(REQUEST, frame);
        for _ in 0..200 {
            if let Some(reply) = self.stage.session().reply.take() {
                return reply.leak();
            }
            self.stage.pause();
        }
        panic!("no reply came to {}", frame.escape_ascii());
    }

    pub fn topic_id(&mut self, name: &str) -> Uuid {
        let image = self.stage.session().node.broker.cluster().image();
        image.and_then(|image| image.topic_named(name)).map_or([0; 16], |(id, _)| id.0)
    }

    pub fn create_topic(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let configs = settings.iter().map(|&(name, it)| ConfigEntry { name, value: Some(it) });
        let topic = CreatableTopic {
            name,
            num_partitions: partitions,
            replication_factor: -1,
            configs: configs.collect(),
            ..Default::default()
        };
        self.ask(&CreateTopicsRequest { topics: vec![topic], ..Default::default() });
    }

    /// Both topics with a few records, the coordinators' own, and a user.
    pub fn furnish(&mut self) {
        self.create_topic(TOPIC, 3, &[]);
        self.create_topic(
            COMPACTED_TOPIC,
            1,
            &[("cleanup.policy", "compact"), ("segment.ms", "1000")],
        );
        for key_type in [0, 1] {
            let coordinator_keys = vec![GROUP];
            self.ask(&FindCoordinatorRequest { key: GROUP, key_type, coordinator_keys });
        }
        self.write();
        self.admit_user();
    }

    pub fn produce(
        &mut self,
        name: &str,
        index: i32,
        records: &[u8],
        transactional_id: Option<&str>,
    ) {
        let partition_data = vec![PartitionProduceData { index, records }];
        let topic_data =
            vec![TopicProduceData { name, topic_id: self.topic_id(name), partition_data }];
        self.ask(&ProduceRequest { transactional_id, acks: -1, timeout_ms: 5000, topic_data });
    }

    pub fn write(&mut self) {
        let id = self.ask(&InitProducerIdRequest::default()).producer_id;
        for (index, codec) in (0..).zip([Compression::None, Compression::Snappy, Compression::Lz4])
        {
            let batch = readings(2, Producer { id, epoch: 0, base_sequence: 0 }).finish(codec);
            self.produce(TOPIC, index, &batch, None);
        }
        let batch = readings(4, Producer::NONE).finish(Compression::None);
        self.produce(COMPACTED_TOPIC, 0, &batch, None);
    }

    pub fn read(&mut self) {
        self.ask(&MetadataRequest::default());
        let wanted = |partition| FetchPartition {
            partition,
            partition_max_bytes: 1000,
            ..Default::default()
        };
        let mut topic = |topic, count| {
            let partitions = (0..count).map(wanted).collect();
            FetchTopic { topic, topic_id: self.topic_id(topic), partitions }
        };
        let topics = vec![topic(TOPIC, 3), topic(COMPACTED_TOPIC, 1)];
        let fetch = FetchRequest {
            max_wait_ms: 100,
            min_bytes: 1,
            isolation_level: READ_COMMITTED,
            session_epoch: 0,
            topics,
            ..Default::default()
        };
        let session_id = self.ask(&fetch).session_id;
        self.ask(&FetchRequest { session_id, session_epoch: 1, min_bytes: 9999, ..fetch });
        let times = (0..).zip([1001, list_offsets::MAX_TIMESTAMP, list_offsets::LATEST]);
        let partitions = times.map(|(partition_index, timestamp)| ListOffsetsPartition {
            partition_index,
            timestamp,
            ..Default::default()
        });
        let topics = vec![ListOffsetsTopic { name: TOPIC, partitions: partitions.collect() }];
        self.ask(&ListOffsetsRequest { replica_id: -1, topics, ..Default::default() });
        let topics =
            vec![OffsetForLeaderTopic { topic: TOPIC, partitions: vec![Default::default()] }];
        self.ask(&OffsetForLeaderEpochRequest { topics, ..Default::default() });
    }

    fn commit(&mut self, group_id: &str, member_id: &str, generation_id_or_member_epoch: i32) {
        let partitions = vec![OffsetCommitRequestPartition {
            committed_offset: 1,
            committed_metadata: Some("note"),
            ..Default::default()
        }];
        let topic_id = self.topic_id(TOPIC);
        self.ask(&OffsetCommitRequest {
            group_id,
            generation_id_or_member_epoch,
            member_id,
            topics: vec![OffsetCommitRequestTopic { name: TOPIC, topic_id, partitions }],
            ..Default::default()
        });
    }

    /// Gives the member's id.
    pub fn join_group(&mut self) -> &'static str {
        let subscription = ConsumerSubscription { topics: vec![TOPIC], user_data: b"" };
        let metadata = &write_versioned(0, &subscription);
        let mut join = JoinGroupRequest {
            group_id: GROUP,
            session_timeout_ms: 30_000,
            rebalance_timeout_ms: 30_000,
            protocol_type: CONSUMER_PROTOCOL_TYPE,
            protocols: vec![JoinGroupRequestProtocol { name: "range", metadata }],
            ..Default::default()
        };
        let mut joined = self.ask(&join);
        if joined.error_code == ErrorCode::MEMBER_ID_REQUIRED {
            join.member_id = joined.member_id;
            joined = self.ask(&join);
        }
        let (group_id, JoinGroupResponse { generation_id, member_id, .. }) = (GROUP, joined);
        let assigned_partitions = vec![AssignedTopic { topic: TOPIC, partitions: vec![0, 1] }];
        let assignment =
            &write_versioned(0, &ConsumerAssignment { assigned_partitions, user_data: b"" });
        let assignments = vec![SyncGroupRequestAssignment { member_id, assignment }];
        self.ask(&SyncGroupRequest {
            group_id,
            generation_id,
            member_id,
            assignments,
            ..Default::default()
        });
        self.ask(&HeartbeatRequest { group_id, generation_id, member_id, group_instance_id: None });
        self.commit(group_id, member_id, generation_id);
        member_id
    }

    pub fn use_group(&mut self) {
        let (group_id, member_id) = (GROUP, self.join_group());
        self.describe();
        let members = vec![MemberIdentity { member_id, ..Default::default() }];
        self.ask(&LeaveGroupRequest { group_id, member_id, members });
        let topics =
            vec![OffsetDeleteRequestTopic { name: TOPIC, partitions: vec![Default::default()] }];
        self.ask(&OffsetDeleteRequest { group_id, topics });
        self.ask(&DeleteGroupsRequest { groups_names: vec![group_id] });
    }

    /// In the protocol of KIP-848.
    pub fn use_new_group(&mut self) {
        for (member_id, pattern) in [("first", None), ("second", Some("lat.*"))] {
            let join = ConsumerGroupHeartbeatRequest {
                group_id: NEW_GROUP,
                member_id,
                rebalance_timeout_ms: 30_000,
                subscribed_topic_names: Some(vec![TOPIC]),
                subscribed_topic_regex: pattern,
                topic_partitions: Some(Vec::new()),
                ..Default::default()
            };
            let ConsumerGroupHeartbeatResponse { member_epoch, assignment, .. } = self.ask(&join);
            let topic_partitions = assignment.map(|assignment| assignment.topic_partitions);
            self.ask(&ConsumerGroupHeartbeatRequest { member_epoch, topic_partitions, ..join });
            self.commit(NEW_GROUP, member_id, member_epoch);
        }
    }

    /// One is aborted, one committed and one left open.
    pub fn use_transactions(&mut self) {
        let transactional_id = TRANSACTIONAL_ID;
        for ending in [Some(false), Some(true), None] {
            let InitProducerIdResponse { producer_id, producer_epoch, .. } =
                self.ask(&InitProducerIdRequest {
                    transactional_id: Some(transactional_id),
                    transaction_timeout_ms: 60_000,
                    ..Default::default()
                });
            let topics = vec![AddPartitionsToTxnTopic { name: TOPIC, partitions: vec![0] }];
            self.ask(&AddPartitionsToTxnRequest {
                transactions: vec![AddPartitionsToTxnTransaction {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    verify_only: false,
                    topics: topics.clone(),
                }],
                v3_and_below_transactional_id: transactional_id,
                v3_and_below_producer_id: producer_id,
                v3_and_below_producer_epoch: producer_epoch,
                v3_and_below_topics: topics,
            });
            let mut batch =
                readings(1, Producer { id: producer_id, epoch: producer_epoch, base_sequence: 0 });
            batch.set_transactional(true);
            self.produce(TOPIC, 0, &batch.finish(Compression::None), Some(transactional_id));
            let group_id = "copiers";
            self.ask(&AddOffsetsToTxnRequest {
                transactional_id,
                producer_id,
                producer_epoch,
                group_id,
            });
            self.ask(&TxnOffsetCommitRequest {
                transactional_id,
                group_id,
                producer_id,
                producer_epoch,
                topics: vec![TxnOffsetCommitRequestTopic {
                    name: TOPIC,
                    partitions: vec![Default::default()],
                }],
                ..Default::default()
            });
            if let Some(committed) = ending {
                self.ask(&EndTxnRequest {
                    transactional_id,
                    producer_id,
                    producer_epoch,
                    committed,
                });
            }
        }
    }

    /// All that a node knows of groups, transactions and producers.
    pub fn describe(&mut self) {
        self.ask(&ListGroupsRequest::default());
        self.ask(&DescribeGroupsRequest { groups: vec![GROUP, NEW_GROUP], ..Default::default() });
        self.ask(&ConsumerGroupDescribeRequest {
            group_ids: vec![NEW_GROUP],
            ..Default::default()
        });
        let groups = vec![OffsetFetchRequestGroup { group_id: GROUP, ..Default::default() }];
        self.ask(&OffsetFetchRequest { group_id: GROUP, groups, ..Default::default() });
        self.ask(&ListTransactionsRequest {
            transactional_id_pattern: Some("c.*"),
            ..Default::default()
        });
        self.ask(&DescribeTransactionsRequest { transactional_ids: vec![TRANSACTIONAL_ID] });
        let topics = vec![PartitionsOfTopic { name: TOPIC, partition_indexes: vec![0] }];
        self.ask(&DescribeProducersRequest { topics });
    }
}
