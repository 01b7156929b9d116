"""Padding, which keeps the aspect ratio if it varies across the training set."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

from cnn_jax.data import preprocess, random_crops
from cnn_jax.data.source import Examples, Labels
from cnn_jax.settings import DataSettings
from cnn_jax.specs import InputSpec


def infer_from_sizes(directory, sizes, **settings):
    paths = [str(directory / f"{index}.png") for index in range(len(sizes))]
    for path, size in zip(paths, sizes, strict=True):
        Image.new("L", size, 200).save(path)
    labels = Labels("classification", ("a", "b"), np.arange(len(paths)) % 2)
    return preprocess.infer(Examples(paths, labels), DataSettings(**settings))


@pytest.mark.parametrize(
    ("sizes", "settings", "expected"),
    [
        ([(24, 24), (48, 24)], {}, True),
        ([(24, 24)] * 19 + [(24, 60)], {}, True),
        ([(40, 30), (80, 60), (81, 60)], {"image_size": 32}, False),
        ([(24, 24), (48, 24)], {"resize": "stretch"}, False),
        ([(40, 30)] * 2, {"resize": "pad"}, True),
    ],
)
def test_padding_is_selected_if_the_aspect_ratio_varies(tmp_path, sizes, settings, expected):
    spec = infer_from_sizes(tmp_path, sizes, **settings)
    assert spec.pad == expected
    assert preprocess.describe_input(spec) == ("padded to keep the aspect ratio" if expected else "")


@pytest.mark.parametrize("transposed", [False, True])
def test_a_padded_image_is_centered_on_the_mean(transposed):
    spec = InputSpec((8, 8, 3), "uint8", 255.0, (0.2, 0.4, 0.6), pad=True)
    image = np.full((20, 40, 1), 200, np.uint8)
    expected = np.full((8, 8, 3), (51, 102, 153), np.uint8)
    expected[2:6] = 200
    if transposed:
        image, expected = image.swapaxes(0, 1), expected.swapaxes(0, 1)
    np.testing.assert_array_equal(preprocess.prepare(image, spec), expected)


def test_random_crops_are_evaluated_on_a_center_crop_without_padding():
    spec = InputSpec((8, 8, 3), "uint8", 255.0)
    padded = dataclasses.replace(spec, pad=True)
    assert random_crops.for_evaluation(padded, "classification") == random_crops.for_evaluation(
        spec, "classification"
    )
