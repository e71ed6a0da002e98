"""What Sideband costs a service that does little."""

import contextlib
import itertools
import os
import statistics
import subprocess
import time

from running import NOBODY, cpu_seconds, environment, read, spread
from turns import CONTESTANTS, Rows, interleave, ratios
from whole_services import open_folder


def brief_program(build: str) -> Rows:
    with open_folder(build) as folder:
        def run(contestant: tuple[str, int], millis: int) -> tuple[float, float]:
            """The milliseconds until main, and the CPU time."""
            profiler, user = contestant
            variables = environment(folder, profiler, 99, folder, dir=f"{folder}/out-{user}")
            start = time.monotonic_ns()
            with subprocess.Popen([f"{folder}/brief", str(millis)], env=variables, user=user,
                                  stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                usage = os.wait4(process.pid, 0)[2]
                assert process.stdout
                return (int(process.stdout.read()) - start) / 1e6, usage.ru_utime + usage.ru_stime

        def delays(count: int, pause: float) -> list[str]:
            def turn(contestant: tuple[str, int]) -> float:
                time.sleep(pause)
                return run(contestant, 0)[0]

            bare, *others = interleave(list(CONTESTANTS), count, turn)
            return [spread([own - base for own, base in zip(other, bare)]) for other in others]

        yield "A program of 0.3 s: CPU time over bare", *ratios(
            interleave(list(CONTESTANTS), 11, lambda contestant: run(contestant, 300)[1]))
        yield "Delay before `main`, ms", *delays(100, 0)
        # The kernel patches its scheduler for the first event, and back a second after the last.
        yield "The same as the host's first user of perf events", *delays(7, 0.7)


def idle(build: str) -> Rows:
    """All trees run at once. The first samples the host."""
    def proportional_kib(pids: list[int]) -> float:
        return statistics.median(int(read(f"/proc/{pid}/smaps_rollup").split("Pss:")[1].split()[0])
                                 for pid in pids)

    with open_folder(build) as folder, contextlib.ExitStack() as stack:
        trees = {}
        for count, (profiler, user) in itertools.product((0, 100), CONTESTANTS):
            parent = stack.enter_context(subprocess.Popen(
                [f"{folder}/family", "idle", str(count)] if count else ["cat"],
                user=user, stdin=subprocess.PIPE,
                env=environment(folder, profiler, 99, folder, dir=f"{folder}/{user}-{count}"),
                stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            assert parent.stdout
            children = map(int, itertools.islice(parent.stdout, count))
            trees[count, profiler, user] = [parent.pid, *children]
            time.sleep(0.1)
        time.sleep(11)
        before = {key: sum(map(cpu_seconds, pids)) for key, pids in trees.items()}
        time.sleep(20)
        spent = {key: sum(map(cpu_seconds, pids)) - before[key] for key, pids in trees.items()}
        for count, title in ((0, "An idle service"), (100, "A tree of 100 idle workers")):
            yield f"{title}, % of a core", *(
                f"{spent[count, profiler, user] * 5:.3f}" for profiler, user in CONTESTANTS[1:])
        added = [proportional_kib(trees[100, "sideband", user])
                 - proportional_kib(trees[100, "none", user]) for user in (0, NOBODY)]
        yield "Memory added to each of those workers, KiB", *(f"{each:.0f}" for each in added)
