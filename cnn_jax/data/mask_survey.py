"""Finding the classes of a split's masks."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cnn_jax.console import bar, log_info
from cnn_jax.data import ahead, chunks, mask_checks, mask_classes
from cnn_jax.data.decoding.mask_files import COLOR_OFFSET, StoredMask
from cnn_jax.data.mask_checks import Histogram
from cnn_jax.data.source import Labels, Raw
from cnn_jax.errors import UserError
from cnn_jax.settings import DataSettings

_MAX_THREADS = 8


class _MaskSummary(NamedTuple):
    histogram: Histogram  # of the stored values; empty for an unreadable mask
    colors: dict[int, int]  # of the palette indices in use; empty if there is no informative palette
    has_palette: bool = False

    def get_color_histogram(self) -> Histogram:
        return {self.colors.get(value, value): count for value, count in self.histogram.items()}


def survey(
    read: Callable[[int], Raw], count: int, name: Callable[[int], str], settings: DataSettings
) -> Labels:
    """Return the classes of `count` masks, and each mask's pixel count of each class.

    Args:
        read: returns the mask at an index, as it is stored.
        name: returns what a message calls the example at an index.
    """
    summaries = _summarize_masks(read, count, name, settings)
    if settings.mask_values == "binary":
        return _count_foreground(summaries, settings.ignore_label)
    is_automatic = settings.mask_values == "auto"
    ignored_values = {settings.ignore_label}
    by_color = _have_label_palettes(summaries)
    if is_automatic and not by_color and _are_indices_inconsistent(summaries):
        by_color = True
        log_info(
            "The masks' palettes differ, so colors are the classes. data.mask_values=classes uses indices."
        )
        ignored_values |= {summary.colors.get(settings.ignore_label, -1) for summary in summaries}
    histograms = [summary.get_color_histogram() if by_color else summary.histogram for summary in summaries]
    histograms = _remove_values(histograms, ignored_values)

    if is_automatic:
        mask_checks.check_one_foreground_value(histograms, name)
        histograms = _remove_void(histograms)
        mask_checks.check_not_instances(
            histograms,
            lambda index: mask_classes.get_values(mask_classes.decode_stored(read(index)), by_color),
        )
    values = sorted(set().union(*histograms))
    mask_checks.check_value_count(len(values), name(count - 1))
    classes = tuple(map(mask_classes.format_value, values))
    pixel_counts = np.array(
        [[histogram.get(value, 0) for value in values] for histogram in histograms], np.int64
    )
    colors: tuple[str, ...] = ()
    if is_automatic or by_color:
        is_colored = by_color or max(values, default=0) >= COLOR_OFFSET
        colors = classes if is_colored else _get_palette_colors(summaries, values)
    return Labels("segmentation", classes, pixel_counts, colors)


def _summarize_masks(
    read: Callable[[int], Raw], count: int, name: Callable[[int], str], settings: DataSettings
) -> list[_MaskSummary]:
    def summarize(index: int) -> _MaskSummary:
        try:
            return _summarize_mask(mask_classes.decode_stored(read(index), settings.legacy_decoding))
        except UserError:  # the loader reports them all
            return _MaskSummary({}, {})

    summaries = []
    seen_values = set[int]()
    thread_count = min(os.cpu_count() or 1, _MAX_THREADS)
    with bar("Reading masks", count) as progress:
        for index, summary in enumerate(ahead.results(summarize, range(count), thread_count)):
            if settings.mask_values != "classes" and settings.ignore_label != 255:
                mask_checks.check_edges_are_sharp(summary.histogram, name(index))
            if settings.mask_values != "binary":
                seen_values.update(summary.histogram)
                mask_checks.check_value_count(len(seen_values), name(index))
            summaries.append(summary)
            progress.update()
    if not any(summary.histogram for summary in summaries):
        try:
            mask_classes.decode_stored(read(0), settings.legacy_decoding)
        except UserError as error:
            raise UserError(f"None of the masks can be used. For one, {name(0)}: {error}.") from None
    return summaries


def _summarize_mask(mask: StoredMask) -> _MaskSummary:
    histogram = Counter[int]()
    for rows in chunks.split_rows(mask.values.shape):
        chunk = mask.values[rows].ravel()
        if chunk.dtype == np.uint8:
            counts = np.bincount(chunk)
            values = np.flatnonzero(counts)
            counts = counts[values]
        else:
            values, counts = np.unique(chunk, return_counts=True)
        histogram.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    return _MaskSummary(histogram, mask_classes.get_used_colors(mask, histogram), mask.palette is not None)


def _have_label_palettes(summaries: Sequence[_MaskSummary]) -> bool:
    """Return whether the palettes' gray levels are the classes, as in a GIF written from a label array.

    Its writer numbers the levels that each file uses, so the indices differ between files.
    """
    colors = {color for summary in summaries for color in summary.colors.values()}
    if colors and 255 not in colors:  # a palette that reaches white may be for display, so it is judged alone
        identity_summaries = [summary for summary in summaries if summary.has_palette and not summary.colors]
        colors.update(*(summary.histogram for summary in identity_summaries))
    return mask_checks.are_label_colors(colors)


def _are_indices_inconsistent(summaries: Sequence[_MaskSummary]) -> bool:
    """Return whether a palette index means different things in different masks."""
    entries = {entry for summary in summaries for entry in summary.colors.items()}
    indices = {index for index, _ in entries}
    colors = {color for _, color in entries}
    if not len(entries) == len(indices) == len(colors):
        return True
    # An optimizer converts some files to a palette of the colors or gray levels that the others store.
    plain_values = {value for summary in summaries if not summary.colors for value in summary.histogram}
    return len(plain_values & colors) > len(plain_values & indices)


def _get_palette_colors(summaries: Sequence[_MaskSummary], indices: Sequence[int]) -> tuple[str, ...]:
    palette = {index: color for summary in summaries for index, color in summary.colors.items()}
    if not palette.keys() >= set(indices):
        return ()
    return tuple(mask_classes.format_value(palette[index]) for index in indices)


def _remove_values(histograms: Sequence[Histogram], ignored_values: set[int]) -> list[Histogram]:
    return [
        {value: count for value, count in histogram.items() if value >= 0 and value not in ignored_values}
        for histogram in histograms
    ]


def _remove_void(histograms: list[Histogram]) -> list[Histogram]:
    void_value = mask_checks.find_void_value(set().union(*histograms))
    if void_value is None:
        return histograms
    mask_checks.check_void_is_not_foreground(histograms, void_value)
    void_count = sum(histogram.get(void_value, 0) for histogram in histograms)
    fraction = void_count / sum(sum(histogram.values()) for histogram in histograms)
    log_info(
        f"Ignoring the mask value {void_value} as void: {fraction:.1%} of the pixels of "
        f"{len(histograms):,} masks. data.mask_values=classes makes it a class."
    )
    return _remove_values(histograms, {void_value})


def _count_foreground(summaries: Sequence[_MaskSummary], ignore_label: int) -> Labels:
    pixel_counts = np.zeros((len(summaries), 2), np.int64)
    for row, (histogram, colors, _) in zip(pixel_counts, summaries, strict=True):
        background_value = mask_classes.find_background_value(colors)
        for value, count in histogram.items():
            if value >= 0 and value != ignore_label:
                row[int(value != background_value)] += count
    return Labels("segmentation", ("0", mask_classes.format_foreground(ignore_label)), pixel_counts)
