"""Finding images of another bit depth among images of one storage type, such as 12-bit among 16-bit files.

Low values alone are no evidence, since an image may be dark. The images must form a separate population
that, at its own white level, resembles the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnn_jax.data.intensity import bit_depth
from cnn_jax.data.intensity.summary import Summary
from cnn_jax.errors import listing

PEAK_MARGIN = 1.5  # the factor by which a peak may lie outside the training range

_LEVELS = {"uint8": (), "uint16": bit_depth.COMMON_LEVELS, "float32": (1.0, 255.0)}
_MIN_FILL_RATIO = 0.9  # of the population's maximum to the others' median maximum, each relative to its level
_MIN_SEPARATION_RATIO = 3  # of the population's size to the number of peaks from its level to twice that
_CONTENT_TOLERANCE = 0.2  # by which one group's median floor or roughness may exceed the other's range


class DepthMix(NamedTuple):
    level: float  # the white level of the images that fit the expected range
    other_level: float
    other_indices: list[int]  # of the images that have `other_level`

    def describe(self, summaries: Sequence[Summary]) -> str:
        names = sorted(summaries[index].name for index in self.other_indices if summaries[index].name)
        return (
            f"the white levels {self.other_level:g} and {self.level:g}, with {self.other_level:g} in "
            f"{len(self.other_indices)} of {len(summaries)} sampled images"
            + (f" ({listing(names, 3)})" if names else "")
        )


def is_in_peak_range(peaks: np.ndarray, peak_range: tuple[float, float]) -> np.ndarray:
    """Return for each peak whether it lies in `peak_range`, widened by `PEAK_MARGIN`."""
    low, high = peak_range
    return (low / PEAK_MARGIN <= peaks) & (peaks <= high * PEAK_MARGIN)


def find_mix(summaries: Sequence[Summary], level: float, peak_range: tuple[float, float]) -> DepthMix | None:
    """Return the images whose peaks lie outside `peak_range` at `level`, and inside it at another level.

    Args:
        peak_range: the lowest and the highest expected peak, as fractions of the white level.
    """
    peaks = np.array([summary.peak for summary in summaries])
    maxima = np.array([summary.maximum for summary in summaries])

    is_reference = is_in_peak_range(peaks / level, peak_range)
    references = [summaries[index] for index in np.flatnonzero(is_reference).tolist()]
    if not references:
        return None
    min_fill = _MIN_FILL_RATIO * np.median(maxima[is_reference]) / level
    for other_level in _LEVELS[summaries[0].storage_type]:
        candidates = np.flatnonzero(
            ~is_reference & is_in_peak_range(peaks / other_level, peak_range) & (maxima <= other_level)
        ).tolist()
        indices = [index for index in candidates if not _is_quantized_above(summaries[index], other_level)]
        lower_level = min(level, other_level)
        intermediate_count = np.count_nonzero((lower_level < peaks) & (peaks <= 2 * lower_level))
        if (
            len(indices) > _MIN_SEPARATION_RATIO * intermediate_count
            and maxima[indices].max() / other_level >= min_fill
            and _has_similar_content([summaries[index] for index in indices], references)
        ):
            return DepthMix(level, other_level, indices)
    return None


def find_training_mix(summaries: Sequence[Summary]) -> DepthMix | None:
    """As `find_mix`, for 16-bit images, of which those of the greatest bit depth give the expected range."""
    peaks = np.array([summary.peak for summary in summaries])
    level = bit_depth.list_feasible_levels(peaks.max())[0]
    lower_level = max((other for other in bit_depth.COMMON_LEVELS if other < level), default=None)
    if lower_level is None:
        return None
    fractions = peaks[peaks > lower_level] / level
    return find_mix(summaries, level, (fractions.min(), fractions.max()))


def _is_quantized_above(summary: Summary, level: float) -> bool:
    """Return whether the image was converted from 8 bits to a greater white level, and so is just dark."""
    return (bit_depth.find_quantization_level([summary]) or 0) > level


def _has_similar_content(population: Sequence[Summary], references: Sequence[Summary]) -> bool:
    """Compare statistics that do not depend on the scale. A dark frame has only an offset and noise."""
    smaller, larger = sorted((population, references), key=len)
    median = np.median([(summary.floor, summary.roughness) for summary in smaller], 0)
    expected = np.array([(summary.floor, summary.roughness) for summary in larger])
    return bool((np.abs(median - median.clip(expected.min(0), expected.max(0))) <= _CONTENT_TOLERANCE).all())
