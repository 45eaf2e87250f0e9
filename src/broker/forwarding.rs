//! Client requests that need the controller. Each becomes some calls, and is decoded again and
//! answered when they have all finished.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Broker;
use super::configs::alterations;
use crate::cluster::CallId;
use crate::wire::kafka::{ApiKey, Malformed, ReplyTo, RequestHeader};
use crate::wire::peer::{Done, Outcome, Refusal, Request};

/// At most one for each connection.
#[derive(Default)]
pub struct Forwarded {
    requests: BTreeMap<ReplyTo, Waiting>,
    calls: BTreeMap<CallId, (ReplyTo, usize)>,
}

struct Waiting {
    api_key: ApiKey,
    body: Vec<u8>,
    outcomes: Vec<Outcome>,
    unfinished: usize,
}

impl Forwarded {
    /// Its calls go on, and their outcomes are dropped.
    pub fn forget(&mut self, connection: u64) {
        self.requests.retain(|to, _| to.connection != connection);
    }
}

impl Broker {
    /// Each item is a request for the controller, or a refusal that needs none.
    pub(super) fn call_controller(
        &mut self,
        api_key: ApiKey,
        to: ReplyTo,
        body: &[u8],
        items: Vec<Result<Request, Refusal>>,
        timeout: Duration,
    ) {
        let items = items.into_iter().map(|item| item.map(Some)).collect();
        self.call_controller_if(api_key, to, body, items, timeout);
    }

    /// The same, where an item may also be done already.
    pub(super) fn call_controller_if(
        &mut self,
        api_key: ApiKey,
        to: ReplyTo,
        body: &[u8],
        items: Vec<Result<Option<Request>, Refusal>>,
        timeout: Duration,
    ) {
        let mut unfinished = 0;
        let start = |(place, item): (usize, Result<Option<Request>, Refusal>)| {
            let Some(request) = item? else { return Ok(Done::Nothing) };
            let call = self.cluster.call(request, self.clock.now + timeout);
            self.forwarded.calls.insert(call, (to, place));
            unfinished += 1;
            Ok(Done::Nothing)
        };
        let outcomes: Vec<Outcome> = items.into_iter().enumerate().map(start).collect();
        if unfinished == 0 {
            self.answer_forwarded(api_key, to, body, &outcomes);
        } else {
            self.forwarded
                .requests
                .insert(to, Waiting { api_key, body: body.to_vec(), outcomes, unfinished });
        }
    }

    pub(super) fn call_finished(&mut self, call: CallId, outcome: Outcome) {
        let Some((to, place)) = self.forwarded.calls.remove(&call) else { return };
        let Some(mut waiting) = self.forwarded.requests.remove(&to) else { return };
        waiting.outcomes[place] = outcome;
        waiting.unfinished -= 1;
        if waiting.unfinished == 0 {
            self.answer_forwarded(waiting.api_key, to, &waiting.body, &waiting.outcomes);
        } else {
            self.forwarded.requests.insert(to, waiting);
        }
    }

    fn answer_forwarded(
        &mut self,
        api_key: ApiKey,
        to: ReplyTo,
        body: &[u8],
        outcomes: &[Outcome],
    ) {
        let header = RequestHeader {
            api_key,
            version: to.version,
            correlation_id: to.correlation_id,
            client_id: "",
            max_elements: usize::MAX,
        };
        let mut answer = || -> Result<(), Malformed> {
            match api_key {
                ApiKey::Metadata => self.answer_metadata(to, &header.body(body)?, outcomes),
                ApiKey::FindCoordinator => self.answer_find_coordinator(to, &header.body(body)?),
                ApiKey::CreateTopics => {
                    self.answer_create_topics(to, &header.body(body)?, outcomes)
                }
                ApiKey::DeleteTopics => {
                    self.answer_delete_topics(to, &header.body(body)?, outcomes)
                }
                ApiKey::CreatePartitions => {
                    self.answer_create_partitions(to, &header.body(body)?, outcomes)
                }
                ApiKey::AlterPartitionReassignments => {
                    self.answer_reassign(to, &header.body(body)?, &outcomes[0])
                }
                ApiKey::ElectLeaders => {
                    self.answer_elect_leaders(to, &header.body(body)?, &outcomes[0])
                }
                ApiKey::DescribeQuorum => {
                    self.answer_describe_quorum(to, &header.body(body)?, &outcomes[0])
                }
                ApiKey::AlterConfigs | ApiKey::IncrementalAlterConfigs => {
                    self.answer_alter_configs(api_key, to, &alterations(&header, body)?, outcomes)
                }
                ApiKey::CreateAcls => self.answer_create_acls(to, outcomes),
                ApiKey::DeleteAcls => self.answer_delete_acls(to, outcomes),
                ApiKey::AlterUserScramCredentials => {
                    self.answer_alter_credentials(to, &header.body(body)?, outcomes)
                }
                ApiKey::AlterClientQuotas => {
                    self.answer_alter_quotas(to, header.body(body)?, outcomes)
                }
                ApiKey::Manage => self.answer_manage(to, &outcomes[0]),
                other => unreachable!("{other:?} is never forwarded"),
            }
            Ok(())
        };
        answer().expect("the request was decoded before it was forwarded");
    }
}
