"""How much of the CPU time that the kernel charges to a service is in each profiler's profile."""

import array
import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from running import QUIET, health, read

PROFILERS = ("sideband", "perf", "gperftools")
POSTGRES = "/usr/lib/postgresql/15/bin"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
CAPABILITIES = "+perfmon,+bpf,+syslog,+ipc_lock"
AS_CAPABLE = [*AS_NOBODY, f"--inh-caps={CAPABILITIES}", f"--ambient-caps={CAPABILITIES}"]
POOL = """import multiprocessing
def work(n): return sum(i * i for i in range(n))
with multiprocessing.Pool(2) as pool: pool.map(work, [3000000] * 32)"""


class Workload(NamedTuple):
    command: list[str]
    drive: Callable[[], object] | None = None  # Then the service is stopped by the signal.
    stop: int = signal.SIGQUIT
    refuses_root: bool = False


def postgres(folder: str) -> Workload:
    def client(program: str, *arguments: str) -> int:
        return subprocess.call([*AS_NOBODY, f"{POSTGRES}/{program}", *arguments], **QUIET)

    def drive() -> None:
        while client("pg_isready", "-h", folder) != 0:
            time.sleep(0.1)
        client("pgbench", "-h", folder, "-S", "-C", "-T", "8", "postgres")

    command = [f"{POSTGRES}/postgres", "-D", f"{folder}/data", "-k", folder, "-h", ""]
    if not os.path.exists(f"{folder}/data"):
        client("initdb", "-N", f"{folder}/data")
        client("pg_ctl", "-D", f"{folder}/data", "-o", f"-k {folder} -h ''", "start")
        client("pgbench", "-h", folder, "-i", "postgres")
        client("pg_ctl", "-D", f"{folder}/data", "stop")
    return Workload(command, drive, signal.SIGINT, refuses_root=True)


def nginx(folder: str) -> Workload:
    def drive() -> None:
        end = time.monotonic() + 5
        while time.monotonic() < end:
            with socket.socket(socket.AF_UNIX) as client:
                if client.connect_ex(f"{folder}/http") != 0:
                    continue
                client.sendall(b"GET /page HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n"
                               b"Connection: close\r\n\r\n")
                while client.recv(65536):
                    pass

    shutil.copy("/usr/share/common-licenses/GPL-3", f"{folder}/page")
    temporary = "".join(f"{kind}_temp_path run/tmp;"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    with open(f"{folder}/nginx.conf", "w", encoding="utf-8") as file:
        file.write("user www-data; daemon off; worker_processes 2; pid run/nginx; events {} http {"
                   f"access_log off; gzip on; gzip_types *; {temporary}"
                   f"server {{ listen unix:{folder}/http; root .; }} }}")
    return Workload(["/usr/sbin/nginx", "-p", folder, "-e", "run/log", "-c", "nginx.conf"], drive)


def tasks(case: str) -> Callable[[str], Workload]:
    return lambda folder: Workload([f"{folder}/tasks", case, "6"])


WORKLOADS: dict[str, Callable[[str], Workload]] = {
    "postgres": postgres, "nginx": nginx,
    "python": lambda folder: Workload(["/usr/bin/python3", "-c", POOL]),
    "threads": tasks("threads"), "children": tasks("children"), "calls": tasks("calls"),
    "killed": lambda folder: Workload([f"{folder}/tasks", "calls", "9"], lambda: time.sleep(2),
                                      signal.SIGKILL)}


def gperftools_seconds(path: str) -> float:
    with open(path, "rb") as file:
        words = array.array("Q", file.read(os.path.getsize(path) // 8 * 8))
    samples, at = 0, 5
    while at < len(words) and words[at] != 0:
        samples, at = samples + words[at], at + 2 + words[at + 1]
    return samples * words[3] / 1e6 if words else 0


def sampled_seconds(build: str, profiler: str, run: str) -> float:
    if profiler == "sideband":
        return float(health(build, run)["sampled_cpu_ns"]) / 1e9
    if profiler == "perf":
        periods = subprocess.check_output(["perf", "script", "-f", "-Fperiod", "-i", f"{run}/perf"])
        return sum(map(int, periods.split())) / 1e9
    return sum(map(gperftools_seconds, glob.glob(f"{run}/profile*")))


def percent_covered(build: str, folder: str, workload: Workload, profiler: str,
                    root: bool) -> float:
    run = f"{folder}/run"
    shutil.rmtree(run, ignore_errors=True)
    os.mkdir(run)
    os.chmod(run, 0o777)
    settings = {"sideband": [f"LD_PRELOAD={folder}/libsideband-preload.so",
                             f"SIDEBAND_DIR={run}/out"],
                "gperftools": ["LD_PRELOAD=libprofiler.so.0", f"CPUPROFILE={run}/profile"]}
    command = [*([] if root else AS_NOBODY),
               *(["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "99", "-o", f"{run}/perf"]
                 if profiler == "perf" else []),
               "bash", "-c", f'("$@" & echo $! >{run}/pid; wait; times >{run}/times)', "bash",
               *(AS_CAPABLE if root and workload.refuses_root else []),
               "env", "--default-signal", *settings.get(profiler, []), *workload.command]
    with subprocess.Popen(command, cwd=run, env={"PATH": os.environ["PATH"]}, **QUIET):
        if workload.drive:
            workload.drive()
            os.kill(int(read(f"{run}/pid")), workload.stop)
    charged = sum(60 * int(minutes) + float(seconds[:-1]) for minutes, seconds in
                  (word.split("m") for word in read(f"{run}/times").split()[2:]))
    return 100 * sampled_seconds(build, profiler, run) / charged


@contextlib.contextmanager
def open_folder(build: str) -> Iterator[str]:
    """With copies of the programs, which an ordinary user may be unable to reach in the build."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        for path in ("lib/libsideband-preload.so", "tests/workloads/tasks",
                     "tests/workloads/family", "bench/brief"):
            shutil.copy(f"{build}/{path}", folder)
        os.symlink(".", f"{folder}/lib")
        yield folder


def run(build: str) -> None:
    print("\n% of the CPU time that is in the profile: as root, as an ordinary user\n| | "
          + " | ".join(PROFILERS) + " |")
    with open_folder(build) as folder:
        for name, prepare in WORKLOADS.items():
            print(f"| {name} |", *(
                ", ".join(f"{percent_covered(build, folder, prepare(folder), profiler, root):.0f}"
                          for root in (True, False)) + " |" for profiler in PROFILERS), flush=True)
