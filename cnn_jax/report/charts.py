"""Charts as coordinates, which the page draws as SVG. So their words stay text, in any script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cnn_jax.tasks import METRIC_NAMES
from cnn_jax.tasks.outcomes import Outcomes

_MOST_POINTS = 2000
_MOST_SCATTERS = 12
_CURVES = ("mean_dice", "mean_iou", "accuracy", "balanced_accuracy", "r2")


class Series(NamedTuple):
    name: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    line: bool = True
    dots: bool = True


class Axis:
    """From values to shares of its length, between round ends."""

    def __init__(self, label: str, values: np.ndarray) -> None:
        low, high = float(values.min()), float(values.max())
        span = high - low or abs(high) / 10 or 1
        power = 10 ** math.floor(math.log10(span / 5))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= span / 5 * 0.999)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        self.label, self._low, self._high = label, first * step, last * step
        self.ticks = [(float(self.share(i * step)), f"{i * step:.10g}") for i in range(first, last + 1)]

    def share(self, values: Any) -> np.ndarray:
        return (np.asarray(values) - self._low) / (self._high - self._low)


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    series: list[Series]  # in shares of the axes
    diagonal: bool  # where a perfect result would lie

    @classmethod
    def of(
        cls, title: str, labels: tuple[str, str], series: list[Series], both: Sequence[float] = ()
    ) -> "Chart":
        """With `both`, the axes are alike, and hold those values too."""
        xs, ys = (np.concatenate([getattr(one, axis) for one in series]) for axis in "xy")
        if both:
            xs = ys = np.concatenate([xs, ys, both])
        x, y = Axis(labels[0], xs), Axis(labels[1], ys)
        shown = [(one, slice(None, None, -(-len(one.x) // _MOST_POINTS))) for one in series]
        placed = [one._replace(x=x.share(one.x)[every], y=y.share(one.y)[every]) for one, every in shown]
        return cls(title, x, y, placed, bool(both))


def curves(rows: list[dict[str, Any]]) -> list[Chart]:
    """Of metrics.jsonl. A single point is no curve."""

    def series(name: str, split: str, key: str) -> list[Series]:
        points = np.array([(row["epoch"], row[key]) for row in rows if row["split"] == split and key in row])
        return [Series(name, points[:, 0], points[:, 1], dots=len(points) < 40)] if len(points) else []

    last: dict[str, Any] = next((row for row in reversed(rows) if row["split"] == "validation"), {})
    # Balanced accuracy hides accuracy where they are equal, and for masks accuracy says little.
    needless = "mean_dice" in last or abs(last.get("accuracy", 0) - last.get("balanced_accuracy", 1)) < 1e-9
    keys = [key for key in _CURVES if key != "accuracy" or not needless]
    found = {
        "Loss": series("training", "train", "loss") + series("validation", "validation", "loss"),
        "Validation": [one for key in keys for one in series(METRIC_NAMES[key], "validation", key)],
    }
    return [
        Chart.of(title, ("epoch", ""), lines)
        for title, lines in found.items()
        if any(len(line.x) > 1 for line in lines)
    ]


def calibration(bins: np.ndarray) -> dict[str, Any] | None:
    """How often predictions of each confidence are right, and the mean gap between the two."""
    if not (filled := bins[0] > 0).any():
        return None
    count, confidence, correct = bins[:, filled]
    series = [Series("", confidence / count, correct / count)]
    return {
        "chart": Chart.of("Calibration", ("stated probability", "share that is right"), series, (0, 1)),
        "error": np.abs(confidence - correct).sum() / count.sum(),
        "bins": list(zip(count.astype(int).tolist(), confidence / count, correct / count, strict=True)),
    }


def scatters(outcomes: Outcomes, names: Sequence[str]) -> list[Chart]:
    columns = list(zip(names, outcomes["actual"].T, outcomes["predicted"].T, strict=True))[:_MOST_SCATTERS]
    return [
        Chart.of(name, ("true", "predicted"), [Series("", actual, predicted, line=False)], [actual[0]])
        for name, actual, predicted in columns
    ]
