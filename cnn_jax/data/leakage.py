"""Splits without data leakage: no held-out example is a duplicate of one that the model is fitted on."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cnn_jax.console import log_info
from cnn_jax.data import deduplication, splits
from cnn_jax.data.decoded_cache import DecodedImageCache
from cnn_jax.data.fingerprints import Fingerprints, compute_fingerprints
from cnn_jax.data.group_records import create_group_records, find_recorded_groups, merge_group_records
from cnn_jax.data.manifest import FITTED_ROLES, Manifest
from cnn_jax.data.source import Selection, Source
from cnn_jax.data.splits import Splits
from cnn_jax.errors import UserError, listing
from cnn_jax.settings import DataSettings

TRANSFER_SOURCE = "transfer.source"
# Validation avoids the transfer source's training examples if this fraction of its size can do so.
MIN_UNSEEN_VALIDATION_FRACTION = 0.5


class PreparedSplits(NamedTuple):
    splits: Splits
    manifest: Manifest
    exclusions: list[dict[str, str]]  # as `copies` in results.json
    duplicate_count: int = 0  # examples that were kept in the split of their duplicate


def create_splits(
    sources: Mapping[str, Source],
    settings: DataSettings,
    prior: Manifest | None = None,
    cache: DecodedImageCache | None = None,
) -> PreparedSplits:
    """Assign the splits, comparing the examples' contents.

    Carved splits keep each cluster of duplicates whole. Where a cluster spans splits that the source or the
    config defines, the test split keeps its examples, and then the validation split.

    Args:
        sources: a reader's result.
        settings: with `drop_copies=False`, contents are recorded and not compared.
        prior: no example or group that it has inherited becomes test data. Its fingerprints are reused.
        cache: receives the images that are decoded.
    """
    prior = prior or Manifest()
    known = prior.all_fingerprints
    given = splits.select_given_splits(sources, settings)
    rows = np.concatenate([split.rows for split in given.by_role.values()])
    fingerprints = Fingerprints.concatenate(
        [compute_fingerprints(split, known, cache) for split in given.by_role.values()]
    )
    source_size = sum(map(len, sources.values()))
    positions = np.zeros(source_size, int)  # from a row of the source to its row in `fingerprints`
    positions[rows] = np.arange(len(rows))

    exclusions: list[dict[str, str]] = []
    duplicate_count = 0
    if settings.drop_copies:
        duplicates, matches = match_fingerprints(fingerprints, prior.inherited)
        row_duplicates = duplicates[positions]
        seen_rows = {role: rows[is_match] for role, is_match in matches.items()}
        if seen_rows:
            seen_rows["train"] = np.union1d(
                seen_rows["train"], _find_inherited_group_rows(given, prior, seen_rows)
            )
        given, exclusions = _exclude_leaked_examples(given, row_duplicates, seen_rows)
        train = given.by_role["train"]
        train.clusters = deduplication.merge_with_groups(row_duplicates[train.rows], train.groups)
        if len(given.by_role) < len(splits.ROLES):
            duplicate_count = len(train) - len(np.unique(row_duplicates[train.rows]))
        result = splits.carve_missing_splits(given, settings, _find_eligible_rows(given, seen_rows, settings))
        # An image that many groups share still spans the carved splits.
        result, placeholder_exclusions = _exclude_leaked_examples(result, row_duplicates, {})
        exclusions += placeholder_exclusions
    else:
        result = splits.carve_missing_splits(given, settings)

    by_role = {role: fingerprints.take(positions[split.rows]) for role, split in result.by_role.items()}
    for role, split in result.by_role.items():
        if role != "train" and settings.drop_copies:
            assign_clusters(split, by_role[role])
    split_rows = {role: split.rows for role, split in result.by_role.items()}
    fitted_splits = [split for role, split in result.by_role.items() if role in FITTED_ROLES]
    groups = merge_group_records(map(create_group_records, fitted_splits))
    manifest = dataclasses.replace(
        prior, splits=by_role, rows=split_rows, source_size=source_size, groups=groups
    )
    return PreparedSplits(result, manifest, exclusions, duplicate_count)


def match_fingerprints(
    fingerprints: Fingerprints, references: Mapping[str, Fingerprints]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each example's cluster of duplicates, and by reference set a mask of the examples in it."""
    parts = [fingerprints, *references.values()]
    duplicates = deduplication.find_duplicates(Fingerprints.concatenate(parts))
    own, *others = np.split(duplicates, np.cumsum([len(part.checksums) for part in parts[:-1]], dtype=int))
    return own, {name: np.isin(own, clusters) for name, clusters in zip(references, others, strict=True)}


