import colorsys

import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from cnn_jax import UserError
from cnn_jax.data import augment
from cnn_jax.settings import AugmentSettings
from cnn_jax.specs import InputSpec


def picture(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def copies(image, count=200, **settings):
    """Augmented copies of one image, from 0 to 255."""
    spec = InputSpec(image.shape, "uint8", 255.0)
    batch = np.repeat(image[None], count, 0)
    change = jax.jit(
        lambda batch: augment.augment(
            jax.random.key(0), batch, np.arange(count), AugmentSettings(**settings), spec
        )
    )
    return np.asarray(change(batch)) * 255


def as_set(images):
    return {np.round(image).astype(np.uint8).tobytes() for image in images}


def test_nothing_changes_by_default():
    image = picture(5, 7, 3)
    assert as_set(copies(image)) == as_set([image])


def test_flips_give_exactly_the_mirror_images():
    x = picture(5, 7, 3)
    assert as_set(copies(x, flip=True)) == as_set([x, x[:, ::-1]])
    assert as_set(copies(x, flip=True, flip_vertical=True)) == as_set([x, x[::-1], x[:, ::-1], x[::-1, ::-1]])


@pytest.mark.parametrize("shift", [2, 0.25])
def test_shifts_give_exactly_the_crops_of_a_mirrored_border(shift):
    image = picture(8, 9, 1)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect")
    assert as_set(copies(image, 500, shift=shift)) == as_set(
        padded[i : i + 8, j : j + 9] for i in range(5) for j in range(5)
    )


def test_signals_shift_along_their_length():
    signal = picture(10, 2)
    padded = np.pad(signal, ((1, 1), (0, 0)), "reflect")
    assert as_set(copies(signal, shift=1)) == as_set(padded[i : i + 10] for i in range(3))


def test_rotation_agrees_with_pillow():
    image = picture(31, 41).astype(np.float32)
    ours = augment.warp(image[..., None], 1.0, 20, np.array([0.5, 0.5, 0.5, 0.5, 1]))[..., 0]
    theirs = np.asarray(Image.fromarray(image).rotate(20, Image.Resampling.BILINEAR))
    np.testing.assert_allclose(ours[8:-8, 8:-8], theirs[8:-8, 8:-8], atol=0.01)


def test_resized_crop_agrees_with_pillow():
    image = picture(32, 48).astype(np.float32)
    ours = augment.warp(image[..., None], 0.25, 0, np.array([0, 0.5, 0.25, 0.75, 0.5]))[..., 0]
    theirs = Image.fromarray(image).resize((48, 32), Image.Resampling.BILINEAR, box=(18, 4, 42, 20))
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def test_crops_cover_the_allowed_areas():
    ramps = np.stack([*np.mgrid[:64, :64] * 4, np.zeros((64, 64))], -1).astype(np.uint8)
    crops = copies(ramps, crop=0.5)
    areas = np.ptp(crops[..., 0], axis=(1, 2)) * np.ptp(crops[..., 1], axis=(1, 2)) / 252**2
    assert (areas.min(), areas.max()) == pytest.approx((0.5, 1), abs=0.02)


@pytest.mark.parametrize(
    ("key", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
@pytest.mark.parametrize(("draw", "factor"), [(0, 0.6), (1, 1.4)])
def test_colour_changes_agree_with_pillow(key, enhancer, draw, factor):
    image = picture(9, 9, 3)
    ours = augment.recolour(image / 255, AugmentSettings(**{key: 0.4}), np.full(4, draw), clip=True)
    np.testing.assert_allclose(ours * 255, enhancer(Image.fromarray(image)).enhance(factor), atol=1.5)


def test_hue_agrees_with_colorsys():
    pixels = np.concatenate([picture(50, 3) / 255, [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0]]])
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
    expected = [colorsys.hsv_to_rgb((h - 0.3) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(augment.turn_hue(pixels[None], -0.3)[0], expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 3, 1), (40, 17, 3)])
def test_constant_grey_survives_all_but_brightness(shape):
    changed = copies(
        np.full(shape, 99, np.uint8), 8, contrast=0.9, saturation=0.9, hue=0.5, rotation=90, crop=0.3
    )
    np.testing.assert_allclose(changed, 99, atol=1e-3)


def test_cutout_blanks_one_square():
    holes = (copies(np.full((16, 16, 1), 200, np.uint8), 3000, cutout=4) == 0).sum((1, 2, 3))
    assert (holes.min(), holes.max()) == (4, 16)


def test_mixup_blends_each_input_with_the_one_before():
    inputs = np.eye(4, dtype=np.float32)
    mixed, weight = augment.mixup(jax.random.key(0), inputs, 1.0)
    assert 0 < weight < 1
    np.testing.assert_allclose(mixed, weight * inputs + (1 - weight) * np.roll(inputs, 1, 0))


@pytest.mark.parametrize(
    ("shape", "settings"), [((40, 1), {"rotation": 5}), ((8, 8, 5), {"hue": 0.1}), ((8, 8, 1), {"shift": 8})]
)
def test_a_change_that_does_not_suit_the_data_is_refused(shape, settings):
    with pytest.raises(UserError, match=f"augment.{next(iter(settings))}"):
        augment.check(AugmentSettings(**settings), InputSpec(shape, "uint8", 255.0))
