// Command load is the benchmark's client: it runs one load, with franz-go or nats.go, and prints what it measured as JSON.
//
// It is written in Go because broker and client share the machine, and a lighter client leaves more of it to the broker.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"time"
)

var (
	isNats      = flag.Bool("nats", false, "speak NATS JetStream, and not Kafka")
	bootstrap   = flag.String("bootstrap", "", "a broker's address")
	pids        = flag.String("pids", "", "the brokers' processes, between commas; their CPU time is counted")
	name        = flag.String("name", "", "of the topics or the stream")
	partitions  = flag.Int("partitions", 1, "how many there are under that name")
	replicas    = flag.Int("replicas", 1, "for create")
	unflushed   = flag.Bool("unflushed", false, "for create: NATS does not flush this stream, so that a backlog is soon written")
	size        = flag.Int("size", 100, "bytes in a record")
	connections = flag.Int("connections", 1, "how many sensors send at once")
	rate        = flag.Int("rate", 10, "records a second, where the load is paced")
	duration    = flag.Duration("duration", time.Second, "how long to send for")
	bytesMax    = flag.Int64("bytes", 1<<62, "bulk ends after this much, if that is sooner")
)

// A system is a kind of broker, as its stock client shows it.
type system interface {
	create(name string)
	// connect opens a producer of its own. A patient one may wait to fill its batches.
	connect(name string, isPatient bool) producer
	// count gives the number of records held, and read shows them from the first until `each` returns false.
	count(name string) int64
	read(name string, each func(value []byte) bool)
}

type producer interface {
	// send returns once the record is acknowledged, and post at once.
	send(partition int, value []byte)
	post(partition int, value []byte)
	// close waits for what was posted.
	close()
}

var ctx = context.Background()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func report(value any) {
	check(json.NewEncoder(os.Stdout).Encode(value))
}

func main() {
	flag.Parse()
	loads := map[string]func(system) result{"create": create, "sensors": sensors, "bulk": bulk, "live": live, "read": read, "relay": relay, "mixed": mixed}
	load, known := loads[flag.Arg(0)]
	if !known {
		log.Fatal("usage: load [flags] create|sensors|bulk|live|read|relay|mixed")
	}
	time.AfterFunc(*duration+10*time.Minute, func() { log.Fatal("the broker has not finished in ten minutes") })
	if *isNats {
		report(load(jetStream{}))
	} else {
		report(load(kafka{}))
	}
}
