"""Recognizing mask values that are not classes: void, object numbers and blurred edges."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from cnn_jax.data import chunks, sampling
from cnn_jax.errors import UserError

MAX_CLASSES = 256
Histogram = Mapping[int, int]  # the pixel count of each value in one mask

_VOID_VALUES = (255, 65535)
# True, and white in each bit depth, also after truncation or a bit shift.
_FOREGROUND_VALUES = frozenset({1, 254, 255, 1023, 4095, 16383, 32767, 65280, 65534, 65535})
_MAX_SPARSE_INDEX = 20  # Pascal VOC's. Larger values are class indices only if some are consecutive
_MAX_CLASS_INDEX = 200
_MIN_LABELED_RATIO = 0.02  # of the foreground's pixels to the void's
_MAX_SHARP_VALUE_COUNT = 32  # more values between a dominant 0 and 255 are blurred edges
_MAX_FEW_OBJECTS = 8
_MIN_MASK_COUNT = 8  # with fewer masks, a few classes are often numbered consecutively by chance
_MAX_AREA_RATIO = 4  # between the median areas of object numbers
_COMPONENT_SAMPLE_SIZE = 32
_BINARY_HINT = "Set data.mask_values=binary to segment all objects as one class"


def find_void_value(values: Collection[int]) -> int | None:
    """Return 255 or 65535 if it is beside class indices. Gray levels such as 0, 128, 255 are all classes."""
    void_value = max(values, default=0)
    indices = sorted(value for value in values if value != void_value)
    return void_value if void_value in _VOID_VALUES and are_class_indices(indices) else None


def are_class_indices(sorted_values: Sequence[int]) -> bool:
    if len(sorted_values) < 2 or sorted_values[-1] > _MAX_CLASS_INDEX:
        return False
    return sorted_values[-1] <= _MAX_SPARSE_INDEX or 1 in np.diff(sorted_values)


def are_label_colors(colors: Collection[int]) -> bool:
    """Return whether palette colors are gray levels that hold class indices, and possibly the void 255."""
    return are_class_indices(sorted(set(colors) - {255}))


def check_void_is_not_foreground(histograms: Sequence[Histogram], void_value: int) -> None:
    """Reject masks of 0 and `void_value` in which the class indices may be just stray pixels."""
    totals = Counter[int]()
    for histogram in histograms:
        totals.update(histogram)
    foreground_count = totals.total() - totals[0] - totals[void_value]
    if totals[0] > totals[void_value] and foreground_count < _MIN_LABELED_RATIO * totals[void_value]:
        raise UserError(
            f"The masks hold {totals[void_value]:,} pixels of {void_value} and only {foreground_count:,} "
            f"of other nonzero values. Set data.ignore_label={void_value} if it marks unlabelled pixels, "
            "data.mask_values=binary if it marks the objects, or data.mask_values=classes."
        )


def check_edges_are_sharp(histogram: Histogram, mask_name: str) -> None:
    extreme_count = histogram.get(0, 0) + histogram.get(255, 0)
    is_mostly_binary = max(histogram, default=0) == 255 and extreme_count > 0.8 * sum(histogram.values())
    if len(histogram) > _MAX_SHARP_VALUE_COUNT and is_mostly_binary:
        raise UserError(
            f"The mask of {mask_name} has {len(histogram)} values between 0 and 255. A mask needs one value "
            "for each class: threshold blurred edges."
        )


def check_value_count(value_count: int, mask_name: str) -> None:
    if value_count > MAX_CLASSES:
        raise UserError(
            f"The masks up to that of {mask_name} have {value_count} values, but the limit is {MAX_CLASSES} "
            "classes. If they number their objects, instance segmentation is not supported yet. "
            f"{_BINARY_HINT}, or threshold blurred edges."
        )


def check_one_foreground_value(histograms: Sequence[Histogram], get_name: Callable[[int], str]) -> None:
    """Reject masks that store one foreground as different values, such as 1 in some and 255 in others."""
    index_by_maximum = {max(histogram, default=0): index for index, histogram in enumerate(histograms)}
    maxima = sorted(index_by_maximum.keys() - {0})
    are_binary = all(len(histogram.keys() - {0}) <= 1 for histogram in histograms)
    if are_binary and len(maxima) > 1 and _FOREGROUND_VALUES.issuperset(maxima):
        first, second = maxima[0], maxima[-1]
    elif {255, 65535}.issubset(maxima) and not any({255, 65535} <= values.keys() for values in histograms):
        first, second = 255, 65535  # the same gray levels in 8 and in 16 bits
    else:
        return
    relation = "and" if are_binary else "to"
    raise UserError(
        f"Some masks hold 0 {relation} {first}, as that of {get_name(index_by_maximum[first])} does, and "
        f"others 0 {relation} {second}, as that of {get_name(index_by_maximum[second])} does. Save them all "
        "alike, or set data.mask_values=binary for one foreground or data.mask_values=classes for several."
    )


def check_not_instances(histograms: Sequence[Histogram], read_values: Callable[[int], np.ndarray]) -> None:
    """Reject masks whose values number the objects of each image."""
    areas = {
        index: {value: count for value, count in histogram.items() if value > 0}
        for index, histogram in enumerate(histograms)
        if max(histogram, default=0) > 0
    }
    if _are_instances(areas, read_values):
        raise UserError(
            "The masks number their objects 1, 2, 3 and so on, and instance segmentation is not supported "
            f"yet. {_BINARY_HINT}, or data.mask_values=classes if each value is a class."
        )


def _are_instances(areas: Mapping[int, Histogram], read_values: Callable[[int], np.ndarray]) -> bool:
    object_counts = np.array([len(histogram) for histogram in areas.values()])
    if len(set(object_counts)) < 2 or object_counts.max() < 3:
        return False
    largest_values = np.array([max(histogram) for histogram in areas.values()])
    are_consecutive = bool((object_counts == largest_values).all()) and len(set(object_counts)) > 2
    has_many_objects = object_counts.max() > _MAX_FEW_OBJECTS
    if are_consecutive and has_many_objects:
        return True
    if len(areas) < _MIN_MASK_COUNT:
        return False

    low, high = np.quantile(largest_values, (0.1, 0.9))
    # Removing or cropping objects leaves gaps in the numbers.
    are_dense = has_many_objects and high >= 1.5 * low and np.median(object_counts / largest_values) >= 0.7
    mask_counts = Counter(value for histogram in areas.values() for value in histogram)
    # Numbers or colors may also be unique across the whole set.
    are_unique = (
        len(mask_counts) >= 2 * len(areas) and np.mean(np.array(list(mask_counts.values())) == 1) >= 0.8
    )
    if not (are_unique or ((are_consecutive or are_dense) and _have_similar_areas(areas.values()))):
        return False
    connected_fraction, separate_fraction = _measure_components(areas, read_values)
    # The parts of one structure, such as an organ and its lesion, are few and touch each other.
    return connected_fraction >= 0.9 and (object_counts.max() > 4 or separate_fraction >= 0.75)


def _have_similar_areas(histograms: Collection[Histogram]) -> bool:
    """Return whether an object's area is about the same whatever its value, as it is not for most classes."""
    areas_by_value: dict[int, list[int]] = {}
    for histogram in histograms:
        for value, count in histogram.items():
            areas_by_value.setdefault(value, []).append(count)
    frequent = [areas for areas in areas_by_value.values() if len(areas) >= len(histograms) / 4]
    medians = [np.median(areas) for areas in frequent]
    return bool(medians) and bool(max(medians) <= _MAX_AREA_RATIO * min(medians))


def _measure_components(
    areas: Mapping[int, Histogram], read_values: Callable[[int], np.ndarray]
) -> tuple[float, float]:
    """Return the fraction of values that are one connected region, and the foreground's regions per value."""
    from scipy import ndimage

    neighborhood = np.ones((3, 3))
    connected_count = region_count = value_count = 0
    for index in np.array(list(areas))[sampling.draw_indices(len(areas), _COMPONENT_SAMPLE_SIZE)]:
        object_values = np.array(sorted(areas[index]))
        ranks = _rank_values(read_values(index), object_values)
        for rank, box in enumerate(ndimage.find_objects(ranks), 1):
            connected_count += ndimage.label(ranks[box] == rank, neighborhood)[1] == 1
        region_count += ndimage.label(ranks, neighborhood)[1]
        value_count += len(object_values)
    return connected_count / value_count, region_count / value_count


def _rank_values(values: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    """Replace each of `sorted_values` by its rank from 1, and any other value by 0."""

    def rank_rows(rows: np.ndarray) -> np.ndarray:
        ranks = np.searchsorted(sorted_values, rows) + 1
        return np.where(np.isin(rows, sorted_values), ranks, 0).astype(np.uint16)

    return chunks.map_rows(rank_rows, values)
