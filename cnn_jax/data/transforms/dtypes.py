"""Conversions of dtype and of channels."""

import numpy as np

from cnn_jax.data import chunks
from cnn_jax.errors import UserError

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
INTEGER_WHITE_LEVELS = {"uint8": 255.0, "uint16": 65535.0}


def get_storage_type(array: np.ndarray) -> str:
    """Return uint8 or uint16, or float32 for every dtype that implies no white level."""
    return array.dtype.name if array.dtype.name in INTEGER_WHITE_LEVELS else "float32"


def check_finite(array: np.ndarray) -> None:
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        raise UserError("it holds NaN or infinite values")


def cast(array: np.ndarray, dtype: str) -> np.ndarray:
    """Convert to `dtype`, rounding and clipping floats if it is unsigned. May overwrite `array`."""
    if np.dtype(dtype).kind == "u" and array.dtype.kind == "f":
        array = np.clip(array.round(out=array), 0, np.iinfo(dtype).max, out=array)
    return array.astype(dtype, copy=False)


def rescale(array: np.ndarray, factor: float, dtype: str) -> np.ndarray:
    """Return `array * factor` as `dtype`."""
    if factor == 1 and (array.dtype == dtype or dtype == "float32"):
        return array.astype(dtype, copy=False)
    return chunks.map_rows(lambda rows: cast(np.multiply(rows, factor, dtype=np.float32), dtype), array)


def convert_channels(image: np.ndarray, channel_count: int) -> np.ndarray:
    """Convert between grayscale and RGB. Any other difference in channels is an error."""
    if image.shape[-1] == channel_count:
        return image
    if (image.shape[-1], channel_count) == (1, 3):
        return image.repeat(3, -1)
    if (image.shape[-1], channel_count) == (3, 1):
        return chunks.map_rows(lambda rows: cast(rows @ LUMA[:, None], image.dtype.name), image)
    raise UserError(f"it has {image.shape[-1]} channels, but the model takes {channel_count}")
