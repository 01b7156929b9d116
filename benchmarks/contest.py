"""Timing rivals in turns, each in a process of its own, so that a noisy spell falls on all of them."""

import math
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

# What cnn-jax asks of glibc through mallopt. PyTorch gets the same.
KEEP_FREED_MEMORY = (
    "glibc.malloc.mmap_max=0:glibc.malloc.arena_max=1:glibc.malloc.trim_threshold=0xffffffffffff"
)

_TURN_SECONDS = 0.25
_work: Callable[[], Any]  # in a rival's process


class Rival(NamedTuple):
    prepare: Callable[[], tuple[Callable[[], Any], int]]  # gives the work, and a size that all must agree on
    environment: Mapping[str, str] = {}


class Timing(NamedTuple):
    seconds: list[float]  # one for each turn
    peak_mb: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def text(self, unit: float = 1e-3) -> str:
        """The median, and the median distance from it."""
        spread = statistics.median(abs(s - self.median) for s in self.seconds) / self.median
        value = self.median / unit
        shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return shown + (f" ±{spread:.0%}" if len(self.seconds) > 1 else "")


def contest(rivals: Mapping[str, Rival], turns: int) -> dict[str, Timing]:
    with ExitStack() as stack:
        workers = {name: stack.enter_context(_process(rival)) for name, rival in rivals.items()}
        warming = {name: workers[name].submit(_prepare, rival.prepare) for name, rival in rivals.items()}
        sizes = {name: future.result() for name, future in warming.items()}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"The rivals do not run the same network: {sizes}")
        rounds = [
            {name: worker.submit(_turn).result() for name, worker in workers.items()} for _ in range(turns)
        ]
        return {
            name: Timing([times[name] for times in rounds], worker.submit(_peak_mb).result())
            for name, worker in workers.items()
        }


def _process(rival: Rival) -> ProcessPoolExecutor:
    with mock.patch.dict(os.environ, rival.environment):  # glibc reads its settings as the process starts
        worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        worker.submit(int).result()
    return worker


def _prepare(prepare: Callable[[], tuple[Callable[[], Any], int]]) -> int:
    global _work
    _work, size = prepare()
    _work()
    return size


def _turn() -> float:
    time.sleep(0.05)  # the last rival's threads spin for a while before they sleep
    started, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < _TURN_SECONDS:
        if isinstance(own_timing := _work(), float):
            return own_timing
        calls += 1
    return elapsed / calls


def _peak_mb() -> float:
    """Of this process alone. `getrusage` would start from the peak of its parent."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) / 1024 if found else math.nan
