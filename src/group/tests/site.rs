//! A broker in miniature around `Groups`: a clock, some topics, and a log that the test replicates.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::time::Duration;

use crate::group::*;
use crate::wire::batch::Batch;
use crate::wire::kafka::*;
use crate::wire::records::{Rules, check_produced};

pub const GROUP: &str = "readers";
pub const SESSION_SECONDS: u64 = 10;
pub const REBALANCE_SECONDS: u64 = 60;

pub struct TopicTable(pub BTreeMap<&'static str, (Uuid, i32)>);

impl Topics for TopicTable {
    fn find(&self, name: &str) -> Option<(Uuid, i32)> {
        self.0.get(name).copied()
    }

    fn name_of(&self, id: &Uuid) -> Option<&str> {
        self.0.iter().find(|(_, (known, _))| known == id).map(|(name, _)| *name)
    }

    fn starting_at(&self, first: Uuid) -> Box<dyn Iterator<Item = (Uuid, &str)> + '_> {
        let by_id: BTreeMap<_, _> = self.0.iter().map(|(name, (id, _))| (*id, *name)).collect();
        Box::new(by_id.into_iter().filter(move |topic| topic.0 >= first))
    }
}

pub struct Site {
    pub groups: Groups,
    pub topics: TopicTable,
    pub surely_current: bool,
    /// While set, writes wait for `replicate`.
    pub is_stalled: bool,
    pub unreplicated: VecDeque<(i32, WriteId, Vec<u8>)>,
    pub log: Vec<(i32, Vec<u8>)>,
    pub requests_sent: u64,
    pub replies: BTreeMap<ReplyTo, &'static [u8]>,
    now: Duration,
    rng: fastrand::Rng,
}

/// A consumer's view of itself.
#[derive(Clone, Copy, Default)]
pub struct Client {
    pub id: &'static str,
    pub instance: Option<&'static str>,
    pub generation: i32,
}

impl Client {
    pub const OUTSIDER: Self = Self { id: "", instance: None, generation: -1 };

