"""Fine-tuning never ends clearly worse than its own linear probe."""

import numpy as np
import pytest
from helpers import digits

import cnn_jax
from cnn_jax.tasks import Classification, Regression

DESTRUCTIVE_TRAINING = {"train.learning_rate": 3.0, "train.epochs": 3, "train.weight_decay": 0.3}


def transfer(source, workdir, config, **overrides):
    overrides |= {"transfer.source": source.workdir, "train.report": False}
    return cnn_jax.train(config, workdir, data=digits(train=400, test=300, classes=5), overrides=overrides)


@pytest.mark.parametrize(
    "keys", [{"train.keep": "last"}, {"train.keep": "best", "transfer.update_statistics": True}]
)
def test_destructive_fine_tuning_ends_with_the_probe(trained, tmp_path, capsys, keys):
    probe = transfer(trained, tmp_path / "probe", "probe")
    run = transfer(trained, tmp_path / "finetune", "finetune", **DESTRUCTIVE_TRAINING, **keys)
    assert "Keeping the probe" in capsys.readouterr().err
    assert run.results["best_step"] == 0
    assert run.results["test"]["accuracy"] == probe.results["test"]["accuracy"]
    images = digits()["x_test"]
    np.testing.assert_allclose(run.model.logits(images), probe.model.logits(images), atol=1e-4)
    latest = cnn_jax.load(run.workdir, checkpoint="latest")
    assert (
        latest.evaluate(digits(train=400, test=300, classes=5))["accuracy"]
        < probe.results["test"]["accuracy"]
    )


def test_a_difference_within_sampling_noise_is_not_clearly_worse():
    task = Classification(("a", "b"))
    baseline = {"accuracy": 0.8, "loss": 0.5, "count": 400}
    assert [task.is_clearly_worse(baseline | {"accuracy": x}, baseline) for x in (0.79, 0.77)] == [
        False,
        True,
    ]
    task = Regression(("y",), (0,), (1,))
    assert [task.is_clearly_worse({"loss": x}, baseline) for x in (0.52, 0.55)] == [False, True]
