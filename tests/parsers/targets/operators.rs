//! What operators' tools say, for seeds.

use pipit::wire::kafka::*;

use super::clients::{COMPACTED_TOPIC, Client, TOPIC};

const TOPIC_RESOURCE: i8 = 2;

impl Client<'_> {
    pub fn alter_settings(&mut self) {
        let (resource_type, resource_name) = (TOPIC_RESOURCE, TOPIC);
        let given =
            [("retention.ms", "5000"), ("compression.type", "gzip"), ("segment.bytes", "65536")];
        let configs = given.map(|(name, value)| ConfigEntry { name, value: Some(value) }).into();
        let resources = vec![AlterConfigsResource { resource_type, resource_name, configs }];
        self.ask(&AlterConfigsRequest { resources, validate_only: false });
        let configs = vec![ConfigChange {
            name: "cleanup.policy",
            config_operation: 2,
            value: Some("compact"),
        }];
        let resources =
            vec![IncrementalAlterConfigsResource { resource_type, resource_name, configs }];
        self.ask(&IncrementalAlterConfigsRequest { resources, validate_only: false });
        let resources =
            [(resource_type, resource_name), (4, "0")].map(|(resource_type, resource_name)| {
                DescribeConfigsResource { resource_type, resource_name, configuration_keys: None }
            });
        self.ask(&DescribeConfigsRequest { resources: resources.into(), ..Default::default() });
    }

    pub fn alter_topics(&mut self) {
        let (name, timeout_ms) = (TOPIC, 5000);
        self.create_topic("alarms", 2, &[("max.message.bytes", "1000")]);
        let topics = vec![CreatePartitionsTopic { name, count: 4, assignments: None }];
        self.ask(&CreatePartitionsRequest { topics, timeout_ms, validate_only: false });
        let partitions =
            vec![ReassignablePartition { partition_index: 1, replicas: Some(vec![0]) }];
        let topics = vec![ReassignableTopic { name, partitions }];
        self.ask(&AlterPartitionReassignmentsRequest { topics, ..Default::default() });
        let topic_partitions = Some(vec![TopicPartitions { topic: name, partitions: vec![0, 2] }]);
        self.ask(&ElectLeadersRequest { topic_partitions, ..Default::default() });
        let partitions =
            (0..3).map(|partition_index| DeleteRecordsPartition { partition_index, offset: 1 });
        let topics = vec![DeleteRecordsTopic { name, partitions: partitions.collect() }];
        self.ask(&DeleteRecordsRequest { topics, timeout_ms });
        let topics = vec![DeleteTopicState { name: Some(COMPACTED_TOPIC), ..Default::default() }];
        self.ask(&DeleteTopicsRequest { topics, topic_names: vec![COMPACTED_TOPIC], timeout_ms });
    }

    pub fn manage(&mut self) {
        self.ask(&DescribeTopicPartitionsRequest::default());
        self.ask(&DescribeLogDirsRequest::default());
        self.ask(&DescribeQuorumRequest::default());
        for question in [
            r#""Status""#,
            r#"{"Change":{"order":"Rebalance","only_asking":false}}"#,
            r#"{"Change":{"order":{"Replicas":{"topic":"readings","count":2}},"only_asking":false}}"#,
            r#"{"Change":{"order":{"Remove":2},"only_asking":true}}"#,
            r#"{"Change":{"order":"Recover","only_asking":true}}"#,
        ] {
            self.ask(&ManageRequest { question: question.as_bytes() });
        }
    }
}
