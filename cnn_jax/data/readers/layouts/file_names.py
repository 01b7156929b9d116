"""Classes that are part of the file names, as in cat.12.jpg or great_pyrenees_7.jpg."""

import collections
import re
import unicodedata

from cnn_jax.data.readers.layouts import names
from cnn_jax.data.readers.layouts.examples import Example
from cnn_jax.data.readers.layouts.tree import Directory, get_stem
from cnn_jax.settings import DataSettings

_CLASS_AND_NUMBER = re.compile(r"(?!.\d)(\D*[^\W\d_])[ ._-]*\(?\d+\)?")  # A1 is a well, not a class
_ANY_PREFIX_AND_NUMBER = re.compile(r"(.*[^\W_])[ ._-]+\(?\d+\)?")
_CAMERA_PREFIX = re.compile(r"dsc[nf]?|pxl|dji|gopr|pict?|screenshot|untitled|slice|tile|file|sample|p")
_MIN_MATCHING_FRACTION = 0.95
_MIN_MEAN_CLASS_SIZE = 3


def list_file_name_examples(splits: dict[str, Directory], settings: DataSettings) -> list[Example]:
    """Return the images whose names give their classes, or none if the names do not follow that scheme."""
    is_explicit = settings.layout == "file_names"
    by_split = {name: _parse_split(name, directory, is_explicit) for name, directory in splits.items()}
    reference_name = "train" if "train" in splits else max(splits, key=lambda name: len(by_split[name]))
    class_sizes = collections.Counter(example.class_name for example in by_split[reference_name])
    if not is_explicit and not _are_plausible_classes(class_sizes, splits[reference_name], settings.task):
        return []
    labelled_splits = [
        examples
        for examples in by_split.values()
        if any(example.class_name in class_sizes for example in examples)
    ]
    return [example for examples in labelled_splits for example in examples]


def label_by_known_classes(split_name: str, directory: Directory, training: list[Example]) -> list[Example]:
    """Return the examples of a split without class directories, if every file name has a known class."""
    class_names = {example.class_name for example in training}
    examples = _parse_split(split_name, directory, is_explicit=False)
    examples = [example for example in examples if example.class_name in class_names]
    return examples if len(examples) == directory.image_count else []


def _parse_split(split_name: str, directory: Directory, is_explicit: bool) -> list[Example]:
    examples = []
    for path in directory.list_images():
        stem = unicodedata.normalize("NFC", get_stem(path))
        match = _CLASS_AND_NUMBER.fullmatch(stem)
        if not match and is_explicit:
            match = _ANY_PREFIX_AND_NUMBER.fullmatch(stem)
        if match:
            parent_names = tuple(directory.get_parent_names(path))
            examples.append(
                Example(path, split_name, directory.get_relative_path(path), match[1], (), parent_names)
            )
    return examples


def _are_plausible_classes(class_sizes: collections.Counter[str], directory: Directory, task: str) -> bool:
    if class_sizes.total() < max(1, _MIN_MATCHING_FRACTION * directory.image_count):
        return False
    if any(_CAMERA_PREFIX.fullmatch(name.casefold()) or names.has_input_word(name) for name in class_sizes):
        return False
    if all(map(names.is_subject_name, class_sizes)):
        return False
    if all(map(names.find_split_name, class_sizes)) or "test" in map(str.casefold, class_sizes):
        return False
    if len(class_sizes) == 1:  # a trained classifier can be evaluated on one class
        return task == "classification"
    return class_sizes.total() >= _MIN_MEAN_CLASS_SIZE * len(class_sizes) or task == "classification"
