"""A run's curves, in metrics.jsonl and as TensorBoard events."""

import contextlib
import json
from typing import Any

from cnn_jax import hosts
from cnn_jax.files import attribute_write_errors
from cnn_jax.training.events import EventFile
from cnn_jax.training.workdir import Workdir, write_whole


class History:
    """Appends rows after `step`. Later ones, left by a run killed past its checkpoint, are dropped.

    Among hosts, the leader writes, and all learn of a failure.
    """

    def __init__(self, workdir: Workdir, step: int) -> None:
        self._open = contextlib.ExitStack()

        def begin() -> None:
            kept = (json.dumps(row) + "\n" for row in read(workdir) if row["step"] <= step)
            write_whole(workdir.metrics, "".join(kept))
            self._file = self._open.enter_context(workdir.metrics.open("a", encoding="utf-8", buffering=1))
            self._events = self._open.enter_context(contextlib.closing(EventFile(workdir.path, step)))

        self._path = workdir.metrics
        with attribute_write_errors(self._path):
            hosts.from_leader(begin)

    def __enter__(self) -> "History":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # what a full disk refused has been reported
            self._open.close()

    def write(self, split: str, step: int, epoch: float, metrics: dict[str, Any]) -> None:
        scalars = {name: value for name, value in metrics.items() if isinstance(value, float)}
        row = {"step": step, "epoch": round(epoch, 4), "split": split, **scalars}

        def append() -> None:
            self._file.write(json.dumps(row) + "\n")
            self._events.write(step, {f"{split}/{name}": value for name, value in scalars.items()})

        with attribute_write_errors(self._path):
            hosts.from_leader(append)


def read(workdir: Workdir) -> list[dict[str, Any]]:
    text = workdir.metrics.read_text(encoding="utf-8") if workdir.metrics.exists() else ""
    # What follows the last newline is nothing, or a row cut short by a kill.
    return [json.loads(line) for line in text.split("\n")[:-1] if line.strip()]
