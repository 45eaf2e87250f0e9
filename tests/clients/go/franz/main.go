// Command franz produces and consumes with franz-go.
package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"clients/program"
)

var codecs = map[string]kgo.CompressionCodec{
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

// franz-go refuses to be idempotent below acks=all.
var acksOptions = map[string][]kgo.Opt{
	"0":   {kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()},
	"1":   {kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()},
	"all": {kgo.RequiredAcks(kgo.AllISRAcks())},
}

func produce(bootstrap, topic, codec, acks string, records []program.Record) error {
	options := append([]kgo.Opt{kgo.SeedBrokers(bootstrap)}, acksOptions[acks]...)
	if codec != "default" {
		options = append(options, kgo.ProducerBatchCompression(codecs[codec]))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	var messages []*kgo.Record
	for _, record := range records {
		messages = append(messages, &kgo.Record{Topic: topic, Key: record.Key, Value: record.Value})
	}
	return client.ProduceSync(context.Background(), messages...).FirstErr()
}

func consume(bootstrap, topic, group string, count int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrap), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()

	for count > 0 {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(record *kgo.Record) { fmt.Printf("%s\t%s\n", record.Key, record.Value) })
		count -= fetches.NumRecords()
	}
	return client.CommitUncommittedOffsets(context.Background())
}

func visit(topic string, visit program.Visit) error {
	options := []kgo.Opt{kgo.SeedBrokers(visit.Bootstrap), kgo.ConsumeTopics(topic), kgo.DialTLSConfig(visit.TLS)}
	switch login := (scram.Auth{User: visit.User, Pass: visit.Password}); visit.Mechanism {
	case "PLAIN":
		options = append(options, kgo.SASL(plain.Auth{User: visit.User, Pass: visit.Password}.AsMechanism()))
	case "SCRAM-SHA-256":
		options = append(options, kgo.SASL(login.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		options = append(options, kgo.SASL(login.AsSha512Mechanism()))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	// Producing would retry a refused login for ever.
	ctx := context.Background()
	if err := client.Ping(ctx); err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte(visit.Name)}).FirstErr(); err != nil {
		return err
	}
	for {
		fetches := client.PollFetches(ctx)
		found := slices.ContainsFunc(fetches.Records(), func(record *kgo.Record) bool { return string(record.Value) == visit.Name })
		if err := fetches.Err(); err != nil || found {
			return err
		}
	}
}

func main() { program.Main(produce, consume, visit) }
