"""Named arrays of inputs, with their labels or masks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnn_jax.console import log_info
from cnn_jax.data import labels, masks
from cnn_jax.data.readers import array_names, array_splits, group_ids, multilabel
from cnn_jax.data.readers.array_axes import arrange_inputs, channels_last
from cnn_jax.data.readers.array_names import parse_key as parse
from cnn_jax.data.source import Examples, Source
from cnn_jax.errors import UserError, listing
from cnn_jax.settings import DataSettings
from cnn_jax.specs import format_shape

__all__ = ["channels_last", "from_named", "narrow_dtypes", "parse"]


class _Split(NamedTuple):
    name: str  # unique, and used in messages
    input_key: str
    inputs: np.ndarray
    targets: np.ndarray
    groups: np.ndarray | None

    def select_examples(self, is_selected: np.ndarray) -> "_Split":
        groups = None if self.groups is None else self.groups[is_selected]
        return self._replace(
            inputs=self.inputs[is_selected], targets=self.targets[is_selected], groups=groups
        )


def from_named(
    named: Mapping[str, Any], what: str, settings: DataSettings, skipped_keys: Sequence[str] = ()
) -> dict[str, Source]:
    """Pair inputs with labels by their names. `what` names the data in messages.

    `skipped_keys` are arrays of the source that were not loaded. They are reported as unused.
    """
    splits = _load_splits(named, what, settings)
    split_keys = _select_split_keys(named, splits, settings.split_column)
    if split_keys:
        split_arrays = {key: np.asarray(named[key]) for key in split_keys}
        split_names = array_splits.parse_split_arrays(split_arrays, what, bool(settings.split_column))
        whole = splits["train"]
        splits = {
            name: whole.select_examples(split_names == name)._replace(name=f"{whole.name}, {name} split")
            for name in dict.fromkeys(split_names.tolist())
        }
    _report_unused_keys([key for key in (*named, *skipped_keys) if key not in split_keys], settings)
    splits = _drop_unlabelled_examples(splits)
    if not splits:
        raise UserError(f"{what} holds no examples.")
    task = _resolve_task([split.targets for split in splits.values()], settings.task, what)
    class_names = next(
        (
            np.asarray(named[key]).astype(str).ravel().tolist()
            for key in named
            if key in array_names.CLASS_NAME_KEYS
        ),
        None,
    )

    parsed = {}
    batches = {}
    for split_name, split in splits.items():
        targets = split.targets
        if task == "segmentation" and targets.ndim > 2:
            batches[split.name], targets = _align_masks(split.inputs, targets, split.name)
            split_labels = masks.survey(targets.__getitem__, len(targets), "example {}".format, settings)
        else:
            batches[split.name] = arrange_inputs(
                split.inputs, split.input_key, settings.array_axes, split.name
            )
            split_labels = labels.interpret(targets, task, split.name, class_names)
        parsed[split_name] = split_labels, targets
    batches = narrow_dtypes(batches)
    sources: dict[str, Source] = {
        split_name: Examples(batches[split.name], *parsed[split_name], split.groups, split_name)
        for split_name, split in splits.items()
    }
    group_ids.merge_source_groups(sources.values())
    return sources


def narrow_dtypes(batches: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Convert the splits of a data set to uint8 if all hold 8-bit pixels in a wider type, else to float32.

    Unsigned 8-bit and 16-bit splits stay as they are. The keys name the splits in errors.
    """
    wide = {name: batch for name, batch in batches.items() if batch.dtype not in (np.uint8, np.uint16)}
    ranges = np.array([_compute_range(batch, name) for name, batch in wide.items()])
    if wide and ranges.min() >= 0 and 1 < ranges.max() <= 255:
        narrow = {name: batch.astype(np.uint8) for name, batch in wide.items()}
        if all((narrow[name] == batch).all() for name, batch in wide.items()):
            return {**batches, **narrow}
    return {**batches, **{name: batch.astype(np.float32, copy=False) for name, batch in wide.items()}}


def _compute_range(batch: np.ndarray, name: str) -> tuple[float, float]:
    value_range = float(batch.min()), float(batch.max())
    if not np.isfinite(value_range).all():
        index = int(np.argmin(np.isfinite(batch).reshape(len(batch), -1).all(1)))
        raise UserError(
            f"{name} holds NaN or infinite values, first in example {index}. Replace or drop them."
        )
    return value_range


