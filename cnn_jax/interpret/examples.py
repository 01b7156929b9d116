"""A set of examples to look at a network with, which need not have labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnn_jax import layers
from cnn_jax.console import bar
from cnn_jax.data import ahead, masks, preprocess, tiles
from cnn_jax.data.inputs import ImagesLike, Inputs
from cnn_jax.data.source import Labels, Raw, Source
from cnn_jax.errors import UserError, raise_for_unreadable_files
from cnn_jax.interpret.net import Trained, loaded, padded
from cnn_jax.specs import DataSpec, InputSpec


class Batch(NamedTuple):
    pixels: np.ndarray
    targets: np.ndarray | None  # as the source has them: class indices, numbers in the user's units, or masks
    places: np.ndarray  # in the examples. Any further rows are padding


class Unlabelled(Source):
    def __init__(self, examples: Sequence[tuple[str, Raw]]) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    @property
    def labels(self) -> Labels:
        return Labels("", (), np.empty((len(self), 0)))

    def read(self, indices: np.ndarray) -> list[Raw]:
        return [self._examples[i][1] for i in indices]

    def mask(self, index: int) -> Raw:
        raise IndexError("These examples have no masks.")

    def name(self, index: int) -> str:
        return self._examples[index][0] or f"#{index}"


@dataclass(frozen=True, repr=False)
class Examples:
    """From `model.examples`. They are read when they are used. A U-Net gets the middle tile of each."""

    source: Source
    rows: np.ndarray
    classes: tuple[str, ...] | None  # of the model by which they are labelled, if they are
    _adapted_specs: dict[InputSpec, InputSpec] = field(default_factory=dict, compare=False)  # a cache

    @classmethod
    def of(cls, model: Trained, data: Any) -> "Examples":
        return data if isinstance(data, cls) else loaded(model).examples(data)

    @classmethod
    def unlabelled(cls, images: ImagesLike, spec: DataSpec) -> "Examples":
        source = Unlabelled(list(Inputs(images, spec.input).examples()))
        return cls(source, np.arange(len(source)), None)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"{len(self):,} examples {'with' if self.classes else 'without'} labels"

    def take(self, count: int) -> "Examples":
        """At most so many, drawn at random, and the same ones every time."""
        if count < 1:
            raise UserError(f"The number of examples must be at least 1, not {count}.")
        chosen = np.random.default_rng(0).permutation(len(self))[:count]
        return Examples(self.source, self.rows[np.sort(chosen)], self.classes, self._adapted_specs)

    def shuffled(self) -> "Examples":
        rows = np.random.default_rng(0).permutation(self.rows)
        return Examples(self.source, rows, self.classes, self._adapted_specs)

    def name(self, place: int) -> str:
        return self.source.name(self.rows[place])

    def labelled_for(self, spec: DataSpec) -> bool:
        return self.classes == spec.classes and self.source.task == spec.task

    def read(self, places: ArrayLike, spec: DataSpec, with_targets: bool = False) -> Batch:
        """As a network of this spec takes them."""
        places = np.asarray(places)
        rows, with_targets = self.rows[places], with_targets and self.labelled_for(spec)
        if spec.task == "segmentation":
            images, cut = zip(*(self._tile(row, spec, with_targets) for row in rows), strict=True)
            return Batch(np.stack(images), np.stack(cut) if with_targets else None, places)
        pixels, failures = preprocess.prepare_all(self.source.read(rows), self._adapt_spec(spec.input))
        raise_for_unreadable_files({self.source.name(rows[i]): reason for i, reason in failures.items()})
        return Batch(pixels, self.source.targets[rows] if with_targets else None, places)

    def batches(self, spec: DataSpec, size: int, title: str, with_targets: bool = False) -> Iterator[Batch]:
        """Every example once, in batches of one size, with a progress bar of this title."""
        self._adapt_spec(spec.input)  # once, before the threads start
        chunks = np.split(np.arange(len(self)), range(size, len(self), size))
        read = ahead.results(
            lambda at: self.read(at, spec, with_targets), chunks, ahead.threads_for(spec.input)
        )
        with bar(title, len(self), disable=not title) as progress:
            for pixels, targets, places in read:
                yield Batch(padded(pixels, size), None if targets is None else padded(targets, size), places)
                layers.release_abandoned_memory()
                progress.update(len(places))

    def _adapt_spec(self, spec: InputSpec) -> InputSpec:
        """Return `spec` adapted to the bit depth and unit of the whole source."""
        if spec not in self._adapted_specs:
            self._adapted_specs[spec] = preprocess.adapt_input_spec(spec, self.source)
        return self._adapted_specs[spec]

    def _tile(self, row: int, spec: DataSpec, with_mask: bool) -> tuple[np.ndarray, Any]:
        sides = spec.input.shape[:2]
        input_spec = self._adapt_spec(spec.input)
        try:
            image = preprocess.prepare(self.source.read(np.array([row]))[0], input_spec, whole=True)
            mask = masks.load_for_model(self.source.mask(row), spec) if with_mask else None
        except UserError as error:
            raise_for_unreadable_files({self.source.name(row): str(error)})
        part = tiles.around(image.shape, sides)
        return tiles.padded(image[part], sides), mask is None or tiles.padded(
            mask[part], sides, masks.IGNORED
        )
