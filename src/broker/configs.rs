//! Describe-, Alter- and IncrementalAlterConfigs. A topic's settings can be changed; a broker's
//! are shown under Kafka's names, and changed in its settings file.

use std::collections::BTreeSet;

use super::topics::{ADMIN_TIMEOUT, invalid_request, refuse_repeats, verdict};
use super::{Broker, BrokerSettings};
use crate::auth::{Resource, Rights};
use crate::cluster::{SETTINGS, Setting, TopicSettings, check_name, default_min_in_sync};
use crate::wire::access::Operation;
use crate::wire::kafka::*;
use crate::wire::peer::{self, Edit, Outcome, Refusal};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

const SET_ON_TOPIC: i8 = 1;
const SET_ON_BROKER: i8 = 4;
const DEFAULT: i8 = 5;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// While the reply is made, a topic's settings take as much as this many elements of a request.
const ELEMENTS_PER_DESCRIPTION: usize = 25;

/// A broker's settings that are a topic's defaults.
const TOPIC_DEFAULTS: [(&str, &str); 7] = [
    ("compression.type", "compression.type"),
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.message.timestamp.type", "message.timestamp.type"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
    ("message.max.bytes", "max.message.bytes"),
    ("unclean.leader.election.enable", "unclean.leader.election.enable"),
];

/// A setting's name, Kafka's number for its type, and its value.
type Shown = (&'static str, i8, Option<String>);

fn require(rights: &Rights, operation: Operation, kind: i8, name: &str) -> Result<(), Refusal> {
    let resource = match kind {
        TOPIC => Resource::Topic(name),
        GROUP => Resource::Group(name),
        _ => Resource::Cluster,
    };
    rights.require(operation, resource)
}

fn no_such_kind<T>() -> Result<T, Refusal> {
    invalid_request("only topics and brokers have settings in pipit")
}

/// `None` stands for a value that the cluster works out.
fn shown(settings: &BrokerSettings) -> Vec<Shown> {
    let (switch, text, int) = (1, 2, 3);
    let (groups, ms) = (&settings.groups, |it: std::time::Duration| it.as_millis().to_string());
    let own = [
        ("auto.create.topics.enable", switch, settings.auto_create.to_string()),
        (
            "connections.max.reauth.ms",
            5,
            ms(settings.auth.reauthenticate_after.unwrap_or_default()),
        ),
        ("delete.topic.enable", switch, "true".to_owned()),
        ("group.consumer.heartbeat.interval.ms", int, ms(groups.consumer_heartbeat_interval)),
        ("group.consumer.session.timeout.ms", int, ms(groups.consumer_session_timeout)),
        ("group.initial.rebalance.delay.ms", int, ms(groups.initial_rebalance_delay)),
        ("group.max.session.timeout.ms", int, ms(groups.max_session_timeout)),
        ("group.max.size", int, groups.max_members_per_group.to_string()),
        ("group.min.session.timeout.ms", int, ms(groups.min_session_timeout)),
        ("log.dirs", 7, settings.data_dir.clone()),
        ("log.segment.bytes", int, settings.segment_bytes.to_string()),
        ("offset.metadata.max.bytes", int, groups.max_offset_metadata_bytes.to_string()),
        ("offsets.retention.minutes", int, (groups.offsets_retention.as_secs() / 60).to_string()),
        ("transaction.max.timeout.ms", int, ms(crate::txn::MAX_TIMEOUT)),
    ];
    let of_topics = TOPIC_DEFAULTS.iter().filter_map(|&(name, of_topic)| {
        let setting = Setting::find(of_topic)?;
        Some((name, setting.values.type_code(), setting.default.map(str::to_owned)))
    });
    let optional = [
        ("broker.rack", text, None),
        ("node.id", int, settings.cluster.node_id.map(|id| id.to_string())),
        ("num.partitions", int, settings.default_partitions.map(|count| count.to_string())),
    ];
    let own = own.into_iter().map(|(name, kind, value)| (name, kind, Some(value)));
    own.chain(of_topics).chain(optional).collect()
}

/// Both requests in one shape: the older sets each value, and drops those that it does not name.
pub fn alterations<'a>(
    header: &RequestHeader<'_>,
    body: &'a [u8],
) -> Result<IncrementalAlterConfigsRequest<'a>, Malformed> {
    if header.api_key == ApiKey::IncrementalAlterConfigs {
        return header.body(body);
    }
    let AlterConfigsRequest { resources, validate_only } = header.body(body)?;
    let set = |ConfigEntry { name, value }| ConfigChange { name, config_operation: SET, value };
    let resources = resources.into_iter().map(|it| IncrementalAlterConfigsResource {
        resource_type: it.resource_type,
        resource_name: it.resource_name,
        configs: it.configs.into_iter().map(set).collect(),
    });
    Ok(IncrementalAlterConfigsRequest { resources: resources.collect(), validate_only })
}

