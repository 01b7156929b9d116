"""Reads the layouts whose labels are directory names, file names or the rows of a table."""

from collections.abc import Iterator

from cnn_jax.console import log_info
from cnn_jax.data.readers.layouts import (
    class_directories,
    file_names,
    names,
    table_metadata,
    table_roles,
    unsupported,
)
from cnn_jax.data.readers.layouts.class_conflicts import check_class_directories
from cnn_jax.data.readers.layouts.examples import Example, build_class_sources
from cnn_jax.data.readers.layouts.image_tables import ImageTable
from cnn_jax.data.readers.layouts.scan import Scan, skip_wrappers
from cnn_jax.data.readers.layouts.split_directories import find_split_directories
from cnn_jax.data.readers.layouts.table_examples import read_label_tables
from cnn_jax.data.source import Source
from cnn_jax.errors import listing


class ImageLabelReader:
    """Finds the splits and the candidate class directories once, for each way of reading them."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._is_automatic = scan.settings.layout == "auto"
        self.root = skip_wrappers(scan.root)
        accept_holdout = scan.settings.split_column != "none"
        self._splits = find_split_directories(self.root, accept_holdout) or {"train": self.root}
        self._directories = class_directories.select_class_directories(self._splits, not self._is_automatic)
        self._examples = class_directories.list_class_examples(self._splits, self._directories)
        fallback_name = max(self._splits, key=lambda name: len(self._directories[name]))
        self._main_split = "train" if "train" in self._splits else fallback_name

    @property
    def class_directory_count(self) -> int:
        return len(self._directories[self._main_split])

    @property
    def _class_names(self) -> list[str]:
        return [directory.name for directory in self._directories[self._main_split]]

    def find_label_tables(self) -> list[ImageTable]:
        """Return the tables that may label the images, or none if the class directories do."""
        settings = self._scan.settings
        all_tables = self._scan.tables
        tables = [table for table in all_tables if not table.is_text_list]
        if settings.layout == "table" or settings.target_columns or settings.path_column:
            return tables or all_tables
        parent = self._splits[self._main_split]
        if self.class_directory_count < 2 or 2 * len(parent.images) > parent.image_count:
            return tables if any(map(table_roles.has_value_column, tables)) else []
        outer_tables = [table for table in tables if table.path.parent in self.root.path.parents]
        if any(map(table_roles.list_target_columns, outer_tables)):
            return outer_tables  # as in labels.csv beside images/cat/ and images/dog/
        class_by_image = {example.path: example.class_name for example in self._examples}
        if not table_roles.overrides_classes(all_tables, class_by_image):
            return []
        log_info(
            f"The labels come from a table, not from the directories ({listing(self._class_names, 3)}). "
            "To use those, set data.layout=class_directories."
        )
        return tables or all_tables

    def read_tables(self, tables: list[ImageTable]) -> dict[str, Source]:
        scan = self._scan
        table_paths = table_roles.select_label_tables(tables, self.root)
        table_paths = table_roles.add_sibling_tables(table_paths, scan.root)
        scan.check_training_split(table_paths)
        sources = read_label_tables(table_paths, scan.root, self._splits, scan.settings)
        scan.inventory.mark_used(table_paths.values())
        scan.inventory.mark_used(table.path for table in tables if not table_roles.list_target_columns(table))
        scan.inventory.mark_unlabelled(scan.root.list_images())
        return sources

    def read_class_directories(self) -> dict[str, Source]:
        settings = self._scan.settings
        examples = self._examples
        if self._is_automatic:
            for split_name, parent in self._splits.items():
                unsupported.check_class_formats(parent)
                if split_name == self._main_split:
                    check_class_directories(self._scan.root, parent, self._directories[split_name])
        if class_directories.has_classes_below_subjects(self._directories[self._main_split], settings):
            examples = class_directories.swap_classes_and_subjects(examples)
            log_info(
                "The classes are the inner directories. For the outer, set data.layout=class_directories."
            )
        elif self._is_automatic:
            if settings.split_column != "none" and list(self._splits) == ["train"]:
                class_directories.apply_inner_splits(examples, self.root)
            class_directories.check_subject_classes(self._directories[self._main_split])
        return self._build_sources(examples + self._label_remaining_splits(examples))

    def read_file_names(self) -> dict[str, Source]:
        """Return no sources if the file names contain no classes."""
        settings = self._scan.settings
        examples = file_names.list_file_name_examples(self._splits, settings)
        if not examples:
            return {}
        class_names = sorted({example.class_name for example in examples})
        if self._is_automatic and (settings.task == "auto" or len(class_names) == 1):
            unsupported.check_annotations(self._scan.root)
        log_info(f"The classes are taken from the file names: {listing(class_names, 3)}")
        return self._build_sources(examples)

    def _label_remaining_splits(self, training: list[Example]) -> list[Example]:
        examples = []
        for split_name, directory in self._splits.items():
            if self._directories[split_name]:
                continue
            labelled, used_tables = table_metadata.label_from_tables(
                split_name, directory, training, self._scan.tables
            )
            self._scan.inventory.mark_used(table.path for table in used_tables)
            examples += labelled or file_names.label_by_known_classes(split_name, directory, training)
        return examples

    def _build_sources(self, examples: list[Example]) -> dict[str, Source]:
        scan = self._scan
        split_names = {example.split_name for example in examples}
        scan.check_training_split(split_names, {example.class_name for example in examples})
        scan.apply_table_splits(examples)
        scan.assign_groups(examples)
        scan.inventory.mark_unlabelled(self._list_images_without_class_directories())
        return build_class_sources(examples, self.root.path, scan.settings.task)

    def _list_images_without_class_directories(self) -> Iterator[str]:
        """Yield the images that may be unlabelled data, unlike a preview or a directory of figures."""
        for split_name, directory in self._splits.items():
            if not self._directories[split_name]:
                yield from directory.list_images()
            elif 10 * len(directory.images) > directory.image_count:
                yield from directory.images
        for parent in (self.root, *self._splits.values()):
            for child in parent.image_subdirectories:
                is_test = names.find_split_name(child.name) == "test"
                if names.is_unlabelled_name(child.name) or (
                    is_test and not class_directories.has_classes(child)
                ):
                    yield from child.list_images()
