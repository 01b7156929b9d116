"""Assigns the columns of a table their roles: inputs, targets, split and group."""

import dataclasses
import re
from collections.abc import Callable

from cnn_jax.data import images
from cnn_jax.data.readers import column_names, split_flags
from cnn_jax.data.readers.column_names import CLASS_PATTERN, name_matches, normalize_name
from cnn_jax.data.readers.tabular import identifiers, one_hot
from cnn_jax.data.readers.tabular.cells import is_integer, is_number, is_pixel_string
from cnn_jax.data.readers.tabular.image_lookup import ImageLookup
from cnn_jax.data.readers.tabular.table import Table
from cnn_jax.data.readers.tabular.unsupported_tasks import raise_for_unsupported_task
from cnn_jax.data.source import natural_order, split_role
from cnn_jax.errors import UserError, listing, unknown
from cnn_jax.settings import DataSettings

_MIN_SIGNAL_LENGTH = 8
_MIN_ACQUISITION_COUNT = 10
_SPLIT_FLAG_PATTERN = r"is(train|training|val|valid|validation|test)(image|img|set)?"
_UNSUPPORTED_FILE = re.compile(r".+(\.(dcm|dicom|nii|nii\.gz|nrrd|mha|svs|czi|nd2|fits|npy|heic|wav|mp4))")


@dataclasses.dataclass(frozen=True)
class ColumnRoles:
    inputs: list[str]  # one column of paths or pixel strings, or many with the values of a signal
    targets: list[str]
    split: str | None
    group: str | None
    split_flags: list[str]  # `split` and its counterparts, if it is a Boolean column such as is_valid
    unused: list[str]

    def to_config_keys(self) -> dict[str, str]:
        """Return the config keys that would select these columns."""
        keys = {
            "path_column": self.inputs[0] if len(self.inputs) == 1 else None,
            "target_columns": ",".join(self.targets),
            "split_column": self.split,
            "group_column": self.group,
        }
        return {key: name for key, name in keys.items() if name}


def assign_roles(
    table: Table, settings: DataSettings, lookup: ImageLookup, targets: list[str] | None = None
) -> ColumnRoles:
    """Follow `targets` and `settings`, and otherwise the names and values of the columns."""
    pool = _ColumnPool(table)
    targets = [pool.claim_named(name) for name in targets or parse_target_names(table, settings)]
    path, split, group = (
        None if name in ("", "none") else pool.claim_named(name)
        for name in (settings.path_column, settings.split_column, settings.group_column)
    )
    if not targets:
        raise_for_unsupported_task(table, settings.task)
    path = path or pool.claim_first(find_image_columns(table, pool.names, lookup, include_pixels=True)[:1])
    if path and not targets:  # before groups, since a class may be called mouse or patient
        targets = _find_one_hot_targets(pool)
        pool.claim_first(targets)

    # A column that the settings turn off is claimed all the same, since it is no target.
    if not split and (targets or len(pool.names) > 1):
        split = pool.claim_first(_find_split_columns(pool)[:1])
    flags = _find_split_flags(pool, split, has_targets=bool(targets))
    pool.claim_first(flags)
    split = split or next(iter(flags), None)
    widest_group = pool.claim_first(_find_group_columns(pool, has_targets=bool(targets)))

    if not path and len(pool.filter_by_cells(is_number)) < _MIN_SIGNAL_LENGTH:
        raise _create_no_images_error(table)
    targets = targets or (_find_image_targets(pool, settings.task) if path else _find_signal_targets(pool))
    pool.claim_first(targets)
    inputs = [path] if path else _find_signal_columns(pool)
    pool.claim_first(inputs)
    return ColumnRoles(
        inputs=inputs,
        targets=targets,
        split=None if settings.split_column == "none" else split,
        group=None if settings.group_column == "none" else group or widest_group,
        split_flags=[] if settings.split_column == "none" else flags,
        unused=[name for name in pool.names if not _is_row_metadata(table, name)],
    )


def parse_target_names(table: Table, settings: DataSettings) -> list[str]:
    """Split data.target_columns at commas, unless it is the name of one column."""
    if settings.target_columns in table.columns:
        return [settings.target_columns]
    return list(filter(None, settings.target_columns.split(",")))


def find_column(table: Table, name: str) -> str | None:
    """Return the one column called `name`, ignoring case and punctuation if there is no exact match."""
    if name in table.columns:
        return name
    matches = [other for other in table.columns if normalize_name(other) == normalize_name(name)]
    return matches[0] if len(matches) == 1 else None


