"""Reads the layouts whose labels are masks."""

from pathlib import Path

from cnn_jax.data.readers.layouts import mask_examples, mask_search, mask_selection, names, table_roles
from cnn_jax.data.readers.layouts.examples import build_mask_sources
from cnn_jax.data.readers.layouts.mask_search import MaskMatch
from cnn_jax.data.readers.layouts.scan import Scan, skip_wrappers
from cnn_jax.data.readers.layouts.split_directories import find_split_directories
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.source import Source


def find_mask_matches(scan: Scan) -> list[MaskMatch]:
    """Return the candidate matches of images and masks that the settings allow."""
    settings = scan.settings
    if settings.mask_directory:
        return mask_selection.find_configured_masks(scan.root, settings)
    matches = mask_search.find_masks(scan.root)
    if settings.image_directory:
        directories = mask_selection.find_directories(
            scan.root, Path(settings.image_directory), "image_directory"
        )
        matches = [
            match
            for match in matches
            if any(match.image_directory.path.is_relative_to(directory.path) for directory in directories)
        ]
    if settings.layout == "class_directories":
        root = skip_wrappers(scan.root)
        class_parents = {root.path, *(split.path for split in find_split_directories(root).values())}
        matches = [match for match in matches if match.parent.path not in class_parents]
    return matches


def are_masks_targets(scan: Scan, root: Directory, matches: list[MaskMatch]) -> bool:
    """Return whether to read the masks, and not class directories or a table. `root` includes the masks."""
    settings = scan.settings
    if settings.task not in ("auto", "segmentation") or settings.layout not in ("auto", "masks"):
        return False
    if settings.layout == "masks" or settings.mask_directory:
        return True
    if settings.target_columns:
        return False
    root = skip_wrappers(root)
    is_conventional = all(_has_conventional_names(root, match) for match in matches)
    tables = [table for table in scan.tables if not is_conventional or table.path.parent in root.path.parents]
    if any(map(table_roles.has_mask_column, tables)):
        return False
    if settings.task == "segmentation":
        return True
    if any(map(table_roles.has_label_column, tables)):
        return False
    return not mask_examples.lie_in_class_directories(root, matches)


def read_masks(scan: Scan, candidates: list[MaskMatch]) -> dict[str, Source]:
    settings = scan.settings
    matches = mask_selection.select_matches(candidates)
    examples, failures = mask_examples.list_mask_examples(scan.root, matches, settings.split_column != "none")
    split_by_image = scan.apply_table_splits(examples)
    required_images = set(split_by_image or scan.root.list_images())
    mask_examples.check_unpaired_files(
        matches, failures, set() if settings.layout == "masks" else required_images
    )
    scan.check_training_split({example.split_name for example in examples})
    scan.assign_groups(examples)
    sources = build_mask_sources(examples, settings)

    images_with_masks = {path for match in candidates for path in match.pairing.masks_by_image}
    scan.inventory.mark_unlabelled(set(scan.root.list_images()) - images_with_masks)
    if not settings.test_split and mask_examples.has_placeholder_test_masks(sources):
        del sources["test"]
        scan.inventory.mark_unlabelled(example.path for example in examples if example.split_name == "test")
    scan.inventory.mark_used(
        path for example in examples if example.split_name in sources for path in example.mask_paths
    )
    return sources


def _has_conventional_names(root: Directory, match: MaskMatch) -> bool:
    """Match images/ beside masks/, with split directories above or below them."""
    parts = match.mask_directory.path.relative_to(root.path).parts[:2]
    return any(map(names.is_masks_name, parts)) and match.image_directory.path != match.parent.path
