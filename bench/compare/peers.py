"""Sideband beside the floor, perf and gperftools."""

import contextlib
import signal
import statistics
import tempfile
import time

from running import (PROFILERS, Service, environment, perf_record, perf_script, spread, timed)

TURNS = 25
TURN_SECONDS = 0.08


def take_turn(service):
    """Per round: the CPU time of the service's threads, and the time on the clock."""
    service.send(signal.SIGCONT)
    time.sleep(0.005)
    before = service.rounds(), service.cpu()[0], time.monotonic()
    time.sleep(TURN_SECONDS)
    after = service.rounds(), service.cpu()[0], time.monotonic()
    service.send(signal.SIGSTOP)
    rounds, cpu, clock = (last - first for first, last in zip(before, after))
    return cpu / max(rounds, 1), clock / max(rounds, 1)


def interleave(build, workload, hz):
    """All run at once, but only one is not stopped, so that each sees the same noise."""
    with contextlib.ExitStack() as stack:
        services = {name: stack.enter_context(Service(build, workload, name, hz, interval="1h"))
                    for name in PROFILERS}
        time.sleep(3)
        for service in services.values():
            service.send(signal.SIGSTOP)
        start = {name: service.cpu() for name, service in services.items()}
        turns = [{name: take_turn(service) for name, service in services.items()}
                 for _ in range(TURNS)]
        cells = []
        for name in PROFILERS[1:]:
            own, profiler = (end - first for first, end in zip(start[name], services[name].cpu()))
            part = 0 if hz > 99 else 1
            more = spread([100 * (turn[name][part] / turn["none"][part] - 1) for turn in turns])
            cells.append(more + (f" + {100 * profiler / own:.1f}" if profiler and hz > 99 else ""))
        if hz > 99:
            services["perf"].stop()
            cpu, samples = perf_script(services["perf"].folder)
            cells.append(f"{cpu / samples * 1e6:.0f}")
        print(f"| {workload} | " + " | ".join(cells) + " |", flush=True)


def compile_with_clang(build):
    """A short life, so each profiler's start and its reading of symbols count too."""
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/input.cpp", "w", encoding="utf-8") as file:
            file.write("#include <sstream>\n#include <map>\n"
                       "auto f(int i) { return std::map<int, std::stringstream>{}[i].str(); }\n")
        command = ["clang++", "-std=c++20", "-O2", "-S", "-o", "-", f"{folder}/input.cpp"]
        rounds = [{name: timed((perf_record(99, folder) if name == "perf" else []) + command,
                               env=environment(build, name, 99, folder))
                   for name in PROFILERS} for _ in range(5)]
        print("\nclang at 99 Hz, whole runs: more CPU time in ms, and more memory in MiB")
        for name in PROFILERS[1:]:
            memory = statistics.median(turn[name][2] - turn["none"][2] for turn in rounds)
            print(f"{name}: {spread([1000 * (turn[name][0] - turn['none'][0]) for turn in rounds])}"
                  f" ms, {memory:.1f} MiB")
        print(f"of {rounds[0]['none'][0]:.2f} s; perf script {perf_script(folder)[0]:.2f} s")


def run(build):
    for hz, title in ((2999, "% more CPU time in the service's threads + in the profiler's; "
                             "last, µs a sample for perf script"), (99, "% more time a round")):
        print(f"\n{hz} Hz: {title}\n| | " + " | ".join(PROFILERS[1:]) + " |")
        for workload in ("deep", "redis", "switching", "churn", "bpf"):
            interleave(build, workload, hz)
    compile_with_clang(build)
