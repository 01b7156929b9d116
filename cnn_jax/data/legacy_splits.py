"""Reconstruction of the splits of a run that began in checkpoint formats 1 to 4.

Such a run carved its splits without comparing contents, and then left out the exact copies that its
checkpoints list. Its manifest, if it has one, holds the checksums from before that.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cnn_jax import console
from cnn_jax.data import preprocess, readers, splits
from cnn_jax.data.fingerprints import Fingerprints, compute_checksums
from cnn_jax.data.manifest import Manifest
from cnn_jax.data.splits import Splits
from cnn_jax.errors import UserError
from cnn_jax.settings import DataSettings
from cnn_jax.specs import InputSpec


def reassign_splits(
    source: readers.DataLike, settings: DataSettings, run: Mapping[str, Any]
) -> Splits | None:
    """Return the splits with the fingerprint of `run`, or None if `source` no longer gives them."""
    for attempt in _list_reader_settings(settings, run.get("reader_keys", {})):
        try:
            with console.silenced(True):
                dataset = splits.assign(readers.read(source, attempt), attempt)
        except UserError:
            continue
        if dataset.fingerprint == run["fingerprint"]:
            return dataset
    return None


def create_manifest(dataset: Splits) -> Manifest:
    by_role = dataset.by_role
    return Manifest({role: Fingerprints.from_checksums(compute_checksums(by_role[role])) for role in by_role})


def exclude_copies(dataset: Splits, run: Mapping[str, Any]) -> tuple[Splits, list[dict[str, str]]]:
    """Return the splits without the copies that `run` lists, and those as results.json names them."""
    copies = run.get("copies", ())
    exclusions = [
        {
            "left_out": dataset.by_role[role].name(row),
            "of": role,
            "same_as": dataset.by_role[other_role].name(other_row),
            "in": other_role,
        }
        for role, row, other_role, other_row in copies
    ]
    by_role = {}
    for role, split in dataset.by_role.items():
        is_kept = np.ones(len(split), bool)
        is_kept[[row for copy_role, row, *_ in copies if copy_role == role]] = False
        if is_kept.any():
            by_role[role] = split.subset(is_kept)
    return dataclasses.replace(dataset, by_role=by_role), exclusions


def has_same_pixel_statistics(run: Mapping[str, Any], statistics: Sequence[float]) -> bool:
    """Compare `statistics` with those of a run without a manifest, for which they stand for the images."""
    recorded = run["pixel_statistics"]
    return len(recorded) == len(statistics) and np.allclose(recorded, statistics, rtol=1e-4, atol=0)


def list_pixel_statistics(inputs: InputSpec) -> list[float]:
    return [*inputs.shape, *inputs.mean, *inputs.std]


def find_original_splits(
    source: readers.DataLike,
    settings: DataSettings,
    run: Mapping[str, Any],
    manifest: Manifest,
) -> Splits | None:
    """Return the splits that `run` used, or None if `source` differs from its data in any recorded way."""
    dataset = reassign_splits(source, settings, run)
    if dataset is None:
        return None
    if manifest.splits:
        is_same = not manifest.describe_changes(create_manifest(dataset), dataset.by_role)
    else:  # reordering rows within each class keeps the fingerprint, and moves training images into the test
        measured = preprocess.infer(dataset.by_role["train"], settings, rough="pixels" in run)
        is_same = has_same_pixel_statistics(run, list_pixel_statistics(measured))
    return exclude_copies(dataset, run)[0] if is_same else None


def _list_reader_settings(settings: DataSettings, reader_keys: Mapping[str, str]) -> Iterator[DataSettings]:
    """Those formats recognised fewer groups, layouts and ambiguities, which the later settings reproduce."""
    yield settings
    recorded_keys: dict[str, Any] = {"group_column": "none", "split_column": "none", **reader_keys}
    settings = dataclasses.replace(settings, **recorded_keys)
    yield settings
    yield dataclasses.replace(settings, layout="class_directories")
    yield dataclasses.replace(settings, decimal_mark="point", label_case="merge")
