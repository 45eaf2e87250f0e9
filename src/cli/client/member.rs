//! Membership of a classic consumer group: joining, heartbeats, commits and leaving.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::Cluster;
use super::assignor::{self, Subscriber};
use super::consumer::Positions;
use crate::cli::{Failure, say};
use crate::client::{Address, REPLY_TIMEOUT, Setback, Topic};
use crate::wire::kafka::{
    CONSUMER_PROTOCOL_TYPE, ConsumerAssignment, ConsumerSubscription, ErrorCode,
    FindCoordinatorRequest, HeartbeatRequest, JoinGroupRequest, JoinGroupRequestProtocol,
    JoinGroupResponseMember, LeaveGroupRequest, MemberIdentity, OffsetCommitRequest,
    OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetFetchRequest,
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, Request, SyncGroupRequest,
    SyncGroupRequestAssignment, read_versioned, write_versioned,
};
use crate::wire::lean::Gather;

/// How long the partitions of a killed consumer go unread.
const SESSION_TIMEOUT: Duration = Duration::from_secs(15);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long the group waits for this member to finish printing and join again.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(60);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// The broker that coordinates a group, found again whenever it is lost.
struct Coordinator {
    cluster: Cluster,
    group: String,
    address: Option<Address>,
}

impl Coordinator {
    fn call<R: Request>(
        &mut self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response<'_>, Setback> {
        // Put back only by an answer, so that any error leads to a new search.
        let address = match self.address.take() {
            Some(address) => address,
            None => self.find().inspect_err(|_| self.cluster.try_another_contact())?,
        };
        if let Err(setback) = self.cluster.connection(&address) {
            self.cluster.try_another_contact();
            return Err(setback);
        }
        let response = self.cluster.in_use(&address).call(request, timeout)?;
        self.address = Some(address);
        Ok(response)
    }

    fn find(&mut self) -> Result<Address, Setback> {
        let key = &*self.group;
        let request = FindCoordinatorRequest { key, key_type: 0, coordinator_keys: vec![key] };
        let response = self.cluster.ask_any(&request)?;
        let (code, host, port) = match response.coordinators.first() {
            Some(found) => (found.error_code, found.host, found.port),
            None => (response.error_code, response.host, response.port),
        };
        Setback::unless_ok(format_args!("use group {key:?}"), code)?;
        Ok(Address::advertised(host, port))
    }

    fn check(&mut self, action: &str, code: ErrorCode) -> Result<(), Setback> {
        if matches!(code, ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE) {
            self.address = None;
            self.cluster.try_another_contact();
        }
        Setback::unless_ok(format_args!("{action} group {:?}", self.group), code).map_err(|it| {
            if ends_generation(code) { Setback::Passing(it.into_failure()) } else { it }
        })
    }
}

fn ends_generation(code: ErrorCode) -> bool {
    use ErrorCode as E;
    [E::REBALANCE_IN_PROGRESS, E::ILLEGAL_GENERATION, E::UNKNOWN_MEMBER_ID, E::GROUP_ID_NOT_FOUND]
        .contains(&code)
}

/// The heartbeats of one generation. They have a thread, because printing may block for long.
struct Heartbeats {
    generation_has_ended: Arc<AtomicBool>,
    _stop_when_dropped: mpsc::Sender<()>,
}

impl Heartbeats {
    fn start(known: &Coordinator, member_id: String, generation_id: i32) -> Self {
        let (group, address) = (known.group.clone(), known.address.clone());
        let mut coordinator = Coordinator { cluster: known.cluster.fork(), group, address };
        let (stop, stopped) = mpsc::channel();
        let has_ended = Arc::new(AtomicBool::new(false));
        let heartbeats = Self { generation_has_ended: has_ended.clone(), _stop_when_dropped: stop };
        std::thread::spawn(move || {
            let (group_id, member_id) = (&*coordinator.group.clone(), &*member_id);
            let request =
                HeartbeatRequest { group_id, generation_id, member_id, group_instance_id: None };
            while stopped.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let Ok(response) = coordinator.call(&request, SESSION_TIMEOUT / 3) else {
                    continue;
                };
                let code = response.error_code;
                if coordinator.check("stay in", code).is_err() && !code.is_retriable() {
                    has_ended.store(true, Ordering::Relaxed);
                }
            }
        });
        heartbeats
    }
}

