"""Pairs the images of one tree with the masks of another by their relative paths."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Callable

from cnn_jax.data.readers.layouts.names import MASK_WORDS, find_common_prefix
from cnn_jax.data.readers.layouts.tree import Directory
from cnn_jax.data.source import natural_order

_ROLE_WORD = re.compile(rf"^({MASK_WORDS}|images?|img)[ _.-]?|[ _.-]({MASK_WORDS}|images?|img)$")
_TOKEN_BOUNDARY = re.compile(r"(?=[ _.-])|(?<=\d)(?=[^\W\d])")

StemNormalizer = Callable[[list[str]], list[str]]


@dataclasses.dataclass
class Pairing:
    masks_by_image: dict[str, list[str]]  # in the natural order of the images' names
    suffix_by_mask: dict[str, str]  # what the name of each paired mask adds to that of its image
    unpaired_images: list[str]
    unpaired_masks: list[str]
    name_collisions: dict[str, str]  # the reason for each image whose name another image has

    @property
    def score(self) -> tuple[int, int]:
        exact_count = sum(not suffix for suffix in self.suffix_by_mask.values())
        return len(self.masks_by_image), exact_count


def pair_files(image_directory: Directory, mask_directory: Directory) -> Pairing:
    """Return the best pairing under several naming schemes. Letter case and extensions are ignored."""
    image_paths, mask_paths = image_directory.list_images(), mask_directory.list_images()
    image_parents, image_stems = _split_paths(image_directory, image_paths)
    mask_parents, mask_stems = _split_paths(mask_directory, mask_paths)
    parent_options = [(image_parents, mask_parents)]
    if set(image_parents) != set(mask_parents) and len(set(image_stems)) == len(image_stems):
        parent_options.append((["."] * len(image_paths), ["."] * len(mask_paths)))

    normalizers: list[StemNormalizer] = [list, _strip_role_words, _strip_common_affixes]
    pairings = []
    for image_prefixes, mask_prefixes in parent_options:
        for normalize in normalizers:
            image_keys = list(zip(image_prefixes, normalize(image_stems), strict=True))
            mask_keys = list(zip(mask_prefixes, normalize(mask_stems), strict=True))
            pairing = _pair_by_keys(
                dict(zip(image_paths, image_keys, strict=True)), dict(zip(mask_paths, mask_keys, strict=True))
            )
            if pairing.score == (len(image_paths), len(mask_paths)):
                return pairing
            pairings.append(pairing)
    return max(pairings, key=lambda pairing: pairing.score)


def _split_paths(directory: Directory, paths: list[str]) -> tuple[list[str], list[str]]:
    """Return the normalized relative parent, and the stem, of each path."""
    parts = [
        unicodedata.normalize("NFC", directory.get_relative_path(path)).casefold().rpartition("/")
        for path in paths
    ]
    return [parent or "." for parent, _, _ in parts], [name.rpartition(".")[0] for _, _, name in parts]


def _strip_role_words(stems: list[str]) -> list[str]:
    """Reduce img_12 and 12_mask to 12."""
    return [_ROLE_WORD.sub("", stem) for stem in stems]


def _strip_common_affixes(stems: list[str]) -> list[str]:
    """Reduce 21_training and 21_manual1 to 21. Numbers that identify a file are never removed."""
    prefix = re.split(r"\d", find_common_prefix(stems))[0]
    stems = [stem.removeprefix(prefix) for stem in stems]
    common_end = find_common_prefix([stem[::-1] for stem in stems])[::-1]
    suffix = re.search(r"[ _.-][^\W\d_].*|^[^\W\d_]+$", common_end)
    return [stem.removesuffix(suffix[0]) for stem in stems] if suffix else stems


def _pair_by_keys(image_keys: dict[str, tuple[str, str]], mask_keys: dict[str, tuple[str, str]]) -> Pairing:
    image_by_key: dict[str, str] = {}
    name_collisions = {}
    for path, (parent, stem) in image_keys.items():
        first = image_by_key.setdefault(f"{parent}/{stem}", path)
        if first != path:
            name_collisions[path] = f"{first} has the same name"

    masks_by_key = collections.defaultdict(list)
    suffix_by_mask = {}
    for path, (parent, stem) in mask_keys.items():
        length = _find_prefix_length(parent, stem, image_by_key)
        if length is not None:
            masks_by_key[f"{parent}/{stem[:length]}"].append(path)
            suffix_by_mask[path] = stem[length:]
    return Pairing(
        masks_by_image={image_by_key[key]: masks_by_key[key] for key in natural_order(masks_by_key)},
        suffix_by_mask=suffix_by_mask,
        unpaired_images=[path for key, path in image_by_key.items() if key not in masks_by_key],
        unpaired_masks=[path for path in mask_keys if path not in suffix_by_mask],
        name_collisions=name_collisions,
    )


def _find_prefix_length(parent: str, stem: str, image_by_key: dict[str, str]) -> int | None:
    """Return the length of the longest run of whole tokens at the start of `stem` that names an image."""
    if f"{parent}/{stem}" in image_by_key:
        return len(stem)
    lengths = [boundary.start() for boundary in _TOKEN_BOUNDARY.finditer(stem)]
    return next((length for length in reversed(lengths) if f"{parent}/{stem[:length]}" in image_by_key), None)
