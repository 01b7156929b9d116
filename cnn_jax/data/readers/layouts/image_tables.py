"""Finds the tables and text lists that name images of the scanned tree."""

import collections
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cnn_jax.data import images
from cnn_jax.data.readers import tables
from cnn_jax.data.readers.column_names import normalize_name
from cnn_jax.data.readers.layouts import names
from cnn_jax.data.readers.layouts.sampling import sample_evenly
from cnn_jax.data.readers.layouts.tree import Directory, get_stem
from cnn_jax.data.readers.tabular.labelled_table import is_submission_template
from cnn_jax.data.readers.tabular.table import scan_tables
from cnn_jax.errors import UserError

_PATH_COLUMN = re.compile(r"(image|img|file|photo|picture)?(path|file|filename|name|id|code|idcode)?")
_MAX_TABLES_IN_SUBDIRECTORY = 20  # more are measurements or annotations of single images
_MAX_TIED_MATCHES = 8
_PREVIEW_LINES = 100


@dataclasses.dataclass(frozen=True, eq=False)
class ImageTable:
    path: Path
    split_name: str | None  # according to the name of the file or of its directories
    columns: dict[str, list[str]]  # without the column of images
    row_by_image: dict[str, int]  # without the cells that match no image or several
    row_count: int

    @property
    def is_text_list(self) -> bool:
        return self.path.suffix.casefold() == ".txt"

    def get_values(self, column_name: str) -> dict[str, str]:
        """Return the cell of each image in a column."""
        cells = self.columns[column_name]
        return {path: cells[row].strip() for path, row in self.row_by_image.items()}


def find_image_tables(root: Directory) -> list[ImageTable]:
    """Return the tables below `root`, in path order, that have a column of its images."""
    index = _ImageIndex(root)
    found = []
    for path in _list_candidates(root, index):
        if any(_may_name_images(columns, index) for columns in read_sheets(path, preview=True)):
            sheets = [columns for columns in read_sheets(path) if _find_image_column(columns, index)]
            found += [_build_table(path, columns, root, index) for columns in sheets[:1]]
    return found


def read_sheets(path: Path, preview: bool = False) -> list[dict[str, list[str]]]:
    """Return the columns of each table in a file. Text lists have no header, so theirs are numbered."""
    try:
        if path.suffix.casefold() != ".txt":
            return [dict(table.columns) for table in scan_tables(path, preview)]
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = [line.strip() for line in itertools.islice(file, _PREVIEW_LINES if preview else None)]
    except (UserError, OSError):
        return []
    rows = [_split_line(line) for line in lines if line and not line.startswith("#")]
    return [{str(number): list(cells) for number, cells in enumerate(zip(*rows, strict=False), 1)}]


class _ImageIndex:
    """The images of a tree, hashed by the trailing components of their paths, with and without extension."""

    def __init__(self, root: Directory) -> None:
        self._root = root
        self._by_length: dict[int, dict[tuple[str, ...], list[str]]] = {}

    def find_matches(self, cell: str) -> list[str]:
        """Return the images that share the longest path suffix with `cell`."""
        parts = _split_path(cell)
        for length in range(min(len(parts), self._max_length), 0, -1):
            matches = self._find_by_suffix(parts[-length:])
            if matches:
                return matches
        return []

    def resolve_cell(
        self, cell: str, table_directory: Path, split_name: str | None, hints: Iterator[str]
    ) -> str | None:
        """Return the one image that `cell` names. The row's other cells, `hints`, may name its parent."""
        matches = self.find_matches(cell)
        if len(matches) > 1:
            matches = self.find_matches(f"{table_directory}/{cell}")
        if len(matches) > 1:
            parts = _split_path(cell)
            hinted = (self._find_by_suffix((*_split_path(hint), *parts)) for hint in hints if hint)
            matches = min(filter(None, hinted), key=len, default=matches)
        if 1 < len(matches) <= _MAX_TIED_MATCHES:
            matches = [
                path
                for path in matches
                if split_name in map(names.find_split_name, self._root.get_parent_names(path))
            ]
        return matches[0] if len(matches) == 1 else None

    def _find_by_suffix(self, suffix: tuple[str, ...]) -> list[str]:
        length = len(suffix)
        if length > self._max_length:
            return []
        if length not in self._by_length:
            index = collections.defaultdict(list)
            for path, parts in self._parts_by_image.items():
                index[parts[-length:]].append(path)
                index[(*parts[-length:-1], parts[-1].rpartition(".")[0])].append(path)
            self._by_length[length] = dict(index)
        return self._by_length[length].get(suffix, [])

    @functools.cached_property
    def _parts_by_image(self) -> dict[str, tuple[str, ...]]:
        return {path: _split_path(self._root.get_relative_path(path)) for path in self._root.list_images()}

    @functools.cached_property
    def _max_length(self) -> int:
        return max(map(len, self._parts_by_image.values()), default=0)


