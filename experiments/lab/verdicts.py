"""Scores over seeds, and when one counts as higher than another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

import cnn_jax


def accuracy(runs: Sequence["cnn_jax.Run"]) -> np.ndarray:
    """On the test split, for each seed."""
    return np.array([run.results["test"]["accuracy"] for run in runs])


def beats(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether the first mean is the higher, by more than two standard errors of the seeds' spread."""
    sides = np.ravel(first), np.ravel(second)
    variance = sum(side.var(ddof=1) / len(side) for side in sides if len(side) > 1)
    return bool(sides[0].mean() - sides[1].mean() > 2 * np.sqrt(variance))
