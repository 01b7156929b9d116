"""Which examples train, which choose the checkpoint, and which are kept for the test."""

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from cnn_jax.data import masks, stratified_split
from cnn_jax.data.source import Labels, Selection, Source, split_role
from cnn_jax.errors import UserError, listing, nearest, unknown
from cnn_jax.settings import DataSettings

ROLES = ("train", "validation", "test")


@dataclass(frozen=True)
class Splits:
    """Disjoint splits by role. `validation` is absent when there is none."""

    sources: Mapping[str, Source]  # as the reader returned them
    by_role: dict[str, Selection]
    origins: dict[str, str]  # where a split came from, if not from one of its own name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.by_role["train"].classes

    @property
    def task(self) -> str:
        return self.by_role["train"].task

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the rows and the labels of each split."""
        return _fingerprint(self.sources, self.by_role)


def assign(sources: Mapping[str, Source], settings: DataSettings) -> Splits:
    """Assign the splits from labels and groups alone. `leakage.create_splits` also compares contents."""
    return carve_missing_splits(select_given_splits(sources, settings), settings)


def select_given_splits(sources: Mapping[str, Source], settings: DataSettings) -> Splits:
    """Return the splits that the config's split expressions or the source's own split names define."""
    expressions = {role: getattr(settings, f"{role}_split") for role in ROLES}
    rows = {
        role: find_rows(sources, text, settings.shuffle_slices) for role, text in expressions.items() if text
    }
    origins = {role: expressions[role] for role in rows if expressions[role] != role}
    for first, second in itertools.combinations(rows, 2):
        if overlap_count := len(np.intersect1d(rows[first], rows[second])):
            raise UserError(
                f"data.{first}_split and data.{second}_split share {overlap_count} examples. Make them "
                "disjoint, as in train[:90%] and train[90%:]."
            )

    source_names = {split_role(name): name for name in sources}
    if len(sources) == 1:
        source_names["train"] = next(iter(sources))
    # A set with no test split, such as ImageNet, reports its validation split, which then chooses nothing.
    for role, source_role in (
        ("train", "train"),
        ("test", "test"),
        ("test", "validation"),
        ("validation", "validation"),
    ):
        if role not in rows and source_role in source_names:
            name = source_names[source_role]
            unassigned_rows = np.setdiff1d(find_rows(sources, name), np.concatenate([[], *rows.values()]))
            if len(unassigned_rows):
                rows[role] = unassigned_rows
                origins |= {} if source_role == role else {role: f"the {name} split"}
    if "train" not in rows:
        raise UserError(f"No examples are left to train on in {listing(sources)}. Set data.train_split.")

    train_parts = _parts(sources, rows["train"])
    classes = tuple(dict.fromkeys(name for part, _ in train_parts for name in part.classes))
    train_labels = train_parts[0][0].labels
    colors = train_labels.colors if train_labels.classes == classes else ()
    by_role = {role: select_rows(sources, rows[role], classes, f"The {role} split", colors) for role in rows}
    task = by_role["train"].task
    if task != "regression" and len(classes) < 2:
        contents = f"only one class, {classes[0]!r}" if classes else "no labelled pixel"
        raise UserError(f"The training data has {contents}. For {task} it needs at least two classes.")
    _check_groups_are_disjoint(by_role)
    return Splits(sources, {role: by_role[role] for role in ROLES if role in by_role}, origins)


def carve_missing_splits(
    given: Splits, settings: DataSettings, eligible_rows: Mapping[str, np.ndarray] | None = None
) -> Splits:
    """Take the test and validation splits that `given` lacks from its train split.

    Args:
        given: the splits so far. Each of the train split's sampling units stays in one split.
        settings: gives the fractions and the seed.
        eligible_rows: by role, the only rows that may be taken. A role that is absent may take any.
    """
    by_role, origins = dict(given.by_role), dict(given.origins)
    # Simulated numbers often come from seed 0 too, and that stream would split them by their values.
    seed = [settings.split_seed, 1] if given.task == "regression" else settings.split_seed
    rng = np.random.default_rng(seed)
    example_count = len(by_role["train"])
    for role, fraction in (("test", settings.test_fraction), ("validation", settings.validation_fraction)):
        if role in by_role or not fraction:
            continue
        train = by_role["train"]
        is_eligible = np.isin(train.rows, (eligible_rows or {}).get(role, train.rows))
        is_held_out = stratified_split.select_held_out(train, fraction * example_count, is_eligible, rng)
        if is_held_out.any():
            by_role[role] = train.subset(is_held_out)
            by_role["train"] = train.subset(~is_held_out)
            origins[role] = "carved from train" + (" by group" if train.groups is not None else "")
    if "test" not in by_role:
        raise _create_no_test_split_error(by_role["train"])
    return Splits(given.sources, {role: by_role[role] for role in ROLES if role in by_role}, origins)


def _create_no_test_split_error(train: Selection) -> UserError:
    subject = "Every class has" if train.task == "classification" else "The data has"
    if train.groups is not None:
        return UserError(
            f"{subject} a single group, which leaves none to test on. Add more, or if the groups are not "
            "patients or the like, set data.group_column=none."
        )
    if train.clusters is not None:
        return UserError(
            f"{subject} only duplicates of a single example, which leaves none to test on. Add other "
            "examples, or set data.drop_copies=False."
        )
    return UserError(f"{subject} a single example, which leaves none to test on. Add more examples.")


def _check_groups_are_disjoint(by_role: Mapping[str, Selection]) -> None:
    groups = {role: split.groups for role, split in by_role.items() if split.groups is not None}
    for first, second in itertools.combinations(groups, 2):
        shared_groups = np.intersect1d(groups[first], groups[second])
        if len(shared_groups):
            raise UserError(
                f"Data leakage: the {first} and {second} splits both have examples of the group "
                f"{listing(shared_groups, 5)}. Move each group into one split, set data.split_column=none if "
                "a table gives the splits, or set data.group_column=none if the overlap is intended."
            )


def find_rows(found: Mapping[str, Source], expression: str, shuffle_slices: bool = False) -> np.ndarray:
    """Positions in all of a source's splits laid end to end, for a name or TFDS's split syntax."""
    starts = dict(zip(found, np.cumsum([0, *map(len, found.values())]), strict=False))
    if expression in found:
        return starts[expression] + np.arange(len(found[expression]))
    if expression.isidentifier() and expression != "all":
        raise unknown("split", expression, found)

    import tensorflow_datasets as tfds

    sizes = {
        name: SimpleNamespace(num_examples=len(s), shard_lengths=s.shard_lengths) for name, s in found.items()
    }
    try:
        slices = tfds.core.splits.AbstractSplit.from_spec(expression).to_absolute(sizes)
    except (ValueError, NotImplementedError) as error:
        raise UserError(f"Cannot take the split {expression!r}: {str(error).splitlines()[-1]}") from error

    def take_slice(part: Any) -> np.ndarray:
        source = found[part.splitname]
        start, stop, _ = slice(part.from_, part.to).indices(len(source))
        is_partial = stop - start < len(source)
        positions = np.arange(len(source))
        if shuffle_slices and is_partial:
            positions = stratified_split.compute_slice_positions(source)
        return starts[part.splitname] + np.flatnonzero((start <= positions) & (positions < stop))

    rows = np.concatenate([take_slice(part) for part in slices])
    if not len(rows):
        raise UserError(f"The split {expression!r} is empty.")
    return np.unique(rows)


def _parts(found: Mapping[str, Source], rows: np.ndarray) -> list[tuple[Source, np.ndarray]]:
    """Sorted `rows`, as indices into each source that they touch."""
    starts = np.cumsum([0, *map(len, found.values())])
    pieces = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    return [
        (s, piece - start)
        for s, piece, start in zip(found.values(), pieces, starts, strict=False)
        if len(piece)
    ]


def select_rows(
    sources: Mapping[str, Source],
    rows: np.ndarray,
    classes: tuple[str, ...],
    description: str,
    colors: tuple[str, ...] = (),
) -> Selection:
    """Return the sorted `rows` of all splits laid end to end, with their targets matched to `classes`."""
    parts = _parts(sources, rows)
    targets = [_relabelled(source, indices, classes, colors, description) for source, indices in parts]
    labels = Labels(parts[0][0].task, classes, np.concatenate(targets), colors)
    return Selection(list(sources.values()), rows, labels)


def _relabelled(
    source: Source, indices: np.ndarray, classes: tuple[str, ...], colors: tuple[str, ...], what: str
) -> np.ndarray:
    """Targets matched to `classes` by name, since a split that lacks a class numbers the rest differently."""
    labels = source.labels
    if source.task == "segmentation":
        labels = masks.align_labels(labels, classes, colors)
    exact = {name: i for i, name in enumerate(classes)}
    folded = {name.casefold(): i for i, name in enumerate(classes)}
    if len(folded) < len(classes):  # letter case is what tells these classes apart
        folded = {}
    places = np.array([exact.get(name, folded.get(name.casefold(), -1)) for name in labels.classes], np.int32)
    local = labels.targets[indices]

    if source.task == "regression":
        unnamed = any(re.fullmatch(r"value(_1)?", names[0]) for names in (classes, labels.classes))
        if unnamed and len(places) == len(classes) and (places < 0).all():  # as between a table and arrays
            return local
        if absent := [name for i, name in enumerate(classes) if i not in places]:
            raise UserError(f"{what} lacks {listing(absent)}. It has {listing(labels.classes)}.")
        return local[:, [places.tolist().index(i) for i in range(len(classes))]]

    if local.size and local.min() < 0:
        raise UserError(f"{what} has unlabelled examples, such as {source.name(indices[local.argmin()])}.")
    present = np.unique(local) if local.ndim == 1 else np.flatnonzero(local.any(0))
    if strangers := [labels.classes[i] for i in present if places[i] < 0]:
        guess = not strangers[0].isdecimal() and len(classes) < 100 and nearest(strangers[0], classes)
        raise UserError(
            f"{what} has classes that training lacks: {listing(map(repr, strangers))}. "
            + (f"Did you mean {guess!r}?" if guess else f"The training classes are {listing(classes)}.")
        )
    if local.ndim == 1:
        return places[local]
    pixels = np.zeros((len(local), len(classes)), local.dtype)
    pixels[:, places[present]] = local[:, present]
    return pixels


def _fingerprint(found: Mapping[str, Source], by_role: Mapping[str, Selection]) -> str:
    digest = hashlib.sha256(json.dumps(by_role["train"].classes).encode())
    for role, split in by_role.items():
        digest.update(role.encode())
        for _, indices in _parts(found, split.rows):
            digest.update(indices.astype("<i8").tobytes())
        digest.update(split.targets.astype("<i4" if split.task == "classification" else "<f8").tobytes())
    return digest.hexdigest()[:16]
