"""The statistics of one image from which intensity decisions are made."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cnn_jax.data.transforms import dtypes, percentiles

_MAX_SAMPLE_VALUES = 2048
_ROUGHNESS_SAMPLE_SIZE = 1024


class Summary(NamedTuple):
    storage_type: str
    low: float  # the robust minimum
    high: float  # the robust maximum
    minimum: float
    maximum: float
    sample: np.ndarray  # a seeded sample of the values
    roughness: float  # the mean difference of adjacent values over their mean deviation: 1.4 for white noise
    is_file: bool = False
    name: str = ""  # for error messages

    @property
    def peak(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def floor(self) -> float:
        """The robust minimum relative to the peak, from -1 to 1. It does not depend on the scale."""
        return self.low / (self.peak or 1)

    def rescale(self, factor: float) -> "Summary":
        names = ("low", "high", "minimum", "maximum", "sample")
        return self._replace(**{name: getattr(self, name) * factor for name in names})


def summarize(image: np.ndarray, is_file: bool = False, name: str = "") -> Summary:
    values = percentiles.sample_values(image).ravel()
    low, high = percentiles.compute_percentiles(
        values, (percentiles.LOW_PERCENTILE, percentiles.HIGH_PERCENTILES[0])
    )
    if len(values) > _MAX_SAMPLE_VALUES:
        values = np.random.default_rng(0).choice(values, _MAX_SAMPLE_VALUES)
    storage_type = dtypes.get_storage_type(image)
    minimum, maximum = float(image.min()), float(image.max())
    return Summary(
        storage_type, low, high, minimum, maximum, values, _measure_roughness(image), is_file, name
    )


def group_by_storage_type(summaries: Iterable[Summary]) -> dict[str, list[Summary]]:
    groups: dict[str, list[Summary]] = {}
    for summary in summaries:
        groups.setdefault(summary.storage_type, []).append(summary)
    return dict(sorted(groups.items()))


def round_statistics(values: Iterable[float]) -> tuple[float, ...]:
    """Round to 6 digits, so that floating-point differences between machines do not change a spec."""
    return tuple(float(f"{value:.6g}") for value in values)


def _measure_roughness(image: np.ndarray) -> float:
    if len(image) < 2:
        return 0.0
    rng = np.random.default_rng(0)
    row, *others = (rng.integers(size, size=_ROUGHNESS_SAMPLE_SIZE) for size in image[1:].shape)
    values, neighbors = (image[(row + offset, *others)].astype(np.float64) for offset in (0, 1))
    deviation = np.abs(values - values.mean()).mean()
    return float(np.abs(values - neighbors).mean() / deviation) if deviation else 0.0