pub struct Member {
    coordinator: Coordinator,
    group: String,
    topic: String,
    member_id: String,
    generation: i32,
    heartbeats: Option<Heartbeats>,
    /// What the coordinator is known to hold.
    committed: Positions,
}

impl Member {
    pub fn new(cluster: Cluster, group: String, topic: String) -> Self {
        Self {
            coordinator: Coordinator { cluster, group: group.clone(), address: None },
            group,
            topic,
            member_id: String::new(),
            generation: -1,
            heartbeats: None,
            committed: Positions::new(),
        }
    }

    pub fn must_rejoin(&self) -> bool {
        self.heartbeats.as_ref().is_none_or(|it| it.generation_has_ended.load(Ordering::Relaxed))
    }

    /// From now on, each request is tried only once.
    pub fn hurry(&mut self) {
        self.coordinator.cluster.patience_limit = Duration::ZERO;
    }

    /// Enters the group's next generation, and gives this member's partitions.
    pub fn join(&mut self) -> Result<Vec<i32>, Failure> {
        self.heartbeats = None;
        let partitions = self.coordinator.cluster.patience().retry(|| {
            let subscribers = self.enter()?;
            self.sync(subscribers)
        })?;
        let member_id = self.member_id.clone();
        self.heartbeats = Some(Heartbeats::start(&self.coordinator, member_id, self.generation));
        Ok(partitions)
    }

    /// Gives all members if this one is to deal the partitions, and otherwise none.
    fn enter(&mut self) -> Result<Vec<Subscriber>, Setback> {
        let subscription = ConsumerSubscription { topics: vec![&self.topic], user_data: &[] };
        let metadata = &write_versioned(0, &subscription);
        let request = JoinGroupRequest {
            group_id: &self.group,
            session_timeout_ms: SESSION_TIMEOUT.as_millis() as i32,
            rebalance_timeout_ms: REBALANCE_TIMEOUT.as_millis() as i32,
            member_id: &self.member_id,
            protocol_type: CONSUMER_PROTOCOL_TYPE,
            protocols: vec![JoinGroupRequestProtocol { name: assignor::NAME, metadata }],
            ..Default::default()
        };
        let response = self.coordinator.call(&request, REBALANCE_TIMEOUT + REPLY_TIMEOUT)?;
        let (code, subscribers) = (response.error_code, response.members.iter().map(subscriber));
        let subscribers = subscribers.collect();
        self.generation = response.generation_id;
        match code {
            ErrorCode::MEMBER_ID_REQUIRED
                if self.member_id.is_empty() && !response.member_id.is_empty() =>
            {
                self.member_id = response.member_id.into();
                return self.enter();
            }
            ErrorCode::NONE => self.member_id = response.member_id.into(),
            ErrorCode::UNKNOWN_MEMBER_ID => self.member_id.clear(),
            _ => {}
        }
        self.coordinator.check("join", code).map(|()| subscribers)
    }

    fn sync(&mut self, mut subscribers: Vec<Subscriber>) -> Result<Vec<i32>, Setback> {
        subscribers.sort_unstable();
        let partition_counts = self.partition_counts(&subscribers)?;
        let dealt = assignor::assign(&subscribers, &partition_counts);
        let dealt: Vec<_> = dealt.iter().map(|assignment| write_versioned(0, assignment)).collect();
        let assignments = subscribers.iter().zip(&dealt).map(|(subscriber, assignment)| {
            SyncGroupRequestAssignment { member_id: &subscriber.member_id, assignment }
        });
        let request = SyncGroupRequest {
            group_id: &self.group,
            generation_id: self.generation,
            member_id: &self.member_id,
            protocol_type: Some(CONSUMER_PROTOCOL_TYPE),
            protocol_name: Some(assignor::NAME),
            assignments: assignments.collect(),
            ..Default::default()
        };
        let response = self.coordinator.call(&request, REBALANCE_TIMEOUT + REPLY_TIMEOUT)?;
        // A member that was given nothing may get no bytes at all.
        let assignment: ConsumerAssignment<'_> =
            read_versioned(response.assignment).unwrap_or_default();
        let topics = assignment.assigned_partitions.into_iter();
        let own = topics.filter(|it| it.topic == self.topic).flat_map(|it| it.partitions).collect();
        let code = response.error_code;
        self.coordinator.check("join", code).map(|()| own)
    }

