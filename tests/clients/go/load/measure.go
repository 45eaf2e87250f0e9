package main

import (
	"hash/crc32"
	"math/rand"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

type result struct {
	// Of the measured part.
	Records int64   `json:"records"`
	Bytes   int64   `json:"bytes"`
	Seconds float64 `json:"seconds"`
	CPU     float64 `json:"cpu_seconds"`
	P50     float64 `json:"p50_ms"`
	P99     float64 `json:"p99_ms"`
	Longest float64 `json:"longest_ms"`
	// Of every record that was sent or read, in any order.
	Digest uint32 `json:"digest"`
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	digest     atomic.Uint32
	noise      = make([]byte, 1<<20)
)

func init() {
	rand.New(rand.NewSource(1)).Read(noise)
}

// note adds a record to the digest.
func note(value []byte) []byte {
	digest.Add(crc32.Checksum(value, castagnoli))
	return value
}

// payload gives random bytes, which nothing can compress.
func payload(number int64, size int) []byte {
	start := int(number % int64(len(noise)/size))
	return noise[start*size:][:size]
}

// brokerCPU is the user and system time of all the brokers' threads.
func brokerCPU() time.Duration {
	var total time.Duration
	for _, pid := range strings.FieldsFunc(*pids, func(letter rune) bool { return letter == ',' }) {
		var used unix.Timespec
		// The clock that clock_getcpuclockid(3) gives.
		check(unix.ClockGettime(int32(^must(strconv.Atoi(pid))<<3|2), &used))
		total += time.Duration(used.Nano())
	}
	return total
}

// measure times `work`, which says how many records it moved, and the latencies if it has any.
func measure(work func() (int64, []time.Duration)) result {
	cpu, start := brokerCPU(), time.Now()
	records, latencies := work()
	return result{
		Seconds: time.Since(start).Seconds(),
		CPU:     (brokerCPU() - cpu).Seconds(),
		Records: records,
		Bytes:   records * int64(*size),
		P50:     percentile(latencies, 50),
		P99:     percentile(latencies, 99),
		Longest: percentile(latencies, 100),
		Digest:  digest.Load(),
	}
}

// percentile is in milliseconds.
func percentile(latencies []time.Duration, rank int) float64 {
	if len(latencies) == 0 {
		return 0
	}
	slices.Sort(latencies)
	return latencies[(len(latencies)*rank+99)/100-1].Seconds() * 1000
}

// pace calls `step` that often in a second, and catches up after a delay, until it returns false.
func pace(perSecond int, step func(number int64) bool) {
	start := time.Now()
	for number := int64(0); step(number); number++ {
		time.Sleep(time.Until(start.Add(time.Duration(number+1) * time.Second / time.Duration(perSecond))))
	}
}
