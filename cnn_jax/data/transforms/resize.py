"""Resizing an example to a network's input shape with Pillow, which antialiases."""

import math

import numpy as np
from PIL import Image

from cnn_jax.data import chunks
from cnn_jax.data.transforms.dtypes import cast
from cnn_jax.specs import InputSpec

_MAX_SCALED_AREA = 8  # times the output's area. Of a more elongated image, only the center is scaled


def resize(image: np.ndarray, spec: InputSpec, dtype: str) -> np.ndarray:
    """Stretch `image` to the spec's size, scale and crop it, or with `spec.pad` fit it inside that size."""
    size = _fit_inside(image.shape[:2], spec.shape[:2]) if spec.pad else spec.shape[:-1]
    if image.shape[:-1] == size and spec.crop_fraction == 1:
        return image.astype(dtype, copy=False)
    if image.ndim == 2:
        return _resize_image(image[None], (1, size[0]), spec, dtype)[0]
    return _resize_image(image, size, spec, dtype)


def pad(image: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Center `image` in an array of the spec's shape, filled with the value that standardizes to 0."""
    if image.shape == spec.shape:
        return image
    canvas = np.empty(spec.shape, spec.dtype)
    canvas[...] = cast(np.multiply(spec.mean, spec.white or 1.0), spec.dtype)
    height, width = image.shape[:2]
    top = (spec.shape[0] - height) // 2
    left = (spec.shape[1] - width) // 2
    canvas[top : top + height, left : left + width] = image
    return canvas


def _fit_inside(size: tuple[int, ...], bounds: tuple[int, ...]) -> tuple[int, ...]:
    scale = min(bound / length for bound, length in zip(bounds, size, strict=True))
    return tuple(max(1, round(length * scale)) for length in size)


def _resize_image(image: np.ndarray, size: tuple[int, ...], spec: InputSpec, dtype: str) -> np.ndarray:
    # Each rounding is torchvision's, since a shift by one pixel changes the logits.
    scaled = [math.floor(length / spec.crop_fraction) for length in size]
    if spec.keep_aspect:
        axis = int(scaled[1] * image.shape[0] > scaled[0] * image.shape[1])
        scaled[1 - axis] = int(scaled[axis] * image.shape[1 - axis] / image.shape[axis])
    height, width = size
    top = round((scaled[0] - height) / 2)
    left = round((scaled[1] - width) / 2)
    crop_box = left, top, left + width, top + height
    method = Image.Resampling[spec.interpolation.upper()]
    is_8_bit = image.dtype == dtype == "uint8"

    def resample(pixels: np.ndarray) -> np.ndarray:
        source = _convert_to_pillow(pixels, np.uint8 if is_8_bit else np.float32)
        if math.prod(scaled) > _MAX_SCALED_AREA * height * width:
            source_box = np.multiply(crop_box, source.size * 2) / (scaled[::-1] * 2)
            return np.asarray(source.resize((width, height), method, tuple(source_box)))
        resized = np.asarray(source.resize((scaled[1], scaled[0]), method))
        return resized[top : top + height, left : left + width]

    if is_8_bit and image.shape[-1] == 3:
        return resample(image)
    return cast(np.stack([resample(plane) for plane in np.moveaxis(image, -1, 0)], -1), dtype)


def _convert_to_pillow(pixels: np.ndarray, dtype: type) -> Image.Image:
    """Copy a large array in chunks, since `Image.fromarray` would make two further copies of it."""
    row_chunks = chunks.split_rows(pixels.shape)
    if len(row_chunks) == 1:
        return Image.fromarray(pixels.astype(dtype, copy=False))
    mode = Image.fromarray(pixels[:1, :1].astype(dtype)).mode
    image = Image.new(mode, (pixels.shape[1], pixels.shape[0]))
    for rows in row_chunks:
        image.paste(Image.fromarray(pixels[rows].astype(dtype)), (0, rows.start))
    return image
