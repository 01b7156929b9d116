"""Takes splits, groups and missing labels from tables, for examples that a directory layout has labelled."""

import collections
import re

from cnn_jax.console import log_info
from cnn_jax.data.readers import group_ids, split_flags
from cnn_jax.data.readers.column_names import CLASS_PATTERN, GROUP_PATTERNS, name_matches, normalize_name
from cnn_jax.data.readers.layouts.examples import Example
from cnn_jax.data.readers.layouts.image_tables import ImageTable
from cnn_jax.data.readers.layouts.table_roles import match_classes
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.readers.tabular.cells import is_missing
from cnn_jax.data.source import split_role
from cnn_jax.errors import UserError, listing

_LIST_NAME = re.compile(r"(?P<split>[a-z]+?)[ _-]?(list|files|ids|images|split)?")


def apply_table_groups(
    examples: list[Example], tables: list[ImageTable], column_name: str
) -> list[ImageTable]:
    """Set `Example.group` from a group column, by default one named as such. Return the tables used."""
    class_by_image = {example.path: example.class_name for example in examples}
    patterns = [re.escape(normalize_name(column_name))] if column_name else GROUP_PATTERNS
    group_by_image: dict[str, str] = {}
    used_tables = []
    for table in tables:
        candidates = [name for pattern in patterns for name in table.columns if name_matches(name, pattern)]
        if not column_name:  # a column named group may hold the classes, such as control and treated
            candidates = [
                name for name in candidates if not match_classes(table.get_values(name), class_by_image)
            ]
        if candidates:
            group_by_image |= table.get_values(candidates[0])
            used_tables.append(table)
            log_info(
                f"Grouped by the column {candidates[0]!r} of {table.path}. "
                "To split by image, set data.group_column=none."
            )
    if not used_tables:
        return []
    cells = (group_by_image.get(example.path, "").casefold() for example in examples)
    groups = ["" if is_missing(cell) else re.sub(r"^(\d+)[.,]0$", r"\1", cell) for cell in cells]
    for example, group in zip(examples, group_ids.merge_spellings(groups), strict=True):
        example.group = group
    # A split that the tables do not describe at all is disjoint from the others by the user's own choice.
    described_splits = {example.split_name for example in examples if example.group} or {"train"}
    ungrouped = [
        example.path for example in examples if not example.group and example.split_name in described_splits
    ]
    if ungrouped:
        raise UserError(
            f"{used_tables[0].path} has a group column, but gives no group for {listing(ungrouped, 3)}. "
            "Add the groups with unambiguous paths, or set data.group_column=none."
        )
    return used_tables


def find_table_splits(
    examples: list[Example], tables: list[ImageTable], column_name: str
) -> tuple[dict[str, str], list[ImageTable]]:
    """Return the split of each image by a split column or by lists such as train.txt, and the tables used."""
    paths = {example.path for example in examples}
    class_names = {example.class_name for example in examples}
    # In a one-hot table of the classes bus and train, the latter is no split flag.
    candidates = [_read_split_column(table, column_name, class_names) for table in tables]
    lists_by_directory = collections.defaultdict(list)
    for table in tables:
        lists_by_directory[table.path.parent].append(table)
    candidates += [_read_split_lists(lists) for lists in lists_by_directory.values()]

    def count_matches(candidate: tuple[dict[str, str], list[ImageTable]]) -> tuple[int, int]:
        """Pascal VOC's detection lists include its segmentation images, among many others."""
        return len(paths & candidate[0].keys()) - len(candidate[0].keys() - paths), len(candidate[0])

    split_by_image, used_tables = max(candidates, key=count_matches, default=({}, []))
    split_names = {split_by_image[path] for path in paths & split_by_image.keys()}
    if (
        "train" not in split_names
        or len(split_names) < 2
        or 2 * len(paths & split_by_image.keys()) < len(paths)
    ):
        return {}, []
    log_info(
        f"The splits are those of {listing(table.path for table in used_tables)}. "
        "To ignore them, set data.split_column=none."
    )
    return split_by_image, used_tables


def label_from_tables(
    split_name: str, directory: Directory, training: list[Example], tables: list[ImageTable]
) -> tuple[list[Example], list[ImageTable]]:
    """Label a split without class directories by a column of training classes, as in Tiny ImageNet."""
    class_by_image = {example.path: example.class_name for example in training}
    paths = directory.list_images()
    for table in tables:
        listed_paths = [path for path in paths if path in table.row_by_image]
        for column_name in table.columns if listed_paths else ():
            class_by_value = _map_values_to_classes(column_name, tables, class_by_image)
            values = table.get_values(column_name)
            if all(values[path] in class_by_value for path in listed_paths):
                return [
                    Example(
                        path,
                        split_name,
                        directory.get_relative_path(path),
                        class_by_value[values[path]],
                        (),
                        tuple(directory.get_parent_names(path)),
                    )
                    for path in listed_paths
                ], [table]
    return [], []


def _map_values_to_classes(
    column_name: str, tables: list[ImageTable], class_by_image: dict[str, str]
) -> dict[str, str]:
    """Either a table of the training images shows what a column's values mean, or they are class names."""
    class_names = set(class_by_image.values())
    for table in tables:
        if column_name in table.columns:
            class_by_value = match_classes(table.get_values(column_name), class_by_image)
            if set(class_by_value.values()) == class_names:
                return class_by_value
    if not all(name.isdecimal() for name in class_names):
        return {name: name for name in class_names}
    if not name_matches(column_name, f"{CLASS_PATTERN}|target|2"):  # sizes are numbers too
        return {}
    return {spelling: name for name in class_names for spelling in (name, str(int(name)))}


def _read_split_column(
    table: ImageTable, column_name: str, class_names: set[str]
) -> tuple[dict[str, str], list[ImageTable]]:
    for name, cells in table.columns.items():
        if column_name and normalize_name(name) != normalize_name(column_name):
            continue
        if all(map(split_role, set(cells))):
            return {path: str(split_role(cell)) for path, cell in table.get_values(name).items()}, [table]
    flag_names = split_flags.find_flag_columns(table.columns)
    flags = {name: table.columns[name] for name in flag_names if name not in class_names}
    if not flags or (column_name and normalize_name(column_name) not in map(normalize_name, flags)):
        return {}, []
    split_names = split_flags.parse_flags(flags, str(table.path), bool(column_name))
    return {path: split_names[row] for path, row in table.row_by_image.items()}, [table]


def _read_split_lists(tables: list[ImageTable]) -> tuple[dict[str, str], list[ImageTable]]:
    by_split = {}
    for table in tables:
        match = _LIST_NAME.fullmatch(table.path.stem.casefold())
        if match:
            by_split[split_role(match["split"]) or match["split"]] = table
    if "trainval" in by_split:
        by_split.setdefault("train", by_split["trainval"])
    used = {name: by_split[name] for name in ("train", "validation", "test") if name in by_split}
    # An image that is listed twice stays in the later split, which keeps it out of training.
    return {path: name for name, table in used.items() for path in table.row_by_image}, list(used.values())
