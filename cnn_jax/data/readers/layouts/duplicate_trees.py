"""Finds second copies of a directory tree, which many archives contain."""

import collections
import filecmp

from cnn_jax.data.readers.layouts import names
from cnn_jax.data.readers.layouts.sampling import sample_evenly
from cnn_jax.data.readers.layouts.tree import Directory

_MAX_DEPTH = 3  # of the directories that are searched for copies
_MAX_SIBLINGS = 3  # that are compared whatever their names


def find_duplicate_files(directory: Directory, depth: int = 0) -> set[str]:
    """Return the files of each subdirectory that repeats `directory` itself or one of its siblings."""
    children = directory.image_subdirectories
    copies = {child for child in children if _is_nested_copy(child, directory)} | _find_sibling_copies(
        children
    )
    paths = {path for copy in copies for path in copy.list_files()}
    if depth < _MAX_DEPTH:
        paths.update(*(find_duplicate_files(child, depth + 1) for child in children if child not in copies))
    return paths


def _is_nested_copy(child: Directory, parent: Directory) -> bool:
    """Match flowers/flowers/daisy beside flowers/daisy. The copy may be incomplete."""
    if names.find_split_name(child.name) and child.name != parent.name:
        return False
    if 2 * child.image_count > parent.image_count or not _unwrap(child).image_subdirectories:
        return False
    return _are_files_repeated(_unwrap(child), parent) or _are_files_repeated(child, parent)


def _find_sibling_copies(children: list[Directory]) -> set[Directory]:
    """Match Train/ beside train/, and a few siblings that contain the same tree of subdirectories."""
    candidates = collections.defaultdict(list)
    for child in children:
        is_tree = len(children) <= _MAX_SIBLINGS and len(_unwrap(child).image_subdirectories) > 1
        has_role = names.find_split_name(child.name) or names.has_mask_word(child.name)
        key = "" if is_tree and not has_role else child.name.casefold()
        candidates[key, child.image_count].append(child)
    return {
        other
        for first, *others in candidates.values()
        for other in others
        if _are_identical(_unwrap(other), _unwrap(first))
    }


def _are_identical(first: Directory, second: Directory) -> bool:
    first_paths, second_paths = (
        list(map(tree.get_relative_path, tree.list_images())) for tree in (first, second)
    )
    return first_paths == second_paths and _are_files_repeated(first, second)


def _unwrap(directory: Directory) -> Directory:
    while not directory.images and len(directory.image_subdirectories) == 1:
        directory = directory.image_subdirectories[0]
    return directory


def _are_files_repeated(copy: Directory, original: Directory) -> bool:
    """Compare a sample of the images of `copy` with the files at the same paths below `original`."""
    try:
        return all(
            filecmp.cmp(path, original.path / copy.get_relative_path(path), shallow=False)
            for path in sample_evenly(copy.list_images(), 16)
        )
    except OSError:
        return False
