"""Decoding in threads, a little ahead of use."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cnn_jax.layers.cpu.machine import THREADS
from cnn_jax.specs import InputSpec

Item = TypeVar("Item")
Result = TypeVar("Result")


def threads_for(spec: InputSpec) -> int:
    # Small images are mostly Python overhead, which threads only fight over.
    return THREADS if math.prod(spec.shape[:-1]) >= 64 * 64 else 1


def results(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """In order. `Executor.map` would take all the items at once, and hold all the results."""
    pool = ThreadPoolExecutor(threads)
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
