"""Resolves the image paths in a table to files, in time linear in the number of rows and files."""

import collections
import filecmp
import functools
import os
import unicodedata
from pathlib import Path, PureWindowsPath

from cnn_jax.data import images
from cnn_jax.data.source import role_in
from cnn_jax.errors import UserError, listing

PathParts = tuple[str, ...]  # the case-folded components of a path


class ImageLookup:
    """Searches the table's directory and then `root`, in any letter case, with or without the extension."""

    def __init__(self, table_path: Path, root: Path, image_directory: str = "") -> None:
        directories = [root / image_directory] if image_directory else [table_path.parent, root]
        self._table_path = table_path
        self._indexes = [_DirectoryIndex(directory) for directory in dict.fromkeys(directories)]
        self._directories = [str(directory) for directory in dict.fromkeys([*directories, root])]
        self._matches: dict[tuple[str, str], list[str]] = {}

    def resolve_path(self, cell: str, split_name: str = "") -> str:
        """Return the file that `cell` names, or its expected path if there is none."""
        matches = self.find_matches(cell, split_name)
        if len(matches) > 1 and not self._are_identical(matches):
            raise UserError(
                f"{self._table_path} names {cell}, which matches {listing(matches, 3)}. Add its directory to "
                "the table, or set data.image_directory."
            )
        return matches[0] if matches else _join_path(self._directories[0], cell)

    def find_matches(self, cell: str, split_name: str = "") -> list[str]:
        """Return the existing files that `cell` can name. `split_name` breaks ties between directories."""
        if (cell, split_name) not in self._matches:
            self._matches[cell, split_name] = self._search(cell, split_name)
        return self._matches[cell, split_name]

    def has_image_named(self, cell: str) -> bool:
        """Return whether an image in any directory has the base name of `cell`."""
        return any(index.find_by_suffix(_split_path(cell)[-1:]) for index in self._indexes)

    def _are_identical(self, paths: list[str]) -> bool:
        """Return whether the files have the same content, as in an archive with a duplicated directory."""
        return all(filecmp.cmp(paths[0], path, shallow=False) for path in paths[1:])

    def _search(self, cell: str, split_name: str) -> list[str]:
        for directory in self._directories:
            path = _join_path(directory, cell)
            if os.path.isfile(path):  # noqa: PTH113
                return [path]
        parts = _split_path(cell)
        is_external = cell.startswith(("/", "\\", "~", "..")) or bool(PureWindowsPath(cell).drive)
        for index in self._indexes:
            matches = index.find_by_suffix(parts) or index.find_relocated(parts, is_external)
            if matches:
                return self._prefer_own_split(matches, index.directory, split_name)
        return []

    def _prefer_own_split(self, matches: list[str], directory: Path, split_name: str) -> list[str]:
        """Resolve ties by directory name: train.csv names the files of train/ or train_images/."""
        if len(matches) == 1:
            return matches
        stem = self._table_path.stem.casefold()
        named_as_table = [path for path in matches if stem in _split_path(path)[:-1]]
        named_as_split = [
            path
            for path in matches
            if split_name in map(role_in, Path(path).relative_to(directory).parts[:-1])
        ]
        return named_as_table or named_as_split or matches


class _DirectoryIndex:
    """The images below one directory, hashed by the trailing components of their paths."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._by_suffix: dict[int, dict[PathParts, list[str]]] = {}

    def find_by_suffix(self, parts: PathParts) -> list[str]:
        """Return the files whose absolute path ends with `parts`."""
        length = len(parts)
        if length not in self._by_suffix:
            prefix = _split_path(str(self.directory.resolve()))
            suffixes = [(path, (prefix + relative)[-length:]) for path, relative in self._files]
            self._by_suffix[length] = _build_index(suffixes)
        return self._by_suffix[length].get(parts, [])

    def find_relocated(self, parts: PathParts, is_external: bool) -> list[str]:
        """Return the files whose path below the directory is the longest suffix of `parts`.

        The base name alone is enough only for a path that `is_external`, such as one from another machine.
        """
        for start in range(1, len(parts) if is_external else len(parts) - 1):
            if parts[start:] in self._by_relative_path:
                return self._by_relative_path[parts[start:]]
        return []

    @functools.cached_property
    def _by_relative_path(self) -> dict[PathParts, list[str]]:
        return _build_index(self._files)

    @functools.cached_property
    def _files(self) -> list[tuple[str, PathParts]]:
        start = len(os.path.join(self.directory, ""))  # noqa: PTH118
        paths = filter(images.is_image, images.files_under(self.directory))
        return [(path.removeprefix("./"), _split_path(path[start:].lstrip(os.sep))) for path in paths]


def _build_index(files: list[tuple[str, PathParts]]) -> dict[PathParts, list[str]]:
    """Map each key, with and without its extension, to its files."""
    index = collections.defaultdict(list)
    for path, parts in files:
        index[parts].append(path)
        index[(*parts[:-1], parts[-1].rpartition(".")[0])].append(path)
    return dict(index)


def _join_path(directory: str, cell: str) -> str:
    # os.path is several times faster than pathlib, and this runs for every row.
    path = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111
    return os.path.join(directory, path).removeprefix("./")  # noqa: PTH118


def _split_path(path: str) -> PathParts:
    parts = unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".")) or ("",)
