"""Decoding and preprocessing."""

import numpy as np
import pytest
from PIL import Image

from cnn_jax import UserError
from cnn_jax.data import images, preprocess, readers
from cnn_jax.settings import DataSettings
from cnn_jax.specs import InputSpec

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def saved(image, path, **options):
    image.save(path, **options)
    return images.decode(path)


def infer(inputs, **settings):
    return preprocess.infer(
        readers.read((inputs, np.arange(len(inputs)) % 2))["train"], DataSettings(**settings)
    )


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(
        saved(Image.fromarray(np.rot90(PIXELS)), tmp_path / "a.png", exif=exif), PIXELS
    )


@pytest.mark.parametrize(
    ("dtype", "name"), [("uint16", "a.png"), ("uint16", "a.tif"), (">u2", "a.tif"), ("float32", "a.tif")]
)
def test_deep_images_keep_their_precision(tmp_path, dtype, name):
    ramp = np.arange(65536).reshape(256, 256).astype(dtype)
    np.testing.assert_array_equal(saved(Image.fromarray(ramp), tmp_path / name)[..., 0], ramp)


def test_a_16_bit_ramp_stays_a_ramp_for_an_8_bit_model():
    ramp = (np.arange(256) * 257).astype(np.uint16).reshape(16, 16, 1)
    np.testing.assert_array_equal(
        preprocess.prepare(ramp, InputSpec((16, 16, 1), "uint8", 255)).ravel(), range(256)
    )


def test_cmyk_palette_and_alpha_look_as_in_a_viewer(tmp_path):
    assert saved(Image.new("CMYK", (2, 2), (0, 255, 255, 0)), tmp_path / "a.tif")[0, 0].tolist() == [
        255,
        0,
        0,
    ]
    palette = Image.fromarray(PIXELS).quantize(16)
    np.testing.assert_array_equal(saved(palette, tmp_path / "b.png"), palette.convert("RGB"))
    assert saved(Image.new("RGBA", (2, 2), (0, 0, 0, 0)), tmp_path / "c.png")[0, 0].tolist() == [
        255,
        255,
        255,
    ]
    assert saved(Image.new("LA", (2, 2), (0, 128)), tmp_path / "d.png")[0, 0].tolist() == [127]
    assert saved(Image.new("1", (2, 2), 1), tmp_path / "e.png")[0, 0].tolist() == [255]


@pytest.mark.parametrize("name", ["a.BMP", "é b.WebP", "a.png", "a.tiff"])
def test_each_lossless_format_gives_the_same_pixels(tmp_path, name):
    assert images.is_image(name)
    np.testing.assert_array_equal(saved(Image.fromarray(PIXELS), tmp_path / name, lossless=True), PIXELS)


def test_resizing_and_greying_agree_with_pillow():
    expected = Image.fromarray(PIXELS).resize((11, 7), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(preprocess.prepare(PIXELS, InputSpec((7, 11, 3), "uint8", 255)), expected)
    grey = preprocess.prepare(PIXELS, InputSpec((7, 11, 1), "uint8", 255))[..., 0]
    np.testing.assert_allclose(grey.astype(int), expected.convert("L"), atol=1)
    deep = preprocess.prepare(PIXELS, InputSpec((7, 11, 3), "uint16", 65535))
    np.testing.assert_allclose(deep / 257, expected, atol=1)


def test_broken_files_give_a_reason(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    with pytest.raises(UserError, match="truncated"):
        images.decode((tmp_path / "a.jpg").read_bytes()[:1200])
    with pytest.raises(UserError, match="not an image"):
        images.decode(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")


def test_normalisation_is_the_training_set_s_own():
    inputs = np.random.default_rng(0).integers(0, (50, 100, 256), (20, 8, 8, 3), np.uint8)
    normalised = np.asarray(preprocess.normalize(inputs, infer(inputs)))
    np.testing.assert_allclose(normalised.mean((0, 1, 2)), 0, atol=1e-4)
    np.testing.assert_allclose(normalised.std((0, 1, 2)), 1, atol=1e-4)


def test_size_comes_from_the_data_up_to_a_cap():
    inputs = np.stack([PIXELS, PIXELS])
    assert infer(inputs).shape == (40, 60, 3)
    assert infer(inputs, max_image_size=30).shape == (20, 30, 3)
    assert infer(inputs, image_size=96, max_image_size=30).shape == (96, 96, 3)


@pytest.mark.parametrize("trained_on", [PIXELS, PIXELS / 255, PIXELS * 0.999, PIXELS.astype(np.uint16) * 257])
@pytest.mark.parametrize("given", [PIXELS, PIXELS / 255, PIXELS.astype(float), PIXELS.astype(int)])
def test_pixels_mean_the_same_in_any_type(trained_on, given):
    spec = preprocess.adapt_to_examples(infer(np.stack([trained_on] * 2)), [given])
    expected = (PIXELS - PIXELS.mean((0, 1))) / PIXELS.std((0, 1))
    np.testing.assert_allclose(
        preprocess.normalize(preprocess.prepare(given, spec), spec), expected, atol=0.01
    )


def test_8_bit_pixels_in_a_16_bit_array_are_not_black():
    prepared = preprocess.prepare(PIXELS.astype(np.uint16), InputSpec(PIXELS.shape, "uint8", 255))
    np.testing.assert_array_equal(prepared, PIXELS)


def test_12_bit_files_and_their_8_bit_exports_are_the_same_image():
    deep = np.round(PIXELS / 255 * 4095).astype(np.uint16)
    for trained_on, given in ((deep, PIXELS), (PIXELS, deep)):
        np.testing.assert_array_equal(
            preprocess.prepare(given, infer(np.stack([trained_on] * 2))), trained_on
        )


def test_normalised_values_are_not_taken_for_pixels():
    with pytest.raises(UserError, match="before any normalization"):
        preprocess.prepare(PIXELS / 128 - 1, InputSpec(PIXELS.shape, "uint8", 255))


def test_pixels_are_not_taken_for_normalised_values():
    with pytest.raises(UserError, match="trained on"):
        preprocess.adapt_to_examples(infer(np.stack([PIXELS / 128 - 1] * 2)), [PIXELS])
