"""Writes small directory trees, and summarizes what the readers make of them."""

import collections
import itertools
import re
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from cnn_jax.data import readers
from cnn_jax.settings import DataSettings

SIZE = 24


def expand_pattern(pattern):
    """Expand {a,b} and {0..3} as a shell does."""
    options = []
    for index, part in enumerate(re.split(r"\{(.*?)\}", pattern)):
        first, _, last = part.partition("..")
        if index % 2 and last:
            options.append([str(number).zfill(len(first)) for number in range(int(first), int(last) + 1)])
        else:
            options.append(part.split(",") if index % 2 else [part])
    return ["".join(parts) for parts in itertools.product(*options)]


def make_photograph(seed_text):
    return np.random.default_rng(zlib.crc32(seed_text.encode())).integers(0, 256, (SIZE, SIZE), np.uint8)


def make_mask(seed_text, value=255):
    row, column = np.random.default_rng(zlib.crc32(seed_text.encode())).integers(1, SIZE - 8, 2)
    mask = np.zeros((SIZE, SIZE), np.uint8)
    mask[row : row + 8, column : column + 8] = value
    return mask


def write_pixels(root, patterns, make_pixels):
    for name in itertools.chain(*map(expand_pattern, patterns)):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(make_pixels(name)).save(root / name)


def write_images(root, *patterns):
    write_pixels(root, patterns, make_photograph)


def write_masks(root, *patterns, value=255):
    write_pixels(root, patterns, lambda name: make_mask(name, value))


def write_text(root, pattern, *lines):
    for name in expand_pattern(pattern):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f"{line}\n" for line in lines))


def read(root, **settings):
    return readers.read(root, DataSettings(**settings))


def count_classes(root, **settings):
    """Return the size of each class in each split."""
    return {
        split_name: dict(collections.Counter(source.classes[target] for target in source.targets))
        for split_name, source in read(root, **settings).items()
    }


def list_pairs(root, **settings):
    """Return the relative paths of each image and its mask, in each split."""
    return {
        split_name: [
            tuple(
                Path(path).relative_to(root).as_posix() for path in (source.name(index), source.mask(index))
            )
            for index in range(len(source))
        ]
        for split_name, source in read(root, **settings).items()
    }


def zip_patterns(image_pattern, mask_pattern):
    return list(zip(expand_pattern(image_pattern), expand_pattern(mask_pattern), strict=True))


def count_groups(source):
    return None if source.groups is None else dict(collections.Counter(source.groups.tolist()))
