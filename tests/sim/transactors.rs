//! Transactional producers that commit, abort, crash and repeat old requests, and their readers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use pipit::wire::batch::batches;
use pipit::wire::compression::Compression;
use pipit::wire::kafka::*;
use pipit::wire::records::{BatchBuilder, Producer, records};

use crate::clients::Client;
use crate::history::{History, Place, Value};
use crate::ledger::{FIRST, Outcome, PLACES};
use crate::route::{COMMIT, Destination, FETCH, News, Route, decode};
use crate::world::{World, frame_of, seconds};

const TIMEOUT: Duration = seconds(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Init,
    Add(usize),
    Write(usize),
    Offset,
    End { commits: bool },
    ReadOffset,
}

pub struct Transactor {
    id: u32,
    name: String,
    /// Whether each transaction has an epoch of its own (KIP-890).
    is_modern: bool,
    /// One in this many transactions is aborted.
    pub abort_odds: u8,
    /// Whether it crashes, loses answers and repeats old requests.
    pub misbehaves: bool,
    /// To each place, then to the two coordinators.
    routes: Vec<Route>,
    identity: (i64, i16),
    sequences: BTreeMap<usize, i32>,
    number: u32,
    plan: VecDeque<Step>,
    not_before: Duration,
    /// Requests to repeat, each with its node.
    old: Vec<(usize, Vec<u8>)>,
    is_done: bool,
}

impl Transactor {
    pub fn new(id: u32, is_modern: bool) -> Self {
        let name = format!("writer-{id}");
        let leaders =
            PLACES.into_iter().map(|(topic, partition)| Destination::Leader(topic, partition));
        let coordinators =
            [Destination::Transactions(name.clone()), Destination::Coordinator(name.clone())];
        Self {
            id,
            name,
            is_modern,
            abort_odds: 4,
            misbehaves: true,
            routes: leaders.chain(coordinators).map(Route::new).collect(),
            identity: (-1, -1),
            sequences: BTreeMap::new(),
            number: 0,
            plan: [Step::Init].into(),
            not_before: Duration::ZERO,
            old: Vec::new(),
            is_done: false,
        }
    }

    fn value(&self) -> Value {
        Value { producer: self.id, number: self.number }
    }

    fn route(&mut self, step: Step) -> &mut Route {
        &mut self.routes[match step {
            Step::Write(place) => place,
            Step::Init | Step::Add(_) | Step::End { .. } => PLACES.len(),
            Step::Offset | Step::ReadOffset => PLACES.len() + 1,
        }]
    }

    /// Of Produce and of EndTxn.
    fn versions(&self) -> (i16, i16) {
        if self.is_modern { (12, 5) } else { (11, 3) }
    }

    fn begin(&mut self, rng: &mut fastrand::Rng, history: &mut History) {
        self.number += 1;
        for place in (0..PLACES.len()).filter(|&place| place == 0 || rng.bool()) {
            self.plan.extend((!self.is_modern).then_some(Step::Add(place)));
            self.plan.push_back(Step::Write(place));
        }
        // Where transactions share an epoch, a late offset can join the next one, as in Kafka.
        let has_offset = self.is_modern && rng.bool();
        history.ledger.transactions.entry(self.value()).or_default().has_offset = has_offset;
        self.plan.extend(has_offset.then_some(Step::Offset));
        self.plan.push_back(Step::End { commits: rng.u8(..self.abort_odds) != 0 });
    }

    fn request(&self, step: Step) -> Vec<u8> {
        let (transactional_id, (producer_id, producer_epoch)) = (&*self.name, self.identity);
        match step {
            Step::Init => frame_of(
                5,
                &InitProducerIdRequest {
                    transactional_id: Some(transactional_id),
                    transaction_timeout_ms: TIMEOUT.as_millis() as i32,
                    ..Default::default()
                },
            ),
            Step::Add(place) => {
                let (name, partitions) = (PLACES[place].0, vec![PLACES[place].1]);
                frame_of(
                    3,
                    &AddPartitionsToTxnRequest {
                        v3_and_below_transactional_id: transactional_id,
                        v3_and_below_producer_id: producer_id,
                        v3_and_below_producer_epoch: producer_epoch,
                        v3_and_below_topics: vec![AddPartitionsToTxnTopic { name, partitions }],
                        ..Default::default()
                    },
                )
            }
            Step::Write(place) => {
                let (mut batch, value) = (BatchBuilder::new(), self.value());
                let base_sequence = self.sequences.get(&place).copied().unwrap_or(0);
                batch.set_producer(Producer {
                    id: producer_id,
                    epoch: producer_epoch,
                    base_sequence,
                });
                batch.set_transactional(true);
                batch.push(0, Some(&[value.key()]), Some(&value.encode(100)));
                let records = &batch.finish([Compression::None, Compression::Snappy][place % 2]);
                let (name, index) = PLACES[place];
                let partition_data = vec![PartitionProduceData { index, records }];
                frame_of(
                    self.versions().0,
                    &ProduceRequest {
                        transactional_id: Some(transactional_id),
                        acks: -1,
                        timeout_ms: 3000,
                        topic_data: vec![TopicProduceData {
                            name,
                            partition_data,
                            ..Default::default()
                        }],
                    },
                )
            }
            Step::Offset => {
                let committed_offset = self.number.into();
                let partitions = vec![TxnOffsetCommitRequestPartition {
                    committed_offset,
                    ..Default::default()
                }];
                frame_of(
                    5,
                    &TxnOffsetCommitRequest {
                        transactional_id,
                        group_id: transactional_id,
                        producer_id,
                        producer_epoch,
                        topics: vec![TxnOffsetCommitRequestTopic { name: FIRST.0, partitions }],
                        ..Default::default()
                    },
                )
            }
            Step::End { commits: committed } => frame_of(
                self.versions().1,
                &EndTxnRequest { transactional_id, producer_id, producer_epoch, committed },
            ),
            Step::ReadOffset => {
                let topic = OffsetFetchRequestTopic {
                    name: FIRST.0,
                    partition_indexes: vec![0],
                    ..Default::default()
                };
                let group = OffsetFetchRequestGroup {
                    group_id: transactional_id,
                    topics: Some(vec![topic]),
                    ..Default::default()
                };
                frame_of(
                    COMMIT,
                    &OffsetFetchRequest {
                        groups: vec![group],
                        require_stable: true,
                        ..Default::default()
                    },
                )
            }
        }
    }

