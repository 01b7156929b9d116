"""Converts the worksheets of an .xlsx workbook to rows of text cells."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

from cnn_jax.data.readers.tabular.cells import UNCACHED_FORMULA, NumericCell, Row, strip_cell
from cnn_jax.errors import UserError, unknown

SUFFIXES = (".xlsx", ".xlsm")

_PREVIEW_ROW_COUNT = 200


def parse_sheets(path: Path, sheet_name: str = "", preview: bool = False) -> dict[str, list[Row]]:
    """Return the non-empty rows of `sheet_name`, or of every visible sheet.

    With `preview`, read only the first rows of each sheet.
    """
    import openpyxl

    try:
        with warnings.catch_warnings(), contextlib.ExitStack() as stack:
            warnings.filterwarnings("ignore", module="openpyxl")  # about unsupported styles and extensions
            # openpyxl loads either results or formulas, and merged ranges only without read_only.
            results = openpyxl.load_workbook(path, read_only=preview, data_only=True)
            stack.callback(results.close)
            formulas = openpyxl.load_workbook(path, read_only=True)
            stack.callback(formulas.close)
            return {
                name: _parse_sheet(results[name], formulas[name], preview)
                for name in _select_sheet_names(results, path, sheet_name)
            }
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, SyntaxError, OSError) as error:
        raise UserError(
            f"Cannot read {path} as an Excel workbook ({error}). Save it again as .xlsx without a password, "
            "or as CSV."
        ) from error


def _select_sheet_names(workbook: Any, path: Path, sheet_name: str) -> list[str]:
    if not sheet_name:
        return [sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    names = [sheet.title for sheet in workbook.worksheets]
    matches = [name for name in names if name.casefold() == sheet_name.casefold()]
    if not matches:
        raise unknown(f"data.sheet_name of {path}:", sheet_name, names)
    return matches


def _parse_sheet(results: Any, formulas: Any, preview: bool) -> list[Row]:
    formulas.reset_dimensions()  # some programs store a wrong size
    if preview:
        results.reset_dimensions()
    row_limit = _PREVIEW_ROW_COUNT if preview else None
    grid = [list(map(_format_cell, row)) for row in itertools.islice(results.iter_rows(), row_limit)]
    if not preview:
        _mark_uncached_formulas(grid, results, formulas)
        _fill_merged_rows(grid, results)
    rows = [(line, cells) for line, cells in enumerate(grid, 1) if any(cells)]
    width = max((index + 1 for _, cells in rows for index, cell in enumerate(cells) if cell), default=0)
    return [(line, (cells + [""] * width)[:width]) for line, cells in rows]


def _mark_uncached_formulas(grid: list[list[str]], results: Any, formulas: Any) -> None:
    for cell in itertools.chain.from_iterable(formulas.iter_rows()):
        if cell.data_type == "f":
            result = results.cell(cell.row, cell.column)
            if result.value is None and result.data_type != "str":  # "str" marks a result of ""
                grid[cell.row - 1][cell.column - 1] = UNCACHED_FORMULA


def _fill_merged_rows(grid: list[list[str]], sheet: Any) -> None:
    """Copy a cell that is merged over several rows to each of them."""
    for merged in sheet.merged_cells.ranges:
        for cells in grid[merged.min_row : merged.max_row]:
            cells[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if value != round(value):
            return NumericCell(value)
        is_zero_padded = re.fullmatch("0+", cell.number_format or "")  # displays 7 as 007
        return NumericCell(str(round(value)).zfill(len(cell.number_format) if is_zero_padded else 0))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return strip_cell(str(value))
