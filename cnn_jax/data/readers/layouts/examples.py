"""The labelled files that a layout yields, and their conversion to sources."""

import dataclasses
import os
import zlib
from pathlib import Path

import numpy as np

from cnn_jax.data import labels, masks
from cnn_jax.data.source import Examples, Raw, Source
from cnn_jax.errors import UserError, listing
from cnn_jax.settings import DataSettings


@dataclasses.dataclass(slots=True)
class Example:
    path: str
    split_name: str
    relative_path: str  # below the directory of its split
    class_name: str = ""
    mask_paths: tuple[str, ...] = ()
    subdirectory_names: tuple[str, ...] = ()  # of its ancestors that are neither a split nor a class
    group: str = ""


def group_by_split(examples: list[Example]) -> dict[str, list[Example]]:
    by_split: dict[str, list[Example]] = {}
    for example in examples:
        by_split.setdefault(example.split_name, []).append(example)
    return by_split


def build_class_sources(examples: list[Example], root: Path, task: str) -> dict[str, Source]:
    is_grouped = any(example.group for example in examples)
    sources: dict[str, Source] = {}
    for split_name, members in group_by_split(examples).items():
        # A fixed shuffle, as in TFDS, so that a slice such as train[:10%] has every class.
        members.sort(key=lambda example: zlib.crc32(os.fsencode(example.relative_path)))
        class_names = np.array([example.class_name for example in members])
        sources[split_name] = Examples(
            [example.path for example in members],
            labels.interpret(class_names, task, str(root)),
            groups=build_group_array(members) if is_grouped else None,
        )
    return sources


def build_mask_sources(examples: list[Example], settings: DataSettings) -> dict[str, Source]:
    is_grouped = any(example.group for example in examples)
    sources: dict[str, Source] = {}
    for split_name, members in group_by_split(examples).items():
        paths = [example.path for example in members]
        stored_masks = [_merge_masks(example.mask_paths) for example in members]
        mask_labels = masks.survey(stored_masks.__getitem__, len(paths), paths.__getitem__, settings)
        groups = build_group_array(members) if is_grouped else None
        sources[split_name] = Examples(paths, mask_labels, stored_masks, groups)
    return sources


def build_group_array(examples: list[Example]) -> np.ndarray:
    """An example that has no group forms its own."""
    return np.array(
        [example.group or f"{example.split_name}/{example.relative_path}" for example in examples]
    )


def _merge_masks(paths: tuple[str, ...]) -> Raw:
    """Return the union of the masks, such as x_mask.png and x_mask_1.png for two lesions of one image."""
    if len(paths) == 1:
        return Path(paths[0])
    values = [masks.decode(Path(path)) for path in paths]
    if len({mask.shape for mask in values}) > 1:
        raise UserError(f"The masks {listing(paths)} belong to one image, but differ in size.")
    return np.maximum.reduce(values)
