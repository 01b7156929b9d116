"""Every experiment at the smoke scale, and the harness that they share."""

import importlib
import json

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image

from cnn_jax.config import built_in
from experiments import jets, kernels, prior
from experiments.lab import Lab, beats, main, page

NAMES = list(built_in("experiments"))


@pytest.fixture(scope="session")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("experiments")


@pytest.mark.parametrize("name", NAMES)
def test_it_runs_at_the_smoke_scale(name, workdir, tmp_path, capsys):
    if name == "jets":
        pytest.importorskip("pythia8mc")
    module = importlib.import_module(f"experiments.{name}")
    main(module.run, "mnist", argv=["--scale=smoke", f"--workdir={workdir}", f"--output={tmp_path}"])
    found, out = json.loads((tmp_path / f"{name}.json").read_text()), capsys.readouterr().out
    assert found["scale"] == "smoke" and found["seconds"] > 0 and found["setting"] and found["pictures"]
    assert all(np.ptp(Image.open(tmp_path / picture).convert("L")) > 100 for picture in found["pictures"])
    for claim in found["figures"]:
        assert claim["claim"] in out and np.isfinite(np.concatenate([*claim["ours"].values()])).all()
    if name == "kernels":  # which trains nothing
        assert all(claim["holds"] for claim in found["figures"])


def test_the_fifteen_are_listed(command):
    status, out, _ = command("list", "experiments")
    assert status == 0 and [line.split()[0] for line in out.splitlines()] == NAMES and len(NAMES) == 15


def test_the_page_is_made_from_the_results():
    assert page.FILE.read_text() == page.text()
    for file in ROOT.glob("experiments/results/*.json"):
        assert json.loads(file.read_text())["scale"] != "smoke"


def test_runs_are_reused_and_the_rate_is_chosen_on_validation(tmp_path, capsys):
    keys = {"model.name": "mlp", "model.widths": (8,), "train.epochs": 2}
    first, second = (Lab("cpu", tmp_path, {"mnist": "mnist_sample"}) for _ in range(2))
    data = first.data("mnist", train=256, validation=50, test=20)
    assert second.finished("net", None, keys | {"train.learning_rate": 0.02}) is None
    runs = first.train("net", None, data, keys, seeds=2, rates=(1e-9, 0.02))
    assert [(run["seed"], run["learning_rate"]) for run in first.runs.values()] == [
        (0, 1e-9),
        (0, 0.02),
        (1, 0.02),
    ]
    assert second.finished("net", None, keys | {"train.learning_rate": 0.02}) == runs[0].workdir
    capsys.readouterr()
    second.train("net", None, data, keys, seeds=2, rates=(1e-9, 0.02))
    assert "Epoch" not in capsys.readouterr().err
    assert second.seconds > sum(run["seconds"] for run in first.runs.values())


def test_another_scales_results_are_kept(tmp_path):
    (tmp_path / "kernels.json").write_text(kept := '{"scale": "full"}')
    main(kernels.run, "mnist", argv=["--scale=smoke", f"--output={tmp_path}"])
    assert (tmp_path / "kernels.json").read_text() == kept and (tmp_path / "smoke/kernels.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", r"--data=fer2013=PATH\. Take fer2013\.csv"),
        ("--data=faces=x", "Unknown data set 'faces'"),
        ("--data=a --data=b", "mnist twice"),
        ("--scale=big", "smoke|cpu|full"),
    ],
)
def test_mistakes_are_told_before_any_work(flags, message):
    with pytest.raises(SystemExit, match=message):
        main(lambda _: pytest.fail("it ran"), "mnist", "fer2013", argv=flags.split())


def test_other_images_are_not_taken_for_mnist(digit_folders, tmp_path):
    with pytest.raises(SystemExit, match="has 3 classes, and mnist has 10"):
        main(kernels.run, "mnist", argv=[f"--data={digit_folders}", f"--output={tmp_path}"])


def test_a_difference_within_the_seeds_spread_decides_nothing():
    # Each side's standard error is 1 / sqrt(3), so two of the difference's are 1.633.
    assert beats([2.7, 3.7, 4.7], [1, 2, 3]) and not beats([2.6, 3.6, 4.6], [1, 2, 3])
    assert beats(0.6, 0.5) and not beats(0.5, 0.5)


def test_a_jet_is_centred_across_the_seam_of_the_azimuth():
    particles = np.array([[[3, 1.0, np.pi - 0.05], [1, 1.4, 0.15 - np.pi], [0, 0, 0]]])
    found = np.square(jets.images(particles, 4)[0])
    np.testing.assert_allclose([found[1, 1], found[3, 2]], [[0.75, 1], [0.25, 1]], 1e-6)
    assert np.count_nonzero(found) == 4


def test_all_splits_get_one_permutation():
    x = np.arange(24).reshape(1, 3, 4, 2)
    found = prior.permuted({"x_train": x, "x_test": x + 100, "y_test": 7})
    assert (found["x_test"] == found["x_train"] + 100).all() and (found["x_train"] != x).any()
    assert sorted(found["x_train"].reshape(-1, 2).tolist()) == x.reshape(-1, 2).tolist()
