package main

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const patience = 5 * time.Minute

// A name is one stream in files, with a subject for each partition.
type jetStream struct{}

type natsProducer struct {
	client   jetstream.JetStream
	subjects []string
}

func dial() jetstream.JetStream {
	return must(jetstream.New(
		must(nats.Connect(*bootstrap, nats.Timeout(patience))),
		jetstream.WithDefaultTimeout(patience),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { check(err) }),
	))
}

func (jetStream) create(name string) {
	config := jetstream.StreamConfig{Name: name, Subjects: []string{name + ".*"}, Replicas: *replicas}
	if *unflushed {
		config.PersistMode = jetstream.AsyncPersistMode
	}
	must(dial().CreateStream(ctx, config))
}

func (jetStream) connect(name string, _ bool) producer {
	subjects := make([]string, *partitions)
	for partition := range subjects {
		subjects[partition] = fmt.Sprintf("%s.%d", name, partition)
	}
	return natsProducer{dial(), subjects}
}

func (jetStream) count(name string) int64 {
	return int64(must(dial().Stream(ctx, name)).CachedInfo().State.Msgs)
}

// An ordered consumer stores and acknowledges nothing, like a Kafka consumer without a group.
func (jetStream) read(name string, each func(value []byte) bool) {
	consumer := must(dial().OrderedConsumer(ctx, name, jetstream.OrderedConsumerConfig{}))
	messages := must(consumer.Messages(jetstream.PullMaxMessages(4096)))
	for each(must(messages.Next()).Data()) {
	}
}

func (it natsProducer) send(partition int, value []byte) {
	must(it.client.Publish(ctx, it.subjects[partition], value))
}

func (it natsProducer) post(partition int, value []byte) {
	must(it.client.PublishAsync(it.subjects[partition], value, jetstream.WithStallWait(patience)))
}

func (it natsProducer) close() {
	<-it.client.PublishAsyncComplete()
}
