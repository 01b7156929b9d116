"""An in-memory copy of a directory tree, so that the file system is scanned once."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from cnn_jax.data import images


@dataclasses.dataclass(frozen=True, eq=False)
class Directory:
    """Files are full paths. Files and subdirectories are sorted by name."""

    path: Path
    real_path: str
    images: list[str]
    other_files: list[str]
    subdirectories: list["Directory"]

    @property
    def name(self) -> str:
        return self.path.name

    @functools.cached_property
    def image_count(self) -> int:
        """The number of images at any depth."""
        return len(self.images) + sum(child.image_count for child in self.subdirectories)

    @functools.cached_property
    def image_subdirectories(self) -> list["Directory"]:
        """The subdirectories that have images at any depth."""
        return [child for child in self.subdirectories if child.image_count]

    def walk(self) -> Iterator["Directory"]:
        """Yield this directory and its descendants in preorder. The target of several links occurs once."""
        visited = set()
        stack = [self]
        while stack:
            directory = stack.pop()
            if directory.real_path not in visited:
                visited.add(directory.real_path)
                stack.extend(reversed(directory.subdirectories))
                yield directory

    def list_images(self) -> list[str]:
        return [path for directory in self.walk() for path in directory.images]

    def list_other_files(self) -> list[str]:
        return [path for directory in self.walk() for path in directory.other_files]

    def list_files(self) -> list[str]:
        return self.list_images() + self.list_other_files()

    def get_relative_path(self, file_path: str) -> str:
        """Return the path of a descendant file relative to this directory, with forward slashes."""
        return file_path[len(self._prefix) :].replace(os.sep, "/")

    def get_parent_names(self, file_path: str) -> list[str]:
        """Return the names of the directories between this one and a descendant file."""
        return self.get_relative_path(file_path).split("/")[:-1]

    def exclude_files(self, paths: Set[str]) -> "Directory":
        """Return a copy of the tree without `paths`."""
        if not paths:
            return self
        return dataclasses.replace(
            self,
            images=[path for path in self.images if path not in paths],
            other_files=[path for path in self.other_files if path not in paths],
            subdirectories=[child.exclude_files(paths) for child in self.subdirectories],
        )

    def select_children(
        self, subdirectories: Iterable["Directory"] = (), image_paths: Iterable[str] = ()
    ) -> "Directory":
        """Return a copy that has only these subdirectories and images."""
        return Directory(self.path, self.real_path, list(image_paths), [], list(subdirectories))

    @functools.cached_property
    def _prefix(self) -> str:
        return _get_prefix(self.path)


def scan_directory(path: Path) -> Directory:
    """Scan everything below `path` that is not hidden. Links are followed, unless they form a cycle."""
    return _scan(path, os.path.realpath(path), ())


def get_file_name(path: str) -> str:
    # String operations are several times faster than pathlib, and these run for every file.
    return path.rpartition(os.sep)[2]


def get_stem(path: str) -> str:
    name = get_file_name(path)
    return name.rpartition(".")[0] or name


def _scan(path: Path, real_path: str, ancestors: tuple[str, ...]) -> Directory:
    with os.scandir(path) as iterator:
        entries = [entry for entry in iterator if not _is_system_file(entry.name)]
    entries.sort(key=lambda entry: entry.name)
    prefix = _get_prefix(path)
    ancestors = (*ancestors, real_path)
    directory = Directory(path, real_path, [], [], [])
    for entry in entries:
        if not entry.is_dir():
            files = directory.images if images.is_image(entry.name) else directory.other_files
            files.append(prefix + entry.name)
        elif not entry.is_symlink():
            directory.subdirectories.append(
                _scan(path / entry.name, real_path + os.sep + entry.name, ancestors)
            )
        elif not any(Path(ancestor).is_relative_to(Path(entry).resolve()) for ancestor in ancestors):
            directory.subdirectories.append(_scan(path / entry.name, os.path.realpath(entry), ancestors))
    return directory


def _is_system_file(name: str) -> bool:
    return images.is_hidden(name) or name in ("lost+found", "$RECYCLE.BIN", "System Volume Information")


def _get_prefix(path: Path) -> str:
    """Return what precedes the names of the entries of `path`. It is empty for the current directory."""
    return str(path / "_")[:-1]
