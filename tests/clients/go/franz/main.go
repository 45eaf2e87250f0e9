// Command franz produces and consumes with franz-go.
package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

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

func main() { program.Main(produce, consume) }
