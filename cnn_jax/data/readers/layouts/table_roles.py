"""Decides whether tables provide the labels, or only describe images that their directories label."""

import collections
import re
from collections.abc import Mapping
from pathlib import Path

from cnn_jax.data import images
from cnn_jax.data.readers import column_names, split_flags
from cnn_jax.data.readers.layouts import names
from cnn_jax.data.readers.layouts.image_tables import ImageTable, read_sheets
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.source import split_role
from cnn_jax.errors import UserError, listing

_LABEL_COLUMN = rf"{column_names.CLASS_PATTERN}|{column_names.LABEL_LIST_PATTERN}|target"
_ATTRIBUTE_COLUMN = r"type|species|category"  # labels, unless another column matches the directories
_LABEL_FILE = re.compile(r"label|class|target|truth")
_FILE_PROPERTY_COLUMN = (
    r"(image|img|file|original)?(width|height|size|bytes|format|mode|channels|path|name|type)"
    r"|sha\d*|licen[cs]e|source|author|photographer|credit|time|caption|text|description"
    r"|folder|directory|dir|site|hospital|roi\w*"
)


def match_classes(value_by_image: Mapping[str, str], class_by_image: Mapping[str, str]) -> dict[str, str]:
    """Return the class of each value if values and classes correspond one to one, and otherwise nothing."""
    pairs = {
        (value.casefold(), class_by_image[path])
        for path, value in value_by_image.items()
        if value and path in class_by_image
    }
    class_by_value = dict(pairs)
    class_names = {name.casefold() for name in class_by_image.values()}
    if not len(pairs) == len(class_by_value) == len(set(class_by_value.values())):
        return {}
    is_permuted = any(value in class_names and value != name.casefold() for value, name in pairs)
    if is_permuted and not all(map(str.isdecimal, class_names)):
        return {}
    return {
        value: class_by_value[value.casefold()]
        for value in set(value_by_image.values())
        if value.casefold() in class_by_value
    }


def list_target_columns(table: ImageTable) -> list[str]:
    """Return the columns named as labels, or else all that could be labels."""
    named = [name for name in table.columns if column_names.name_matches(name, _LABEL_COLUMN)]
    return named or [name for name, cells in table.columns.items() if not _is_descriptive_column(name, cells)]


def has_value_column(table: ImageTable) -> bool:
    """Return whether a column is more than an identifier, a group or a split. It may be a file property."""
    has_properties = any(column_names.name_matches(name, _FILE_PROPERTY_COLUMN) for name in table.columns)
    return has_properties or bool(list_target_columns(table))


def has_label_column(table: ImageTable) -> bool:
    return any(column_names.name_matches(name, _LABEL_COLUMN) for name in table.columns)


def has_mask_column(table: ImageTable) -> bool:
    return any(images.is_image(table.columns[name][0]) for name in table.columns if names.has_mask_word(name))


def overrides_classes(tables: list[ImageTable], class_by_image: Mapping[str, str]) -> bool:
    """Return whether the tables label the images differently from their directories. Raise if unclear."""
    class_sizes = collections.Counter(class_by_image.values())
    are_containers = names.are_identifiers(class_sizes)
    are_partitions = all(map(names.is_partition_name, class_sizes))
    conflicting = [
        table
        for table in tables
        if _conflicts_with_classes(table, class_by_image, are_containers, are_partitions)
    ]
    listed_paths = {path for table in conflicting for path in table.row_by_image if path in class_by_image}
    listed_sizes = collections.Counter(class_by_image[path] for path in listed_paths)
    covers_a_directory = any(2 * count >= class_sizes[name] for name, count in listed_sizes.items())
    if not conflicting or not (covers_a_directory or are_containers):
        return False
    table = conflicting[0]
    is_label_file = _LABEL_FILE.search(table.path.stem.casefold()) or split_role(table.path.stem)
    if has_label_column(table) or has_mask_column(table) or is_label_file or are_containers:
        return True
    if table.path.parent.name in class_sizes:
        return False  # measurements of one class's images
    raise UserError(
        f"The labels are either the directories ({listing(sorted(class_sizes), 3)}) or columns of "
        f"{table.path} ({listing(list_target_columns(table), 3)}). Set data.layout=class_directories or "
        "data.target_columns."
    )


def select_label_tables(tables: list[ImageTable], root: Directory) -> dict[str, Path]:
    """Return the table of each split."""
    candidates = [table for table in tables if not table.is_text_list] or tables
    labelled = [table for table in candidates if list_target_columns(table)] or candidates
    if len(labelled) == 1:
        table = labelled[0]
        return {(table.path.parent != root.path and table.split_name) or "train": table.path}
    if any(table.split_name == "train" for table in labelled) or all(table.split_name for table in labelled):
        labelled = [table for table in labelled if table.split_name]
    by_split = collections.defaultdict(list)
    for table in labelled:
        by_split[table.split_name or "train"].append(table)
    selected = {}
    for split_name, rivals in by_split.items():
        if len(rivals) > 1:
            raise UserError(
                f"Several tables name the images in {root.path}: "
                f"{listing((table.path for table in rivals), 3)}. Give one as --data, or merge them."
            )
        selected[split_name] = rivals[0].path
    return selected


def add_sibling_tables(table_paths: dict[str, Path], root: Directory) -> dict[str, Path]:
    """Add test.csv beside train.csv if it has the same columns, even if its images are outside `root`."""
    training_path = table_paths.get("train")
    if training_path is None or names.find_split_name(training_path.stem) != "train":
        return table_paths
    headers = [list(columns) for columns in read_sheets(training_path, preview=True)]
    siblings: dict[str, Path] = {}
    for path in (Path(path) for path in root.list_other_files() if path.endswith(training_path.suffix)):
        split_name = names.find_split_name(path.stem)
        if path.parent != training_path.parent or not split_name or split_name in table_paths:
            continue
        if [list(columns) for columns in read_sheets(path, preview=True)] == headers:
            siblings[split_name] = path
    return dict(sorted((table_paths | siblings).items(), key=lambda item: item[1]))


def _is_descriptive_column(name: str, cells: list[str]) -> bool:
    return (
        column_names.name_matches(name, _FILE_PROPERTY_COLUMN)
        or column_names.is_metadata_name(name)
        or column_names.get_group_rank(name) is not None
        or all(map(split_role, set(cells)))
    )


def _conflicts_with_classes(
    table: ImageTable, class_by_image: Mapping[str, str], are_containers: bool, are_partitions: bool
) -> bool:
    listed_classes = {
        class_by_image[path].casefold() for path in table.row_by_image if path in class_by_image
    }
    if table.row_by_image and not listed_classes:
        return False  # the table of another split
    if table.is_text_list and not are_partitions:
        return False  # without a header, boxes and landmarks cannot be told from labels
    if listed_classes and listed_classes <= set(map(str.casefold, table.columns)):
        return False  # one-hot columns
    target_names = set(list_target_columns(table)) - set(split_flags.find_flag_columns(table.columns))
    agreeing = {name for name in table.columns if match_classes(table.get_values(name), class_by_image)}
    if not target_names:
        has_values = any(not all(map(split_role, set(cells))) for cells in table.columns.values())
        return are_partitions and has_values and not agreeing
    if are_containers and not has_label_column(table):
        return not target_names <= agreeing  # a column may just repeat plate_1 and plate_2
    if not are_containers and all(
        column_names.name_matches(name, _ATTRIBUTE_COLUMN) for name in target_names
    ):
        return all(_is_descriptive_column(name, table.columns[name]) for name in agreeing)
    return not target_names & agreeing
