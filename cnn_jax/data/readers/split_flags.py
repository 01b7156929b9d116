"""Boolean columns that give the splits, such as is_valid, is_test and is_training_image."""

import re
from collections.abc import Mapping, Sequence

from cnn_jax.data.readers.column_names import normalize_name
from cnn_jax.data.source import split_role
from cnn_jax.errors import UserError

_FLAG_NAME = re.compile(r"(is|in)?(?P<split>train(ing)?|val|valid|validation|test(ing)?)(image|img|set)?")
_TRUE = re.compile(r"1([.,]0*)?|true|yes|y|t", re.IGNORECASE)
_FALSE = re.compile(r"0([.,]0*)?|false|no|n|f", re.IGNORECASE)

Columns = Mapping[str, Sequence[str]]


def get_flag_split(name: str) -> str | None:
    """Return the split that a true value in the column `name` denotes, if any."""
    match = _FLAG_NAME.fullmatch(normalize_name(name))
    return split_role(match["split"]) if match else None


def is_flag_column(name: str, cells: Sequence[str]) -> bool:
    if not get_flag_split(name):
        return False
    return all(_TRUE.fullmatch(cell) or _FALSE.fullmatch(cell) for cell in set(cells))


def find_flag_columns(columns: Columns) -> list[str]:
    """Return the flag columns that have both values. A constant one divides nothing."""
    return [
        name
        for name, cells in columns.items()
        if is_flag_column(name, cells) and 0 < _count_true(cells) < len(cells)
    ]


def parse_flags(columns: Columns, source_name: str, is_explicit: bool) -> list[str]:
    """Return each row's split. Without a true flag that is train, or test if one flag denotes train.

    A row with several true flags is held out. `is_explicit` says that data.split_column names a flag.
    """
    flag_splits = {name: get_flag_split(name) for name in columns}
    row_count = len(next(iter(columns.values())))
    split_names = ["test" if "train" in flag_splits.values() else "train"] * row_count
    for split_name in ("train", "validation", "test"):
        for name in (name for name in columns if flag_splits[name] == split_name):
            if not is_explicit and "valid" in normalize_name(name).replace("validation", ""):
                _check_validation_flag(name, columns[name], source_name)
            split_names = [
                split_name if _TRUE.fullmatch(cell) else previous
                for cell, previous in zip(columns[name], split_names, strict=True)
            ]
    return split_names


def _check_validation_flag(name: str, cells: Sequence[str], source_name: str) -> None:
    if 2 * _count_true(cells) > len(cells):
        raise UserError(
            f"{name} is true in most rows of {source_name}, so it may mark usable examples rather than the "
            f"validation split. Set data.split_column to {name} or none."
        )


def _count_true(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if _TRUE.fullmatch(cell))
