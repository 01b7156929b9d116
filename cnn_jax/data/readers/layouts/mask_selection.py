"""Chooses one mask for each image from the candidate matches, and rejects other kinds of masks."""

import collections
import fnmatch
import re
from pathlib import Path

from cnn_jax.data.readers.layouts import mask_search, names, unsupported
from cnn_jax.data.readers.layouts.mask_search import MaskMatch
from cnn_jax.data.readers.layouts.pairing import Pairing
from cnn_jax.data.readers.layouts.tree import Directory, get_file_name, get_stem
from cnn_jax.errors import UserError, listing
from cnn_jax.settings import DataSettings

# In the names of masks that number the objects, or are drawn for viewing, beside masks of the classes.
_AUXILIARY_WORDS = {
    "instance",
    "instances",
    "inst",
    "object",
    "objects",
    "panoptic",
    "color",
    "colour",
    "vis",
}
_INSTANCE_TASK = "Instance segmentation (a mask file for each object)"


def find_configured_masks(root: Directory, settings: DataSettings) -> list[MaskMatch]:
    """Return the matches for `data.mask_directory`, which may end in a pattern such as *_labelIds.png."""
    mask_path = Path(settings.mask_directory)
    file_pattern = mask_path.name if "*" in mask_path.name else "*"
    mask_path = mask_path.parent if "*" in mask_path.name else mask_path
    matches = []
    for directory in find_directories(root, mask_path, "mask_directory"):
        paths = directory.list_images()
        rejected = {path for path in paths if not fnmatch.fnmatch(get_file_name(path), file_pattern)}
        mask_directory = directory.exclude_files(rejected)
        sibling_matches = _match_nearest_images(root, directory, mask_directory, settings.image_directory)
        matches += sibling_matches or mask_search.match_files(directory, mask_directory.images)
    if not matches:
        raise UserError(
            f"No image in {root.path} has the name of a mask in "
            f"data.mask_directory={settings.mask_directory!r}."
        )
    return matches


def find_directories(root: Directory, suffix: Path, key: str) -> list[Directory]:
    """Return the directories with images whose paths end with `suffix`, the value of `data.<key>`."""
    directories = _find_below(root, suffix)
    if not directories:
        raise UserError(f"data.{key}={str(suffix)!r} names no directory with images below {root.path}.")
    return directories


def select_matches(matches: list[MaskMatch]) -> list[MaskMatch]:
    """Return matches that share no images and no masks, or raise if the choice is ambiguous."""
    selected = []
    match_by_file: dict[str, MaskMatch] = {}
    for match in sorted(matches, key=_rank_match, reverse=True):
        files = [*match.pairing.masks_by_image, *match.pairing.suffix_by_mask]
        rival = next((match_by_file[path] for path in files if path in match_by_file), None)
        if rival is None:
            match_by_file |= dict.fromkeys(files, match)
            selected.append(match)
        elif rival.mask_directory.path != match.mask_directory.path:
            if _rank_mask_name(rival) == _rank_mask_name(match):
                raise UserError(
                    f"Both {match.mask_directory.path} and {rival.mask_directory.path} contain masks of "
                    "the same images. Set data.mask_directory to the name of one."
                )
        elif _rank_match(rival) == _rank_match(match):
            raise UserError(
                f"The masks in {match.mask_directory.path} match both {rival.image_directory.path} and "
                f"{match.image_directory.path}. Set data.image_directory to the name of one."
            )
    kept = set(selected)
    return [match for match in matches if match in kept]


def select_mask_files(matches: list[MaskMatch]) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """Return the masks of each image, and the reason for each file that cannot be used."""
    _check_object_directories(matches)
    selected: dict[str, tuple[str, ...]] = {}
    failures: dict[str, str] = {}
    for match in matches:
        pairing = match.pairing
        orphans = pairing.unpaired_masks + _list_misnumbered_masks(pairing)
        failures |= dict.fromkeys(orphans, f"it has no image in {match.image_directory.path}")
        failures |= pairing.name_collisions
        for image_path, mask_paths in pairing.masks_by_image.items():
            mask_paths = _drop_auxiliary_masks(mask_paths, pairing)
            if len({pairing.suffix_by_mask[path] for path in mask_paths}) < len(mask_paths):
                failures |= dict.fromkeys(mask_paths[1:], f"{mask_paths[0]} has the same name")
                mask_paths = mask_paths[:1]
            selected[image_path] = tuple(mask_paths)
    _check_multiple_masks(list(selected.values()))
    return selected, failures


