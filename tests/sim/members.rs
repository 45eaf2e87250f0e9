//! Members of a group in either protocol. They commit for what they were dealt, and now and then
//! fall asleep for longer than their session, and wake up as if nothing had happened.

use std::collections::BTreeMap;
use std::time::Duration;

use pipit::wire::kafka::*;

use crate::clients::Client;
use crate::history::History;
use crate::route::{Destination, News, Route, decode};
use crate::world::{World, ms, seconds};

pub const SESSION: Duration = seconds(6);
const TOPIC: &str = "default";
const PARTITIONS: [i32; 2] = [0, 1];

/// What one group's members were told.
#[derive(Default)]
pub struct Dealings {
    /// Who got each partition in the highest epoch, and that epoch.
    latest: BTreeMap<i32, (i32, u32)>,
    /// What each member takes to be its own.
    held: BTreeMap<u32, Vec<i32>>,
    pub commits: u64,
    pub fenced_commits: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Join,
    Sync,
    Beat,
    Commit { is_overtaken: bool },
}

pub struct Member {
    number: u32,
    group: &'static str,
    is_classic: bool,
    route: Route,
    id: String,
    epoch: i32,
    held: Vec<PartitionsOfTopicId>,
    /// The classic protocol's next step, and the members that its leader must deal to.
    next: Asked,
    others: Vec<String>,
    asked: Asked,
    not_before: Duration,
}

impl Member {
    pub fn new(number: u32, is_classic: bool) -> Self {
        let group = if is_classic { "classic" } else { "consumers" };
        Self {
            number,
            group,
            is_classic,
            route: Route::new(Destination::Coordinator(group.into())),
            id: if is_classic { String::new() } else { format!("member-{number}") },
            epoch: 0,
            held: Vec::new(),
            next: if is_classic { Asked::Join } else { Asked::Beat },
            others: Vec::new(),
            asked: Asked::Beat,
            not_before: Duration::ZERO,
        }
    }

    fn hold(&mut self, held: Vec<PartitionsOfTopicId>, dealings: &mut Dealings) {
        let partitions: Vec<i32> = held.iter().flat_map(|it| it.partitions.clone()).collect();
        for &partition in &partitions {
            let latest = dealings.latest.entry(partition).or_insert((self.epoch, self.number));
            *latest = (self.epoch, self.number).max(*latest);
        }
        dealings.held.insert(self.number, partitions);
        self.held = held;
    }

    fn ask(&mut self, world: &mut World, dealings: &Dealings) {
        let (group_id, member_id, generation_id) = (self.group, &*self.id, self.epoch);
        let own = dealings.held.get(&self.number).and_then(|it| world.rng.choice(it));
        self.asked = self.next;
        if let Some(&partition_index) = own.filter(|_| world.rng.bool()) {
            let (epoch, owner) = dealings.latest[&partition_index];
            self.asked = Asked::Commit { is_overtaken: owner != self.number && epoch > self.epoch };
            let committed_offset = world.now.as_micros() as i64;
            let partitions = vec![OffsetCommitRequestPartition {
                partition_index,
                committed_offset,
                ..Default::default()
            }];
            return self.route.send(
                world,
                9,
                &OffsetCommitRequest {
                    group_id,
                    member_id,
                    generation_id_or_member_epoch: generation_id,
                    topics: vec![OffsetCommitRequestTopic {
                        name: TOPIC,
                        partitions,
                        ..Default::default()
                    }],
                    ..Default::default()
                },
            );
        }
        match self.next {
            Asked::Join => self.route.send(
                world,
                5,
                &JoinGroupRequest {
                    group_id,
                    member_id,
                    session_timeout_ms: SESSION.as_millis() as i32,
                    rebalance_timeout_ms: 2000,
                    protocol_type: "simulated",
                    protocols: vec![JoinGroupRequestProtocol::default()],
                    ..Default::default()
                },
            ),
            Asked::Sync => {
                let count = self.others.len() as i32;
                let share = |place| {
                    Vec::from_iter(
                        PARTITIONS.iter().filter(|&it| it % count == place).map(|&it| it as u8),
                    )
                };
                let shares: Vec<_> = (0..count).map(share).collect();
                let given = self.others.iter().zip(&shares);
                let assignments = given
                    .map(|(member_id, assignment)| SyncGroupRequestAssignment {
                        member_id,
                        assignment,
                    })
                    .collect();
                self.route.send(
                    world,
                    3,
                    &SyncGroupRequest {
                        group_id,
                        member_id,
                        generation_id,
                        assignments,
                        ..Default::default()
                    },
                )
            }
            _ if self.is_classic => self.route.send(
                world,
                3,
                &HeartbeatRequest { group_id, member_id, generation_id, ..Default::default() },
            ),
            _ => self.route.send(
                world,
                1,
                &ConsumerGroupHeartbeatRequest {
                    group_id,
                    member_id,
                    member_epoch: self.epoch,
                    rebalance_timeout_ms: 5000,
                    subscribed_topic_regex: Some("def.*"),
                    topic_partitions: Some(self.held.clone()),
                    ..Default::default()
                },
            ),
        }
    }

