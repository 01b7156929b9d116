"""The record of a run's examples, and of those that its transfer sources trained on: examples.npz."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cnn_jax.data.fingerprints import Fingerprints
from cnn_jax.data.group_records import GroupRecords, merge_group_records
from cnn_jax.data.source import Source
from cnn_jax.errors import listing

FITTED_ROLES = ("train", "validation")  # the splits that influence a model
INHERITED_PREFIX = "inherited_"


@dataclass(frozen=True)
class Manifest:
    """Fingerprints by split role. An empty manifest stands for a model whose examples are unknown."""

    splits: dict[str, Fingerprints] = field(default_factory=dict)
    inherited: dict[str, Fingerprints] = field(default_factory=dict)  # of all transfer sources together
    # Each split's rows in the source, whose splits are laid end to end. Checkpoint format 4 has none.
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    source_size: int = 0
    groups: GroupRecords = field(default_factory=merge_group_records)  # of the train and validation splits
    inherited_groups: GroupRecords = field(default_factory=merge_group_records)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Manifest":
        """In checkpoint format 4, each split has one array of checksums under its role."""
        if "source_size" not in arrays:
            return cls({role: Fingerprints.from_checksums(checksums) for role, checksums in arrays.items()})
        names = [key.removesuffix("/checksums") for key in arrays if key.endswith("/checksums")]
        parts = {
            name: Fingerprints(*(arrays[f"{name}/{key}"] for key in Fingerprints._fields)) for name in names
        }
        splits = {name: part for name, part in parts.items() if not name.startswith(INHERITED_PREFIX)}
        inherited = {name.removeprefix(INHERITED_PREFIX): parts[name] for name in parts if name not in splits}
        rows = {role: arrays[f"{role}/rows"] for role in splits if f"{role}/rows" in arrays}
        return cls(
            splits, inherited, rows, int(arrays["source_size"]), arrays["groups"], arrays["inherited_groups"]
        )

    def to_arrays(self) -> dict[str, Any]:
        parts = self.splits | {INHERITED_PREFIX + role: part for role, part in self.inherited.items()}
        arrays = {f"{name}/{key}": x for name, part in parts.items() for key, x in part._asdict().items()}
        arrays |= {f"{role}/rows": rows for role, rows in self.rows.items()}
        arrays |= {"groups": self.groups, "inherited_groups": self.inherited_groups}
        return arrays | {"source_size": np.array(self.source_size)}

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **self.to_arrays())
        return buffer.getvalue()

    @property
    def fitted(self) -> dict[str, Fingerprints]:
        """By role, the distinct examples that this model or a transfer source trained or validated on."""
        fitted = {}
        for role in FITTED_ROLES:
            parts = [examples[role] for examples in (self.splits, self.inherited) if role in examples]
            if parts:
                merged = Fingerprints.concatenate(parts)
                fitted[role] = merged.take(np.unique(merged.checksums, return_index=True)[1])
        return fitted

    @property
    def fitted_groups(self) -> GroupRecords:
        return merge_group_records([self.groups, self.inherited_groups])

    def inherit(self) -> "Manifest":
        """Return what a transfer run from this model starts with."""
        return Manifest(inherited=self.fitted, inherited_groups=self.fitted_groups)

    @property
    def all_fingerprints(self) -> Fingerprints:
        empty = Fingerprints.from_checksums(np.zeros(0, np.uint64))
        return Fingerprints.concatenate([empty, *self.splits.values(), *self.inherited.values()])

    def hash_contents(self, roles: tuple[str, ...]) -> str:
        """Return a hash of the examples in the splits `roles`, whatever their order."""
        digest = hashlib.sha256()
        for role in roles:
            if role in self.splits:
                digest.update(role.encode() + np.sort(self.splits[role].checksums).astype("<u8").tobytes())
        return digest.hexdigest()[:16]

    def describe_changes(self, current: "Manifest", by_role: Mapping[str, Source]) -> str:
        """Describe how `current`, the manifest of `by_role`, differs. Empty if it does not, or if this is."""
        before, after = ({role: x.checksums for role, x in m.splits.items()} for m in (self, current))
        if not before:
            return ""
        if before.keys() == after.keys() and all(np.array_equal(before[role], after[role]) for role in after):
            return ""
        old_checksums = np.concatenate(list(before.values()))
        changed_names = [
            by_role[role].name(int(index))
            for role, checksums in after.items()
            for index in np.flatnonzero(~np.isin(checksums, old_checksums))
        ]
        if changed_names:
            return f"new or changed: {listing(changed_names, 3)}"
        new_count = sum(map(len, after.values()))
        if len(old_checksums) != new_count:
            return f"{len(old_checksums):,} examples have become {new_count:,}"
        return "the order, labels or groups of the examples have changed"