def _load_splits(named: Mapping[str, Any], source_name: str, settings: DataSettings) -> dict[str, _Split]:
    splits = {}
    for split_name, keys in array_names.assign_keys(named, source_name, settings).items():
        name = f"{source_name} ({keys['inputs']})"
        inputs = np.asarray(named[keys["inputs"]])
        targets = np.atleast_1d(named[keys["labels"]] if "labels" in keys else [])
        if not targets.size:
            if inputs.size:
                log_info(f"Set aside as unlabelled: {name}")
            continue
        groups = _parse_groups(np.asarray(named[keys["groups"]])) if "groups" in keys else None
        for role, array in (("labels", targets), ("groups", groups)):
            if array is not None and inputs.shape[:1] != array.shape[:1]:
                raise UserError(
                    f"{name} has inputs of {format_shape(inputs.shape)} but {role} of "
                    f"{format_shape(array.shape)} in {keys[role]}. The first axis of both must be the "
                    "examples" + (", or set data.group_column=none." if role == "groups" else ".")
                )
        splits[split_name] = _Split(name, keys["inputs"], inputs, targets, groups)
    return splits


def _select_split_keys(named: Mapping[str, Any], splits: dict[str, _Split], split_column: str) -> list[str]:
    """Return the keys of the arrays that have a split for each example, if the array names give no splits."""
    if list(splits) != ["train"]:
        return []
    example_count = len(splits["train"].inputs)
    keys = array_splits.find_split_keys(named, split_column)
    return [key for key in keys if np.shape(named[key]) in ((example_count,), (example_count, 1))]


def _report_unused_keys(keys: list[str], settings: DataSettings) -> None:
    unused_keys = [key for key in keys if not array_names.is_used_key(key, settings.group_column)]
    if unused_keys and not settings.group_column:
        log_info(
            f"Unused arrays: {listing(dict.fromkeys(unused_keys))}. If one identifies examples that belong "
            "together, such as those of a patient, set data.group_column."
        )


def _parse_groups(values: np.ndarray) -> np.ndarray:
    """Return group names in which 7.0 equals 7, since splits may store them in different types."""
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values == values.round()).all():
        values = values.astype(np.int64)
    return values.astype(str).ravel()


def _drop_unlabelled_examples(splits: dict[str, _Split]) -> dict[str, _Split]:
    """Drop held-out examples whose label, such as -1 or NaN, is a placeholder that training does not use."""
    if "train" not in splits:
        return splits
    labelled = {}
    for split_name, split in splits.items():
        keep = ~labels.find_placeholders(split.targets, splits["train"].targets) | (split_name == "train")
        if keep.all():
            labelled[split_name] = split
            continue
        log_info(f"Set aside as unlabelled: {np.sum(~keep):,} of the {len(keep):,} examples of {split.name}")
        if keep.any():
            labelled[split_name] = split.select_examples(keep)
    return labelled


def _resolve_task(split_targets: list[np.ndarray], task: str, source_name: str) -> str:
    if task != "auto":
        return task
    if any(targets.ndim > 2 for targets in split_targets):
        return "segmentation"
    shape = split_targets[0].shape[1:]
    values = np.concatenate([targets for targets in split_targets if targets.shape[1:] == shape])
    if labels.is_indicator_matrix(values) and not labels.is_one_hot(values):
        index = int(np.argmax(values.sum(1) != 1))
        raise multilabel.create_multilabel_error(
            f"{source_name} has 0/1 labels with {int(values[index].sum())} ones in example {index}",
            "Give each example one class, or set data.task=regression to predict each column as a number",
        )
    tag_list = (
        multilabel.find_tag_list(np.unique(values.astype(str)).tolist())
        if values.dtype.kind in "UO"
        else None
    )
    if tag_list:
        raise multilabel.create_multilabel_error(
            f"{source_name} has lists of tags, such as {tag_list!r}",
            "To make each distinct list a class, set data.task=classification",
        )
    return labels.guess_task(values)


def _align_masks(inputs: np.ndarray, values: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return images as (n, height, width, channels), and their masks as (n, height, width)."""
    if values.ndim == 4:
        values = _merge_mask_channels(channels_last(values, name), name)
    if inputs.ndim == 3:
        inputs = inputs[..., None]
    elif inputs.ndim == 4 and inputs.shape[1:3] != values.shape[1:]:
        inputs = np.moveaxis(inputs, 1, -1)
    if inputs.shape[:-1] != values.shape:
        shapes = f"images of {format_shape(inputs.shape[1:-1])} but masks of {format_shape(values.shape[1:])}"
        raise UserError(f"{name} has {shapes}. They must be of one size.")
    return inputs, values


def _merge_mask_channels(values: np.ndarray, name: str) -> np.ndarray:
    """Convert one-hot masks to class indices. A pixel that is in no channel is the background, class 0."""
    if values.shape[-1] == 1:
        return values[..., 0]
    if not (values.sum(-1) == values.max(-1)).all():
        raise UserError(f"{name} has masks whose channels overlap. Give each pixel one class.")
    is_foreground = values.any(-1)
    return values.argmax(-1) + (0 if is_foreground.all() else is_foreground)
