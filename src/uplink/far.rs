//! The far cluster: finding and making its topics, and beginning and ending transactions.
//!
//! Transactions use the protocol that every broker since Kafka 0.11 has. Its weakness, a late
//! request that lands in the next transaction, needs a retry, and none is made in the same epoch.

use std::sync::Arc;
use std::time::Duration;

use super::Host;
use super::causes::{describe, setback};
use crate::client::{Address, Brokers, Failure, REPLY_TIMEOUT, Setback, Topic};
use crate::wire::compression::Compression;
use crate::wire::kafka::*;
use crate::wire::records::{BatchBuilder, NO_TIMESTAMP};

/// The last before transactions changed, and before topics were named by id.
pub const NEWEST_VERSIONS: &[(ApiKey, i16)] = &[
    (ApiKey::Produce, 11),
    (ApiKey::Fetch, 12),
    (ApiKey::FindCoordinator, 3),
    (ApiKey::InitProducerId, 4),
    (ApiKey::AddPartitionsToTxn, 3),
    (ApiKey::EndTxn, 4),
];
pub const ACKS_ALL: i16 = -1;
/// How long a far broker may wait for its replicas or its controller.
pub const BROKER_TIMEOUT_MS: i32 = 20_000;
/// A topic is looked up again when it is next used after this.
const ROUTE_LIFE: Duration = Duration::from_secs(300);
const TOPICS_IN_A_REQUEST: usize = 100;
/// For a coordinator that is starting, or a new topic's leaders.
const PATIENCE: Duration = Duration::from_secs(10);
const TRANSACTION_KEY: i8 = 1;

/// A far topic, and how to make it if it is missing.
pub struct Want<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub settings: Vec<(&'a str, &'a str)>,
    /// So many of the first settings are worth a second try without the rest.
    pub essential: usize,
}

pub struct Route {
    pub topic: Topic,
    pub fresh_until: Duration,
    pub lanes: Vec<Lane>,
}

/// One far partition, for as long as the session lasts.
#[derive(Clone, Default)]
pub struct Lane {
    pub sequence: i32,
    /// After the last batch that it took.
    pub end: i64,
    pub is_in_transaction: bool,
}

pub struct Transactor {
    pub name: String,
    pub id: i64,
    pub epoch: i16,
    coordinator: Address,
    pub is_open: bool,
}

pub struct Far {
    pub host: Arc<dyn Host>,
    pub brokers: Brokers,
    pub routes: Vec<Route>,
    /// `None` for at least once.
    pub transactor: Option<Transactor>,
    /// For the ledger.
    pub notices: Vec<String>,
}

/// Short waits, for an answer that is about to change.
pub struct Patience {
    host: Arc<dyn Host>,
    until: Duration,
    pause: Duration,
}

impl Patience {
    /// False once it is used up.
    pub fn waits(&mut self) -> bool {
        let next = self.host.now() + self.pause;
        self.pause *= 2;
        next < self.until && self.host.sleep(next)
    }

    /// For about a second in all.
    pub fn waits_briefly(&mut self) -> bool {
        self.pause < Duration::from_secs(1) && self.waits()
    }
}

impl Far {
    pub fn patience(&self) -> Patience {
        let (until, pause) = (self.host.now() + PATIENCE, Duration::from_millis(20));
        Patience { host: self.host.clone(), until, pause }
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.routes.iter().position(|route| route.topic.name == name)
    }

