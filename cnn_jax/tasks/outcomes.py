"""What is kept of a network's outputs on a split, so that no metric depends on the batches."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

# Each array has a row for every example, except those of SUMMED, which hold totals, and those named
# sample_*, which hold a subsample of the rows or pixels.
Outcomes = dict[str, np.ndarray]

SUMMED = ("confusion", "calibration")
CALIBRATION_BINS = 10


def join(parts: Iterable[Outcomes]) -> Outcomes:
    """Of all the parts' examples, in order."""
    totals: Outcomes = {}
    rows: dict[str, list[np.ndarray]] = {}
    for part in parts:
        for name, values in part.items():
            if name in SUMMED:
                totals[name] = totals.get(name, 0) + values
            else:
                rows.setdefault(name, []).append(values)
    return totals | {name: np.concatenate(pieces) for name, pieces in rows.items()}


def log_softmax(logits: Float[np.ndarray, "classes n"]) -> Float[np.ndarray, "classes n"]:
    shifted = logits - logits.max(0)
    return shifted - np.log(np.exp(shifted).sum(0))


def calibration(confidence: np.ndarray, correct: np.ndarray) -> Float[np.ndarray, "3 bins"]:
    """For each bin of confidence: the predictions in it, their summed confidence, and the right ones."""
    bins = np.minimum(np.nan_to_num(confidence) * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return np.stack([np.bincount(bins, weights, CALIBRATION_BINS) for weights in (None, confidence, correct)])
