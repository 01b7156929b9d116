"""Normalization of each image by its own percentiles, for data that has no fixed intensity scale."""

from collections.abc import Sequence

import numpy as np

from cnn_jax.data import chunks

LOW_PERCENTILE = 0.5
HIGH_PERCENTILES = (99.5, 99.9, 99.99, 99.999)  # the sparser a set's images, the higher the one selected
CLIP_RANGE = (-1.0, 3.0)  # bounds outliers, and keeps the contrast of small bright structures
MAX_MEASURED_VALUES = 1 << 22


def sample_values(image: np.ndarray) -> np.ndarray:
    """Return a subsample of bounded size, as float32 of the same rank."""
    return chunks.subsample(image, MAX_MEASURED_VALUES // image.shape[-1]).astype(np.float32)


def compute_percentiles(values: np.ndarray, percentiles: Sequence[float]) -> np.ndarray:
    """Return the first of `percentiles` over all values, and the others over those above the first.

    A constant background is thus excluded from the upper percentiles, however little of the image remains.
    Ranks are rounded down, so the single largest value is never selected.
    """
    low = np.percentile(values, percentiles[0], method="lower")
    foreground = values[values > low]
    if not foreground.size:  # a constant image, or a small dark object on a constant background
        return np.array([values.min(), *[low] * len(percentiles[1:])], np.float64)
    return np.array([low, *np.percentile(foreground, percentiles[1:], method="lower")], np.float64)


def compute_bounds(image: np.ndarray, percentiles: Sequence[float], per_channel: bool) -> np.ndarray:
    """Return the values that map to 0 and to 1, as an array of shape (2, channels or 1)."""
    values = sample_values(image)
    parts = np.moveaxis(values, -1, 0) if per_channel else [values]
    return np.stack([compute_percentiles(part, percentiles) for part in parts], -1)


def normalize(image: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Map `bounds` to 0 and 1, as float32. A constant image or channel becomes 0."""
    low, high = bounds
    scale = np.divide(1, high - low, out=np.zeros_like(low), where=high > low)
    return chunks.map_rows(lambda rows: ((rows - low) * scale).clip(*CLIP_RANGE).astype(np.float32), image)
