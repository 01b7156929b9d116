"""Reading masks, cutting them with their images, and joining tiles."""

import gc
import weakref

import jax
import numpy as np
import pytest
from helpers import discs, write_pairs
from PIL import Image

from cnn_jax import UserError
from cnn_jax.data import augment, masks, readers, splits, tiles
from cnn_jax.data.crops import CropLoader
from cnn_jax.settings import AugmentSettings, DataSettings
from cnn_jax.specs import DataSpec, InputSpec
from cnn_jax.training.devices import Devices

INDICES = np.random.default_rng(0).integers(0, 3, (9, 12), np.uint8)
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 128, 255]], np.uint8)


def classes_of(path, image, **settings):
    write_pairs(path, [(INDICES, INDICES)])
    image.save(path / "masks/0.png")
    return readers.read(path, DataSettings(**settings))["train"].classes


@pytest.mark.parametrize(
    ("pixels", "classes"),
    [
        (np.uint8([0, 255, 255])[INDICES], ("0", "255")),
        (np.uint8([0, 128, 255])[INDICES], ("0", "128", "255")),
        (np.uint16([3, 300, 40_000])[INDICES], ("3", "300", "40000")),
        (COLOURS[INDICES], ("0", "#0080ff", "#ff0000")),
    ],
)
def test_a_mask_comes_back_in_its_own_values(tmp_path, pixels, classes):
    assert classes_of(tmp_path, Image.fromarray(pixels)) == classes
    back = masks.from_indices(masks.to_indices(masks.decode(tmp_path / "masks/0.png"), classes), classes)
    np.testing.assert_array_equal(back, pixels, strict=True)


def test_a_palettes_indices_are_kept_and_grey_saved_as_colour_is_grey(tmp_path):
    (palette := Image.fromarray(INDICES)).putpalette(COLOURS.tobytes())
    assert (
        classes_of(tmp_path, palette)
        == classes_of(tmp_path, Image.fromarray(INDICES).convert("RGB"))
        == tuple("012")
    )
    assert classes_of(tmp_path, palette, ignore_label=2) == ("0", "1")


def test_a_jpeg_mask_is_read_only_if_it_is_black_and_white(tmp_path):
    ((_, mask),) = discs(1, values=(0, 255))
    Image.fromarray(mask).save(tmp_path / "a.jpg")
    np.testing.assert_array_equal(masks.decode(tmp_path / "a.jpg"), mask)
    for faint in (mask // 2, mask // 255 * 3):
        Image.fromarray(faint).save(tmp_path / "a.jpg")
        with pytest.raises(UserError, match="save it as PNG"):
            masks.decode(tmp_path / "a.jpg")


def test_blurred_edges_are_not_taken_for_classes(tmp_path):
    ((_, mask),) = discs(1, values=(0, 255), sides=(900, 901))
    with pytest.raises(UserError, match="threshold blurred edges"):
        classes_of(tmp_path, Image.fromarray(mask).resize((200, 200), Image.Resampling.BILINEAR))


@pytest.mark.parametrize(
    ("folders", "mask_name"),
    [
        (("SPLIT/images", "SPLIT/masks"), "{}.png"),
        (("wrap/SPLIT/Imgs", "wrap/SPLIT/Labels"), "{}_mask.TIF"),
        (("images/SPLIT", "annotations/SPLIT"), "mask_{}.bmp"),
    ],
)
def test_images_are_paired_with_masks_by_name(tmp_path, folders, mask_name):
    for split in ("Train", "val"):
        pairs = [(np.full((4, 4), i, np.uint8),) * 2 for i in range(12)]
        write_pairs(tmp_path, pairs, [folder.replace("SPLIT", split) for folder in folders], mask_name)
        (tmp_path / folders[1].replace("SPLIT", split) / "._0.png").touch()
    found = readers.read(tmp_path)
    assert found.keys() == {"train", "validation"}
    for i, file in enumerate(found["train"].read(np.arange(12))):
        assert masks.decode(file)[0, 0] == masks.decode(found["train"].mask(i))[0, 0] == i


def test_every_file_without_a_partner_is_named(tmp_path):
    write_pairs(tmp_path, discs(4))
    (tmp_path / "masks/1.png").rename(tmp_path / "masks/9.png")
    with pytest.raises(UserError, match=r"images/1\.png \(it has no mask.*masks/9\.png \(it has no image"):
        readers.read(tmp_path)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([range(n) for n in (4, 12, 9)], "number their objects"),
        ([(0, 1), (0,), (0, 255)], "Save them all alike"),
    ],
)
def test_values_that_mean_something_else_in_each_mask_are_refused(values, message):
    stack = np.stack([np.resize(list(own), (6, 6)) for own in values])
    with pytest.raises(UserError, match=message):
        readers.read((stack, stack))


