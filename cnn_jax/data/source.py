"""What every reader returns: examples by index."""

import abc
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

# An example as it is stored: an array, an image file, or an image file's bytes.
Raw = np.ndarray | Path | bytes
SINGLETON_GROUP_PREFIX = "#row "  # of the group that stands for one example without a group


def digest(example: Raw) -> int:
    """64 bits that follow from its bytes. A file that cannot be read has 0, and the loader names it."""
    try:
        content = example.read_bytes() if isinstance(example, Path) else example
    except OSError:
        return 0
    return xxhash.xxh3_64_intdigest(content.tobytes() if isinstance(content, np.ndarray) else content)


class Labels(NamedTuple):
    """What is to be predicted of each example."""

    task: str
    classes: tuple[str, ...]
    # A row an example. In classification its index into `classes`, in regression its numbers, and in
    # segmentation its mask's pixels of each class.
    targets: np.ndarray
    colors: tuple[str, ...] = ()  # in segmentation, the color of each class, if the masks have colors


class Source(abc.ABC):
    """One split of a data set."""

    groups: np.ndarray | None = None  # a name for each example. Those of one group stay in one split
    # An integer for each example, shared within a group and by duplicates. None if duplicates add nothing.
    clusters: np.ndarray | None = None
    columns: Mapping[str, str] = {}  # of a table: the config keys that name its columns, as they were found

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @property
    @abc.abstractmethod
    def labels(self) -> Labels: ...

    @property
    def task(self) -> str:
        return self.labels.task

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels.classes

    @property
    def targets(self) -> np.ndarray:
        return self.labels.targets

    @property
    def sampling_units(self) -> np.ndarray | None:
        """Each example's unit of splitting and of confidence intervals, or None if all are independent."""
        return self.groups if self.clusters is None else self.clusters

    @property
    def class_sizes(self) -> np.ndarray:
        """Each class's examples, or in segmentation its pixels."""
        if self.task == "segmentation":
            return self.targets.sum(0)
        return np.bincount(self.targets, minlength=len(self.classes))

    @abc.abstractmethod
    def read(self, indices: np.ndarray) -> Sequence[Raw] | np.ndarray:
        """The examples at `indices`. Safe to call from several threads."""

    @abc.abstractmethod
    def mask(self, index: int) -> Raw:
        """In segmentation, an example's mask as it is stored."""

    def digests(self, indices: np.ndarray) -> np.ndarray:
        """Of the examples at `indices`, as they are stored."""
        return np.array([digest(example) for example in self.read(indices)], np.uint64)

    def name(self, index: int) -> str:
        """What to call an example in a message."""
        return f"example {index}"

    @property
    def unchecked(self) -> bool:
        """Whether an example might turn out to be unreadable, as a loose file can."""
        return False

    @property
    def shard_lengths(self) -> list[int]:
        return [len(self)]


class Examples(Source):
    """From an array of shape (n, ..., channels), or from a list of files. Likewise the masks."""

    def __init__(
        self,
        inputs: np.ndarray | list[str],
        labels: Labels,
        masks: Sequence[Raw] | np.ndarray = (),
        groups: np.ndarray | None = None,
        split: str = "",
    ) -> None:
        self._inputs, self._labels, self._masks, self._split = inputs, labels, masks, split
        self.groups = groups

    def __len__(self) -> int:
        return len(self._inputs)

    @property
    def labels(self) -> Labels:
        return self._labels

    def read(self, indices: np.ndarray) -> Sequence[Raw] | np.ndarray:
        inputs = self._inputs
        return inputs[indices] if isinstance(inputs, np.ndarray) else [Path(inputs[i]) for i in indices]

    def mask(self, index: int) -> Raw:
        return self._masks[index]

    def name(self, index: int) -> str:
        if self.unchecked:
            return self._inputs[index]
        return super().name(index) + (self._split and f" of {self._split}")

    @property
    def unchecked(self) -> bool:
        return isinstance(self._inputs, list)


class Selection(Source):
    """Chosen examples of several sources laid end to end, labelled by one list of classes."""

    def __init__(self, parts: Sequence[Source], rows: np.ndarray, labels: Labels) -> None:
        starts = np.cumsum([0, *map(len, parts)])
        self.rows, self._parts, self._labels = rows, parts, labels
        self._part = np.searchsorted(starts, rows, side="right") - 1
        self._index, self.columns = rows - starts[self._part], parts[0].columns
        if any(parts[index].groups is not None for index in np.unique(self._part)):
            self.groups = concatenate_groups(parts)[rows]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> Labels:
        return self._labels

    def subset(self, kept: np.ndarray) -> "Selection":
        """The examples that a boolean mask or an array of indices selects."""
        subset = Selection(self._parts, self.rows[kept], self._labels._replace(targets=self.targets[kept]))
        subset.clusters = None if self.clusters is None else self.clusters[kept]
        return subset

    def mask(self, index: int) -> Raw:
        return self._parts[self._part[index]].mask(self._index[index])

    def read(self, indices: np.ndarray) -> Sequence[Raw] | np.ndarray:
        part, index = self._part[indices], self._index[indices]
        if (part == part[0]).all():
            return self._parts[part[0]].read(index)
        return [self._parts[p].read(np.array([i]))[0] for p, i in zip(part, index, strict=True)]

    def digests(self, indices: np.ndarray) -> np.ndarray:
        found, parts = np.zeros(len(indices), np.uint64), self._part[indices]
        for part in np.unique(parts):
            found[parts == part] = self._parts[part].digests(self._index[indices[parts == part]])
        return found

    def name(self, index: int) -> str:
        return self._parts[self._part[index]].name(self._index[index])

    @property
    def unchecked(self) -> bool:
        return any(part.unchecked for part in self._parts)


def concatenate_groups(parts: Sequence[Source]) -> np.ndarray:
    """Return the groups of `parts` laid end to end. An example without a group is a group of its own."""
    groups = []
    start = 0
    for part in parts:
        rows = np.arange(start, start + len(part))
        groups.append(
            np.char.add(SINGLETON_GROUP_PREFIX, rows.astype(str)) if part.groups is None else part.groups
        )
        start += len(part)
    return np.concatenate(groups)


_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "dev", "publictest"),
    "test": ("test", "testing", "t10k", "privatetest"),
}


def split_role(name: str) -> str | None:
    """Which of train, validation and test a name stands for, as in `Val` or `training_set`."""
    word = re.sub(r"[ _-]?(set|data|dataset|images)$", "", name.casefold())
    return next((role for role, spellings in _SPELLINGS.items() if word in spellings), None)


def role_in(name: str) -> str | None:
    """The role that a word of a longer name stands for, as in seg_train or GalaxyTest.h5."""
    return next(filter(None, map(split_role, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))), None)


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted with numbers by value, so that class 2 comes before class 10."""

    def key(name: str) -> tuple[list[str | int], str]:
        return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"(\d+)", name))], name

    return sorted(names, key=key)
