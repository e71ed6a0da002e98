package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [][]byte

func create(name string) *os.File {
	file, err := os.Create(name)
	if err != nil {
		panic(err)
	}
	return file
}

// Go's own profiler writes cpu.pprof and heap.pprof.
func init() {
	runtime.MemProfileRate = 4096
	if err := pprof.StartCPUProfile(create("cpu.pprof")); err != nil {
		panic(err)
	}
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("route", "/pay")))
	finish = func() {
		pprof.StopCPUProfile()
		kept = append(kept, make([]byte, 1<<20))
		runtime.GC()
		if err := pprof.WriteHeapProfile(create("heap.pprof")); err != nil {
			panic(err)
		}
	}
}
