"""How much of the CPU time that the kernel charges to a service is in each profiler's profile."""

import array
import contextlib
import glob
import itertools
import os
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from alone import health
from peers import take_turn
from running import QUIET, Service, cpu_seconds, read, spread

PROFILERS = ("sideband", "perf", "gperftools")
POSTGRES = "/usr/lib/postgresql/15/bin"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
CAPABILITIES = "+perfmon,+bpf,+syslog,+ipc_lock"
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
        return subprocess.call([*NOBODY, f"{POSTGRES}/{program}", *arguments], **QUIET)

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
    capable = [*NOBODY, f"--inh-caps={CAPABILITIES}", f"--ambient-caps={CAPABILITIES}"]
    command = [*([] if root else NOBODY),
               *(["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "99", "-o", f"{run}/perf"]
                 if profiler == "perf" else []),
               "bash", "-c", f'("$@" & echo $! >{run}/pid; wait; times >{run}/times)', "bash",
               *(capable if root and workload.refuses_root else []),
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
                     "tests/workloads/family"):
            shutil.copy(f"{build}/{path}", folder)
        yield folder


def switching(build: str) -> None:
    """As an ordinary user: the CPU time of a round, over that without a profiler."""
    with contextlib.ExitStack() as stack:
        services = {name: stack.enter_context(Service(build, "switching", name, 99, user=65534))
                    for name in ("none", "sideband", "gperftools")}
        time.sleep(3)
        for service in services.values():
            service.send(signal.SIGSTOP)
        turns = [{name: take_turn(service)[0] for name, service in services.items()}
                 for _ in range(25)]
        print("switching: " + ", ".join(
            f"{name} {spread([turn[name] / turn['none'] for turn in turns], 2)}"
            for name in list(services)[1:]))


def children(build: str) -> None:
    """What idle children cost. All trees run at once."""
    def proportional_kib(pids: list[int]) -> float:
        return statistics.median(int(read(f"/proc/{pid}/smaps_rollup").split("Pss:")[1].split()[0])
                                 for pid in pids)

    with open_folder(build) as folder, contextlib.ExitStack() as stack:
        trees = {}
        for user, count, on in itertools.product((0, 65534), (1, 100), (False, True)):
            variables = {"LD_PRELOAD": f"{folder}/libsideband-preload.so", "SIDEBAND_BPF": "self",
                         "SIDEBAND_DIR": f"{folder}/{user}-{count}", "SIDEBAND_LOG": "off"}
            parent = stack.enter_context(subprocess.Popen(
                [f"{folder}/family", "idle", str(count)], env=variables if on else {}, user=user,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert parent.stdout
            trees[user, count, on] = [parent.pid, *map(int, itertools.islice(parent.stdout, count))]
        time.sleep(11)
        before = {key: sum(map(cpu_seconds, pids)) for key, pids in trees.items()}
        time.sleep(20)
        spent = {key: sum(map(cpu_seconds, pids)) - before[key] for key, pids in trees.items()}
        for user in (0, 65534):
            added = (proportional_kib(trees[user, 100, True])
                     - proportional_kib(trees[user, 100, False]))
            print(f"user {user}: {added:.0f} KiB a child; % of a core with 1 and 100 children: "
                  f"{spent[user, 1, True] * 5:.3f}, {spent[user, 100, True] * 5:.3f}")


def run(build: str) -> None:
    print("\n% of the CPU time that is in the profile: as root, as an ordinary user\n| | "
          + " | ".join(PROFILERS) + " |")
    with open_folder(build) as folder:
        for name, prepare in WORKLOADS.items():
            print(f"| {name} |", *(
                ", ".join(f"{percent_covered(build, folder, prepare(folder), profiler, root):.0f}"
                          for root in (True, False)) + " |" for profiler in PROFILERS), flush=True)
