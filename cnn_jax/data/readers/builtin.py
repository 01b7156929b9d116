"""Data sets that need no download, as named arrays."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def mnist_sample() -> dict[str, Any]:
    with np.load(Path(__file__).parents[1] / "mnist_sample" / "mnist_sample.npz") as file:
        return dict(file)


def mnist1d() -> dict[str, Any]:
    """Greydanus and Kobak's signals, generated. Their `get_dataset` would download and load a pickle."""
    from mnist1d.data import make_dataset

    # The generator seeds both global random streams, which belong to the caller.
    states = random.getstate(), np.random.get_state()
    try:
        return make_dataset()
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


SOURCES: dict[str, Callable[[], dict[str, Any]]] = {"mnist_sample": mnist_sample, "mnist1d": mnist1d}