    fn take_reply(&mut self, reply: &[u8], dealings: &mut Dealings) -> Result<(), ErrorCode> {
        match self.asked {
            Asked::Commit { is_overtaken } => {
                let code =
                    decode::<OffsetCommitResponse<'_>>(reply, 9).topics[0].partitions[0].error_code;
                dealings.fenced_commits += u64::from(is_overtaken && !code.is_retriable());
                code.into_result()?;
                assert!(
                    !is_overtaken,
                    "member {} of {} committed for another's partition",
                    self.number, self.group
                );
                dealings.commits += 1;
            }
            Asked::Join => {
                let answer: JoinGroupResponse<'_> = decode(reply, 5);
                if answer.error_code == ErrorCode::MEMBER_ID_REQUIRED {
                    self.id = answer.member_id.into();
                    return Ok(());
                }
                answer.error_code.into_result()?;
                self.others = answer.members.iter().map(|it| it.member_id.into()).collect();
                (self.epoch, self.next) = (answer.generation_id, Asked::Sync);
            }
            Asked::Sync => {
                let answer: SyncGroupResponse<'_> = decode(reply, 3);
                answer.error_code.into_result()?;
                let partitions = answer.assignment.iter().map(|&it| it.into()).collect();
                self.hold(vec![PartitionsOfTopicId { partitions, ..Default::default() }], dealings);
                self.next = Asked::Beat;
            }
            Asked::Beat if self.is_classic => {
                decode::<HeartbeatResponse>(reply, 3).error_code.into_result()?
            }
            Asked::Beat => {
                let answer: ConsumerGroupHeartbeatResponse<'_> = decode(reply, 1);
                answer.error_code.into_result()?;
                self.epoch = answer.member_epoch;
                self.hold(answer.assignment.unwrap().topic_partitions, dealings);
            }
        }
        Ok(())
    }

    fn take_error(&mut self, code: ErrorCode, world: &mut World, dealings: &mut Dealings) {
        match code {
            _ if code.is_retriable() => return self.route.start_over(world),
            ErrorCode::STALE_MEMBER_EPOCH => return,
            ErrorCode::UNKNOWN_MEMBER_ID if self.is_classic => self.id.clear(),
            ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::GROUP_ID_NOT_FOUND
            | ErrorCode::FENCED_MEMBER_EPOCH
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::REBALANCE_IN_PROGRESS => {}
            _ => panic!("member {} of {} got {code}", self.number, self.group),
        }
        self.hold(Vec::new(), dealings);
        (self.epoch, self.next) = (0, if self.is_classic { Asked::Join } else { Asked::Beat });
    }
}

impl Client for Member {
    fn step(&mut self, world: &mut World, history: &mut History, may_start: bool) {
        let dealings = history.groups.entry(self.group).or_default();
        dealings.held.entry(self.number).or_default();
        if world.now < self.not_before {
            return;
        }
        if let News::Reply(reply) = self.route.poll(world) {
            if let Err(code) = self.take_reply(&reply, dealings) {
                self.take_error(code, world, dealings);
            }
            let sleeps = may_start && world.rng.u8(..40) == 0;
            self.not_before = world.now + world.jitter(if sleeps { 2 * SESSION } else { ms(500) });
        } else if self.route.idle_node().is_some() {
            self.ask(world, dealings);
        }
    }

    fn unfinished(&self, history: &History) -> Option<String> {
        let held = &history.groups.get(self.group)?.held;
        let mut all: Vec<i32> = held.values().flatten().copied().collect();
        all.sort_unstable();
        (all != PARTITIONS).then(|| format!("group {} holds {held:?}", self.group))
    }
}
