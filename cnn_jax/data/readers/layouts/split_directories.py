"""Recognizes the subdirectories that are splits, such as train/, Val/, test1/ or seg_test/."""

import collections

from cnn_jax.data.readers.layouts import names
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.source import split_role
from cnn_jax.errors import UserError


def find_split_directories(root: Directory, accept_holdout: bool = False) -> dict[str, Directory]:
    """Return the directory of each split, in name order. The result is empty if `root` is not split."""
    splits = match_split_names(root, accept_holdout)
    others = [
        child
        for child in root.image_subdirectories
        if child not in splits.values() and not names.is_unlabelled_name(child.name)
    ]
    if others and not _has_training_split(splits, others):
        return _find_splits_beside_classes(root, splits, others)
    splits = {split_name: unwrap_split(directory) for split_name, directory in splits.items()}
    inner_splits = match_split_names(splits["train"], accept_holdout) if "train" in splits else {}
    if "train" in inner_splits and 1 < len(inner_splits) == len(splits["train"].image_subdirectories):
        return splits | find_split_directories(splits["train"], accept_holdout)  # as in train_data/train/
    return splits


def match_split_names(root: Directory, accept_holdout: bool = False) -> dict[str, Directory]:
    """Return the subdirectories with images that are named as splits.

    With `accept_holdout`, a directory such as holdout/ beside train/ is the test split if there is no other.
    """
    children = root.image_subdirectories
    split_names = {child: split_role(child.name) for child in children}
    candidates = collections.defaultdict(list)
    for child in children:
        candidates[names.find_split_name(child.name)].append(child)
    holdouts = [child for child in children if accept_holdout and names.is_holdout_name(child.name)]
    if len(holdouts) == 1 and candidates["train"] and not candidates["test"]:
        split_names[holdouts[0]] = "test"

    training = [child for child in children if split_names[child] == "train"] or candidates["train"]
    for split_name in ("validation", "test"):
        if training and split_name not in split_names.values():
            matches = [child for child in candidates[split_name] if _are_counterparts(training[0], child)]
            if len(matches) == 1:
                split_names[matches[0]] = split_name
        if split_name in split_names.values():
            split_names |= dict.fromkeys(training, "train")

    splits: dict[str, Directory] = {}
    for child, name in split_names.items():
        if name and splits.setdefault(name, child) is not child:
            raise UserError(
                f"Both {splits[name].path} and {child.path} look like the {name} split. If they are classes, "
                f"move each to {root.path / name / 'CLASS'}, and likewise for the other splits. Otherwise "
                "merge them, or give one as --data."
            )
    return splits


def unwrap_split(directory: Directory) -> Directory:
    """Skip levels that are not classes, as in train/train/cat and Final_Training/Images/00000."""
    while len(directory.image_subdirectories) == 1:
        (child,) = directory.image_subdirectories
        is_wrapper = (
            child.name == directory.name or names.is_images_name(child.name) or split_role(child.name)
        )
        if not is_wrapper or len(directory.images) > child.image_count:
            break
        if split_role(child.name) == "train" != names.find_split_name(directory.name):
            break  # test/train/ is a class
        directory = child
    return directory


def get_subdirectory_names(directory: Directory) -> set[str]:
    return {child.name.casefold() for child in directory.image_subdirectories}


def _are_counterparts(training: Directory, other: Directory) -> bool:
    """Match stage1_train with stage1_test, but not steam_train with test_tube."""
    if get_subdirectory_names(unwrap_split(training)) & get_subdirectory_names(unwrap_split(other)):
        return True
    training_words, other_words = (
        [word for word in names.split_words(directory.name) if not split_role(word)]
        for directory in (training, other)
    )
    return training_words == other_words


def _has_training_split(splits: dict[str, Directory], others: list[Directory]) -> bool:
    """Distinguish the split train/ from the class train/ beside bus/ and car/."""
    if "train" not in splits:
        return False
    if len(splits) > 1:
        return True
    training = unwrap_split(splits["train"])
    class_names = get_subdirectory_names(training)
    if 2 * len(training.images) > training.image_count:
        return all(names.find_split_name(other.name) for other in others)
    has_subjects = all(map(names.is_subject_name, class_names)) or all(map(names.is_images_name, class_names))
    return not (has_subjects and all(other.image_subdirectories for other in others))


def _find_splits_beside_classes(
    root: Directory, splits: dict[str, Directory], class_directories: list[Directory]
) -> dict[str, Directory]:
    """Match cat/ and dog/ beside test/cat/ and test/dog/."""
    class_names = {directory.name.casefold() for directory in class_directories}
    held_out = {
        split_name: unwrap_split(directory)
        for split_name, directory in splits.items()
        if split_name != "train" and class_names & get_subdirectory_names(unwrap_split(directory))
    }
    if not held_out:
        return {}
    excluded = [splits[split_name] for split_name in held_out]
    return {
        "train": root.select_children(child for child in root.subdirectories if child not in excluded),
        **held_out,
    }