def find_image_columns(
    table: Table, names: list[str], lookup: ImageLookup, include_pixels: bool = False
) -> list[str]:
    """Return those of `names` that contain images, with the most likely input first."""

    def is_image_cell(cell: str) -> bool:
        return images.is_image(cell) or (include_pixels and is_pixel_string(cell))

    def may_contain_stems(name: str) -> bool:
        if name_matches(name, column_names.PATH_PATTERN):
            return True
        cells = table.sample_cells(name)
        is_text = not any(map(is_number, cells))
        is_key = is_text or (column_names.is_metadata_name(name) and not column_names.is_fold_name(name))
        return is_key and 2 * len(set(cells)) > len(cells)

    def rank_column(name: str) -> tuple[bool, bool, bool]:
        is_url = table.column_matches(name, lambda cell: "://" in cell)
        return is_url, name_matches(name, column_names.MASK_PATTERN), normalize_name(name) in ("", "id")

    matches = [name for name in names if table.column_matches(name, is_image_cell)]
    if not matches:
        candidates = filter(may_contain_stems, names)
        matches = [name for name in candidates if table.column_matches(name, lookup.has_image_named)]
        matches = [name for name in matches if name_matches(name, column_names.PATH_PATTERN)] or matches
    return sorted(matches, key=rank_column)


