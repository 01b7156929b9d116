"""The options, the result type and the array operations that the decoders share."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cnn_jax.errors import UserError


class DecodeOptions(NamedTuple):
    """How to decode what a file leaves ambiguous. None decides from each file's own content."""

    alpha_as_channel: bool | None = None
    frames_as_channels: bool | None = None
    legacy: bool = False  # as for checkpoint formats 1 to 4


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # (height, width, channels)
    alpha_is_channel: bool | None = None  # None if the file has no alpha channel
    frame_count: int = 1  # in a GIF, PNG, WebP or AVIF file


@contextlib.contextmanager
def report_codec_errors() -> Iterator[None]:
    """Convert any exception to UserError, since each codec has its own exception types."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"it is damaged: {error}") from error


def narrow_dtype(pixels: np.ndarray) -> np.ndarray:
    """Return the same values as uint8, uint16 or float32."""
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    may_be_uint16 = pixels.dtype.kind == "u" or pixels.dtype == np.int32
    if may_be_uint16 and pixels.min() >= 0 and pixels.max() <= 65535:
        return pixels.astype(np.uint16)
    return pixels.astype(np.float32, copy=False)


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return an upright view of `pixels`, given the value of the TIFF or EXIF Orientation tag."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels
