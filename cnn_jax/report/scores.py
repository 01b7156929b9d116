"""A split's metrics and the splits' sizes, as rows of text."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnn_jax.data.source import Source
from cnn_jax.tasks import METRIC_NAMES

_MOST_ROWS, _MOST_CONFUSED = 100, 20
_SPAN = "95% interval"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    left_out: int = 0  # rows

    @classmethod
    def of(cls, header: Sequence[str], rows: Sequence[Sequence[Any]], most: int = _MOST_ROWS) -> "Table":
        return cls(header, rows[:most], max(len(rows) - most, 0))


def number(value: float | None, key: str = "") -> str:
    if value is None:
        return "-"
    return (
        f"{value:.1%}"
        if key.endswith("accuracy")
        else f"{value:.4g}"
        if key in ("rmse", "mae")
        else f"{value:.3f}"
    )


def headline(metrics: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each main metric's name, value and interval."""
    names = METRIC_NAMES | ({"accuracy": "pixel accuracy"} if "dice" in metrics else {})
    if metrics.get("background_class"):
        names["mean_dice"] = "mean Dice without the background"
    return [
        (name, number(metrics[key], key), _span(metrics["intervals"].get(key), key))
        for key, name in names.items()
        if metrics.get(key) is not None
    ]


def by_class(metrics: dict[str, Any], most: int = _MOST_ROWS) -> Table:
    """Of more than `most` classes or numbers, the weakest."""
    header: Sequence[str]
    scored: list[tuple[float | None, Sequence[str]]]
    if "dice" in metrics:
        header = "class", "Dice", _SPAN, "IoU", _SPAN
        dice, iou = (
            functools.partial(_with_span, metrics[k], metrics["intervals"][k]) for k in ("dice", "iou")
        )
        scored = [(score, (name, *dice(name), *iou(name))) for name, score in metrics["dice"].items()]
    elif "per_target" in metrics:
        keys = "r2", "rmse", "mae"
        header = "number", *(text for key in keys for text in (METRIC_NAMES[key], _SPAN))
        scored = [
            (own["r2"], (name, *(text for key in keys for text in _with_span(own, own["intervals"], key))))
            for name, own in metrics["per_target"].items()
        ]
    else:
        header, keys = ("class", "examples", "precision", "recall", "F1"), ("precision", "recall", "f1")
        scored = [
            (own["f1"], (name, f"{own['count']:,}", *(number(own[key]) for key in keys)))
            for name, own in metrics["per_class"].items()
            if own["count"]
        ]
    if len(scored) > most:
        scored.sort(key=lambda item: 1 if item[0] is None else item[0])
    return Table.of(header, [row for _, row in scored], most)


def confusion(metrics: dict[str, Any], classes: Sequence[str]) -> Table | None:
    """Each cell with its share of its row. Of many classes, those with the most mistakes."""
    if "confusion_matrix" not in metrics:
        return None
    matrix = np.array(metrics["confusion_matrix"])
    mistakes = matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal()
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CONFUSED])
    rows = [(classes[i], [(f"{n:,}", n / max(matrix[i].sum(), 1)) for n in matrix[i, shown]]) for i in shown]
    return Table([classes[i] for i in shown], rows, len(classes) - len(shown))


def counts(splits: Mapping[str, Source]) -> Table:
    """What each split holds of each class or number."""

    def column(source: Source) -> list[str]:
        if source.task == "regression":
            cells = [
                f"{x.mean():.4g} ± {x.std():.3g}, from {x.min():g} to {x.max():g}" for x in source.targets.T
            ]
        elif source.task == "segmentation":
            cells = [f"{share:.2%} of pixels" for share in source.class_sizes / max(source.targets.sum(), 1)]
        else:
            cells = [f"{count:,}" for count in source.class_sizes]
        groups = [] if source.groups is None else [f"{len(set(source.groups)):,}"]
        return [f"{len(source):,}", *groups, *cells]

    train = splits["train"]
    names = ["all examples", *([] if train.groups is None else ["groups"]), *train.classes]
    return Table.of(("", *splits), list(zip(names, *map(column, splits.values()), strict=True)))


def _with_span(values: dict[str, Any], spans: dict[str, Any], key: str) -> tuple[str, str]:
    return number(values[key], key), _span(spans.get(key), key)


def _span(ends: list[float] | None, key: str) -> str:
    return " to ".join(number(end, key) for end in ends) if ends else "-"
