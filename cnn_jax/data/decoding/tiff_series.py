"""The structure of a TIFF file: which of its series hold the image, and what their axes mean."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cnn_jax.data.decoding import limits
from cnn_jax.data.decoding.common import report_codec_errors
from cnn_jax.errors import UserError, listing
from cnn_jax.specs import format_shape

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PREVIEW_NAMES = ("thumbnail", "label", "macro", "overview")  # of a slide scanner's additional images
_ASPECT_TOLERANCE = 0.1


class Stack(NamedTuple):
    """Pages of one size and type."""

    series: Any  # a tifffile.TiffPageSeries
    spatial_axes: tuple[int, int]  # the indices of the height and the width in its shape

    @property
    def page(self) -> Any:
        return self.series.keyframe

    @property
    def size(self) -> tuple[int, int]:
        return self.series.shape[self.spatial_axes[0]], self.series.shape[self.spatial_axes[1]]

    @property
    def channel_count(self) -> int:
        return math.prod(self.series.shape) // math.prod(self.size)

    def read_samples(self) -> np.ndarray:
        """Return the stored values as (height, width, channels). 1-bit values become 0 and 255."""
        values = self.series.asarray().reshape(self.series.shape)
        if values.dtype == bool:
            values = values * np.uint8(255)
        return np.moveaxis(values, self.spatial_axes, (0, 1)).reshape(*self.size, -1)


def is_tiff(header: bytes) -> bool:
    return header.startswith(_SIGNATURES)


@contextlib.contextmanager
def open_tiff(stream: BinaryIO) -> Iterator[Any]:
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # the caller reports a damaged file, once
    with report_codec_errors(), tifffile.TiffFile(stream, _multifile=False) as file:
        yield file


def find_stacks(file: Any) -> list[Stack]:
    """Return every full-resolution series, without thumbnails and pyramid levels, and check their size."""
    stacks = [Stack(series, _find_spatial_axes(series)) for series in _list_series(file)]
    stacks = [stack for stack in stacks if not _is_tagged_as_auxiliary(stack)] or stacks
    largest = max(stacks, key=lambda stack: math.prod(stack.size))
    stacks = [stack for stack in stacks if not _is_preview(stack, largest)]
    sizes = dict.fromkeys(format_shape(stack.size) for stack in stacks)
    if len(sizes) > 1:
        raise UserError(f"it holds images of different sizes ({listing(sizes, 3)}): save each as a file")
    channel_count = sum(stack.channel_count for stack in stacks)
    limits.check_size(math.prod(largest.size), channel_count, max(map(estimate_bytes_per_value, stacks)))
    return stacks


def estimate_bytes_per_value(stack: Stack) -> float:
    """Return the size of a decoded value, increased if a strip or tile is a large part of the image."""
    dtype = stack.series.dtype
    item_size = max(dtype.itemsize, 4) if dtype.kind in "if" else dtype.itemsize
    if stack.page.is_contiguous:
        return item_size
    # A compressed segment, its decoded copy and the output array are in memory together.
    segment_bytes = max(stack.page.databytecounts) + math.prod(stack.page.chunks) * dtype.itemsize
    return max(item_size, (item_size + segment_bytes / math.prod(stack.series.shape)) / 2)


def _list_series(file: Any) -> list[Any]:
    """Return tifffile's series, and one for each appended page that ImageJ or OME metadata omits."""
    import tifffile

    all_series = list(file.series)
    if all_series[0].kind in ("imagej", "ome"):
        levels = [level for series in all_series for level in series.levels if not level.keyframe.is_subifd]
        described_count = sum(math.prod(level.shape) // level.keyframe.size for level in levels)
        pages = [file.pages[index].aspage() for index in range(described_count, len(file.pages))]
        all_series += [tifffile.TiffPageSeries([page], page.shape, page.dtype, page.axes) for page in pages]
    return all_series


def _find_spatial_axes(series: Any) -> tuple[int, int]:
    axes, shape = series.axes, series.shape
    # tifffile stores an array without axis names as pages of its last two axes, even if the last is channels.
    if series.kind == "shaped" and axes.endswith("QYX") and shape[-3] > 1:
        height, width, channel_count = shape[-3:]
        if 2 * channel_count <= min(height, width) or channel_count < height == width:
            return len(shape) - 3, len(shape) - 2
    if "Y" in axes and "X" in axes:
        return axes.index("Y"), axes.index("X")
    raise UserError(f"its axes are {axes}, but an image needs the axes Y and X")


def _is_tagged_as_auxiliary(stack: Stack) -> bool:
    return stack.page.is_reduced or stack.page.is_mask


def _is_preview(stack: Stack, largest: Stack) -> bool:
    """Return whether `stack` is a thumbnail or a pyramid level of `largest` that has no tag to say so."""
    if stack.size == largest.size:
        return False
    if stack.page.is_subifd or stack.series.name.casefold() in _PREVIEW_NAMES:
        return True
    if stack.channel_count > max(largest.channel_count, 4):
        return False
    low_scale, high_scale = sorted(np.divide(stack.size, largest.size))
    if high_scale <= 0.25 and stack.series.dtype == np.uint8:
        return True
    return bool(high_scale <= 0.55 and low_scale >= (1 - _ASPECT_TOLERANCE) * high_scale)
