"""Arrays and array files as inputs of prediction."""

import tracemalloc

import h5py
import numpy as np
import pytest

from cnn_jax import UserError
from cnn_jax.data import array_inputs
from cnn_jax.data.inputs import Inputs
from cnn_jax.specs import InputSpec

IMAGES = np.random.default_rng(0).integers(0, 256, (1000, 3, 48, 48), np.uint8)
SPEC = InputSpec((48, 48, 3), "uint8", 255.0)


def write_array(path, array):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["test/images"] = array
            file["test/labels"] = np.zeros(len(array))
    elif path.suffix == ".npz":
        np.savez(path, x=array)
    else:
        np.save(path, array)
    return path


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".npz"])
def test_an_array_file_gives_its_examples_in_order(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(array_inputs, "_CHUNK_BYTES", 50_000)
    path = write_array(tmp_path / f"a{suffix}", IMAGES[:30] / 255)
    names, batches, _ = zip(*Inputs(path, SPEC).batches(7), strict=True)
    assert names[-1] == [f"{path}#28", f"{path}#29"]
    np.testing.assert_array_equal(np.concatenate(batches), np.moveaxis(IMAGES[:30], 1, -1))


@pytest.mark.parametrize("suffix", [".h5", ".npy"])
def test_an_array_file_is_not_read_whole(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(array_inputs, "_CHUNK_BYTES", 200_000)
    array = np.float32(IMAGES / 255)
    path = write_array(tmp_path / f"a{suffix}", array)
    monkeypatch.setattr("cnn_jax.data.preprocess.ADAPTATION_SAMPLE_SIZE", 8)
    tracemalloc.start()
    example_count = sum(len(batch) for _, batch, _ in Inputs(path, SPEC).batches(8))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert example_count == 1000
    assert peak_bytes < array.nbytes / 10


@pytest.mark.parametrize("channels_first", [False, True])
def test_multichannel_signals_stay_signals(channels_first):
    signals = np.random.default_rng(0).normal(size=(5, 100, 12)).astype(np.float32)
    inputs = Inputs(
        signals.swapaxes(1, 2) if channels_first else signals, InputSpec((100, 12), "float32", None)
    )
    np.testing.assert_array_equal(next(inputs.batches(8))[1], signals)


@pytest.mark.parametrize("name", ["labels.csv", "labels.XLSX", "labels.ods"])
def test_a_table_is_rejected_with_the_command_that_takes_it(tmp_path, name):
    (tmp_path / name).write_text("image,label\n")
    with pytest.raises(UserError, match=r"is a table, but predict takes images.*eval takes a table"):
        Inputs(tmp_path / name, SPEC)
