"""Any source as named arrays, to look at, to change and to train on."""

import dataclasses
from typing import Any

import numpy as np

from cnn_jax.config import get_config, read_settings
from cnn_jax.data import leakage, preprocess, readers
from cnn_jax.data.source import Selection
from cnn_jax.errors import UserError
from cnn_jax.interpret.examples import Examples
from cnn_jax.specs import DataSpec

MOST_GB = 32
_BATCH = 256


def load_data(
    data: readers.DataLike,
    *,
    train: int | None = None,
    validation: int | None = None,
    test: int | None = None,
    **keys: Any,
) -> dict[str, np.ndarray]:
    """The splits that training would use, as `x_train`, `y_train`, `x_validation` and so on, with `classes`.

    Args:
        data: any source of classes or numbers.
        train, validation, test: at most so many, with each class in proportion. A larger draw holds a
            smaller one.
        keys: of the config's `data`, such as `image_size=64`.
    """
    most = {"train": train, "validation": validation, "test": test}
    if any(count is not None and count < 1 for count in most.values()):
        raise UserError("A split needs at least 1 example. For no validation, give validation_fraction=0.")
    settings = read_settings(get_config(None, {f"data.{key}": value for key, value in keys.items()})).data
    dataset = leakage.create_splits(readers.read(data, settings), settings).splits
    if dataset.task == "segmentation":
        raise UserError(
            "Images with masks keep their own sizes, so they make no array. Give train the source."
        )
    # Judged at the examples' own size, so that an `image_size` that is too large costs nothing to refuse.
    found = preprocess.infer(dataset.by_role["train"], dataclasses.replace(settings, image_size=0))
    *sides, channels = found.shape
    found = dataclasses.replace(found, shape=(*preprocess.fit_sides(sides, settings, dataset.task), channels))
    found = dataclasses.replace(found, input_white_level=settings.white_level)
    spec = DataSpec(found, dataset.classes, dataset.task)
    rows = {role: _drawn(source, most[role]) for role, source in dataset.by_role.items()}
    dtype = np.dtype(spec.input.dtype)
    if (size := sum(map(len, rows.values())) * np.prod(spec.input.shape) * dtype.itemsize / 1e9) > MOST_GB:
        raise UserError(f"These arrays would take {size:.0f} GB, over {MOST_GB}. Set train= or image_size=.")

    arrays = {"target_names" if dataset.task == "regression" else "classes": np.array(dataset.classes)}
    for role, source in dataset.by_role.items():
        x = arrays[f"x_{role}"] = np.empty((len(rows[role]), *spec.input.shape), dtype)
        for pixels, _, places in Examples(source, rows[role], None).batches(spec, _BATCH, f"Reading {role}"):
            x[places] = pixels[: len(places)]
        arrays[f"y_{role}"] = source.targets[rows[role]]
        if source.groups is not None:
            arrays[f"group_{role}"] = source.groups[rows[role]]
    return arrays


def _drawn(source: Selection, most: int | None) -> np.ndarray:
    """Each class's examples get evenly spaced turns, in random order, and the earliest turns are taken."""
    kinds = source.targets if source.task == "classification" else np.zeros(len(source))
    turns, rng = np.empty(len(source)), np.random.default_rng(0)
    for rows in np.split(np.argsort(kinds, kind="stable"), np.unique(kinds, return_counts=True)[1].cumsum()):
        turns[rows] = rng.permutation(len(rows)) / max(len(rows), 1)
    return np.sort(np.argsort(turns, kind="stable")[:most])