def test_a_value_that_training_lacks_is_named(tmp_path):
    write_pairs(tmp_path / "train", discs(4))
    write_pairs(tmp_path / "test", discs(2, values=(0, 9)))
    with pytest.raises(UserError, match="training lacks: '9'"):
        splits.assign(readers.read(tmp_path), DataSettings())


@pytest.mark.parametrize(
    "form", [lambda m: m, lambda m: m[:, None] * 1.0, lambda m: np.eye(3)[m], lambda m: np.eye(3)[m][..., 1:]]
)
def test_arrays_of_masks(form):
    source = readers.read({"images": np.zeros((2, 5, 9, 12)), "masks": form(np.stack([INDICES] * 2))})[
        "train"
    ]
    assert source.read(np.arange(2)).shape == (2, 9, 12, 5)
    np.testing.assert_array_equal(masks.decode(source.mask(1)), INDICES)


@pytest.mark.parametrize(
    ("settings", "agreement"),
    [
        ({"flip": True, "flip_vertical": True, "shift": 5}, 1),
        ({"rotation": 180, "crop": 0.3, "shift": 3}, 0.995),
    ],
)
def test_a_mask_used_as_its_own_image_stays_aligned_and_gains_no_value(settings, agreement):
    batch = np.stack([mask for _, mask in discs(16, sides=(48, 49))])
    key, turns, settings = jax.random.key(0), np.arange(16), AugmentSettings(**settings)
    moved = np.asarray(augment.follow(key, batch.astype(np.int16), turns, settings))
    pictures = augment.augment(key, batch[..., None], turns, settings, InputSpec((48, 48, 1), "uint8", 1.0))
    assert set(np.unique(moved)) == {0, 7} and (moved != batch).mean() > 0.05
    assert ((pictures[..., 0] > 3.5) == (moved == 7)).mean() >= agreement


def crop_loader(tmp_path, pairs, budget=1e9):
    sources = readers.read(write_pairs(tmp_path, pairs))
    source = splits.select_rows(sources, np.arange(len(pairs)), ("0", "7"), "The data")
    spec = DataSpec(InputSpec((32, 32, 1), "uint8", 255.0), source.classes, "segmentation")
    loader = CropLoader(source, spec, Devices().shared)
    assert loader.open(budget, check=True) == {}
    return loader


def test_crops_stay_aligned_resume_and_are_the_same_from_memory_and_from_disk(tmp_path):
    pairs = [(mask, mask) for _, mask in discs(9, sides=(20, 90))]
    held, filed = (crop_loader(tmp_path, pairs, budget) for budget in (1e9, 20_000))
    batches = list(held.shuffled(4, 0, 1))
    jax.tree.map(np.testing.assert_array_equal, batches[2:], list(filed.shuffled(4, 0, 1, skip=2)))
    inputs, targets, _ = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    assert (targets == masks.IGNORED).any()  # beyond an image that is smaller than a crop
    np.testing.assert_array_equal(inputs[targets >= 0, 0], 7 * targets[targets >= 0])


def test_a_rare_class_is_in_many_crops(tmp_path):
    mask = np.zeros((400, 400), np.uint8)
    mask[300, 17] = 7
    batches = crop_loader(tmp_path, [(mask, mask)]).shuffled(156, 0, 1)
    assert (next(batches).targets == 1).any((1, 2)).mean() > 0.1


@pytest.mark.parametrize("seed", range(6))
def test_tiles_of_a_pixelwise_network_join_without_a_seam(seed):
    rng = np.random.default_rng(seed)
    pictures = [rng.random((*rng.integers(1, 70, 2), 2), np.float32) for _ in range(5)]
    sides, size = rng.integers(1, 30, 2).tolist(), int(rng.integers(1, 9))

    def network(batch):
        assert batch.shape == (size, *sides, 2)
        return 3 * batch

    for picture, bands in zip(pictures, tiles.outputs(network, pictures, sides, size), strict=True):
        rows, parts = zip(*bands, strict=True)
        np.testing.assert_allclose(np.concatenate(parts), 3 * picture, rtol=1e-5)
        assert [len(part) for part in parts] == [row.stop - row.start for row in rows]


def test_a_tiles_edge_counts_for_little():
    def network(batch):  # which is wrong at its border
        return np.pad(batch[:, 1:-1, 1:-1], ((0, 0), (1, 1), (1, 1), (0, 0)))

    (bands,) = tiles.outputs(network, [np.ones((200, 200, 1), np.float32)], (64, 64), 4)
    assert np.concatenate([band for _, band in bands])[1:-1, 1:-1].min() > 0.98


def test_finished_images_are_let_go():
    seen = []

    def pictures():
        for _ in range(30):
            seen.append(weakref.ref(picture := np.zeros((40, 40, 1))))
            yield picture

    for bands in tiles.outputs(lambda batch: batch, pictures(), (16, 16), 4):
        list(bands)
        gc.collect(0)
        assert sum(picture() is not None for picture in seen) <= 3
