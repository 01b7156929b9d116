"""Accounts for every file below the root, and reports those that are set aside."""

import collections
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set

from cnn_jax.console import log_info
from cnn_jax.data.readers.layouts.tree import Directory, get_file_name
from cnn_jax.data.source import Source
from cnn_jax.errors import listing

_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|citation|copying|notice|changelog).*|.*\.(md|rst|cff|bib)")


class Inventory:
    """Each file is used (an input, a target or metadata), unlabelled, or else unused."""

    def __init__(self, root: Directory) -> None:
        self._root = root
        self._used: set[str] = set()
        self._unlabelled: set[str] = set()
        self._unused_kinds: dict[str, str] = {}

    def mark_used(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        self._used.update(map(os.path.normpath, paths))

    def mark_unlabelled(self, paths: Iterable[str]) -> None:
        self._unlabelled.update(paths)

    def mark_unused(self, paths: Iterable[str], kind: str) -> None:
        """`kind` describes the files in the report, in the plural."""
        self._unused_kinds.update(dict.fromkeys(paths, kind))

    def report(self, sources: Mapping[str, Source]) -> None:
        """Print a line for each kind of file that is not part of `sources`."""
        for source in sources.values():
            if source.unchecked:
                self.mark_used(map(source.name, range(len(source))))
                if source.task == "segmentation":
                    masks = map(source.mask, range(len(source)))
                    self.mark_used(mask for mask in masks if isinstance(mask, os.PathLike))
        paths_by_kind = collections.defaultdict(set)
        for path in self._root.list_files():
            if os.path.normpath(path) in self._used:
                continue
            if path in self._unused_kinds:
                paths_by_kind[f"unused {self._unused_kinds[path]}"].add(path)
            elif path in self._unlabelled:
                paths_by_kind["unlabelled images"].add(path)
            elif not _DOCUMENTATION.fullmatch(get_file_name(path).casefold()):
                paths_by_kind["unused files"].add(path)
        for kind, paths in sorted(paths_by_kind.items()):
            log_info(
                f"Set aside {kind} ({len(paths):,}): {listing(self._summarize_paths(self._root, paths), 3)}"
            )

    def report_empty_directories(self) -> None:
        """Print those at the first two levels, where they may be classes or splits that lack their files."""
        children = self._root.subdirectories
        candidates = children + [
            inner for child in children if child.image_count for inner in child.subdirectories
        ]
        empty = [
            directory
            for directory in candidates
            if not directory.image_count and not directory.list_other_files()
        ]
        if empty:
            paths = (self._root.get_relative_path(f"{directory.path}{os.sep}") for directory in empty)
            log_info(f"Set aside unused empty directories ({len(empty):,}): {listing(paths, 3)}")

    def _summarize_paths(self, directory: Directory, paths: Set[str]) -> Iterator[str]:
        """Yield `paths` relative to the root, with a directory in place of its files if all are included."""
        for child in directory.subdirectories:
            files = child.list_files()
            if files and all(path in paths for path in files):
                yield self._root.get_relative_path(f"{child.path}{os.sep}")
            elif any(path in paths for path in files):
                yield from self._summarize_paths(child, paths)
        for path in directory.images + directory.other_files:
            if path in paths:
                yield self._root.get_relative_path(path)
