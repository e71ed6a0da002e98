"""What Sideband costs by itself."""

import glob
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time

from peers import TURNS, take_turn
from running import Service, environment, perf_script, spread, timed

SOURCE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def health(build, folder):
    report = subprocess.check_output([f"{build}/bin/sideband", "report", "--json", f"{folder}/out"])
    return json.loads(report)["health"]


def steady(build):
    """Over one whole batch, after the first, which reads the symbol tables."""
    print("\n| | Hz | µs a sample | % of its CPU | added MiB | bytes a sample |")
    for workload in ("deep", "redis"):
        with Service(build, workload, "none", 0) as service:
            time.sleep(20.7)  # As long as below, since redis's own data grows.
            bare = service.mebibytes()
        for hz in (999, 99):
            with Service(build, workload, "sideband", hz) as service:
                time.sleep(10.7)
                start = service.cpu()
                time.sleep(10)
                own, agent = (end - first for first, end in zip(start, service.cpu()))
                added = service.mebibytes() - bare
            size = sum(map(os.path.getsize, glob.glob(f"{service.folder}/out/*.sband")))
            print(f"| {workload} | {hz} | {agent / (own + agent) / hz * 1e6:.1f} |"
                  f" {100 * agent / own:.2f} | {added:.1f} |"
                  f" {size / health(build, service.folder)['samples']:.1f} |", flush=True)
    with Service(build, "deep", "perf", 999) as service:
        time.sleep(2)
        start = service.cpu()
        time.sleep(5)
        own, recorder = (end - first for first, end in zip(start, service.cpu()))
    script, samples = perf_script(service.folder)
    print(f"perf on deep at 999 Hz: record {recorder / own / 999 * 1e6:.0f} µs a sample,"
          f" script {script / samples * 1e6:.0f}")


def idle(build):
    with Service(build, "idle", "sideband", 99) as own, \
            Service(build, "idle", "sideband", 99, bpf="host") as wide:
        time.sleep(11)
        readings = [(own.agent(), wide.agent())]
        for _ in range(5):
            time.sleep(10)
            readings.append((own.agent(), wide.agent()))
    # The median batch, since the first one with a kernel frame also reads kallsyms.
    for name, series in zip(("self", "host"), zip(*readings)):
        seconds, wakes = (statistics.median(end - start for start, end in zip(values, values[1:]))
                          for values in zip(*series))
        print(f"idle, BPF {name}: {wakes / 10:.1f} wake-ups a second,"
              f" {100 * seconds / 10:.3f}% of a core")


def host(build):
    """What a sample of the host costs the agent, with one CPU busy in the kernel."""
    with Service(build, "idle", "sideband", 999, bpf="host", interval="1h") as service, \
            Service(build, "switching", "none", 0):
        time.sleep(2)
        start = service.agent()[0]
        time.sleep(5)
        each = (service.agent()[0] - start) / 5 / 999 / os.cpu_count()
    print(f"host sampling: {each * 1e6:.1f} µs a sample")


def waits(build):
    """A round of this workload is one context switch."""
    with Service(build, "switching", "none", 0) as bare, \
            Service(build, "switching", "sideband", 99, off_cpu="on", interval="1h") as service:
        time.sleep(3)
        for each in (bare, service):
            each.send(signal.SIGSTOP)
        start = service.agent()[0], service.rounds()
        more = [(take_turn(service)[0] - take_turn(bare)[0]) * 1e6 for _ in range(TURNS)]
        agent = (service.agent()[0] - start[0]) / (service.rounds() - start[1]) * 1e6
    print(f"off-CPU: {spread(more, 2)} µs a context switch in the thread, {agent:.2f} in the agent")


def top_rate(build):
    with Service(build, f"deep {os.cpu_count()}", "sideband", 10000, interval="1s") as service:
        time.sleep(8.5)
    found = health(build, service.folder)
    print(f"10,000 Hz on every core: {found['samples']} samples at {found['rate_achieved']:.0f} Hz,"
          f" lost {found['samples_lost']}")


def start(build):
    with tempfile.TemporaryDirectory() as folder:
        on = environment(build, "sideband", 99, folder)
        del on["LD_PRELOAD"]

        def once(variables, threads=0, pause=0.0):
            time.sleep(pause)
            return subprocess.check_output([f"{build}/bench/start_cost", str(threads)],
                                           env=variables, text=True).split()

        # The kernel patches its scheduler for the first event on a thread, and back a second later.
        for title, variables, pause, runs in (("off", {}, 0, 51), ("on", on, 0, 15),
                                              ("on, as the host's first user of perf", on, 1.3, 5)):
            print(f"start, {title}:",
                  spread([float(once(variables, 0, pause)[0]) for _ in range(runs)]), "µs")
        print("| threads | start µs | descriptors | rings KiB | arrangement | µs a thread before |"
              " after |")
        for threads in (10, 200, 2000):
            for arrangement in ("threads", "cpus"):
                cells = once(on | {"SIDEBAND_ARRANGEMENT": arrangement}, threads)
                print(f"| {threads} | " + " | ".join(cells) + " |")


def day(build):
    """Batches of a second at 999 Hz have as many samples as those of ten at 99 Hz."""
    with Service(build, "redis", "sideband", 999, interval="1s") as service:
        time.sleep(12.5)
    (recording,) = glob.glob(f"{service.folder}/out/*.sband")
    for count in (864, 8640):
        with open(f"{service.folder}/day.sband", "wb") as file:
            timed([f"{build}/bench/repeat", recording, str(count)], stdout=file)
        _, seconds, peak = timed([f"{build}/bin/sideband", "report", file.name])
        print(f"report over {count} batches: {seconds:.2f} s, {peak:.0f} MiB")


def compiling(_build):
    """Each file takes turns with the one that it is compared with."""
    def seconds(text):
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as file:
            print(text, file=file, flush=True)
            return timed(["g++", "-std=c++20", "-O2", f"-I{SOURCE}/include", "-S", "-o", "-",
                          "-I/usr/include/concurrentqueue", file.name])[0]

    def including(names):
        return "".join(f"#include <{name}>\n" for name in names.split())

    regex = including("regex") + 'bool f(char* s) { return std::regex_match(s, std::regex{"a+"}); }'
    public = including("sideband/auto.hpp sideband/agent.hpp sideband/labels.hpp")
    for title, ours, base, runs in (
            ("labels.hpp", including("sideband/labels.hpp"), including("string atomic"), 5),
            ("compiled library", "#define SIDEBAND_COMPILED\n" + public,
             including("string vector optional chrono functional memory"), 5),
            ("header-only", including("sideband/auto.hpp"), regex, 3)):
        turns = [(seconds(ours), seconds(base)) for _ in range(runs)]
        own, other = map(statistics.median, zip(*turns))
        print(f"compiling, {title}: {own:.2f} s, {own / other:.1f} times {other:.2f} s")
