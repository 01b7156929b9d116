"""One class for each example."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from cnn_jax.errors import listing
from cnn_jax.specs import Calibration
from cnn_jax.tasks import intervals
from cnn_jax.tasks.calibration import create_calibration, fit_calibration, is_rare_class
from cnn_jax.tasks.outcomes import Outcomes, calibration, log_softmax

# The confusion matrix and AUC grow with the class count. Past this they are left out; the others stay.
MAX_CONFUSION_CLASSES = 1024
UNCALIBRATED = Calibration()
MAX_NOISE_MARGIN = 0.05  # a validation score that is lower by more than this is clearly worse at any count


@dataclass(frozen=True)
class Classification:
    classes: tuple[str, ...]
    class_weights: tuple[float, ...] = ()  # the factor by which training raises each class's prior, if any
    decision_rule: Calibration = UNCALIBRATED

    @classmethod
    def of(
        cls, classes: tuple[str, ...], balanced: np.ndarray | None, decision_rule: Calibration = UNCALIBRATED
    ) -> "Classification":
        sizes = np.bincount([] if balanced is None else balanced, minlength=len(classes) + 1)[:-1]
        rare = is_rare_class(sizes)
        weights = np.where(rare, sizes.max(initial=0) / np.maximum(sizes, 1), 1)
        return cls(classes, tuple(weights.tolist()) if rare.any() else (), decision_rule)

    def loss(
        self, outputs: Float[Array, "n classes"], targets: Int[Array, " n"], smoothing: float = 0.0
    ) -> Float[Array, ""]:
        smoothing_prior: Any = 1 / len(self.classes)
        if self.class_weights:
            # Logit adjustment (Menon et al. 2021). Unlike loss weights, it does not let one rare example
            # dominate the gradient of its batch.
            prior = 1 / np.array(self.class_weights, np.float32)
            outputs = outputs + np.log(prior)
            smoothing_prior = prior / prior.sum()
        one_hot = jax.nn.one_hot(targets, len(self.classes))
        soft_targets = (1 - smoothing) * one_hot + smoothing * smoothing_prior
        return -(soft_targets * jax.nn.log_softmax(outputs)).sum(-1).mean()

    def outcomes(self, outputs: Float[np.ndarray, "n classes"], targets: Int[np.ndarray, " n"]) -> Outcomes:
        log_probabilities = log_softmax(outputs.T.astype(np.float64)).T
        probabilities = np.exp(log_probabilities)
        rows = np.arange(len(targets))
        predicted = self.decision_rule.select_classes(probabilities)
        target_log_probabilities = log_probabilities[rows, targets]
        outcomes = {
            "actual": targets,
            "predicted": predicted,
            "confidence": probabilities[rows, predicted],
            "loss": -target_log_probabilities,
            "top5": (log_probabilities >= target_log_probabilities[:, None]).sum(1) <= 5,
            "calibration": calibration(probabilities[rows, predicted], predicted == targets),
        }
        if len(self.classes) <= MAX_CONFUSION_CLASSES:
            return outcomes | {"logs": log_probabilities.astype(np.float32)}
        stride = math.ceil(len(self.classes) / MAX_CONFUSION_CLASSES)
        return outcomes | {"sample_logits": outputs[::stride].copy(), "sample_targets": targets[::stride]}

    def calibrate(self, validation: Outcomes | None, train_targets: np.ndarray) -> Calibration:
        class_sizes = np.bincount(train_targets, minlength=len(self.classes))
        if validation is None:
            return create_calibration(class_sizes, self.class_weights)
        logits, targets = ("logs", "actual") if "logs" in validation else ("sample_logits", "sample_targets")
        return fit_calibration(validation[logits], validation[targets], class_sizes, self.class_weights)

    def metrics(self, outcomes: Outcomes, groups: np.ndarray | None = None) -> dict[str, Any]:
        true, guessed, size = outcomes["actual"].astype(int), outcomes["predicted"], len(self.classes)
        count, right = len(true), true == guessed
        actual, predicted, correct = (np.bincount(x, minlength=size) for x in (true, guessed, true[right]))
        present, recalls = np.flatnonzero(actual), correct / np.maximum(actual, 1)

        # Each example's part in a metric, to first order. The metric is their mean.
        weights = count / (len(present) * actual[true])
        parts = {
            "accuracy": right,
            "balanced_accuracy": recalls[present].mean() + weights * (right - recalls[true]),
        }
        if "logs" in outcomes and len(present) > 1:
            parts["auc"] = sum(_auc_parts(outcomes["logs"][:, k], true == k) for k in present) / len(present)
        values, errors = intervals.compute_jackknife(
            lambda sums: {name: sums[..., i] / sums[..., -1] for i, name in enumerate(parts)},
            np.stack([*parts.values(), np.ones(count)], 1),
            groups,
        )
        values = {name: min(max(round(value, 12), 0.0), 1.0) for name, value in values.items()}

        results: dict[str, Any] = {"count": count, "loss": float(outcomes["loss"].mean()), **values}
        results |= {
            "accuracy": float(right.mean()),
            "top5_accuracy": float(outcomes["top5"].mean()),
            "intervals": _compute_intervals(values, errors, true, groups),
            "per_class": {
                name: {
                    "count": int(actual[i]),
                    "precision": float(correct[i] / max(predicted[i], 1)),
                    "recall": float(recalls[i]),
                    "f1": float(2 * correct[i] / max(actual[i] + predicted[i], 1)),
                }
                for i, name in enumerate(self.classes)
            },
        }
        if self.decision_rule.decision_weights:
            results["decision_rule"] = format_decision_rule(self.classes, self.decision_rule.decision_weights)
        if size <= MAX_CONFUSION_CLASSES:
            matrix = np.bincount(true * size + guessed, minlength=size**2)
            results["confusion_matrix"] = matrix.reshape(size, size).tolist()
        return results

    def score(self, metrics: dict[str, Any]) -> tuple[float, ...]:
        return metrics["balanced_accuracy" if self.class_weights else "accuracy"], -metrics["loss"]

    def is_clearly_worse(self, metrics: dict[str, Any], baseline: dict[str, Any]) -> bool:
        """By more than the standard error of the baseline's score."""
        baseline_score = self.score(baseline)[0]
        count = baseline["count"]
        smoothed_score = (baseline_score * count + 1) / (count + 2)
        standard_error = math.sqrt(smoothed_score * (1 - smoothed_score) / count)
        return self.score(metrics)[0] < baseline_score - min(standard_error, MAX_NOISE_MARGIN)

    def headline(self, metrics: dict[str, Any]) -> str:
        balanced = f", balanced {metrics['balanced_accuracy']:.2%}" if self.class_weights else ""
        return f"accuracy {metrics['accuracy']:.2%}{balanced}, loss {metrics['loss']:.4f}"


