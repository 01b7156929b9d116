"""Masks are read by their stored values, and values that are not classes are recognized."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnn_jax import UserError
from cnn_jax.data import masks, preprocess, readers, splits
from cnn_jax.data.crops import CropLoader
from cnn_jax.settings import DataSettings
from cnn_jax.specs import DataSpec
from cnn_jax.training.devices import Devices

OBJECT = np.zeros((16, 16), np.uint8)
OBJECT[2:6, 3:9] = 1
TWO_OBJECTS = OBJECT + 2 * OBJECT[::-1]
BLACK, RED, GREEN = (0, 0, 0), (255, 0, 0), (0, 255, 0)


def encode(pixels, palette=(), file_format="PNG", **options):
    image = Image.fromarray(pixels)
    if palette:
        image.putpalette(np.uint8(palette).tobytes())
    stream = io.BytesIO()
    image.save(stream, file_format, **options)
    return stream.getvalue()


def encode_tiff(pixels, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


def survey(stored, **settings):
    return masks.survey(stored.__getitem__, len(stored), str, DataSettings(**settings))


def load(mask, labels):
    return masks.load_class_indices(mask, labels.classes, labels.colors)


def create_instances(rng, object_values):
    mask = np.zeros((48, 48), np.uint16)
    for value, cell in zip(object_values, rng.permutation(36), strict=False):
        row, column = 8 * np.array(divmod(cell, 6))
        mask[row + 1 : row + 7, column + 1 : column + 7] = value
    return mask


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "GIF", "BMP"])
def test_differing_palettes_are_read_by_color(file_format):
    stored = [encode(OBJECT, [BLACK, color], file_format) for color in (RED, GREEN)]
    labels = survey(stored)
    assert labels.classes == ("0", "#00ff00", "#ff0000")
    np.testing.assert_array_equal([load(mask, labels) for mask in stored], [2 * OBJECT, OBJECT])
    assert survey(stored, mask_values="classes").classes == ("0", "1")


def test_palette_files_among_gray_files_are_read_by_color():
    stored = [encode(255 * OBJECT), encode(1 - OBJECT, [(255, 255, 255), BLACK])]
    labels = survey(stored)
    assert labels.classes == ("0", "255")
    np.testing.assert_array_equal([load(mask, labels) for mask in stored], [OBJECT] * 2)


STANDARD = encode(TWO_OBJECTS, [BLACK, RED, GREEN])
PERMUTED = encode(np.uint8([1, 2, 0])[TWO_OBJECTS], [GREEN, BLACK, RED])
RGB = encode(np.uint8([BLACK, RED, GREEN])[TWO_OBJECTS])


@pytest.mark.parametrize("train", [[STANDARD], [STANDARD, PERMUTED], [RGB]], ids=["one", "mixed", "rgb"])
@pytest.mark.parametrize("test", [[PERMUTED], [PERMUTED, STANDARD], [RGB]], ids=["one", "mixed", "rgb"])
def test_a_split_with_another_palette_has_the_training_classes(train, test):
    labels = survey(train)
    aligned = masks.align_labels(survey(test), labels.classes, labels.colors)
    assert dict(zip(aligned.classes, aligned.targets[0], strict=True)) == dict(
        zip(labels.classes, labels.targets[0], strict=True)
    )
    np.testing.assert_array_equal(load(test[0], labels), load(train[0], labels))


def test_the_loader_of_a_split_with_another_palette_gives_the_training_indices(tmp_path):
    for split_name, mask in (("train", STANDARD), ("test", PERMUTED)):
        for directory_name, content in (("images", encode(TWO_OBJECTS)), ("masks", mask)):
            (tmp_path / split_name / directory_name).mkdir(parents=True)
            (tmp_path / split_name / directory_name / "0.png").write_bytes(content)
    settings = DataSettings(validation_fraction=0)
    by_role = splits.assign(readers.read(tmp_path), settings).by_role
    labels = by_role["train"].labels
    input_spec = preprocess.infer(by_role["train"], settings)
    spec = DataSpec(input_spec, labels.classes, "segmentation", class_colors=labels.colors)
    (pair,) = CropLoader(by_role["test"], spec, Devices().shared).whole()
    np.testing.assert_array_equal(pair.mask, TWO_OBJECTS)
    np.testing.assert_array_equal(by_role["test"].targets, labels.targets)


def test_a_color_that_training_lacks_is_not_matched_by_its_index():
    labels = survey([encode(OBJECT, [BLACK, RED])])
    aligned = masks.align_labels(survey([encode(OBJECT, [BLACK, GREEN])]), labels.classes, labels.colors)
    assert aligned.classes == ("0", "#00ff00")


def create_rgba(foreground, background):
    return np.uint8([background, foreground])[OBJECT]


@pytest.mark.parametrize(
    ("mask", "value"),
    [
        (encode_tiff(OBJECT.astype(bool)), 255),
        (encode(OBJECT.astype(bool)), 255),
        (encode(OBJECT.astype(bool), file_format="TIFF", compression="group4"), 255),
        (encode_tiff(OBJECT, photometric="miniswhite"), 1),
        (encode_tiff(255 * OBJECT, photometric="miniswhite", imagej=True), 255),
        (encode(np.dstack([255 * OBJECT] * 4)), 255),
        (encode(np.dstack([255 * OBJECT] * 2)), 255),
        (encode_tiff(np.dstack([255 * OBJECT] * 4)), 255),
        (encode(np.dstack([3 * OBJECT] * 4)), 3),
        (encode(create_rgba((0, 0, 0, 255), (0, 0, 0, 0))), 255),
        (encode(create_rgba((0, 0, 0, 255), (255, 255, 255, 0))), 255),
        (encode(create_rgba((255, 255, 255, 255), (255, 255, 255, 0))), 255),
        (encode(create_rgba((0, 0, 0, 2), (0, 0, 0, 0))), 2),
        (encode(create_rgba((7, 7, 7, 100), (0, 0, 0, 0))), 7),
        (encode(create_rgba((7, 7, 7, 0), (0, 0, 0, 0))), 7),
        (encode(np.full((16, 16, 4), (255, 255, 255, 0), np.uint8)), 0),
        (encode(OBJECT, transparency=0), 1),
    ],
    ids=lambda parameter: "" if isinstance(parameter, bytes) else None,
)
def test_the_object_has_its_stored_value(mask, value):
    np.testing.assert_array_equal(masks.decode(mask), value * OBJECT)


def test_a_model_of_format_4_gets_the_displayed_values_that_it_was_trained_on():
    indices = masks.load_class_indices(encode_tiff(OBJECT.astype(bool)), ("0", "255"), legacy=True)
    np.testing.assert_array_equal(indices, 1 - OBJECT)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0, 1, 255), ("0", "1")),
        ((0, 15, 255), ("0", "15")),
        ((90, 91, 255), ("90", "91")),
        ((0, 1, 65535), ("0", "1")),
        ((0, 255, 255), ("0", "255")),
        ((0, 128, 255), ("0", "128", "255")),
        ((0, 50, 255), ("0", "50", "255")),
        ((1, 2, 3), ("1", "2", "3")),
    ],
)
def test_255_is_void_only_beside_class_indices(capsys, values, expected):
    stored = [np.uint16(values)[TWO_OBJECTS]]
    labels = survey(stored)
    assert labels.classes == expected
    is_void = str(values[2]) not in expected
    assert ("as void: 9.4%" in capsys.readouterr().err) == is_void
    np.testing.assert_array_equal(load(stored[0], labels) == masks.IGNORED, is_void & (TWO_OBJECTS == 2))
    assert survey(stored, mask_values="classes").classes == tuple(map(str, sorted(set(values))))


def test_void_is_ignored_in_a_split_that_has_no_other_class():
    assert masks.align_labels(survey([255 * OBJECT]), ("0", "1", "2"), ()).classes == ("0",)
    assert masks.align_labels(survey([255 * OBJECT]), ("0", "255"), ()).classes == ("0", "255")


def test_stray_pixels_do_not_turn_the_foreground_into_void():
    stored = [255 * OBJECT for _ in range(10)]
    stored[0][0, 0] = 1
    with pytest.raises(UserError, match=r"data\.ignore_label=255.*data\.mask_values=binary"):
        survey(stored)


@pytest.mark.parametrize(
    "list_values",
    [
        lambda rng, index: range(1, 2 + index % 3),
        lambda rng, index: range(1, rng.integers(3, 9)),
        lambda rng, index: np.delete(np.arange(1, rng.integers(6, 30)), 2),
        lambda rng, index: range(1 + 5 * index, 5 + 5 * index - index % 3),
        lambda rng, index: range(1 + 30 * index, 30 + 30 * index),
    ],
    ids=["up to 3", "few", "with gaps", "unique", "too many"],
)
def test_numbered_objects_are_rejected_unless_binary_is_set(list_values):
    rng = np.random.default_rng(0)
    stored = [create_instances(rng, list_values(rng, index)) for index in range(24)]
    with pytest.raises(UserError, match=r"instance segmentation.*data\.mask_values=binary"):
        survey(stored)
    labels = survey(stored, mask_values="binary")
    assert labels.targets[:, 1].tolist() == [np.count_nonzero(mask) for mask in stored]
    np.testing.assert_array_equal(load(stored[0], labels), stored[0] > 0)


def test_binary_masks_honor_ignore_label():
    mask = np.uint8([0, 9, 255])[TWO_OBJECTS]
    labels = survey([mask], mask_values="binary", ignore_label=255)
    np.testing.assert_array_equal(load(mask, labels), np.int16([0, 1, masks.IGNORED])[TWO_OBJECTS])
    np.testing.assert_array_equal(masks.from_indices(OBJECT, labels.classes), OBJECT)


def test_semantic_masks_are_not_taken_for_numbered_objects():
    rng = np.random.default_rng(0)
    any_classes = [create_instances(rng, 1 + rng.permutation(20)[: rng.integers(1, 6)]) for _ in range(60)]
    assert len(survey(any_classes).classes) == 21
    nested = np.zeros((24, 32, 32), np.uint8)
    for index, mask in enumerate(nested):
        for value in range(1, 2 + index % 3):
            mask[3 * value : -3 * value, 3 * value : -3 * value] = value
    assert survey(nested).classes == ("0", "1", "2", "3")


@pytest.mark.parametrize("mask_values", ["auto", "classes"])
@pytest.mark.parametrize("first_format", ["GIF", "PNG"])
def test_a_gif_of_a_label_array_keeps_its_labels(first_format, mask_values):
    stored = [encode(OBJECT, file_format=first_format), encode(2 * OBJECT, file_format="GIF")]
    labels = survey(stored, mask_values=mask_values)
    assert labels.classes == ("0", "1", "2")
    np.testing.assert_array_equal([load(mask, labels) for mask in stored], [OBJECT, 2 * OBJECT])
    assert survey(stored, ignore_label=1).classes == ("0", "2")


@pytest.mark.parametrize("gray_level", [2, 100])
def test_an_identity_palette_differs_from_another_gray_palette(gray_level):
    stored = [encode(OBJECT, [BLACK, (level,) * 3]) for level in (1, gray_level)]
    labels = survey(stored)
    assert labels.classes == ("0", "1", str(gray_level))
    np.testing.assert_array_equal([load(mask, labels) for mask in stored], [OBJECT, 2 * OBJECT])


@pytest.mark.parametrize("color", [RED, (255, 255, 255)])
def test_an_identity_palette_agrees_with_a_display_palette(color):
    stored = [encode(OBJECT, [BLACK, (1, 1, 1)]), encode(OBJECT, [BLACK, color])]
    labels = survey(stored)
    assert labels.classes == ("0", "1")
    np.testing.assert_array_equal([load(mask, labels) for mask in stored], [OBJECT] * 2)


def test_a_gif_in_another_split_keeps_its_labels_and_its_void():
    labels = survey([encode(TWO_OBJECTS, file_format="GIF")])
    mask = encode(np.uint8([0, 2, 255])[TWO_OBJECTS], file_format="GIF")
    assert masks.align_labels(survey([mask]), labels.classes, labels.colors).classes == ("0", "2")
    np.testing.assert_array_equal(load(mask, labels), np.int16([0, 2, masks.IGNORED])[TWO_OBJECTS])


@pytest.mark.parametrize("values", [(1, 255), (255, 65535), (254, 255), (1, 65535), (1, 254, 255)])
def test_one_foreground_stored_as_several_values_needs_mask_values(values):
    stored = [encode(OBJECT * np.min_scalar_type(value).type(value)) for value in (0, *values)]
    with pytest.raises(UserError, match=rf"0 and {values[0]},.*0 and {values[-1]},.*data\.mask_values"):
        survey(stored)
    labels = survey(stored, mask_values="binary")
    np.testing.assert_array_equal([load(mask, labels) for mask in stored[1:]], [OBJECT] * len(values))
    assert survey(stored, mask_values="classes").classes == ("0", *map(str, values))


def test_the_same_gray_levels_in_8_and_16_bits_are_rejected():
    mask = np.uint8([0, 128, 255])[TWO_OBJECTS]
    with pytest.raises(UserError, match=r"0 to 255,.*0 to 65535,"):
        survey([mask, mask * np.uint16(257)])


@pytest.mark.parametrize("values", [(1, 2), (128, 255), (253, 254, 255)])
def test_masks_that_each_show_one_of_several_classes_keep_them(values):
    assert survey([value * OBJECT for value in values]).classes == ("0", *map(str, values))


def test_the_error_for_unreadable_masks_names_the_example_and_the_mask(tmp_path):
    path = tmp_path / "mask.tif"
    tifffile.imwrite(path, np.float32(np.where(OBJECT, np.nan, 0)))
    with pytest.raises(UserError, match=r"^None of the masks.* 0: cannot read the mask .*mask\.tif: .*NaN"):
        survey([path])
