// Command sarama produces and consumes with IBM's sarama.
package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/IBM/sarama"

	"clients/program"
)

var acksLevels = map[string]sarama.RequiredAcks{"0": sarama.NoResponse, "1": sarama.WaitForLocal, "all": sarama.WaitForAll}

func produce(bootstrap, topic, codec, acks string, records []program.Record) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // SyncProducer demands it.
	if acks != "default" {
		config.Producer.RequiredAcks = acksLevels[acks]
	}
	if codec != "default" {
		if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
			return err
		}
	}
	producer, err := sarama.NewSyncProducer([]string{bootstrap}, config)
	if err != nil {
		return err
	}

	var messages []*sarama.ProducerMessage
	for _, record := range records {
		key, value := sarama.ByteEncoder(record.Key), sarama.ByteEncoder(record.Value)
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: key, Value: value})
	}
	if err := producer.SendMessages(messages); err != nil {
		return err
	}
	return producer.Close()
}

// printer prints records until none remain to be read, then calls done.
type printer struct {
	remaining atomic.Int64
	done      context.CancelFunc
}

func (*printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (p *printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Printf("%s\t%s\n", message.Key, message.Value)
		session.MarkMessage(message, "")
		if p.remaining.Add(-1) == 0 {
			p.done()
		}
	}
	return nil
}

func consume(bootstrap, topic, group string, count int) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if os.Getenv("AS_TELEGRAF") != "" {
		config.Version = sarama.V0_10_2_0
	}
	consumer, err := sarama.NewConsumerGroup([]string{bootstrap}, group, config)
	if err != nil {
		return err
	}

	ctx, done := context.WithCancel(context.Background())
	defer done()
	handler := &printer{done: done}
	handler.remaining.Store(int64(count))
	for ctx.Err() == nil {
		if err := consumer.Consume(ctx, []string{topic}, handler); err != nil {
			return err
		}
	}
	return consumer.Close()
}

func main() { program.Main(produce, consume) }
