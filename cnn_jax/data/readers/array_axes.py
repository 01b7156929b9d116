"""Decides what the axes of an input array are, and moves its channels last."""

import numpy as np

from cnn_jax.errors import UserError, unknown

# N: examples, H and W: height and width, L: the length of a signal, C: channels.
_LAYOUTS = ("NHWC", "NCHW", "NHW", "NLC", "NCL", "NL")
_MAX_IMAGE_CHANNEL_COUNT = 4
_MAX_SIGNAL_CHANNEL_COUNT = 16
_MIN_SIGNAL_ASPECT_RATIO = 8


def arrange_inputs(batch: np.ndarray, key: str, array_axes: str, source_name: str) -> np.ndarray:
    """Return `batch` as (n, ..., channels), by `array_axes`, or else by its shape and its name `key`.

    `array_axes` is a layout such as NLC, or "images" to read every elongated 2-D example as an image.
    """
    inferred = channels_last(batch, source_name)
    layout = array_axes.upper()
    if layout == "IMAGES":
        return inferred
    layout = layout or _infer_signal_layout(batch, key, source_name)
    if not layout:
        return inferred
    if layout not in _LAYOUTS:
        raise unknown("data.array_axes", array_axes, [*_LAYOUTS, "images"])
    if len(layout) != batch.ndim:
        raise UserError(
            f"data.array_axes={array_axes} names {len(layout)} axes, but {source_name} has shape "
            f"{batch.shape}."
        )
    return np.moveaxis(batch, layout.index("C"), -1) if "C" in layout else batch[..., None]


def channels_last(batch: np.ndarray, what: str) -> np.ndarray:
    """Return a batch with or without a channel axis as (n, ..., channels).

    A 3-D batch is grayscale images unless an axis has at most 4 entries. `what` names it in errors.
    """
    if batch.dtype.kind not in "biuf" or not 2 <= batch.ndim <= 4 or 0 in batch.shape[1:]:
        raise UserError(
            f"{what} is {batch.dtype} of shape {batch.shape}. Inputs must be numbers of shape (n, height, "
            "width, channels), (n, height, width) or (n, length)."
        )
    first, last = batch.shape[1], batch.shape[-1]
    if batch.ndim == 2 or (batch.ndim == 3 and min(first, last) > _MAX_IMAGE_CHANNEL_COUNT):
        return batch[..., None]
    ends_with_square = batch.ndim == 4 and first != batch.shape[2] == last
    if last > _MAX_IMAGE_CHANNEL_COUNT and (first <= _MAX_IMAGE_CHANNEL_COUNT or ends_with_square):
        return np.moveaxis(batch, 1, -1)
    return batch


def _infer_signal_layout(batch: np.ndarray, key: str, source_name: str) -> str:
    """Return NLC or NCL for signals with more than 4 channels, and otherwise ""."""
    name = key.casefold()
    if batch.ndim != 3 or "image" in name or "img" in name:
        return ""
    channel_count, length = sorted(batch.shape[1:])
    if channel_count <= _MAX_IMAGE_CHANNEL_COUNT:
        return ""
    layout = "NCL" if batch.shape[1] < batch.shape[2] else "NLC"
    if "signal" in name:
        return layout
    if length < _MIN_SIGNAL_ASPECT_RATIO * channel_count:
        return ""
    is_8_bit = batch.dtype == np.uint8
    if channel_count <= _MAX_SIGNAL_CHANNEL_COUNT and not is_8_bit:
        return layout
    if channel_count > _MAX_SIGNAL_CHANNEL_COUNT and is_8_bit:  # such as lines of text
        return ""
    raise UserError(
        f"{source_name} has shape {batch.shape}, which may be signals of {channel_count} channels or images "
        f"such as spectrograms. Set data.array_axes to {layout} for signals, or NHW for images."
    )