/// Names and lengths are checked here too, so that what goes to the controller is small.
fn edits(changes: &[ConfigChange<'_>]) -> Result<Vec<(String, Edit)>, Refusal> {
    let mut seen = BTreeSet::new();
    let mut edits = Vec::new();
    for &ConfigChange { name, config_operation, value } in changes {
        if !seen.insert(name) {
            return invalid_request(format!("the request names \"{name:.80}\" twice"));
        }
        let edit: fn(String) -> Edit = match config_operation {
            DELETE => {
                edits.extend(Setting::find(name).map(|_| (name.to_owned(), Edit::Delete)));
                continue;
            }
            SET => Edit::Set,
            APPEND => Edit::Append,
            SUBTRACT => Edit::Subtract,
            _ => {
                return invalid_request(
                    "a setting is set, deleted, appended to or subtracted from",
                );
            }
        };
        let Some(value) = value else {
            return invalid_request(format!("the setting \"{name:.80}\" needs a value"));
        };
        Setting::named(name)?.check_length(value)?;
        edits.push((name.to_owned(), edit(value.to_owned())));
    }
    Ok(edits)
}

/// The defaults that depend on the broker.
pub struct Defaults {
    segment_bytes: String,
    when_full: &'static str,
}

impl Defaults {
    pub fn of(settings: &BrokerSettings) -> Self {
        let when_full = settings.replicas.when_full.name();
        Self { segment_bytes: settings.segment_bytes.to_string(), when_full }
    }

    /// Every setting of a topic that has `factor` replicas.
    pub fn describe<'a>(
        &'a self,
        given: &'a TopicSettings,
        factor: usize,
    ) -> impl Iterator<Item = DescribedConfig<'a>> {
        SETTINGS.iter().map(move |setting| {
            let (name, value) = (setting.name, given.value(setting.name));
            let default = setting.default.unwrap_or(match name {
                "segment.bytes" => &self.segment_bytes,
                "when.full" => self.when_full,
                _ => ["0", "1", "2"][usize::from(default_min_in_sync(factor))],
            });
            DescribedConfig {
                name,
                value: value.or(Some(default)),
                is_default: value.is_none(),
                config_source: if value.is_some() { SET_ON_TOPIC } else { DEFAULT },
                config_type: setting.values.type_code(),
                ..Default::default()
            }
        })
    }
}

impl Broker {
    pub(super) fn described_max(&self) -> usize {
        self.settings.limits.request_elements / ELEMENTS_PER_DESCRIPTION
    }

