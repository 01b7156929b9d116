"""Converts the target columns of all tables of a data set to labels of one task."""

import numpy as np

from cnn_jax.data import labels
from cnn_jax.data.readers import column_names, multilabel
from cnn_jax.data.readers.column_names import name_matches
from cnn_jax.data.readers.tabular import class_names, one_hot
from cnn_jax.data.readers.tabular.columns import find_column
from cnn_jax.data.readers.tabular.labelled_table import LabelledTable
from cnn_jax.data.readers.tabular.number_parser import parse_numbers
from cnn_jax.data.readers.tabular.target_types import is_numeric_target
from cnn_jax.data.source import Labels
from cnn_jax.errors import listing
from cnn_jax.settings import DataSettings


def parse_targets(tables: list[LabelledTable], settings: DataSettings) -> Labels:
    """Return the labels of the rows of all `tables`, concatenated."""
    names = tables[0].roles.targets
    source_name = str(tables[0].table.path)
    task = settings.task
    if task in ("auto", "classification") and _are_indicators(tables):
        return _decode_indicators(tables, task)

    if len(names) == 1:
        cells = [cell for part in tables for cell in part.table.columns[part.roles.targets[0]]]
        if not is_numeric_target(cells, names[0], task, source_name):
            if settings.label_case != "keep":
                cells = one_hot.merge_boolean_spellings(cells)
            merged = class_names.merge_spellings(cells, settings.label_case, source_name)
            return labels.interpret(np.array(merged), task, source_name)

    columns = [[(part.table, part.roles.targets[index]) for part in tables] for index in range(len(names))]
    values = parse_numbers(columns, settings.decimal_mark)
    if task == "auto" and name_matches(names[0], column_names.QUANTITY_PATTERN):
        task = "regression"
    elif task == "auto":
        task = labels.guess_task(values, quantity=not name_matches(names[0], column_names.CLASS_PATTERN))
    return labels.interpret(values, task, source_name, names if task == "regression" else None)


def _are_indicators(tables: list[LabelledTable]) -> bool:
    return any(len(part.roles.targets) > 1 for part in tables) and all(
        one_hot.is_indicator(part.table.columns[name]) for part in tables for name in part.roles.targets
    )


def _decode_indicators(tables: list[LabelledTable], task: str) -> Labels:
    """Return the class of each one-hot row. With task=classification, each other combination is a class."""
    reference = tables[0]
    class_indices = {name: index for index, name in enumerate(reference.roles.targets)}
    targets = []
    for part in tables:
        renamed = {name: find_column(reference.table, name) or name for name in part.roles.targets}
        for row, active in enumerate(one_hot.list_active_columns(part.table, part.roles.targets)):
            if len(active) != 1 and task == "auto":
                raise multilabel.create_multilabel_error(
                    f"{part.table.describe_row(row)} has a 1 in "
                    + (listing(active) if active else f"none of {listing(part.roles.targets)}"),
                    "Set data.target_columns to one column, or data.task=classification to make each "
                    "combination a class",
                )
            name = "+".join(sorted(renamed[name] for name in active)) or "none"
            targets.append(class_indices.setdefault(name, len(class_indices)))
    return Labels("classification", tuple(class_indices), np.array(targets, np.int32))
