import io

import numpy as np
import pytest
from helpers import create_scenes, digits
from PIL import Image

from cnn_jax.data import deduplication, fingerprints, signatures
from cnn_jax.data.source import Examples, Labels


class MemorySource(Examples):
    """Encoded files and arrays of any shapes."""

    def __init__(self, examples):
        super().__init__(examples, Labels("classification", ("a",), np.zeros(len(examples), int)))

    def read(self, indices):
        return [self._inputs[index] for index in indices]


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def find_duplicates(examples):
    return deduplication.find_duplicates(fingerprints.compute_fingerprints(MemorySource(examples)))


COPY_METHODS = {
    "other_format": lambda image: encode(image, "BMP"),
    "array": np.asarray,
    "recompressed": lambda image: encode(image, "JPEG", quality=50),
    "shrunk": lambda image: encode(image.resize((48, 48)), "JPEG", quality=80),
    "stretched": lambda image: encode(image.resize((200, 120))),
    "recompressed_then_lossless": lambda image: encode(
        Image.open(io.BytesIO(encode(image, "JPEG", quality=90)))
    ),
    "14_bit": lambda image: np.asarray(image).astype(np.uint16) * 64,
    "float": lambda image: np.asarray(image).astype(np.float32) / 255,
}


@pytest.mark.parametrize("method", COPY_METHODS)
def test_each_copy_is_matched_to_its_original_only(method):
    scenes = create_scenes(60)
    examples = [encode(scene) for scene in scenes] + [COPY_METHODS[method](scene) for scene in scenes[:30]]
    assert find_duplicates(examples).tolist() == [*range(60), *range(30)]


def test_copies_are_found_among_many_images():
    scenes = create_scenes(6000, size=32)
    copies = [encode(scene, "JPEG", quality=90) for scene in scenes[:200]]
    assert find_duplicates([*map(np.asarray, scenes), *copies]).tolist() == [*range(6000), *range(200)]


def test_distinct_digits_are_not_duplicates():
    images = digits(train=4000, classes=10)["x_train"][..., None]
    assert len(set(find_duplicates(list(images)))) == len(images)


def test_similar_images_from_a_fixed_camera_are_not_duplicates():
    rng = np.random.default_rng(0)
    (scene,) = create_scenes(1)
    frames = [np.clip(scene + rng.normal(0, 8, (96, 96, 3)), 0, 255).astype(np.uint8) for _ in range(100)]
    assert len(set(find_duplicates([encode(Image.fromarray(frame), "JPEG") for frame in frames]))) == 100


def test_images_that_differ_only_in_brightness_or_color_are_not_duplicates():
    disc = np.hypot(*np.indices((32, 32)) - 16)[..., None] < 9
    assert len(set(find_duplicates([disc * np.uint8(level) for level in range(20, 250, 5)]))) == 46
    assert len(set(find_duplicates([np.full((32, 32, 1), level, np.uint8) for level in range(40)]))) == 40
    colored_discs = [disc * color for color in np.eye(3, dtype=np.uint8) * 200]
    assert len(set(find_duplicates([*colored_discs, *map(np.asarray, create_scenes(20, size=32))]))) == 23


def test_signals_are_compared_exactly():
    signals = list(np.random.default_rng(0).normal(size=(5, 100, 2)).astype(np.float32))
    assert find_duplicates([*signals, signals[1], signals[2] + 1e-3]).tolist() == [0, 1, 2, 3, 4, 1, 6]


def test_unreadable_files_are_not_duplicates_of_each_other():
    assert find_duplicates([b"first", b"second", b"third"]).tolist() == [0, 1, 2]


def test_a_duplicate_joins_two_groups():
    groups = np.array(["a", "a", "b", "c"])
    assert deduplication.merge_with_groups(np.array([0, 1, 1, 3]), groups).tolist() == [0, 0, 0, 2]
    assert deduplication.merge_with_groups(np.array([0, 0, 2, 3]), groups) is None


def test_signatures_are_stable_because_manifests_store_them():
    image = (np.indices((20, 30, 3)).sum(0) ** 2 % 251).astype(np.uint8)
    np.testing.assert_allclose(
        signatures.compute_signatures(image[None])[0, :6], [18, -43, 0, 56, -56, -29], atol=1
    )


@pytest.mark.parametrize(("scene_count", "copy_count"), [(30, 10), (6, 25)])
def test_many_copies_of_few_images_are_found(scene_count, copy_count):
    examples = [
        encode(scene.resize((96 - index, 96 - index)), "JPEG", quality=90 - index)
        for scene in create_scenes(scene_count)
        for index in range(copy_count)
    ]
    assert (
        find_duplicates(examples).tolist()
        == (copy_count * np.arange(scene_count)).repeat(copy_count).tolist()
    )
