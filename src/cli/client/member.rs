//! Membership of a classic consumer group: joining, heartbeats, commits and leaving.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::Cluster;
use super::assignor::{self, Subscriber};
use super::coordinator::Coordinator;
use super::offsets::Positions;
use crate::cli::{Failure, say};
use crate::client::{REPLY_TIMEOUT, Setback, Topic};
use crate::wire::kafka::{
    CONSUMER_PROTOCOL_TYPE, ConsumerAssignment, ConsumerSubscription, ErrorCode, HeartbeatRequest,
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponseMember, LeaveGroupRequest,
    MemberIdentity, OffsetFetchRequestTopic, SyncGroupRequest, SyncGroupRequestAssignment,
    read_versioned, write_versioned,
};
use crate::wire::lean::Gather;

/// How long the partitions of a killed consumer go unread.
const SESSION_TIMEOUT: Duration = Duration::from_secs(15);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long the group waits for this member to finish printing and join again.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(60);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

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
            coordinator: Coordinator::new(cluster, &group),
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
        let asked = OffsetFetchRequestTopic { name, topic_id, partition_indexes };
        self.committed = self.coordinator.positions(Some(asked))?.pop().unwrap_or_default().1;
        Ok(self.committed.clone())
    }

    /// Saves the positions that have moved. If the group has gone on without this member, it says
    /// so and leaves the member to join again.
    pub fn commit(&mut self, topic: &Topic, positions: Positions) -> Result<(), Failure> {
        let mut moved = positions.clone();
        moved.retain(|index, offset| self.committed.get(index) != Some(offset));
        if moved.is_empty() || self.heartbeats.is_none() {
            return Ok(());
        }
        let is_saved = self.coordinator.commit(&self.member_id, self.generation, topic, &moved)?;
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
