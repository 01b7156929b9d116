"""The identity of the model and the inputs that an output was computed from."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

# An output's record holds at most this many input digests, so its size does not depend on the input count.
MAX_SAMPLE_SIZE = 256
_DIGEST_BYTES = 8


@dataclass(frozen=True)
class ModelIdentity:
    """A model, identified by its weights or by the workdir, file or Hugging Face id that it came from."""

    address: str = ""
    digest: int = 0

    def matches(self, other: "ModelIdentity") -> bool:
        """Return whether both have equal weights (a moved run) or one address (a run trained further)."""
        return self.digest == other.digest or (bool(self.address) and self.address == other.address)


@dataclass(frozen=True)
class InputSummary:
    """The stored form of an `InputSet`."""

    paths: tuple[str, ...]
    sample: tuple[int, ...]  # the smallest digests, which are a uniform random sample of the inputs
    count: int


@dataclass(frozen=True, eq=False)
class InputSet:
    """The inputs of one command."""

    paths: frozenset[str] = frozenset()  # the absolute files and directories that were named
    digests: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # sorted and unique

    @classmethod
    def create(cls, paths: Iterable[str], digests: Iterable[int]) -> "InputSet":
        return cls(frozenset(paths), np.unique(np.fromiter(digests, np.uint64)))

    def exclude(self, digests: Iterable[int]) -> "InputSet":
        return dataclasses.replace(self, digests=np.setdiff1d(self.digests, np.fromiter(digests, np.uint64)))

    def summarize(self) -> InputSummary:
        sample = tuple(self.digests[:MAX_SAMPLE_SIZE].tolist())
        return InputSummary(tuple(sorted(self.paths)), sample, len(self.digests))

    def includes(self, earlier: InputSummary) -> bool:
        """Return whether these inputs are the `earlier` ones, which may have moved or gained files.

        A minority of the earlier files may have been deleted or edited, but none may be merely omitted.
        """
        retained_count = sum(map(self._contains, earlier.sample))
        if retained_count == earlier.count:
            return True
        return 2 * retained_count > len(earlier.sample) and not self.find_omitted_paths(earlier)

    def find_omitted_paths(self, earlier: InputSummary) -> list[str]:
        """Return the `earlier` paths that still exist and are neither among `paths` nor below one."""
        return [
            path
            for path in earlier.paths
            if self.paths.isdisjoint([path, *map(str, Path(path).parents)]) and os.path.lexists(path)
        ]

    def _contains(self, digest: int) -> bool:
        index = self.digests.searchsorted(np.uint64(digest))
        return bool(index < len(self.digests) and int(self.digests[index]) == digest)


@dataclass(frozen=True)
class Origin:
    """What an output is computed from."""

    command: str  # such as "predict", also when the Python API writes the output
    model: ModelIdentity = ModelIdentity()
    inputs: InputSet = InputSet()


def compute_file_digest(path: str | Path) -> int:
    """Return a 64-bit digest of a file's content."""
    with Path(path).open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:_DIGEST_BYTES])


def compute_digest(values: Iterable[Any]) -> int:
    """Return one 64-bit digest of a sequence of strings, bytes and arrays."""
    checksum = hashlib.sha256()
    for value in values:
        array = np.asarray(value)
        checksum.update(f"{array.dtype}{array.shape}".encode())
        if array.dtype.hasobject:
            checksum.update(ascii(array.tolist()).encode())
        else:
            checksum.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return int.from_bytes(checksum.digest()[:_DIGEST_BYTES])
