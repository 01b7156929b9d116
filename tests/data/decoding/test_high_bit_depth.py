"""TIFFs of any depth and channels, 16-bit colour, and the limit of size."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import tiny_config
from PIL import Image, ImageOps

import cnn_jax
from cnn_jax import UserError
from cnn_jax.data import images, preprocess
from cnn_jax.specs import InputSpec


def values(channels, dtype="uint16"):
    return (np.random.default_rng(0).random((20, 30, channels)) * (250 if dtype == "uint8" else 4095)).astype(
        dtype
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "float64", "int16"])
@pytest.mark.parametrize("first", [False, True])
def test_an_array_saved_as_tiff_comes_back_whole(tmp_path, channels, dtype, first):
    pixels = values(channels, dtype)
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(pixels, -1, 0) if first else pixels, compression="lzw")
    np.testing.assert_allclose(images.decode(tmp_path / "a.tif"), pixels, rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True, "metadata": {"axes": "CYX"}}, {"metadata": None}]
)
def test_a_stack_of_grey_pages_is_channels(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(values(5), -1, 0), **options)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), values(5))


def test_12_bit_colour_keeps_its_precision_in_a_png():
    np.testing.assert_array_equal(images.decode(imagecodecs.png_encode(values(3))), values(3))
    clear = np.concatenate([values(3), np.zeros((20, 30, 1), np.uint16)], -1)
    assert (images.decode(imagecodecs.png_encode(clear)) == 65535).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "RGB", "L", "P", "1"])
def test_a_picture_looks_the_same_as_tiff_and_as_png(tmp_path, mode):
    picture = Image.fromarray(values(4, "uint8"))
    picture = (picture if "A" in mode else picture.convert("RGB")).convert(mode)
    for name in ("a.tif", "a.png"):
        picture.save(tmp_path / name)
    np.testing.assert_allclose(
        images.decode(tmp_path / "a.tif") * 1.0, images.decode(tmp_path / "a.png"), atol=1
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiffs_orientation_agrees_with_pillow(tmp_path, orientation):
    picture = Image.fromarray(values(3, "uint8"))
    picture.getexif()[0x0112] = orientation
    tifffile.imwrite(tmp_path / "a.tif", values(3, "uint8"), extratags=[(0x0112, "H", 1, orientation)])
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), ImageOps.exif_transpose(picture))


def test_a_dark_float_file_stays_dark(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 4), 0.5, np.float32))
    assert preprocess.prepare(tmp_path / "a.tif", InputSpec((4, 4, 1), "float32", 255.0)).max() == 0.5


def test_a_damaged_tiff_gives_a_reason(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", values(3), compression="zlib")
    for size in (6, 40, 900):
        with pytest.raises(UserError, match="damaged"):
            images.decode((tmp_path / "a.tif").read_bytes()[:size])


@pytest.mark.parametrize("depth", [8, 16])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, depth):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, depth, 2, 0, 0, 0))
    tifffile.imwrite(tmp_path / "a.tif", shape=(14_000, 14_000), dtype=f"uint{depth}")  # a sparse file
    for file in (b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"), tmp_path / "a.tif"):
        with pytest.raises(UserError, match="limit of 178,956,970 pixels"):
            images.decode(file)


@pytest.mark.thorough
def test_a_signal_in_the_fifth_channel_of_12_bit_files_is_learned(tmp_path):
    rng = np.random.default_rng(0)
    for i in range(80):
        pixels = rng.integers(100, 140, (5, 12 + i % 3, 12), np.uint16)
        pixels[4] += 20 * (i % 2)
        (tmp_path / "d" / str(i % 2)).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / "d" / str(i % 2) / f"{i}.TIF", pixels, imagej=True)
    run = cnn_jax.train(tiny_config({"train.epochs": 5}), tmp_path / "run", data=tmp_path / "d")
    assert (run.model.spec.input.shape[-1], run.results["test"]["accuracy"]) == (5, 1)
    assert set(run.model.predict(tmp_path / "d" / "1").labels) == {"1"}
