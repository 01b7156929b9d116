"""A workdir's results are returned, and its weights used, only for the code and the data that made them."""

import json
import shutil

import jax
import numpy as np
import pytest
from helpers import digits, tiny_config

import cnn_jax
from cnn_jax import UserError
from cnn_jax.models import code_fingerprint, vgg


@pytest.fixture(scope="module")
def original_workdir(tmp_path_factory):
    return cnn_jax.train(tiny_config(), tmp_path_factory.mktemp("run"), data=digits()).workdir


@pytest.fixture
def workdir(original_workdir, tmp_path):
    return shutil.copytree(original_workdir, tmp_path / "run")


@pytest.mark.parametrize("environment_changed", [False, True])
def test_an_edited_built_in_model_neither_resumes_nor_loads(workdir, monkeypatch, environment_changed):
    if environment_changed:
        monkeypatch.setattr(code_fingerprint, "describe_environment", lambda: "another JAX")
    expected = json.loads((workdir / "results.json").read_text())
    assert cnn_jax.train(tiny_config(), workdir, data=digits()).results == expected
    monkeypatch.setattr(vgg, "relu", jax.numpy.tanh)
    with pytest.raises(UserError, match="before its code changed"):
        cnn_jax.train(tiny_config(), workdir, data=digits())
    with pytest.raises(UserError, match="computes something else"):
        cnn_jax.load(workdir)


def test_a_refactored_model_that_computes_the_same_function_loads(workdir, monkeypatch):
    expected = cnn_jax.load(workdir).logits(digits()["x_test"])
    monkeypatch.setattr(vgg, "relu", lambda x: (x + abs(x)) / 2)
    np.testing.assert_allclose(cnn_jax.load(workdir).logits(digits()["x_test"]), expected, atol=1e-4)


def test_compare_pools_seeds_but_not_other_code_or_data(workdir, tmp_path, monkeypatch):
    def train(name, seed, data):
        return cnn_jax.train(tiny_config({"seed": seed}), tmp_path / name, data=data).workdir

    relabelled = digits() | {"y_test": np.roll(digits()["y_test"], 1)}
    other_pixels = digits() | {"x_train": digits()["x_train"] // 2}
    runs = [
        workdir,
        train("seed", 1, digits()),
        train("labels", 2, relabelled),
        train("pixels", 3, other_pixels),
    ]
    monkeypatch.setattr(vgg, "relu", jax.numpy.tanh)
    comparison = cnn_jax.compare([*runs, train("code", 4, digits())])
    assert [group.seeds for group in comparison.groups] == [[0, 1], [2], [3], [4]]
    assert "different data" in str(comparison) and "different model code" in str(comparison)


def test_a_run_without_its_checkpoints_is_not_finished(workdir):
    expected = json.loads((workdir / "results.json").read_text())["test"]
    shutil.rmtree(workdir / "checkpoints")
    with pytest.raises(UserError, match="but not its checkpoint of step"):
        cnn_jax.train(tiny_config(), workdir, data=digits())
    (workdir / "results.json").unlink()
    assert cnn_jax.train(tiny_config(), workdir, data=digits()).results["test"] == expected


def test_predict_says_when_a_run_is_unfinished(workdir, command, tmp_path):
    np.save(tmp_path / "images.npy", digits()["x_test"])
    assert "not finished" not in command("predict", f"--model={workdir}", "images.npy")[2]
    (workdir / "results.json").unlink()
    status, _, error_output = command("predict", f"--model={workdir}", "images.npy")
    assert status == 0 and "has not finished training" in error_output
