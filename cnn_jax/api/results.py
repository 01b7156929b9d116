"""What a model gives for images: one row for each that could be read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cnn_jax.data.masks import from_indices
from cnn_jax.data.tiles import Band
from cnn_jax.errors import UserError
from cnn_jax.specs import DataSpec


class Rows:
    paths: list[str]  # "#i" for the i-th input where that is not a file
    unreadable: dict[str, str]  # each image left out, with the reason

    @classmethod
    def join(cls, batches: Iterable[Self]) -> Self:
        def joined(parts: tuple[Any, ...]) -> Any:
            if isinstance(parts[0], dict):
                return {key: value for part in parts for key, value in part.items()}
            if isinstance(parts[0], list):
                return [item for part in parts for item in part]
            return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0]

        return cls(*map(joined, zip(*(vars(batch).values() for batch in batches), strict=True)))

    def __len__(self) -> int:
        return len(self.paths)


@dataclass(frozen=True)
class Predictions(Rows):
    """Of a classification."""

    paths: list[str]
    labels: list[str]
    probabilities: np.ndarray = field(repr=False)  # (images, classes)
    unreadable: dict[str, str]
    classes: tuple[str, ...] = field(repr=False)
    indices: np.ndarray = field(repr=False)  # of each label in `classes`

    @classmethod
    def from_logits(
        cls, logits: np.ndarray, paths: list[str], unreadable: dict[str, str], spec: DataSpec
    ) -> "Predictions":
        """`logits` are calibrated. The labels follow the decision rule, which may favour a rare class."""
        probabilities = np.exp(logits - logits.max(-1, keepdims=True))
        probabilities /= probabilities.sum(-1, keepdims=True)
        indices = spec.calibration.select_classes(probabilities)
        return cls(
            paths, [spec.classes[i] for i in indices], probabilities, unreadable, spec.classes, indices
        )

    def top(self, k: int) -> list[list[tuple[str, float]]]:
        """Each image's label and most probable other classes, `k` in all, with their probabilities."""
        if k < 1:
            raise UserError(f"The number of top classes must be at least 1, not {k}.")
        is_label = np.arange(len(self.classes)) == self.indices[:, None]
        rankings = np.argsort(-(self.probabilities + is_label), axis=1, kind="stable")[:, :k]
        return [
            [(self.classes[index], float(row[index])) for index in ranking]
            for row, ranking in zip(self.probabilities, rankings, strict=True)
        ]


@dataclass(frozen=True)
class Estimates(Rows):
    """Of a regression."""

    paths: list[str]
    values: np.ndarray  # (images, names), in the units of the training data
    unreadable: dict[str, str]
    names: tuple[str, ...]


@dataclass(frozen=True)
class Masks(Rows):
    """Of a segmentation."""

    paths: list[str]
    masks: list[np.ndarray] = field(repr=False)  # each at its image's size, in the training masks' values
    pixels: np.ndarray = field(repr=False)  # (images, classes): how many each class has
    unreadable: dict[str, str]
    classes: tuple[str, ...]

    @classmethod
    def of(cls, path: str, bands: Iterable[Band] | str, classes: tuple[str, ...]) -> "Masks":
        """Of one image, from its logits or from why it cannot be used."""
        pixels = np.zeros((1, len(classes)), int)
        if isinstance(bands, str):
            return cls([], [], pixels[:0], {path: bands}, classes)
        rows = []
        for _, logits in bands:
            rows.append(from_indices(indices := logits.argmax(-1), classes))
            pixels += np.bincount(indices.ravel(), minlength=len(classes))
        return cls([path], [np.concatenate(rows)], pixels, {}, classes)


@dataclass(frozen=True)
class Embeddings(Rows):
    paths: list[str]
    features: np.ndarray = field(repr=False)  # (images, values)
    unreadable: dict[str, str]
