"""A table as named columns of text, without the titles, comments and totals around them."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from cnn_jax.data import images
from cnn_jax.data.readers.column_names import CLASS_PATTERN, PATH_PATTERN, name_matches, normalize_name
from cnn_jax.data.readers.tabular import csv_parser, xlsx_parser
from cnn_jax.data.readers.tabular.cells import (
    UNCACHED_FORMULA,
    Row,
    is_error_value,
    is_missing,
    is_number,
    is_pixel_string,
)
from cnn_jax.errors import UserError, listing

UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")

_SAMPLE_CELL_COUNT = 50
_HEADER_NAME = re.compile(r"(path|file|image|label|class)([ _]?(name|path|id))?$", re.IGNORECASE)
_USUAL_NAME_PATTERN = f"{PATH_PATTERN}|{CLASS_PATTERN}|target"
_SUMMARY_NAME = re.compile(r"((grand |sub)?totals?|mean|average|sum):?", re.IGNORECASE)


class EmptyTableError(UserError):
    """A file or sheet has no rows of data."""


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]
    lines: list[int]  # the line number of each row
    unnamed_columns: frozenset[str]  # those without a header cell, which are called 1, 2 and so on
    delimiter: str  # empty in a workbook

    def __len__(self) -> int:
        return len(self.lines)

    def describe_row(self, row: int) -> str:
        return f"{self.path}, {'line' if self.delimiter else 'row'} {self.lines[row]}"

    def filter_rows(self, keep: Sequence[bool]) -> "Table":
        if all(keep):
            return self
        columns = {name: list(itertools.compress(cells, keep)) for name, cells in self.columns.items()}
        return dataclasses.replace(self, columns=columns, lines=list(itertools.compress(self.lines, keep)))

    def sample_cells(self, name: str) -> list[str]:
        """Return the first cells of a column that have a value."""
        cells = (cell for cell in self.columns[name] if not is_missing(cell) and not is_error_value(cell))
        return list(itertools.islice(cells, _SAMPLE_CELL_COUNT))

    def column_matches(self, name: str, predicate: Callable[[str], object]) -> bool:
        """Return whether most of the sampled cells of a column satisfy `predicate`."""
        cells = self.sample_cells(name)
        return 2 * sum(bool(predicate(cell)) for cell in cells) > len(cells)

    def raise_for_error_values(self, name: str) -> None:
        """Raise UserError for the first spreadsheet error value in a column."""
        cell = next(filter(is_error_value, dict.fromkeys(self.columns[name])), None)
        if cell is None:
            return
        location = self.describe_row(self.columns[name].index(cell))
        if cell == UNCACHED_FORMULA:
            raise UserError(
                f"{location}: {name} is a formula without a stored result. Open the workbook in Excel or "
                "LibreOffice and save it."
            )
        raise UserError(f"{location}: {name} is the spreadsheet error {cell!r}. Correct or empty the cell.")


def load_table(path: Path, sheet_name: str = "") -> Table:
    """Load a delimited text file, or one sheet of a workbook."""
    suffix = path.suffix.casefold()
    if suffix in UNSUPPORTED_SUFFIXES:
        raise UserError(f"Cannot read {path}: the {suffix} format is not supported. Save it as .xlsx or CSV.")
    if suffix not in xlsx_parser.SUFFIXES:
        return build_table(path, *csv_parser.parse_rows(path))
    sheets = {name: rows for name, rows in xlsx_parser.parse_sheets(path, sheet_name).items() if rows}
    names = (
        [name for name, rows in sheets.items() if any(_is_example(cells) for _, cells in rows)]
        or [name for name, rows in sheets.items() if any(_has_header_name(cells) for _, cells in rows)]
        or list(sheets)
    )
    if len(names) > 1:
        raise UserError(f"{path} has several sheets of data. Set data.sheet_name to one of {listing(names)}.")
    return build_table(path, sheets[names[0]] if names else [], "")


def scan_tables(path: Path, preview: bool) -> list[Table]:
    """Return every table in a file, tolerating irregular rows. With `preview`, only their first rows."""
    if path.suffix.casefold() in xlsx_parser.SUFFIXES:
        parsed = [(rows, "") for rows in xlsx_parser.parse_sheets(path, preview=preview).values()]
    else:
        parsed = [csv_parser.parse_rows(path, preview)]
    return [build_table(path, rows, delimiter, strict=False) for rows, delimiter in parsed]


def build_table(path: Path, rows: list[Row], delimiter: str, strict: bool = True) -> Table:
    """Find the header and the body. `strict` rejects an empty body, surplus cells and duplicate names."""
    width = csv_parser.find_common_width(rows)[0]
    header, body_start = _find_header(rows, width)
    body = [row for row in rows[body_start:] if _is_body_row(row[1], header, width)]
    if strict and not body:
        raise EmptyTableError(f"{path} has no rows with an image and its label.")

    header = header or [""] * width
    for line, cells in body:
        if strict and any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells, but the table has {len(header)} columns. "
                f"Put quotes around a cell that contains {delimiter!r}."
            )
    columns: dict[str, list[str]] = {}
    header_names = set(header)
    for index, header_name in enumerate(header):
        cells = [row[index] if index < len(row) else "" for _, row in body]
        name = header_name or (f"Unnamed: {index}" if str(index + 1) in header_names else str(index + 1))
        if strict and name in columns:
            raise UserError(f"{path} has two columns named {name}. Rename one.")
        if header_name or any(cells):
            columns[name] = cells
    return Table(path, columns, [line for line, _ in body], frozenset(columns) - header_names, delimiter)


def _find_header(rows: list[Row], width: int) -> tuple[list[str], int]:
    """Return the header, if any, and the index of the next row. It follows titles and precedes examples."""
    first_example = next((index for index, (_, cells) in enumerate(rows) if _is_example(cells)), None)
    if first_example is None:  # the images are named without their extensions
        first_example = 1 + _find_header_without_examples(rows, width)
    candidates = [
        index
        for index, (_, cells) in enumerate(rows[:first_example])
        if len(cells) >= width and not _is_annotation(cells, width)
    ]
    if not candidates:
        return [], first_example
    named = [index for index in candidates if _has_header_name(rows[index][1])]
    # Rows that name files of other types may precede the first image.
    textual = [index for index in candidates if not any(map(_is_data_cell, rows[index][1]))]
    index = (named or textual or candidates)[-1]
    return rows[index][1], index + 1


def _find_header_without_examples(rows: list[Row], width: int) -> int:
    """Return the index of the first full row, or of a row just below it if only that has usual names."""

    def is_full(cells: list[str]) -> bool:
        value_count = sum(map(bool, cells)) + (not cells[0])  # pandas does not name its index
        return len(cells) >= width and value_count >= filled_width and not _is_annotation(cells, width)

    def has_usual_name(cells: list[str]) -> bool:
        return any(normalize_name(cell) and name_matches(cell, _USUAL_NAME_PATTERN) for cell in cells)

    filled_width = csv_parser.find_common_width(
        [(line, list(filter(None, cells))) for line, cells in rows[:100]]
    )[0]
    first = next((index for index, (_, cells) in enumerate(rows) if is_full(cells)), 0)
    nearby = range(first, min(first + 3, len(rows)))
    return next((index for index in nearby if has_usual_name(rows[index][1])), first)


def _has_header_name(cells: list[str]) -> bool:
    return any(map(_HEADER_NAME.match, cells))


def _is_data_cell(cell: str) -> bool:
    return is_number(cell) or bool(re.search(r"\w\.[a-z]{2,4}$", cell))


def _is_example(cells: list[str]) -> bool:
    if any(images.is_image(cell) or is_pixel_string(cell) for cell in cells):
        return True
    numbers = list(filter(is_number, cells)) if len(cells) > 8 else []
    if len(numbers) < max(len(cells) - 3, 1):
        return False
    if any(name_matches(cell, f"{CLASS_PATTERN}|target|y") for cell in {*cells} - {*numbers}):
        return False  # a header of wavelengths or times
    column_numbers = list(map(str, range(len(numbers) + 1)))
    return numbers not in (column_numbers[:-1], column_numbers[1:])


def _is_body_row(cells: list[str], header: list[str], width: int) -> bool:
    if not _is_annotation(cells, width):
        return cells != header
    # An image name without an extension or a label resembles a title. Keep it, so that it is reported.
    values = [(name, cell) for name, cell in zip(header, cells, strict=False) if cell]
    return len(values) == 1 and all(
        name and name_matches(name, f"{PATH_PATTERN}|idcode") and re.fullmatch(r"[\w./-]*\d[\w./-]*", cell)
        for name, cell in values
    )


def _is_annotation(cells: list[str], width: int) -> bool:
    """Return whether a row is a title, a comment, a total or a row of units."""
    values = list(filter(None, cells))
    is_text = len(values) == 1 < width or values[0].startswith("# ") or _SUMMARY_NAME.fullmatch(values[0])
    is_units = values[0] == "-" or all(re.fullmatch(r"[(\[].*[)\]]|-", value) for value in values)
    return bool(is_text or is_units) and not _is_example(cells)