    /// Other members may read other topics, and the leader deals those too.
    fn partition_counts(
        &mut self,
        subscribers: &[Subscriber],
    ) -> Result<BTreeMap<String, i32>, Setback> {
        let mut counts = BTreeMap::new();
        for name in subscribers.iter().flat_map(|it| &it.topics).gather::<BTreeSet<_>>() {
            match self.coordinator.cluster.look_up(&[name], false)?.remove(0) {
                Ok(topic) => _ = counts.insert(name.clone(), topic.partition_count()),
                Err(code) if *name == self.topic => {
                    return Err(Setback::refused(format_args!("find topic {name:?}"), code, None));
                }
                Err(_) => {}
            }
        }
        Ok(counts)
    }

    /// The group's position in those of `partitions` where it has one.
    pub fn committed(&mut self, topic: &Topic, partitions: &[i32]) -> Result<Positions, Failure> {
        let (name, topic_id, partition_indexes) = (&topic.name, topic.id, partitions.into());
        let topics = Some(vec![OffsetFetchRequestTopic { name, topic_id, partition_indexes }]);
        let group_id = &self.group;
        let group =
            OffsetFetchRequestGroup { group_id, topics: topics.clone(), ..Default::default() };
        let request =
            OffsetFetchRequest { group_id, topics, groups: vec![group], require_stable: true };
        self.committed = self.coordinator.cluster.patience().retry(|| {
            let response = self.coordinator.call(&request, REPLY_TIMEOUT)?;
            let (mut code, topics) = match response.groups.first() {
                Some(group) => (group.error_code, &group.topics),
                None => (response.error_code, &response.topics),
            };
            let mut positions = Positions::new();
            for answer in topics.iter().flat_map(|topic| &topic.partitions) {
                if answer.error_code.is_error() {
                    code = answer.error_code;
                } else if answer.committed_offset >= 0 {
                    positions.insert(answer.partition_index, answer.committed_offset);
                }
            }
            self.coordinator.check("read the position of", code).map(|()| positions)
        })?;
        Ok(self.committed.clone())
    }

    /// Saves the positions that have moved. If the group has gone on without this member, it says
    /// so and leaves the member to join again.
    pub fn commit(&mut self, topic: &Topic, positions: Positions) -> Result<(), Failure> {
        let moved =
            positions.iter().filter(|&(index, offset)| self.committed.get(index) != Some(offset));
        let partitions: Vec<_> = moved
            .map(|(&partition_index, &committed_offset)| OffsetCommitRequestPartition {
                partition_index,
                committed_offset,
                ..Default::default()
            })
            .collect();
        if partitions.is_empty() || self.heartbeats.is_none() {
            return Ok(());
        }
        let request = OffsetCommitRequest {
            group_id: &self.group,
            generation_id_or_member_epoch: self.generation,
            member_id: &self.member_id,
            topics: vec![OffsetCommitRequestTopic {
                name: &topic.name,
                topic_id: topic.id,
                partitions,
            }],
            ..Default::default()
        };
        let is_saved = self.coordinator.cluster.patience().retry(|| {
            let response = self.coordinator.call(&request, REPLY_TIMEOUT)?;
            let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
            match answers.map(|answer| answer.error_code).find(|code| code.is_error()) {
                Some(code) if ends_generation(code) => Ok(false),
                code => self
                    .coordinator
                    .check("save the position of", code.unwrap_or_default())
                    .map(|()| true),
            }
        })?;
        if is_saved {
            self.committed = positions;
        } else {
            self.heartbeats = None;
            say(format_args!(
                "group {:?} went on without this consumer, so it will get the last records again",
                self.group
            ));
        }
        Ok(())
    }

    /// Hands the partitions on at once. If that fails, the session's end does it.
    pub fn leave(mut self) {
        self.heartbeats = None;
        let (group_id, member_id) = (&self.group, &self.member_id);
        if !member_id.is_empty() && self.coordinator.address.is_some() {
            let members = vec![MemberIdentity { member_id, ..Default::default() }];
            let request = LeaveGroupRequest { group_id, member_id, members };
            let _ = self.coordinator.call(&request, LEAVE_TIMEOUT);
        }
    }
}

fn subscriber(member: &JoinGroupResponseMember<'_>) -> Subscriber {
    let subscription: ConsumerSubscription<'_> =
        read_versioned(member.metadata).unwrap_or_default();
    Subscriber {
        rank: member.group_instance_id.unwrap_or(member.member_id).into(),
        member_id: member.member_id.into(),
        topics: subscription.topics.into_iter().map(String::from).collect(),
    }
}
