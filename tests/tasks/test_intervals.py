"""Coverage of the 95% intervals in simulations with few groups."""

import numpy as np
import pytest
from scipy import stats

from cnn_jax.tasks import Classification, Regression, Segmentation, intervals, outcomes

TRIAL_COUNT = 300
MIN_COVERAGE = 0.92
# Each group's accuracy, as (a sampler, the mean).
GROUP_ACCURACIES = {
    "homogeneous": (lambda rng, count: np.full(count, 0.8), 0.8),
    "skewed": (lambda rng, count: rng.beta(1.8, 0.2, count), 0.9),
    "rare_failure": (lambda rng, count: 1.0 * (rng.random(count) > 0.1), 0.9),
    "all_or_nothing": (lambda rng, count: 1.0 * (rng.random(count) > 0.35), 0.65),
}


def compute_metrics(task, outputs, targets, groups):
    return task.metrics(task.outcomes(outputs, targets), groups)


def sample_groups(rng, group_count, equal_sizes):
    sizes = np.full(group_count, 20) if equal_sizes else 1 + rng.geometric(0.05, group_count)
    return np.arange(group_count).repeat(sizes)


def measure_coverage(trials, truth):
    return {
        name: np.mean([trial[name][0] <= value <= trial[name][1] for trial in trials])
        for name, value in truth.items()
    }


@pytest.mark.parametrize("distribution", GROUP_ACCURACIES)
@pytest.mark.parametrize(("group_count", "equal_sizes"), [(6, True), (10, False), (20, True)])
def test_grouped_accuracy_intervals_cover_the_truth(distribution, group_count, equal_sizes):
    rng = np.random.default_rng(0)
    sample_accuracies, accuracy = GROUP_ACCURACIES[distribution]
    trials = []
    for _ in range(TRIAL_COUNT):
        groups = sample_groups(rng, group_count, equal_sizes)
        targets = groups % 2
        is_correct = rng.random(len(groups)) < sample_accuracies(rng, group_count)[groups]
        logits = np.eye(2)[np.where(is_correct, targets, 1 - targets)]
        trials.append(compute_metrics(Classification(("a", "b")), logits, targets, groups)["intervals"])
    coverage = measure_coverage(trials, dict.fromkeys(("accuracy", "balanced_accuracy", "auc"), accuracy))
    assert min(coverage.values()) >= MIN_COVERAGE, coverage


@pytest.mark.parametrize("bias_fraction", [0.0, 0.5, 1.0])
@pytest.mark.parametrize(("group_count", "equal_sizes"), [(6, True), (10, False), (20, True)])
def test_grouped_regression_intervals_cover_the_truth(bias_fraction, group_count, equal_sizes):
    rng = np.random.default_rng(0)
    trials = []
    for _ in range(TRIAL_COUNT):
        groups = sample_groups(rng, group_count, equal_sizes)
        targets, biases = rng.normal(size=(2, group_count))[:, groups, None]
        errors = bias_fraction**0.5 * biases + (1 - bias_fraction) ** 0.5 * rng.normal(size=targets.shape)
        task = Regression(("y",), (0,), (1,))
        trials.append(compute_metrics(task, targets + errors / 2, targets, groups)["intervals"])
    coverage = measure_coverage(trials, {"rmse": 0.5, "mae": 0.5 * (2 / np.pi) ** 0.5, "r2": 0.75})
    assert min(coverage.values()) >= MIN_COVERAGE, coverage


def test_dice_intervals_cover_the_truth_when_a_rare_patient_fails():
    rng = np.random.default_rng(0)
    task = Segmentation(("0", "1"), "0")
    mask = np.array([[0, 0, 1, 1]])
    success, failure = (task.outcomes(np.eye(2)[prediction], mask) for prediction in (mask, 1 - mask))
    groups = np.arange(8).repeat(3)
    trials = []
    for _ in range(TRIAL_COUNT):
        images = [failure if fails else success for fails in (rng.random(8) < 0.15)[groups]]
        trials.append(task.metrics(outcomes.join(images), groups)["intervals"])
    assert measure_coverage(trials, {"mean_dice": 0.85})["mean_dice"] >= MIN_COVERAGE


def test_six_perfect_groups_are_six_trials():
    groups = np.arange(6).repeat(200)
    metrics = compute_metrics(Classification(("a", "b")), np.eye(2)[groups % 2], groups % 2, groups)
    exact, wilson = (stats.binomtest(6, 6).proportion_ci(method=name).low for name in ("exact", "wilson"))
    low, high = metrics["intervals"]["accuracy"]
    assert exact < low < wilson and high == 1


def test_many_groups_give_the_normal_interval():
    interval = intervals.compute_grouped_interval(0.8, 0.002, 5000)
    assert interval == pytest.approx(stats.norm.interval(0.95, 0.8, 0.002), abs=3e-4)
