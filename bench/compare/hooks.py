"""What the heap's and the locks' hooks add to an agent that samples only CPU time."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time

from running import Service, environment, spread, timed

SOURCE = os.path.abspath(f"{os.path.dirname(__file__)}/../../tests/workloads/burn.hpp")
JEMALLOC = {"LD_PRELOAD": "libjemalloc.so.2"}


def loops(build: str, folder: str) -> None:
    def nanos(variables: dict[str, str], *arguments: str, before: tuple[str, ...] = ()) -> float:
        output = subprocess.check_output([*before, f"{build}/bench/hook_cost", *arguments],
                                         env=variables, stderr=subprocess.DEVNULL, text=True)
        return float(next(line for line in output.splitlines() if line[:1].isdigit()))

    def agent(**settings: str) -> dict[str, str]:
        return environment(build, "sideband", 99, folder, **settings)

    for threads in ("1", "8"):
        work = ("malloc", threads)
        turns = [(nanos(agent(), *work), nanos(agent(heap="on"), *work), nanos(JEMALLOC, *work),
                  nanos(JEMALLOC | {"MALLOC_CONF": "prof:true"}, *work)) for _ in range(15)]
        tracked = nanos(dict(os.environ), *work, "200000",
                        before=("heaptrack", "-o", f"{folder}/heaptrack"))
        print(f"malloc and free, {threads} threads: {spread([turn[0] for turn in turns])} ns;",
              f"times that: sideband {spread([turn[1] / turn[0] for turn in turns], 2)},",
              f"jemalloc's profiler {spread([turn[3] / turn[2] for turn in turns], 2)},",
              f"heaptrack {tracked / turns[0][0]:.0f}", flush=True)
    added = [nanos(agent(locks="on"), "lock", "1") - nanos(agent(), "lock", "1") for _ in range(15)]
    print(f"lock and unlock: {spread(added)} ns more", flush=True)


def take_turn(service: Service) -> float:
    """The CPU time of a command, with that of the agent's threads."""
    service.send(signal.SIGCONT)
    rounds, cpu = service.rounds(), sum(service.cpu())
    time.sleep(0.2)
    per_round = (sum(service.cpu()) - cpu) / (service.rounds() - rounds)
    service.send(signal.SIGSTOP)
    return float(per_round)


def redis(build: str) -> None:
    with contextlib.ExitStack() as stack:
        services = [stack.enter_context(Service(build, "redis", "sideband", 99, heap=heap))
                    for heap in ("off", "on")]
        time.sleep(2)
        for service in services:
            service.send(signal.SIGSTOP)
        turns = [[take_turn(service) for service in services] for _ in range(30)]
        print(f"redis: {spread([on / off for off, on in turns], 3)} times the CPU time", flush=True)


def clang(build: str, folder: str) -> None:
    def seconds(heap: str) -> float:
        return timed(["clang++", "-std=c++20", "-include", "regex", "-fsyntax-only", SOURCE],
                     env=environment(build, "sideband", 99, folder, heap=heap))[0]
    print(f"clang: {spread([seconds('on') / seconds('off') for _ in range(12)], 3)} times")


def run(build: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        loops(build, folder)
        redis(build)
        clang(build, folder)
