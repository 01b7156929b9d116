import numpy as np
import pytest

from cnn_jax import UserError
from cnn_jax.data import readers
from cnn_jax.data.background import resolve_background_class


def read_masks(mask):
    masks = np.stack([mask] * 4).astype(np.uint8)
    return readers.read({"x": masks, "masks": masks})["train"]


def create_object(background, foreground, margin):
    return np.pad(np.full((32 - 2 * margin,) * 2, foreground), margin, constant_values=background)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (create_object(0, 255, 12), "0"),
        (create_object(0, 1, 1), "0"),  # the object covers most of the image
        (create_object(2, 1, 4), "2"),  # as in a trimap
        (np.where(np.indices((32, 32)).sum(0) % 5, 255, 0), "255"),  # thin lines of 0
    ],
)
def test_the_background_is_the_class_at_the_borders(mask, expected):
    assert resolve_background_class(read_masks(mask), "") == expected


def test_the_config_can_name_the_background_or_none():
    source = read_masks(create_object(0, 7, 8))
    assert [resolve_background_class(source, setting) for setting in ("7", "none")] == ["7", ""]
    with pytest.raises(UserError, match=r"data\.background_class"):
        resolve_background_class(source, "3")
