"""Recognizes tables of bounding boxes and run-length encoded masks."""

import re

from cnn_jax.data.readers.column_names import name_matches, normalize_name
from cnn_jax.data.readers.tabular.table import Table
from cnn_jax.errors import UserError, listing

_BOX_ANCHORS = (
    ("x", "y"),
    ("xmin", "ymin"),
    ("left", "top"),
    ("cx", "cy"),
    ("xc", "yc"),
    ("xcenter", "ycenter"),
    ("centerx", "centery"),
)
_BOX_COORDINATES = (
    {"xmin", "ymin", "xmax", "ymax"},
    {"minx", "miny", "maxx", "maxy"},
    {"x1", "y1", "x2", "y2"},
    {"x0", "y0", "x1", "y1"},
    {"left", "top", "right", "bottom"},
    *({x, y, width, height} for x, y in _BOX_ANCHORS for width, height in (("w", "h"), ("width", "height"))),
)
_BOX_PATTERN = r"(b|bounding)?box(es)?"
_RUN_LENGTH_PATTERN = r"encodedpixels|(mask)?rle(mask|encoding|string)?|runlength(encoding)?"


def raise_for_unsupported_task(table: Table, task: str) -> None:
    """Raise UserError for boxes or run-length masks, unless `task` selects other targets."""
    if task in ("auto", "segmentation"):
        for name in table.columns:
            if name_matches(name, _RUN_LENGTH_PATTERN) or _has_run_lengths(table, name):
                raise UserError(
                    f"{table.path} has run-length encoded segmentation masks in {name}, which are not "
                    "supported. Save them as mask images, or set data.target_columns to another column."
                )
    box_columns = _find_box_columns(table) if task == "auto" else []
    if box_columns:
        raise UserError(
            f"{table.path} has bounding boxes ({listing(box_columns)}), and object detection is not "
            "supported. To predict one class or fixed numbers for each image, set data.target_columns."
        )


def _find_box_columns(table: Table) -> list[str]:
    by_coordinate = {re.sub(f"^{_BOX_PATTERN}", "", normalize_name(name)): name for name in table.columns}
    has_keypoints = "x3" in by_coordinate or {"x0", "x2"} <= by_coordinate.keys()
    for coordinates in _BOX_COORDINATES:
        if coordinates <= by_coordinate.keys() and not has_keypoints:
            return [name for coordinate, name in by_coordinate.items() if coordinate in coordinates]
    return [
        name
        for name in table.columns
        if name_matches(name, _BOX_PATTERN)
        and any(len(re.findall(r"[\d.]+", cell)) >= 4 for cell in table.sample_cells(name))
    ]


def _has_run_lengths(table: Table, name: str) -> bool:
    """Return whether the cells are pairs of a start and a length, in order and without overlap."""
    longest = 0
    for cell in table.sample_cells(name):
        tokens = cell.split()
        if tokens == ["-1"]:  # an empty mask
            continue
        if len(tokens) % 2 or not all(map(str.isdecimal, tokens)):
            return False
        starts = list(map(int, tokens[::2]))
        lengths = list(map(int, tokens[1::2]))
        runs = zip(starts, lengths, starts[1:], strict=False)
        if not all(start < start + length <= next_start for start, length, next_start in runs):
            return False
        longest = max(longest, len(starts))
    return longest >= 3
