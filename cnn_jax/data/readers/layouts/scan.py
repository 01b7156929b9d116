"""The state that the stages of layout detection share."""

import functools
import itertools
from collections.abc import Container

from cnn_jax.data.readers.layouts import file_name_groups, names, subjects, table_metadata
from cnn_jax.data.readers.layouts.examples import Example
from cnn_jax.data.readers.layouts.image_tables import ImageTable, find_image_tables
from cnn_jax.data.readers.layouts.inventory import Inventory
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.source import split_role
from cnn_jax.errors import UserError
from cnn_jax.settings import DataSettings


class Scan:
    """A scanned tree. `root` shrinks as files are set aside, and `inventory` records why."""

    def __init__(self, root: Directory, settings: DataSettings) -> None:
        self.root = root
        self.settings = settings
        self.inventory = Inventory(root)

    def set_aside(self, paths: set[str], kind: str) -> None:
        self.inventory.mark_unused(paths, kind)
        self.root = self.root.exclude_files(paths)

    @functools.cached_property
    def tables(self) -> list[ImageTable]:
        """The tables that name images. Set masks aside first, since they have the names of their images."""
        return find_image_tables(self.root) if self.root.image_count else []

    def apply_table_splits(self, examples: list[Example]) -> dict[str, str]:
        """Take splits from tables if no directory gives any, and return the split of each listed image.

        An example that the tables omit is a training example.
        """
        column_name = self.settings.split_column
        if column_name == "none" or any(example.split_name != "train" for example in examples):
            return {}
        split_by_image, used_tables = table_metadata.find_table_splits(examples, self.tables, column_name)
        self.inventory.mark_used(table.path for table in used_tables)
        for example in examples:
            example.split_name = split_by_image.get(example.path, "train")
        return split_by_image

    def assign_groups(self, examples: list[Example]) -> None:
        """Take groups from a table's column, or else from subject directories, or else from file names."""
        column_name = self.settings.group_column
        if column_name == "none":
            return
        used_tables = table_metadata.apply_table_groups(examples, self.tables, column_name)
        self.inventory.mark_used(table.path for table in used_tables)
        if used_tables:
            return
        if column_name not in ("", subjects.FORCED):
            raise UserError(
                f"data.group_column={column_name!r}, but no table of the images in {self.root.path} has that "
                f"column. To group by subdirectory, set data.group_column={subjects.FORCED}."
            )
        subjects.assign_directory_groups(examples, is_forced=column_name == subjects.FORCED)
        if not column_name and not any(example.group for example in examples):
            file_name_groups.assign_file_name_groups(examples)

    def check_training_split(self, split_names: Container[str], class_names: Container[str] = ()) -> None:
        """Raise if the training images are unlabelled, since another split would be trained on instead."""
        if "train" in split_names:
            return
        for directory in itertools.islice(self.root.walk(), 1, None):
            is_split = split_role(directory.name) == "train" and directory.name not in class_names
            if is_split and directory.image_count:
                raise UserError(
                    f"The training images in {directory.path} have no classes or masks, unlike those of the "
                    "other splits. Add them, or give one split as --data."
                )


def skip_wrappers(directory: Directory) -> Directory:
    """Descend while there is one subdirectory with images. Unpacking an archive often adds such a level."""
    while len(directory.image_subdirectories) == 1:
        (child,) = directory.image_subdirectories
        if split_role(child.name) or _is_single_class(child) or len(directory.images) > child.image_count:
            break
        directory = child
    return directory


def _is_single_class(directory: Directory) -> bool:
    """Match cat/1.jpg and cat/images/1.jpg."""
    children = directory.image_subdirectories
    if len(children) == 1 and names.is_images_name(children[0].name):
        return not children[0].image_subdirectories and not directory.other_files
    return not children
