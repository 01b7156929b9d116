"""The intensity policy that a training set selects, and how later inputs map onto it."""

import dataclasses
import json

import numpy as np
import pytest
import tifffile

from cnn_jax import UserError
from cnn_jax.data import preprocess
from cnn_jax.data.inputs import Inputs
from cnn_jax.data.source import Examples, Labels
from cnn_jax.settings import DataSettings, Settings
from cnn_jax.specs import DataSpec, InputSpec
from cnn_jax.transfer import backbone

COUNT = 40
GRAY_LEVEL = 1  # rounding twice changes a value from 0 to 255 by at most this
CLASSES = np.arange(COUNT) % 2
IMAGENET_SPEC = InputSpec((16, 16, 1), "uint8", 255.0, (0.449,), (0.226,))


def create_images(means, seed=0, relative_std=0.2):
    means = np.broadcast_to(means, COUNT)[:, None, None, None]
    return np.random.default_rng(seed).normal(means, means * relative_std, (COUNT, 16, 16, 1))


def quantize(pixels, level=255):
    """Convert from 0 to 255 to integers from 0 to `level`."""
    return (pixels.clip(0, 255) * (level / 255)).round().astype(np.uint8 if level == 255 else np.uint16)


def create_source(inputs, targets=CLASSES, task="classification"):
    return Examples(inputs, Labels(task, ("a", "b"), targets))


def infer(inputs, targets=CLASSES, task="classification", **settings):
    return preprocess.infer(create_source(inputs, targets, task), DataSettings(**settings))


def predict_inputs(inputs, spec, batch_size=64):
    batches = list(Inputs(inputs, spec).batches(batch_size))
    assert not any(failures for _, _, failures in batches)
    return np.concatenate([preprocess.normalize(batch, spec) for _, batch, _ in batches])


def write_tiffs(directory, arrays):
    paths = [str(directory / f"{index:02}.tif") for index in range(len(arrays))]
    for path, pixels in zip(paths, arrays, strict=True):
        tifffile.imwrite(path, pixels)
    return paths


PHOTOS = create_images(150)
DIM_AND_BRIGHT = create_images(np.where(CLASSES, 110, 7))
ENCODINGS = {
    "8-bit": quantize,
    "10-bit": lambda pixels: quantize(pixels, 1023),
    "12-bit": lambda pixels: quantize(pixels, 4095),
    "14-bit": lambda pixels: quantize(pixels, 16383),
    "16-bit": lambda pixels: quantize(pixels, 65535),
    "float 0..1": lambda pixels: np.float32(pixels.clip(0, 255) / 255),
    "float 0..255": lambda pixels: np.float32(pixels.clip(0, 255)),
}


@pytest.mark.parametrize("given", ENCODINGS)
@pytest.mark.parametrize("trained", ENCODINGS)
@pytest.mark.parametrize("pixels", [PHOTOS, DIM_AND_BRIGHT], ids=["photos", "dim and bright"])
@pytest.mark.parametrize("from_8_bits", [True, False])
def test_another_bit_depth_gives_the_same_input_or_an_error(pixels, trained, given, from_8_bits):
    pixels = quantize(pixels) * 1.0 if from_8_bits else pixels
    spec = infer(ENCODINGS[trained](pixels))
    assert not spec.percentiles
    expected = predict_inputs(ENCODINGS[trained](pixels), spec)
    try:
        actual = predict_inputs(ENCODINGS[given](pixels), spec)
    except UserError as error:
        assert "white_level" in str(error)
        assert trained not in ("8-bit", given) and not from_8_bits
    else:
        np.testing.assert_allclose(actual, expected, atol=1.01 * GRAY_LEVEL / pixels.std())


def test_a_dim_16_bit_image_is_not_scaled_by_its_own_maximum():
    spec = infer(quantize(DIM_AND_BRIGHT))
    dim = quantize(DIM_AND_BRIGHT[0])
    wide = dim * np.uint16(257)
    wide[0, 0] = 4200
    np.testing.assert_allclose(predict_inputs(wide, spec)[0, 1:], predict_inputs(dim, spec)[0, 1:])


def test_an_ambiguous_bit_depth_is_an_error_that_white_level_settles():
    spec = infer(quantize(DIM_AND_BRIGHT))
    dim = quantize(DIM_AND_BRIGHT[0], 65535)
    with pytest.raises(UserError, match=r"white_level.*4095 or 16383 or 65535"):
        predict_inputs(dim, spec)
    actual = predict_inputs(dim, dataclasses.replace(spec, input_white_level=65535))
    np.testing.assert_allclose(actual, predict_inputs(quantize(DIM_AND_BRIGHT[0]), spec), atol=0.02)


