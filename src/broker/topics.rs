//! CreateTopics, CreatePartitions and DeleteTopics. Any broker passes them to the controller.

use std::collections::BTreeMap;
use std::time::Duration;

use super::configs::Defaults;
use super::{Broker, milliseconds};
use crate::auth::Resource;
use crate::cluster::{TopicSettings, check_name};
use crate::wire::access::Operation;
use crate::wire::ids::{NodeId, TopicId};
use crate::wire::kafka::*;
use crate::wire::peer::{self, Done, NewTopic, Nodes, Outcome, Refusal, TopicRef};

/// For requests that name no timeout of their own.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Clients that mean "do not wait" send 0, and still expect the change to be made.
pub fn change_timeout(timeout_ms: i32) -> Duration {
    milliseconds(timeout_ms).clamp(Duration::from_secs(5), Duration::from_secs(60))
}

/// The code and the message of an outcome.
pub fn verdict<T>(outcome: &Result<T, Refusal>) -> (ErrorCode, ErrorMessage<'_>) {
    match outcome {
        Ok(_) => (ErrorCode::NONE, None),
        Err(refusal) => (ErrorCode(refusal.code), Some(refusal.message.as_str().into())),
    }
}

pub fn invalid_request<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::new(ErrorCode::INVALID_REQUEST, message))
}

/// Refuses each item that a request names more than once.
pub fn refuse_repeats<K: Ord>(keys: impl Iterator<Item = K>) -> impl Fn(&K) -> Result<(), Refusal> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_insert(0) += 1);
    move |key| match counts.get(key) {
        Some(2..) => {
            Err(Refusal::new(ErrorCode::INVALID_REQUEST, "the request names this topic twice"))
        }
        _ => Ok(()),
    }
}

pub fn replica_set(broker_ids: &[i32]) -> Result<Nodes, Refusal> {
    if broker_ids.len() > peer::REPLICAS_MAX {
        return Err(Refusal::new(
            ErrorCode::INVALID_REPLICA_ASSIGNMENT,
            "a partition cannot have that many replicas",
        ));
    }
    Ok(broker_ids.iter().map(|&id| NodeId(id)).collect())
}

fn assignments(topic: &CreatableTopic<'_>) -> Result<Vec<Nodes>, Refusal> {
    if !topic.assignments.is_empty() && (topic.num_partitions, topic.replication_factor) != (-1, -1)
    {
        return Err(Refusal::new(
            ErrorCode::INVALID_REQUEST,
            "with an assignment, the partition count and the replication factor must be -1",
        ));
    }
    let mut sorted: Vec<_> = topic.assignments.iter().collect();
    sorted.sort_unstable_by_key(|assignment| assignment.partition_index);
    if !sorted.iter().zip(0..).all(|(assignment, index)| assignment.partition_index == index) {
        return Err(Refusal::new(
            ErrorCode::INVALID_REPLICA_ASSIGNMENT,
            "an assignment must name each partition once, from 0 up",
        ));
    }
    sorted.into_iter().map(|assignment| replica_set(&assignment.broker_ids)).collect()
}

fn settings_of<'a>(topic: &CreatableTopic<'a>) -> Result<TopicSettings, Refusal> {
    let setting = |&ConfigEntry { name, value }: &ConfigEntry<'a>| {
        let message = || format!("the setting \"{name:.80}\" needs a value");
        Ok((name, value.ok_or_else(|| Refusal::new(ErrorCode::INVALID_CONFIG, message()))?))
    };
    TopicSettings::of(topic.configs.iter().map(setting).collect::<Result<Vec<_>, _>>()?)
}

fn named_for_deletion<'a>(
    request: &DeleteTopicsRequest<'a>,
) -> impl Iterator<Item = (Option<&'a str>, Uuid)> {
    let by_name = request.topic_names.iter().map(|&name| (Some(name), [0; 16]));
    by_name.chain(request.topics.iter().map(|topic| (topic.name, topic.topic_id)))
}

