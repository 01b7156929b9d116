"""Splits a delimited text file into rows of cells."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from cnn_jax.data import images
from cnn_jax.data.readers.tabular.cells import Row, is_number, strip_cell
from cnn_jax.errors import UserError

_DELIMITERS = "\t;|,"  # the first wins a tie, since commas also occur in numbers
_SAMPLE_ROW_COUNT = 100
_SAMPLE_LENGTH = 1 << 22
_PREVIEW_BYTES = 1 << 18
_MAX_CELL_LENGTH = 1 << 26


def parse_rows(path: Path, preview: bool = False) -> tuple[list[Row], str]:
    """Return the non-empty rows and the delimiter. With `preview`, read only the start of the file."""
    from bs4 import UnicodeDammit

    with path.open("rb") as file:
        content = file.read(_PREVIEW_BYTES if preview else -1)
    if preview and len(content) == _PREVIEW_BYTES and b"\0" not in content:
        content = content.rpartition(b"\n")[0] or content  # a partial character is invalid UTF-8
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    csv.field_size_limit(_MAX_CELL_LENGTH)
    try:
        delimiter = _detect_delimiter(text[:_SAMPLE_LENGTH])
        return list(_split_rows(text, delimiter)), delimiter
    except csv.Error as error:
        raise UserError(f"Cannot read {path} as a table: {error}.") from error


def find_common_width(rows: list[Row]) -> tuple[int, int]:
    """Return the most common number of cells in the first rows, and how many of them have it."""
    widths = collections.Counter(len(cells) for _, cells in rows[:_SAMPLE_ROW_COUNT])
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _detect_delimiter(text: str) -> str:
    def count_regular_rows(delimiter: str) -> int:
        width, row_count = find_common_width(_sample_rows(text, delimiter))
        return row_count if width > 1 else 0

    delimiter = max(_DELIMITERS, key=count_regular_rows)
    if count_regular_rows(delimiter):
        return delimiter
    rows = _sample_rows(text, " ")
    return " " if 2 * sum(_is_space_separated(cells) for _, cells in rows) > len(rows) else ","


def _is_space_separated(cells: list[str]) -> bool:
    """Return whether the spaces of a line separate fields, and are not part of one file name."""
    return any(map(images.is_image, cells[:-1])) or (len(cells) > 1 and all(map(is_number, cells[1:])))


def _sample_rows(text: str, delimiter: str) -> list[Row]:
    return list(itertools.islice(_split_rows(text, delimiter), _SAMPLE_ROW_COUNT))


def _split_rows(text: str, delimiter: str) -> Iterator[Row]:
    # io.StringIO would copy the text at four bytes a character.
    lines = (match[0] for match in re.finditer(r"[^\r\n]*(\r\n?|\n|$)", text))
    reader = csv.reader(
        map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True
    )
    strip = str.strip if text.isascii() else strip_cell
    for row in reader:
        cells = list(map(strip, row))
        if any(cells):
            yield reader.line_num, cells