def _list_misnumbered_masks(pairing: Pairing) -> list[str]:
    """Beside the masks 1.png and 3.png, 2_5.png belongs to a missing image and not to the image 2.png."""
    suffixes = pairing.suffix_by_mask
    if 2 * sum(not suffix for suffix in suffixes.values()) <= len(suffixes):
        return []
    return [path for path, suffix in suffixes.items() if suffix and not names.has_mask_word(suffix)]


def _check_multiple_masks(mask_lists: list[tuple[str, ...]]) -> None:
    """Accept several masks only for a minority of the images, and named as x_mask.png and x_mask_1.png."""
    multiple = [paths for paths in mask_lists if len(paths) > 1]
    is_majority = 2 * len(multiple) > len(mask_lists)
    for paths in multiple:
        stems = {re.sub(r"[ _.-]+\d+$", "", get_stem(path)) for path in paths}
        if len(stems) > 1 or (is_majority and all(len(other) == len(paths) for other in multiple)):
            raise _create_variant_error(paths)  # one for each class or annotator
        if is_majority:
            raise unsupported.create_task_error(_INSTANCE_TASK, listing(paths, 2))
        if not names.has_mask_word(stems.pop()):
            raise _create_variant_error(paths)


def _match_nearest_images(
    root: Directory, directory: Directory, mask_directory: Directory, image_directory: str
) -> list[MaskMatch]:
    """Search the ancestors of `directory` for the images of its selected files, `mask_directory`."""
    for ancestor in _list_ancestors(root, directory):
        parent = ancestor.exclude_files(set(directory.list_images()))
        if image_directory:
            parent = parent.select_children(_find_below(parent, Path(image_directory)))
        other_masks = {child for child in parent.subdirectories if names.has_mask_word(child.name)}
        excluded = set() if image_directory else other_masks
        matches = mask_search.match_siblings(parent, mask_directory, excluded, check_content=False)
        if matches:
            return matches
    return []


def _rank_match(match: MaskMatch) -> tuple[int, int, bool, bool]:
    image_name = match.image_directory.name
    has_expected_name = match.mask_directory.name.startswith(image_name) or names.is_images_name(image_name)
    is_training = names.find_split_name(image_name) == "train"
    return _rank_mask_name(match), len(match.pairing.masks_by_image), has_expected_name, is_training


def _rank_mask_name(match: MaskMatch) -> int:
    """Rank masks/ and 1st_manual/ above masks_old/ and preds/, and those above SegmentationObject/."""
    parts = match.mask_directory.path.relative_to(match.parent.path).parts
    if _AUXILIARY_WORDS.intersection(names.split_words("/".join(parts))):
        return 0
    name = parts[0] if parts else "masks"
    plain_names = [child.name for child in match.parent.subdirectories if names.is_masks_name(child.name)]
    is_derived = any(plain_name in name for plain_name in plain_names)
    return 2 if names.is_masks_name(name) or (names.has_mask_word(name) and not is_derived) else 1


def _drop_auxiliary_masks(mask_paths: list[str], pairing: Pairing) -> list[str]:
    if len(mask_paths) == 1:
        return mask_paths
    pattern = "|".join(_AUXILIARY_WORDS)
    return [path for path in mask_paths if not re.search(pattern, pairing.suffix_by_mask[path])] or mask_paths


def _check_object_directories(matches: list[MaskMatch]) -> None:
    """Raise for ID/images/ID.png beside ID/masks/*.png, and for masks/ID/*.png."""
    for match in matches:
        if not match.pairing.unpaired_masks:
            continue
        image_names = {get_stem(path) for path in match.image_directory.list_images()}
        mask_directories = collections.Counter(
            Path(path).parent.name for path in match.pairing.unpaired_masks
        )
        if (
            len(image_names) == 1 and match.mask_directory.image_count > 1
        ) or mask_directories.keys() <= image_names:
            raise unsupported.create_task_error(_INSTANCE_TASK, match.mask_directory.path)


def _create_variant_error(mask_paths: tuple[str, ...]) -> UserError:
    directory = Path(mask_paths[0]).parent.name
    return UserError(
        f"One image has several masks: {listing(mask_paths, 3)}. Merge them into one with a value for each "
        f"class, or choose by a pattern such as data.mask_directory='{directory}/*_mask.png'."
    )


def _find_below(root: Directory, suffix: Path) -> list[Directory]:
    parts = suffix.parts
    return [
        directory
        for directory in root.walk()
        if directory.image_count
        and (Path(directory.real_path) == suffix or directory.path.parts[-len(parts) :] == parts or not parts)
    ]


def _list_ancestors(root: Directory, directory: Directory) -> list[Directory]:
    """Return the ancestors of `directory` up to `root`, the nearest first."""
    ancestors = []
    for name in directory.path.relative_to(root.path).parts:
        ancestors.append(root)
        root = next(child for child in root.subdirectories if child.name == name)
    return ancestors[::-1]
