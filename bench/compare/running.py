"""Workloads under profilers, and what the kernel says of them."""

import glob
import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time

NOBODY = 65534
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def spread(values, digits=1):
    """The median, and the range in which 95 of 100 such medians would fall."""
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:.{digits}f} ±{1.57 * (high - low) / len(values) ** 0.5:.{digits}f}"


def read(path):
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:  # Its thread has ended.
        return ""


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)


def timed(command, **options):
    """The seconds of CPU time and of the clock that a command takes, and its peak in MiB."""
    start = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command, **QUIET | options).pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, time.monotonic() - start, usage.ru_maxrss / 1024


def environment(build, profiler, hz, folder, **settings):
    """`settings` are SIDEBAND_* variables, in lowercase and without the prefix."""
    own = {"dir": f"{folder}/out", "hz": hz} | settings
    floor = {"LD_PRELOAD": f"{build}/bench/libfloor.so", "FLOOR_HZ": str(hz)}
    return {name: os.environ[name] for name in ["PATH"]} | {
        "floor": floor,
        "timer-floor": floor | {"FLOOR_TIMER": "1"},
        "sideband": {"LD_PRELOAD": f"{build}/lib/libsideband-preload.so"}
        | {f"SIDEBAND_{name.upper()}": str(value) for name, value in own.items()},
        "async-profiler": {"LD_PRELOAD": os.environ.get("ASYNC_PROFILER", ""),
                           "ASPROF_COMMAND": f"start,event=cpu,interval={10**9 // max(hz, 1)},"
                                             f"cstack=dwarf,file={folder}/profile.collapsed"},
        "gperftools": {"LD_PRELOAD": "libprofiler.so.0", "CPUPROFILE": f"{folder}/profile",
                       "CPUPROFILE_FREQUENCY": str(hz)},
    }.get(profiler, {})


def health(build, folder):
    report = subprocess.check_output([f"{build}/bin/sideband", "report", "--json", f"{folder}/out"])
    return json.loads(report)["health"]


def perf_record(hz, folder):
    return ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", str(hz), "-z", "--call-graph",
            "dwarf,32768", "-o", f"{folder}/perf.data"]


def perf_script(folder):
    """Its CPU time, and how many samples it printed."""
    with open(f"{folder}/script", "wb") as output:
        cpu = timed(["perf", "script", "--no-inline", "-i", f"{folder}/perf.data"], stdout=output)
    return cpu[0], read(f"{folder}/script").count(" cpu-clock:")


class Service:
    """An endless workload under one profiler."""

    def __init__(self, build, workload, profiler, hz, user=0, **settings):
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = self.scratch.name
        self.counter = f"{self.folder}/counter"
        self.client = self.recorder = self.redis = None
        as_user = {"user": user, "group": user} | QUIET
        if user != 0:  # It may be unable to reach the build.
            for path in ("bench/loads", "bench/libfloor.so", "lib/libsideband-preload.so"):
                os.makedirs(f"{self.folder}/{os.path.dirname(path)}", exist_ok=True)
                shutil.copy(f"{build}/{path}", f"{self.folder}/{path}")
            os.chown(build := self.folder, user, user)
        variables = environment(build, profiler, hz, self.folder, **settings)
        if workload.startswith("redis"):
            self.start_redis(variables, as_user, busy=workload == "redis")
        else:
            with open(self.counter, "wb") as file:
                file.write(bytes(8))
            os.chmod(self.counter, 0o666)
            name, *extra = workload.split()
            extra += [f"{build}/tests/workloads/split.bpf.o"] if name == "bpf" else []
            command = [f"{build}/bench/loads", name, self.counter, *extra]
            self.process = subprocess.Popen(command, env=variables, **as_user)
        if profiler == "perf":
            command = perf_record(hz, self.folder) + ["-p", str(self.process.pid)]
            self.recorder = subprocess.Popen(command, **QUIET)

    def start_redis(self, variables, as_user, busy):
        self.process = subprocess.Popen(
            ["redis-server", "--port", "0", "--unixsocket", self.counter + ".sock", "--save", ""],
            env=variables, **as_user)
        self.redis = socket.socket(socket.AF_UNIX)
        while self.redis.connect_ex(self.counter + ".sock") != 0:
            time.sleep(0.02)
        self.client = busy and subprocess.Popen(
            ["redis-benchmark", "-s", self.counter + ".sock", "-t", "set,get,lrange_100", "-n",
             "1000", "-P", "4", "-l", "-q"], **QUIET)

    def rounds(self):
        if self.redis:
            self.redis.sendall(b"INFO stats\r\n")
            return int(re.search(rb"commands_processed:(\d+)", self.redis.recv(65536))[1])
        with open(self.counter, "rb") as file:
            return int.from_bytes(file.read(), "little")

    def agent(self):
        """The CPU seconds and the wake-ups of the agent's threads."""
        seconds = wakes = 0
        for task in glob.glob(f"/proc/{self.process.pid}/task/*"):
            if read(f"{task}/comm").startswith(("sideband", "iou-wrk")):
                seconds += int(read(f"{task}/schedstat").partition(" ")[0] or 0) / 1e9
                wakes += int(("0" + read(f"{task}/status").partition("\nvoluntary_ctxt_switches:\t")
                              [2]).split()[0])
        return seconds, wakes

    def cpu(self):
        """Of the service's own threads, and of the profiler's."""
        agent = self.agent()[0]
        recorder = cpu_seconds(self.recorder.pid) if self.recorder else 0
        return cpu_seconds(self.process.pid) - agent, agent + recorder

    def mebibytes(self):
        """The peak. Rings are pinned, but most of their pages are not counted as resident."""
        kib = int(re.search(r"VmHWM:\s*(\d+)", read(f"/proc/{self.process.pid}/status"))[1])
        rings = re.findall(r"perf_event\]\nSize:\s*(\d+).*?Rss:\s*(\d+)",
                           read(f"/proc/{self.process.pid}/smaps"), re.S)
        return (kib + sum(int(size) - int(resident) for size, resident in rings)) / 1024

    def send(self, number):
        for process in filter(None, (self.process, self.client)):
            process.send_signal(number)

    def stop(self):
        if self.recorder:
            self.recorder.send_signal(signal.SIGINT)
            self.recorder.wait()
        self.send(signal.SIGKILL)
        for process in filter(None, (self.process, self.client)):
            process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()
