"""Workdirs that earlier releases wrote. The figures are those that the release itself gave."""

import shutil

import numpy as np
import pytest
from helpers import ROOT, digits

import cnn_jax

CONFIG = {"data.source": "mnist_sample", "model.name": "resnet20", "model.depths": (1,), "model.width": 4}
CONFIG |= {"train.epochs": 2, "train.learning_rate": 0.03}


def test_a_stopped_run_of_format_1_loads_and_resumes(tmp_path):
    workdir = shutil.copytree(ROOT / "tests/stored/format1", tmp_path / "run")
    assert cnn_jax.load(workdir).evaluate()["loss"] == pytest.approx(2.157436, rel=1e-5)
    with pytest.raises(cnn_jax.UserError, match=r"transfer\.source"):
        cnn_jax.train(CONFIG | {"transfer.mode": "probe", "transfer.source": workdir}, workdir)
    run = cnn_jax.train(CONFIG, workdir)
    assert run.results["test"]["loss"] == pytest.approx(1.904499, rel=5e-3)
    assert [row["epoch"] for row in run.history if row["split"] == "validation"] == [1, 2]


def test_a_stopped_run_of_format_2_goes_on_with_its_copies_and_its_unbalanced_classes(tmp_path):
    data = digits(train=200, test=30)
    kept = (data["y_train"] != 2) | (np.arange(200) % 5 == 0)
    data |= {f"{k}_train": np.concatenate([data[f"{k}_train"][kept], data[f"{k}_test"][:4]]) for k in "xy"}
    workdir = shutil.copytree(ROOT / "tests/stored/format2", tmp_path / "run")
    assert cnn_jax.load(workdir).evaluate(data)["loss"] == pytest.approx(1.123874, rel=1e-5)
    run = cnn_jax.train(CONFIG | {"data.source": "", "train.batch_size": 16}, workdir, data=data)
    assert run.results["test"]["loss"] == pytest.approx(1.129579, rel=1e-3)
    assert run.results["copies"] == []


@pytest.mark.parametrize("version", [3, 4])
def test_a_stopped_run_of_a_later_format_loads_and_resumes(tmp_path, version):
    data, workdir = digits(train=100, test=30), tmp_path / "run"
    shutil.copytree(ROOT / f"tests/stored/format{version}", workdir)
    assert cnn_jax.load(workdir).evaluate(data)["loss"] == pytest.approx(1.072630, rel=1e-5)
    run = cnn_jax.train(CONFIG | {"data.source": "", "train.batch_size": 16}, workdir, data=data)
    assert run.results["test"]["loss"] == pytest.approx(1.029965, rel=1e-3)


def test_a_stopped_run_of_format_5_loads_with_its_calibration_and_resumes(tmp_path):
    data = digits(train=100, test=30)
    workdir = shutil.copytree(ROOT / "tests/stored/format5", tmp_path / "run")
    assert cnn_jax.load(workdir).evaluate(data)["loss"] == pytest.approx(1.072419, rel=1e-5)
    run = cnn_jax.train(CONFIG | {"data.source": "", "train.batch_size": 16}, workdir, data=data)
    assert run.results["test"]["loss"] == pytest.approx(0.994254, rel=5e-3)
