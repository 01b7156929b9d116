"""Converts the input columns of a table to image paths or to an array."""

import collections
import math

import numpy as np

from cnn_jax.data.readers.column_names import name_matches
from cnn_jax.data.readers.tabular.cells import is_number, is_pixel_string
from cnn_jax.data.readers.tabular.labelled_table import LabelledTable
from cnn_jax.data.readers.tabular.number_parser import parse_numbers
from cnn_jax.data.readers.tabular.table import Table
from cnn_jax.errors import UserError


def parse_inputs(labelled: LabelledTable, decimal_mark: str) -> np.ndarray | list[str]:
    """Return image paths, or an array of shape (n, size, size, 1) or (n, length, 1)."""
    table = labelled.table
    names = labelled.roles.inputs
    if len(names) > 1:
        values = parse_numbers([[(table, name)] for name in names], decimal_mark)
        is_image = all(name_matches(name, "pixel.*") for name in names)
    elif table.column_matches(names[0], is_pixel_string):
        values = _parse_pixel_strings(table, names[0])
        is_image = True
    else:
        return resolve_paths(labelled, names[0])
    size = math.isqrt(values.shape[1])
    return values.reshape(-1, size, size, 1) if is_image and size**2 == values.shape[1] else values[..., None]


def resolve_paths(labelled: LabelledTable, name: str) -> list[str]:
    """Return the file that each cell of a column names. A directory column resolves ambiguous names."""
    table = labelled.table
    table.raise_for_error_values(name)
    directory_name = next(
        (other for other in table.columns if name_matches(other, "folder|dir(ectory)?")), ""
    )
    paths = []
    for row, (cell, split_name) in enumerate(zip(table.columns[name], labelled.split_names, strict=True)):
        if not cell:
            raise UserError(f"{table.describe_row(row)} names no image. Fill it in, or delete the row.")
        if directory_name and name == labelled.roles.inputs[0]:
            qualified = f"{table.columns[directory_name][row] or '.'}/{cell}"
            cell = qualified if labelled.lookup.find_matches(qualified, split_name) else cell
        paths.append(labelled.lookup.resolve_path(cell, split_name))
    return paths


def _parse_pixel_strings(table: Table, name: str) -> np.ndarray:
    cells = [cell.strip("[]").replace(",", " ") or "?" for cell in table.columns[name]]
    try:
        return np.loadtxt(cells, np.float32, comments=None, ndmin=2)
    except ValueError:
        length = collections.Counter(len(cell.split()) for cell in cells).most_common(1)[0][0]
        is_valid = [len(tokens) == length and all(map(is_number, tokens)) for tokens in map(str.split, cells)]
        raise UserError(
            f"{table.describe_row(int(np.argmin(is_valid)))}: {name} is not a list of {length} numbers, "
            "as the others are."
        ) from None