    pub(super) fn describe_configs(&mut self, to: ReplyTo, request: &DescribeConfigsRequest<'_>) {
        let Some((me, image)) = self.cluster.view() else { return };
        let (defaults, rights, most) =
            (Defaults::of(&self.settings), self.rights(to), self.described_max());
        let mut mine = self.settings.clone();
        mine.cluster.node_id = Some(me);
        let (mine, usual) = (shown(&mine), shown(&BrokerSettings::default()));
        let of_broker = || {
            mine.iter().zip(&usual).map(|((name, kind, value), (.., usual))| DescribedConfig {
                name,
                value: value.as_deref(),
                read_only: true,
                is_default: value == usual,
                config_source: if value == usual { DEFAULT } else { SET_ON_BROKER },
                config_type: *kind,
                ..Default::default()
            })
        };
        let describe = |place: usize, kind: i8, name: &str| match kind {
            _ if place >= most => Err(Refusal::new(
                ErrorCode::POLICY_VIOLATION,
                format!("ask for the settings of at most {most} topics at once"),
            )),
            TOPIC => {
                check_name(name)?;
                let (_, topic) = image.topic_named(name).ok_or_else(|| {
                    Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "there is no such topic")
                })?;
                let factor = topic.partitions.first().map_or(1, |it| it.target().len());
                Ok(defaults.describe(&topic.settings, factor).collect())
            }
            // What was set for all brokers through this protocol: nothing.
            BROKER if name.is_empty() => Ok(Vec::new()),
            GROUP => Ok(Vec::new()),
            BROKER if name.parse() == Ok(me.0) => Ok(of_broker().collect()),
            BROKER => {
                invalid_request(format!("this is broker {me}; ask each for its own settings"))
            }
            _ => no_such_kind(),
        };
        let results = request.resources.iter().enumerate().map(|(place, asked)| {
            let DescribeConfigsResource { resource_type, resource_name, .. } = *asked;
            let mut result =
                DescribeConfigsResult { resource_type, resource_name, ..Default::default() };
            let allowed =
                require(&rights, Operation::DescribeConfigs, resource_type, resource_name);
            match allowed.and_then(|()| describe(place, resource_type, resource_name)) {
                Ok(configs) => result.configs = configs,
                Err(Refusal { code, message }) => {
                    (result.error_code, result.error_message) =
                        (ErrorCode(code), Some(message.into()))
                }
            }
            if let Some(keys) = asked.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
                result.configs.retain(|config| keys.contains(&config.name));
            }
            for config in result.configs.iter_mut().filter(|_| request.include_synonyms) {
                let DescribedConfig { name, value, config_source: source, .. } = *config;
                config.synonyms = vec![DescribeConfigsSynonym { name, value, source }];
            }
            result
        });
        let response = DescribeConfigsResponse { results: results.collect(), ..Default::default() };
        self.connections.reply(to, &response);
    }

    pub(super) fn alter_configs(
        &mut self,
        api: ApiKey,
        to: ReplyTo,
        request: &IncrementalAlterConfigsRequest<'_>,
        body: &[u8],
    ) {
        let once =
            refuse_repeats(request.resources.iter().map(|it| (it.resource_type, it.resource_name)));
        let rights = self.rights(to);
        let items = request.resources.iter().map(|resource| {
            let (name, changes) = (resource.resource_name, &resource.configs);
            once(&(resource.resource_type, name))?;
            require(&rights, Operation::AlterConfigs, resource.resource_type, name)?;
            match resource.resource_type {
                TOPIC => {
                    let edits = edits(changes)?;
                    check_name(name)?;
                    Ok(Some(peer::Request::AlterSettings {
                        topic: name.to_owned(),
                        edits,
                        replaces_all: api == ApiKey::AlterConfigs,
                        only_asking: request.validate_only,
                    }))
                }
                // Kafka's tool for moving partitions ends by deleting throttles, set or not.
                BROKER if changes.iter().all(|it| it.config_operation == DELETE) => Ok(None),
                BROKER => invalid_request(
                    "a broker's settings are changed in its pipit.toml, and take effect when it restarts",
                ),
                _ => no_such_kind(),
            }
        });
        self.call_controller_if(api, to, body, items.collect(), ADMIN_TIMEOUT);
    }

    pub(super) fn answer_alter_configs(
        &mut self,
        api: ApiKey,
        to: ReplyTo,
        request: &IncrementalAlterConfigsRequest<'_>,
        outcomes: &[Outcome],
    ) {
        let responses = request.resources.iter().zip(outcomes).map(|(resource, outcome)| {
            let IncrementalAlterConfigsResource { resource_type, resource_name, .. } = *resource;
            let (error_code, error_message) = verdict(outcome);
            AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
        });
        let (responses, throttle_time_ms) = (responses.collect(), 0);
        if api == ApiKey::AlterConfigs {
            self.connections.reply(to, &AlterConfigsResponse { throttle_time_ms, responses });
        } else {
            self.connections
                .reply(to, &IncrementalAlterConfigsResponse { throttle_time_ms, responses });
        }
    }
}
