"""What Sideband costs a busy service."""

import contextlib
import glob
import os
import signal
import subprocess
import time

from running import NOBODY, QUIET, Service, health, spread
from turns import CONTESTANTS, Rows, interleave, ratios, stopped, time_a_round
from whole_services import AS_CAPABLE, AS_NOBODY, POSTGRES, open_folder, postgres


def redis(build: str) -> Rows:
    """Over three batches, after the first."""
    shares, mebibytes, sizes = [], [], []
    for profiler, user in CONTESTANTS:
        with Service(build, "redis", profiler, 99, user) as service:
            time.sleep(10.5)
            readings = [service.cpu()]
            for _ in range(3 if profiler != "none" else 1):
                time.sleep(10)
                readings.append(service.cpu())
            mebibytes.append(service.mebibytes())
        if profiler != "none":
            each = sorted(100 * (end[1] - start[1]) / (end[0] - start[0])
                          for start, end in zip(readings, readings[1:]))
            shares.append(f"{each[0]:.2f} to {each[-1]:.2f}")
            size = sum(map(os.path.getsize, glob.glob(f"{service.folder}/out/*")))
            size -= sum(map(os.path.getsize, glob.glob(f"{service.folder}/out/*.journal")))
            sizes.append(f"{size / health(build, service.folder)['samples']:.0f}")
    yield "The agent's share of a busy redis, %", *shares
    yield "Memory added to redis, with rings, MiB", *(
        f"{each - mebibytes[0]:.1f}" for each in mebibytes[1:])
    yield "Disk for a sample of redis, bytes", *sizes


def latency(build: str) -> Rows:
    """One client asks each server in turn for a list of 100 items."""
    times: dict[Service, list[int]] = {}

    def turn(service: Service) -> float:
        assert service.redis
        for _ in range(100):
            start = time.perf_counter_ns()
            service.redis.sendall(b"LRANGE list 0 -1\r\n")
            service.redis.recv(65536)
            times[service].append(time.perf_counter_ns() - start)
        return 0

    with contextlib.ExitStack() as stack:
        services = [stack.enter_context(Service(build, "redis alone", profiler, 99, user))
                    for profiler, user in CONTESTANTS]
        for service in services:
            assert service.redis
            service.redis.sendall(b"RPUSH list" + b" item" * 100 + b"\r\n")
            service.redis.recv(100)
        parts = []
        for _ in range(15):
            times = {service: [] for service in services}
            interleave(services, 150, turn)
            parts.append([sorted(each) for each in times.values()])
    for title, share in (("99th", 0.99), ("99.9th", 0.999)):
        found = [[each[int(share * len(each))] / 1000 for each in column] for column in zip(*parts)]
        yield (f"A redis request's {title} percentile, over the bare {spread(found[0], 0)} µs",
               *ratios(found, 2))


def postgres_throughput(build: str) -> Rows:
    def bench(folder: str, *flags: str) -> float:
        output = subprocess.check_output(
            [f"{POSTGRES}/pgbench", "-h", folder, "-U", "nobody", "-n", "-S", *flags, "postgres"],
            text=True)
        return float(output.split("tps = ")[1].split()[0])

    with contextlib.ExitStack() as stack:
        folders = [stack.enter_context(open_folder(build)) for _ in CONTESTANTS]
        for folder, (profiler, user) in zip(folders, CONTESTANTS):
            variables = [f"LD_PRELOAD={folder}/libsideband-preload.so",
                         f"SIDEBAND_DIR={folder}/out"]
            server = stack.enter_context(subprocess.Popen(
                [*(AS_NOBODY if user == NOBODY else AS_CAPABLE), "env",
                 *(variables if profiler != "none" else []), *postgres(folder).command], **QUIET))
            stack.callback(server.send_signal, signal.SIGINT)
        time.sleep(2)
        for title, flags in (("-S", ("-t", "1000")), ("-S -C", ("-C", "-t", "20"))):
            yield f"PostgreSQL's throughput under `pgbench {title}`, over bare", *ratios(
                interleave(folders, 120, lambda folder: bench(folder, *flags)))


def switching(build: str) -> Rows:
    for title, workload in (("Context switches", "switching"), ("Starting threads", "churn")):
        services = [Service(build, workload, profiler, 99, user) for profiler, user in CONTESTANTS]
        with stopped(services, 4):
            yield f"{title}: CPU time over bare", *ratios(interleave(services, 120, time_a_round))
