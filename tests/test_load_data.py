"""Sources as arrays, and figures of scores."""

import numpy as np
import pytest
from helpers import digits

import cnn_jax
from cnn_jax import plots


def test_the_arrays_are_the_splits_that_training_uses(trained, digit_folders):
    data = cnn_jax.load_data(digit_folders)
    assert data["classes"].tolist() == list(trained.model.classes) and data["x_test"].shape == (
        103,
        28,
        28,
        1,
    )
    for split in ("validation", "test"):
        assert trained.model.evaluate(data, split=split)["loss"] == pytest.approx(
            trained.results[split]["loss"], rel=1e-5
        )


def test_draws_keep_the_classes_in_proportion_and_are_nested():
    x, y = np.arange(400.0).repeat(8).reshape(400, 8), np.repeat([0, 1, 2], [200, 160, 40])
    named = {"x_train": x, "y_train": y, "x_test": x[:1], "y_test": y[:1]}
    few, more = (cnn_jax.load_data(named, train=count, validation_fraction=0) for count in (20, 100))
    assert np.bincount(few["y_train"]).tolist() == [10, 8, 2] and "x_validation" not in few
    assert np.isin(few["x_train"], more["x_train"]).all()
    assert (y[more["x_train"][:, 0, 0].astype(int)] == more["y_train"]).all()


def test_numbers_and_groups_come_back_as_they_went_in():
    x = digits(train=60)["x_train"]
    named = {"x": x, "y": x.mean((1, 2)), "patient": np.arange(60) // 3, "target_names": ["ink"]}
    data = cnn_jax.load_data(cnn_jax.load_data(named))
    np.testing.assert_allclose(data["y_test"][:, 0], data["x_test"].mean((1, 2, 3)), 1e-6)
    assert (
        data["target_names"].tolist() == ["ink"]
        and not np.isin(data["group_test"], data["group_train"]).any()
    )


def test_what_makes_no_array_is_refused(disc_folders):
    with pytest.raises(cnn_jax.UserError, match="masks"):
        cnn_jax.load_data(disc_folders)
    with pytest.raises(cnn_jax.UserError, match="Set train= or image_size="):
        cnn_jax.load_data("mnist_sample", image_size=4096)


def test_lines_and_bars_show_the_mean_over_seeds():
    (axes,) = plots.lines({"a": ([1, 2], [[1, 3], [5, 9]])}).axes
    assert axes.lines[0].get_ydata().tolist() == [2, 7]
    first, second = plots.bars({"one": {"a": [0.2, 0.4]}, "two": {"$b$": 0.5}}).axes
    assert first.patches[0].get_width() == pytest.approx(0.3) and second.texts[0].get_text() == "50.0%"
