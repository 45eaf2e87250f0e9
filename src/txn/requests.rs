//! What producers ask of the coordinator, and what partitions' leaders ask on their behalf.

use std::iter::once;
use std::mem::replace;

use super::coordinator::Ending;
use super::entry::{Identity, Phase};
use super::{Asker, MAX_TIMEOUT, Output, Place, Transactions, partition_of_producer};
use crate::auth::Resource;
use crate::group::{Context, Topics, partition_for};
use crate::wire::access::Operation;
use crate::wire::kafka::*;
use crate::wire::lean::Gather;

const FIRST_INIT_VERSION_WITH_FENCED: i16 = 4;
/// The same for the other three.
const FIRST_VERSION_WITH_FENCED: i16 = 2;
const FIRST_VERSION_WITH_MANY_TRANSACTIONS: i16 = 4;
const FIRST_VERSION_WITH_AN_EPOCH_EACH: i16 = 5;

fn code_for<T>(result: &Result<T, ErrorCode>, knows_fenced: bool) -> ErrorCode {
    match ErrorCode::of(result) {
        ErrorCode::PRODUCER_FENCED if !knows_fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
        code => code,
    }
}

fn exists(topics: &dyn Topics, name: &str, partition: i32) -> bool {
    topics.find(name).is_some_and(|(_, count)| (0..count).contains(&partition))
}

impl Transactions {
    /// Whether `handle` takes requests of this kind.
    pub fn serves(api: ApiKey) -> bool {
        use ApiKey::*;
        matches!(api, AddPartitionsToTxn | AddOffsetsToTxn | EndTxn)
            || matches!(api, DescribeTransactions | ListTransactions)
    }

    /// Takes a request that `serves` accepts. After an error there is no reply, and the connection
    /// should be closed.
    pub fn handle(
        &mut self,
        context: &mut Context<'_>,
        header: &RequestHeader<'_>,
        body: &[u8],
        to: ReplyTo,
    ) -> Result<(), Malformed> {
        match header.api_key {
            ApiKey::AddPartitionsToTxn => self.add_partitions(context, header.body(body)?, to),
            ApiKey::AddOffsetsToTxn => self.add_offsets(context, &header.body(body)?, to),
            ApiKey::EndTxn => self.end(context, &header.body(body)?, to),
            ApiKey::DescribeTransactions => self.describe(context, &header.body(body)?, to),
            ApiKey::ListTransactions => self.list(context, &header.body(body)?, to),
            other => unreachable!("{other:?} is not a request for this coordinator"),
        }
        Ok(())
    }

    /// `respond` makes the answer to an outcome.
    fn reply<T, R: Response>(
        &mut self,
        (topics, id, to): (&dyn Topics, &str, ReplyTo),
        result: Result<T, ErrorCode>,
        respond: impl Fn(Result<T, ErrorCode>) -> R,
    ) {
        let output = |result| Output::Reply(to, to.frame(&respond(result)));
        self.answer(
            (topics, &[id]),
            result.is_err(),
            [result, Err(ErrorCode::NOT_COORDINATOR)].map(output),
        );
    }