    fn take_reply(
        &mut self,
        step: Step,
        reply: &[u8],
        history: &mut History,
    ) -> Result<(), ErrorCode> {
        let transaction = history.ledger.transactions.get_mut(&self.value());
        match step {
            Step::Init => {
                let answer: InitProducerIdResponse = decode(reply, 5);
                answer.error_code.into_result()?;
                (self.identity, self.sequences) =
                    ((answer.producer_id, answer.producer_epoch), BTreeMap::new());
            }
            Step::Add(_) => {
                let topics = decode::<AddPartitionsToTxnResponse<'_>>(reply, 3)
                    .results_by_topic_v3_and_below;
                topics[0].results_by_partition[0].partition_error_code.into_result()?;
            }
            Step::Write(place) => {
                let response: ProduceResponse<'_> = decode(reply, self.versions().0);
                let answer = &response.responses[0].partition_responses[0];
                answer.error_code.into_result()?;
                *self.sequences.entry(place).or_default() += 1;
                transaction.unwrap().offsets.insert(PLACES[place], answer.base_offset);
            }
            Step::Offset => decode::<TxnOffsetCommitResponse<'_>>(reply, 5).topics[0].partitions[0]
                .error_code
                .into_result()?,
            Step::End { commits } => {
                let answer: EndTxnResponse = decode(reply, self.versions().1);
                if !answer.error_code.is_retriable() {
                    transaction.unwrap().outcome = match answer.error_code {
                        ErrorCode::NONE if commits => Outcome::Committed,
                        // An earlier try may have committed, and a late request begun another.
                        _ if commits && !self.is_modern => Outcome::Unknown,
                        _ => Outcome::Aborted,
                    };
                }
                answer.error_code.into_result()?;
                if self.is_modern {
                    (self.identity, self.sequences) =
                        ((answer.producer_id, answer.producer_epoch), BTreeMap::new());
                }
            }
            Step::ReadOffset => {
                let group = decode::<OffsetFetchResponse<'_>>(reply, COMMIT).groups.remove(0);
                group.error_code.into_result()?;
                group.topics[0].partitions[0].error_code.into_result()?;
                history
                    .ledger
                    .final_offsets
                    .insert(self.id, group.topics[0].partitions[0].committed_offset);
                self.is_done = true;
            }
        }
        Ok(())
    }

    fn restart(&mut self, world: &mut World) {
        self.routes
            .iter_mut()
            .filter(|route| route.in_flight > 0)
            .for_each(|route| route.start_over(world));
        self.plan = [Step::Init].into();
    }

    fn misbehave(&mut self, world: &mut World) {
        if !self.old.is_empty() && world.rng.u8(..8) == 0 {
            let (node, frame) = self.old[world.rng.usize(..self.old.len())].clone();
            if let Some(socket) = world.open_socket(node) {
                world.send_frame(socket, frame);
                world.close_socket(socket);
            }
        }
        if world.rng.u8(..150) == 0 {
            // Sometimes the timeout ends what it leaves open, and sometimes its successor.
            self.not_before = world.now + world.jitter(TIMEOUT * 3 / 2) * world.rng.u32(..2);
            if world.rng.bool() {
                self.restart(world);
            }
        }
    }
}

