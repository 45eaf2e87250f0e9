// Package program is the command line that the Go clients share. See ../../README.md.
package program

import (
	"bufio"
	"bytes"
	"log"
	"os"
	"strconv"
)

// Record is one line of input.
type Record struct{ Key, Value []byte }

// Main calls produce or consume, as the arguments say, and exits if that fails.
func Main(
	produce func(bootstrap, topic, codec, acks string, records []Record) error,
	consume func(bootstrap, topic, group string, count int) error,
) {
	args := os.Args[1:]
	switch {
	case len(args) == 5 && args[0] == "produce":
		check(produce(args[1], args[2], args[3], args[4], readRecords()))
	case len(args) == 5 && args[0] == "consume":
		count, err := strconv.Atoi(args[4])
		check(err)
		check(consume(args[1], args[2], args[3], count))
	default:
		log.Fatal("usage: produce BOOTSTRAP TOPIC CODEC ACKS | consume BOOTSTRAP TOPIC GROUP COUNT")
	}
}

func readRecords() []Record {
	var records []Record
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		key, value, _ := bytes.Cut(bytes.Clone(lines.Bytes()), []byte("\t"))
		records = append(records, Record{key, value})
	}
	check(lines.Err())
	return records
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
