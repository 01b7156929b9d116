"""Folders, IDX and .npz, as people save them."""

import gzip
import random
import shutil
import struct

import numpy as np
import pytest
from helpers import digits, write_folders

from cnn_jax import UserError
from cnn_jax.data import images, readers, splits
from cnn_jax.settings import DataSettings

DATA = digits(train=30, test=9)
X, Y = DATA["x_train"], DATA["y_train"]


def examples(source):
    """Sorted (class name, pixels)."""
    pixels = [
        x if isinstance(x, np.ndarray) else images.decode(x) for x in source.read(np.arange(len(source)))
    ]
    assert all(x.shape == (28, 28, 1) and x.dtype == np.uint8 for x in pixels)
    return sorted((source.classes[y], x.tobytes()) for x, y in zip(pixels, source.targets, strict=True))


def expected(split):
    return sorted((str(y), x.tobytes()) for x, y in zip(DATA[f"x_{split}"], DATA[f"y_{split}"], strict=True))


def assert_reads(path, train="train", test="test"):
    found = readers.read(path)
    assert found.keys() == {train, test}
    assert (examples(found[train]), examples(found[test])) == (expected("train"), expected("test"))


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_test Y_test",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
        "train_data train_target test_data test_target",
        "x y x_test y_test",
    ],
)
def test_npz_spellings(tmp_path, names):
    np.savez(tmp_path / "d.npz", **dict(zip(names.split(), DATA.values(), strict=True)), notes=np.arange(3))
    assert_reads(tmp_path / "d.npz")


@pytest.mark.parametrize("inputs", [X[..., None], X[:, None], X.astype(np.int64), X.astype(np.float64)])
@pytest.mark.parametrize("labels", [Y[:, None], Y.astype(float), Y.astype(str), Y.astype("S"), np.eye(3)[Y]])
def test_array_layouts(inputs, labels):
    assert examples(readers.read({"x": inputs, "y": labels})["train"]) == expected("train")


def test_classes_are_in_natural_order_or_as_named():
    assert readers.read({"x": X, "y": np.array([2, 10, 1])[Y]})["train"].classes == ("1", "2", "10")
    assert readers.read({"x": X, "y": Y, "class_names": ["z", "o", "t"]})["train"].classes == ("z", "o", "t")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, "holds arr_0, arr_1, but"),
        ({"x_train": X, "y_train": Y, "y_test": Y}, "needs inputs and labels"),
        ({"x": X, "images": X, "y": Y}, "both x and images"),
        ({"x": X, "y": Y[1:]}, "inputs of 30x28x28 but labels of 29"),
        ({"x": X, "y": np.where(Y, 0.5, np.nan)}, "NaN or infinite"),
        ({"x": X, "y": X[:, 1:]}, "images of 28x28 but masks of 27x28"),
        ({"x": np.where(np.arange(30) == 7, np.nan, 1)[:, None] * np.ones(9), "y": Y}, "first in example 7"),
        ({"x": X, "y": np.array([{}] * 30)}, "can run code"),
        ({"x": X[:0], "y": Y[:0]}, "no examples"),
    ],
)
def test_a_bad_npz_is_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(UserError, match=message):
        readers.read(tmp_path / "d.npz")


@pytest.mark.parametrize(
    ("labels", "message"), [(Y + 0.5, "whole numbers or text"), (np.ones((30, 3)), "one-hot")]
)
def test_numbers_are_refused_as_classes(labels, message):
    with pytest.raises(UserError, match=message):
        readers.read((X, labels), DataSettings(task="classification"))


def test_a_cut_npz_is_explained(tmp_path):
    np.savez(tmp_path / "d.npz", **DATA)
    (tmp_path / "d.npz").write_bytes((tmp_path / "d.npz").read_bytes()[:999])
    with pytest.raises(UserError, match="cut short"):
        readers.read(tmp_path / "d.npz")


