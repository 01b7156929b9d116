"""Recognizes identifier and fold columns by their values."""

import re

import numpy as np

from cnn_jax.data.readers import column_names
from cnn_jax.data.readers.tabular.cells import is_integer, is_missing, is_number, normalize_number
from cnn_jax.data.readers.tabular.table import Table

_MIN_ROW_COUNT = 10  # fewer rows match these patterns by chance


def is_identifier(table: Table, name: str) -> bool:
    """Return whether a column numbers the rows, or has a different text in each."""
    cells = table.columns[name]
    if len(cells) < _MIN_ROW_COUNT or len(set(cells)) < len(cells) or column_names.is_measurement_name(name):
        return False
    values = _parse_integers(cells)
    if values is None:
        # Short cells that start with a number are measurements, possibly with units.
        return not any(is_number(cell) or re.fullmatch(r"\W*\d.{0,14}", cell) for cell in cells)
    return int(np.ptp(values)) + 1 == len(values)


def is_possible_identifier(table: Table, name: str) -> bool:
    """Return whether a column of integers may number patients, rows or folds instead of measuring."""
    values = _parse_integers(table.columns[name])
    if values is None or column_names.is_measurement_name(name):
        return False
    if column_names.is_possible_identifier_name(name):
        return True
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) < _MIN_ROW_COUNT or len(distinct) < 3 or distinct[0] < 0:
        return False
    has_fixed_width = distinct[0] >= 1000 and len(str(distinct[0])) == len(str(distinct[-1]))
    if len(distinct) == len(values) or has_fixed_width:
        return True
    is_consecutive = np.ptp(distinct) + 1 == len(distinct)
    is_sorted = (np.diff(values) >= 0).all()
    return bool(is_consecutive and (is_sorted or np.ptp(counts) <= 1 or distinct[0] >= 100))


def _parse_integers(cells: list[str]) -> np.ndarray | None:
    cells = [cell for cell in cells if not is_missing(cell)]
    if not cells or not all(is_integer(cell) and len(cell) < 19 for cell in cells):
        return None
    return np.array([int(normalize_number(cell).replace(",", ".").partition(".")[0]) for cell in cells])
