"""Hashes of the groups that a model was fitted on, by which other images of a training patient are found."""

from collections.abc import Iterable
from pathlib import PurePath

import numpy as np
import xxhash
from jaxtyping import UInt64

from cnn_jax.data.source import SINGLETON_GROUP_PREFIX, Source

# For each example: a hash of its group's name, and a hash of that name together with its file name.
GroupRecords = UInt64[np.ndarray, "n 2"]


def merge_group_records(records: Iterable[GroupRecords] = ()) -> GroupRecords:
    return np.unique(np.concatenate([np.zeros((0, 2), np.uint64), *records]), axis=0)


def create_group_records(source: Source) -> GroupRecords:
    records = _hash_examples(source)
    return records[records[:, 0] != 0]


def find_recorded_groups(
    source: Source, records: GroupRecords, is_recorded_content: np.ndarray
) -> np.ndarray:
    """Return a mask of the examples of `source` whose groups are in `records`.

    A group does not count if one of its recorded file names now has other content, according to
    `is_recorded_content`. The names are then those of another data set that is numbered in the same way.
    """
    if source.groups is None or not len(records):
        return np.zeros(len(source), bool)
    group_hashes, name_hashes = _hash_examples(source).T
    reused_groups = group_hashes[np.isin(name_hashes, records[:, 1]) & ~is_recorded_content]
    return np.isin(group_hashes, records[:, 0]) & ~np.isin(group_hashes, reused_groups)


def _hash_examples(source: Source) -> GroupRecords:
    """An example without a group has a row of zeros."""
    records = np.zeros((len(source), 2), np.uint64)
    for index, group in enumerate([] if source.groups is None else source.groups.tolist()):
        if not str(group).startswith(SINGLETON_GROUP_PREFIX):
            texts = str(group), f"{group}/{PurePath(source.name(index)).name}"
            records[index] = [xxhash.xxh3_64_intdigest(text.encode(errors="replace")) for text in texts]
    return records
