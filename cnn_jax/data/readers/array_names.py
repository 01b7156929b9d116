"""Assigns arrays to splits and roles by their names: x_train pairs with y_train, and so on."""

import re
from collections.abc import Iterable

from cnn_jax.data.readers.column_names import GROUP_PATTERNS, normalize_name
from cnn_jax.data.source import split_role
from cnn_jax.errors import UserError, listing, unknown
from cnn_jax.settings import DataSettings

CLASS_NAME_KEYS = ("classes", "class_names", "label_names", "target_names")

_ROLE_PATTERNS = {
    "inputs": "x|images?|imgs?|inputs?|data|features|signals?",
    "labels": "y|labels?|targets?",
    "masks": "masks?|segmentations?",
    "groups": "|".join(GROUP_PATTERNS),
}


def parse_key(key: str) -> tuple[str, str] | None:
    """Return the split name ("" for none) and the role of an array, or None for an unknown name."""
    for role, pattern in _ROLE_PATTERNS.items():
        split_name = _match_split(key, pattern)
        if split_name is not None:
            return split_name, role
    return None


def is_used_key(key: str, group_column: str = "") -> bool:
    """Return whether the reader needs the array called `key`."""
    is_group = bool(group_column) and _match_split(key, normalize_name(group_column)) is not None
    return key in CLASS_NAME_KEYS or is_group or parse_key(key) is not None


def assign_keys(keys: Iterable[str], source_name: str, settings: DataSettings) -> dict[str, dict[str, str]]:
    """Return the keys of each split by role. Every split has "inputs", and at least one has "labels"."""
    keys = list(keys)
    splits: dict[str, dict[str, str]] = {}
    for key in keys:
        split_name, role = parse_key(key) or ("", "")
        if role:
            other = splits.setdefault(split_name, {}).setdefault(role, key)
            if other != key and role != "groups":
                raise UserError(
                    f"{source_name} has both {other} and {key}. Keep one as the {split_name} {role}."
                )
    group_keys = _find_group_keys(keys, source_name, settings.group_column)
    for split_name, roles in splits.items():
        roles.pop("groups", None)
        if split_name in group_keys:
            roles["groups"] = group_keys[split_name]
        if "masks" in roles and (settings.task == "segmentation" or "labels" not in roles):
            roles["labels"] = roles["masks"]

    splits = {name: roles for name, roles in splits.items() if roles.keys() & {"inputs", "labels"}}
    if "" in splits:
        splits.setdefault("train", splits.pop(""))
    elif "" in group_keys and "train" in splits:
        splits["train"].setdefault("groups", group_keys[""])
    labelled = [name for name, roles in splits.items() if "labels" in roles]
    lacks_inputs = any("inputs" not in roles for roles in splits.values())
    if not labelled or lacks_inputs or ("train" in splits and "train" not in labelled):
        raise UserError(
            f"{source_name} holds {listing(keys, 12) or 'nothing'}, but each split needs inputs and labels: "
            "x_train and y_train, and likewise for test and val, or just x and y."
        )
    return splits


def _find_group_keys(keys: list[str], source_name: str, group_column: str) -> dict[str, str]:
    """Return each split's array of the widest kind of group that any split has."""
    if group_column == "none":
        return {}
    for pattern in [normalize_name(group_column)] if group_column else GROUP_PATTERNS:
        split_names = {key: _match_split(key, pattern) for key in reversed(keys)}
        group_keys = {name: key for key, name in split_names.items() if name is not None}
        if group_keys:
            return group_keys
    if group_column:
        raise unknown(f"data.group_column in {source_name}:", group_column, keys)
    return {}


def _match_split(key: str, pattern: str) -> str | None:
    """Return the split name before or after `pattern` in `key`: "" if there is none, None if no match."""
    name = normalize_name(str(key))
    if re.fullmatch(pattern, name):
        return ""
    for index in range(1, len(name)):
        for split_part, role_part in ((name[:index], name[index:]), (name[index:], name[:index])):
            if re.fullmatch(pattern, role_part) and split_role(split_part):
                return split_role(split_part)
    return None