@pytest.mark.parametrize("from_8_bits", [True, False])
def test_a_mix_of_16_bit_depths_in_one_call_is_an_error(from_8_bits):
    pixels = quantize(PHOTOS) * 1.0 if from_8_bits else PHOTOS
    with pytest.raises(UserError, match="white_level"):
        predict_inputs([quantize(pixels, 4095), quantize(pixels, 65535)], infer(quantize(pixels)))


@pytest.mark.parametrize("given", ENCODINGS)
def test_published_weights_take_every_bit_depth(given):
    expected = predict_inputs(quantize(PHOTOS), IMAGENET_SPEC)
    np.testing.assert_allclose(predict_inputs(ENCODINGS[given](PHOTOS), IMAGENET_SPEC), expected, atol=0.02)


@pytest.mark.parametrize("trained", ["8-bit", "16-bit", "float 0..1", "float 0..255"])
@pytest.mark.parametrize(
    "given",
    [(PHOTOS - PHOTOS.mean()) / PHOTOS.std(), np.int16(PHOTOS.clip(0, 255) * 257 - 32768), PHOTOS * 1e5],
    ids=["standardized", "signed", "another unit"],
)
def test_values_that_are_not_pixels_are_rejected(trained, given):
    with pytest.raises(UserError, match="white_level"):
        preprocess.adapt_input_spec(infer(ENCODINGS[trained](PHOTOS)), create_source(given))


@pytest.mark.parametrize("factor", [1e-3, 0.1, 2.54, 1000])
def test_measurements_in_another_unit_need_white_level(factor):
    measurements = np.float32(PHOTOS * 3)
    spec = infer(measurements)
    with pytest.raises(UserError, match=r"white_level.*corresponds to 1000 in training"):
        predict_inputs(measurements * factor, spec)
    actual = predict_inputs(measurements * factor, dataclasses.replace(spec, input_white_level=1000 * factor))
    np.testing.assert_allclose(actual, predict_inputs(measurements, spec), atol=1e-4)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_image_of_the_training_kind_is_accepted_alone_and_unchanged(encoding):
    spec = infer(ENCODINGS[encoding](DIM_AND_BRIGHT))
    new_images = ENCODINGS[encoding](create_images(np.where(CLASSES, 110, 7), seed=1))
    actual = np.concatenate([predict_inputs(image, spec) for image in [*new_images, 0 * new_images[0]]])
    np.testing.assert_allclose(actual[:-1], preprocess.normalize(new_images, spec))


def test_training_images_keep_an_explicit_white_level_that_their_values_contradict():
    inputs = quantize(create_images(10)) * np.uint16(257)
    spec = infer(inputs, white_level=5000)
    np.testing.assert_array_equal(predict_inputs(inputs, spec), preprocess.normalize(inputs, spec))


def test_the_result_does_not_depend_on_the_batch_size():
    spec = infer(quantize(DIM_AND_BRIGHT))
    inputs = quantize(DIM_AND_BRIGHT, 16383)
    np.testing.assert_array_equal(predict_inputs(inputs, spec, 1), predict_inputs(inputs, spec, 64))


@pytest.mark.parametrize("level", [1023, 4095, 16383, 65535])
def test_a_mix_of_8_bit_and_16_bit_training_files_has_one_scale(tmp_path, level):
    arrays = [
        quantize(pixels, level if index % 4 < 2 else 255) for index, pixels in enumerate(DIM_AND_BRIGHT)
    ]
    spec = infer(write_tiffs(tmp_path, arrays))
    batch, _ = preprocess.prepare_all(arrays, spec)
    np.testing.assert_allclose(batch * (255 / level), DIM_AND_BRIGHT, atol=0.51 * (GRAY_LEVEL + 255 / level))


def test_an_ambiguous_mix_of_training_files_needs_white_level(tmp_path):
    arrays = [
        quantize(pixels, 65535 if index % 4 == 0 else 255) for index, pixels in enumerate(DIM_AND_BRIGHT)
    ]
    paths = write_tiffs(tmp_path, arrays)
    with pytest.raises(UserError, match=r"data\.white_level"):
        infer(paths)
    batch, _ = preprocess.prepare_all(arrays, infer(paths, white_level=65535))
    np.testing.assert_allclose(batch / 257, DIM_AND_BRIGHT, atol=0.51)


GAINS = 10 ** np.random.default_rng(1).uniform(0, 4, COUNT)


