// Command load is the benchmark's client: it runs one load with franz-go and prints what it measured as JSON.
//
// It is written in Go because broker and client share the machine, and a lighter client leaves more of it to the broker.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"log"
	"math/rand"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	bootstrap   = flag.String("bootstrap", "", "a broker's address")
	topic       = flag.String("topic", "", "an existing topic")
	partitions  = flag.Int("partitions", 1, "how many partitions the topic has")
	records     = flag.Int("records", 1, "how many records to send or read")
	size        = flag.Int("size", 100, "bytes in a record; 0 for one line of -lines each")
	connections = flag.Int("connections", 1, "how many sensors send at once")
	lines       = flag.String("lines", "", "a file to take payloads from, in place of random bytes")
)

type result struct {
	Records int     `json:"records"`
	Bytes   int     `json:"bytes"`
	Seconds float64 `json:"seconds"`
	P50     float64 `json:"p50_ms,omitempty"`
	P99     float64 `json:"p99_ms,omitempty"`
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// payloads returns the values to send in rotation.
func payloads() [][]byte {
	text := make([]byte, 1<<20)
	rand.New(rand.NewSource(1)).Read(text)
	if *lines != "" {
		var err error
		text, err = os.ReadFile(*lines)
		check(err)
	}
	if len(text) == 0 {
		log.Fatalf("%s is empty", *lines)
	}
	if *size == 0 {
		return bytes.Split(bytes.TrimSuffix(text, []byte("\n")), []byte("\n"))
	}
	text = bytes.Repeat(text, *size/len(text)+1)
	return slices.Collect(slices.Chunk(text[:len(text)-len(text)%*size], *size))
}

// newProducer is idempotent with acks=all, as by default. It does not compress, so that the broker handles every byte that is counted.
func newProducer(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(*bootstrap),
		kgo.DefaultProduceTopic(*topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	)...)
	check(err)
	return client
}

func totalBytes(values [][]byte) int {
	total := 0
	for i := range *records {
		total += len(values[i%len(values)])
	}
	return total
}

// sensors gives each connection one record in flight, which leaves all the batching to the broker.
func sensors(ctx context.Context) result {
	values := payloads()
	latencies := make([]time.Duration, *records)
	var senders sync.WaitGroup
	start := time.Now()
	for first := range *connections {
		senders.Go(func() {
			client := newProducer(kgo.ProducerLinger(0))
			defer client.Close()
			for i := first; i < *records; i += *connections {
				sent := time.Now()
				check(client.ProduceSync(ctx, &kgo.Record{Partition: int32(i % *partitions), Value: values[i%len(values)]}).FirstErr())
				latencies[i] = time.Since(sent)
			}
		})
	}
	senders.Wait()
	seconds := time.Since(start).Seconds()
	slices.Sort(latencies)
	percentile := func(p int) float64 { return latencies[len(latencies)*p/100].Seconds() * 1000 }
	return result{*records, totalBytes(values), seconds, percentile(50), percentile(99)}
}

// bulk sends from one client as fast as the broker takes it.
func bulk(ctx context.Context) result {
	values := payloads()
	client := newProducer()
	defer client.Close()
	start := time.Now()
	for i := range *records {
		record := &kgo.Record{Partition: int32(i % *partitions), Value: values[i%len(values)]}
		client.Produce(ctx, record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(client.Flush(ctx))
	return result{Records: *records, Bytes: totalBytes(values), Seconds: time.Since(start).Seconds()}
}

// read fetches every partition from its start to its high watermark, so that the count shows a surplus as well as a loss.
func read(ctx context.Context) result {
	client, err := kgo.NewClient(kgo.SeedBrokers(*bootstrap), kgo.ConsumeTopics(*topic))
	check(err)
	defer client.Close()
	var total result
	start := time.Now()
	for finished := 0; finished < *partitions; {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			for _, record := range partition.Records {
				total.Records++
				total.Bytes += len(record.Value)
				if record.Offset+1 == partition.HighWatermark {
					finished++
				}
			}
		})
	}
	total.Seconds = time.Since(start).Seconds()
	return total
}

func main() {
	flag.Parse()
	load, known := map[string]func(context.Context) result{"sensors": sensors, "bulk": bulk, "read": read}[flag.Arg(0)]
	if !known {
		log.Fatal("usage: load [flags] sensors|bulk|read")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	check(json.NewEncoder(os.Stdout).Encode(load(ctx)))
}
