"""Evidence that sibling directories are not classes, for cases that no other layout explains."""

import itertools
from pathlib import Path

from cnn_jax.data.readers import tables
from cnn_jax.data.readers.column_names import CLASS_PATTERN, get_group_rank, name_matches
from cnn_jax.data.readers.layouts import names, sampling, unsupported
from cnn_jax.data.readers.layouts.image_tables import read_sheets
from cnn_jax.data.readers.layouts.pairing import pair_files
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.readers.tabular.cells import is_number
from cnn_jax.errors import UserError, listing

_MAX_PARALLEL_TREES = 4
_OVERRIDE = "If they are classes, set data.layout=class_directories."


def check_class_directories(root: Directory, parent: Directory, directories: list[Directory]) -> None:
    """Raise if `directories`, which are subdirectories of `parent`, are probably not classes."""
    _check_subject_tables(root, directories)
    _check_container_names(parent, directories)
    _check_unpaired_masks(directories)
    if len(directories) <= _MAX_PARALLEL_TREES:
        for first, second in itertools.combinations(directories, 2):
            _check_parallel_trees(first, second)


def _check_subject_tables(root: Directory, directories: list[Directory]) -> None:
    """Raise for a table that gives each directory a label, as in patient,diagnosis."""
    directory_names = {directory.name for directory in directories}
    are_identifiers = names.are_identifiers(directory_names)
    outside = root.exclude_files({path for directory in directories for path in directory.list_other_files()})
    table_paths = [path for path in outside.list_other_files() if path.casefold().endswith(tables.SUFFIXES)]
    for path in sampling.sample_evenly(table_paths):
        for columns in read_sheets(Path(path)) if len(directories) > 2 else ():
            key_names = [
                name
                for name, cells in columns.items()
                if (are_identifiers or get_group_rank(name) is not None)
                and len(set(cells)) == len(cells)
                and 2 * len(directory_names.intersection(cells)) > len(directory_names)
            ]
            has_labels = any(
                _may_be_labels(cells) for name, cells in columns.items() if name not in key_names
            )
            if key_names and has_labels and not name_matches(key_names[0], CLASS_PATTERN):
                raise UserError(
                    f"{path} describes the directories ({listing(sorted(directory_names), 3)}) by its column "
                    f"{key_names[0]}. A table of labels needs one row for each image. {_OVERRIDE}"
                )


def _may_be_labels(cells: list[str]) -> bool:
    """Distinct texts only give each class another name, and distinct indices only number the classes."""
    is_index = set(cells) <= set(map(str, range(len(cells) + 1)))
    return len(set(cells)) < len(cells) or (all(map(is_number, cells)) and not is_index)


def _check_container_names(parent: Directory, directories: list[Directory]) -> None:
    directory_names = [directory.name for directory in directories]
    is_partitioned = all(map(names.is_partition_name, directory_names))
    has_label_files = any(
        path.casefold().endswith((".json", ".jsonl", ".parquet", ".xls", ".ods", ".mat"))
        for path in parent.other_files
    )
    has_images_directory = any(map(names.is_images_name, directory_names))
    if is_partitioned or has_images_directory:
        unsupported.check_annotations(parent)
    if has_images_directory or (is_partitioned and has_label_files):
        raise UserError(
            f"The directories {listing(directory_names, 4)} in {parent.path} are not named as classes, and "
            f"no CSV table labels their images. Add one, or set data.image_directory. {_OVERRIDE}"
        )


def _check_unpaired_masks(directories: list[Directory]) -> None:
    """Raise for a directory of masks that could not be paired with images by name."""
    candidates = [
        child
        for directory in directories
        for child in (directory, *directory.image_subdirectories)
        if names.has_mask_word(child.name)
    ]
    for candidate in sampling.sample_evenly(candidates):
        mask_paths = candidate.list_images()
        if not sampling.look_like_masks(mask_paths, allow_blank=False):
            continue
        all_paths = {path for directory in directories for path in directory.list_images()}
        other_paths = all_paths.difference(*(child.list_images() for child in candidates))
        if other_paths and not sampling.look_like_masks(sorted(other_paths)):
            raise UserError(
                f"The files in {candidate.path} look like masks, but their names match no images. Give each "
                f"mask the name of its image. {_OVERRIDE}"
            )


def _check_parallel_trees(first: Directory, second: Directory) -> None:
    if min(first.image_count, second.image_count) < 0.8 * max(first.image_count, second.image_count):
        return
    pairing = pair_files(first, second)
    pairs = [(image, mask_paths[0]) for image, mask_paths in pairing.masks_by_image.items()]
    if len(pairs) < 0.8 * first.image_count:
        return
    for image_directory, mask_directory in ((first, second), (second, first)):
        has_masks = sampling.look_like_masks(mask_directory.list_images(), allow_blank=False)
        if has_masks and sampling.look_like_photographs(image_directory.list_images()):
            raise UserError(
                f"The files in {mask_directory.path} look like masks of those in {image_directory.path}. "
                f"For segmentation, set data.mask_directory={mask_directory.name!r}. {_OVERRIDE}"
            )
    directory_names = (first.name, second.name)
    are_input_and_target = any(
        names.has_input_word(input_name)
        and names.has_mask_word(target_name)
        and not names.has_mask_word(input_name)
        for input_name, target_name in itertools.permutations(directory_names)
    )
    if are_input_and_target or sampling.show_same_scenes(pairs):
        raise UserError(
            f"{first.path} and {second.path} contain versions of the same images under the same names. "
            f"Image-to-image translation, and channels in separate files, are not supported yet. {_OVERRIDE}"
        )