def format_decision_rule(classes: Sequence[str], decision_weights: Sequence[float]) -> str:
    """Describe the rule in a line, or return "" if the label is the most probable class."""
    weighted = [
        (name, weight) for name, weight in zip(classes, decision_weights, strict=False) if weight != 1
    ]
    if not weighted:
        return ""
    if len(classes) == 2:
        ((name, weight),) = weighted
        return f"{name} if its probability is over {1 / (1 + weight):.3g}, since it is rare"
    factors = listing(f"{name} x {weight:.3g}" for name, weight in weighted)
    return f"the highest probability, with those of rare classes weighted: {factors}"


def _compute_intervals(
    values: dict[str, float], errors: dict[str, float], targets: np.ndarray, groups: np.ndarray | None
) -> dict[str, list[float]]:
    """Balanced accuracy and AUC weight the classes equally, so the smallest limit their sample size."""
    units = np.arange(len(targets)) if groups is None else np.unique(groups, return_inverse=True)[1]
    balanced_weights = 1 / np.bincount(targets)[targets]
    unit_counts = dict.fromkeys(
        values, intervals.count_effective_groups(np.bincount(units, balanced_weights))
    )
    unit_counts["accuracy"] = intervals.count_effective_groups(np.bincount(units))
    if groups is None:
        return intervals.compute_wilson_intervals(values, errors, unit_counts, len(targets))
    return {
        name: intervals.compute_grouped_interval(values[name], error, unit_counts[name])
        for name, error in errors.items()
    }


def _auc_parts(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Each example's part in the AUC of one class against the rest, whose mean it is (DeLong et al. 1988)."""

    def beaten(these: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return (np.searchsorted(others, these, "left") + np.searchsorted(others, these, "right")) / (
            2 * len(others)
        )

    high, low = scores[positive], scores[~positive]
    wins = beaten(high, low)
    parts = np.full(len(scores), auc := wins.mean())
    parts[positive] += (wins - auc) * len(scores) / len(high)
    parts[~positive] += (1 - beaten(low, high) - auc) * len(scores) / len(low)
    return parts
