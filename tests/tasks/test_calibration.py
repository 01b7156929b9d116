import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from cnn_jax.specs import Calibration
from cnn_jax.tasks import Classification, Segmentation, format_decision_rule
from cnn_jax.tasks.calibration import create_calibration, fit_calibration


def simulate(prior, count, seed=0):
    """Return the log-likelihoods of Gaussian classes, the targets, and the true posterior."""
    rng = np.random.default_rng(seed)
    targets = rng.choice(len(prior), count, p=prior)
    log_likelihoods = 1.5 * (rng.normal(size=(count, len(prior))) + 1.5 * np.eye(len(prior))[targets])
    return log_likelihoods, targets, softmax(log_likelihoods + np.log(prior), 1)


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_the_temperature_of_balanced_classes_is_recovered(temperature):
    logits, targets, _ = simulate(np.full(4, 0.25), 4000)
    calibration = fit_calibration(temperature * logits, targets, np.full(4, 100))
    assert calibration == Calibration(pytest.approx(temperature, rel=0.05))


def test_probabilities_match_the_posterior_after_logit_adjustment():
    prior = np.array([0.9, 0.08, 0.02])
    log_likelihoods, targets, posterior = simulate(prior, 8000)
    logits = 2 * log_likelihoods + [0.5, 0, -0.5]
    calibration = fit_calibration(logits, targets, 1000 * prior, tuple(prior[0] / prior))
    assert np.abs(softmax(calibration.apply(logits), 1) - posterior).mean() < 0.005


def test_two_classes_agree_with_platt_scaling():
    logits, targets, _ = simulate(np.array([0.85, 0.15]), 5000)
    calibration = fit_calibration(logits, targets, np.bincount(targets))
    reference = LogisticRegression(C=1e6).fit(np.diff(logits), targets).predict_proba(np.diff(logits))
    np.testing.assert_allclose(softmax(calibration.apply(logits), 1), reference, atol=0.01)


def test_a_balanced_validation_split_does_not_change_the_training_prevalence():
    logits = np.random.default_rng(0).normal(size=(400, 2))
    calibration = fit_calibration(logits, np.arange(400) % 2, np.array([950, 50]), (1.0, 19.0))
    assert softmax(calibration.apply(logits), 1)[:, 1].mean() == pytest.approx(0.05, abs=0.01)


def test_a_small_split_without_errors_does_not_imply_certainty():
    targets = np.arange(20) % 2
    logits = 3 * np.eye(2)[targets]
    confidence = softmax(fit_calibration(logits, targets, np.array([80, 80])).apply(logits), 1).max()
    assert 0.95 < confidence < 0.99


def test_without_validation_only_the_logit_adjustment_is_undone():
    calibration = create_calibration(np.array([950, 50]), (1.0, 19.0))
    np.testing.assert_allclose(softmax(calibration.apply(np.zeros(2))), [0.95, 0.05], atol=1e-5)


def test_the_decision_rule_favors_the_rare_class_without_changing_its_probability():
    task = Classification(("well", "sick"), decision_rule=Calibration(decision_weights=(1.0, 19.0)))
    outcomes = task.outcomes(np.log([[0.96, 0.04], [0.94, 0.06]]), np.array([0, 1]))
    assert outcomes["predicted"].tolist() == [0, 1]
    assert outcomes["confidence"] == pytest.approx([0.96, 0.06])
    assert task.metrics(outcomes)["decision_rule"].startswith("sick if its probability is over 0.05")
    assert format_decision_rule("abc", (1, 4, 2.5)).endswith("b x 4, c x 2.5")


def test_more_classes_than_auc_allows_are_calibrated_from_a_sample():
    rng = np.random.default_rng(0)
    task = Classification(tuple(map(str, range(1100))))
    targets = rng.integers(1100, size=1500)
    logits = 3 * (rng.normal(size=(1500, 1100)) + 3 * np.eye(1100)[targets])
    calibration = task.calibrate(task.outcomes(2 * logits, targets), np.arange(1100))
    assert calibration.temperature == pytest.approx(2, rel=0.1)


def test_segmentation_gets_a_temperature_and_keeps_its_masks():
    logits, targets, _ = simulate(np.full(2, 0.5), 10_000)
    task = Segmentation(("0", "1"))
    calibration = task.calibrate(
        task.outcomes(3 * logits.reshape(100, 100, 2), targets.reshape(100, 100)), targets
    )
    assert calibration == Calibration(pytest.approx(3, rel=0.2))


def test_the_mean_dice_excludes_the_background():
    task = Segmentation(("0", "1"), background_class="0")
    mask = np.array([[0] * 98 + [1] * 2])
    metrics = task.metrics(task.outcomes(np.eye(2)[np.array([[0] * 99 + [1]])], mask))
    assert metrics["mean_dice"] == pytest.approx(2 / 3)
    assert metrics["mean_iou"] == pytest.approx((98 / 99 + 1 / 2) / 2)


def test_a_class_of_one_example_gets_no_decision_weight():
    calibration = create_calibration(np.array([256, 1, 3, 8]), (1.0, 256.0, 256 / 3, 32.0))
    assert calibration.decision_weights == pytest.approx((1, 1, (256 / 3) ** 0.5, 32))
