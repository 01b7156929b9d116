"""Inferring a network's input spec from a seeded sample of the training set."""

import contextlib
import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cnn_jax.data import sampling
from cnn_jax.data.decoding.common import DecodeOptions
from cnn_jax.data.intensity import adaptation, mixed_depths, policy, variation
from cnn_jax.data.intensity.summary import Summary, round_statistics, summarize
from cnn_jax.data.sampling import SampledImage
from cnn_jax.data.source import Source
from cnn_jax.data.transforms import pipeline
from cnn_jax.errors import UserError
from cnn_jax.settings import DataSettings
from cnn_jax.specs import InputSpec

CROP_SIDE = 128

_SAMPLE_SIZE = 1024
_ROUGH_SAMPLE_SIZE = 64  # enough where the size and the normalization mostly follow pretrained weights
_MIN_INTENSITY_SAMPLE_SIZE = 256  # unless all are 8-bit. These are decoded one at a time
_MAX_MOMENT_VALUES = 1 << 25  # of a larger image, only some rows are measured
_MAX_ASPECT_DEVIATION = 1.1  # from the median aspect ratio
_MAX_DEVIATING_FRACTION = 0.02


def infer(source: Source, settings: DataSettings, rough: bool = False) -> InputSpec:
    """Return the shape, decoding, intensity policy and normalization that suit a training set.

    Args:
        rough: use a smaller sample.
    """
    sample_size = _ROUGH_SAMPLE_SIZE if rough else _SAMPLE_SIZE
    if settings.legacy_decoding:
        options = DecodeOptions(alpha_as_channel=False, frames_as_channels=False, legacy=True)
        sample = sampling.read_sample(source, sample_size, options)
    else:
        sample, options = _read_uniform_sample(source, sample_size)
    shapes = [item.decoded.pixels.shape for item in sample]
    *sizes, channel_counts = zip(*shapes, strict=True)
    channel_count = statistics.mode(channel_counts)
    if channel_count == 1 and 3 in channel_counts:
        channel_count = 3
    size = fit_sides([statistics.median_low(lengths) for lengths in sizes], settings, source.task)

    spec = _select_intensity_policy(source, sample, options, (*size, channel_count), settings)
    mean, std = _compute_moments(sample, spec, whole=source.task == "segmentation")
    return dataclasses.replace(
        spec,
        mean=mean,
        std=std,
        pad=_should_pad(shapes, settings, source.task),
        alpha_as_channel=bool(options.alpha_as_channel),
        frames_as_channels=bool(options.frames_as_channels),
        legacy_decoding=settings.legacy_decoding,
    )


def fit_sides(sides: Sequence[int], settings: DataSettings, task: str) -> list[int]:
    """Return the size at which to train on examples of this size, or in segmentation that of their crops."""
    if settings.image_size:
        return [settings.image_size] * len(sides)
    if task == "segmentation":
        return [min(CROP_SIDE, max(side - side % (32 if side > 64 else 8), 8)) for side in sides]
    scale = min(1, settings.max_image_size / max(sides)) if len(sides) == 2 else 1
    return [max(1, round(side * scale)) for side in sides]


def _read_uniform_sample(source: Source, sample_size: int) -> tuple[list[SampledImage], DecodeOptions]:
    """Return a sample that is decoded with one set of options, which the majority of its files select."""
    sample = sampling.read_sample(source, sample_size, DecodeOptions(frames_as_channels=False))
    alpha_votes = [item.decoded.alpha_is_channel for item in sample]
    keep_alpha = None not in alpha_votes and 2 * alpha_votes.count(True) > len(sample)
    stack_frames = 2 * sum(item.decoded.frame_count > 1 for item in sample) > len(sample)
    options = DecodeOptions(keep_alpha, stack_frames)
    if stack_frames:
        _check_frame_counts(source, sample)
    if stack_frames or (not keep_alpha) in alpha_votes:
        sample.clear()
        sample = sampling.read_sample(source, sample_size, options)
    return sample, options


def _check_frame_counts(source: Source, sample: Sequence[SampledImage]) -> None:
    names = {item.decoded.frame_count: source.name(item.example_index) for item in sample}
    if len(names) > 1:
        raise UserError(
            f"The frames of an image are its channels, but {names[min(names)]} has {min(names)} and "
            f"{names[max(names)]} has {max(names)}. Video is not supported: give each file the same number."
        )


def _should_pad(shapes: Sequence[tuple[int, ...]], settings: DataSettings, task: str) -> bool:
    if task == "segmentation" or len(shapes[0]) != 3:  # cropped, or signals
        return False
    if settings.resize != "auto":
        return settings.resize == "pad"
    log_aspects = np.log([width / height for height, width, _ in shapes])
    deviations = np.abs(log_aspects - statistics.median_low(log_aspects))
    return bool(np.mean(deviations > np.log(_MAX_ASPECT_DEVIATION)) > _MAX_DEVIATING_FRACTION)