    /// Gives each topic's place among the routes, or why it cannot be used.
    pub fn locate(&mut self, wants: &[Want<'_>]) -> Result<Vec<Result<usize, Setback>>, Setback> {
        let (now, mut found) = (self.host.now(), Vec::new());
        for wants in wants.chunks(TOPICS_IN_A_REQUEST) {
            let fresh = |want: &Want<'_>| {
                self.place_of(want.name).filter(|&place| now < self.routes[place].fresh_until)
            };
            let places: Vec<_> = wants.iter().map(fresh).collect();
            let stale = wants.iter().zip(&places).filter(|(_, place)| place.is_none());
            let names: Vec<_> = stale.map(|(want, _)| want.name).collect();
            let answers =
                if names.is_empty() { Vec::new() } else { self.brokers.look_up(&names, false)? };
            let mut answers = answers.into_iter();
            for (want, place) in wants.iter().zip(places) {
                found.push(match place.ok_or_else(|| answers.next()) {
                    Ok(place) => Ok(place),
                    Err(Some(Ok(topic))) => Ok(self.learn(topic)),
                    Err(Some(Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)) | None) => {
                        self.make(want)?
                    }
                    Err(Some(Err(code))) => Err(unusable(want.name, code)),
                });
            }
        }
        Ok(found)
    }

    fn learn(&mut self, topic: Topic) -> usize {
        let place = self.place_of(&topic.name).unwrap_or(self.routes.len());
        let old = self.routes.get_mut(place).filter(|old| old.topic.id == topic.id);
        let mut lanes = old.map(|old| std::mem::take(&mut old.lanes)).unwrap_or_default();
        lanes.resize(topic.partition_count() as usize, Lane::default());
        let route = Route { topic, fresh_until: self.host.now() + ROUTE_LIFE, lanes };
        match self.routes.get_mut(place) {
            Some(old) => *old = route,
            None => self.routes.push(route),
        }
        place
    }

    /// Older and hosted brokers refuse some settings, so it tries fewer, and then none.
    fn make(&mut self, want: &Want<'_>) -> Result<Result<usize, Setback>, Setback> {
        let (name, mut first_refusal) = (want.name, None);
        for count in [want.settings.len(), want.essential, 0] {
            let (code, detail) = self.create(want, count)?;
            let action = format!("create topic {name:?}");
            match code {
                ErrorCode::NONE if count < want.settings.len() => {
                    let left_out: Vec<_> = want.settings[count..].iter().map(|it| it.0).collect();
                    self.notices.push(format!(
                        "far topic {name:?} was made without {}, which the far side refused ({}); \
                         check that its own settings keep late data",
                        left_out.join(", "),
                        first_refusal.unwrap_or(code)
                    ));
                    break;
                }
                ErrorCode::NONE | ErrorCode::TOPIC_ALREADY_EXISTS => break,
                ErrorCode::INVALID_CONFIG | ErrorCode::POLICY_VIOLATION if count > 0 => {
                    first_refusal.get_or_insert(code);
                }
                _ => return Ok(Err(setback(action, code, detail.as_deref()))),
            }
        }
        let mut patience = self.patience();
        loop {
            let is_led = |topic: &Topic, brokers: &Brokers| {
                (0..topic.partition_count()).all(|it| brokers.leader_of(topic, it).is_some())
            };
            match self.brokers.look_up(&[name], false)?.remove(0) {
                Ok(topic) if is_led(&topic, &self.brokers) || !patience.waits() => {
                    return Ok(Ok(self.learn(topic)));
                }
                Err(code) if !code.is_retriable() || !patience.waits() => {
                    return Ok(Err(unusable(name, code)));
                }
                _ => {}
            }
        }
    }

    fn create(
        &mut self,
        want: &Want<'_>,
        settings: usize,
    ) -> Result<(ErrorCode, Option<String>), Setback> {
        let entry = |&(name, value)| ConfigEntry { name, value: Some(value) };
        let topic = CreatableTopic {
            name: want.name,
            num_partitions: want.partitions,
            // Kafka's own default is one copy, however many brokers it has.
            replication_factor: if self.brokers.count() >= 3 { 3 } else { -1 },
            configs: want.settings[..settings].iter().map(entry).collect(),
            ..Default::default()
        };
        let request = CreateTopicsRequest {
            topics: vec![topic],
            timeout_ms: BROKER_TIMEOUT_MS,
            validate_only: false,
        };
        let controller = self.brokers.address_of(self.brokers.controller_id).cloned();
        let address = controller.map_or_else(|| self.brokers.any_broker(), Ok)?;
        let connection = self.brokers.connection(&address)?;
        if !connection.offers(ApiKey::CreateTopics) {
            return Ok((ErrorCode::UNSUPPORTED_VERSION, None));
        }
        let answer = connection.call(&request, REPLY_TIMEOUT)?.topics.pop();
        let outcome = answer.map(|it| (it.error_code, it.error_message.map(Into::into)));
        Ok(outcome.unwrap_or((ErrorCode::UNKNOWN_SERVER_ERROR, None)))
    }

    /// Ends whatever anyone has begun under this name. The inner error says why the far side
    /// allows no transactions.
    pub fn fence(
        &mut self,
        name: String,
        timeout: Duration,
    ) -> Result<Result<(), String>, Setback> {
        let any = self.brokers.any_broker()?;
        let needed = [ApiKey::InitProducerId, ApiKey::AddPartitionsToTxn, ApiKey::EndTxn];
        if !needed.into_iter().all(|api| self.brokers.in_use(&any).offers(api)) {
            return Ok(Err("the far side has no transactions".to_owned()));
        }
        let mut patience = self.patience();
        loop {
            let code = match self.ask_for_epoch(&name, timeout)? {
                Ok((coordinator, id, epoch)) => {
                    self.transactor =
                        Some(Transactor { name, id, epoch, coordinator, is_open: false });
                    return Ok(Ok(()));
                }
                Err(code) => code,
            };
            let action = format!("use the transactional id {name:?}");
            match code {
                ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
                | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
                | ErrorCode::UNSUPPORTED_VERSION
                | ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT
                | ErrorCode::INVALID_REQUEST => return Ok(Err(describe(action, code, None))),
                _ if code.is_retriable() && patience.waits() => {}
                _ => return Err(setback(action, code, None)),
            }
        }
    }

    fn ask_for_epoch(
        &mut self,
        name: &str,
        timeout: Duration,
    ) -> Result<Result<(Address, i64, i16), ErrorCode>, Setback> {
        let request =
            FindCoordinatorRequest { key: name, key_type: TRANSACTION_KEY, ..Default::default() };
        let found = self.brokers.ask_any(&request)?;
        if found.error_code.is_error() {
            return Ok(Err(found.error_code));
        }
        let coordinator = Address::advertised(found.host, found.port);
        let request = InitProducerIdRequest {
            transactional_id: Some(name),
            transaction_timeout_ms: timeout.as_millis() as i32,
            ..Default::default()
        };
        let given = self.brokers.connection(&coordinator)?.call(&request, REPLY_TIMEOUT)?;
        let result = given.error_code.into_result();
        Ok(result.map(|()| (coordinator, given.producer_id, given.producer_epoch)))
    }

    /// Takes routes and partitions into the transaction. The inner error names a route at fault.
    pub fn enlist(
        &mut self,
        lanes: &[(usize, i32)],
    ) -> Result<Result<(), (usize, ErrorCode)>, Setback> {
        let mut patience = self.patience();
        let Some(transactor) = &mut self.transactor else { return Ok(Ok(())) };
        let topics = lanes.chunk_by(|a, b| a.0 == b.0).map(|lanes| AddPartitionsToTxnTopic {
            name: &self.routes[lanes[0].0].topic.name,
            partitions: lanes.iter().map(|&(_, partition)| partition).collect(),
        });
        transactor.is_open = true;
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: &transactor.name,
            v3_and_below_producer_id: transactor.id,
            v3_and_below_producer_epoch: transactor.epoch,
            v3_and_below_topics: topics.collect(),
            ..Default::default()
        };
        loop {
            let connection = self.brokers.connection(&transactor.coordinator)?;
            let results = connection.call(&request, REPLY_TIMEOUT)?.results_by_topic_v3_and_below;
            let failure = results.iter().find_map(|topic| {
                let mut codes = topic.results_by_partition.iter().map(|it| it.partition_error_code);
                let is_cause = |code: &_| {
                    ![ErrorCode::NONE, ErrorCode::OPERATION_NOT_ATTEMPTED].contains(code)
                };
                let route = self.routes.iter().position(|route| route.topic.name == topic.name);
                codes.find(is_cause).map(|code| (route, code))
            });
            match failure {
                None => break,
                Some((_, ErrorCode::CONCURRENT_TRANSACTIONS)) if patience.waits() => {}
                Some((
                    Some(route),
                    code @ (ErrorCode::TOPIC_AUTHORIZATION_FAILED
                    | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
                )) => return Ok(Err((route, code))),
                Some((_, code)) => return Err(setback("begin a transaction", code, None)),
            }
        }
        for &(route, partition) in lanes {
            self.routes[route].lanes[partition as usize].is_in_transaction = true;
        }
        Ok(Ok(()))
    }

    pub fn commit(&mut self) -> Result<(), Setback> {
        let Some(transactor) = &mut self.transactor else { return Ok(()) };
        let request = EndTxnRequest {
            transactional_id: &transactor.name,
            producer_id: transactor.id,
            producer_epoch: transactor.epoch,
            committed: true,
        };
        let connection = self.brokers.connection(&transactor.coordinator)?;
        let code = connection.call(&request, REPLY_TIMEOUT)?.error_code;
        code.into_result().map_err(|code| setback("commit a transaction", code, None))?;
        transactor.is_open = false;
        let lanes = self.routes.iter_mut().flat_map(|route| &mut route.lanes);
        lanes.for_each(|lane| lane.is_in_transaction = false);
        Ok(())
    }

    pub fn leader(&self, route: usize, partition: i32) -> Result<Address, Setback> {
        let topic = &self.routes[route].topic;
        let leader = self.brokers.leader_of(topic, partition).cloned();
        leader.ok_or_else(|| {
            let message = format!("{} has no leader on the far side", topic.describe(partition));
            Setback::Passing(Failure::failed(message))
        })
    }

    /// Writes one record outside any transaction, and gives the offsets before it. It carries no
    /// timestamp, since the date here may be one that the far side refuses. The inner error is
    /// the far side's answer.
    pub fn append(
        &mut self,
        (route, partition): (usize, i32),
        key: &str,
        value: &[u8],
        compression: Compression,
    ) -> Result<Result<std::ops::Range<i64>, Setback>, Setback> {
        let mut builder = BatchBuilder::new();
        builder.push(NO_TIMESTAMP, Some(key.as_bytes()), Some(value));
        let (records, mut patience) = (&builder.finish_small(compression), self.patience());
        let (leader, name) = (self.leader(route, partition)?, &self.routes[route].topic.name);
        let partition_data = vec![PartitionProduceData { index: partition, records }];
        let request = ProduceRequest {
            transactional_id: None,
            acks: ACKS_ALL,
            timeout_ms: BROKER_TIMEOUT_MS,
            topic_data: vec![TopicProduceData { name, partition_data, ..Default::default() }],
        };
        loop {
            let mut topics =
                self.brokers.connection(&leader)?.call(&request, REPLY_TIMEOUT)?.responses;
            let answer = topics.pop().and_then(|mut topic| topic.partition_responses.pop());
            let code = answer.as_ref().map_or(ErrorCode::UNKNOWN_SERVER_ERROR, |it| it.error_code);
            match answer {
                Some(it) if !code.is_error() => {
                    return Ok(Ok(it.log_start_offset.max(0)..it.base_offset));
                }
                // A new topic's leader may hear of it last.
                _ if code.is_retriable() && patience.waits_briefly() => {}
                _ => {
                    let detail = answer.and_then(|it| it.error_message);
                    return Ok(Err(setback(
                        format_args!("write to topic {name:?}"),
                        code,
                        detail.as_deref(),
                    )));
                }
            }
        }
    }
}

fn unusable(name: &str, code: ErrorCode) -> Setback {
    setback(format_args!("use topic {name:?}"), code, None)
}