impl Broker {
    pub(super) fn create_topics(
        &mut self,
        to: ReplyTo,
        request: &CreateTopicsRequest<'_>,
        body: &[u8],
    ) {
        let once = refuse_repeats(request.topics.iter().map(|topic| topic.name));
        let rights = self.rights(to);
        let items = request
            .topics
            .iter()
            .map(|topic| {
                once(&topic.name)?;
                if !rights.may_create_topic(topic.name) {
                    rights.require(Operation::Create, Resource::Topic(topic.name))?;
                }
                self.new_topic(topic, request.validate_only)
            })
            .collect();
        self.call_controller(
            ApiKey::CreateTopics,
            to,
            body,
            items,
            change_timeout(request.timeout_ms),
        );
    }

    fn new_topic(
        &mut self,
        topic: &CreatableTopic<'_>,
        only_asking: bool,
    ) -> Result<peer::Request, Refusal> {
        if is_internal(topic.name) {
            return Err(Refusal::new(
                ErrorCode::INVALID_REQUEST,
                "the broker makes its internal topics itself",
            ));
        }
        check_name(topic.name)?;
        // Checked here too, so that what goes to the controller is small.
        let settings = settings_of(topic)?;
        // -1 asks for the default. Other negative numbers are refused like 0.
        let partitions = (topic.num_partitions != -1).then(|| topic.num_partitions.max(0) as u32);
        Ok(peer::Request::CreateTopic(Box::new(NewTopic {
            id: TopicId::random(&mut self.rng),
            name: topic.name.to_owned(),
            partitions: partitions.or(self.settings.default_partitions),
            factor: (topic.replication_factor != -1)
                .then(|| topic.replication_factor.max(0) as u16),
            assignments: assignments(topic)?,
            settings: settings.given().map(|(name, value)| (name.into(), value.into())).collect(),
            only_asking,
        })))
    }

    pub(super) fn answer_create_topics(
        &mut self,
        to: ReplyTo,
        request: &CreateTopicsRequest<'_>,
        outcomes: &[Outcome],
    ) {
        let (defaults, rights) = (Defaults::of(&self.settings), self.rights(to));
        let given: Vec<_> =
            request.topics.iter().take(self.described_max()).map(settings_of).collect();
        let topics =
            request.topics.iter().zip(outcomes).enumerate().map(|(place, (topic, outcome))| {
                let (error_code, error_message) = verdict(outcome);
                let mut result = CreatableTopicResult {
                    name: topic.name,
                    error_code,
                    error_message,
                    ..Default::default()
                };
                if let Ok(Done::Topic { id, partitions, factor, .. }) = outcome {
                    result.topic_id = id.0;
                    if let Err(code) =
                        rights.check(Operation::DescribeConfigs, Resource::Topic(topic.name))
                    {
                        return CreatableTopicResult { topic_config_error_code: code, ..result };
                    }
                    (result.num_partitions, result.replication_factor) =
                        (*partitions as i32, *factor as i16);
                    let all = given.get(place).into_iter().flatten();
                    let all = all.flat_map(|given| defaults.describe(given, usize::from(*factor)));
                    let created = |DescribedConfig { name, value, config_source, .. }| {
                        CreatedTopicConfig { name, value, config_source, ..Default::default() }
                    };
                    result.configs = Some(all.map(created).collect());
                }
                result
            });
        self.connections
            .reply(to, &CreateTopicsResponse { topics: topics.collect(), ..Default::default() });
    }

    pub(super) fn create_partitions(
        &mut self,
        to: ReplyTo,
        request: &CreatePartitionsRequest<'_>,
        body: &[u8],
    ) {
        let once = refuse_repeats(request.topics.iter().map(|topic| topic.name));
        let rights = self.rights(to);
        let items = request.topics.iter().map(|topic| {
            once(&topic.name)?;
            rights.require(Operation::Alter, Resource::Topic(topic.name))?;
            self.log_named(topic.name, 0)
                .map_err(|code| Refusal::new(code, "there is no such topic"))?;
            let given = topic.assignments.as_ref();
            let assignments =
                given.map(|all| all.iter().map(|it| replica_set(&it.broker_ids)).collect());
            Ok(peer::Request::AddPartitions {
                topic: topic.name.to_owned(),
                count: topic.count.max(0) as u32,
                assignments: assignments.transpose()?,
                only_asking: request.validate_only,
            })
        });
        let items = items.collect();
        self.call_controller(
            ApiKey::CreatePartitions,
            to,
            body,
            items,
            change_timeout(request.timeout_ms),
        );
    }

