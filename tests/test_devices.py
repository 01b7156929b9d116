"""Simulated devices give what one gives. The count is fixed at start-up, so each run is a process."""

import json

import numpy as np
import pytest
from flax import linen as nn
from helpers import FOUR_CPUS, assert_trees_close, digits, discs, python, tiny_config, tiny_unet

import cnn_jax
from cnn_jax import layers


class Net(nn.Module):
    """BatchNorm and dropout, the two layers that could tell how the batch is shared."""

    @nn.compact
    def __call__(self, x, train):
        return cnn_jax.models.VGG(3, widths=(8, 16), depths=(1,))(layers.Dropout(0.2)(x, train), train)


def train(workdir, parallel="jit"):
    changes = {"shift": 2, "flip": True, "rotation": 10, "contrast": 0.2, "cutout": 6, "mixup": 0.5}
    config = tiny_config(
        {f"augment.{key}": value for key, value in changes.items()}
        | {"train.parallel": parallel, "train.optimizer": "sgd", "train.clip_norm": 1.0}
    )
    return cnn_jax.train(config, workdir, data=digits(train=90, test=21), module=Net)


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    return train(tmp_path_factory.mktemp("one"))


@pytest.mark.parametrize("parallel", ["jit", "pmap"])
@pytest.mark.thorough
def test_four_devices_match_one(on_one_device, tmp_path, parallel):
    python("-c", f"import test_devices as t; t.train({str(tmp_path)!r}, {parallel!r})", **FOUR_CPUS)
    results, expected = json.loads((tmp_path / "results.json").read_text()), on_one_device.results["test"]
    assert results["devices"] == "4 x cpu"
    assert results["test"] == expected | {"count": 21, "loss": pytest.approx(expected["loss"], rel=1e-4)}
    # Saved on four, loaded on one.
    assert_trees_close(cnn_jax.load(tmp_path, module=Net).variables, on_one_device.model.variables, 1e-4)


def segment(workdir):
    data = tuple(map(np.stack, zip(*discs(14, sides=(40, 41)), strict=True)))
    config = tiny_unet({"train.optimizer": "sgd", "train.epochs": 1, "model.stages": 1, "augment.flip": True})
    return cnn_jax.train(config, workdir, data=data)


@pytest.mark.thorough
def test_dice_and_tiles_on_four_devices_match_one(tmp_path):
    python("-c", f"import test_devices as t; t.segment({str(tmp_path / 'four')!r})", **FOUR_CPUS)
    one, four = segment(tmp_path / "one"), json.loads((tmp_path / "four/results.json").read_text())
    assert four["test"]["loss"] == pytest.approx(one.results["test"]["loss"], rel=1e-4)
    assert_trees_close(cnn_jax.load(tmp_path / "four").variables, one.model.variables, 1e-4)