    /// Subscribes to the topic "lines".
    pub fn join_request(self) -> JoinGroupRequest<'static> {
        let metadata = b"\0\0\0\0\0\x01\0\x05lines\xff\xff\xff\xff";
        JoinGroupRequest {
            group_id: GROUP,
            session_timeout_ms: SESSION_SECONDS as i32 * 1000,
            rebalance_timeout_ms: REBALANCE_SECONDS as i32 * 1000,
            member_id: self.id,
            group_instance_id: self.instance,
            protocol_type: CONSUMER_PROTOCOL_TYPE,
            protocols: vec![JoinGroupRequestProtocol { name: "range", metadata }],
            reason: None,
        }
    }

    pub fn commit_request(self, topic: &'static str, offset: i64) -> OffsetCommitRequest<'static> {
        let partitions =
            vec![OffsetCommitRequestPartition { committed_offset: offset, ..Default::default() }];
        OffsetCommitRequest {
            group_id: GROUP,
            generation_id_or_member_epoch: self.generation,
            member_id: self.id,
            group_instance_id: self.instance,
            topics: vec![OffsetCommitRequestTopic {
                name: topic,
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        }
    }
}

impl Site {
    pub fn new() -> Self {
        Self::with(Settings::default(), 1)
    }

    pub fn with(settings: Settings, offsets_partitions: i32) -> Self {
        let mut site = Self {
            groups: Groups::new(settings),
            topics: TopicTable(BTreeMap::from([
                (OFFSETS_TOPIC, ([9; 16], offsets_partitions)),
                ("lines", ([1; 16], 20_000)),
                ("alarms", ([2; 16], 1)),
            ])),
            surely_current: false,
            is_stalled: false,
            unreplicated: VecDeque::new(),
            log: Vec::new(),
            requests_sent: 0,
            replies: BTreeMap::new(),
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(1),
        };
        (0..offsets_partitions).for_each(|partition| site.reload(partition));
        site
    }

    pub fn clock(&self) -> Clock {
        Clock { now: self.now, wall_ms: 1_700_000_000_000 }
    }

    /// Hands a partition to a new coordinator, which knows only what was replicated.
    pub fn reload(&mut self, partition: i32) {
        self.groups.begin_loading(partition);
        self.unreplicated.retain(|write| write.0 != partition);
        for (_, batch) in self.log.iter().filter(|entry| entry.0 == partition) {
            self.groups.load(partition, Batch::first(batch).unwrap());
        }
        self.groups.finish_loading(partition, self.now);
        self.collect();
    }

    pub fn collect(&mut self) {
        let rules = Rules {
            max_batch_bytes: MAX_WRITE_BYTES,
            compacted: true,
            zstd_allowed: false,
            max_records_bytes: 16 << 20,
            compression: None,
            timestamps: crate::wire::records::Timestamps::ANY,
        };
        while let Some(output) = self.groups.poll_output() {
            match output {
                Output::Reply(to, frame) => {
                    assert!(self.replies.insert(to, frame.leak()).is_none(), "answered twice");
                }
                Output::Write { partition, id, mut batch } => {
                    check_produced(&mut batch, rules, &mut Vec::new()).unwrap();
                    self.unreplicated.push_back((partition, id, batch));
                }
            }
        }
        if !self.is_stalled && !self.unreplicated.is_empty() {
            self.replicate();
        }
    }

    /// Completes the oldest write.
    pub fn replicate(&mut self) {
        let (partition, id, batch) = self.unreplicated.pop_front().unwrap();
        self.log.push((partition, batch));
        self.groups.written(self.clock(), partition, id, Ok(()));
        self.collect();
    }

    pub fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(deadline) = self.groups.next_deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.groups.handle_timeout(self.clock());
            self.collect();
        }
        self.now = end;
        self.groups.handle_timeout(self.clock());
        self.collect();
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> ReplyTo {
        self.requests_sent += 1;
        let to = ReplyTo { connection: 1, slot: self.requests_sent, correlation_id: 7, version };
        let mut frame = Vec::new();
        write_request(&mut frame, to.correlation_id, version, "app", request);
        let (header, body) = RequestHeader::decode(&frame[4..]).unwrap();
        assert!(Groups::serves(header.api_key));
        let mut context = Context {
            clock: self.clock(),
            rng: &mut self.rng,
            topics: &self.topics,
            client_address: Ipv4Addr::new(192, 0, 2, 1).into(),
            rights: crate::auth::Rights::ALL,
            surely_current: self.surely_current,
        };
        self.groups.handle(&mut context, &header, body, to).unwrap();
        self.collect();
        to
    }

    pub fn is_waiting(&self, to: ReplyTo) -> bool {
        !self.replies.contains_key(&to)
    }

    #[track_caller]
    pub fn reply<R: Response + Decode<'static>>(&self, to: ReplyTo) -> R {
        let frame = self.replies.get(&to).expect("the request is still waiting");
        read_response(&frame[4..], to.version).unwrap().1
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response<'static> {
        let to = self.send(version, request);
        self.reply(to)
    }

    /// A client that has been promised an id, and has not yet joined with it.
    pub fn newcomer(&mut self) -> Client {
        let response = self.call(9, &Client::default().join_request());
        assert_eq!(response.error_code, ErrorCode::MEMBER_ID_REQUIRED);
        Client { id: response.member_id, ..Client::default() }
    }

    pub fn join(&mut self, client: Client) -> ReplyTo {
        self.send(9, &client.join_request())
    }

    #[track_caller]
    pub fn joined(&self, client: &mut Client, to: ReplyTo) -> JoinGroupResponse<'static> {
        let response: JoinGroupResponse<'_> = self.reply(to);
        assert_eq!(response.error_code, ErrorCode::NONE);
        (client.id, client.generation) = (response.member_id, response.generation_id);
        response
    }

    /// Each of `assigned` is given its own id as its assignment.
    pub fn sync(&mut self, client: Client, assigned: &[Client]) -> ReplyTo {
        let assignments = assigned.iter().map(|member| SyncGroupRequestAssignment {
            member_id: member.id,
            assignment: member.id.as_bytes(),
        });
        let request = SyncGroupRequest {
            group_id: GROUP,
            generation_id: client.generation,
            member_id: client.id,
            group_instance_id: client.instance,
            assignments: assignments.collect(),
            ..Default::default()
        };
        self.send(4, &request)
    }

    #[track_caller]
    pub fn assignment(&self, to: ReplyTo) -> Result<&'static str, ErrorCode> {
        let response: SyncGroupResponse<'_> = self.reply(to);
        response.error_code.into_result().map(|()| str::from_utf8(response.assignment).unwrap())
    }

    /// Takes clients as far as the answer to their JoinGroup. The first is the leader.
    pub fn gather<const N: usize>(&mut self, instances: [Option<&'static str>; N]) -> [Client; N] {
        let joins = instances.map(|instance| {
            let client = match instance {
                None => self.newcomer(),
                _ => Client { instance, ..Client::default() },
            };
            (client, self.join(client))
        });
        self.wait(3);
        joins.map(|(mut client, to)| {
            self.joined(&mut client, to);
            client
        })
    }

    pub fn stable<const N: usize>(&mut self, instances: [Option<&'static str>; N]) -> [Client; N] {
        let clients = self.gather(instances);
        for client in clients {
            let to = self.sync(client, &clients);
            assert_eq!(self.assignment(to), Ok(client.id));
        }
        clients
    }

    pub fn heartbeat(&mut self, client: Client) -> ErrorCode {
        let request = HeartbeatRequest {
            group_id: GROUP,
            generation_id: client.generation,
            member_id: client.id,
            group_instance_id: client.instance,
        };
        self.call(4, &request).error_code
    }

    /// Lets time pass while `clients` keep their sessions alive.
    pub fn wait_beating(&mut self, seconds: u64, clients: &[Client]) {
        for _ in 0..seconds {
            clients.iter().for_each(|&client| _ = self.heartbeat(client));
            self.wait(1);
        }
    }

    pub fn leave(&mut self, client: Client) -> ErrorCode {
        let who = MemberIdentity {
            member_id: client.id,
            group_instance_id: client.instance,
            reason: None,
        };
        let request = LeaveGroupRequest { group_id: GROUP, member_id: "", members: vec![who] };
        let response = self.call(5, &request);
        response.members.first().map_or(response.error_code, |member| member.error_code)
    }

    #[track_caller]
    pub fn commit_outcome(&self, to: ReplyTo) -> ErrorCode {
        self.reply::<OffsetCommitResponse<'_>>(to).topics[0].partitions[0].error_code
    }

    #[track_caller]
    pub fn try_commit(&mut self, request: &OffsetCommitRequest<'_>) -> ErrorCode {
        let to = self.send(8, request);
        self.commit_outcome(to)
    }

    /// Commits to partition 0 of "lines".
    #[track_caller]
    pub fn commit(&mut self, client: Client, offset: i64) -> ErrorCode {
        self.try_commit(&client.commit_request("lines", offset))
    }

    /// The offset in partition 0 of a topic, or -1.
    pub fn committed(&mut self, name: &str) -> i64 {
        let topic =
            OffsetFetchRequestTopic { name, partition_indexes: vec![0], ..Default::default() };
        let request =
            OffsetFetchRequest { group_id: GROUP, topics: Some(vec![topic]), ..Default::default() };
        self.call(7, &request).topics[0].partitions[0].committed_offset
    }

    pub fn describe(&mut self) -> DescribedGroup<'static> {
        let request = DescribeGroupsRequest { groups: vec![GROUP], ..Default::default() };
        self.call(5, &request).groups.remove(0)
    }

    pub fn state(&mut self) -> (&'static str, usize) {
        let group = self.describe();
        (group.group_state, group.members.len())
    }
}
