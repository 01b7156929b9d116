"""The background class of a segmentation, which the headline Dice excludes."""

import contextlib

import numpy as np

from cnn_jax.data import masks
from cnn_jax.data.source import Source
from cnn_jax.errors import UserError, unknown

SAMPLE_SIZE = 32  # masks
# Class 0 is the background by convention, unless another class covers this many times more of the borders.
ZERO_CLASS_PREFERENCE = 2
ZERO_CLASSES = ("0", "#000000")


def resolve_background_class(train: Source, setting: str) -> str:
    """Return the class that `data.background_class` names, or else the one that covers the masks' borders."""
    if setting == "none":
        return ""
    if setting:
        if setting not in train.classes:
            raise unknown("data.background_class", setting, [*train.classes, "none"])
        return setting
    border_sizes = np.zeros(len(train.classes))
    for index in np.random.default_rng(0).permutation(len(train))[:SAMPLE_SIZE]:
        with contextlib.suppress(UserError):  # the loader reports all unreadable masks together
            mask = masks.load_class_indices(train.mask(index), train.classes, train.labels.colors)
            border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
            border_sizes += np.bincount(border[border >= 0], minlength=len(train.classes))
    is_zero_class = np.isin(train.classes, ZERO_CLASSES)
    return train.classes[np.argmax(border_sizes * np.where(is_zero_class, ZERO_CLASS_PREFERENCE, 1))]