    /// InitProducerId with a transactional id.
    pub fn init(
        &mut self,
        context: &mut Context<'_>,
        id: &str,
        request: &InitProducerIdRequest<'_>,
        to: ReplyTo,
    ) {
        let timeout_ms = request.transaction_timeout_ms;
        let held = Some((request.producer_id, request.producer_epoch)).filter(|it| it.0 != -1);
        let result = if id.is_empty() || (1..=MAX_TIMEOUT.as_millis() as i32).contains(&timeout_ms)
        {
            self.coordinator_of(context.topics, id)
                .and_then(|it| it.init(context.clock, context.rng, id, timeout_ms, held))
        } else {
            Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT)
        };
        self.reply((context.topics, id, to), result, |result| {
            let error_code = code_for(&result, to.version >= FIRST_INIT_VERSION_WITH_FENCED);
            let (producer_id, producer_epoch) = result.unwrap_or((-1, -1));
            InitProducerIdResponse { throttle_time_ms: 0, error_code, producer_id, producer_epoch }
        });
    }

    fn add_partitions<'a>(
        &mut self,
        context: &Context<'_>,
        mut request: AddPartitionsToTxnRequest<'a>,
        to: ReplyTo,
    ) {
        let is_single = to.version < FIRST_VERSION_WITH_MANY_TRANSACTIONS;
        if is_single {
            request.transactions.push(AddPartitionsToTxnTransaction {
                transactional_id: request.v3_and_below_transactional_id,
                producer_id: request.v3_and_below_producer_id,
                producer_epoch: request.v3_and_below_producer_epoch,
                verify_only: false,
                topics: request.v3_and_below_topics,
            });
        } else if let Err(error_code) =
            context.rights.check(Operation::ClusterAction, Resource::Cluster)
        {
            let frame = to.frame(&AddPartitionsToTxnResponse { error_code, ..Default::default() });
            return self.outputs.push_back(Output::Reply(to, frame));
        }
        let add = |asked| self.add_to_one(context, asked, to);
        let mut results: Vec<_> = request.transactions.iter().map(add).collect();
        let output = |results: &[AddPartitionsToTxnResult<'_>]| {
            let mut response = AddPartitionsToTxnResponse::default();
            match results {
                [only] if is_single => {
                    response.results_by_topic_v3_and_below = only.topic_results.clone()
                }
                _ => response.results_by_transaction = results.to_vec(),
            }
            Output::Reply(to, to.frame(&response))
        };
        let success = output(&results);
        let topics = results.iter_mut().flat_map(|result| &mut result.topic_results);
        let partitions = topics.flat_map(|topic| &mut topic.results_by_partition);
        let codes =
            partitions.map(|it| replace(&mut it.partition_error_code, ErrorCode::NOT_COORDINATOR));
        let is_refusal = codes.filter(|code| code.is_error()).count() > 0;
        let mut ids: Vec<_> = results.iter().map(|result| result.transactional_id).collect();
        ids.retain(|id| {
            !is_single || context.rights.allows(Operation::Write, Resource::Transaction(id))
        });
        self.answer((context.topics, &ids), is_refusal, [success, output(&results)]);
    }

    /// Adds all the partitions or none.
    fn add_to_one<'a>(
        &mut self,
        context: &Context<'_>,
        asked: &AddPartitionsToTxnTransaction<'a>,
        to: ReplyTo,
    ) -> AddPartitionsToTxnResult<'a> {
        let (id, producer) = (asked.transactional_id, (asked.producer_id, asked.producer_epoch));
        let named = asked.topics.iter();
        let named = named.flat_map(|it| it.partitions.iter().map(|&index| (it.name, index)));
        let is_a_brokers = to.version >= FIRST_VERSION_WITH_MANY_TRANSACTIONS;
        let check = |name: &str, index| {
            if !is_a_brokers {
                context.rights.check(Operation::Write, Resource::Transaction(id))?;
                context.rights.check(Operation::Write, Resource::Topic(name))?;
            }
            exists(context.topics, name, index)
                .then_some(())
                .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
        };
        let are_all_sound = (is_a_brokers
            || context.rights.allows(Operation::Write, Resource::Transaction(id)))
            && named.clone().all(|(name, index)| check(name, index).is_ok());
        let outcome = match self.coordinator_of(context.topics, id) {
            _ if !are_all_sound => Err(ErrorCode::OPERATION_NOT_ATTEMPTED),
            Ok(coordinator) if !asked.verify_only => {
                let places = named.map(|(name, index)| (name.into(), index)).gather();
                let added = coordinator.add(context.clock, (id, producer), places, to.connection);
                added.and(coordinator.open_to(id, producer))
            }
            found => found.and_then(|coordinator| coordinator.open_to(id, producer)),
        };
        let verdict = |name: &str, index| match outcome {
            _ if let Err(code) = check(name, index) => code,
            Ok(entry) if !entry.places.contains(&(name.into(), index)) => {
                ErrorCode::TRANSACTION_ABORTABLE
            }
            _ => code_for(&outcome, to.version >= FIRST_VERSION_WITH_FENCED),
        };
        let topic_results =
            asked.topics.iter().map(|&AddPartitionsToTxnTopic { name, ref partitions }| {
                let results = partitions.iter().map(|&index| AddPartitionsToTxnPartitionResult {
                    partition_index: index,
                    partition_error_code: verdict(name, index),
                });
                AddPartitionsToTxnTopicResult { name, results_by_partition: results.collect() }
            });
        AddPartitionsToTxnResult { transactional_id: id, topic_results: topic_results.collect() }
    }

    fn add_offsets(
        &mut self,
        context: &Context<'_>,
        request: &AddOffsetsToTxnRequest<'_>,
        to: ReplyTo,
    ) {
        let (id, producer) =
            (request.transactional_id, (request.producer_id, request.producer_epoch));
        // The topic may be yet to be made, by the producer's next request.
        let count = context.topics.find(OFFSETS_TOPIC).map_or(crate::group::PARTITIONS, |it| it.1);
        let places = once((OFFSETS_TOPIC.into(), partition_for(request.group_id, count))).gather();
        let result = (self.coordinator_of(context.topics, id))
            .and_then(|it| it.add(context.clock, (id, producer), places, to.connection));
        self.reply((context.topics, id, to), result, |result| AddOffsetsToTxnResponse {
            throttle_time_ms: 0,
            error_code: code_for(&result, to.version >= FIRST_VERSION_WITH_FENCED),
        });
    }

    /// Whether an EndTxn comes from a connection that its producer had left before it began the
    /// open transaction. Where transactions share an epoch, nothing else shows that it is late.
    pub fn is_late(
        &mut self,
        topics: &dyn Topics,
        request: &EndTxnRequest<'_>,
        to: ReplyTo,
    ) -> bool {
        let (id, producer) =
            (request.transactional_id, (request.producer_id, request.producer_epoch));
        let open = self.coordinator_of(topics, id).and_then(|it| it.open_to(id, producer));
        to.version < FIRST_VERSION_WITH_AN_EPOCH_EACH
            && open.is_ok_and(|it| it.phase == Phase::Ongoing && to.connection < it.connection)
    }

    fn end(&mut self, context: &mut Context<'_>, request: &EndTxnRequest<'_>, to: ReplyTo) {
        let (id, producer) =
            (request.transactional_id, (request.producer_id, request.producer_epoch));
        let respond = |result: Result<(Identity, bool), ErrorCode>| {
            let error_code = code_for(&result, to.version >= FIRST_VERSION_WITH_FENCED);
            let (producer_id, producer_epoch) = result.map_or((-1, -1), |(next, _)| next);
            EndTxnResponse { throttle_time_ms: 0, error_code, producer_id, producer_epoch }
        };
        let rng = (to.version >= FIRST_VERSION_WITH_AN_EPOCH_EACH).then_some(&mut *context.rng);
        let result = match self.coordinator_of(context.topics, id) {
            Ok(coordinator) => {
                match coordinator.end(context.clock, (id, producer), request.committed, rng) {
                    result @ Ok((_, true)) => {
                        let [success, failure] = [result, Err(ErrorCode::NOT_COORDINATOR)]
                            .map(|result| to.frame(&respond(result)));
                        return coordinator.answer_when_ended(id, Ending { to, success, failure });
                    }
                    result => result,
                }
            }
            Err(code) => Err(code),
        };
        self.reply((context.topics, id, to), result, respond);
    }

    /// Tells a partition's leader whether a producer may begin to write there.
    pub fn admit(
        &mut self,
        (clock, topics): (crate::group::Clock, &dyn Topics),
        asker: Asker,
        (id, producer): (&str, Identity),
        place: Place,
        adds: bool,
    ) {
        let result = self.coordinator_of(topics, id).and_then(|coordinator| {
            if adds {
                coordinator.add(clock, (id, producer), once(place).gather(), 0)?;
            } else if !coordinator.open_to(id, producer)?.places.contains(&place) {
                return Err(ErrorCode::TRANSACTION_ABORTABLE);
            }
            Ok(coordinator.epoch)
        });
        let verdict = Output::Verdict(asker, ErrorCode::of(&result), result.unwrap_or(-1));
        let failure = Output::Verdict(asker, ErrorCode::NOT_COORDINATOR, -1);
        self.answer((topics, &[id]), result.is_err(), [verdict, failure]);
    }

    /// Tells a partition's leader, with `INVALID_TXN_STATE`, that no marker will come for a producer.
    pub fn probe(&mut self, asker: Asker, producer_id: i64, place: &Place) {
        let coordinator = self.coordinators.get(&partition_of_producer(producer_id));
        let (code, epoch) = match coordinator.filter(|it| it.is_active) {
            Some(coordinator) => {
                let mut entries = coordinator.entries.values();
                let will_come =
                    entries.any(|it| it.producer.0 == producer_id && it.places.contains(place));
                (
                    if will_come { ErrorCode::NONE } else { ErrorCode::INVALID_TXN_STATE },
                    coordinator.epoch,
                )
            }
            None => (ErrorCode::NOT_COORDINATOR, -1),
        };
        self.outputs.push_back(Output::Verdict(asker, code, epoch));
    }
}
