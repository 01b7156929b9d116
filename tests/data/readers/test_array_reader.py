"""Axes, unlabelled splits, groups and lazy access of named arrays."""

import h5py
import numpy as np
import pytest

from cnn_jax import UserError
from cnn_jax.data import readers
from cnn_jax.data.readers import array_files
from cnn_jax.settings import DataSettings

LABELS = np.arange(4) % 2
IMAGES = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)
TRAIN = {"x_train": IMAGES, "y_train": LABELS}


def read_inputs(batch, key="x", **settings):
    return readers.read({key: batch, "y": LABELS}, DataSettings(**settings))["train"].read(np.arange(4))


def make_batch(*shape):
    return np.random.default_rng(0).standard_normal((4, *shape), np.float32)


@pytest.mark.parametrize("shape", [(1000, 12), (128, 9), (100, 3)])
def test_multichannel_signals_stay_signals_in_either_axis_order(shape):
    signals = make_batch(*shape)
    np.testing.assert_array_equal(read_inputs(signals), signals)
    np.testing.assert_array_equal(read_inputs(signals.swapaxes(1, 2)), signals)


@pytest.mark.parametrize("shape", [(28, 28), (32, 128), (128, 431), (13, 100)])
def test_grayscale_images_stay_images(shape):
    assert read_inputs(make_batch(*shape)).shape == (4, *shape, 1)


def test_ambiguous_axes_require_array_axes_or_a_name():
    batch = make_batch(64, 1000)
    with pytest.raises(UserError, match=r"data\.array_axes to NCL for signals, or NHW"):
        read_inputs(batch)
    for signals in (read_inputs(batch, array_axes="NCL"), read_inputs(batch, "signals")):
        np.testing.assert_array_equal(signals, batch.swapaxes(1, 2))
    for options in ({"array_axes": "nhw"}, {"array_axes": "images"}, {"key": "images"}):
        np.testing.assert_array_equal(read_inputs(batch, **options), batch[..., None])


@pytest.mark.parametrize(
    ("array_axes", "message"), [("NCHW", "names 4 axes"), ("NXY", "Unknown data.array_axes")]
)
def test_invalid_array_axes_is_rejected(array_axes, message):
    with pytest.raises(UserError, match=message):
        read_inputs(IMAGES, array_axes=array_axes)


@pytest.mark.parametrize(
    "test_labels",
    [{}, {"y_test": []}, {"y_test": np.full(4, -1)}, {"y_test": np.full(4, np.nan)}, {"y_test": [""] * 4}],
)
def test_unlabelled_test_split_is_set_aside_and_reported(test_labels, capsys):
    sources = readers.read({**TRAIN, "x_test": IMAGES, **test_labels})
    assert {name: source.classes for name, source in sources.items()} == {"train": ("0", "1")}
    assert "unlabelled" in capsys.readouterr().err


def test_only_unlabelled_test_examples_are_dropped():
    arrays = {**TRAIN, "x_test": IMAGES, "y_test": [1, -1, 0, -1], "patient_test": list("abcd")}
    sources = readers.read(arrays)
    np.testing.assert_array_equal(sources["test"].read(np.arange(2))[..., 0], IMAGES[::2])
    assert (sources["test"].targets.tolist(), sources["test"].groups.tolist()) == ([1, 0], ["a", "c"])
    assert sources["train"].groups is None


@pytest.mark.parametrize("train_labels", [[-1, 1, -1, 1], [-2.5, 0, 1.5, 3]])
def test_minus_one_is_a_label_if_training_has_negative_labels(train_labels):
    sources = readers.read(
        {"x_train": IMAGES, "y_train": train_labels, "x_test": IMAGES, "y_test": [1, -1] * 2}
    )
    assert len(sources["test"]) == 4


@pytest.mark.parametrize("labels", [[[1, 0], [0, 1], [1, 1], [1, 0]], ["rust", "scab", "rust|scab", "rust"]])
def test_multilabel_arrays_are_rejected(labels):
    with pytest.raises(UserError, match="multi-label classification"):
        readers.read((IMAGES, labels))


@pytest.mark.parametrize(
    ("key", "group_column"), [("patient_nr", ""), ("PatientID_train", ""), ("site", "site")]
)
def test_group_array_is_found_by_name_or_setting(tmp_path, key, group_column):
    np.savez(tmp_path / "data.npz", **TRAIN, **{key: [7.0, 7, 8, 8]})
    source = readers.read(tmp_path / "data.npz", DataSettings(group_column=group_column))["train"]
    assert source.groups.tolist() == ["7", "7", "8", "8"]


def test_missing_group_array_is_rejected():
    with pytest.raises(UserError, match=r"Unknown data\.group_column"):
        readers.read(TRAIN, DataSettings(group_column="site"))


def test_splits_keep_one_dtype_when_only_one_fits_8_bits():
    sources = readers.read(
        {"x_train": IMAGES * 10.0, "y_train": LABELS, "x_test": IMAGES * 1.0, "y_test": LABELS}
    )
    assert {source.read(np.arange(4)).dtype for source in sources.values()} == {np.dtype(np.float32)}


def test_open_lazily_does_not_load_arrays(tmp_path):
    np.save(tmp_path / "scans.npy", IMAGES)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["train/images"] = IMAGES
    for name, key, array_type in (
        ("scans.npy", "scans", np.memmap),
        ("data.h5", "train/images", h5py.Dataset),
    ):
        with array_files.open_lazily(tmp_path / name) as named:
            assert list(named) == [key]
            assert isinstance(named[key], array_type)
            np.testing.assert_array_equal(named[key][1:3], IMAGES[1:3])


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("split", ["train", "train", "train", "test"]),
        ("Subset", [b"train", b"train", b"train", b"test"]),
        ("is_test", [False, False, False, True]),
    ],
)
def test_split_array_gives_the_splits(tmp_path, capsys, key, values):
    np.savez(tmp_path / "data.npz", x=IMAGES, y=LABELS, patient=np.arange(4), **{key: values})
    sources = readers.read(tmp_path / "data.npz")
    groups = {name: source.groups.tolist() for name, source in sources.items()}
    assert groups == {"train": ["0", "1", "2"], "test": ["3"]}
    batches = [source.read(np.arange(len(source))) for source in sources.values()]
    np.testing.assert_array_equal(np.concatenate(batches)[..., 0], IMAGES)
    assert capsys.readouterr().err == ""
    assert len(readers.read(tmp_path / "data.npz", DataSettings(split_column="none"))["train"]) == 4


def test_split_array_of_numbers_needs_the_key():
    with pytest.raises(UserError, match=r"values 0, 1 in split.*data\.split_column=none"):
        readers.read({"x": IMAGES, "y": LABELS, "split": LABELS})


def test_unused_arrays_are_reported(tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=IMAGES, y=LABELS, recording=np.arange(4) // 2)
    readers.read(tmp_path / "data.npz")
    assert "Unused arrays: recording." in capsys.readouterr().err
    readers.read(tmp_path / "data.npz", DataSettings(group_column="recording"))
    assert capsys.readouterr().err == ""
