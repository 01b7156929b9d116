"""Tables of examples with their classes, numbers or masks: CSV, TSV or .xlsx, alone or one for each split."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cnn_jax.console import log_info
from cnn_jax.data import images, masks
from cnn_jax.data.readers import arrays, folders, group_ids
from cnn_jax.data.readers.layouts import unsupported
from cnn_jax.data.readers.tabular import columns, inputs, xlsx_parser
from cnn_jax.data.readers.tabular.cells import is_missing
from cnn_jax.data.readers.tabular.image_lookup import ImageLookup
from cnn_jax.data.readers.tabular.labelled_table import (
    LabelledTable,
    is_submission_template,
    load_labelled_tables,
)
from cnn_jax.data.readers.tabular.table import UNSUPPORTED_SUFFIXES, scan_tables
from cnn_jax.data.readers.tabular.targets import parse_targets
from cnn_jax.data.source import Examples, Labels, Source, role_in
from cnn_jax.errors import UserError, listing, raise_for_unreadable_files
from cnn_jax.settings import DataSettings

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab")
SUFFIXES = (*_TEXT_SUFFIXES, *xlsx_parser.SUFFIXES)
RECOGNIZED_SUFFIXES = (*SUFFIXES, *UNSUPPORTED_SUFFIXES)  # read, or rejected by the name of the format


def matches(path: Path) -> bool:
    if path.is_file():
        return path.suffix.casefold() in (*RECOGNIZED_SUFFIXES, ".txt")
    return bool(_list_table_files(path))


def read(path: Path, settings: DataSettings) -> dict[str, Source]:
    """Read a table, or the tables that lie directly in a directory."""
    if path.is_file():
        return read_tables({"train": path}, path.parent, settings)
    return read_tables(_assign_splits(path), path, settings)


def read_tables(table_paths: Mapping[str, Path], root: Path, settings: DataSettings) -> dict[str, Source]:
    """Read one table for each split name. Images are looked up beside each table, then below `root`.

    A split column overrides the split name of its table. Unlabelled tables are set aside and reported.
    """
    tables = load_labelled_tables(table_paths, root, settings)
    _report_unused_columns(tables[0].roles, settings)
    mask_paths = [_resolve_mask_paths(part) for part in tables]
    table_labels = _parse_labels(tables, mask_paths, settings)
    table_inputs = _parse_inputs(tables, settings)

    sources: dict[str, Source] = {}
    for part, examples, labels, part_masks in zip(
        tables, table_inputs, table_labels, mask_paths, strict=True
    ):
        if isinstance(examples, list):
            _check_image_files(part, examples)
            _report_conflicting_labels(part, examples, labels)
        groups = _parse_groups(part)
        split_names = np.array(part.split_names)
        for split_name in dict.fromkeys(part.split_names):
            if split_name in sources:
                raise UserError(
                    f"Several tables in {root} have {split_name} rows. Give one of them as --data."
                )
            rows = np.flatnonzero(split_names == split_name)
            sources[split_name] = Examples(
                examples[rows] if isinstance(examples, np.ndarray) else [examples[row] for row in rows],
                _drop_absent_classes(labels._replace(targets=labels.targets[rows])),
                [part_masks[row] for row in rows] if part_masks else (),
                None if groups is None else groups[rows],
                split_name,
            )
            sources[split_name].columns = part.roles.to_config_keys()
    group_ids.merge_source_groups(sources.values())
    return sources


def _has_image_column(table_path: Path) -> bool:
    lookup = ImageLookup(table_path, table_path.parent)
    try:
        tables = scan_tables(table_path, preview=True)
    except (UserError, OSError):
        return False
    return any(columns.find_image_columns(table, list(table.columns), lookup) for table in tables)


def _filter_image_tables(paths: list[Path]) -> list[Path]:
    return list(filter(_has_image_column, paths))


def _list_table_files(directory: Path) -> list[Path]:
    """Return the text tables, or the workbooks if only those name images."""
    text_paths = folders.files_of(directory, _TEXT_SUFFIXES)
    workbook_paths = _filter_image_tables(folders.files_of(directory, xlsx_parser.SUFFIXES))
    labelled_text_paths = [path for path in text_paths if not is_submission_template(path)]
    return workbook_paths if workbook_paths and not _filter_image_tables(labelled_text_paths) else text_paths


def _assign_splits(directory: Path) -> dict[str, Path]:
    """Map split names to the tables in `directory`, and report the tables that remain."""
    all_paths = _list_table_files(directory)
    paths = [path for path in all_paths if not is_submission_template(path)] or all_paths
    table_paths = _match_split_names(paths) or _match_split_names(_filter_image_tables(paths))
    if not table_paths:
        names = listing(path.name for path in paths) or "no table"
        raise UserError(f"{directory} contains {names}. Give the table to use as --data.")
    for path in all_paths:
        if path not in table_paths.values():
            log_info(
                f"Set aside as unlabelled: {path}"
                if is_submission_template(path)
                else f"Unused table: {path}"
            )
    return table_paths


def _match_split_names(paths: list[Path]) -> dict[str, Path]:
    """Return the tables by split name, or nothing if their names do not identify one train table."""
    if len(paths) == 1:
        return {"train": paths[0]}
    named = [(role_in(path.stem), path) for path in paths if role_in(path.stem)]
    table_paths = {split_name: path for split_name, path in named if split_name}
    return table_paths if "train" in table_paths and len(table_paths) == len(named) else {}


def _resolve_mask_paths(part: LabelledTable) -> list[Path]:
    return list(map(Path, inputs.resolve_paths(part, part.roles.targets[0]))) if part.has_masks else []


def _parse_labels(
    tables: list[LabelledTable], mask_paths: list[list[Path]], settings: DataSettings
) -> list[Labels]:
    if all(mask_paths):
        return [
            masks.survey(paths.__getitem__, len(paths), part.table.describe_row, settings)
            for part, paths in zip(tables, mask_paths, strict=True)
        ]
    labels = parse_targets(tables, settings)
    boundaries = np.cumsum([len(part.table) for part in tables])[:-1]
    return [labels._replace(targets=targets) for targets in np.split(labels.targets, boundaries)]


def _parse_inputs(tables: list[LabelledTable], settings: DataSettings) -> list[np.ndarray | list[str]]:
    parsed = {str(part.table.path): inputs.parse_inputs(part, settings.decimal_mark) for part in tables}
    batches = {name: batch for name, batch in parsed.items() if isinstance(batch, np.ndarray)}
    return list((parsed | arrays.narrow_dtypes(batches)).values())


def _check_image_files(part: LabelledTable, paths: list[str]) -> None:
    """Raise for unsupported formats and missing files, before any image is decoded.

    A split without any of its files is left to the loader, since `eval` may need only another split.
    """
    try:
        unsupported.check_file_formats(
            path for path in paths if not images.is_image(path) and unsupported.find_format(path)
        )
    except UserError as error:
        raise UserError(f"{error} Or remove their rows from {part.table.path}.") from None
    rows = list(zip(paths, part.split_names, map(os.path.isfile, paths), strict=True))
    present_splits = {split_name for _, split_name, exists in rows if exists}
    missing_paths = [path for path, split_name, exists in rows if not exists and split_name in present_splits]
    raise_for_unreadable_files(
        dict.fromkeys(missing_paths, f"No such file, but {part.table.path.name} lists it")
    )


def _parse_groups(part: LabelledTable) -> np.ndarray | None:
    name = part.roles.group
    if name is None:
        return None
    cells = part.table.columns[name]
    for row, cell in enumerate(cells):
        if is_missing(cell):
            raise UserError(
                f"{part.table.describe_row(row)} has no {name}. Fill it in, or set data.group_column=none."
            )
    return np.array([re.sub(r"^(\d+)[.,]0$", r"\1", cell).casefold() for cell in cells])


def _drop_absent_classes(labels: Labels) -> Labels:
    if labels.task == "regression":
        return labels
    if labels.task == "segmentation":
        present = np.flatnonzero(labels.targets.any(0))
        targets = labels.targets[:, present]
    else:
        present, targets = np.unique(labels.targets, return_inverse=True)
    return labels._replace(classes=tuple(labels.classes[index] for index in present), targets=targets)


def _report_unused_columns(roles: columns.ColumnRoles, settings: DataSettings) -> None:
    if roles.unused and not (roles.group or settings.group_column):
        log_info(
            f"Unused columns: {listing(roles.unused)}. If one identifies images that belong together, such "
            "as those of a patient, set data.group_column."
        )


def _report_conflicting_labels(part: LabelledTable, paths: list[str], labels: Labels) -> None:
    first_targets: dict[str, object] = {}
    rows = zip(paths, labels.targets.tolist(), part.table.lines, strict=True)
    lines = [line for path, target, line in rows if first_targets.setdefault(path, target) != target]
    if lines:
        log_info(f"An image is listed again with a different label: {part.table.path}, line {listing(lines)}")
