"""Reads label tables, and adds the splits and subjects that only the images' paths show."""

import os
from pathlib import Path

import numpy as np

from cnn_jax.data.readers import tables
from cnn_jax.data.readers.layouts import file_name_groups, subjects
from cnn_jax.data.readers.layouts.examples import Example, build_group_array
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.source import Selection, Source
from cnn_jax.settings import DataSettings


def read_label_tables(
    table_paths: dict[str, Path], root: Directory, splits: dict[str, Directory], settings: DataSettings
) -> dict[str, Source]:
    sources = tables.read_tables(table_paths, root.path, settings)
    if not all(source.unchecked for source in sources.values()):
        return sources
    if len(sources) == 1 and len(splits) > 1 and settings.split_column != "none":
        sources = _divide_by_directory(sources, splits)
    if settings.group_column == "" and all(source.groups is None for source in sources.values()):
        _group_by_subject(sources, root)
    return sources


def _divide_by_directory(sources: dict[str, Source], splits: dict[str, Directory]) -> dict[str, Source]:
    """Divide the rows of a single table if their images lie in several split directories."""
    (source,) = sources.values()
    split_by_image = {
        os.path.normpath(path): name for name, directory in splits.items() for path in directory.list_images()
    }
    split_names = np.array(
        [split_by_image.get(os.path.normpath(source.name(index)), "train") for index in range(len(source))]
    )
    rows_by_split = {name: np.flatnonzero(split_names == name) for name in splits if name in split_names}
    if len(rows_by_split) < 2 or "train" not in rows_by_split:
        return sources
    return {
        name: Selection([source], rows, source.labels._replace(targets=source.targets[rows]))
        for name, rows in rows_by_split.items()
    }


def _group_by_subject(sources: dict[str, Source], root: Directory) -> None:
    parent_names = {os.path.normpath(path): tuple(root.get_parent_names(path)) for path in root.list_images()}
    by_split = {}
    for split_name, source in sources.items():
        paths = [os.path.normpath(source.name(index)) for index in range(len(source))]
        by_split[split_name] = [
            Example(path, split_name, path, subdirectory_names=parent_names.get(path, ())) for path in paths
        ]
    examples = [example for members in by_split.values() for example in members]
    subjects.assign_directory_groups(examples, is_forced=False, require_subject_names=True)
    if not any(example.group for example in examples):
        # The examples have no class names here, so a leading number could be the label.
        file_name_groups.assign_file_name_groups(examples, accept_leading_numbers=False)
    if any(example.group for example in examples):
        for split_name, source in sources.items():
            source.groups = build_group_array(by_split[split_name])
