"""Some examples as training saw them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from cnn_jax import layers, pictures, tasks
from cnn_jax.data import augment, preprocess
from cnn_jax.errors import listing
from cnn_jax.settings import AugmentSettings
from cnn_jax.specs import DataSpec
from cnn_jax.training.job import Job

_SAMPLES = 16


class Figure(NamedTuple):
    pictures: dict[str, str]  # addresses, by what they show
    lines: list[str]
    name: str = ""


def augmented(job: Job) -> list[Figure]:
    spec, settings, task = job.spec, job.settings.augment, job.task
    if job.settings.transfer.mode == "probe" and spec.task != "segmentation":
        settings = AugmentSettings()

    def changed(inputs: Any, targets: Any, turns: Any) -> tuple[jax.Array, jax.Array]:
        key = jax.random.key(0)
        return augment.augment(key, inputs, turns, settings, spec.input), augment.follow(
            key, targets, turns, settings
        )

    batch = job.loaders["train"].sample(job.settings.seed, _SAMPLES, varied=True)
    inputs, targets = map(np.asarray, layers.jit_for_one_call(changed)(*batch))
    inputs = (inputs * spec.input.std + spec.input.mean) * (spec.input.white or 1)
    shown = map(pictures.visible, preprocess.cast(inputs, spec.input.dtype))
    if isinstance(task, tasks.Segmentation):
        shown, captions = map(pictures.overlaid, shown, targets), [list[str]()] * len(targets)
    elif isinstance(task, tasks.Regression):
        captions = [[numbers(row)] for row in task.in_units(targets)]
    else:
        captions = [[spec.classes[target]] for target in targets]
    return [
        Figure({"": pictures.address(image)}, lines) for image, lines in zip(shown, captions, strict=True)
    ]


def legend(spec: DataSpec) -> list[tuple[str, str]]:
    """Each class of a mask, with its colour."""
    return [
        (name, f"#{colour.tobytes().hex()}")
        for name, colour in zip(spec.classes, pictures.COLOURS, strict=False)
    ]


def numbers(values: np.ndarray) -> str:
    return listing((f"{value + 0:.5g}" for value in values), 4)