def _select_intensity_policy(
    source: Source,
    sample: Sequence[SampledImage],
    options: DecodeOptions,
    shape: tuple[int, ...],
    settings: DataSettings,
) -> InputSpec:
    """Return a spec of `shape` with one scale for all images, or with percentile normalization."""
    is_8_bit = all(item.decoded.pixels.dtype == np.uint8 for item in sample)
    is_automatic = settings.normalization == "auto" and not settings.white_level
    is_forced = settings.normalization == "percentile"
    may_normalize = is_forced or (is_automatic and not is_8_bit and len(shape) == 3)
    summaries = {}
    ranges = {}
    for index, decoded in sample if is_8_bit else _extend_sample(source, sample, options):
        summaries[index] = summarize(decoded.pixels, name=source.name(index))
        if may_normalize and decoded.pixels.shape[-1] in (shape[-1], 1):
            ranges[index] = variation.measure_ranges(decoded.pixels)

    spec = policy.select_scale(shape, list(summaries.values()), settings.white_level)
    ambiguous_levels = policy.list_ambiguous_levels(shape, list(summaries.values())) if is_automatic else []
    # A wrong bit depth would look like variation, so then only the 16-bit files are compared.
    indices = [index for index in ranges if not ambiguous_levels or summaries[index].storage_type == "uint16"]
    if indices:
        factors = [adaptation.get_fixed_factor(spec, summaries[index].storage_type) for index in indices]
        rescaled = [
            ranges[i].rescale(factor or 1, shape[-1]) for i, factor in zip(indices, factors, strict=True)
        ]
        percentiles = variation.select_percentiles(rescaled)
        is_nuisance, per_channel = variation.select_normalization(
            rescaled, percentiles[1], source.targets[indices], source.task
        )
        if is_nuisance or is_forced:
            return InputSpec(
                shape, "float32", None, percentiles=percentiles, percentiles_per_channel=per_channel
            )
    if may_normalize and not is_forced and not settings.legacy_decoding:
        _check_single_bit_depth(source, summaries)
    if ambiguous_levels:
        choices = " or ".join(f"{level:g}" for level in ambiguous_levels)
        raise UserError(
            "The training set mixes 8-bit files with 16-bit files of ambiguous bit depth. "
            f"Set data.white_level to {choices}."
        )
    return spec


def _check_single_bit_depth(source: Source, summaries: Mapping[int, Summary]) -> None:
    """Reject 16-bit images of two bit depths, unless the difference in brightness predicts the target."""
    indices = [index for index, summary in summaries.items() if summary.storage_type == "uint16"]
    group = [summaries[index] for index in indices]
    mix = mixed_depths.find_training_mix(group) if group else None
    if mix is None:
        return
    is_member = np.isin(np.arange(len(group)), mix.other_indices)
    if not variation.is_related_to_target(is_member, source.targets[indices], source.task):
        raise UserError(
            f"The 16-bit training images mix {mix.describe(group)}. Convert them to one bit depth, or set "
            f"data.normalization=percentile, or data.white_level={mix.level:g} if they differ only in "
            "brightness."
        )


def _extend_sample(
    source: Source, sample: Sequence[SampledImage], options: DecodeOptions
) -> Iterator[SampledImage]:
    """Yield `sample`, and then further examples up to _MIN_INTENSITY_SAMPLE_SIZE in all."""
    yield from sample
    sampled_indices = {item.example_index for item in sample}
    indices = sampling.draw_indices(len(source), _MIN_INTENSITY_SAMPLE_SIZE)
    yield from sampling.iterate_readable(source, [i for i in indices if i not in sampled_indices], options)


def _compute_moments(
    sample: Sequence[SampledImage], spec: InputSpec, whole: bool
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return each channel's mean and standard deviation, with equal weight for each image."""
    moments = []
    for item in sample:
        with contextlib.suppress(UserError):  # one with other channels, which the loader reports
            moments.append(_compute_image_moments(pipeline.transform(item.decoded.pixels, spec, whole)))
    if not moments:
        pipeline.transform(sample[0].decoded.pixels, spec, whole)
    means, stds = np.moveaxis(np.array(moments) / (spec.white or 1), 1, 0)
    std = np.sqrt((stds**2).mean(0) + means.var(0))
    return round_statistics(means.mean(0)), round_statistics(np.where(std > 0, std, 1))


def _compute_image_moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if image.size > _MAX_MOMENT_VALUES:
        image = image[:: -(-image.size // _MAX_MOMENT_VALUES)]
    planes = np.ascontiguousarray(image.reshape(-1, image.shape[-1]).T, np.float64)
    return planes.mean(1), planes.std(1)
