import csv
import io

import numpy as np
import onnxruntime
import pytest
from helpers import digits
from sklearn import linear_model

import cnn_jax
from cnn_jax import UserError
from cnn_jax.transfer import linear

PIXELS = digits(test=40, classes=10)["x_test"]
INK = PIXELS.mean((1, 2))
TRUTH = np.c_[INK / 1e4, 2e6 - 30 * INK]


def test_numbers_of_any_scale_are_learned_and_given_in_their_units(regressor):
    each = regressor.results["test"]["per_target"]
    assert list(each) == ["ink (mg)", "=year"] and min(own["r2"] for own in each.values()) > 0.9
    errors = regressor.model.predict(PIXELS).values - TRUTH
    assert (np.abs(errors).mean(0) < TRUTH.std(0) / 3).all()
    assert regressor.model.evaluate((PIXELS, TRUTH))["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert regressor.model.evaluate(batch_size=1)["rmse"] == pytest.approx(
        regressor.results["test"]["rmse"], rel=1e-4
    )


def test_the_commands(regressor, command, tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    words = "predict", f"--model={regressor.workdir}", "x.npy"
    header, *rows = csv.reader(io.StringIO(command(*words)[1]))
    assert header == ["path", "label", "probability", "ink (mg)", "'=year"]
    expected = regressor.model.predict(PIXELS).values
    np.testing.assert_allclose(np.array([row[3:] for row in rows], float), expected, rtol=1e-7)
    assert [command(*words, "--output=a.csv")[0] for _ in range(2)] == [0, 0]
    assert "R squared" in command("eval", f"--model={regressor.workdir}")[1]

    assert command("export", f"--model={regressor.workdir}", "--output=m.onnx")[0] == 0
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        ["values"], {"images": np.float32(PIXELS)[..., None]}
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_probe_is_ridge_regression(trained, tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 6)).astype(np.float32), rng.normal(size=(80, 2)).astype(np.float32)
    x = (x - x.mean(0)) / x.std(0)
    ours = linear.fit(linear.Examples(x, y), None, 2, 0.1)(x)
    np.testing.assert_allclose(ours, linear_model.Ridge(0.1 * 80).fit(x, y).predict(x), atol=0.01)

    pixels = digits(train=200, classes=10)["x_train"]
    config = cnn_jax.get_config("probe", {"transfer.source": trained.workdir})
    assert cnn_jax.train(config, tmp_path, data=(pixels, pixels.mean((1, 2)))).results["test"]["r2"] > 0.9


def test_another_quantity_is_not_measured_in_its_place(regressor, tmp_path):
    (tmp_path / "t.csv").write_text(f"file,volume,depth\n{regressor.workdir.parent}/0.png,1.5,2")
    with pytest.raises(UserError, match=r"lacks ink .* It has volume, depth"):
        regressor.model.evaluate(tmp_path / "t.csv")


def test_a_number_that_never_changes_is_refused(tmp_path):
    with pytest.raises(UserError, match="value_2 is the same in every"):
        cnn_jax.train("auto", tmp_path, data=(PIXELS, np.c_[INK, 0 * INK + 0.1]))
