"""Columns of 0 and 1 that each stand for a class."""

import re
from collections.abc import Iterable

from cnn_jax.data.readers.tabular.cells import is_missing, is_number, normalize_number
from cnn_jax.data.readers.tabular.table import Table

_TRUE = re.compile(r"1([.,]0*)?(e\+00)?|true", re.IGNORECASE)
_FALSE = re.compile(r"0([.,]0*)?(e\+00)?|false", re.IGNORECASE)


def is_indicator(cells: Iterable[str]) -> bool:
    """Return whether there are values, and all are 0 or 1."""
    values = [normalize_number(cell) for cell in set(cells) if not is_missing(cell)]
    return bool(values) and all(_TRUE.fullmatch(cell) or _FALSE.fullmatch(cell) for cell in values)


def merge_boolean_spellings(cells: list[str]) -> list[str]:
    """Replace 1 and 0 by the column's own spelling of true and false, if it has only such values."""
    distinct = sorted(set(cells))
    if not is_indicator(distinct):
        return cells
    words = {bool(_TRUE.fullmatch(cell)): cell for cell in distinct if cell.isalpha()}
    numbers = filter(is_number, distinct)
    replacements = {cell: words.get(bool(_TRUE.fullmatch(normalize_number(cell))), cell) for cell in numbers}
    return [replacements.get(cell, cell) for cell in cells]


def is_mostly_indicator(table: Table, name: str) -> bool:
    """Return whether a column is an indicator apart from stray text, which the parser rejects later."""
    numbers = list(filter(is_number, set(table.columns[name])))
    return table.column_matches(name, lambda cell: is_indicator([cell])) and (
        not numbers or is_indicator(numbers)
    )


def is_one_hot(table: Table, names: list[str]) -> bool:
    """Return whether no row has a 1 in two of these columns, and most have one."""
    counts = list(map(len, list_active_columns(table, names)))
    return max(counts) == 1 and 2 * sum(counts) > len(counts)


def list_active_columns(table: Table, names: list[str]) -> list[list[str]]:
    """Return, for each row, those of `names` that have a 1."""
    active: list[list[str]] = [[] for _ in range(len(table))]
    for name in names:
        true_cells = {cell for cell in set(table.columns[name]) if _TRUE.fullmatch(normalize_number(cell))}
        for row, cell in enumerate(table.columns[name]):
            if cell in true_cells:
                active[row].append(name)
    return active
