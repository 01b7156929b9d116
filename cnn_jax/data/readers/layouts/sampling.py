"""Tests on the pixels of a few files, for layouts that names alone do not settle."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from cnn_jax.data import images
from cnn_jax.errors import UserError

Item = TypeVar("Item")

_SAMPLE_SIZE = 12
_MIN_ALIGNED_PAIRS = 6
_MAX_ROWS = 128  # of an image that are inspected
_THUMBNAIL_SIZE = (12, 12)


def sample_evenly(items: Sequence[Item], count: int = _SAMPLE_SIZE) -> list[Item]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def look_like_masks(paths: Sequence[str], allow_blank: bool = True) -> bool:
    """Return whether most files have few values or large constant regions.

    Without `allow_blank`, at least one of them must also have more than one value.
    """
    sample = sample_evenly(paths)
    remaining_failures = len(sample) // 4
    mask_count = 0
    has_regions = False
    for pixels in map(_decode_rows, sample):
        if pixels is not None and _is_piecewise_constant(pixels):
            mask_count += 1
            has_regions |= bool((pixels != pixels[0, 0]).any())
        elif pixels is not None:
            remaining_failures -= 1
            if remaining_failures < 0:
                return False
    return mask_count > 0 and (allow_blank or has_regions)


def look_like_photographs(paths: Sequence[str]) -> bool:
    """Return whether most files are far from constant. Drawings and handwritten digits are not."""
    sample = [pixels for pixels in map(_decode_rows, sample_evenly(paths)) if pixels is not None]
    fractions = [_compute_constant_fraction(pixels) for pixels in sample]
    return bool(fractions) and float(np.median(fractions)) < 0.5 and not look_like_masks(paths)


def show_same_scenes(pairs: Sequence[tuple[str, str]]) -> bool:
    """Return whether the two files of a pair correlate more with each other than with other pairs' files."""
    thumbnails = [[_make_thumbnail(path) for path in pair] for pair in sample_evenly(pairs)]
    readable = [pair for pair in thumbnails if all(thumbnail is not None for thumbnail in pair)]
    if len(readable) < _MIN_ALIGNED_PAIRS:
        return False
    vectors = np.array(readable)  # (pair, side, pixel)
    vectors -= vectors.mean(axis=0)  # what all images of a directory share is no evidence
    vectors -= vectors.mean(axis=2, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True) + 1e-6
    correlations = np.abs(vectors[:, 0] @ vectors[:, 1].T)
    is_best_match = correlations.argmax(axis=1) == np.arange(len(vectors))
    return bool(is_best_match.mean() >= 0.8 and np.median(correlations.diagonal()) > 0.5)


def _decode_rows(path: str) -> np.ndarray | None:
    """Return evenly spaced rows of an image, or None for an unreadable file, which the loader reports."""
    try:
        pixels = images.decode(Path(path))
    except UserError:
        return None
    return pixels[:: max(1, len(pixels) // _MAX_ROWS)]


def _is_piecewise_constant(pixels: np.ndarray) -> bool:
    channels = np.moveaxis(pixels.astype(np.float64), -1, 0)
    values = functools.reduce(lambda packed, channel: packed * 256 + channel, channels[:3])
    value_count = len(np.unique(values))
    if value_count <= 8:
        return True
    if _compute_constant_fraction(pixels) >= (0.6 if value_count <= 64 else 0.9):
        return True
    is_white = pixels >= 224  # JPEG adds noise to a binary mask
    return bool(pixels.dtype == np.uint8 and is_white.any() and (is_white | (pixels < 32)).mean() >= 0.97)


def _compute_constant_fraction(pixels: np.ndarray) -> float:
    """Return the fraction of pixels that equal their left neighbor."""
    return float((pixels == np.roll(pixels, 1, axis=1)).all(axis=-1).mean())


def _make_thumbnail(path: str) -> np.ndarray | None:
    pixels = _decode_rows(path)
    if pixels is None:
        return None
    gray = Image.fromarray(np.nan_to_num(pixels.mean(axis=-1, dtype=np.float32)))
    return np.asarray(gray.resize(_THUMBNAIL_SIZE, Image.Resampling.BOX), np.float64).ravel()
