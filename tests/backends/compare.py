#!/usr/bin/python3
"""Uploads every kind of profile to running back ends, and compares what they then return.

  compare.py BUILD [--pyroscope URL] [--parca URL] [--collector URL]

Pyroscope gets both protocols. --collector is an OpenTelemetry Collector that passes profiles on to
the other two; Parca is reached only through it. Probes need root.
"""

import argparse
import base64
import collections
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request

sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "servers"))
from protoc import decode  # noqa: E402

# For each kind: its name in Pyroscope, its value, and its period by the push protocol.
KINDS = {
    "cpu": ("process_cpu", "cpu:nanoseconds", "cpu:nanoseconds"),
    "off_cpu": ("off_cpu", "off_cpu:nanoseconds", ":"),
    "probe": ("probe", "hits:count", ":"),
    "alloc": ("memory", "alloc_space:bytes", "space:bytes"),
    "heap": ("memory", "inuse_space:bytes", "space:bytes"),
    "lock_wait": ("block", "delay:nanoseconds", "contentions:count"),
    "lock_holder": ("mutex", "delay:nanoseconds", "contentions:count"),
}
# As many as a service may have, with names that the back ends use themselves.
LABELS = "env=prod,service_name=x,__delta__=y,a.b=c," + ",".join(f"k{n}=v" for n in range(12))


def otlp_period(kind):
    name, value, period = KINDS[kind]
    unit = (period if period != ":" else value).split(":")[1]
    return period if kind == "cpu" else f"{name}:{unit}"


def record(build, folder, service):
    """One batch of each kind, from the demo's shop: back ends add snapshots of the heap up."""
    settings = {"DIR": folder, "SERVICE": service, "HZ": "499", "HEAP": "1K", "LOCKS": "on",
                "OFF_CPU": "on", "PROBES": "save=shop::save_history", "LABELS": LABELS,
                "BPF": "self", "CACHE_DIR": "off", "INTERVAL": "1h"}
    environment = {**os.environ, **{"SIDEBAND_" + name: text for name, text in settings.items()}}
    filters = f"{build}/examples/filters.bpf.o"
    with subprocess.Popen([f"{build}/examples/shop", filters], env=environment,
                          stdout=subprocess.PIPE, text=True) as shop:
        port = shop.stdout.readline().split()[0]
        subprocess.run([f"{build}/examples/customers", filters, port, "2"], check=True,
                       capture_output=True)


def stacks_of(pprof):
    """The last value of each stack, by the names of its functions."""
    profile = decode("pyroscope.proto", "Profile",
                     gzip.decompress(pprof) if pprof.startswith(b"\x1f\x8b") else pprof,
                     strict=False)
    names = {function.one("id"): profile["string_table"][function.one("name")].decode()
             for function in profile["function"]}
    frames = {location.one("id"): [names[line.one("function_id")] for line in location["line"]]
              for location in profile["location"]}
    stacks = collections.Counter()
    for sample in profile["sample"]:
        stack = tuple(name for number in sample["location_id"] for name in frames[number])
        stacks[stack] += sample["value"][-1]
    return +stacks


def fetch(url, body=None, headers=None):
    with urllib.request.urlopen(urllib.request.Request(url, body, headers or {}), timeout=30) as at:
        return at.read()


def ask_pyroscope(url, kind, by_otlp, labels):
    def field(number, text):
        return bytes([number << 3 | 2, len(text)]) + text.encode()

    def millis(number, seconds):
        value = int(seconds * 1000)
        return bytes([number << 3, *(value >> 7 * at & 127 | 128 for at in range(5)), value >> 35])

    name, value, period = KINDS[kind]
    request = (field(1, f"{name}:{value}:{otlp_period(kind) if by_otlp else period}")
               + field(2, "{" + labels + "}")
               + millis(3, time.time() - 900) + millis(4, time.time() + 60))
    return stacks_of(fetch(url + "/querier.v1.QuerierService/SelectMergeProfile", request,
                           {"Content-Type": "application/proto"}))


def ask_parca(url, kind, _, labels):
    def stamp(offset):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + offset))

    value = "samples:count" if kind == "cpu" else KINDS[kind][1]
    query = urllib.parse.urlencode({
        "mode": "MODE_MERGE", "report_type": "REPORT_TYPE_PPROF",
        "merge.start": stamp(-900), "merge.end": stamp(60),
        "merge.query": f"sideband:{value}:{otlp_period(kind)}:delta{{{labels}}}"})
    reply = json.loads(fetch(f"{url}/api/profiles/query?{query}"))
    return stacks_of(base64.b64decode(reply["pprof"]))


def compare(build, folder, ask, selector):
    """Prints a line for each kind, and for one label. Returns whether all agree."""
    agrees = True
    for kind, route in [(kind, "") for kind in KINDS] + [("cpu", "price"), ("alloc", "search")]:
        flags = ["--type", kind] + (["--label", "route=" + route] * bool(route))
        wanted = stacks_of(subprocess.run(
            [f"{build}/bin/sideband", "export", "-f", "pprof", "-o", "-", *flags, folder],
            check=True, capture_output=True).stdout)
        for _ in range(3):
            found = ask(kind, f'{selector},env="prod"' + f',route="{route}"' * bool(route))
            if found == wanted:
                break
            time.sleep(0.5)
        same = bool(wanted) and found == wanted
        agrees &= same
        print(f"  {kind + ' ' + route:14}{len(wanted):4} stacks, total {wanted.total()}: "
              + ("the same" if same else f"GOT {len(found)} stacks, total {found.total()}"))
        for stack in list((wanted - found) + (found - wanted))[:2]:
            print("     ", wanted[stack], found[stack], stack[0][:60])
    return agrees


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("build")
    for name in ("--pyroscope", "--parca", "--collector"):
        parser.add_argument(name)
    options = parser.parse_args()
    readers = {"Pyroscope": (ask_pyroscope, options.pyroscope), "Parca": (ask_parca, options.parca)}
    results = []
    for url, protocol, names in ((options.pyroscope, "pyroscope", ["Pyroscope"]),
                                 (options.pyroscope, "otlp", ["Pyroscope"]),
                                 (options.collector, "otlp", ["Pyroscope", "Parca"])):
        if not url:
            continue
        service = "shop-" + os.urandom(4).hex()
        with tempfile.TemporaryDirectory() as folder:
            record(options.build, folder, service)
            subprocess.run([f"{options.build}/bin/sideband", "upload", "--url", url,
                            "--protocol", protocol, folder], check=True)
            for name in names:
                ask, server = readers[name]
                if not server:
                    continue
                print(f"{protocol} to {url}, read from {name}:")
                results.append(compare(
                    options.build, folder,
                    lambda kind, labels: ask(server, kind, protocol == "otlp", labels),
                    f'service_name="{service}"'))
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
