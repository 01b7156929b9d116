"""Logistic or ridge regression on features, with the penalty chosen on validation."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_PENALTIES = 10 ** -np.arange(-1, 6.1, 0.5)  # from the strongest, so that each fit starts near its end
_UNVALIDATED, _CAUTIOUS, _FEW = 0.01, 0.1, 5
_MOST_STEPS, _MEMORY, _TOLERANCE = 500, 20, 1e-5
_WHITENED_FEATURES = 2048  # past this, the eigenvectors cost more than they save


class Examples(NamedTuple):
    features: Float[np.ndarray, "n d"]
    targets: Int[np.ndarray, " n"] | Float[np.ndarray, "n numbers"]


class Head(NamedTuple):
    kernel: Float[np.ndarray, "d classes"]
    bias: Float[np.ndarray, " classes"]
    penalty: float

    def __call__(self, features: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n classes"]:
        return features @ self.kernel + self.bias


def fit(
    train: Examples,
    validation: Examples | None,
    classes: int,
    penalty: float = 0,
    boosts: tuple[float, ...] = (),
) -> Head:
    """Minimises the mean loss plus penalty / 2 times the squared weights, on standardised features.

    Without a `penalty`, it is weakened for as long as the validation loss falls. `boosts` multiply the
    classes' odds afterwards, which finds a rare class far more often than weighting it does.
    """
    mean, std = train.features.mean(0), train.features.std(0)
    # A feature that is nearly always the same must not be blown up to the size of the others.
    std = np.maximum(std, 0.1 * np.sqrt(np.mean(std**2)) or 1)
    x = (train.features - mean) / std
    axes, variances = None, np.ones(x.shape[1], np.float32)
    if x.shape[1] <= _WHITENED_FEATURES:  # a rotation changes neither term, and decouples the weights
        variances, axes = np.linalg.eigh(x.T @ x / len(x))
        x = x @ axes

    weights = np.zeros((classes, x.shape[1] + 1), np.float32)
    best: tuple[float, Head] | None = None
    tried = _PENALTIES
    if boosts and validation and np.bincount(validation.targets, minlength=classes).min() < _FEW:
        tried = tried[tried > 0.99 * _CAUTIOUS]  # validation cannot tell when the rare class is overfitted
    for strength in [penalty or _UNVALIDATED] if penalty or validation is None else tried.tolist():
        weights = _solve(x, train.targets, weights, strength, variances)
        kernel = (weights[:, :-1].T if axes is None else axes @ weights[:, :-1].T) / std[:, None]
        head = Head(kernel, weights[:, -1] - mean @ kernel, strength)
        loss = _loss(head(validation.features).T, validation.targets)[0] if validation else 0
        if best and loss > best[0] - 1e-3:
            break
        best = loss, head
    assert best
    return best[1]._replace(bias=best[1].bias + np.log(boosts or 1, dtype=np.float32))


def _solve(
    x: np.ndarray, targets: np.ndarray, start: np.ndarray, penalty: float, variances: np.ndarray
) -> np.ndarray:
    """The weights of each class as a row, whose last value is its bias."""

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = weights[:, :-1]
        loss, slopes = _loss(kernel @ x.T + weights[:, -1:], targets)
        gradient = np.concatenate([slopes @ x + penalty * kernel, slopes.sum(1, keepdims=True)], 1)
        return loss + penalty / 2 * float(np.vdot(kernel, kernel)), gradient

    slope = 0.2 / len(start)  # roughly that of a class's probability, once the head fits
    curvature = np.array([*(slope * np.abs(variances) + penalty), slope], np.float32)
    return _minimize(objective, start, 1 / curvature)


def _loss(outputs: Float[np.ndarray, "classes n"], targets: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean and its gradient: of the cross-entropy for classes, or half the squared error for numbers."""
    if targets.ndim > 1:
        errors = outputs - targets.T
        return float(np.sum(errors**2, dtype=np.float64) / 2 / len(targets)), errors / len(targets)
    logits, true = outputs - outputs.max(0), (targets, np.arange(len(targets)))
    odds = np.exp(np.maximum(logits, -40))  # arithmetic on denormal numbers is slow
    totals = odds.sum(0)
    odds /= totals
    odds[true] -= 1
    return float(np.mean(np.log(totals) - logits[true], dtype=np.float64)), odds / len(targets)


def _minimize(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], x: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """L-BFGS, from a diagonal guess at the inverse Hessian. SciPy's takes no such guess, nor float32."""
    pairs: collections.deque[tuple[np.ndarray, np.ndarray, float]] = collections.deque(maxlen=_MEMORY)
    (value, gradient), gain = objective(x), 1.0
    for _ in range(_MOST_STEPS):
        step, shares = -gradient, []
        for moved, changed, product in reversed(pairs):
            shares.append(np.vdot(moved, step) / product)
            step -= shares[-1] * changed
        step *= gain * scales
        for (moved, changed, product), share in zip(pairs, reversed(shares), strict=True):
            step += (share - np.vdot(changed, step) / product) * moved

        if (promised := -np.vdot(step, gradient)) <= _TOLERANCE * value:
            break
        for _ in range(30):
            new_value, new_gradient = objective(x + step)
            if new_value <= value - 1e-4 * promised:
                break
            step, promised = step / 3, promised / 3
        else:  # rounding hides what is left to gain
            break
        changed = new_gradient - gradient
        if (product := np.vdot(step, changed)) > 0:
            pairs.append((step, changed, product))
            gain = product / np.vdot(changed, scales * changed)
        x, value, gradient = x + step, new_value, new_gradient
    return x
