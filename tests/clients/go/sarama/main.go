// Command sarama produces and consumes with IBM's sarama.
package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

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

// scramClient lends franz-go's SCRAM to sarama, which has none of its own.
type scramClient struct {
	mechanism string
	session   sasl.Session
	first     []byte
	done      bool
}

func (c *scramClient) Begin(user, password, _ string) (err error) {
	login := scram.Auth{User: user, Pass: password}
	mechanism := login.AsSha256Mechanism()
	if c.mechanism == sarama.SASLTypeSCRAMSHA512 {
		mechanism = login.AsSha512Mechanism()
	}
	c.session, c.first, err = mechanism.Authenticate(context.Background(), "")
	return err
}

func (c *scramClient) Step(challenge string) (string, error) {
	if challenge == "" {
		return string(c.first), nil
	}
	done, response, err := c.session.Challenge([]byte(challenge))
	c.done = done
	return string(response), err
}

func (c *scramClient) Done() bool { return c.done }

func visit(topic string, visit program.Visit) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	config.Metadata.Retry.Max = 0
	config.Net.TLS.Enable, config.Net.TLS.Config = visit.TLS != nil, visit.TLS
	login := &config.Net.SASL
	login.Enable, login.Mechanism = visit.Mechanism != "", sarama.SASLMechanism(visit.Mechanism)
	login.User, login.Password = visit.User, visit.Password
	login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{mechanism: visit.Mechanism} }
	client, err := sarama.NewClient([]string{visit.Bootstrap}, config)
	if err != nil {
		return err
	}
	defer client.Close()

	producer, err := sarama.NewSyncProducerFromClient(client)
	if err != nil {
		return err
	}
	defer producer.Close()
	partition, offset, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(visit.Name)})
	if err != nil {
		return err
	}
	consumer, err := sarama.NewConsumerFromClient(client)
	if err != nil {
		return err
	}
	reader, err := consumer.ConsumePartition(topic, partition, offset)
	if err != nil {
		return err
	}
	if value := string((<-reader.Messages()).Value); value != visit.Name {
		return fmt.Errorf("read %q", value)
	}
	return reader.Close()
}

func main() { program.Main(produce, consume, visit) }
