"""Every page, band and frame of a file becomes a channel, and previews do not."""

import dataclasses

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnn_jax import UserError
from cnn_jax.data import chunks, images, preprocess
from cnn_jax.data.source import Examples, Labels
from cnn_jax.settings import DataSettings
from cnn_jax.specs import DataSpec, InputSpec

PAGES = np.random.default_rng(0).integers(0, 250, (6, 24, 32), np.uint8)
CHANNELS = np.moveaxis(PAGES, 0, -1)
RED_TABLE = np.uint16([np.arange(256) * 256, np.zeros(256), np.zeros(256)])


def infer_from_files(paths):
    labels = Labels("classification", ("a", "b"), np.arange(len(paths)) % 2)
    return preprocess.infer(Examples(list(map(str, paths)), labels), DataSettings())


def create_cutout():
    pixels = CHANNELS[..., :4].copy()
    pixels[..., 3] = 0
    pixels[4:20, 4:20, 3] = 255
    return pixels


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"photometric": "miniswhite"}])
def test_appended_pages_are_channels(tmp_path, options):
    for page in PAGES:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True, **options)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), CHANNELS)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "colormap": RED_TABLE},
        {"colormap": RED_TABLE},
        {"imagej": True, "photometric": "miniswhite"},
    ],
)
def test_display_settings_of_a_stack_do_not_change_its_values(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PAGES, **options)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), CHANNELS)


@pytest.mark.parametrize("mode", ["RGB", "P", "CMYK"])
def test_color_pages_give_three_channels_each(tmp_path, mode):
    pages = [Image.fromarray(pixels).convert(mode) for pixels in np.split(CHANNELS, 2, -1)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    expected = np.concatenate([page.convert("RGB") for page in pages], -1)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), expected)


def test_all_images_of_an_ome_file_are_read(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as writer:
        for stack in np.split(PAGES, 3):
            writer.write(stack, metadata={"axes": "CYX"})
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), CHANNELS)


def test_a_page_appended_to_an_imagej_file_is_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PAGES[:5], imagej=True)
    tifffile.imwrite(tmp_path / "a.tif", PAGES[5], append="force", metadata=None)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), CHANNELS)


def test_pages_of_different_dtypes_keep_their_values(tmp_path):
    pages = [PAGES[0], PAGES[1] * np.uint16(200)]
    for page in pages:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), np.stack(pages, -1), strict=True)


@pytest.mark.parametrize("subfile_type", [0, 1])
@pytest.mark.parametrize("thumbnail_index", [0, 1])
def test_a_thumbnail_is_not_a_page(tmp_path, subfile_type, thumbnail_index):
    writes = [(PAGES, {})]
    writes.insert(thumbnail_index, (CHANNELS[::4, ::4, :3], {"subfiletype": subfile_type}))
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for pixels, options in writes:
            writer.write(pixels, **options)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), CHANNELS)


@pytest.mark.parametrize("ome", [False, True])
def test_pyramid_levels_are_not_pages(tmp_path, ome):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=ome) as writer:
        writer.write(PAGES, subifds=2, metadata={"axes": "CYX"})
        for stride in (2, 4):
            writer.write(PAGES[:, ::stride, ::stride], subfiletype=1)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), CHANNELS)


def test_images_of_different_sizes_in_one_file_are_rejected(tmp_path):
    for page in (PAGES[0], PAGES[1, :20]):
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    with pytest.raises(UserError, match=r"different sizes \(24x32, 20x32\)"):
        images.decode(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((40, 32, 24), None, (32, 24, 40)),
        ((40, 32, 8), "ZYX", (32, 8, 40)),
        ((5, 32, 40), "YXC", (5, 32, 40)),
        ((2, 24, 32, 5), None, (24, 32, 10)),
        ((32, 32, 20), None, (32, 32, 20)),
    ],
)
def test_axes_follow_the_metadata(tmp_path, shape, axes, expected):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8), metadata={"axes": axes} if axes else {})
    assert images.decode(tmp_path / "a.tif").shape == expected


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_fourth_band_tagged_as_alpha_is_data(tmp_path, dtype):
    bands = CHANNELS[..., :4].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", metadata=None)
    np.testing.assert_array_equal(images.decode(tmp_path / "a.tif"), bands)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("majority_is_data", [False, True])
