"""A user's own Linen module trains and loads again."""

import json
from collections.abc import Callable

import numpy as np
import pytest
from flax import linen as nn
from helpers import digits, python

import cnn_jax
from cnn_jax import UserError

CONFIG = {"train": {"epochs": 5, "batch_size": 16, "learning_rate": 0.01}}


class Mine(nn.Module):
    num_classes: int
    width: int = 4
    activation: Callable = nn.relu

    @nn.compact
    def __call__(self, x, train: bool):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.8)(
            nn.Conv(self.width, (3, 3), strides=2)(x)
        )
        x = nn.Dropout(0.1, deterministic=not train)(self.activation(x))
        return nn.Dense(self.num_classes)(x.reshape(len(x), -1))


class Bare(nn.Module):
    outputs: int = 3

    def setup(self):
        self.dense = nn.Dense(self.outputs)

    def __call__(self, x):
        return self.dense(x.reshape(len(x), -1))


def test_a_class_trains_and_loads_in_a_new_process(tmp_path):
    run = cnn_jax.train(CONFIG | {"model": {"width": 6}}, tmp_path, data=digits(), module=Mine)
    assert run.results["test"]["accuracy"] > 0.8
    assert run.model.module == Mine(3, width=6)
    code = (
        "import sys, cnn_jax, helpers, test_own_module as t; "
        "print(cnn_jax.load(sys.argv[1], module=t.Mine).logits(helpers.digits()['x_test']).tolist())"
    )
    np.testing.assert_allclose(json.loads(python("-c", code, tmp_path)), run.model.logits(digits()["x_test"]))
    with pytest.raises(UserError, match="module=Mine"):
        cnn_jax.load(tmp_path)
    with pytest.raises(UserError, match="Bare"):
        cnn_jax.load(tmp_path, module=Bare)


def test_an_instance_is_held_to_the_options_that_it_was_trained_with(tmp_path):
    module = Mine(3, activation=nn.tanh)
    cnn_jax.train(CONFIG, tmp_path, data=digits(), module=module)
    assert cnn_jax.load(tmp_path, module=module).module == module
    with pytest.raises(UserError, match="activation="):
        cnn_jax.load(tmp_path, module=Mine)
    with pytest.raises(UserError, match="holds another run"):
        cnn_jax.train(CONFIG, tmp_path, data=digits(), module=Mine)


def test_a_module_needs_neither_train_nor_num_classes(tmp_path):
    # The config's own model has options, which a module that replaces it does not take.
    config = CONFIG | {"model": {"name": "vgg", "widths": (8,)}}
    assert cnn_jax.train(config, tmp_path, data=digits(), module=Bare()).results["test"]["accuracy"] > 0.8
    with pytest.raises(UserError, match=r"returns \(1, 10\) for one input, but this data needs \(1, 3\)"):
        cnn_jax.train(CONFIG, tmp_path / "other", data=digits(), module=Bare(10))


def test_a_config_file_can_define_the_module(command, digit_folders, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from flax import linen as nn\n"
        "class Tiny(nn.Module):\n"
        "    num_classes: int\n"
        "    @nn.compact\n"
        "    def __call__(self, x):\n"
        "        return nn.Dense(self.num_classes)(x.reshape(len(x), -1))\n"
        "def get_config():\n"
        "    return {'model': {'module': Tiny}, 'train': {'epochs': 1}}\n"
    )
    status, out, _ = command("train", "--config=mine.py", f"--data={digit_folders}", "--workdir=run")
    assert (status, out.endswith("eval --model=run --config=mine.py\n")) == (0, True)
    assert "--config=FILE.py" in command("eval", "--model=run")[2]
    assert json.loads(command("eval", "--model=run", "--config=mine.py", "--json")[1])["count"] == 103


def edited(activation=nn.relu, dropout=0.5, width=8, last=lambda x: x):
    """One class, as a notebook cell defines it before and after an edit."""

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = activation(nn.Dense(width)(x.reshape(len(x), -1)))
            x = nn.BatchNorm(not train, axis_name="batch")(x)
            return last(nn.Dense(3)(nn.Dropout(dropout, deterministic=not train)(x)))

    return Net


@pytest.mark.thorough
def test_an_edited_module_does_not_get_the_old_run(tmp_path):
    run = cnn_jax.train(CONFIG, tmp_path, data=digits(), module=edited())
    assert cnn_jax.train(CONFIG, tmp_path, data=digits(), module=edited()).results == run.results
    for edit in ({"activation": nn.tanh}, {"dropout": 0.1}, {"width": 9}):
        with pytest.raises(UserError, match="before its code changed"):
            cnn_jax.train(CONFIG, tmp_path, data=digits(), module=edited(**edit))
    for edit in ({"activation": nn.tanh}, {"width": 9}):
        with pytest.raises(UserError, match="computes something else"):
            cnn_jax.load(tmp_path, module=edited(**edit))
    assert (
        cnn_jax.load(tmp_path, module=edited(dropout=0.1)).evaluate(digits())["accuracy"]
        == (run.results["test"]["accuracy"])
    )


def test_a_last_softmax_is_refused(tmp_path):
    with pytest.raises(UserError, match="drop its last softmax"):
        cnn_jax.train(CONFIG, tmp_path, data=digits(), module=edited(last=nn.softmax))