@pytest.mark.parametrize(
    "inputs",
    [
        create_images(GAINS),
        create_images(np.where(np.arange(COUNT) < 2, 1e5, 500)),
        create_images(50) + GAINS[:, None, None, None],
    ],
    ids=["gain", "a few outliers", "offset"],
)
def test_widely_varying_ranges_select_percentile_normalization(inputs):
    spec = infer(inputs)
    assert spec.percentiles == (0.5, 99.5)
    normalized = predict_inputs(inputs, spec)
    assert np.ptp(normalized.mean((1, 2, 3))) < 1.5 and normalized.std((1, 2, 3)).min() > 0.7
    np.testing.assert_allclose(predict_inputs(inputs * 37 - 1000, spec), normalized, atol=1e-3)


def test_data_normalization_overrides_the_automatic_choice():
    assert not infer(create_images(GAINS), normalization="dataset").percentiles
    assert infer(quantize(PHOTOS), normalization="percentile").percentiles


@pytest.mark.parametrize(
    ("targets", "task"),
    [
        (1 * (np.median(GAINS) < GAINS), "classification"),
        (np.where(np.sort(GAINS)[-6] < GAINS, 3, np.arange(COUNT) % 3), "classification"),
        (np.stack([np.log(GAINS), CLASSES], 1), "regression"),
        (np.stack([np.full(COUNT, 200), 56 * (GAINS > 100), 56 * (GAINS <= 100)], 1), "segmentation"),
    ],
)
def test_a_scale_that_predicts_the_target_is_kept(targets, task):
    assert not infer(create_images(GAINS), targets, task).percentiles


def test_the_brightness_of_one_channel_that_predicts_the_target_is_kept():
    inputs = np.concatenate([create_images(1000 * GAINS), create_images(100 + 100 * CLASSES)], -1)
    inputs[:, 0] = 0  # a common offset
    assert not infer(inputs).percentiles


def test_dim_empty_tiles_do_not_make_a_fixed_scale_vary():
    pixel_counts = np.stack([256 - 50 * CLASSES, 50 * CLASSES], 1)
    assert not infer(create_images(np.where(CLASSES, 3000, 30)), pixel_counts, "segmentation").percentiles
    assert infer(create_images(GAINS * np.where(CLASSES, 100, 1)), pixel_counts, "segmentation").percentiles


def test_channels_with_independent_gains_are_normalized_separately():
    inputs = np.concatenate([create_images(GAINS), create_images(GAINS[::-1], seed=1)], -1)
    assert predict_inputs(inputs, infer(inputs)).std((1, 2)).min() > 0.7
    common_gain = np.concatenate([create_images(GAINS * (1 + 9 * (i == CLASSES))) for i in (0, 1)], -1)
    spec = infer(common_gain)
    assert spec.percentiles and not spec.percentiles_per_channel


@pytest.mark.parametrize("noise", [0, 1])
def test_a_small_source_on_an_empty_sky_sets_the_scale_and_a_hot_pixel_does_not(noise):
    sky = np.random.default_rng(0).normal(0, noise, (COUNT, 128, 128, 1))
    sky[:, 60:64, 60:64] = 200
    sky[:, 5, 5] = 1e6
    inputs = sky * GAINS[:, None, None, None]
    batch, _ = preprocess.prepare_all(inputs, infer(inputs))
    np.testing.assert_allclose(batch[:, 61, 61], 1, atol=0.01)
    assert batch[:, 100:].max() < 0.05 and batch.max() == 3


def test_a_constant_image_normalizes_to_zero():
    assert not preprocess.prepare(np.full((16, 16, 1), 7.0), infer(create_images(GAINS))).any()


def test_transfer_keeps_the_policy_and_uses_published_moments_only_for_pixels():
    def fit_to_imagenet(inputs):
        return backbone.inputs(infer(inputs), IMAGENET_SPEC, Settings(), "classification")

    assert fit_to_imagenet(np.float32(PHOTOS.clip(0, 255) / 255)).mean == IMAGENET_SPEC.mean
    normalized_spec = fit_to_imagenet(create_images(GAINS))
    assert normalized_spec.percentiles and normalized_spec.std == IMAGENET_SPEC.std
    for inputs in (np.float32(PHOTOS / 1e5), quantize(PHOTOS, 4095)):
        normalized = predict_inputs(inputs, fit_to_imagenet(inputs))
        np.testing.assert_allclose([normalized.mean(), normalized.std()], [0, 1], atol=1e-3)


