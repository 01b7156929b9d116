"""An array that gives each example's split, as a table's split column does."""

from collections.abc import Iterable

import numpy as np

from cnn_jax.data.readers import split_flags
from cnn_jax.data.readers.column_names import SPLIT_PATTERN, name_matches, normalize_name
from cnn_jax.data.source import split_role
from cnn_jax.errors import UserError, listing


def find_split_keys(keys: Iterable[str], split_column: str) -> list[str]:
    """Return the key that `split_column` names, or else one such as split, or else those such as is_test."""
    if split_column == "none":
        return []
    keys = list(keys)
    if split_column:
        return [key for key in keys if normalize_name(str(key)) == normalize_name(split_column)][:1]
    flag_keys = [key for key in keys if name_matches(str(key), "is.*") and split_flags.get_flag_split(key)]
    return [key for key in keys if name_matches(str(key), SPLIT_PATTERN)][:1] or flag_keys


def parse_split_arrays(arrays: dict[str, np.ndarray], source_name: str, is_explicit: bool) -> np.ndarray:
    """Return each example's split name. `is_explicit` says that data.split_column names the array."""
    columns = {key: array.astype(str).ravel().tolist() for key, array in arrays.items()}
    if all(split_flags.is_flag_column(key, cells) for key, cells in columns.items()):
        return np.array(split_flags.parse_flags(columns, source_name, is_explicit))
    key, cells = next(iter(columns.items()))
    split_names = {cell: split_role(cell) for cell in dict.fromkeys(cells)}
    unknown_values = [cell for cell, split_name in split_names.items() if not split_name]
    if unknown_values:
        raise UserError(
            f"{source_name} has the values {listing(unknown_values, 3)} in {key}. Write train, validation or "
            "test, or set data.split_column=none."
        )
    return np.array([split_names[cell] for cell in cells])
