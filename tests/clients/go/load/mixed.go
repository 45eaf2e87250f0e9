package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// Each producer has a new connection and a new id after this long, and one of two consumers leaves and joins again.
	visit       = 10 * time.Second
	keys        = 2000
	burstsApart = 5 * time.Second
	burstBytes  = 1 << 20
)

// mixed is a site's day, on the Kafka topics NAME-expiring and NAME-compacted. It reports once for each `visit`.
func mixed(system) result {
	expiring, compacted := *name+"-expiring", *name+"-compacted"
	var lock sync.Mutex
	var latencies []time.Duration
	var written, consumed atomic.Int64
	write := func(client *kgo.Client, records ...*kgo.Record) {
		check(client.ProduceSync(ctx, records...).FirstErr())
		written.Add(int64(len(records)))
	}
	running, stop := context.WithTimeout(ctx, *duration)
	defer stop()
	var writers sync.WaitGroup

	for sensor := range *connections {
		writers.Go(func() {
			time.Sleep(visit * time.Duration(sensor) / time.Duration(*connections))
			for number := int64(sensor); running.Err() == nil; {
				client, came := newClient(kgo.ProducerLinger(0)), time.Now()
				pace(*rate, func(step int64) bool {
					number += int64(*connections)
					record := &kgo.Record{Topic: expiring, Key: fmt.Append(nil, sensor), Value: payload(number, *size)}
					if step%2 == 1 {
						record.Topic, record.Key = compacted, fmt.Append(nil, number%keys)
					}
					sent := time.Now()
					write(client, record)
					lock.Lock()
					defer lock.Unlock()
					latencies = append(latencies, time.Since(sent))
					return time.Since(came) < visit && running.Err() == nil
				})
				client.Close()
			}
		})
	}
	writers.Go(func() {
		for client := newClient(); running.Err() == nil; time.Sleep(burstsApart) {
			var burst []*kgo.Record
			for number := range int64(burstBytes / 1024) {
				burst = append(burst, &kgo.Record{Topic: expiring, Value: payload(number, 1024)})
			}
			write(client, burst...)
		}
	})

	// Offsets, since compaction may drop a record before it is read, and a rebalance may repeat one.
	reached := map[string]int64{}
	consume := func(stay context.Context) {
		client := newClient(kgo.ConsumerGroup(*name), kgo.ConsumeTopics(expiring, compacted))
		defer client.Close()
		for stay.Err() == nil {
			client.PollFetches(stay).EachPartition(func(part kgo.FetchTopicPartition) {
				lock.Lock()
				defer lock.Unlock()
				if place, count := fmt.Sprint(part.Topic, part.Partition), len(part.Records); count > 0 {
					end := max(part.Records[count-1].Offset+1, reached[place])
					consumed.Add(end - reached[place])
					reached[place] = end
				}
			})
		}
	}
	go consume(ctx)
	go func() {
		for running.Err() == nil {
			stay, leave := context.WithTimeout(running, visit)
			consume(stay)
			leave()
		}
	}()

	for time.Sleep(visit); running.Err() == nil; time.Sleep(visit) {
		lock.Lock()
		report(result{Records: int64(len(latencies)), P50: percentile(latencies, 50), P99: percentile(latencies, 99)})
		latencies = nil
		lock.Unlock()
	}
	writers.Wait()
	for consumed.Load() != written.Load() {
		time.Sleep(time.Second)
	}
	return result{Records: written.Load()}
}
