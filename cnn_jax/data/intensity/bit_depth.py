"""Evidence of a white level in the values of images, since uint16 often holds only 10 to 14 bits."""

import math
from collections.abc import Sequence

import numpy as np

from cnn_jax.data.intensity.summary import Summary

COMMON_LEVELS = (255.0, 1023.0, 4095.0, 16383.0, 65535.0)
# The white levels of 8-bit pixels after conversion to a wider type, from the largest. 65280 is a bit shift.
_CONVERTED_LEVELS = (65535.0, 65280.0, 32767.0, 16383.0, 4095.0, 1023.0)
_MIN_ON_GRID_FRACTION = 0.98
_MAX_CHANCE_PROBABILITY = 1e-4


def get_maximum(summaries: Sequence[Summary]) -> float:
    return max(summary.maximum for summary in summaries)


def list_feasible_levels(maximum: float) -> list[float]:
    return [level for level in COMMON_LEVELS if level >= maximum]


def find_saturation_level(summaries: Sequence[Summary]) -> float | None:
    """Return the white level at which the images clip, if their maximum is one."""
    maximum = get_maximum(summaries)
    return maximum if maximum in (*COMMON_LEVELS, 32767.0) else None


def find_quantization_level(summaries: Sequence[Summary]) -> float | None:
    """Return the white level of images converted from 8 bits, whose values lie on a regular grid."""
    if summaries[0].storage_type == "uint8":
        return None
    values = _collect_nonzero_values(summaries)
    if not len(values) or values.min() < 0:
        return None
    maximum = get_maximum(summaries)
    if maximum <= 1 and is_on_grid(values, step=1 / 255, tolerance=1e-6):
        return 1.0
    if not is_integer_valued(summaries) or (summaries[0].storage_type != "uint16" and maximum <= 255):
        return None
    levels = (level for level in _CONVERTED_LEVELS if level >= maximum)
    # The conversion may have truncated its result, which is an error of just under 1.
    return next((level for level in levels if is_on_grid(values, step=level / 255, tolerance=0.999)), None)


def is_on_grid(values: np.ndarray, step: float, tolerance: float) -> bool:
    """Return whether nearly all `values` are multiples of `step`, and too many distinct ones for chance."""
    multiples = np.round(values / step)
    on_grid = np.abs(values - multiples * step) <= tolerance
    if on_grid.mean() < _MIN_ON_GRID_FRACTION:
        return False
    distinct_count = len(np.unique(multiples[on_grid]))
    return distinct_count * math.log(2 * tolerance / step) < math.log(_MAX_CHANCE_PROBABILITY)


def is_integer_valued(summaries: Sequence[Summary]) -> bool:
    return all((summary.sample == summary.sample.round()).all() for summary in summaries)


def _collect_nonzero_values(summaries: Sequence[Summary]) -> np.ndarray:
    values = np.concatenate([summary.sample for summary in summaries], dtype=np.float64)
    return values[values != 0]
