// Package program is the command line that the Go clients share. See ../../README.md.
package program

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

// Record is one line of input.
type Record struct{ Key, Value []byte }

// Visit is one way to connect. TLS is nil for plain text.
type Visit struct {
	Name, Bootstrap, Mechanism, User, Password string
	TLS                                        *tls.Config
}

// Main calls produce, consume or visit, as the arguments say, and exits if one of the first two fails.
func Main(
	produce func(bootstrap, topic, codec, acks string, records []Record) error,
	consume func(bootstrap, topic, group string, count int) error,
	visit func(topic string, visit Visit) error,
) {
	args := os.Args[1:]
	switch {
	case len(args) == 5 && args[0] == "produce":
		check(produce(args[1], args[2], args[3], args[4], readRecords()))
	case len(args) == 5 && args[0] == "consume":
		count, err := strconv.Atoi(args[4])
		check(err)
		check(consume(args[1], args[2], args[3], count))
	case len(args) == 2 && args[0] == "visit":
		for _, line := range readRecords() {
			outcome := "ok"
			if err := visit(args[1], parseVisit(line)); err != nil {
				outcome = fmt.Sprintf("%q", err)
			}
			fmt.Printf("%s\t%s\n", line.Key, outcome)
		}
	default:
		log.Fatal("usage: produce BOOTSTRAP TOPIC CODEC ACKS | consume BOOTSTRAP TOPIC GROUP COUNT | visit TOPIC")
	}
}

func parseVisit(line Record) Visit {
	fields := strings.Split(string(line.Value), "\t")
	visit := Visit{Name: string(line.Key), Bootstrap: fields[0], Mechanism: fields[4], User: fields[5], Password: fields[6]}
	if ca := fields[1]; ca != "" {
		pem, err := os.ReadFile(ca)
		check(err)
		visit.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		visit.TLS.RootCAs.AppendCertsFromPEM(pem)
	}
	if certificate, key := fields[2], fields[3]; certificate != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		check(err)
		visit.TLS.Certificates = []tls.Certificate{pair}
	}
	return visit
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
