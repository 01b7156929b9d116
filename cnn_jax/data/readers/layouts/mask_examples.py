"""Turns matches of images and masks into examples, with splits and subjects from their directories."""

import math
import os
from collections.abc import Set

import numpy as np

from cnn_jax.console import log_info
from cnn_jax.data.readers.layouts import names, unsupported
from cnn_jax.data.readers.layouts.examples import Example
from cnn_jax.data.readers.layouts.mask_search import MaskMatch
from cnn_jax.data.readers.layouts.mask_selection import select_mask_files
from cnn_jax.data.readers.layouts.split_directories import find_split_directories, get_subdirectory_names
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.source import Source, split_role
from cnn_jax.errors import UserError, raise_for_unreadable_files

_MIN_CLASS_SIZE_RATIO = 0.1  # of a directory without masks to one with masks. A smaller one is no class


def list_mask_examples(
    root: Directory, matches: list[MaskMatch], accept_holdout: bool
) -> tuple[list[Example], dict[str, str]]:
    """Return the examples, and the reason for each mask that cannot be used."""
    masks_by_image, failures = select_mask_files(matches)
    parent_names = {path: tuple(root.get_parent_names(path)) for path in masks_by_image}
    locations = _locate_splits(set(parent_names.values()), accept_holdout)
    examples = []
    for path, mask_paths in masks_by_image.items():
        split_name, subdirectory_names = locations[parent_names[path]]
        if split_name:
            examples.append(
                Example(path, split_name, root.get_relative_path(path), "", mask_paths, subdirectory_names)
            )
    return examples, failures


def check_unpaired_files(
    matches: list[MaskMatch], failures: dict[str, str], required_images: Set[str]
) -> None:
    """Raise for files without a counterpart.

    An image needs no mask if its directory has no masks at all, or if it is absent from `required_images`.
    """
    reasons = dict(failures)
    for match in matches:
        labelled_parents = set(map(os.path.dirname, match.pairing.masks_by_image))
        for path in match.pairing.unpaired_images:
            is_in_labelled_parent = not labelled_parents or path.rpartition(os.sep)[0] in labelled_parents
            if is_in_labelled_parent and path in required_images:
                reasons[path] = f"it has no mask in {match.mask_directory.path}"
    try:
        raise_for_unreadable_files(reasons)
    except UserError as error:
        if failures:
            raise
        raise UserError(f"{error} To skip images that have no mask, set data.layout=masks.") from None


def lie_in_class_directories(root: Directory, matches: list[MaskMatch]) -> bool:
    """Distinguish benign/x_mask.png and COVID/masks/ from patient01/x_mask.png and train/masks/."""
    splits = find_split_directories(root) or {"train": root}
    parent = splits.get("train") or next(iter(splits.values()))
    directories = [child for child in parent.image_subdirectories if _may_be_class(child.name)]
    image_paths = {match.image_directory.path for match in matches}
    if any(parent.path.is_relative_to(match.parent.path) for match in matches):  # beside, not inside
        directories = [child for child in directories if child.path in image_paths]
    else:
        ancestors = image_paths.union(*(path.parents for path in image_paths))
        sizes = [child.image_count for child in directories if child.path in ancestors]
        min_size = _MIN_CLASS_SIZE_RATIO * min(sizes, default=math.inf)
        directories = [child for child in directories if child.image_count >= min_size]
    if len(directories) < 2 or names.are_identifiers([directory.name for directory in directories]):
        return False
    return not any(any(map(split_role, get_subdirectory_names(directory))) for directory in directories)


def check_anomaly_detection(root: Directory) -> None:
    """Raise for MVTec's layout: one normal class for training, and masks of the defects in the test split."""
    for directory in (root, *root.image_subdirectories):
        children = {child.name.casefold(): child for child in directory.image_subdirectories}
        if not {"train", "test"} <= children.keys():
            continue
        training_classes = get_subdirectory_names(children["train"])
        defect_classes = get_subdirectory_names(children["test"]) - training_classes
        masked_classes = [
            get_subdirectory_names(children[name]) for name in filter(names.is_masks_name, children)
        ]
        if len(training_classes) == 1 and any(map(defect_classes.intersection, masked_classes)):
            task_name = "Anomaly detection (training on one normal class)"
            raise unsupported.create_task_error(task_name, children["train"].path)


def has_placeholder_test_masks(sources: dict[str, Source]) -> bool:
    """Detect, and report, test masks whose labels are withheld, as those of Cityscapes are."""
    if not {"train", "validation", "test"} <= sources.keys():
        return False
    counts = {name: np.count_nonzero(source.class_sizes) for name, source in sources.items()}
    labelled_count = min(counts["train"], counts["validation"])
    is_placeholder = 4 * counts["test"] <= labelled_count or counts["test"] <= 1 < labelled_count
    if is_placeholder:
        log_info(
            f"The test masks have only {counts['test']} of the {counts['train']} training values, so they "
            "count as placeholders. To keep them, set data.test_split=test."
        )
    return bool(is_placeholder)


def _may_be_class(name: str) -> bool:
    is_generic = all(map(names.has_input_word, names.split_words(name) or [name]))
    return not (is_generic or names.is_unlabelled_name(name) or split_role(name) == "test")


def _locate_splits(
    parents: set[tuple[str, ...]], accept_holdout: bool
) -> dict[tuple[str, ...], tuple[str | None, tuple[str, ...]]]:
    """Map each sequence of directory names to its split, and to the names that can be subjects.

    Longer names such as stage1_test count beside train/, or if every directory has such a name.
    Beside a training split, a directory that is in no split has the split None.
    """
    hinted = [set(map(names.find_split_name, parent)) - {None} for parent in parents]
    has_plain_training = any(split_role(name) == "train" for parent in parents for name in parent)
    has_training = has_plain_training or (
        all(hinted) and any("train" in split_names for split_names in hinted)
    )
    wrapper_names = set.intersection(*map(set, parents)) if parents else set()
    accept_holdout = accept_holdout and not any("test" in split_names for split_names in hinted)
    locations = {}
    for parent in parents:
        split_names = [split_role(name) for name in parent]
        if has_training and not any(split_names):
            split_names = [names.find_split_name(name) for name in parent]
        if has_training and accept_holdout and not any(split_names):
            split_names = ["test" if names.is_holdout_name(name) else None for name in parent]
        other_names = tuple(
            name
            for name, split_name in zip(parent, split_names, strict=True)
            if not split_name and not names.is_images_name(name) and name not in wrapper_names
        )
        default_split = None if has_training else "train"
        locations[parent] = next(filter(None, reversed(split_names)), default_split), other_names
    return locations
