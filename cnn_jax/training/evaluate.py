"""Metrics over a split, with each example counted exactly once."""

import copy
import dataclasses
import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from flax import linen as nn
from jax import lax
from jaxtyping import Array

from cnn_jax import hosts, tasks
from cnn_jax.console import bar
from cnn_jax.data import preprocess, tiles, views
from cnn_jax.data.crops import CropLoader
from cnn_jax.data.loader import Loader
from cnn_jax.layers import BATCH_AXIS, release_abandoned_memory
from cnn_jax.models import lora, network
from cnn_jax.specs import Calibration, DataSpec, InputSpec
from cnn_jax.tasks import Segmentation, outcomes
from cnn_jax.training.devices import Devices

_PREVIEWS, _PREVIEW_SIDE = 6, 512


class Preview(NamedTuple):
    """A segmented image, with every so many of its pixels."""

    error: float  # the share of its pixels that are wrong
    row: int
    image: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    outcomes: outcomes.Outcomes
    worst: list[Preview]  # in segmentation


def forward(
    module: nn.Module, spec: InputSpec, unrolled: bool = False
) -> Callable[[network.Variables, Any], Array]:
    """From variables and held inputs to the network's outputs, outside training."""

    def outputs(variables: network.Variables, x: Array) -> Array:
        apply = functools.partial(network.apply, module, variables)
        return views.average(apply, preprocess.normalize(x, spec), spec, unrolled)

    return outputs


class Evaluator:
    """Evaluates one network, always in float32, and compiles once for all its splits and checkpoints."""

    def __init__(self, module: nn.Module, spec: DataSpec, devices: Devices) -> None:
        self._spec = spec
        self._devices = devices
        outputs = forward(module, spec.input)
        self._run = devices.run(
            lambda variables, x: lax.all_gather(outputs(variables, x), BATCH_AXIS, tiled=True)
        )

    def with_calibration(self, calibration: Calibration) -> "Evaluator":
        """Return an evaluator that shares this one's compiled function."""
        evaluator = copy.copy(self)
        evaluator._spec = dataclasses.replace(self._spec, calibration=calibration)
        return evaluator

    @property
    def _task(self) -> tasks.Task:
        return tasks.for_data(self._spec)

    def compute_batch(self, variables: network.Variables, batch: np.ndarray) -> np.ndarray:
        """Return the uncalibrated outputs for one batch on the host, which must divide among the devices."""
        return np.asarray(self._bound(variables)(hosts.place(batch, self._devices.shared)))

    def __call__(self, variables: network.Variables, loader: Loader, batch_size: int) -> Evaluation:
        task = self._task
        worst: list[Preview] = []
        if isinstance(loader, CropLoader):
            parts = self._tiled(variables, loader, batch_size, worst)
        else:
            targets = iter(loader.source.targets)
            parts = (
                task.outcomes(batch, np.array(list(itertools.islice(targets, len(batch)))))
                for batch in self.outputs(variables, loader, batch_size)
            )
        found = outcomes.join(parts)
        return Evaluation(task.metrics(found, loader.source.sampling_units), found, worst)

    def outputs(
        self, variables: network.Variables, loader: Loader, batch_size: int, title: str = "Evaluating"
    ) -> Iterator[np.ndarray]:
        """For every example in order, a batch at a time."""
        run = self._bound(variables)
        started = ((run(x), real) for x, real in loader.in_order(self._devices.round_up(batch_size)))
        with bar(title, len(loader)) as progress:
            # The next batch is started first, which keeps the device busy meanwhile.
            for (batch, real), _ in itertools.pairwise(itertools.chain(started, [(None, 0)])):
                progress.update(real)
                yield self._spec.calibration.apply(np.array(batch)[:real])

    def _tiled(
        self, variables: network.Variables, loader: CropLoader, batch_size: int, worst: list[Preview]
    ) -> Iterator[outcomes.Outcomes]:
        """Each image's outcomes, at its own size and as `predict` gives it. Fills in the `worst` images."""
        run, task, (pairs, ahead) = self._bound(variables), self._task, tiles.twice(loader.whole())
        assert isinstance(task, Segmentation)
        segmented = tiles.outputs(
            lambda batch: self._spec.calibration.apply(
                np.asarray(run(hosts.place(batch, self._devices.shared)))
            ),
            (pair.image for pair in ahead),
            loader.spec.input.shape[:2],
            self._devices.round_up(batch_size),
        )
        with bar("Evaluating", len(loader)) as progress:
            for row, ((image, mask), bands) in enumerate(zip(pairs, segmented, strict=True)):
                step, parts, seen = math.ceil(max(mask.shape) / _PREVIEW_SIDE), [], []
                for rows, logits in bands:
                    parts.append(task.outcomes(logits, mask[rows]))
                    seen.append(logits[-rows.start % step :: step, ::step].argmax(-1))
                matrix = (found := task.merge(parts))["confusion"]
                error = (matrix.sum() - matrix.trace()) / max(matrix.sum(), 1)
                shown = image[::step, ::step].copy(), mask[::step, ::step].copy(), np.concatenate(seen)
                worst[:] = heapq.nlargest(_PREVIEWS, [*worst, Preview(error, row, *shown)], lambda p: p.error)
                progress.update()
                yield found

    def _bound(self, variables: network.Variables) -> Callable[[Array], Array]:
        variables = hosts.place(lora.merge(variables), self._devices.replicated)

        def run(x: Array) -> Array:
            release_abandoned_memory()
            return self._run(variables, x)

        return run
