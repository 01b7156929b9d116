"""Selecting one intensity scale for a training set, whose files may differ in bit depth."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from cnn_jax.data.intensity import adaptation, bit_depth, levels
from cnn_jax.data.intensity.summary import Summary, group_by_storage_type, round_statistics
from cnn_jax.data.transforms.dtypes import INTEGER_WHITE_LEVELS
from cnn_jax.specs import InputSpec, IntensityProfile

_QUANTILES = (0, 0.02, 0.98, 1)
_MIN_PICTURE_PEAK = 0.25  # of white. Floats that stay below it are more likely measurements than pixels

Groups = Mapping[str, Sequence[Summary]]


def select_scale(shape: tuple[int, ...], summaries: Sequence[Summary], white_level: float) -> InputSpec:
    """Return a spec of `shape` with the dtype, white levels and intensity profile of these training images.

    Args:
        white_level: `data.white_level`, or 0 to infer it.
    """
    groups = group_by_storage_type(summaries)
    dtype = min(groups)  # alphabetical order is also that of decreasing precision
    level, is_certain = _select_group_level(groups[dtype], white_level)
    if level is None:
        spec = InputSpec(shape, dtype, None)
        return dataclasses.replace(spec, intensity_profile=_compute_profile(summaries, False))

    white_levels = {
        name: _select_group_level(group, white_level)[0] or level for name, group in groups.items()
    }
    if dtype == "uint16" and "uint8" in groups and not is_certain:
        level = white_levels["uint16"] = _match_8_bit_files(shape, groups) or level
    white = INTEGER_WHITE_LEVELS.get(dtype, level)
    full_scale = level if dtype == "uint16" and level != white else 0.0
    rescaled = [s.rescale((full_scale or white) / white_levels[s.storage_type]) for s in summaries]
    return InputSpec(
        shape,
        dtype,
        white,
        full_scale=full_scale,
        white_levels=tuple(white_levels.items()),
        intensity_profile=_compute_profile(rescaled, is_certain or "uint8" in groups),
    )


def list_ambiguous_levels(shape: tuple[int, ...], summaries: Sequence[Summary]) -> list[float]:
    """Return the possible white levels of 16-bit files among 8-bit files, or nothing if one is evident."""
    groups = group_by_storage_type(summaries)
    if groups.keys() != {"uint8", "uint16"} or _select_group_level(groups["uint16"], 0)[1]:
        return []
    feasible_levels = bit_depth.list_feasible_levels(bit_depth.get_maximum(groups["uint16"]))
    is_evident = len(feasible_levels) == 1 or _match_8_bit_files(shape, groups)
    return [] if is_evident else feasible_levels


def _select_group_level(summaries: Sequence[Summary], white_level: float) -> tuple[float | None, bool]:
    """Return the white level of images of one storage type, None for measurements, and if it is certain."""
    storage_type = summaries[0].storage_type
    if explicit_level := levels.get_explicit_level(white_level, storage_type):
        return explicit_level, True
    if storage_type == "uint8":
        return 255.0, True
    maximum = bit_depth.get_maximum(summaries)
    if storage_type == "uint16":
        level = bit_depth.find_quantization_level(summaries) or bit_depth.find_saturation_level(summaries)
        if level and level >= 255:
            return level, True
        return bit_depth.list_feasible_levels(maximum)[0], maximum > 32767
    if maximum > 255 or min(summary.minimum for summary in summaries) < 0:
        return None, False
    level = 1.0 if maximum <= 1 else 255.0
    return level, maximum >= _MIN_PICTURE_PEAK * level


def _match_8_bit_files(shape: tuple[int, ...], groups: Groups) -> float | None:
    """Return the only white level at which the 16-bit files resemble the 8-bit files, if there is one."""
    profile = _compute_profile(groups["uint8"], True)
    try:
        return adaptation.resolve_level(
            groups["uint16"], InputSpec(shape, "uint8", 255.0, intensity_profile=profile)
        )
    except adaptation.WhiteLevelError:
        return None


def _compute_profile(summaries: Sequence[Summary], white_is_certain: bool) -> IntensityProfile | None:
    summaries = [summary for summary in summaries if summary.peak]
    if not summaries:
        return None
    peaks = np.quantile([summary.peak for summary in summaries], _QUANTILES, method="nearest")
    floors = np.quantile([summary.floor for summary in summaries], _QUANTILES, method="nearest")
    return IntensityProfile(round_statistics(peaks), round_statistics(floors), white_is_certain)
