"""One class for each pixel. A pixel whose target is negative counts for nothing."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cnn_jax.layers.batch import mean_over_shares
from cnn_jax.specs import Calibration
from cnn_jax.tasks import intervals
from cnn_jax.tasks.calibration import fit_temperature
from cnn_jax.tasks.outcomes import Outcomes, calibration, join, log_softmax

SAMPLE_VALUES = 1024  # logits that are kept of each part of an image, for calibration
MAX_DICE_NOISE = 0.02


@dataclass(frozen=True)
class Segmentation:
    classes: tuple[str, ...]
    background_class: str = ""  # which the mean Dice excludes

    def loss(
        self, outputs: Float[Array, "n h w classes"], targets: Int[Array, "n h w"], smoothing: float = 0.0
    ) -> Float[Array, ""]:
        """Cross-entropy, plus one less the batch's soft Dice, in which a rare class counts as much as any."""
        logs = jax.nn.log_softmax(outputs.reshape(-1, len(self.classes)).T, 0)
        counted = targets.reshape(-1) >= 0
        true = (targets.reshape(-1) == jnp.arange(len(self.classes))[:, None]).astype(logs.dtype)
        wanted, odds = (
            (1 - smoothing) * true + smoothing / len(self.classes) * counted,
            jnp.exp(logs) * counted,
        )
        entropy, overlap, predicted, actual = mean_over_shares(
            jnp.stack([term.mean(1) for term in (-wanted * logs, odds * true, odds, true)])
        )
        dice = (actual > 0) * 2 * overlap / (predicted + actual + 1e-12)
        present = (actual > 0).sum()
        return entropy.sum() / (actual.sum() + 1e-12) + (present - dice.sum()) / jnp.maximum(present, 1)

    def outcomes(
        self, outputs: Float[np.ndarray, "rows width classes"], targets: Int[np.ndarray, "rows width"]
    ) -> Outcomes:
        """Of a part of one image, as if that were an example. `merge` makes the image of its parts."""
        size, counted = len(self.classes), np.flatnonzero(targets >= 0)
        logs = log_softmax(np.ascontiguousarray(outputs.reshape(-1, size).T).take(counted, 1))
        true, predicted = targets.ravel()[counted].astype(int), outputs.argmax(-1).ravel()[counted]
        matrix = np.bincount(true * size + predicted, minlength=size**2).reshape(size, size)
        sample_size = min(math.ceil(SAMPLE_VALUES / size), len(true))
        sample = np.random.default_rng(len(true)).integers(len(true) or 1, size=sample_size)
        return {
            "sample_logits": logs.T[sample],
            "sample_targets": true[sample],
            "pixels": np.concatenate([matrix.diagonal(), matrix.sum(1), matrix.sum(0)])[None],
            "loss": -logs[true, np.arange(len(true))].sum(dtype=np.float64, keepdims=True),
            "confusion": matrix,
            "calibration": calibration(np.exp(logs.max(0)), true == predicted),
        }

    @staticmethod
    def merge(parts: list[Outcomes]) -> Outcomes:
        merged = join(parts)
        return merged | {name: merged[name].sum(0, keepdims=True) for name in ("pixels", "loss")}

    def calibrate(self, validation: Outcomes | None, train_targets: np.ndarray) -> Calibration:
        """Only a temperature, which leaves the predicted masks unchanged."""
        if validation is None:
            return Calibration()
        return fit_temperature(validation["sample_logits"], validation["sample_targets"])

    def metrics(self, outcomes: Outcomes, groups: np.ndarray | None = None) -> dict[str, Any]:
        values, errors = intervals.compute_jackknife(self._from_sums, outcomes["pixels"], groups)
        unit_counts = self._count_units(outcomes["pixels"], groups)
        spans = {
            name: intervals.compute_grouped_interval(values[name], error, unit_counts[name])
            for name, error in errors.items()
        }
        overall = "accuracy", "mean_dice", "mean_iou"

        def by_class(found: dict[str, Any]) -> dict[str, Any]:
            return {
                kind: {name: found.get(f"{kind} {name}") for name in self.classes} for kind in ("dice", "iou")
            }

        return {
            "count": len(outcomes["loss"]),
            "loss": float(outcomes["loss"].sum() / max(outcomes["confusion"].sum(), 1)),
            **{name: values.get(name, 0.0) for name in overall},
            **by_class(values),
            "background_class": self.background_class or None,
            "intervals": {name: spans[name] for name in overall if name in spans} | by_class(spans),
            "confusion_matrix": outcomes["confusion"].tolist(),
        }

    def score(self, metrics: dict[str, Any]) -> tuple[float, ...]:
        return metrics["mean_dice"], -metrics["loss"]

    def is_clearly_worse(self, metrics: dict[str, Any], baseline: dict[str, Any]) -> bool:
        return metrics["mean_dice"] < baseline["mean_dice"] - MAX_DICE_NOISE

    def headline(self, metrics: dict[str, Any]) -> str:
        return f"mean Dice {metrics['mean_dice']:.4f}, mean IoU {metrics['mean_iou']:.4f}"

    def _count_units(self, pixels: np.ndarray, groups: np.ndarray | None) -> dict[str, float]:
        """Return each metric's effective number of groups, or without groups of images."""
        units = np.arange(len(pixels)) if groups is None else np.unique(groups, return_inverse=True)[1]
        _, actual, predicted = np.split(pixels, 3, -1)
        sizes = actual + predicted
        class_fractions = sizes / np.maximum(sizes.sum(0), 1)
        weights = {
            "accuracy": actual.sum(1),
            "mean_dice": class_fractions[:, self._is_foreground].sum(1),
            "mean_iou": class_fractions.sum(1),
        }
        for index, name in enumerate(self.classes):
            weights[f"dice {name}"] = weights[f"iou {name}"] = sizes[:, index]
        return {name: intervals.count_effective_groups(np.bincount(units, x)) for name, x in weights.items()}

    @property
    def _is_foreground(self) -> np.ndarray:
        return np.array(self.classes) != self.background_class

    def _from_sums(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        """A class that is in neither the masks nor the predictions has no score, and no part in the means."""
        correct, actual, predicted = np.split(sums, 3, -1)
        scores = {"dice": 2 * correct / (actual + predicted), "iou": correct / (actual + predicted - correct)}
        found = {"accuracy": correct.sum(-1) / actual.sum(-1)}
        for kind, each in scores.items():
            # Mean IoU includes the background, as the benchmarks that report it do.
            averaged = each[..., self._is_foreground] if kind == "dice" else each
            found[f"mean_{kind}"] = np.nansum(averaged, -1) / np.isfinite(averaged).sum(-1)
            found |= {f"{kind} {name}": each[..., i] for i, name in enumerate(self.classes)}
        return found
