"""Alpha channels, which hold either transparency or a band of data, such as near infrared."""

import numpy as np

from cnn_jax.data import chunks

_MIN_OPAQUE_FRACTION = 0.2  # of the pixels with nonzero alpha
_MAX_TESTED_PIXELS = 1 << 20


def get_opaque_value(dtype: np.dtype) -> float:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def is_opaque(pixels: np.ndarray) -> bool:
    alpha = pixels[..., -1]
    return bool(alpha.min() == alpha.max() == get_opaque_value(pixels.dtype))


def is_transparency(pixels: np.ndarray) -> bool:
    """Return whether the last channel is distributed as transparency is: a measured band rarely saturates."""
    sample = chunks.subsample(pixels, _MAX_TESTED_PIXELS)
    alpha = sample[..., -1]
    visible_colors = sample[alpha != 0][:, :-1]
    if not len(visible_colors):
        return bool((sample == sample[0, 0]).all())
    if (visible_colors == visible_colors[0]).all():  # a drawing, whose strokes are in the alpha channel
        return True
    opaque_count = np.count_nonzero(alpha == get_opaque_value(pixels.dtype))
    return bool(opaque_count >= _MIN_OPAQUE_FRACTION * len(visible_colors))


def is_picture_transparency(pixels: np.ndarray) -> bool:
    """As `is_transparency`, for formats that define the channel as alpha: there a constant one is too."""
    return bool(np.ptp(pixels[..., -1]) == 0) or is_transparency(pixels)


def composite_on_white(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Blend the other channels onto a white background by the last channel, which is removed."""
    if is_opaque(pixels):
        return pixels[..., :-1]
    white = get_opaque_value(pixels.dtype)

    def composite_rows(rows: np.ndarray) -> np.ndarray:
        alpha = rows[..., -1:] / np.float32(white)
        blend = rows[..., :-1] * (np.float32(1) if premultiplied else alpha) + white * (1 - alpha)
        return blend if pixels.dtype.kind == "f" else blend.round().clip(0, white).astype(pixels.dtype)

    return chunks.map_rows(composite_rows, pixels)
