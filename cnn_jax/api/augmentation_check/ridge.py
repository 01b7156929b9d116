"""Cross-validated ridge classification, which compares two versions of the same training examples."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

FOLD_COUNT = 8
MAX_FEATURE_COUNT = 1024  # more are randomly projected
PENALTIES = (0.03, 0.3, 3.0)  # per example, on standardised features


class Accuracy(NamedTuple):
    """Balanced accuracy, from whether each held-out example was classified correctly."""

    value: float
    standard_error: float

    @classmethod
    def from_scores(cls, scores: np.ndarray, targets: np.ndarray) -> "Accuracy":
        """`scores` are 0 or 1, or the paired differences of two such arrays."""
        class_sizes = np.bincount(targets)
        weights = 1 / (class_sizes[targets] * np.count_nonzero(class_sizes))
        value = weights @ scores
        return cls(float(value), float(np.linalg.norm(weights * (scores - value))))


def cross_validate(
    train_features: Float[np.ndarray, "copies n d"],
    validation_features: Float[np.ndarray, "n d"],
    targets: Int[np.ndarray, " n"],
    units: Int[np.ndarray, " n"],
) -> np.ndarray:
    """Return whether each example is classified correctly by a model that was fitted on the other folds.

    Args:
        train_features: versions of each example, for when it is in a training fold.
        validation_features: each example, for when it is held out.
        targets: class indices.
        units: examples with equal values are in one fold.
    """
    mean = validation_features.mean(0)
    std = validation_features.std(0)
    std = np.maximum(std, 0.1 * np.sqrt(np.mean(std**2)) or 1)
    train, validation = ((features - mean) / std for features in (train_features, validation_features))
    if len(mean) > MAX_FEATURE_COUNT:
        projection = np.random.default_rng(0).standard_normal((len(mean), MAX_FEATURE_COUNT), np.float32)
        train, validation = (features @ projection / len(mean) ** 0.5 for features in (train, validation))

    folds = np.unique(units, return_inverse=True)[1] % FOLD_COUNT
    class_count = targets.max() + 1
    predictions = np.zeros((len(PENALTIES), len(targets)), int)
    for fold in np.unique(folds):
        is_train = folds != fold
        if not is_train.any():
            continue
        # Classes are weighted equally, since the score is balanced accuracy.
        class_sizes = np.bincount(targets[is_train], minlength=class_count)
        weights = np.tile(1 / class_sizes[targets[is_train]], len(train)).astype(np.float32)
        weights /= weights.sum()
        x = train[:, is_train].reshape(len(weights), -1)
        y = np.tile(np.eye(class_count, dtype=np.float32)[targets[is_train]], (len(train), 1))
        x_mean = weights @ x
        x = x - x_mean
        covariance = (x.T * weights) @ x
        cross_covariance = (x.T * weights) @ y
        for index, penalty in enumerate(PENALTIES):
            kernel = np.linalg.solve(
                covariance + penalty * np.eye(len(x_mean), dtype=np.float32), cross_covariance
            )
            predictions[index, ~is_train] = ((validation[~is_train] - x_mean) @ kernel + weights @ y).argmax(
                1
            )
    return max(predictions == targets, key=lambda scores: Accuracy.from_scores(scores, targets).value)
