import json

import numpy as np
import pytest
from helpers import digits, tiny_config

import cnn_jax
from cnn_jax.specs import Calibration


@pytest.mark.parametrize("balance", [True, False])
def test_a_rare_class_without_signal_gets_its_prevalence(tmp_path, balance, capsys):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (1300, 8, 8), np.uint8)
    labels = np.where(np.arange(1000) % 20 == 0, "sick", "well")
    config = tiny_config({"train.balance": balance, "train.label_smoothing": 0.2, "train.batch_size": 64})
    run = cnn_jax.train(config, tmp_path, data=(images[:1000], labels))
    predictions = run.model.predict(images[1000:])
    sick_probabilities = predictions.probabilities[:, run.model.classes.index("sick")]
    assert sick_probabilities.mean() == pytest.approx(0.05, abs=0.012)

    threshold = 1 / (1 + max(run.results["calibration"]["decision_weights"], default=1))
    assert predictions.labels == np.where(sick_probabilities > threshold, "sick", "well").tolist()
    assert [top[0][0] for top in predictions.top(2)] == predictions.labels
    assert (f"sick if its probability is over {threshold:.3g}" in capsys.readouterr().err) == balance


def test_calibration_undoes_label_smoothing(tmp_path):
    data = digits(train=1000, test=300)
    gaps = {}
    for calibrate in (True, False):
        config = tiny_config({"train.label_smoothing": 0.4, "train.epochs": 4, "train.calibrate": calibrate})
        run = cnn_jax.train(config, tmp_path / str(calibrate), data=data)
        confidence = run.model.predict(data["x_test"]).probabilities.max(1).mean()
        gaps[calibrate] = abs(confidence - run.results["test"]["accuracy"])
    assert gaps[True] < 0.04 and gaps[False] > 0.15
    assert run.model.spec.calibration == Calibration()


def test_results_and_eval_use_the_checkpoints_calibration(trained):
    stored = json.loads((trained.workdir / "results.json").read_text())
    assert stored["calibration"]["temperature"] == trained.model.spec.calibration.temperature != 1
    assert trained.model.evaluate(split="validation")["loss"] == pytest.approx(
        stored["validation"]["loss"], rel=1e-4
    )
