"""The shares of whole stacks and named samples in programs that others wrote, beside perf."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable

from running import QUIET, read
from whole_services import AS_NOBODY, POSTGRES, Workload, nginx, open_folder, postgres

SOURCES = os.path.abspath(f"{os.path.dirname(__file__)}/../../tests/workloads/languages")
QUERY = ("select count(*), sum(a.abalance + length(b.filler)) from pgbench_accounts a "
         "join pgbench_accounts b using (aid) group by a.aid % 1000 order by 2 limit 5;")
# perf does not say whether a stack is whole, so it is enough to get this far.
ROOTS = re.compile(r"^(_start|__libc_start\w*|start_thread|_?_?clone3?|_dl_start\w*|"
                   r"runtime\.(goexit|mstart|mcall|morestack)(\.abi0)?)\b")
PERF_MODES = ("dwarf,65528", "fp")


def database(folder: str) -> Workload:
    def drive() -> None:
        time.sleep(2)
        subprocess.run([*AS_NOBODY, f"{POSTGRES}/psql", "-h", folder, "postgres"],
                       input=QUERY.encode() * 30, check=True, **QUIET)
    return postgres(folder)._replace(drive=drive)


def redis(folder: str) -> Workload:
    def drive() -> None:
        time.sleep(1)
        subprocess.check_call(["redis-benchmark", "-s", f"{folder}/redis", "-P", "16", "-n",
                               "400000", "-t", "set,get,lpush,zadd,lrange_100"], **QUIET)
    return Workload(["redis-server", "--port", "0", "--unixsocket", f"{folder}/redis", "--save",
                     ""], drive, signal.SIGINT)


def built(build: list[str], command: list[str]) -> Callable[[str], Workload]:
    def prepare(folder: str) -> Workload:
        subprocess.check_call(build, cwd=folder)
        return Workload([word.format(folder) for word in command])
    return prepare


WORKLOADS: dict[str, Callable[[str], Workload]] = {
    "PostgreSQL": database, "redis": redis, "nginx": nginx,
    "clang": lambda _: Workload(["clang++", "-std=c++20", "-O2", "-c", f"{SOURCES}/../frames.cpp"]),
    "python3": lambda _: Workload(["/usr/bin/python3", f"{SOURCES}/work.py", "5"]),
    "node": lambda _: Workload(["node", "--perf-basic-prof", f"{SOURCES}/work.js", "5"]),
    "OpenJDK": built(["javac", "-d", ".", f"{SOURCES}/Work.java"],
                     ["java", "-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions",
                      "-XX:+DumpPerfMapAtExit", "-cp", "{}", "Work", "5"]),
    "Go": built(["go", "build", "-o", "go", f"{SOURCES}/work.go",
                 f"{SOURCES}/with_c.go"], ["{}/go", "5"]),
    "Rust": built(["rustc", "-O", "-o", "rust", f"{SOURCES}/work.rs"], ["{}/rust", "5"])}


def profile(profiler: list[str], workload: Workload, run: str) -> int:
    """Returns the workload's pid."""
    shutil.rmtree(run, ignore_errors=True)
    for path in (run, f"{run}/out"):
        os.mkdir(path)
        os.chmod(path, 0o777)
    command = [*profiler, *(AS_NOBODY if workload.refuses_root else []),
               "sh", "-c", 'echo $$ >pid; exec "$@"', "sh", *workload.command]
    with subprocess.Popen(command, cwd=run, **QUIET):
        if workload.drive:
            workload.drive()
            os.kill(int(read(f"{run}/pid")), workload.stop)
    return int(read(f"{run}/pid"))


def shares(samples: list[tuple[bool, bool]]) -> tuple[float, float]:
    return (100 * sum(whole for whole, _ in samples) / len(samples),
            100 * sum(named for _, named in samples) / len(samples))


def by_sideband(tool: str, workload: Workload, run: str) -> tuple[float, float]:
    profile([tool, "record", "--no-bpf", "--hz", "199", "-o", "out", "--"], workload, run)
    samples = []
    for line in subprocess.check_output([tool, "export", "-f", "folded", "-o", "-", f"{run}/out"],
                                        text=True, stderr=subprocess.DEVNULL).splitlines():
        stack, count = line.rsplit(" ", 1)
        unnamed = re.search(r"(\+0x\w+|(^|;)\[[^;]*\])$", stack)
        samples += [(not stack.startswith("[truncated]"), not unnamed)] * int(count)
    return shares(samples)


def by_perf(mode: str, workload: Workload, run: str) -> tuple[float, float]:
    pid = profile(["perf", "record", "-N", "-e", "cpu-clock", "-F", "199", "--call-graph", mode,
                   "-o", "perf", "--"], workload, run)
    script = subprocess.check_output(
        ["perf", "script", "-f", "--no-inline", "--max-stack", "4096", "-F", "ip,sym,period", "-i",
         f"{run}/perf"], text=True, stderr=subprocess.DEVNULL)
    if os.path.exists(f"/tmp/perf-{pid}.map"):
        os.remove(f"/tmp/perf-{pid}.map")
    stacks = [re.findall(r"^\t *\w+ (.*)", sample, re.M) for sample in script.split("\n\n")]
    return shares([(any(map(ROOTS.match, names)), names[0] != "[unknown]")
                   for names in stacks if names])


def run(build: str) -> None:
    print("\n% of stacks whole, % of samples named\n| | Sideband | perf | perf's best mode |")
    with open_folder(build) as folder:
        subprocess.check_call(["cmake", "--install", build, "--prefix", f"{folder}/usr"], **QUIET)
        for name, prepare in WORKLOADS.items():
            workload = prepare(folder)
            ours = by_sideband(f"{folder}/usr/bin/sideband", workload, f"{folder}/run")
            theirs, mode = max((by_perf(mode, workload, f"{folder}/run"), mode)
                               for mode in PERF_MODES)
            print(f"| {name} |", *("{:.1f}, {:.1f} |".format(*pair) for pair in (ours, theirs)),
                  mode, "|", flush=True)
