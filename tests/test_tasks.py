"""Losses, metrics and intervals, against scikit-learn, SciPy and simulation."""

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from cnn_jax.tasks import Classification, Regression, Segmentation, outcomes


def measured(task, outputs, targets, groups=None):
    return task.metrics(task.outcomes(outputs, targets), groups)


def test_regression_agrees_with_scikit_learn_in_the_users_units():
    rng, task = np.random.default_rng(0), Regression(("a", "b"), (1e6, -3), (50, 0.01))
    scaled = rng.normal(size=(60, 2))
    outputs = scaled + rng.normal(size=(60, 2)) * (0.2, 0.7)
    true, guess = (x * task.std + task.mean for x in (scaled, outputs))
    found = measured(task, outputs, true)
    assert found["r2"] == pytest.approx(metrics.r2_score(true, guess))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(true, guess))
    assert found["rmse"] == pytest.approx(metrics.mean_squared_error(true, guess) ** 0.5)
    assert found["per_target"]["b"]["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(true[:, 1], guess[:, 1])
    )
    assert found["loss"] == pytest.approx(float(task.loss(outputs, scaled)))
    assert measured(task, outputs[:1], true[:1])["r2"] is None


def test_dice_and_iou_are_summed_over_the_split_without_ignored_pixels():
    rng, task = np.random.default_rng(0), Segmentation(("0", "7", "9", "never"))
    logits, masks = rng.normal(size=(5, 6, 8, 4)).astype(np.float32), rng.integers(-1, 3, (5, 6, 8))
    logits[..., 3], masks[1], masks[2] = -20, 0, -1
    found = task.metrics(outcomes.join(map(task.outcomes, logits, masks)))
    true, guess = masks[masks >= 0], logits[masks >= 0].argmax(-1)
    for key, score in (("dice", metrics.f1_score), ("iou", metrics.jaccard_score)):
        assert list(found[key].values()) == pytest.approx([*score(true, guess, average=None), None])
        assert found[f"mean_{key}"] == pytest.approx(score(true, guess, average="macro"))
    assert (found["count"], found["accuracy"]) == (5, pytest.approx((true == guess).mean()))
    odds = np.asarray(jax.nn.softmax(logits[masks >= 0]))
    assert found["loss"] == pytest.approx(metrics.log_loss(true, odds, labels=range(4)), rel=1e-5)


def test_the_segmentation_loss_worked_by_hand():
    task, logits, masks = (
        Segmentation(("a", "b")),
        np.zeros((1, 1, 4, 2), np.float32),
        np.array([[[0, 0, 1, -1]]]),
    )
    loss, slopes = jax.value_and_grad(task.loss)(logits, masks)
    assert loss == pytest.approx(np.log(2) + 1 - (2 * 1 / 3.5 + 2 * 0.5 / 2.5) / 2)
    assert not slopes[0, 0, 3].any()
    loss, slopes = jax.value_and_grad(task.loss)(logits, masks * 0 - 1)
    assert loss == 0 and not slopes.any()


@pytest.mark.parametrize("right", [0, 13, 20])
def test_an_accuracys_interval_is_close_to_wilsons(right):
    found = measured(Classification(("a", "b")), np.eye(2)[1 * (np.arange(20) >= right)], np.zeros(20, int))
    assert found["intervals"]["accuracy"] == pytest.approx(
        stats.binomtest(right, 20).proportion_ci(method="wilson"), abs=0.02
    )


def test_intervals_hold_the_truth_95_times_in_100_also_when_a_patients_images_are_alike():
    rng, classes, numbers = (
        np.random.default_rng(0),
        Classification(("a", "b")),
        Regression(("y",), (0,), (1,)),
    )
    recall = stats.norm.cdf(1)
    truth = {
        "accuracy": recall,
        "balanced_accuracy": recall,
        "auc": stats.norm.cdf(2**0.5),
        "r2": 0.75,
        "rmse": 0.5,
    }
    hits, groups = [], np.arange(60).repeat(5)
    for _ in range(200):
        labels, noise, y = (rng.random(60) < 0.3)[groups] * 1, *rng.normal(size=(2, 60))[:, groups]
        spans = measured(classes, np.c_[0 * noise, 2 * labels - 1 + noise], labels, groups)["intervals"]
        spans |= measured(numbers, (y + noise / 2)[:, None], y[:, None], groups)["intervals"]
        hits.append([spans[key][0] <= value <= spans[key][1] for key, value in truth.items()])
    assert np.mean(hits, 0) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_with_no_evidence_a_rare_class_is_as_likely_as_the_commonest(smoothing):
    targets = np.repeat([0, 1], [500, 10])
    task = Classification.of(("a", "b"), targets)
    slope = jax.grad(lambda odds: task.loss(np.array([[0, 1]] * 510) * odds, targets, smoothing))
    assert slope(np.log(0.95)) < 0 < slope(np.log(1.05))
    assert Classification.of(("a", "b"), np.repeat([0, 1], [19, 10])).class_weights == ()
