"""Side by side: all run at once, but only one is not stopped, so that each sees the same noise."""

import contextlib
import random
import signal
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from running import NOBODY, Service, spread

Key = TypeVar("Key")
Row = tuple[str, ...]
Rows = Iterator[Row]

# A profiler and a user. The first is the base, and the others are the table's columns.
CONTESTANTS = (("none", 0), ("sideband", 0), ("sideband", NOBODY), ("none", NOBODY))


def interleave(keys: list[Key], count: int, turn: Callable[[Key], float]) -> list[list[float]]:
    """For each key, its results. The order changes with each round."""
    order = random.Random(1)
    results: list[list[float]] = [[] for _ in keys]
    for _ in range(count):
        for index in order.sample(range(len(keys)), len(keys)):
            results[index].append(turn(keys[index]))
    return results


def ratios(results: list[list[float]], digits: int = 3) -> list[str]:
    """Each of the others over the first."""
    return [spread([own / base for own, base in zip(other, results[0])], digits)
            for other in results[1:]]


@contextlib.contextmanager
def stopped(services: list[Service], warm_up: float) -> Iterator[list[Service]]:
    with contextlib.ExitStack() as stack:
        for service in services:
            stack.enter_context(service)
        time.sleep(warm_up)
        for service in services:
            service.send(signal.SIGSTOP)
        yield services


def take_turn(service: Service, seconds: float = 0.02) -> tuple[float, int]:
    """The CPU time of the service's own threads, and how far its counter has risen."""
    service.send(signal.SIGCONT)
    time.sleep(0.003)
    cpu, rounds = service.cpu()[0], service.rounds()
    time.sleep(seconds)
    spent = service.cpu()[0] - cpu, service.rounds() - rounds
    service.send(signal.SIGSTOP)
    return spent


def time_a_round(service: Service) -> float:
    cpu, rounds = take_turn(service)
    return cpu / max(rounds, 1)
