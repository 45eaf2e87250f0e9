//! Listing, making, changing and deleting topics, through Kafka's own requests.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Cluster;
use super::manage::{check, patience};
use crate::cli::Failure;
use crate::client::{REPLY_TIMEOUT, Setback};
use crate::wire::kafka::{
    ConfigChange, ConfigEntry, CreatableTopic, CreatePartitionsRequest, CreatePartitionsTopic,
    CreateTopicsRequest, DeleteTopicState, DeleteTopicsRequest, DescribeConfigsRequest,
    DescribeConfigsResource, DescribeLogDirsRequest, ErrorCode, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResource, MetadataRequest, MetadataRequestTopic,
};

const TOPIC_RESOURCE: i8 = 2;
const SET_ON_THE_TOPIC: i8 = 1;
const SET: i8 = 0;
const DELETE: i8 = 1;
/// How long a broker may look for the controller.
const TIMEOUT_MS: i32 = 6000;

pub struct Layout {
    pub name: String,
    pub is_internal: bool,
    pub partitions: Vec<Place>,
}

#[derive(Clone, Default, Serialize)]
pub struct Place {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

#[derive(Serialize)]
pub struct Setting {
    pub name: String,
    pub value: String,
    pub default: bool,
}

impl Setting {
    fn new(name: &str, value: Option<&str>, source: i8) -> Self {
        let (name, value) = (name.to_owned(), value.unwrap_or_default().to_owned());
        Self { name, value, default: source != SET_ON_THE_TOPIC }
    }
}

/// As the broker has filled it in. One that is too old to say leaves -1.
pub struct NewTopic {
    pub partitions: i32,
    pub replicas: i16,
    pub settings: Vec<Setting>,
}

/// One broker's.
pub struct Disk {
    pub room_bytes: Option<u64>,
    /// By `topic-index`.
    sizes: BTreeMap<String, u64>,
}

impl Disk {
    /// Of its largest replica.
    pub fn size_of(disks: &[Self], partition: &str) -> Option<u64> {
        disks.iter().filter_map(|disk| disk.sizes.get(partition)).max().copied()
    }
}

impl Cluster {
    /// Of one topic, or else of all, by name.
    pub fn layouts(&mut self, only: Option<&str>) -> Result<Vec<Layout>, Failure> {
        let topics =
            only.map(|name| vec![MetadataRequestTopic { name: Some(name), ..Default::default() }]);
        let request =
            MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
        patience().retry(|| {
            let mut layouts = BTreeMap::new();
            for topic in self.ask_any(&request)?.topics {
                let mut partitions = vec![Place::default(); topic.partitions.len()];
                for it in topic.partitions {
                    if let Some(place) = partitions.get_mut(it.partition_index as usize) {
                        let leader = Some(it.leader_id).filter(|&id| id >= 0);
                        *place =
                            Place { leader, replicas: it.replica_nodes, in_sync: it.isr_nodes };
                    }
                }
                let name = topic.name.unwrap_or_default().to_owned();
                layouts.insert(
                    name.clone(),
                    Layout { name, is_internal: topic.is_internal, partitions },
                );
            }
            Ok(layouts.into_values().collect())
        })
    }

    /// Of the brokers that answer, and allow it.
    pub fn disks(&mut self) -> Vec<Disk> {
        let _ = self.meet_the_rest();
        let mut disks = Vec::new();
        for address in self.addresses() {
            let request = DescribeLogDirsRequest { topics: None };
            let response =
                self.connection(&address).and_then(|it| it.call(&request, REPLY_TIMEOUT));
            for folder in response.map(|it| it.results).unwrap_or_default() {
                let mut sizes = BTreeMap::new();
                for topic in &folder.topics {
                    for it in &topic.partitions {
                        let name = format!("{}-{}", topic.name, it.partition_index);
                        sizes.insert(name, it.partition_size.max(0) as u64);
                    }
                }
                disks.push(Disk { room_bytes: folder.usable_bytes.try_into().ok(), sizes });
            }
        }
        disks
    }

    /// `None` if it exists already.
    pub fn create_topic(
        &mut self,
        name: &str,
        (num_partitions, replication_factor): (i32, i16),
        settings: &[(String, String)],
        validate_only: bool,
    ) -> Result<Option<NewTopic>, Failure> {
        let configs = settings.iter().map(|(name, value)| ConfigEntry { name, value: Some(value) });
        let (assignments, configs) = (Vec::new(), configs.collect());
        let topics =
            vec![CreatableTopic { name, num_partitions, replication_factor, assignments, configs }];
        let request = CreateTopicsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only };
        patience().retry(|| {
            let made = self.ask_any(&request)?.topics.pop().unwrap_or_default();
            if made.error_code == ErrorCode::TOPIC_ALREADY_EXISTS {
                return Ok(None);
            }
            check(&format!("create topic {name:?}"), made.error_code, &made.error_message)?;
            let settings = made.configs.iter().flatten();
            let settings =
                settings.map(|it| Setting::new(it.name, it.value, it.config_source)).collect();
            Ok(Some(NewTopic {
                partitions: made.num_partitions,
                replicas: made.replication_factor,
                settings,
            }))
        })
    }

    pub fn grow_topic(
        &mut self,
        name: &str,
        count: i32,
        validate_only: bool,
    ) -> Result<(), Failure> {
        let topics = vec![CreatePartitionsTopic { name, count, assignments: None }];
        let request = CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only };
        patience().retry(|| {
            let result = self.ask_any(&request)?.results.pop().unwrap_or_default();
            check(
                &format!("add partitions to topic {name:?}"),
                result.error_code,
                &result.error_message,
            )
        })
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<(), Failure> {
        let topics = vec![DeleteTopicState { name: Some(name), ..Default::default() }];
        let request =
            DeleteTopicsRequest { topics, topic_names: vec![name], timeout_ms: TIMEOUT_MS };
        patience().retry(|| {
            let result = self.ask_any(&request)?.responses.pop().unwrap_or_default();
            // The caller has seen it, so an earlier try has worked.
            if result.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                return Ok(());
            }
            check(&format!("delete topic {name:?}"), result.error_code, &result.error_message)
        })
    }

    pub fn settings(&mut self, name: &str) -> Result<Vec<Setting>, Setback> {
        let resource = DescribeConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name,
            configuration_keys: None,
        };
        let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
        let result = self.ask_any(&request)?.results.pop().unwrap_or_default();
        check(
            &format!("read the settings of topic {name:?}"),
            result.error_code,
            &result.error_message,
        )?;
        Ok(result
            .configs
            .iter()
            .map(|it| Setting::new(it.name, it.value, it.config_source))
            .collect())
    }

    pub fn change_settings(
        &mut self,
        name: &str,
        set: &[(String, String)],
        unset: &[String],
        validate_only: bool,
    ) -> Result<(), Failure> {
        let set = set.iter().map(|(name, value)| ConfigChange {
            name,
            config_operation: SET,
            value: Some(value),
        });
        let unset =
            unset.iter().map(|name| ConfigChange { name, config_operation: DELETE, value: None });
        let resource = IncrementalAlterConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name,
            configs: set.chain(unset).collect(),
        };
        let request = IncrementalAlterConfigsRequest { resources: vec![resource], validate_only };
        patience().retry(|| {
            let result = self.ask_any(&request)?.responses.pop().unwrap_or_default();
            check(&format!("change topic {name:?}"), result.error_code, &result.error_message)
        })
    }
}
