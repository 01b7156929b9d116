"""The values that configs of checkpoint formats 1 to 4 imply for the keys that they lack."""

from collections.abc import Mapping
from typing import Any

# By section, each key whose default differs from the behaviour before the key existed.
IMPLIED_VALUES: dict[str, dict[str, Any]] = {
    "data": {
        "array_axes": "images",
        "mask_values": "classes",
        "background_class": "none",
        "legacy_decoding": True,
        "normalization": "dataset",
        "resize": "stretch",
        "shuffle_slices": False,
    },
    "train": {"calibrate": False},
    "transfer": {"probe_fallback": False},
}


def migrate_data_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    return IMPLIED_VALUES["data"] | dict(stored)


def find_implied_values(stored_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dotted keys that a workdir's config.json lacks, with the values that its run began with."""
    if "implied" in stored_config.get("found", {}):  # a resumed run has written its config.json again
        return stored_config["found"]["implied"]
    return {
        f"{section}.{key}": value
        for section, values in IMPLIED_VALUES.items()
        for key, value in values.items()
        if key not in stored_config.get(section, {})
    }
