package main

import (
	"encoding/binary"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

func create(broker system) result {
	broker.create(*name)
	return result{}
}

// sensors gives each connection one record in flight, which leaves all the batching to the broker. Each has a run of the partitions.
func sensors(broker system) result {
	var connected, finished sync.WaitGroup
	var isOver atomic.Bool
	begin := make(chan struct{})
	latencies := make([][]time.Duration, *connections)
	for sensor := range *connections {
		connected.Add(1)
		finished.Go(func() {
			first := sensor * *partitions / *connections
			count := max((sensor+1)**partitions / *connections - first, 1)
			client := broker.connect(*name, false)
			client.send(first, note(payload(0, *size)))
			connected.Done()
			<-begin
			for number := 0; !isOver.Load(); number++ {
				sent := time.Now()
				client.send(first+number%count, note(payload(int64(sensor+number), *size)))
				latencies[sensor] = append(latencies[sensor], time.Since(sent))
			}
		})
	}
	connected.Wait()
	return measure(func() (int64, []time.Duration) {
		close(begin)
		time.Sleep(*duration)
		isOver.Store(true)
		finished.Wait()
		all := slices.Concat(latencies...)
		return int64(len(all)), all
	})
}

// bulk sends from one client as fast as the broker takes it.
func bulk(broker system) result {
	client := broker.connect(*name, true)
	return measure(func() (records int64, _ []time.Duration) {
		var isOver atomic.Bool
		time.AfterFunc(*duration, func() { isOver.Store(true) })
		for ; records*int64(*size) < *bytesMax && !isOver.Load(); records++ {
			client.post(int(records%int64(*partitions)), note(payload(records, *size)))
		}
		client.close()
		return records, nil
	})
}

// live sends at the rate. It reports its latencies after -duration, and those since when its input ends.
func live(broker system) result {
	client := broker.connect(*name, false)
	client.send(0, note(payload(0, *size)))
	var isOver atomic.Bool
	phase := func() (latencies []time.Duration) {
		pace(*rate, func(number int64) bool {
			sent := time.Now()
			client.send(0, note(payload(number, *size)))
			latencies = append(latencies, time.Since(sent))
			return !isOver.Swap(false)
		})
		return latencies
	}
	time.AfterFunc(*duration, func() { isOver.Store(true) })
	report(phase())
	go func() {
		must(io.ReadAll(os.Stdin))
		isOver.Store(true)
	}()
	report(phase())
	return result{Digest: digest.Load()}
}

// read takes as many records as the broker says that it holds, so that the digest shows a surplus as well as a loss.
func read(broker system) result {
	held := broker.count(*name)
	return measure(func() (records int64, _ []time.Duration) {
		broker.read(*name, func(value []byte) bool {
			note(value)
			records++
			return records < held
		})
		return records, nil
	})
}

// relay times records from a producer, which does not wait for answers, to a consumer. The name must hold no records yet.
func relay(broker system) result {
	origin, total := time.Now(), int64(duration.Seconds()*float64(*rate))
	delays := make(chan time.Duration, total)
	go broker.read(*name, func(value []byte) bool {
		delays <- time.Since(origin) - time.Duration(binary.BigEndian.Uint64(value))
		return true
	})
	client := broker.connect(*name, false)
	post := func(number int64) {
		value := slices.Clone(payload(number, *size))
		binary.BigEndian.PutUint64(value, uint64(time.Since(origin)))
		client.post(int(number%int64(*partitions)), note(value))
	}
	// Until both ends are connected to every leader.
	for partition := range int64(*partitions) {
		post(partition)
		<-delays
	}
	return measure(func() (int64, []time.Duration) {
		pace(*rate, func(number int64) bool {
			post(number)
			return number+1 < total
		})
		client.close()
		all := make([]time.Duration, total)
		for place := range all {
			all[place] = <-delays
		}
		return total, all
	})
}