def write_idx(folder, pattern):
    for split, prefix in (("train", "train"), ("test", "t10k")):
        for kind, array in (("images", DATA[f"x_{split}"]), ("labels", DATA[f"y_{split}"])):
            content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
            name = pattern.format(prefix, kind, array.ndim)
            (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


@pytest.mark.parametrize("pattern", ["{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte", "kmnist-{}-{}-idx{}-ubyte"])
def test_idx(tmp_path, pattern):
    write_idx(tmp_path, pattern)
    assert_reads(tmp_path)


def test_bad_idx_is_explained(tmp_path):
    write_idx(tmp_path, "{}-{}-idx{}-ubyte")
    file = tmp_path / "train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(UserError, match="train-images-idx3-ubyte is cut short"):
        readers.read(tmp_path)
    file.unlink()
    with pytest.raises(UserError, match="no IDX file of images for its train split"):
        readers.read(tmp_path)


@pytest.mark.parametrize(
    ("train", "other", "role"),
    [
        ("train", "test", "test"),
        ("Training", "Val", "validation"),
        ("wrap/training_set", "wrap/test_set", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("Digits Train", "digitsVal", "validation"),
    ],
)
def test_folders_among_clutter(tmp_path, train, other, role):
    write_folders(tmp_path / train, X, Y)
    write_folders(tmp_path / other, DATA["x_test"], DATA["y_test"])
    first = next((tmp_path / train / "0").iterdir())
    (first.parent / "deeper é").mkdir()
    first.rename(first.parent / "deeper é" / "A B.PNG")
    write_folders(tmp_path / train / ".ipynb_checkpoints", X[:1], Y[:1])
    (tmp_path / train / "empty").mkdir()
    for name in ("._1.png", ".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / train / "1" / name).write_text("x")
    assert_reads(tmp_path, test=role)


def test_a_class_called_train_is_not_a_split(tmp_path):
    found = readers.read(write_folders(tmp_path, X, Y, names=("bus", "car", "train")))
    assert found["train"].classes == ("bus", "car", "train")


def test_classes_that_only_sound_like_splits(tmp_path):
    found = readers.read(write_folders(tmp_path, X, Y, names=("steam_train/a", "test_tube/b", "car/a")))
    assert found["train"].classes == ("car", "steam_train", "test_tube")


def test_a_pair_of_arrays():
    assert examples(readers.read((X, Y))["train"]) == expected("train")
    with pytest.raises(UserError, match="a pair"):
        readers.read(X)


def test_the_split_is_the_same_after_a_move(tmp_path):
    write_folders(tmp_path / "a", X, Y)
    shutil.copytree(tmp_path / "a", tmp_path / "elsewhere")
    first, second = (
        splits.assign(readers.read(tmp_path / name), DataSettings()) for name in ("a", "elsewhere")
    )
    assert first.fingerprint == second.fingerprint
    assert examples(first.by_role["test"]) == examples(second.by_role["test"])


def test_a_folder_without_classes_is_explained(tmp_path):
    write_folders(tmp_path, X, Y)
    with pytest.raises(UserError, match="Put each class's images in its own directory"):
        readers.read(tmp_path / "0")


def test_the_mnist_sample_is_stratified():
    found = readers.read("mnist_sample")
    assert [np.bincount(found[split].targets).tolist() for split in ("train", "test")] == [
        [400] * 10,
        [100] * 10,
    ]
    assert len(set(examples(found["train"]) + examples(found["test"]))) == 5000


def test_mnist1d_leaves_the_global_random_state_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    found = readers.read("mnist1d")
    assert (len(found["train"]), found["test"].read(np.arange(1000)).shape) == (4000, (1000, 40, 1))
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


def test_real_mnist(real_data):
    found = readers.read(real_data / "mnist")
    assert len(found["train"]) == 60_000
    assert np.bincount(found["test"].targets).tolist() == [
        980,
        1135,
        1032,
        1010,
        982,
        892,
        958,
        1028,
        974,
        1009,
    ]
