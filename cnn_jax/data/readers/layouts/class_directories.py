"""One directory for each class, with optional split directories above or below them."""

import unicodedata

from cnn_jax.console import log_info
from cnn_jax.data.readers.layouts import names, subjects
from cnn_jax.data.readers.layouts.examples import Example
from cnn_jax.data.readers.layouts.split_directories import get_subdirectory_names, unwrap_split
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.source import natural_order, split_role
from cnn_jax.errors import UserError, listing
from cnn_jax.settings import DataSettings

_PLACEHOLDER_CLASSES = {"unknown", "all", "none", "test"}  # which make test images loadable by ImageFolder


def select_class_directories(splits: dict[str, Directory], is_explicit: bool) -> dict[str, list[Directory]]:
    """Return each split's class directories. `is_explicit` accepts names such as unlabeled/ as classes."""
    selected = {
        name: _list_classes(directory, is_explicit, len(splits) > 1) for name, directory in splits.items()
    }
    training_classes = {child.name.casefold() for child in selected.get("train", ())}
    for split_name, children in selected.items():
        class_names = {child.name.casefold() for child in children}
        if split_name == "train" or not training_classes or class_names & training_classes:
            continue
        if class_names <= _PLACEHOLDER_CLASSES or (
            len(class_names) > 1 and names.are_identifiers(class_names)
        ):
            selected[split_name] = []
    return selected


def list_class_examples(
    splits: dict[str, Directory], class_directories: dict[str, list[Directory]]
) -> list[Example]:
    examples = []
    for split_name, parent in splits.items():
        by_name = {child.name: child for child in class_directories[split_name]}
        for name in natural_order(by_name):
            # macOS and Linux encode an accented name with different code points.
            class_name = unicodedata.normalize("NFC", name)
            for directory in by_name[name].walk():
                subdirectory_names = directory.path.parts[len(by_name[name].path.parts) :]
                examples += [
                    Example(
                        path, split_name, parent.get_relative_path(path), class_name, (), subdirectory_names
                    )
                    for path in directory.images
                ]
    return examples


def has_classes(directory: Directory) -> bool:
    return bool(_list_classes(unwrap_split(directory), is_explicit=False, is_split=True))


def apply_inner_splits(examples: list[Example], root: Directory) -> None:
    """Take the splits of a layout such as cat/train/ and cat/test/."""
    split_names = [
        split_role(example.subdirectory_names[0]) if example.subdirectory_names else None
        for example in examples
    ]
    if "train" not in split_names or not {"validation", "test"} & set(split_names):
        return
    for child in root.image_subdirectories:
        inner_names = [get_subdirectory_names(split) for split in child.image_subdirectories]
        shared_names = set.intersection(*inner_names) if len(inner_names) > 1 else set()
        if not all(names.is_images_name(name) or names.is_subject_name(name) for name in shared_names):
            raise UserError(
                f"{root.path} contains several data sets, each with its own splits. Give one, such as "
                f"{child.path}, as --data. If they are classes, set data.layout=class_directories."
            )
    for example, split_name in zip(examples, split_names, strict=True):
        if split_name:
            example.split_name = split_name
            example.subdirectory_names = example.subdirectory_names[1:]
    log_info("The splits are the subdirectories of each class. To ignore them, set data.split_column=none.")


def has_classes_below_subjects(directories: list[Directory], settings: DataSettings) -> bool:
    """Distinguish patient01/benign/ from benign/patient01/."""
    if settings.layout != "auto":
        return settings.layout == "subject_directories"
    outer_names = [directory.name for directory in directories]
    inner_names = [get_subdirectory_names(directory) for directory in directories]
    distinct_names = set().union(*inner_names)
    if len(directories) < 2 or len(distinct_names) < 2 or not all(inner_names):
        return False
    are_repeated = sum(map(len, inner_names)) >= 1.5 * len(distinct_names) or len(distinct_names) == 2
    if not are_repeated or any(map(split_role, distinct_names)) or names.are_identifiers(distinct_names):
        return False
    if all(names.is_subject_name(name) or names.is_partition_name(name) for name in outer_names):
        return True
    are_numbered = len(outer_names) > len(distinct_names) and names.are_identifiers(outer_names)
    # Berlin/benign/ and benign/Berlin/ have the same structure.
    has_same_children = inner_names.count(distinct_names) > len(directories) / 2
    are_inner_groups = settings.group_column == subjects.FORCED or all(
        map(names.is_site_name, distinct_names)
    )
    if are_numbered or (has_same_children and not are_inner_groups):
        raise UserError(
            f"The classes are either {listing(outer_names, 3)} or their subdirectories "
            f"{listing(sorted(distinct_names), 3)}. Set data.layout=class_directories for the former, or "
            "data.layout=subject_directories for the latter."
        )
    return False


def check_subject_classes(directories: list[Directory]) -> None:
    """Raise if all class directories are named as subjects, as in patient01/benign_3.png."""
    directory_names = [directory.name for directory in directories]
    if len(directory_names) > 1 and all(map(names.is_subject_name, directory_names)):
        raise UserError(
            f"The directories {listing(directory_names, 3)} are named as subjects, not as classes. Set "
            "data.layout=file_names if the file names contain the classes, or data.layout=class_directories "
            "to predict the subject. Otherwise add a table of labels."
        )


def swap_classes_and_subjects(examples: list[Example]) -> list[Example]:
    """Take each class from the second directory level. An image that has none is dropped."""
    examples = [example for example in examples if example.subdirectory_names]
    for example in examples:
        class_name, *deeper_names = example.subdirectory_names
        example.subdirectory_names = (example.class_name, *deeper_names)
        example.class_name = unicodedata.normalize("NFC", class_name)
    return examples


def _repeats_siblings(directory: Directory, sibling_names: set[str]) -> bool:
    """Match resized/cat/ and resized/dog/ beside cat/ and dog/. Numbers, as in 1/2/, recur by chance."""
    inner_names = get_subdirectory_names(directory)
    if directory.images or len(inner_names) < 2 or not inner_names <= sibling_names:
        return False
    return not directory.name.isdecimal() or not all(map(str.isdecimal, inner_names))


def _list_classes(parent: Directory, is_explicit: bool, is_split: bool) -> list[Directory]:
    children = parent.image_subdirectories
    if is_explicit:
        return children
    sibling_names = get_subdirectory_names(parent)
    children = [child for child in children if not names.is_unlabelled_name(child.name)]
    children = [child for child in children if not _repeats_siblings(child, sibling_names)]
    if len(children) > 2 and not is_split:  # control/ beside test/ is two classes
        children = [child for child in children if split_role(child.name) != "test"]
    if len(children) == 1 and (
        names.is_images_name(children[0].name) or names.find_split_name(children[0].name) == "test"
    ):
        return []
    return children
