"""The labelled rows of each table of a data set, with their columns' roles and their splits."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from cnn_jax.console import log_info
from cnn_jax.data import images
from cnn_jax.data.labels import PLACEHOLDER_LABELS
from cnn_jax.data.readers import split_flags
from cnn_jax.data.readers.column_names import get_group_rank, name_matches, normalize_name
from cnn_jax.data.readers.tabular import columns, one_hot
from cnn_jax.data.readers.tabular.cells import is_missing
from cnn_jax.data.readers.tabular.columns import ColumnRoles
from cnn_jax.data.readers.tabular.image_lookup import ImageLookup
from cnn_jax.data.readers.tabular.table import EmptyTableError, Table, load_table
from cnn_jax.data.readers.tabular.target_types import is_numeric_target
from cnn_jax.data.source import split_role
from cnn_jax.errors import UserError, listing
from cnn_jax.settings import DataSettings


@dataclasses.dataclass(frozen=True)
class LabelledTable:
    table: Table
    roles: ColumnRoles
    lookup: ImageLookup
    split_names: list[str]  # of each row

    @property
    def has_masks(self) -> bool:
        return self.table.column_matches(self.roles.targets[0], images.is_image)

    @property
    def has_indicator_targets(self) -> bool:
        cells = (self.table.columns[name] for name in self.roles.targets)
        return len(self.roles.targets) > 1 and all(map(one_hot.is_indicator, cells))

    def filter_rows(self, keep: list[bool]) -> "LabelledTable":
        split_names = list(itertools.compress(self.split_names, keep))
        return dataclasses.replace(self, table=self.table.filter_rows(keep), split_names=split_names)


def is_submission_template(path: Path) -> bool:
    """Return whether `path` is a competition's sample submission, whose labels are dummies."""
    return name_matches(
        path.stem, r".*((sample|example)submi|submission(format|sample|example)).*|submission"
    )


def load_labelled_tables(
    table_paths: Mapping[str, Path], root: Path, settings: DataSettings
) -> list[LabelledTable]:
    """Load each split's table, in order. Unlabelled rows and tables are set aside and reported."""
    reference_split = "train" if "train" in table_paths else next(iter(table_paths))
    reference = _load_reference_table(table_paths[reference_split], reference_split, root, settings)
    tables = []
    for split_name, path in table_paths.items():
        if split_name == reference_split:
            tables.append(reference)
            continue
        labelled = _load_other_table(path, split_name, root, settings, reference)
        if labelled is None:
            log_info(f"Set aside as unlabelled: {path}")
        else:
            tables.append(labelled)
    return _drop_dash_rows(_drop_placeholder_rows(tables), settings.task)


def _load_reference_table(path: Path, split_name: str, root: Path, settings: DataSettings) -> LabelledTable:
    table = load_table(path, settings.sheet_name)
    if len(table.columns) < 2:
        raise UserError(f"{path} has no rows with an image and its label.")
    lookup = ImageLookup(path, root, settings.image_directory)
    roles = columns.assign_roles(table, settings, lookup)
    labelled = _select_labelled_rows(table, roles, lookup, split_name, settings)
    if labelled is None:
        raise UserError(f"{path} has no row with a value in {listing(roles.targets)}.")
    return labelled


def _load_other_table(
    path: Path, split_name: str, root: Path, settings: DataSettings, reference: LabelledTable
) -> LabelledTable | None:
    """Load a table with the targets of `reference`. Return None if it has no labels."""
    if is_submission_template(path):
        return None
    try:
        table = load_table(path, settings.sheet_name)
    except EmptyTableError:
        return None
    lookup = ImageLookup(path, root, settings.image_directory)
    settings = _adapt_settings(settings, table, reference.roles)
    if all(columns.find_column(table, name) for name in reference.roles.targets):
        targets = None if _has_extra_classes(table, reference) else reference.roles.targets
        roles = columns.assign_roles(table, settings, lookup, targets)
    else:
        other_roles = _assign_different_targets(table, settings, lookup, reference)
        if other_roles is None:
            return None
        roles = other_roles
    if roles.group and reference.roles.group and not _is_same_grouping(roles.group, reference.roles.group):
        roles = dataclasses.replace(roles, group=None)
    if split_name != "train" and roles.split_flags:  # in test.csv, a false is_valid does not mean train
        roles = dataclasses.replace(roles, split=None, split_flags=[])
    return _select_labelled_rows(table, roles, lookup, split_name, settings)


def _adapt_settings(settings: DataSettings, table: Table, reference: ColumnRoles) -> DataSettings:
    """Select the reference's group column, and do not require optional columns that `table` lacks."""

    def keep_if_present(name: str) -> str:
        return name if name == "none" or (name and columns.find_column(table, name)) else ""

    return dataclasses.replace(
        settings,
        group_column=keep_if_present(settings.group_column or reference.group or ""),
        split_column=keep_if_present(settings.split_column),
    )


def _has_extra_classes(table: Table, reference: LabelledTable) -> bool:
    """Return whether `table` continues the reference's one-hot encoding with more columns."""
    extra = [name for name in table.columns if not columns.find_column(reference.table, name)]
    return reference.has_indicator_targets and any(
        one_hot.is_indicator(table.columns[name]) for name in extra
    )


