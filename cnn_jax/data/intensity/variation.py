"""Deciding whether to normalize each image by its own percentiles, and by which."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnn_jax.data.transforms import percentiles

_MAX_TYPICAL_RATIO = 4  # between quantiles 0.1 and 0.9 of the images' spans
_MAX_EXTREME_RATIO = 12  # between quantile 0.98 and the median, since such images dominate the variance
_MAX_OFFSET_SPREAD = 4  # between quantiles 0.1 and 0.9 of the images' offsets, in median spans
_MIN_PREDICTIVE_AUC = 0.8
_MIN_PREDICTIVE_CORRELATION = 0.5
_SIGNIFICANCE_LEVEL = 0.05
_MIN_IMAGES = 4
_MAX_TESTED_CHANNELS = 16
_MIN_OBJECT_COVERAGE = 0.2  # the fraction of the brightest object's span that the high percentile must reach


class Ranges(NamedTuple):
    """One image's low percentile, followed by each of the candidate high percentiles."""

    joint: np.ndarray  # (percentiles,), over all channels
    by_channel: np.ndarray  # (channels, percentiles)
    object_peak: float  # the brightest level that a 2x2 block reaches throughout, which excludes hot pixels

    def rescale(self, factor: float, channel_count: int) -> "Ranges":
        """Return the ranges multiplied by `factor`, with a single channel repeated `channel_count` times."""
        by_channel = np.broadcast_to(self.by_channel, (channel_count, len(self.joint)))
        return Ranges(self.joint * factor, by_channel * factor, self.object_peak * factor)


def measure_ranges(image: np.ndarray) -> Ranges:
    values = percentiles.sample_values(image)
    candidates = (percentiles.LOW_PERCENTILE, *percentiles.HIGH_PERCENTILES)
    by_channel = [percentiles.compute_percentiles(plane, candidates) for plane in np.moveaxis(values, -1, 0)]
    joint = by_channel[0] if len(by_channel) == 1 else percentiles.compute_percentiles(values, candidates)
    blocks = values
    for axis in range(values.ndim - 1):
        if blocks.shape[axis] > 1:
            blocks = np.minimum(np.delete(blocks, 0, axis), np.delete(blocks, -1, axis))
    return Ranges(joint, np.array(by_channel), float(blocks.max()))


def select_percentiles(ranges: Sequence[Ranges]) -> tuple[float, float]:
    """Return the low percentile, and the lowest high one that lies on objects, not on background."""
    joint = np.array([item.joint for item in ranges])
    object_spans = np.array([item.object_peak for item in ranges]) - joint[:, 0]
    covered = joint[:, 1:] - joint[:, :1] >= _MIN_OBJECT_COVERAGE * object_spans[:, None]
    is_sufficient = covered.mean(0) >= 0.75
    is_sufficient[-1] = True
    return percentiles.LOW_PERCENTILE, percentiles.HIGH_PERCENTILES[is_sufficient.argmax()]


def select_normalization(
    ranges: Sequence[Ranges], high_percentile: float, targets: np.ndarray, task: str
) -> tuple[bool, bool]:
    """Return whether the images' ranges are a nuisance to remove, and whether their channels' ratios are.

    A range is a nuisance if it varies widely between images and does not predict the target.
    """
    columns = [0, 1 + percentiles.HIGH_PERCENTILES.index(high_percentile)]
    joint = np.array([item.joint[columns] for item in ranges])
    by_channel = np.array([item.by_channel[:, columns] for item in ranges])
    informative = joint[:, 1] > joint[:, 0]
    if task == "segmentation":  # an image with no object is dim on any scale
        with_objects = informative & (np.count_nonzero(targets, 1) > 1)
        informative = with_objects if with_objects.sum() >= _MIN_IMAGES else informative
    if informative.sum() < _MIN_IMAGES:
        return False, False
    joint, by_channel, targets = joint[informative], by_channel[informative], targets[informative]

    offsets = joint[:, 0]
    spans = joint[:, 1] - offsets
    offsets_vary = np.ptp(np.quantile(offsets, (0.1, 0.9))) > _MAX_OFFSET_SPREAD * np.median(spans)
    channel_stride = math.ceil(by_channel.shape[1] / _MAX_TESTED_CHANNELS)
    channel_spans = np.diff(by_channel[:, ::channel_stride])[..., 0].T
    is_nuisance = (_varies_widely(spans) or bool(offsets_vary)) and not any(
        _predicts(feature, targets, task) for feature in (spans, offsets, *channel_spans)
    )
    channel_ratios = channel_spans / spans
    ratios_vary = any(_varies_widely(ratios[ratios > 0]) for ratios in channel_ratios)
    return is_nuisance, ratios_vary and not any(_predicts(ratios, targets, task) for ratios in channel_ratios)


def is_related_to_target(is_member: np.ndarray, targets: np.ndarray, task: str) -> bool:
    """Return whether a subset of the images differs from the others in its targets."""
    if task == "regression":  # a rank correlation cannot be high for a small subset
        return any(_separates(column, is_member[:, None]) for column in targets.T if np.ptp(column))
    if task == "segmentation" and (np.count_nonzero(targets[is_member], 1) <= 1).all():
        return True  # an image with no object is dim on any scale
    return _predicts(is_member.astype(float), targets, task)


def _varies_widely(scales: np.ndarray) -> bool:
    if len(scales) < _MIN_IMAGES:
        return False
    low, median, high, extreme = np.quantile(scales, (0.1, 0.5, 0.9, 0.98))
    return bool(high > _MAX_TYPICAL_RATIO * low or extreme > _MAX_EXTREME_RATIO * median)


def _predicts(feature: np.ndarray, targets: np.ndarray, task: str) -> bool:
    """Return whether one number for each image predicts a class, a regression target or a class's area."""
    if np.ptp(feature) == 0:
        return False
    if task == "regression":
        return _correlates(feature, targets)
    if task == "segmentation":
        fractions = targets / np.maximum(targets.sum(1, keepdims=True), 1)
        return _separates(feature, targets > 0) or _correlates(feature, fractions)
    return _separates(feature, targets[:, None] == np.unique(targets))


def _separates(feature: np.ndarray, membership: np.ndarray) -> bool:
    """Return whether `feature` ranks the members of any column of `membership` apart from the others."""
    from scipy import stats

    columns = [column for column in membership.T if 0 < column.sum() < len(column)]
    for is_member in columns:
        result = stats.mannwhitneyu(feature[is_member], feature[~is_member])
        auc = result.statistic / (is_member.sum() * (~is_member).sum())
        is_significant = result.pvalue < _SIGNIFICANCE_LEVEL / max(len(columns) - 1, 1)
        if max(auc, 1 - auc) >= _MIN_PREDICTIVE_AUC and is_significant:
            return True
        # With two classes of a few images each, even perfect separation is not significant.
        if auc in (0, 1) and min(is_member.mean(), 1 - is_member.mean()) >= 0.25:
            return True
    return False


def _correlates(feature: np.ndarray, values: np.ndarray) -> bool:
    from scipy import stats

    results = [stats.spearmanr(feature, column) for column in values.T if np.ptp(column)]
    return any(
        abs(result.statistic) >= _MIN_PREDICTIVE_CORRELATION and result.pvalue < _SIGNIFICANCE_LEVEL
        for result in results
    )
