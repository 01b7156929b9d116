"""The sequence of transforms from a decoded example to a network's input, before standardization."""

import math

import numpy as np

from cnn_jax.data.decoding import limits
from cnn_jax.data.intensity import adaptation
from cnn_jax.data.transforms import dtypes, percentiles, resize
from cnn_jax.errors import UserError
from cnn_jax.specs import InputSpec, format_shape

_MAX_RESCALED_BYTES = 500_000_000  # a larger image is resized before it is rescaled


def transform(image: np.ndarray, spec: InputSpec, whole: bool = False) -> np.ndarray:
    """Return `image` in the spec's dtype, scale and channels, and unless `whole` is set, in its size."""
    if image.ndim != len(spec.shape):
        raise UserError(
            f"its shape is {format_shape(image.shape)}, but the model takes {format_shape(spec.shape)}"
        )
    dtypes.check_finite(image)
    item_size = np.dtype(spec.dtype).itemsize
    if whole:
        channel_count = max(image.shape[-1], spec.shape[-1])
        limits.check_size(math.prod(image.shape[:-1]), 1, channel_count * item_size)

    if spec.percentiles:
        bounds = percentiles.compute_bounds(image, spec.percentiles, spec.percentiles_per_channel)
        image = percentiles.normalize(image if whole else resize.resize(image, spec, "float32"), bounds)
    else:
        factor = adaptation.get_scale_factor(image, spec)
        is_converted = factor != 1 or image.dtype != spec.dtype
        if not whole and is_converted and image.size * item_size > _MAX_RESCALED_BYTES:
            image = dtypes.rescale(resize.resize(image, spec, "float32"), factor, spec.dtype)
        else:
            image = dtypes.rescale(image, factor, spec.dtype)
            image = image if whole else resize.resize(image, spec, spec.dtype)

    image = dtypes.convert_channels(image, spec.shape[-1])
    return image if whole else resize.pad(image, spec)


def transform_batch(batch: np.ndarray, spec: InputSpec) -> np.ndarray | None:
    """Transform a batch in one operation if it needs only a common factor, and otherwise return None."""
    factor = adaptation.get_fixed_factor(spec, dtypes.get_storage_type(batch))
    if batch.shape[1:] != spec.shape or spec.percentiles or factor is None:
        return None
    if batch.dtype.kind == "f" and not np.isfinite(batch).all():
        return None
    return dtypes.rescale(batch, factor, spec.dtype)
