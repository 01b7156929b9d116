"""Segmentation masks: the interface of mask_survey.py, which finds their classes, and of mask_classes.py."""

from cnn_jax.data.mask_classes import (
    IGNORED,
    align_labels,
    decode,
    from_indices,
    load_class_indices,
    load_for_model,
    to_indices,
)
from cnn_jax.data.mask_survey import survey

__all__ = [
    "IGNORED",
    "align_labels",
    "decode",
    "from_indices",
    "load_class_indices",
    "load_for_model",
    "survey",
    "to_indices",
]
