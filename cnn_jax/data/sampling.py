"""Seeded samples of decoded examples, from which preprocessing is inferred."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from cnn_jax.data import images
from cnn_jax.data.decoding import pillow
from cnn_jax.data.decoding.common import DecodedImage, DecodeOptions
from cnn_jax.data.source import Raw, Source
from cnn_jax.data.transforms import dtypes
from cnn_jax.errors import UserError
from cnn_jax.specs import InputSpec

MAX_SAMPLE_VALUES = 100_000_000  # a sample that is kept in memory ends once it has more


class SampledImage(NamedTuple):
    example_index: int
    decoded: DecodedImage


def get_decode_options(spec: InputSpec) -> DecodeOptions:
    return DecodeOptions(spec.alpha_as_channel, spec.frames_as_channels, spec.legacy_decoding)


def decode_example(example: Raw | Image.Image, options: DecodeOptions) -> DecodedImage:
    if isinstance(example, np.ndarray):
        return DecodedImage(example)
    if isinstance(example, Image.Image):
        return pillow.decode(example, options)
    return images.decode_with_metadata(example, options)


def draw_indices(example_count: int, sample_size: int) -> np.ndarray:
    """Return a seeded sample of indices. A larger sample starts with every smaller one."""
    return np.random.default_rng(0).permutation(example_count)[:sample_size]


def iterate_readable(
    source: Source, indices: Iterable[int], options: DecodeOptions
) -> Iterator[SampledImage]:
    """Decode one example at a time. Unreadable ones are skipped, since the loader reports them all."""
    for index in indices:
        try:
            yield SampledImage(index, _read_example(source, index, options))
        except UserError:
            continue


def read_sample(source: Source, sample_size: int, options: DecodeOptions) -> list[SampledImage]:
    """Return up to `sample_size` decoded examples, or fewer if they exceed MAX_SAMPLE_VALUES."""
    indices = draw_indices(len(source), sample_size)
    sample = []
    value_count = 0
    for item in iterate_readable(source, indices, options):
        sample.append(item)
        value_count += item.decoded.pixels.size
        if value_count > MAX_SAMPLE_VALUES:
            break
    if not sample:
        try:
            _read_example(source, indices[-1], options)
        except UserError as error:
            name = source.name(indices[-1])
            raise UserError(f"None of the training images can be read. For one, {name}: {error}.") from None
    return sample


def _read_example(source: Source, index: int, options: DecodeOptions) -> DecodedImage:
    (example,) = source.read(np.array([index]))
    decoded = decode_example(example, options)
    dtypes.check_finite(decoded.pixels)
    return decoded
