"""One or several numbers for each example. The network learns them standardised."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from cnn_jax.specs import Calibration
from cnn_jax.tasks import intervals
from cnn_jax.tasks.outcomes import Outcomes


@dataclass(frozen=True)
class Regression:
    names: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def loss(
        self, outputs: Float[Array, "n numbers"], targets: Float[Array, "n numbers"], smoothing: float = 0.0
    ) -> Float[Array, ""]:
        return ((outputs - targets) ** 2).mean()

    def in_units(self, outputs: Float[np.ndarray, "n numbers"]) -> Float[np.ndarray, "n numbers"]:
        """The network's outputs in the user's units."""
        return outputs * np.array(self.std) + self.mean

    def outcomes(
        self, outputs: Float[np.ndarray, "n numbers"], targets: Float[np.ndarray, "n numbers"]
    ) -> Outcomes:
        predicted = self.in_units(outputs)
        return {
            "actual": targets,
            "predicted": predicted,
            "loss": (((predicted - targets) / self.std) ** 2).mean(1),
        }

    def calibrate(self, validation: Outcomes | None, train_targets: np.ndarray) -> Calibration:
        return Calibration()  # the outputs are not probabilities

    def metrics(self, outcomes: Outcomes, groups: np.ndarray | None = None) -> dict[str, Any]:
        actual, errors = outcomes["actual"], outcomes["predicted"] - outcomes["actual"]
        centred = actual - actual[0]  # exactly 0 if all are equal, and small beside a large mean
        terms = [np.ones_like(actual), errors**2, np.abs(errors), centred, centred**2]

        group_sizes = np.ones(len(actual)) if groups is None else np.unique(groups, return_counts=True)[1]
        # Kish's count alone leaves so few degrees of freedom that the upper end is uninformative.
        unit_count = (len(group_sizes) + intervals.count_effective_groups(group_sizes)) / 2

        def summary(columns: slice) -> dict[str, Any]:
            values, standard_errors = intervals.compute_jackknife(
                _from_sums, np.concatenate([term[:, columns] for term in terms], 1), groups
            )
            spans = {
                name: _compute_interval(name, values[name], error, unit_count)
                for name, error in standard_errors.items()
            }
            return dict.fromkeys(("rmse", "mae", "r2")) | values | {"intervals": spans}

        each = {name: summary(slice(i, i + 1)) for i, name in enumerate(self.names)}
        return {
            "count": len(actual),
            "loss": float(outcomes["loss"].mean()),
            **summary(slice(None)),
            "per_target": each,
        }

    def score(self, metrics: dict[str, Any]) -> tuple[float, ...]:
        return (-metrics["loss"],)

    def is_clearly_worse(self, metrics: dict[str, Any], baseline: dict[str, Any]) -> bool:
        """By more than the standard error of the baseline's mean squared error, for Gaussian errors."""
        return metrics["loss"] > baseline["loss"] * (1 + math.sqrt(2 / baseline["count"]))

    def headline(self, metrics: dict[str, Any]) -> str:
        r2 = "" if metrics["r2"] is None else f"R squared {metrics['r2']:.4f}, "
        return f"{r2}RMSE {metrics['rmse']:.4g}"


def _compute_interval(name: str, value: float, error: float, unit_count: float) -> list[float]:
    """Each metric is transformed to the scale of a squared error, and its interval is transformed back."""
    if name == "r2":
        return [1 - end for end in reversed(intervals.compute_log_interval(1 - value, error, unit_count))]
    return [math.sqrt(end) for end in intervals.compute_log_interval(value**2, 2 * value * error, unit_count)]


def _from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    """R squared is the mean of each number's, over those that vary."""
    count, squared, absolute, total, total_squared = np.split(sums, 5, -1)
    spread = total_squared - total**2 / count
    varies = spread > 1e-12 * total_squared
    return {
        "rmse": np.sqrt((squared / count).mean(-1)),
        "mae": (absolute / count).mean(-1),
        "r2": np.where(varies, 1 - squared / spread, 0).sum(-1) / varies.sum(-1),
    }
