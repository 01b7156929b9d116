"""What a network is trained to do. The trainer knows a task only through `Task`."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, Float

from cnn_jax.specs import Calibration, DataSpec
from cnn_jax.tasks.classification import Classification
from cnn_jax.tasks.classification import format_decision_rule as format_decision_rule
from cnn_jax.tasks.outcomes import Outcomes
from cnn_jax.tasks.regression import Regression
from cnn_jax.tasks.segmentation import Segmentation


class Task(Protocol):
    def loss(self, outputs: Array, targets: Array, smoothing: float) -> Float[Array, ""]:
        """Of this device's share of a batch. The mean over the devices is the batch's."""

    def outcomes(self, outputs: np.ndarray, targets: np.ndarray) -> Outcomes:
        """What the metrics need to know of some examples, given their targets as the source has them."""

    def calibrate(self, validation: Outcomes | None, train_targets: np.ndarray) -> Calibration:
        """Fit the calibration to the `validation` outcomes of the uncalibrated network, if there are any."""

    def metrics(self, outcomes: Outcomes, groups: np.ndarray | None = None) -> dict[str, Any]:
        """A split's results, as JSON. Confidence intervals allow for examples of a group being alike."""

    def score(self, metrics: dict[str, Any]) -> tuple[float, ...]:
        """What ranks checkpoints: higher is better."""

    def is_clearly_worse(self, metrics: dict[str, Any], baseline: dict[str, Any]) -> bool:
        """Whether `metrics` are worse than `baseline`, on the same split, by more than sampling noise."""

    def headline(self, metrics: dict[str, Any]) -> str:
        """The results in a few words."""


# Each from the spec, and from the training targets if their classes are to be balanced.
TASKS: dict[str, Callable[[DataSpec, np.ndarray | None], Task]] = {
    "classification": lambda spec, balanced: Classification.of(spec.classes, balanced, spec.calibration),
    "regression": lambda spec, _: Regression(spec.classes, spec.target_mean, spec.target_std),
    "segmentation": lambda spec, _: Segmentation(spec.classes, spec.background_class),
}
# The one to give where there is room for only one.
METRICS = {"classification": "accuracy", "regression": "r2", "segmentation": "mean_dice"}
METRIC_NAMES = {
    "mean_dice": "mean Dice",
    "mean_iou": "mean IoU",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "r2": "R squared",
    "rmse": "RMSE",
    "mae": "mean absolute error",
}


def for_data(spec: DataSpec, balanced: np.ndarray | None = None) -> Task:
    return TASKS[spec.task](spec, balanced)
