"""Selection of the examples on which a trained model is evaluated."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnn_jax.console import log_info
from cnn_jax.data import leakage, legacy_splits, readers, splits
from cnn_jax.data.fingerprints import Fingerprints, compute_checksums, compute_fingerprints
from cnn_jax.data.group_records import find_recorded_groups
from cnn_jax.data.manifest import Manifest
from cnn_jax.data.source import Selection, Source, concatenate_groups, split_role
from cnn_jax.errors import UserError, listing, unknown
from cnn_jax.settings import DataSettings
from cnn_jax.specs import DataSpec
from cnn_jax.storage import migrations

# A source counts as the training data if it contains this fraction of the requested split's examples.
MIN_RECOGNIZED_FRACTION = 0.5


def select_examples(
    data: readers.DataLike | None,
    split: str,
    spec: DataSpec,
    run: Mapping[str, Any],
    manifest: Manifest,
    synonyms: Mapping[str, str],
    require_unseen: bool = True,
) -> Selection:
    """Return the examples of `split`. A test split never includes one that the model was fitted on.

    Args:
        data: any source, or None for the training data.
        split: a role or a split expression. By default the test split, or all of a source without splits.
        spec: the model's.
        run: the checkpoint's record of its training. Empty for published weights.
        manifest: the model's examples.
        synonyms: another name for each class.
        require_unseen: whether it is an error if the model was fitted on all the examples.
    """
    settings = DataSettings(**migrations.migrate_data_settings(run["data"])) if run else DataSettings()
    settings = dataclasses.replace(settings, task=spec.task)
    source = settings.source if data is None else data
    if data is None and Path(settings.source).is_absolute() and not Path(settings.source).exists():
        raise UserError(f"This run's data is no longer at {settings.source}. Give its new path with --data.")
    is_training_path = readers.canonical(source) == settings.source != readers.IN_MEMORY
    role = split_role(split or "test")

    if role and run and not manifest.rows:
        restored = legacy_splits.find_original_splits(source, settings, run, manifest)
        if restored:
            _check_role_exists(role, restored.by_role)
            return restored.by_role[role]
    sources = _read_sources(source, settings)
    if all(name in synonyms for part in sources.values() for name in part.classes):
        spec = dataclasses.replace(spec, classes=tuple(synonyms))

    source_names = {split_role(name): name for name in sources}
    uses_expressions = bool(settings.train_split or settings.validation_split or settings.test_split)
    has_own_test_split = role == "test" and role in source_names and not uses_expressions
    if role and is_training_path and not manifest.splits and not has_own_test_split:
        raise UserError(
            f"{settings.source} has changed since training, so its {role} examples cannot be told from the "
            "rest. Give other data with --data, or use all of this with --split=all."
        )
    if role and is_training_path and manifest.splits:
        _check_role_exists(role, manifest.splits)

    examples = None
    if role in manifest.splits:
        examples = _select_by_rows(sources, spec, manifest, role)
        if examples is None and (role != "test" or uses_expressions):
            examples = _select_by_content(sources, spec, manifest, role)
    if examples is None:
        expression = source_names.get(role, split) if role else split
        if role == "test" and role not in source_names:
            expression = source_names.get("validation") or (
                next(iter(sources)) if len(sources) == 1 else "all"
            )
        examples = _select_rows(sources, spec, splits.find_rows(sources, expression, settings.shuffle_slices))
    if run.get("grouped") and examples.groups is None:
        log_info(
            "Training used groups, and this data has none. The intervals take its examples as independent."
        )
    if not manifest.fitted:
        return examples
    # A slice such as test[:10%] is test data too.
    requested_role = role or split_role(split.partition("[")[0])
    return _exclude_fitted_examples(examples, requested_role, manifest, settings.drop_copies, require_unseen)


def _read_sources(source: readers.DataLike, settings: DataSettings) -> dict[str, Source]:
    """Other data need not have the layout, the sheet, or the columns of the training data."""
    without_layout = dataclasses.replace(
        settings, layout="auto", image_directory="", mask_directory="", sheet_name=""
    )
    without_split = dataclasses.replace(without_layout, split_column="")
    without_groups = dataclasses.replace(without_split, group_column="")
    without_columns = dataclasses.replace(without_groups, path_column="", target_columns="")
    attempts = [settings, without_layout, without_split, without_groups, without_columns]
    errors = []
    for attempt in dict.fromkeys(attempts):
        try:
            return readers.read(source, attempt)
        except UserError as error:
            errors.append(error)
    # The error of the last attempt would only ask for the columns that the run's config already names.
    raise errors[-1 if without_columns == without_groups else -2]


def _check_role_exists(role: str, by_role: Mapping[str, Any]) -> None:
    if role not in by_role:
        raise unknown("split", role, by_role)


def _select_rows(sources: Mapping[str, Source], spec: DataSpec, rows: np.ndarray) -> Selection:
    return splits.select_rows(sources, rows, spec.classes, "The data", spec.class_colors)


def _select_by_rows(
    sources: Mapping[str, Source], spec: DataSpec, manifest: Manifest, role: str
) -> Selection | None:
    """Return the recorded rows of the split, if they still hold the recorded examples."""
    if role not in manifest.rows or sum(map(len, sources.values())) != manifest.source_size:
        return None
    try:
        examples = _select_rows(sources, spec, manifest.rows[role])
    except UserError:  # other data of the same size, with other classes in these rows
        return None
    if not np.array_equal(compute_checksums(examples), manifest.splits[role].checksums):
        return None
    if role == "test" and examples.groups is not None:
        _check_groups_are_still_disjoint(sources, examples.groups, manifest)
    return examples


def _check_groups_are_still_disjoint(
    sources: Mapping[str, Source], test_groups: np.ndarray, manifest: Manifest
) -> None:
    """The group column may have been added or corrected after training."""
    groups = concatenate_groups(list(sources.values()))
    fitted_rows = np.concatenate([rows for role, rows in manifest.rows.items() if role != "test"])
    shared_groups = np.intersect1d(groups[fitted_rows], test_groups)
    if len(shared_groups):
        raise UserError(
            "Data leakage: by the data's current groups, this run's test split shares "
            f"{listing(shared_groups, 5)} with its training. Train again in another workdir."
        )


def _select_by_content(
    sources: Mapping[str, Source], spec: DataSpec, manifest: Manifest, role: str
) -> Selection | None:
    """Return the recorded examples of the split, in any order, if the source is the training data."""
    recorded = manifest.splits[role]
    parts = [compute_fingerprints(source, manifest.all_fingerprints) for source in sources.values()]
    is_recorded = _match_exactly(Fingerprints.concatenate(parts), recorded)
    if is_recorded.sum() < MIN_RECOGNIZED_FRACTION * len(recorded.checksums):
        return None
    return _select_rows(sources, spec, np.flatnonzero(is_recorded))


def _match_exactly(fingerprints: Fingerprints, reference: Fingerprints) -> np.ndarray:
    has_same_pixels = np.isin(fingerprints.pixel_hashes, reference.pixel_hashes[reference.pixel_hashes != 0])
    return has_same_pixels | np.isin(fingerprints.checksums, reference.checksums)


def _exclude_fitted_examples(
    examples: Selection, role: str | None, manifest: Manifest, cluster_duplicates: bool, require_unseen: bool
) -> Selection:
    """For a test split, drop training and validation examples. For a validation split, training examples."""
    if role == "train":
        return examples
    fingerprints = compute_fingerprints(examples, manifest.all_fingerprints)
    # The run's own split was checked when it was assigned.
    is_recorded = np.zeros(len(examples), bool)
    if role in manifest.rows:
        is_recorded = _match_exactly(fingerprints, manifest.splits[role])
    elif role in manifest.splits:
        is_recorded = np.isin(fingerprints.checksums, manifest.splits[role].checksums)

    is_fitted = np.zeros(len(examples), bool)
    if not is_recorded.all():
        fitted = {name: part for name, part in manifest.fitted.items() if name != role}
        matches = leakage.match_fingerprints(fingerprints, fitted)[1]
        is_fitted = np.any(list(matches.values()), 0) & ~is_recorded
    if role is not None:
        is_fitted = leakage.extend_to_groups(is_fitted, examples.groups)
    if role == "test":
        is_fitted |= (
            find_recorded_groups(examples, manifest.fitted_groups, is_fitted | is_recorded) & ~is_recorded
        )
    if is_fitted.any() and (role is None or (is_fitted.all() and not require_unseen)):
        log_info(f"{is_fitted.sum():,} of these examples were used in training, so this is not a test score.")
    elif is_fitted.any():
        if is_fitted.all():
            raise UserError(
                f"Data leakage: all {len(examples):,} examples, or their groups, were used to train or "
                "validate this model or its transfer source. Give other data with --data, or score these "
                "with --split=all."
            )
        names = listing(map(examples.name, np.flatnonzero(is_fitted).tolist()), 3)
        cause = "as used in training" + ("" if examples.groups is None else " or in a group that was")
        log_info(
            f"Left out {is_fitted.sum():,} of {len(examples):,} examples, {cause}: {names}. "
            "--split=all keeps them."
        )
        examples = examples.subset(~is_fitted)
        fingerprints = fingerprints.take(~is_fitted)
    if cluster_duplicates:
        leakage.assign_clusters(examples, fingerprints)
    return examples
