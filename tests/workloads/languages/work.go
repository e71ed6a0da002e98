// work SECONDS: spends three times as long in heavy as in light, and keeps the runtime busy too.
package main

import (
	"encoding/json"
	"os"
	"sort"
	"strconv"
	"syscall"
	"time"
)

var (
	sink    uint64
	unit    = uint64(300_000)
	foreign = func() {} // with_c.go replaces it.
	finish  = func() {} // own_profiles.go replaces it.
)

//go:noinline
func spin(rounds uint64) {
	value := sink
	for round := uint64(0); round < rounds; round++ {
		value = value*value + round
	}
	sink = value
}

//go:noinline
func heavy() { spin(3 * unit) }

//go:noinline
func light() { spin(unit) }

//go:noinline
func mixed(done chan<- int) {
	table := map[string][]int{}
	for key := 0; key < 500; key++ {
		table[strconv.Itoa(key)] = make([]int, 10)
	}
	text, _ := json.Marshal(table)
	sort.Slice(text[:500], func(a, b int) bool { return text[a] < text[b] })
	done <- len(text) + os.Getppid()
}

//go:noinline
func outer() {
	// Turns of one length could keep in step with the samples.
	unit = 100_000 + unit*7919%400_009
	heavy()
	light()
	foreign()
	done := make(chan int)
	go mixed(done)
	<-done
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	duration, _ := time.ParseDuration(os.Args[1] + "s")
	for cpuTime() < duration {
		outer()
	}
	finish()
}
