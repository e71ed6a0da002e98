"""What Sideband costs by itself."""

import glob
import os
import signal
import statistics
import subprocess
import tempfile
import time

from running import Service, environment, health, spread, timed
from turns import interleave, time_a_round

SOURCE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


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
        more = [(time_a_round(service) - time_a_round(bare)) * 1e6 for _ in range(100)]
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

        def once(variables, threads):
            return subprocess.check_output([f"{build}/bench/start_cost", str(threads)],
                                           env=variables, text=True).split()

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
    with open(f"{service.folder}/day.sband", "wb") as file:
        timed([f"{build}/bench/repeat", recording, "8640"], stdout=file)
    tools = [f"{build}/bin/sideband", *filter(None, [os.environ.get("OTHER_SIDEBAND")])]
    for tool, times in zip(tools, interleave(tools, 5, lambda each: timed(
            [each, "report", file.name])[1])):
        peak = timed([tool, "report", file.name])[2]
        print(f"{tool} report: {spread(times, 2)} s, {peak:.0f} MiB")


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
