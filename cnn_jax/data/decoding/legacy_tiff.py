"""TIFF decoding for models in checkpoint formats 1 to 4, which must get the inputs that they were trained on.

It reads only the first series, and only the first page of a color, palette or MinIsWhite file.
"""

import math
from typing import Any, BinaryIO

import numpy as np

from cnn_jax.data.decoding import alpha, limits, tiff_series
from cnn_jax.data.decoding.common import apply_orientation, narrow_dtype


def decode(stream: BinaryIO) -> np.ndarray | None:
    """Return the pixels as (height, width, channels), or None if Pillow must decode the file."""
    with tiff_series.open_tiff(stream) as file:
        series = file.series[0]
        page = series.keyframe
        if page.photometric.name not in ("MINISBLACK", "RGB") or page.bitspersample < 8:
            return None
        image: Any = series if page.samplesperpixel == 1 else page
        spatial_axes = image.axes.index("Y"), image.axes.index("X")
        if image.axes == "QYX" and image.shape[2] < min(image.shape[:2]):
            spatial_axes = 0, 1
        height, width = (image.shape[axis] for axis in spatial_axes)
        bytes_per_value = tiff_series.estimate_bytes_per_value(tiff_series.Stack(series, spatial_axes))
        limits.check_size(height * width, math.prod(image.shape) // (height * width), bytes_per_value)
        pixels = np.moveaxis(image.asarray(), spatial_axes, (0, 1)).reshape(height, width, -1)
        has_alpha = set(page.extrasamples) == {2}  # unassociated alpha
        if has_alpha and (series.kind != "shaped" or alpha.is_opaque(pixels)):
            pixels = alpha.composite_on_white(pixels)
        return narrow_dtype(apply_orientation(pixels, page.tags.valueof("Orientation", 1)))