    pub(super) fn answer_create_partitions(
        &mut self,
        to: ReplyTo,
        request: &CreatePartitionsRequest<'_>,
        outcomes: &[Outcome],
    ) {
        let results = request.topics.iter().zip(outcomes).map(|(topic, outcome)| {
            let (error_code, error_message) = verdict(outcome);
            CreatePartitionsTopicResult { name: topic.name, error_code, error_message }
        });
        self.connections.reply(
            to,
            &CreatePartitionsResponse { results: results.collect(), ..Default::default() },
        );
    }

    pub(super) fn delete_topics<'a>(
        &mut self,
        to: ReplyTo,
        request: &DeleteTopicsRequest<'a>,
        body: &[u8],
    ) {
        let Some(image) = self.cluster.image() else { return };
        let (once, rights) = (refuse_repeats(named_for_deletion(request)), self.rights(to));
        let item = |named: (Option<&'a str>, Uuid)| {
            once(&named)?;
            // By id where it is known, so that a repeated call cannot hit a successor of that name.
            let which = match (named.0, named.1 != [0; 16]) {
                (Some(name), false) => image
                    .topic_named(name)
                    .map_or_else(|| TopicRef::Name(name.to_owned()), |(id, _)| TopicRef::Id(id)),
                (None, true) => TopicRef::Id(TopicId(named.1)),
                _ => {
                    return Err(Refusal::new(
                        ErrorCode::INVALID_REQUEST,
                        "name a topic by either its name or its id",
                    ));
                }
            };
            let (name, is_there) = match &which {
                TopicRef::Id(id) => (image.topic(*id).map(|topic| &*topic.name), true),
                TopicRef::Name(name) => (Some(&**name), false),
            };
            // This node may not know of the topic yet, and the controller checks no rights.
            let missing = |code| Err(Refusal::new(code, "there is no such topic"));
            match name.map(Resource::Topic) {
                Some(topic) => {
                    rights.require(Operation::Describe, topic)?;
                    if !is_there && !rights.allows(Operation::Delete, topic) {
                        return missing(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
                    }
                    rights.require(Operation::Delete, topic)?;
                }
                None if !rights.is_admin() => return missing(ErrorCode::UNKNOWN_TOPIC_ID),
                None => {}
            }
            Ok(peer::Request::DeleteTopic(which))
        };
        let items = named_for_deletion(request).map(item).collect();
        self.call_controller(
            ApiKey::DeleteTopics,
            to,
            body,
            items,
            change_timeout(request.timeout_ms),
        );
    }

    pub(super) fn answer_delete_topics(
        &mut self,
        to: ReplyTo,
        request: &DeleteTopicsRequest<'_>,
        outcomes: &[Outcome],
    ) {
        let (image, rights) = (self.cluster.image(), self.rights(to));
        let visible =
            |id| Some(&*image?.topic(TopicId(id))?.name).filter(|it| rights.sees_topic(it));
        let responses =
            named_for_deletion(request).zip(outcomes).map(|((name, topic_id), outcome)| {
                match (outcome, verdict(outcome)) {
                    (Ok(Done::Topic { id, name, .. }), _) => DeletableTopicResult {
                        name: Some(name),
                        topic_id: id.0,
                        ..Default::default()
                    },
                    // It was there when the request came, and now it is gone.
                    (_, (ErrorCode::UNKNOWN_TOPIC_ID, _)) if name.is_some() => {
                        DeletableTopicResult { name, ..Default::default() }
                    }
                    (_, (error_code, error_message)) => {
                        let is_denied = error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED;
                        let name = name.or_else(|| visible(topic_id).filter(|_| is_denied));
                        DeletableTopicResult { name, topic_id, error_code, error_message }
                    }
                }
            });
        self.connections.reply(
            to,
            &DeleteTopicsResponse { responses: responses.collect(), ..Default::default() },
        );
    }
}
