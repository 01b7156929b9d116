"""The class-balanced training examples on which augmentations are checked."""

from typing import NamedTuple

import numpy as np

from cnn_jax.data import masks, preprocess
from cnn_jax.data.source import Source
from cnn_jax.errors import UserError
from cnn_jax.specs import InputSpec

SAMPLE_SIZE = 320
MIN_EXAMPLES_PER_CLASS = 8
MAX_CLASS_COUNT = 100
# In segmentation, an example is the patch around a pixel.
PATCH_SIZE = 17
PATCHED_IMAGE_COUNT = 32


class Sample(NamedTuple):
    images: np.ndarray  # preprocessed
    targets: np.ndarray
    units: np.ndarray


def sample_images(train: Source, spec: InputSpec) -> Sample:
    """Draw the same number of examples from each class, as far as it has them."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(train))
    classes = rng.permutation(np.unique(train.targets))[:MAX_CLASS_COUNT]
    count = max(SAMPLE_SIZE // len(classes), MIN_EXAMPLES_PER_CLASS)
    rows = np.concatenate([order[train.targets[order] == label][:count] for label in classes])
    images, failures = preprocess.prepare_all(train.read(rows), spec)
    is_readable = ~np.isin(np.arange(len(rows)), list(failures))
    rows = rows[is_readable]
    units = np.arange(len(rows)) if train.sampling_units is None else train.sampling_units[rows]
    return Sample(images[is_readable], np.unique(train.targets[rows], return_inverse=True)[1], units)


def sample_patches(train: Source, spec: InputSpec, stride: int) -> Sample:
    """Draw the same number of pixels of each class from each image, with the patch around each."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(train))[:PATCHED_IMAGE_COUNT]
    count = max(4 * SAMPLE_SIZE // (len(rows) * len(train.classes)), 1)
    offsets = stride * (np.arange(PATCH_SIZE) - PATCH_SIZE // 2)
    patches, targets, units = [], [], []
    for row in rows:
        try:
            image = preprocess.prepare(train.read(np.array([row]))[0], spec, whole=True)
            mask = masks.load_class_indices(train.mask(row), train.classes, train.labels.colors)
        except UserError:  # the loader reports all unreadable files together
            continue
        for label in range(len(train.classes)):
            positions = np.flatnonzero(mask == label)
            for position in rng.choice(positions, min(count, len(positions)), replace=False):
                y, x = divmod(position, mask.shape[1])
                patches.append(image.take(y + offsets, 0, mode="clip").take(x + offsets, 1, mode="clip"))
                targets.append(label)
                units.append(row)
    return Sample(np.array(patches), np.unique(targets, return_inverse=True)[1], np.array(units))
