"""What the heap's and the locks' hooks add to an agent that samples only CPU time."""

import os
import re
import subprocess
import tempfile
import time

from running import QUIET, Service, environment, spread

ROOT = os.path.abspath(f"{os.path.dirname(__file__)}/../..")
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
                  nanos(JEMALLOC | {"MALLOC_CONF": "prof:true"}, *work)) for _ in range(7)]
        tracked = nanos(dict(os.environ), *work, "200000",
                        before=("heaptrack", "-o", f"{folder}/heaptrack"))
        print(f"malloc and free, {threads} threads: {spread([turn[0] for turn in turns])} ns;",
              f"times that: sideband {spread([turn[1] / turn[0] for turn in turns], 2)},",
              f"jemalloc's profiler {spread([turn[3] / turn[2] for turn in turns], 2)},",
              f"heaptrack {tracked / turns[0][0]:.0f}", flush=True)
    added = [nanos(agent(locks="on"), "lock", "1") - nanos(agent(), "lock", "1") for _ in range(21)]
    print(f"lock and unlock: {spread(added)} ns more", flush=True)


def agents_share(build: str, pid: int, seconds: int) -> float:
    """In percent of the samples that a second profiler takes from outside."""
    tool = f"{build}/bin/sideband"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call([tool, "record", "--no-bpf", "--hz", "3999", "-o", folder, "-p",
                               str(pid), "--duration", f"{seconds}s"], **QUIET)
        folded = subprocess.check_output([tool, "export", "-f", "folded", "-o", "-", folder],
                                         text=True, stderr=subprocess.DEVNULL)
    stacks = [line.rsplit(" ", 1) for line in folded.splitlines()]
    own = re.compile(r"::Thread::run\(|::AllocationSampler::|sideband::[^;]*$")
    return 100 * (sum(int(count) for stack, count in stacks if own.search(stack))
                  / sum(int(count) for _, count in stacks))


def redis(build: str, _: str, heap: str) -> float:
    with Service(build, "redis", "sideband", 99, heap=heap) as service:
        time.sleep(2)
        return agents_share(build, service.process.pid, 8)


def clang(build: str, folder: str, heap: str) -> float:
    command = ["clang++", "-std=c++20", "-O2", "-c", "-o", "/dev/null", f"-I{ROOT}/include",
               "-isystem", "/usr/include/concurrentqueue", f"{ROOT}/src/agent.cpp"]
    with subprocess.Popen(command, env=environment(build, "sideband", 99, folder, heap=heap),
                          **QUIET) as compiler:
        time.sleep(3)
        share = agents_share(build, compiler.pid, 8)
        compiler.kill()
    return share


def run(build: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        loops(build, folder)
        for program in (redis, clang):
            off, on = (program(build, folder, heap) for heap in ("off", "on"))
            print(f"{program.__name__}: {off:.2f}% of its CPU time, and {on:.2f}% with the heap")
