"""Watching the loss and the speed, without making the device wait."""

import collections
import copy
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from jaxtyping import Array

from cnn_jax import console
from cnn_jax.errors import DivergedError

_STEPS_AHEAD = 2  # a loss is read only when this many later steps are queued behind it
_TELLING_SECONDS, _MOST_WAITING = 5.0, 0.3
Item = TypeVar("Item")
_BAR = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"


class Meter:
    """The progress bar and the numbers behind it. `images` and `seconds` count steady training only."""

    def __init__(self, step: int, steps: int, batch_size: int, totals: dict[str, Any]) -> None:
        """`totals` are those that a checkpoint kept, if any."""
        self.images, self.seconds, self.waited = (
            totals.get(key, 0) for key in ("images", "seconds", "waited")
        )
        self._warned = False
        self._batch_size = batch_size
        self._queued: collections.deque[tuple[int, Array]] = collections.deque()
        # The sum and the number of the losses since the last of each.
        self._losses = {since: list(totals.get(since, (0.0, 0))) for since in ("row", "validation")}
        self._recent: collections.deque[float] = collections.deque(maxlen=20)
        self._since: float | None = None
        self._bar = console.bar("Compiling", steps, initial=step, bar_format=_BAR, delay=0, smoothing=0.05)

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    @property
    def rate(self) -> float:
        """Images a second."""
        return self.images / self.seconds if self.seconds else 0.0

    @property
    def totals(self) -> dict[str, Any]:
        self._read(0)
        return {
            "images": self.images,
            "seconds": self.seconds,
            "waited": self.waited,
            **copy.deepcopy(self._losses),
        }

    @property
    def input_share(self) -> float:
        """Of the steady time, that spent waiting for the next batch."""
        return min(self.waited / self.seconds, 1.0) if self.seconds else 0.0

    def timed(self, batches: Iterator[Item]) -> Iterator[Item]:
        """The same batches. It is said once if the devices are mostly waiting for them."""
        yield from itertools.islice(batches, 1)  # a pipeline has to fill
        started = time.perf_counter()
        for batch in batches:
            self.waited += time.perf_counter() - started
            if not self._warned and self.seconds > _TELLING_SECONDS and self.input_share > _MOST_WAITING:
                self._warned = True
                console.log_info(
                    f"Input is the bottleneck: {self.input_share:.0%} of the time is spent waiting for it. "
                    "Use more cores, or keep decoded images with data.resident_gb or data.cache_side."
                )
            yield batch
            started = time.perf_counter()

    def add(self, step: int, loss: Array, title: str) -> None:
        """Note a step that has been dispatched."""
        self._bar.set_description_str(title, refresh=False)
        self._queued.append((step, loss))
        self._read(_STEPS_AHEAD if self._since else 0)

    def mean_loss(self, since: str) -> float:
        """Wait for every step, and return their mean loss since the last "row" or "validation"."""
        self._read(0)
        (total, count), self._losses[since] = self._losses[since], [0.0, 0]
        return total / count

    def expect_compiling(self) -> None:
        """Leave the next step out of the rate."""
        self._read(0)
        self._since = None

    def restart_clock(self) -> None:
        """Leave the time since the last step, spent on other work, out of the rate."""
        self._since = time.perf_counter()

    def _read(self, leave: int) -> None:
        while len(self._queued) > leave:
            step, array = self._queued.popleft()
            if not math.isfinite(loss := float(array)):
                raise DivergedError(f"The loss became {loss} at step {step}.")
            self._recent.append(loss)
            for sums in self._losses.values():
                sums[:] = sums[0] + loss, sums[1] + 1

            status = f"loss {sum(self._recent) / len(self._recent):.3f}"
            if self._since is None:  # a step that included compiling
                self._bar.unpause()
            else:
                self.images += self._batch_size
                self.seconds += time.perf_counter() - self._since
                status += f", {self.rate:,.0f} images/s"
            self.restart_clock()
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update()
