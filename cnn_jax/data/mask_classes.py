"""Conversions between stored masks and class indices. A class is named by its value: 255, or #ff0000."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from cnn_jax.data import chunks, mask_checks
from cnn_jax.data.decoding import mask_files
from cnn_jax.data.decoding.mask_files import COLOR_OFFSET, StoredMask
from cnn_jax.data.source import Labels, Raw
from cnn_jax.errors import UserError
from cnn_jax.specs import DataSpec

IGNORED = -1  # the class index of a pixel that counts in neither the loss nor the metrics

_FOREGROUND = "nonzero"  # the second class of data.mask_values=binary
_EXCEPT = " except "
_PREDICTED_FOREGROUND_VALUE = 255


def decode_stored(mask: Raw, legacy: bool = False) -> StoredMask:
    try:
        if isinstance(mask, np.ndarray):
            return mask_files.decode_array(mask)
        return mask_files.decode_file(mask, legacy)
    except UserError as error:
        subject = f"the mask {mask}" if isinstance(mask, Path) else "the mask"
        raise UserError(f"cannot read {subject}: {error}") from None


def decode(mask: Raw) -> np.ndarray:
    """Return the stored values of a mask, as (height, width). A palette image gives its indices."""
    return decode_stored(mask).values


def load_class_indices(
    mask: Raw, classes: Sequence[str], colors: Sequence[str] = (), legacy: bool = False
) -> np.ndarray:
    """Decode a stored mask to each pixel's index in `classes`, or IGNORED.

    Args:
        colors: the color of each class in the training masks. A mask that has colors is matched by them.
        legacy: decode as for checkpoint formats 1 to 4.
    """
    stored = decode_stored(mask, legacy)
    if classes and classes[-1].startswith(_FOREGROUND):
        return _binarize(stored, classes[-1])
    if stored.palette is None:
        is_colored = bool(colors) and stored.values.max() >= COLOR_OFFSET
        return to_indices(stored.values, colors if is_colored else classes)
    used_colors = _find_used_colors(stored).values()
    holds_classes = all(color == 255 or str(color) in classes for color in used_colors)
    has_label_palette = holds_classes and mask_checks.are_label_colors(used_colors)
    if not colors and (has_label_palette or any(name.startswith("#") for name in classes)):
        colors = classes
    if colors and used_colors:
        return to_indices(stored.palette, colors)[stored.values]
    return to_indices(stored.values, classes)


def load_for_model(mask: Raw, spec: DataSpec) -> np.ndarray:
    """Return `load_class_indices` for the classes of a model."""
    return load_class_indices(mask, spec.classes, spec.class_colors, spec.input.legacy_decoding)


def align_labels(labels: Labels, classes: Sequence[str], colors: Sequence[str]) -> Labels:
    """Rename the classes of one split's survey to the training `classes`, which have these `colors`.

    A split may have its own palette, or too few classes to show that 255 is void. A class that training
    lacks keeps a name that is not in `classes`.
    """
    names = list(labels.classes)
    if colors and labels.colors:
        name_by_color = dict(zip(colors, classes, strict=True))
        names = [name_by_color.get(color, _format_unknown_color(color)) for color in labels.colors]
    indices = sorted(int(name) for name in classes if name.isdecimal())
    has_void = len(indices) == len(classes) and mask_checks.are_class_indices(indices)
    kept = [index for index, name in enumerate(labels.classes) if not (has_void and name in ("255", "65535"))]
    return Labels(labels.task, tuple(names[index] for index in kept), labels.targets[:, kept])


def to_indices(values: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Return the index in `classes` of each value, or IGNORED."""
    indices = np.full(values.shape, IGNORED, np.int16)
    for index, name in enumerate(classes):
        indices[values == _parse_value(name)] = index
    return indices


def from_indices(indices: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Return a mask in the training masks' values: (height, width), or (height, width, 3) for colors."""
    values = np.array([_parse_value(name) for name in classes])
    if values.max() < COLOR_OFFSET:
        return values.astype(np.min_scalar_type(values.max()))[indices]
    colors = np.where(values < COLOR_OFFSET, values * 0x010101, values)
    return (colors[:, None] >> [16, 8, 0]).astype(np.uint8)[indices]


def format_value(value: int) -> str:
    return str(value) if value < COLOR_OFFSET else f"#{value - COLOR_OFFSET:06x}"


def format_foreground(ignore_label: int) -> str:
    return _FOREGROUND if ignore_label < 0 else f"{_FOREGROUND}{_EXCEPT}{ignore_label}"


def get_used_colors(mask: StoredMask, used_indices: Iterable[int]) -> dict[int, int]:
    """Return each index's color, or nothing if the palette is missing, repeats a color or is the identity."""
    if mask.palette is None:
        return {}
    colors = {index: int(mask.palette[index]) for index in used_indices}
    is_identity = all(index == color for index, color in colors.items())
    return {} if is_identity or len(set(colors.values())) < len(colors) else colors


def get_values(mask: StoredMask, by_color: bool) -> np.ndarray:
    if by_color and mask.palette is not None and _find_used_colors(mask):
        return mask.palette[mask.values]
    return mask.values


def find_background_value(colors: Mapping[int, int]) -> int:
    """Return the palette index of black, and otherwise 0."""
    return next((index for index, color in colors.items() if color == 0), 0)


def _find_used_colors(mask: StoredMask) -> dict[int, int]:
    if mask.palette is None:
        return {}
    is_used = np.zeros(len(mask.palette), bool)
    for rows in chunks.split_rows(mask.values.shape):
        is_used[mask.values[rows]] = True
    return get_used_colors(mask, np.flatnonzero(is_used).tolist())


def _binarize(mask: StoredMask, foreground_name: str) -> np.ndarray:
    indices = (mask.values != find_background_value(_find_used_colors(mask))).astype(np.int16)
    indices[mask.values < 0] = IGNORED
    if ignore_label := foreground_name.partition(_EXCEPT)[2]:
        indices[mask.values == int(ignore_label)] = IGNORED
    return indices


def _format_unknown_color(color: str) -> str:
    """Format a gray level as a color too, so that it cannot be mistaken for a palette index."""
    return color if color.startswith("#") else f"#{int(color) * 0x010101:06x}"


def _parse_value(name: str) -> int:
    if name.startswith(_FOREGROUND):
        return 1 if name.endswith(f" {_PREDICTED_FOREGROUND_VALUE}") else _PREDICTED_FOREGROUND_VALUE
    return COLOR_OFFSET + int(name[1:], 16) if name.startswith("#") else int(name)