def _split_path(path: str) -> tuple[str, ...]:
    parts = unicodedata.normalize("NFC", path.strip()).casefold().replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))


def _list_candidates(root: Directory, index: _ImageIndex) -> Iterator[Path]:
    for directory in root.walk():
        paths = [
            path
            for path in directory.other_files
            if path.casefold().endswith((*tables.SUFFIXES, ".txt")) and not is_submission_template(Path(path))
        ]
        if len(paths) > 1:  # cat1.txt beside cat1.jpg describes one image
            paths = [path for path in paths if not index.find_matches(get_stem(path))]
        if directory is root or len(paths) <= _MAX_TABLES_IN_SUBDIRECTORY:
            yield from map(Path, paths)


def _build_table(
    path: Path, columns: dict[str, list[str]], root: Directory, index: _ImageIndex
) -> ImageTable:
    path_names = [path.stem, *reversed(root.get_parent_names(str(path)))]
    split_name = next(filter(None, map(names.find_split_name, path_names)), None)
    cells = columns.pop(_find_image_column(columns, index))
    row_by_image = {}
    for row, cell in enumerate(cells):
        hints = (column[row] for column in columns.values())
        image_path = index.resolve_cell(cell, path.parent, split_name, hints)
        if image_path:
            row_by_image[image_path] = row
    return ImageTable(path, split_name, columns, row_by_image, len(cells))


def _may_name_images(preview: dict[str, list[str]], index: _ImageIndex) -> bool:
    """The first rows of a table may name images that were not downloaded."""
    has_file_names = any(images.is_image(cell) for cells in preview.values() for cell in cells[:1])
    return has_file_names or bool(_find_image_column(preview, index))


def _find_image_column(columns: dict[str, list[str]], index: _ImageIndex) -> str:
    """Return the name of the column of images, or an empty string. File names rank above bare identifiers."""
    candidates = [name for name, cells in columns.items() if cells and _names_images(name, cells, index)]
    return min(
        candidates,
        key=lambda name: (names.has_mask_word(name), not images.is_image(columns[name][0])),
        default="",
    )


def _split_line(line: str) -> list[str]:
    return (
        [line]
        if images.is_image(line) and line.count(".") == 1
        else re.split(r"\t" if "\t" in line else r"[\s,;]+", line)
    )


def _names_images(column_name: str, cells: list[str], index: _ImageIndex) -> bool:
    """A column of bare numbers must also be named as one of images, since labels are numbers too."""
    sample = sample_evenly(cells, 50)
    if all(cell.strip().isdecimal() for cell in sample) and not _PATH_COLUMN.fullmatch(
        normalize_name(column_name)
    ):
        return False
    match_count = sum(bool(index.find_matches(cell)) for cell in sample)
    has_extensions = all(map(images.is_image, sample))  # then the table may be that of a larger data set
    return 2 * match_count > len(sample) or (has_extensions and any(map(index.find_matches, cells)))
