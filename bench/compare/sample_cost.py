"""What one sample of a stack of 30 frames costs, beside the kernel's floor and other profilers."""

import os
import signal
import statistics
import time

from running import NOBODY, Service, cpu_seconds, health, perf_script, spread, timed
from turns import Rows, interleave, stopped, take_turn

TICK_HZ = 250  # The most that timers reach with the usual kernel.
PEERS = ("perf", "gperftools") + (("async-profiler",) if "ASYNC_PROFILER" in os.environ else ())


def interruptions(build: str, profilers: list[tuple[str, int]]) -> list[list[float]]:
    """The microseconds for which each sample holds up its thread."""
    def turn(service: Service) -> float:
        cpu, nanos = take_turn(service, 0.04)
        return nanos / 1000 / cpu / TICK_HZ

    services = [Service(build, "interrupted", profiler, TICK_HZ, user, bpf="self")
                for profiler, user in [("none", 0), *profilers]]
    with stopped(services, 4):
        # The profilers' own threads and this one must not count as interruptions.
        first, *_, last = sorted(cpus := os.sched_getaffinity(0))
        for service in services:
            for task in os.listdir(f"/proc/{service.process.pid}/task"):
                is_main = int(task) == service.process.pid
                os.sched_setaffinity(int(task), {last if is_main else first})
        os.sched_setaffinity(0, {first})
        bare, *others = interleave(services, 120, turn)
        os.sched_setaffinity(0, cpus)
    return [[own - base for own, base in zip(other, bare)] for other in others]


def agent_micros(build: str, user: int, hz: int) -> float:
    """In the agent's threads, over one batch after the first."""
    with Service(build, "deep", "sideband", hz, user, bpf="self") as service:
        time.sleep(10.5)
        start = service.cpu()
        time.sleep(10)
        own, agent = (end - first for first, end in zip(start, service.cpu()))
    return float(1e6 * agent / own / health(build, service.folder)["rate_achieved"])


def peer_micros(build: str, peer: str, hz: int) -> float:
    """Outside the sampled thread: recording and naming a profile of ten seconds."""
    with Service(build, "deep", peer, hz) as service:
        time.sleep(0.5)
        start = service.cpu()
        time.sleep(10)
        own, recorder = (end - first for first, end in zip(start, service.cpu()))
        if peer != "perf":
            before = cpu_seconds(service.process.pid)
            service.send(signal.SIGUSR1)
            usage = os.wait4(service.process.pid, 0)[2]
            naming = usage.ru_utime + usage.ru_stime - before
    if peer == "perf":
        naming, samples = perf_script(service.folder)
        return 1e6 * (recorder / own / hz + naming / samples)
    if peer == "gperftools":
        command = ["go", "tool", "pprof", "-raw", f"{build}/bench/loads",
                   f"{service.folder}/profile"]
        naming += min(timed(command)[0] for _ in range(2))
    return 1e6 * naming / before / hz


def whole_sample(build: str) -> Rows:
    peers = [(peer, 0) for peer in PEERS]
    root, user, control, *others = interruptions(build, [
        ("sideband", 0), ("sideband", NOBODY), ("none", 0), ("floor", 0), ("timer-floor", NOBODY),
        *peers])
    yield "A sample holds up its thread, µs", spread(root), spread(user), spread(control)
    yield "The same for the kernel's floor", spread(others[0]), spread(others[1])
    agents = [agent_micros(build, who, TICK_HZ) for who in (0, NOBODY)]
    yield "A sample in the agent's threads, µs", *(f"{agent:.1f}" for agent in agents)
    yield "Both together, over the floor", *(
        f"{(statistics.median(own) + agent) / statistics.median(floor):.1f}"
        for own, agent, floor in zip((root, user), agents, others))
    for peer, held in zip(PEERS, others[2:]):
        yield (f"{peer}: in the thread + to record and name, µs",
               f"{spread(held)} + {peer_micros(build, peer, TICK_HZ):.1f}")


def named_stack(build: str) -> Rows:
    ours, perfs = agent_micros(build, 0, 999), peer_micros(build, "perf", 999)
    yield ("The agent's threads over `perf record` and `perf script`, at 999 Hz",
           f"1/{perfs / ours:.0f} ({ours:.1f} µs, {perfs:.0f} µs)")
