"""Pyroscope's default limits, which apply to a profile from either protocol."""

import collections
import re
import threading
import time

from protoc import require

MIB = 1 << 20
LINKS = {"trace_id": "[0-9a-f]{32}", "span_id": "[0-9a-f]{16}"}

Frame = collections.namedtuple("Frame", "name file line address")
Sample = collections.namedtuple("Sample", "frames count nanos labels")


class Ingester:
    """Where the real server silently cuts or drops something, this one refuses."""

    def __init__(self):
        self.lock = threading.Lock()
        self.tokens = 2 * MIB
        self.refilled = time.monotonic()
        self.series = set()
        self.rows = set()

    def take(self, labels, time_nanos, samples, size, added=0):
        """Returns what a test may ask about the profile. The server has `added` more labels."""
        require(size <= 4 * MIB, "the profile is too large")
        require(len(samples) <= 16000, "too many samples")
        require(-3600 < time_nanos / 1e9 - time.time() < 600,
                f"push series with index 0 and id {'0' * 36} failed: profile with labels "
                f"'{labels * 4}' is outside of ingestion window (profile timestamp: {time_nanos})")
        names = [name for name, _ in labels]
        require("__name__" in names, "no __name__")
        require(not any(name.startswith("__") for name in names if name != "__name__"), "reserved")
        series = {tuple(sorted(labels + [pair for pair in sample.labels if pair[0] not in LINKS]))
                  for sample in samples}
        for name, value in (pair for sample in samples for pair in sample.labels):
            require(re.fullmatch(LINKS.get(name, "(?s).*"), value), f"wrong {name}")
        for pairs in series:
            check_labels(pairs, added)
        stacks = collections.Counter()
        for sample in samples:
            require(sample.count > 0 and sample.nanos > 0, "a sample would be dropped")
            require(len(sample.frames) <= 1000, "a stack would be cut")
            require(all(0 < len(frame.name.encode()) <= 65535 for frame in sample.frames), "name")
            stacks[";".join(frame.name for frame in reversed(sample.frames))] += sample.count

        with self.lock:
            self.spend(size + sum(len(name) + len(value) for name, value in labels))
            self.series |= series
            require(len(self.series) <= 5000, "too many series")
            row = (tuple(sorted(labels)), time_nanos // 1_000_000)
            repeat = row in self.rows
            self.rows.add(row)
        frames = {frame for sample in samples for frame in sample.frames}
        return {
            "labels": dict(labels),
            "repeat": repeat,
            "series": len(self.series),
            "samples": sum(sample.count for sample in samples),
            "nanos": sum(sample.nanos for sample in samples),
            "stacks": dict(stacks.most_common(500)),
            "threads": sorted({value for pairs in series for name, value in pairs
                               if name == "thread_name"}),
            "keys": sorted({name for sample in samples for name, _ in sample.labels}),
            "links": sorted({"/".join(dict(sample.labels).get(name, "") for name in LINKS)
                             for sample in samples}),
            "lines": sorted({f"{at.name} {at.file}:{at.line}" for at in frames if at.line}),
            "highest_address": max((frame.address for frame in frames), default=0),
        }

    def spend(self, size):
        now = time.monotonic()
        self.tokens = min(2 * MIB, self.tokens + (now - self.refilled) * 4 * MIB)
        self.refilled = now
        require(size <= self.tokens, "the rate limit is exceeded", 429)
        self.tokens -= size


def check_labels(pairs, added):
    require(len(pairs) + added <= 30, "too many labels")
    require(len({name for name, _ in pairs}) == len(pairs), "a label name is there twice")
    for name, value in pairs:
        require(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,1023}", name), f"label name {name}")
        require(len(value.encode()) <= 2048, f"the value of {name} is too long")
