"""Processing an image in chunks of rows, which bounds the size of temporary arrays."""

import math
from collections.abc import Callable

import numpy as np

_CHUNK_VALUES = 1 << 22


def split_rows(shape: tuple[int, ...]) -> list[slice]:
    """Return consecutive slices of the first axis, each of about `_CHUNK_VALUES` values."""
    row_count = max(1, _CHUNK_VALUES // max(1, math.prod(shape[1:])))
    return [slice(start, min(start + row_count, shape[0])) for start in range(0, shape[0], row_count)]


def concatenate_rows(compute_rows: Callable[[slice], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Concatenate `compute_rows(rows)` over the chunks of an input of `shape`, one chunk at a time."""
    first_rows, *other_rows = split_rows(shape) or [slice(0, 0)]
    first_chunk = compute_rows(first_rows)
    if not other_rows:
        return first_chunk
    result = np.empty((shape[0], *first_chunk.shape[1:]), first_chunk.dtype)
    result[first_rows] = first_chunk
    for rows in other_rows:
        result[rows] = compute_rows(rows)
    return result


def map_rows(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """Return `function(array)` for a `function` that processes each row independently."""
    return concatenate_rows(lambda rows: function(array[rows]), array.shape)


def subsample(image: np.ndarray, max_pixels: int) -> np.ndarray:
    """Return a strided view of at most about `max_pixels` pixels of an array whose last axis is channels."""
    spatial_dims = image.ndim - 1
    stride = math.ceil((math.prod(image.shape[:-1]) / max_pixels) ** (1 / spatial_dims))
    return image[(slice(None, None, max(stride, 1)),) * spatial_dims]