impl Client for Transactor {
    fn step(&mut self, world: &mut World, history: &mut History, may_start: bool) {
        let misbehaves = self.misbehaves && may_start;
        if misbehaves {
            self.misbehave(world);
        }
        if self.plan.is_empty() && may_start && world.rng.u32(..world.write_odds) == 0 {
            self.is_done = false;
            history.ledger.final_offsets.remove(&self.id);
            self.begin(&mut world.rng, history);
        } else if self.plan.is_empty() && !may_start && !self.is_done {
            // A new producer's start waits for whatever its predecessor left.
            self.plan = [Step::Init, Step::ReadOffset].into();
        }
        let Some(&step) = self.plan.front().filter(|_| world.now >= self.not_before) else {
            return;
        };
        if let News::Reply(reply) = self.route(step).poll(world) {
            history.ledger.answers += 1;
            if misbehaves && world.rng.u8(..32) == 0 {
                return self.route(step).start_over(world);
            }
            return match self.take_reply(step, &reply, history) {
                Ok(()) => drop(self.plan.pop_front()),
                Err(code) if code.is_retriable() => self.route(step).start_over(world),
                Err(
                    ErrorCode::PRODUCER_FENCED
                    | ErrorCode::INVALID_PRODUCER_EPOCH
                    | ErrorCode::INVALID_TXN_STATE,
                ) => self.restart(world),
                Err(code) => panic!("{} got {code} for {step:?}", self.name),
            };
        }
        if let Some(node) = self.route(step).idle_node() {
            let frame = self.request(step);
            if step == (Step::End { commits: true }) {
                history.ledger.transactions.get_mut(&self.value()).unwrap().outcome =
                    Outcome::Unknown;
            }
            // An old EndTxn on a new connection is the one repeat that older versions cannot tell.
            if step != Step::Init && (self.is_modern || !matches!(step, Step::End { .. })) {
                self.old.drain(..self.old.len().saturating_sub(12));
                self.old.push((node, frame.clone()));
            }
            self.route(step).send_frame(world, frame);
        }
    }

    fn unfinished(&self, _: &History) -> Option<String> {
        (!self.is_done || !self.plan.is_empty())
            .then(|| format!("{} is at {:?}", self.name, self.plan))
    }
}

/// Reads one partition from its start with `read_committed`.
pub struct CommittedReader {
    place: Place,
    route: Route,
    number: Option<usize>,
    position: i64,
    /// The producers' answers when the last fetch was sent, and when one last reached the end.
    asked_at: u64,
    complete_at: Option<u64>,
}

impl CommittedReader {
    pub fn new(place: Place) -> Self {
        let route = Route::new(Destination::Leader(place.0, place.1));
        Self { place, route, number: None, position: 0, asked_at: 0, complete_at: None }
    }

    fn take_batches(&mut self, answer: &FetchPartitionResponse<'_>, history: &mut History) {
        let number = self.number.unwrap();
        let mut aborted = VecDeque::from(answer.aborted_transactions.clone().unwrap());
        let mut aborting = BTreeSet::new();
        for batch in batches(answer.records) {
            assert!(batch.checksum_holds() && batch.end_offset() <= answer.last_stable_offset);
            while let Some(begun) = aborted.pop_front_if(|it| it.first_offset < batch.end_offset())
            {
                aborting.insert(begun.producer_id);
            }
            if batch.is_control() {
                aborting.remove(&batch.producer_id());
            } else if !(batch.is_transactional() && aborting.contains(&batch.producer_id())) {
                for record in records(batch, &mut Vec::new()).unwrap().map(Result::unwrap) {
                    history.ledger.read(
                        number,
                        record.offset,
                        Value::decode(record.value.unwrap()),
                    );
                }
            }
            self.position = batch.end_offset();
        }
        self.complete_at = (self.position == answer.high_watermark).then_some(self.asked_at);
    }
}

impl Client for CommittedReader {
    fn step(&mut self, world: &mut World, history: &mut History, may_start: bool) {
        self.number.get_or_insert_with(|| history.ledger.add_reader(self.place));
        if let News::Reply(reply) = self.route.poll(world) {
            let answer = &decode::<FetchResponse<'_>>(&reply, FETCH).responses[0].partitions[0];
            match answer.error_code {
                ErrorCode::NONE => self.take_batches(answer, history),
                code if code.is_retriable() => self.route.start_over(world),
                code => panic!("a reader of {:?} at {} got {code}", self.place, self.position),
            }
        }
        if self.route.idle_node().is_some() && (!may_start || world.rng.u8(..4) == 0) {
            let partition = FetchPartition {
                partition: self.place.1,
                fetch_offset: self.position,
                partition_max_bytes: if may_start && world.rng.bool() { 300 } else { 1 << 20 },
                current_leader_epoch: self.route.leader_epoch,
                ..Default::default()
            };
            let topic = FetchTopic {
                topic: self.place.0,
                partitions: vec![partition],
                ..Default::default()
            };
            let request = FetchRequest {
                max_wait_ms: 500,
                min_bytes: 1,
                isolation_level: READ_COMMITTED,
                topics: vec![topic],
                ..Default::default()
            };
            self.asked_at = history.ledger.answers;
            self.route.send(world, FETCH, &request);
        }
    }

    fn unfinished(&self, history: &History) -> Option<String> {
        (self.complete_at != Some(history.ledger.answers))
            .then(|| format!("a reader of {:?} is at {}", self.place, self.position))
    }
}
