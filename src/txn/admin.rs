//! What operators' tools ask: DescribeTransactions and ListTransactions.

use std::collections::BTreeSet;

use super::entry::Phase;
use super::{Output, Transactions, layout};
use crate::auth::Resource;
use crate::group::{Context, partition_for};
use crate::wire::access::Operation;
use crate::wire::kafka::*;
use crate::wire::lean::Gather;
use crate::wire::pattern::Pattern;

/// Kafka knows these too, but shows no transaction in them.
const UNSEEN_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// A simple pattern on the most ids that a node holds, at the usual length.
const MATCHING_BUDGET: usize = 16 * Pattern::BUDGET;

impl Transactions {
    pub(super) fn describe(
        &mut self,
        context: &Context<'_>,
        request: &DescribeTransactionsRequest<'_>,
        to: ReplyTo,
    ) {
        // A short request must not get a long answer by naming an id again and again.
        let ids: BTreeSet<&str> = request.transactional_ids.iter().copied().gather();
        let count = context.topics.find(TRANSACTIONS_TOPIC).map_or(0, |(_, count)| count);
        let describe = |transactional_id| {
            let refused = |error_code| DescribedTransaction {
                error_code,
                transactional_id,
                ..Default::default()
            };
            if let Err(code) =
                context.rights.check(Operation::Describe, Resource::Transaction(transactional_id))
            {
                return refused(code);
            }
            let entry = match self.coordinators.get(&partition_for(transactional_id, count)) {
                _ if transactional_id.is_empty() => return refused(ErrorCode::INVALID_REQUEST),
                Some(it) if it.is_active => it.entries.get(transactional_id),
                Some(_) => return refused(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
                None => return refused(ErrorCode::NOT_COORDINATOR),
            };
            let Some(entry) = entry else { return refused(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND) };
            let mut topics = layout::by_topic(&entry.places);
            topics.retain(|it| context.rights.sees_topic(it.topic));
            DescribedTransaction {
                transaction_state: entry.phase.name(),
                transaction_timeout_ms: entry.timeout_ms,
                transaction_start_time_ms: entry.started_ms,
                producer_id: entry.producer.0,
                producer_epoch: entry.producer.1,
                topics,
                ..refused(ErrorCode::NONE)
            }
        };
        let transaction_states = ids.into_iter().map(describe).collect();
        let frame =
            to.frame(&DescribeTransactionsResponse { throttle_time_ms: 0, transaction_states });
        self.outputs.push_back(Output::Reply(to, frame));
    }

    pub(super) fn list(
        &mut self,
        context: &Context<'_>,
        request: &ListTransactionsRequest<'_>,
        to: ReplyTo,
    ) {
        let mut response = ListTransactionsResponse::default();
        let pattern = request.transactional_id_pattern.filter(|text| !text.is_empty());
        let states: BTreeSet<_> = request.state_filters.iter().copied().gather();
        let producers: BTreeSet<&i64> = request.producer_id_filters.iter().gather();
        if self.coordinators.values().any(|coordinator| !coordinator.is_active) {
            response.error_code = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
        } else if let Ok(pattern) = pattern.map(Pattern::new).transpose() {
            let is_known = |name: &&str| {
                UNSEEN_STATES.contains(name) || Phase::ALL.iter().any(|known| known.1 == *name)
            };
            response.unknown_state_filters.extend(states.iter().filter(|name| !is_known(name)));
            let entries = self.coordinators.values().flat_map(|it| &it.entries);
            let costs = pattern.iter().flat_map(|it| entries.clone().map(|(id, _)| it.cost(id)));
            let is_bearable = costs.fold(0, usize::saturating_add) <= MATCHING_BUDGET;
            if !is_bearable {
                response.error_code = ErrorCode::POLICY_VIOLATION;
            }
            let listed = entries.filter(|(id, entry)| {
                let age_ms = context.clock.wall_ms.saturating_sub(entry.started_ms);
                is_bearable
                    && context.rights.allows(Operation::Describe, Resource::Transaction(id))
                    && (states.is_empty() || states.contains(entry.phase.name()))
                    && (producers.is_empty() || producers.contains(&entry.producer.0))
                    && (request.duration_filter < 0 || age_ms > request.duration_filter)
                    && pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
            });
            response.transaction_states.extend(listed.map(|(id, entry)| ListedTransaction {
                transactional_id: id,
                producer_id: entry.producer.0,
                transaction_state: entry.phase.name(),
            }));
        } else {
            response.error_code = ErrorCode::INVALID_REGULAR_EXPRESSION;
        }
        let frame = to.frame(&response);
        self.outputs.push_back(Output::Reply(to, frame));
    }
}
