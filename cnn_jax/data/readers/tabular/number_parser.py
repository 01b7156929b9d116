"""Parses columns of numbers that use a decimal point or a decimal comma."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from cnn_jax.data.readers.tabular.cells import NumericCell, normalize_number
from cnn_jax.data.readers.tabular.table import Table
from cnn_jax.errors import UserError

# One logical column: its table and its name there, for each table of a data set.
Column = Sequence[tuple[Table, str]]

_TO_PYTHON_SYNTAX = {"point": str.maketrans("", "", ","), "comma": str.maketrans(",", ".", ".")}
_SYNTAX = {
    mark: re.compile(
        # Groups have three digits, or two before the last in the Indian system.
        rf"[-+]?(?=\{decimal}?\d)(\d*|[1-9]\d{{0,2}}(\{group}\d{{3}})+|[1-9]\d?(\{group}\d\d)+\{group}\d{{3}})"
        rf"(\{decimal}\d*)?(e[-+]?\d+)?",
        re.IGNORECASE,
    )
    for mark, decimal, group in (("point", ".", ","), ("comma", ",", "."))
}
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 or 1.234


def parse_numbers(columns: Sequence[Column], decimal_mark: str) -> np.ndarray:
    """Return an array of shape (rows of all tables, columns).

    With `decimal_mark="auto"`, a cell such as 1,234 follows the unambiguous cells of its own column, or else
    those of the other columns. If there are none, UserError is raised.
    """
    parser = _NumberParser(columns, decimal_mark)
    return np.stack([parser.parse_column(column) for column in columns], axis=1)


class _NumberParser:
    def __init__(self, columns: Sequence[Column], decimal_mark: str) -> None:
        self._columns = columns
        self._decimal_mark = decimal_mark
        self._table_marks: set[str] | None = None

    def parse_column(self, column: Column) -> np.ndarray:
        cells = list(_iterate_cells(column))
        if self._decimal_mark != "comma" and all(table.delimiter for table, _ in column):
            values = _parse_plain_numbers(cells)
            if values is not None:
                return values
        marks = self._resolve_marks(column)
        return np.concatenate([self._parse_cells(table, name, marks) for table, name in column])

    def _resolve_marks(self, column: Column) -> list[str]:
        """Return the decimal marks to try. There are two only if no cell depends on the choice."""
        if self._decimal_mark != "auto":
            return [self._decimal_mark]
        ambiguous_cell = next(filter(_is_ambiguous, _iterate_cells(column)), None)
        if ambiguous_cell is None:
            return list(_SYNTAX)
        marks = _find_proven_marks(column) or self._find_table_marks()
        if not marks and _is_point_by_default(column):
            return ["point"]
        if len(marks) == 1:
            return list(marks)
        table, name = next((table, name) for table, name in column if ambiguous_cell in table.columns[name])
        table.raise_for_error_values(name)
        raise UserError(
            f"{table.describe_row(table.columns[name].index(ambiguous_cell))}: the "
            f"{'comma' if ',' in ambiguous_cell else 'point'} in {ambiguous_cell} may be a decimal mark or a "
            f"thousands separator. Set data.decimal_mark to point or comma for {name}."
        )

    def _find_table_marks(self) -> set[str]:
        if self._table_marks is None:
            self._table_marks = set().union(*map(_find_proven_marks, self._columns))
        return self._table_marks

    def _parse_cells(self, table: Table, name: str, marks: list[str]) -> np.ndarray:
        values = np.array([_parse_cell(cell, marks) for cell in table.columns[name]], np.float64)
        if np.isfinite(values).all():
            return values
        table.raise_for_error_values(name)
        row = int(np.isfinite(values).argmin())
        setting = "" if self._decimal_mark == "auto" else f" with data.decimal_mark={self._decimal_mark}"
        raise UserError(
            f"{table.describe_row(row)}: {name} is {table.columns[name][row]!r}, which is not a plain "
            f"number{setting}. Correct it, or for classes set data.task=classification."
        )


def _iterate_cells(column: Column) -> Iterator[str]:
    return itertools.chain.from_iterable(table.columns[name] for table, name in column)


def _parse_plain_numbers(cells: list[str]) -> np.ndarray | None:
    """The fast path, for a column in Python's syntax whose points, if any, are certainly decimal marks."""
    text = "".join(cells)
    if "_" in text or ("." in text and all(_is_ambiguous(cell) for cell in cells if "." in cell)):
        return None
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None


def _parse_cell(cell: str, marks: list[str]) -> float:
    """Return the value under the first of `marks` that fits, or NaN."""
    if isinstance(cell, NumericCell):
        return float(cell)
    text = normalize_number(cell)
    for mark in marks:
        if _SYNTAX[mark].fullmatch(text):
            return float(text.translate(_TO_PYTHON_SYNTAX[mark]))
    return math.nan


def _is_ambiguous(cell: str) -> bool:
    return not isinstance(cell, NumericCell) and bool(_AMBIGUOUS.fullmatch(normalize_number(cell)))


def _find_proven_marks(column: Column) -> set[str]:
    """Return the decimal marks of the cells that are valid under only one."""
    texts = {normalize_number(cell) for cell in _iterate_cells(column) if not isinstance(cell, NumericCell)}
    valid_marks = ([mark for mark, syntax in _SYNTAX.items() if syntax.fullmatch(text)] for text in texts)
    return {marks[0] for marks in valid_marks if len(marks) == 1}


def _is_point_by_default(column: Column) -> bool:
    """Return whether 1.234 can be read as a fraction without further evidence.

    Semicolons suggest a locale with a decimal comma, and a workbook would store a fraction as a number.
    No number format writes both 987 and 12.500 unless the point separates thousands.
    """
    cells = set(_iterate_cells(column))
    if any(table.delimiter in (";", "") for table, _ in column) or any("," in cell for cell in cells):
        return False
    has_trailing_zero = any(cell.endswith("0") for cell in cells if "." in cell)
    return not (has_trailing_zero and any(cell.isdecimal() and int(cell) for cell in cells))