def _assign_different_targets(
    table: Table, settings: DataSettings, lookup: ImageLookup, reference: LabelledTable
) -> ColumnRoles | None:
    """Handle a table that lacks a target of `reference`: it has fewer one-hot columns, or no labels."""
    shared = list(filter(None, (columns.find_column(table, name) for name in reference.roles.targets)))
    if shared and reference.has_indicator_targets:
        return columns.assign_roles(table, settings, lookup, None if len(shared) > 1 else shared)
    if not shared and all(columns.find_column(reference.table, name) for name in table.columns):
        return None
    try:
        targets = columns.assign_roles(
            table, dataclasses.replace(settings, target_columns=""), lookup
        ).targets
    except UserError:
        if len(reference.roles.inputs) > 1 or not shared:
            return None
        raise
    if not shared and len(targets) != len(reference.roles.targets):
        return None  # metadata such as width and height
    raise UserError(
        f"The tables have different columns to predict: {listing(reference.roles.targets)} in "
        f"{reference.table.path}, but {listing(targets)} in {table.path}. Name them alike, or give one table "
        "as --data."
    )


def _is_same_grouping(first: str, second: str) -> bool:
    if normalize_name(first) == normalize_name(second):
        return True
    return get_group_rank(first) is not None and get_group_rank(first) == get_group_rank(second)


def _select_labelled_rows(
    table: Table, roles: ColumnRoles, lookup: ImageLookup, split_name: str, settings: DataSettings
) -> LabelledTable | None:
    target_rows = zip(*(table.columns[name] for name in roles.targets), strict=True)
    is_labelled = [not any(map(is_missing, cells)) for cells in target_rows]
    for name in roles.targets:
        if len(roles.targets) > 1 and name_matches(name, "unlabell?ed"):  # a one-hot column of Roboflow
            for row, active in enumerate(one_hot.list_active_columns(table, [name])):
                is_labelled[row] &= not active
    if not any(is_labelled):
        return None
    _report_unlabelled_rows(table, is_labelled, f"no {listing(roles.targets, 3)}")
    table = table.filter_rows(is_labelled)
    for name in filter(None, [*roles.targets, roles.group]):
        table.raise_for_error_values(name)
    if roles.split_flags:
        flags = {name: table.columns[name] for name in roles.split_flags}
        split_names = split_flags.parse_flags(flags, str(table.path), bool(settings.split_column))
    else:
        split_names = _parse_split_column(table, roles.split) if roles.split else [split_name] * len(table)
    return LabelledTable(table, roles, lookup, split_names)


def _parse_split_column(table: Table, name: str) -> list[str]:
    cells = table.columns[name]
    split_names = {}
    for cell in dict.fromkeys(cells):
        split_name = split_role(cell)
        if split_name is None:
            raise UserError(
                f"{table.describe_row(cells.index(cell))}: {name} is {cell!r}. Write train, validation or "
                "test, or set data.split_column=none."
            )
        split_names[cell] = split_name
    return [split_names[cell] for cell in cells]


def _drop_placeholder_rows(tables: list[LabelledTable]) -> list[LabelledTable]:
    """Drop held-out rows whose label, such as -1, marks them as unlabelled and never occurs in training."""
    if all(set(labelled.split_names) == {"train"} for labelled in tables):
        return tables
    row_labels = [_list_row_labels(labelled) for labelled in tables]
    train_labels = {
        label
        for labelled, labels in zip(tables, row_labels, strict=True)
        for label, split_name in zip(labels, labelled.split_names, strict=True)
        if split_name == "train"
    }
    placeholders = set(PLACEHOLDER_LABELS) - train_labels if train_labels else set()
    has_negative_targets = any(re.match(r"-[.,]?\d", label) for label in train_labels)
    filtered = []
    for labelled, labels in zip(tables, row_labels, strict=True):
        held_out = {
            label for label, name in zip(labels, labelled.split_names, strict=True) if name != "train"
        }
        ignored = placeholders - {"-1"} if has_negative_targets and len(held_out) > 1 else placeholders
        is_labelled = [label not in ignored for label in labels]
        _report_unlabelled_rows(labelled.table, is_labelled, "placeholder labels outside the train split")
        if any(is_labelled):
            filtered.append(labelled.filter_rows(is_labelled))
    return filtered


def _drop_dash_rows(tables: list[LabelledTable], task: str) -> list[LabelledTable]:
    """Drop the rows whose class is "-", unless it means negative, as it does beside "+" or "2+"."""
    if any(len(labelled.roles.targets) > 1 for labelled in tables):
        return tables
    table_cells = [labelled.table.columns[labelled.roles.targets[0]] for labelled in tables]
    cells = list(itertools.chain(*table_cells))
    other_labels = set(cells) - {"-"}
    if "-" not in cells or not other_labels or any(label.endswith("+") for label in other_labels):
        return tables
    if is_numeric_target(cells, tables[0].roles.targets[0], task, str(tables[0].table.path)):
        return tables  # a spreadsheet may display 0 as a dash, so the number parser rejects it
    filtered = []
    for labelled, labels in zip(tables, table_cells, strict=True):
        is_labelled = [label != "-" for label in labels]
        _report_unlabelled_rows(labelled.table, is_labelled, "the label '-'")
        if any(is_labelled):
            filtered.append(labelled.filter_rows(is_labelled))
    return filtered


def _list_row_labels(labelled: LabelledTable) -> list[str]:
    """Return each row's targets as one normalized string, which is empty for a one-hot row of zeros."""
    table = labelled.table
    if labelled.has_indicator_targets:
        return ["1" * len(names) for names in one_hot.list_active_columns(table, labelled.roles.targets)]
    rows = zip(*(table.columns[name] for name in labelled.roles.targets), strict=True)
    labels = ("|".join(dict.fromkeys(cells)).casefold() for cells in rows)
    return [re.sub(r"^-1[.,]0*$", "-1", label) for label in labels]


def _report_unlabelled_rows(table: Table, is_labelled: list[bool], reason: str) -> None:
    lines = [line for line, keep in zip(table.lines, is_labelled, strict=True) if not keep]
    if lines:
        log_info(f"Set aside as unlabelled ({reason}): {table.path}, line {listing(lines)}")