class _ColumnPool:
    """The columns that have no role yet."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names = list(table.columns)

    def claim_named(self, name: str) -> str:
        """Remove and return the column that a config key names."""
        match = find_column(self.table, name)
        if match is None:
            raise unknown(f"column of {self.table.path}:", name, self.table.columns)
        self.claim_first([match])
        return match

    def claim_first(self, names: list[str]) -> str | None:
        """Remove all of `names`, and return the first."""
        claimed = set(names)
        self.names = [name for name in self.names if name not in claimed]
        return next(iter(names), None)

    def filter_by_name(self, pattern: str) -> list[str]:
        return [name for name in self.names if name_matches(name, pattern)]

    def filter_by_cells(self, predicate: Callable[[str], object]) -> list[str]:
        return [name for name in self.names if self.table.column_matches(name, predicate)]


def _is_metadata(table: Table, name: str) -> bool:
    """Return whether the name of a column rules it out as a target. An unnamed first column is an index."""
    return column_names.is_metadata_name(name) or (name == "1" and name in table.unnamed_columns)


def _is_row_metadata(table: Table, name: str) -> bool:
    """Return whether a column is metadata that cannot be a group either, so that it needs no report."""
    is_repeated = len(set(table.columns[name])) < len(table)
    is_comment = name_matches(name, r"(note|remark|comment)s?|date") or column_names.is_fold_name(name)
    return _is_metadata(table, name) and (is_comment or not is_repeated)


def _find_split_columns(pool: _ColumnPool) -> list[str]:
    by_values = [name for name in pool.filter_by_cells(split_role) if not name_matches(name, CLASS_PATTERN)]
    return by_values + pool.filter_by_name(column_names.SPLIT_PATTERN)


def _find_split_flags(pool: _ColumnPool, split: str | None, has_targets: bool) -> list[str]:
    """Return the Boolean columns that give the splits, unless another column does or they are the targets."""
    columns = pool.table.columns
    flags = split_flags.find_flag_columns({name: columns[name] for name in pool.names})
    if split:
        return [split, *flags] if split_flags.is_flag_column(split, columns[split]) else []
    if has_targets or _find_label_column(pool):
        return flags
    others = set(pool.names) - {*flags, *_find_group_columns(pool, has_targets=True)}
    others = {name for name in others if not _is_metadata(pool.table, name)}
    # Beside the tags bus and car, train is a tag too.
    if any(one_hot.is_indicator(columns[name]) for name in others):
        return [name for name in flags if name_matches(name, _SPLIT_FLAG_PATTERN)]
    return flags if others else []


def _find_group_columns(pool: _ColumnPool, has_targets: bool) -> list[str]:
    """Return the group columns, widest first."""
    table = pool.table
    groups = [name for pattern in column_names.GROUP_PATTERNS for name in pool.filter_by_name(pattern)]
    for name in pool.filter_by_name(column_names.ACQUISITION_PATTERN):
        if _MIN_ACQUISITION_COUNT <= len(set(table.columns[name])) < len(table):
            groups.append(name)
    if has_targets or any(name not in groups and not _is_metadata(table, name) for name in pool.names):
        return groups
    return [name for name in groups if normalize_name(name) != "group"]  # it is the label: treated, control


def _find_label_column(pool: _ColumnPool) -> list[str]:
    generic_pattern = "label|target" if pool.filter_by_name("x") else "label|target|y"
    return (pool.filter_by_name(generic_pattern) or pool.filter_by_name(CLASS_PATTERN))[:1]


def _find_one_hot_targets(pool: _ColumnPool) -> list[str]:
    """Return the columns of a one-hot encoding, if all others are metadata, groups or the split."""
    table = pool.table
    names = [
        name
        for name in pool.names
        if one_hot.is_mostly_indicator(table, name) and not column_names.is_fold_name(name)
    ]
    if len(names) < 2 or pool.filter_by_name("label|target|class") or not one_hot.is_one_hot(table, names):
        return []
    others = set(pool.names) - {*names, *_find_split_columns(pool), *_find_group_columns(pool, True)}
    return names if all(_is_metadata(table, name) for name in others) else []


def _find_image_targets(pool: _ColumnPool, task: str) -> list[str]:
    table = pool.table
    masks = pool.filter_by_cells(images.is_image)[:1]
    label = _find_label_column(pool)
    if masks and (task == "segmentation" or (task == "auto" and not label)):
        return masks
    label = label or pool.filter_by_name(column_names.LABEL_LIST_PATTERN)[:1]
    if label:
        return label

    filled = [name for name in pool.names if any(table.columns[name])]
    candidates = [name for name in filled if not _is_metadata(table, name)]
    if not candidates and table.unnamed_columns == table.columns.keys():
        candidates = filled  # labels and then paths, without a header
    candidates = [name for name in candidates if not identifiers.is_identifier(table, name)]
    candidates = [name for name in candidates if not name_matches(name, _SPLIT_FLAG_PATTERN)] or candidates
    if len(candidates) == 1:
        return candidates
    if not candidates:
        raise _create_no_target_error(table, filled)
    if not all(table.column_matches(name, _is_numeric_cell) for name in candidates):
        raise _create_no_target_error(table, candidates)
    suspects = [name for name in candidates if identifiers.is_possible_identifier(table, name)]
    if suspects:
        raise UserError(
            f"{suspects[0]} in {table.path} may be an identifier or a fold rather than a target. Set "
            f"data.target_columns to one or more of {listing(candidates)}, and "
            f"data.group_column={suspects[0]} if it identifies patients or other groups."
        )
    covariates = [name for name in candidates if name_matches(name, column_names.COVARIATE_PATTERN)]
    is_box = set(map(normalize_name, candidates)) == {"x", "y", "width", "height"}
    if 0 < len(covariates) < len(candidates) and not is_box:
        raise UserError(
            f"{listing(covariates)} in {table.path} may be metadata rather than targets. Set "
            f"data.target_columns to one or more of {listing(candidates)}."
        )
    return candidates


def _is_numeric_cell(cell: str) -> bool:
    return is_number(cell) or one_hot.is_indicator([cell])


def _find_signal_targets(pool: _ColumnPool) -> list[str]:
    """Return the label by its name, or else the first or last column if only one of them is categorical."""
    names = [name for name in pool.names if not column_names.is_metadata_name(name)]
    targets = _find_label_column(pool) or [
        name for name in (names[0], names[-1]) if _is_categorical(pool.table, name)
    ]
    if len(targets) != 1:
        raise _create_no_target_error(pool.table, pool.names)
    return targets


def _is_categorical(table: Table, name: str) -> bool:
    if not table.column_matches(name, is_number):
        return not identifiers.is_identifier(table, name)
    distinct = set(table.columns[name])
    return 1 < len(distinct) <= len(table) // 2 and all(map(_is_integer_valued, filter(is_number, distinct)))


def _is_integer_valued(cell: str) -> bool:
    if is_integer(cell):
        return True
    return bool(re.fullmatch(r"[-+]?\d[.,]\d+e\+?\d+", cell, re.I)) and float(cell.replace(",", ".")) % 1 == 0


def _find_signal_columns(pool: _ColumnPool) -> list[str]:
    """Return the numeric columns. If some are numbered, as t0 and t1 are, return only those."""
    table = pool.table
    numeric = [
        name
        for name in pool.filter_by_cells(is_number)
        if name.isdecimal() or not column_names.is_metadata_name(name)
    ]
    if numeric[0] in table.unnamed_columns:
        has_header = len(table.unnamed_columns) < len(table.columns)
        if (has_header and numeric[1] not in table.unnamed_columns) or _is_row_counter(table, numeric[0]):
            numeric = numeric[1:]
    numbered = [name for name in numeric if re.search(r"\d", name)]
    prefixes = {name.rstrip("0123456789") for name in numbered}
    if len(prefixes) != 1:
        return numbered or numeric
    # A column of the series with text in it must reach the parser, not vanish from the signal.
    prefix = prefixes.pop()
    series = [
        name
        for name in pool.names
        if re.fullmatch(rf"{re.escape(prefix)}\d+", name) and any(table.columns[name])
    ]
    if not prefix:
        series = series[series.index(numbered[0]) : series.index(numbered[-1]) + 1]
    return natural_order(series)


def _is_row_counter(table: Table, name: str) -> bool:
    return table.columns[name][0] in ("0", "1") and identifiers.is_identifier(table, name)


def _create_no_target_error(table: Table, names: list[str]) -> UserError:
    choices = listing(names)
    advice = f"one of {choices}" if choices else "a column of labels, which it lacks"
    return UserError(f"Cannot tell what to predict in {table.path}. Set data.target_columns to {advice}.")


def _create_no_images_error(table: Table) -> UserError:
    for name in table.columns:
        match = _UNSUPPORTED_FILE.fullmatch(next(iter(table.sample_cells(name)), "").casefold())
        if match:
            return UserError(
                f"{table.path} names {match[1]} files in {name}, and that format is not supported in tables. "
                "Convert them to PNG or TIFF."
            )
    return UserError(
        f"None of the columns of {table.path} ({listing(table.columns)}) names image files. "
        "Set data.path_column, and keep the images in or below the table's directory."
    )
