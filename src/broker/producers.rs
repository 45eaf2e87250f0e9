//! InitProducerId and DescribeProducers.

use std::collections::BTreeSet;

use super::Broker;
use crate::wire::access::Operation;
use crate::wire::kafka::*;

/// In one answer, about 2 MiB.
const DESCRIBED_MAX: usize = 50_000;

impl Broker {
    /// Ids are random, so they need no controller and survive the cloning of a card.
    pub(super) fn init_producer_id(&mut self, to: ReplyTo, request: &InitProducerIdRequest<'_>) {
        let mut response = InitProducerIdResponse::default();
        if (request.producer_id == -1) != (request.producer_epoch == -1) {
            (response.error_code, response.producer_epoch) = (ErrorCode::INVALID_REQUEST, -1);
        } else if let Some(id) = request.transactional_id {
            self.coordinate(to, |context, _, transactions| {
                transactions.init(context, id, request, to)
            });
            return;
        } else {
            response.producer_id = self.rng.i64(0..);
        }
        self.connections.reply(to, &response);
    }

    pub(super) fn describe_producers(
        &mut self,
        to: ReplyTo,
        request: &DescribeProducersRequest<'_>,
    ) {
        let (mut seen, mut described, rights) = (BTreeSet::new(), 0, self.rights(to));
        let mut describe = |name, partition_index| {
            let mut answer = ProducersOfPartition { partition_index, ..Default::default() };
            let log = self.log_allowed((&rights, Operation::Read), name, partition_index);
            match log.and_then(|log| self.writable(log)) {
                Err(code) => answer.error_code = code,
                Ok(_) if described >= DESCRIBED_MAX || !seen.insert((name, partition_index)) => {
                    answer.error_code = ErrorCode::POLICY_VIOLATION;
                    answer.error_message =
                        Some("ask for fewer partitions, and for each once".into());
                }
                Ok((_, log)) => {
                    let (producers, transactions) =
                        (&log.summary.producers, &log.summary.transactions);
                    answer.active_producers.extend(producers.all().iter().map(|it| {
                        ProducerState {
                            producer_id: it.id,
                            producer_epoch: it.epoch.into(),
                            last_sequence: it.last_sequence(),
                            last_timestamp: it.last_timestamp,
                            coordinator_epoch: it.coordinator_epoch,
                            current_txn_start_offset: transactions
                                .open_of(it.id)
                                .map_or(-1, |it| it.first),
                        }
                    }));
                    described += answer.active_producers.len();
                }
            }
            answer
        };
        let topics = request.topics.iter().map(|topic| ProducersOfTopic {
            name: topic.name,
            partitions: topic
                .partition_indexes
                .iter()
                .map(|&index| describe(topic.name, index))
                .collect(),
        });
        let response = DescribeProducersResponse { throttle_time_ms: 0, topics: topics.collect() };
        self.connections.reply(to, &response);
    }
}