def test_the_majority_of_the_training_set_decides_what_alpha_is(tmp_path, suffix, majority_is_data):
    majority, minority = CHANNELS[..., :4], create_cutout()
    if not majority_is_data:
        majority, minority = minority, np.full_like(minority, 255)
    paths = [tmp_path / f"{index}{suffix}" for index in range(5)]
    for path, pixels in zip(paths, [minority, *[majority] * 4], strict=True):
        Image.fromarray(pixels).save(path)
    spec = infer_from_files(paths)
    batch, failures = preprocess.prepare_all(paths, spec)
    assert not failures
    if majority_is_data:
        np.testing.assert_array_equal(batch[:2], [minority, majority])
    else:
        np.testing.assert_array_equal(batch[1], np.where(majority[..., 3:], majority[..., :3], 255))


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_frames_are_channels_if_the_training_files_have_several(tmp_path, suffix):
    frames = [Image.fromarray(page) for page in PAGES]
    path = tmp_path / f"a{suffix}"
    frames[0].save(path, save_all=True, append_images=frames[1:], lossless=True)
    np.testing.assert_array_equal(preprocess.prepare(path, infer_from_files([path] * 2)), CHANNELS)

    frames[0].save(tmp_path / "still.png")
    photo_spec = infer_from_files([tmp_path / "still.png"] * 3 + [path])
    np.testing.assert_array_equal(preprocess.prepare(path, photo_spec)[..., 0], PAGES[0])

    frames[0].save(tmp_path / f"b{suffix}", save_all=True, append_images=frames[1:3])
    with pytest.raises(UserError, match="Video is not supported"):
        infer_from_files([path, tmp_path / f"b{suffix}"])


def test_a_stored_spec_of_format_4_decodes_as_it_did_in_training(tmp_path):
    stored = {"input": {"shape": [24, 32, 3], "dtype": "uint8", "white": 255.0}, "classes": ["a", "b"]}
    spec = DataSpec.from_json(stored).input
    tifffile.imwrite(tmp_path / "stack.tif", PAGES[:3], imagej=True, colormap=RED_TABLE)
    np.testing.assert_array_equal(
        preprocess.prepare(tmp_path / "stack.tif", spec), CHANNELS[..., :1] * [1, 0, 0]
    )
    for page in PAGES:
        tifffile.imwrite(tmp_path / "pages.tif", page, append=True)
    np.testing.assert_array_equal(preprocess.prepare(tmp_path / "pages.tif", spec)[..., 2], PAGES[0])
    tifffile.imwrite(
        tmp_path / "bands.tif", np.full((24, 32, 4), 51, np.uint8), photometric="rgb", metadata=None
    )
    assert (preprocess.prepare(tmp_path / "bands.tif", spec) == 214).all()

    resaved = dataclasses.asdict(DataSpec(spec, ("a", "b")))
    assert DataSpec.from_json(resaved).input == spec


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 13_000, 13_000), "float32"), ((13_000, 13_000), "float64")]
)
def test_an_image_that_needs_too_much_memory_is_rejected_from_its_header(tmp_path, shape, dtype):
    tifffile.imwrite(tmp_path / "a.tif", shape=shape, dtype=dtype)  # a sparse file
    with pytest.raises(UserError, match="channels and bit depth"):
        images.decode(tmp_path / "a.tif")


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_chunked_processing_gives_the_same_pixels(tmp_path, monkeypatch, mode):
    image = Image.fromarray(PAGES[0] * np.uint16(257)) if mode == "I;16" else Image.fromarray(create_cutout())
    image.convert(mode).save(tmp_path / "a.png")
    spec = InputSpec((9, 7, 3), "uint8", 255.0)
    expected = preprocess.prepare(tmp_path / "a.png", spec)
    monkeypatch.setattr(chunks, "_CHUNK_VALUES", 200)
    np.testing.assert_array_equal(preprocess.prepare(tmp_path / "a.png", spec), expected)
