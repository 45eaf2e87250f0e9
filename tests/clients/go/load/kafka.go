package main

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// For each request franz-go walks all the partitions of the topics that it knows, so large topics would measure the client.
const topicPartitions = 10

type kafka struct{}

type kafkaProducer struct {
	client *kgo.Client
	topics []string
}

func newClient(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(*bootstrap))...))
}

// topicsOf gives the topics that hold a name's partitions.
func topicsOf(name string) (topics []string) {
	for first := 0; first < *partitions; first += topicPartitions {
		topics = append(topics, fmt.Sprintf("%s-%d", name, len(topics)))
	}
	return topics
}

func partitionsIn(topicNumber int) int32 {
	return int32(min(*partitions-topicNumber*topicPartitions, topicPartitions))
}

func (kafka) create(name string) {
	request := kmsg.NewPtrCreateTopicsRequest()
	inSync := kmsg.CreateTopicsRequestTopicConfig{Name: "min.insync.replicas", Value: kmsg.StringPtr(fmt.Sprint(*replicas/2 + 1))}
	for number, topic := range topicsOf(name) {
		request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{
			Topic: topic, NumPartitions: partitionsIn(number), ReplicationFactor: int16(*replicas),
			Configs: []kmsg.CreateTopicsRequestTopicConfig{inSync},
		})
	}
	for _, topic := range must(request.RequestWith(ctx, newClient())).Topics {
		check(kerr.ErrorForCode(topic.ErrorCode))
	}
}

// The producer is idempotent with acks=all, as by default. It does not compress, so that the broker handles every byte that is counted.
func (kafka) connect(name string, isPatient bool) producer {
	options := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression())}
	if !isPatient {
		options = append(options, kgo.ProducerLinger(0))
	}
	return kafkaProducer{newClient(options...), topicsOf(name)}
}

func (kafka) count(name string) (records int64) {
	request := kmsg.NewPtrListOffsetsRequest()
	for number, topic := range topicsOf(name) {
		asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for partition := range partitionsIn(number) {
			latest := kmsg.ListOffsetsRequestTopicPartition{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: -1}
			asked.Partitions = append(asked.Partitions, latest)
		}
		request.Topics = append(request.Topics, asked)
	}
	for _, topic := range must(request.RequestWith(ctx, newClient())).Topics {
		for _, partition := range topic.Partitions {
			check(kerr.ErrorForCode(partition.ErrorCode))
			records += partition.Offset
		}
	}
	return records
}

func (kafka) read(name string, each func(value []byte) bool) {
	client := newClient(kgo.ConsumeTopics(topicsOf(name)...))
	for {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		for record := range fetches.RecordsAll() {
			if !each(record.Value) {
				return
			}
		}
	}
}

func (it kafkaProducer) record(partition int, value []byte) *kgo.Record {
	return &kgo.Record{Topic: it.topics[partition/topicPartitions], Partition: int32(partition % topicPartitions), Value: value}
}

func (it kafkaProducer) send(partition int, value []byte) {
	check(it.client.ProduceSync(ctx, it.record(partition, value)).FirstErr())
}

func (it kafkaProducer) post(partition int, value []byte) {
	it.client.Produce(ctx, it.record(partition, value), func(_ *kgo.Record, err error) { check(err) })
}

func (it kafkaProducer) close() {
	check(it.client.Flush(ctx))
}
