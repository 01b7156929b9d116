"""Finds masks in a tree: in a directory beside their images, or in the same directory as them."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Set

from cnn_jax.data.readers.layouts import names, sampling
from cnn_jax.data.readers.layouts.pairing import Pairing, pair_files
from cnn_jax.data.readers.layouts.split_directories import match_split_names
from cnn_jax.data.readers.layouts.tree import Directory, get_file_name, get_stem
from cnn_jax.data.source import split_role

_MASK_FILE_NAME = re.compile(
    rf"(?<![a-z])({names.MASK_WORDS}|anno?|annot)([ _.-]*\d*\.\w+$)|^({names.MASK_WORDS})[ _.-]*\d"
    rf"|^({names.MASK_WORDS})[ _.-]",
    re.IGNORECASE,
)
_FILE_NAME_ENDING = re.compile(r"[^\W\d_]*\.\w+$")  # the last word and the extension
_LAST_WORD = re.compile(r"(.+)[ _.-][^ _.-]+")
_INSPECTED_NAME_COUNT = 64  # in each directory. Related files are adjacent in name order
_MAX_SEPARATE_SIBLINGS = 12  # more are paired as one tree, which keeps the time linear
_MAX_UNNAMED_CANDIDATES = 4  # siblings of images/ whose content is inspected


@dataclasses.dataclass(frozen=True, eq=False)
class MaskMatch:
    """Masks and their images. Either directory is `parent` itself if its files lie directly there."""

    parent: Directory
    image_directory: Directory
    mask_directory: Directory
    pairing: Pairing


def find_masks(root: Directory) -> list[MaskMatch]:
    """Return all candidate matches. One image can be part of several."""
    matches: list[MaskMatch] = []
    named: list[MaskMatch] = []
    unnamed: list[MaskMatch] = []
    stack = [root]
    while stack:
        directory = stack.pop()
        mask_directories = _find_mask_directories(directory)
        excluded = set(mask_directories)
        sibling_matches = [
            match for child in mask_directories for match in match_siblings(directory, child, excluded)
        ]
        matches += sibling_matches
        paired_trees = [
            tree for match in sibling_matches for tree in (match.image_directory, match.mask_directory)
        ]
        paired_paths = {tree.path for tree in paired_trees}
        paired_ancestors = paired_paths.union(*(path.parents for path in paired_paths))
        stack += [
            child for child in reversed(directory.image_subdirectories) if child.path not in paired_ancestors
        ]
        if directory.path not in paired_paths:
            named_matches = _match_named_files(directory)
            named += named_matches
            unnamed += [] if named_matches else _match_unnamed_files(directory)

    if sampling.look_like_masks(list_paired_masks(named)):
        matches += named
    if sampling.look_like_masks(list_paired_masks(unnamed), allow_blank=False):
        image_paths = [path for match in unnamed for path in match.pairing.masks_by_image]
        matches += unnamed if sampling.look_like_photographs(image_paths) else []
    return matches


def list_paired_masks(matches: list[MaskMatch]) -> list[str]:
    return [path for match in matches for path in match.pairing.suffix_by_mask]


def match_siblings(
    parent: Directory, mask_directory: Directory, excluded: Set[Directory], check_content: bool = True
) -> list[MaskMatch]:
    """Match `mask_directory` with the images in `parent`, except those in the `excluded` subdirectories."""
    split_name = names.find_split_name(mask_directory.name)
    siblings = [child for child in parent.image_subdirectories if child not in excluded]
    if split_name:  # val_labels belongs to val, even if train has the same file names
        siblings = [
            child for child in siblings if names.find_split_name(child.name) == split_name
        ] or siblings
    conventional = [child for child in siblings if names.is_images_name(child.name)]
    if conventional and names.is_masks_name(mask_directory.name):
        return [match for child in conventional for match in match_directories(parent, child, mask_directory)]

    own_images = [parent.select_children(image_paths=parent.images)] if parent.images else []
    candidates = [parent.select_children(siblings)] if len(siblings) > _MAX_SEPARATE_SIBLINGS else siblings
    pairs = _pair_by_name(siblings, mask_directory) or [
        (tree, mask_directory) for tree in candidates + own_images
    ]
    matches = [
        match
        for image_tree, mask_tree in pairs
        for match in match_directories(parent, image_tree, mask_tree)
        if match.pairing.masks_by_image and (not check_content or _can_be_inputs(image_tree))
    ]
    return matches if 2 * len(set(list_paired_masks(matches))) >= mask_directory.image_count else []


def match_directories(
    parent: Directory, image_directory: Directory, mask_directory: Directory
) -> Iterator[MaskMatch]:
    """Match two trees, split by split if both have split directories."""
    image_splits, mask_splits = (_find_plain_splits(tree) for tree in (image_directory, mask_directory))
    pairs = [(image_splits[name], mask_splits[name]) for name in image_splits if name in mask_splits]
    for image_tree, mask_tree in pairs or [(image_directory, mask_directory)]:
        yield MaskMatch(parent, image_tree, mask_tree, pair_files(image_tree, mask_tree))


def _pair_by_name(siblings: list[Directory], mask_directory: Directory) -> list[tuple[Directory, Directory]]:
    """Pair cat/ with cat_masks/ or masks/cat/, since dog/ may have the same file names."""
    by_name = {sibling.name: sibling for sibling in siblings}
    owner_name = re.sub(rf"[ _.-]*({names.MASK_WORDS})$", "", mask_directory.name, flags=re.IGNORECASE)
    if owner_name in by_name and not names.find_split_name(owner_name):
        return [(by_name[owner_name], mask_directory)]
    return [
        (by_name[child.name], child) for child in mask_directory.image_subdirectories if child.name in by_name
    ]


def _find_plain_splits(directory: Directory) -> dict[str, Directory]:
    """Look below wrappers, as in gtFine_trainvaltest/gtFine/train."""
    while len(directory.image_subdirectories) == 1 and not split_role(directory.image_subdirectories[0].name):
        directory = directory.image_subdirectories[0]
    splits = match_split_names(directory)
    return splits if 2 * sum(split.image_count for split in splits.values()) > directory.image_count else {}


def _can_be_inputs(directory: Directory) -> bool:
    """Distinguish images beside masks from two classes of drawings, such as mask/ and no_mask/."""
    if names.has_input_word(directory.name) or names.find_split_name(directory.name):
        return True
    return not sampling.look_like_masks(directory.list_images())


def _find_mask_directories(parent: Directory) -> list[Directory]:
    children = parent.image_subdirectories
    if len(children) + bool(parent.images) < 2:
        return []
    input_directories = [child for child in children if names.is_images_name(child.name)]
    mask_directories = []
    for child in children:
        if input_directories and names.is_masks_name(child.name):
            is_match = True
        elif names.has_mask_word(child.name):
            is_match = sampling.look_like_masks(child.list_images())
        elif (
            input_directories and child not in input_directories and len(children) <= _MAX_UNNAMED_CANDIDATES
        ):
            is_match = sampling.look_like_masks(child.list_images(), allow_blank=False)
        else:
            is_match = False
        if is_match:
            mask_directories.append(child)
    return mask_directories


def _match_named_files(directory: Directory) -> list[MaskMatch]:
    """Match x.png with x_mask.png."""
    return match_files(
        directory, [path for path in directory.images if _MASK_FILE_NAME.search(get_file_name(path))]
    )


def _match_unnamed_files(directory: Directory) -> list[MaskMatch]:
    """Match x.jpg with x.png, or x.png with x_L.png."""
    if not _has_related_stems(directory.images[:_INSPECTED_NAME_COUNT]):
        return []
    paths_by_ending = collections.defaultdict(list)
    for path in directory.images:
        paths_by_ending["".join(_FILE_NAME_ENDING.findall(get_file_name(path)))].append(path)
    frequent = [paths for paths in paths_by_ending.values() if len(directory.images) <= 4 * len(paths)]
    mask_paths = [
        path for paths in frequent if len(frequent) > 1 and sampling.look_like_masks(paths) for path in paths
    ]
    return match_files(directory, mask_paths)


def _has_related_stems(paths: list[str]) -> bool:
    """Return whether one stem equals another, or adds a word to it."""
    stems = set(map(get_stem, paths))
    return len(stems) < len(paths) or any(
        match and match[1] in stems for match in map(_LAST_WORD.fullmatch, stems)
    )


def match_files(directory: Directory, mask_paths: list[str]) -> list[MaskMatch]:
    """Match `mask_paths`, which lie directly in `directory`, with the other images there."""
    if len(mask_paths) in (0, len(directory.images)):
        return []
    image_files = directory.select_children(image_paths=sorted(set(directory.images) - set(mask_paths)))
    mask_files = directory.select_children(image_paths=mask_paths)
    pairing = pair_files(image_files, mask_files)
    is_paired = len(pairing.suffix_by_mask) >= len(pairing.unpaired_masks)
    return [MaskMatch(directory, image_files, mask_files, pairing)] if is_paired else []
