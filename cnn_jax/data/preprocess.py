"""Preprocessing of examples for a network. Training, evaluation and prediction all use it."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cnn_jax.data import images, sampling
from cnn_jax.data.decoding.common import DecodeOptions
from cnn_jax.data.intensity import adaptation
from cnn_jax.data.intensity.summary import Summary, summarize
from cnn_jax.data.source import Raw, Source
from cnn_jax.data.spec_inference import CROP_SIDE, fit_sides, infer
from cnn_jax.data.transforms import dtypes, pipeline
from cnn_jax.data.transforms.dtypes import LUMA, cast
from cnn_jax.errors import UserError
from cnn_jax.specs import InputSpec

__all__ = ["CROP_SIDE", "LUMA", "cast", "fit_sides", "infer"]

ADAPTATION_SAMPLE_SIZE = 256
_MAX_ADAPTATION_VALUES = 1_000_000_000  # bounds the time spent on a sample of very large images


def adapt_input_spec(spec: InputSpec, source: Source) -> InputSpec:
    """Return `spec` with the white levels that map the values of `source` onto the training scale.

    Raises:
        UserError: if the bit depth or unit of `source` is ambiguous, or unlike that of the training images.
    """
    indices = sampling.draw_indices(len(source), ADAPTATION_SAMPLE_SIZE)
    return adapt_to_examples(spec, (source.read(np.array([index]))[0] for index in indices))


def adapt_to_examples(spec: InputSpec, examples: Iterable[Raw]) -> InputSpec:
    """As `adapt_input_spec`, given a sample of the source's examples."""
    if spec.percentiles:  # the result does not depend on the unit
        return spec
    try:
        return adaptation.adapt(spec, _summarize_examples(examples, spec))
    except adaptation.WhiteLevelError as error:
        raise UserError(f"Cannot use the input: {error}.") from None


def describe_input(spec: InputSpec) -> str:
    """Return a few words on the preprocessing, or nothing for stretched 8-bit images."""
    phrases = []
    if spec.percentiles:
        unit = "channel" if spec.percentiles_per_channel else "image"
        phrases.append("each {} scaled by its percentiles {:g} and {:g}".format(unit, *spec.percentiles))
    elif spec.white is None:
        phrases.append("measurements on one scale")
    elif spec.dtype != "uint8":
        phrases.append(f"white level {spec.full_scale or spec.white:g}")
    if spec.alpha_as_channel:
        phrases.append("alpha as a data channel")
    if spec.frames_as_channels:
        phrases.append("frames as channels")
    if spec.pad:
        phrases.append("padded to keep the aspect ratio")
    return ", ".join(phrases)


def pixels(example: Raw, spec: InputSpec | None = None) -> np.ndarray:
    """Decode an example as for a model of `spec`, or by default as its own content suggests."""
    options = sampling.get_decode_options(spec) if spec else DecodeOptions()
    return sampling.decode_example(example, options).pixels


def prepare(example: Raw, spec: InputSpec, whole: bool = False) -> np.ndarray:
    """Return one example in the spec's dtype, scale and channels, and unless `whole` is set, in its size."""
    return pipeline.transform(pixels(example, spec), spec, whole)


def prepare_all(examples: Sequence[Raw] | np.ndarray, spec: InputSpec) -> tuple[np.ndarray, dict[int, str]]:
    """Return the prepared batch, and the error message of each failed example by index. Its row is zero."""
    if isinstance(examples, np.ndarray) and (batch := pipeline.transform_batch(examples, spec)) is not None:
        return batch, {}
    batch = np.zeros((len(examples), *spec.shape), spec.dtype)
    failures = {}
    for index, example in enumerate(examples):
        try:
            batch[index] = prepare(example, spec)
        except UserError as error:
            failures[index] = str(error)
    return batch, failures


def to_unit(x: Array, spec: InputSpec) -> Float[Array, "..."]:
    """Convert prepared values to floats, with `spec.white` at 1."""
    return x.astype(jnp.float32) / (spec.white or 1)


def standardize(x: Float[Array, "... c"], spec: InputSpec) -> Float[Array, "... c"]:
    return (x - np.array(spec.mean, np.float32)) / np.array(spec.std, np.float32)


def normalize(x: Array, spec: InputSpec) -> Float[Array, "..."]:
    """Convert prepared values to the network's input."""
    return standardize(to_unit(x, spec), spec)


def _summarize_examples(examples: Iterable[Raw], spec: InputSpec) -> list[Summary]:
    """Summarize the examples whose white level needs a check. Unreadable ones are reported when prepared."""
    skip_8_bit = adaptation.accepts_any_8_bit_input(spec)
    summaries = []
    value_count = 0
    for example in examples:
        is_file = not isinstance(example, np.ndarray)
        if skip_8_bit and not isinstance(example, np.ndarray) and images.is_known_8_bit(example):
            continue
        with contextlib.suppress(UserError):
            image = pixels(example, spec)
            dtypes.check_finite(image)
            value_count += image.size
            if image.size and not (skip_8_bit and image.dtype == np.uint8):
                summaries.append(summarize(image, is_file, str(example) if isinstance(example, Path) else ""))
            del image
        if value_count > _MAX_ADAPTATION_VALUES:
            break
    return summaries