@pytest.mark.parametrize("inputs", [quantize(PHOTOS, 4095), create_images(GAINS)])
def test_the_policy_survives_json(inputs):
    spec = DataSpec(infer(inputs), ("a", "b"))
    assert DataSpec.from_json(json.loads(json.dumps(dataclasses.asdict(spec)))) == spec


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_stored_spec_of_format_4_leaves_its_training_kind_unchanged(encoding):
    inputs = ENCODINGS[encoding](quantize(DIM_AND_BRIGHT) * 1.0)
    fields = dataclasses.asdict(infer(inputs))
    spec = InputSpec.from_json({key: fields[key] for key in ("shape", "dtype", "white", "mean", "std")})
    for subset in (inputs, inputs[::2], inputs[1::2], inputs[:1]):
        np.testing.assert_array_equal(predict_inputs(subset, spec), preprocess.normalize(subset, spec))


def mix_depths(is_other, other_level=4095, level=65535, pixels=PHOTOS):
    return np.where(is_other[:, None, None, None], quantize(pixels, other_level), quantize(pixels, level))


@pytest.mark.parametrize("trained", ["8-bit", "12-bit", "16-bit", "float 0..1"])
@pytest.mark.parametrize("other_level", [1023, 4095, 16383])
@pytest.mark.parametrize("count", [1, 6, 20, 37])
def test_inputs_of_two_bit_depths_are_an_error_that_names_files(tmp_path, trained, other_level, count):
    paths = write_tiffs(tmp_path, mix_depths(np.arange(COUNT) < count, other_level)[..., 0])
    with pytest.raises(
        UserError, match=r"mix the white levels.* of 40 sampled images \(.*\d\d\.tif.*white_level"
    ):
        predict_inputs(paths, infer(ENCODINGS[trained](PHOTOS)))


def test_a_few_floats_to_1_among_floats_to_255_are_an_error_that_white_level_settles():
    inputs = np.float32(PHOTOS.clip(0, 255))
    spec = infer(inputs)
    inputs[:3] /= 255
    with pytest.raises(UserError, match="white levels 1 and 255, with 1 in 3 of 40"):
        predict_inputs(inputs, spec)
    actual = predict_inputs(inputs, dataclasses.replace(spec, input_white_level=255))
    np.testing.assert_allclose(actual, preprocess.normalize(inputs, spec))


@pytest.mark.parametrize("count", [1, 3, 39])
def test_training_images_of_two_bit_depths_are_normalized_or_rejected(count):
    inputs = mix_depths(np.arange(COUNT) < count)
    try:
        assert infer(inputs).percentiles
    except UserError as error:
        assert f"4095 in {count} of 40 sampled images (example 0" in str(error)
    assert infer(inputs, normalization="percentile").percentiles
    assert not infer(inputs, white_level=65535).percentiles


def test_two_bit_depths_are_rejected_where_percentiles_would_remove_the_label():
    inputs = mix_depths(np.arange(COUNT) < 6, pixels=create_images(np.where(CLASSES, 160, 110)))
    with pytest.raises(UserError, match=r"mix the white levels 4095 and 65535.*data\.normalization"):
        infer(inputs)


@pytest.mark.parametrize("count", [3, 20])
@pytest.mark.parametrize("task", ["classification", "regression", "segmentation"])
def test_a_brightness_ratio_of_16_that_is_the_label_is_not_a_mix(task, count):
    is_dim = np.arange(COUNT) < count
    targets = {
        "classification": 1 * is_dim,
        "regression": (np.arange(COUNT) / COUNT)[:, None],
        "segmentation": np.stack([256 - 50 * ~is_dim, 50 * ~is_dim], 1),
    }[task]
    inputs = mix_depths(is_dim)
    spec = infer(inputs, targets, task)
    assert not spec.percentiles
    np.testing.assert_allclose(predict_inputs(inputs, spec), preprocess.normalize(inputs, spec))


GRADIENTS = create_images(1, relative_std=0.02) * np.linspace(10, 240, 16)[:, None, None]


@pytest.mark.parametrize(
    "dark_frames",
    [
        quantize(create_images(230, relative_std=0.03)[:3], 4095),
        quantize(create_images(110, relative_std=0.45)[:3], 4095),
        quantize(GRADIENTS[:3] / 20, 65535),
        quantize(GRADIENTS[:3] / 16) * np.uint16(257),
        quantize(GRADIENTS[:3] / np.reshape([10, 16, 30], (3, 1, 1, 1)), 65535),
    ],
    ids=["offset", "noise", "underexposed", "from 8 bits", "varied exposure"],
)
def test_a_few_dark_frames_are_not_another_bit_depth(dark_frames):
    inputs = quantize(GRADIENTS, 65535)
    spec = infer(inputs)
    inputs[:3] = dark_frames
    np.testing.assert_allclose(predict_inputs(inputs, spec), preprocess.normalize(inputs, spec))
    assert not infer(inputs).percentiles