def extend_to_groups(is_selected: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the mask `is_selected` with all the examples of its groups."""
    return is_selected if groups is None else np.isin(groups, groups[is_selected])


def assign_clusters(split: Selection, fingerprints: Fingerprints) -> None:
    """Make the duplicates within `split` one sampling unit of its confidence intervals."""
    split.clusters = deduplication.merge_with_groups(
        deduplication.find_duplicates(fingerprints), split.groups
    )


def log_exclusions(exclusions: list[dict[str, str]]) -> None:
    duplicates = [exclusion for exclusion in exclusions if exclusion["in"] != TRANSFER_SOURCE]
    if duplicates:
        counts = collections.Counter(exclusion["of"] for exclusion in duplicates)
        summary = " and ".join(f"{count:,} of {role}" for role, count in counts.items())
        pairs = (f"{exclusion['left_out']} = {exclusion['same_as']}" for exclusion in duplicates)
        log_info(f"Left out {summary}, as identical or close to one in a later split: {listing(pairs, 3)}")
    seen_names = [exclusion["left_out"] for exclusion in exclusions if exclusion["in"] == TRANSFER_SOURCE]
    if seen_names:
        log_info(
            f"Left out {len(seen_names):,} of test, as seen by transfer.source: {listing(seen_names, 3)}"
        )


def _find_inherited_group_rows(
    given: Splits, prior: Manifest, seen_rows: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Return the rows of the new images of the groups that a transfer source was fitted on."""
    all_seen_rows = np.concatenate(list(seen_rows.values()))
    rows = []
    for split in given.by_role.values():
        is_seen = np.isin(split.rows, all_seen_rows)
        rows.append(split.rows[find_recorded_groups(split, prior.inherited_groups, is_seen) & ~is_seen])
    return np.concatenate(rows)


def _exclude_leaked_examples(
    given: Splits, row_duplicates: np.ndarray, seen_rows: Mapping[str, np.ndarray]
) -> tuple[Splits, list[dict[str, str]]]:
    """`row_duplicates` holds the cluster of each row of the source."""
    by_role = dict(given.by_role)
    exclusions = []
    if "test" in by_role and seen_rows:
        test = by_role["test"]
        is_seen = extend_to_groups(np.isin(test.rows, np.concatenate(list(seen_rows.values()))), test.groups)
        if is_seen.all():
            raise _create_no_unseen_examples_error()
        exclusions += [
            {
                "left_out": test.name(index),
                "of": "test",
                "same_as": "a training example or group",
                "in": TRANSFER_SOURCE,
            }
            for index in np.flatnonzero(is_seen).tolist()
        ]
        by_role["test"] = test.subset(~is_seen)

    owners: dict[int, tuple[str, int]] = {}  # by cluster, the role and index of its example in a later split
    kept_by_role = {}
    for role, split in reversed(by_role.items()):
        clusters = row_duplicates[split.rows]
        is_leaked = np.isin(clusters, list(owners))
        for index in np.flatnonzero(is_leaked).tolist():
            owner_role, owner_index = owners[clusters[index]]
            owner_name = by_role[owner_role].name(owner_index)
            exclusions.append(
                {"left_out": split.name(index), "of": role, "same_as": owner_name, "in": owner_role}
            )
        if role == "train":
            _check_classes_remain(split, ~is_leaked)
        else:
            owners = {cluster: (role, index) for index, cluster in enumerate(clusters.tolist())} | owners
        if not is_leaked.all():
            kept_by_role[role] = split.subset(~is_leaked)
    return dataclasses.replace(given, by_role=dict(reversed(kept_by_role.items()))), exclusions


def _find_eligible_rows(
    given: Splits, seen_rows: Mapping[str, np.ndarray], settings: DataSettings
) -> dict[str, np.ndarray]:
    """Return by role the rows that may be carved, where a transfer source has seen some."""
    if not seen_rows:
        return {}
    train = given.by_role["train"]
    is_seen = np.isin(train.rows, np.concatenate(list(seen_rows.values())))
    eligible_rows = {"test": train.rows[~is_seen]}
    untrained_count = float(np.count_nonzero(~np.isin(train.rows, seen_rows["train"])))
    if "test" not in given.by_role:
        if extend_to_groups(is_seen, train.sampling_units).all():
            raise _create_no_unseen_examples_error()
        untrained_count -= min(settings.test_fraction * len(train), len(eligible_rows["test"]))
    if untrained_count >= MIN_UNSEEN_VALIDATION_FRACTION * settings.validation_fraction * len(train):
        eligible_rows["validation"] = np.setdiff1d(train.rows, seen_rows["train"])
    return eligible_rows


def _check_classes_remain(train: Selection, is_kept: np.ndarray) -> None:
    lost_classes = []
    if is_kept.any() and train.task == "classification":
        lost_classes = [train.classes[i] for i in np.setdiff1d(train.targets, train.targets[is_kept])]
    if lost_classes or not is_kept.any():
        scope = f" of {listing(lost_classes)}" if lost_classes else ""
        raise UserError(
            f"Every training image{scope} is identical to a test or validation image, so nothing could be "
            "measured. Add other images, or set data.drop_copies=False."
        )


def _create_no_unseen_examples_error() -> UserError:
    return UserError(
        "Data leakage: transfer.source was trained or validated on every example or group that could be test "
        "data. Add other examples, or set data.drop_copies=False to test on these regardless."
    )
