"""Mapping the inputs of evaluation and prediction onto the scale of the training images.

One white level is selected for all inputs of a storage type, from evidence in their values and from the range
of the training images' peaks. If no level or several levels fit, the error asks for `white_level`.
"""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from cnn_jax.data.intensity import bit_depth, levels, mixed_depths
from cnn_jax.data.intensity.mixed_depths import PEAK_MARGIN, is_in_peak_range
from cnn_jax.data.intensity.summary import Summary, group_by_storage_type, summarize
from cnn_jax.data.transforms import dtypes
from cnn_jax.errors import UserError
from cnn_jax.specs import InputSpec

_MIN_FIT = 0.7  # the fraction of the inputs whose peaks must lie in the training range
_FIT_TOLERANCE = 0.1  # levels whose fits differ by less are equally plausible
_MAX_OVERSHOOT = 1.25  # of floating-point pixels above white, as after bicubic resizing
_MIN_PEAK_RATIO = 0.7  # of the brightest input to the brightest training images
_SIGNED_FLOOR = -0.2  # an image with a lower floor has signed values, rather than noise around 0
_UNSIGNED_FLOOR = -0.05
_MIN_SOURCE_SIZE = 8  # fewer inputs are not compared with a mere mean and standard deviation
_TYPE_NAMES = {"uint8": "8-bit", "uint16": "16-bit", "float32": "floating-point or signed"}


class WhiteLevelError(UserError):
    """The unit of the inputs is unknown, or is not that of the training images."""


def adapt(spec: InputSpec, summaries: Iterable[Summary]) -> InputSpec:
    """Return `spec` with a white level for each storage type among `summaries`."""
    groups = group_by_storage_type(summaries)
    white_levels = {name: resolve_level(group, spec) for name, group in groups.items()}
    known_levels = levels.get_known_levels(spec)
    if white_levels.items() <= known_levels.items():
        return spec
    return dataclasses.replace(spec, white_levels=tuple(sorted((known_levels | white_levels).items())))


def accepts_any_8_bit_input(spec: InputSpec) -> bool:
    """Return whether 8-bit inputs map onto the training scale whatever their values."""
    if spec.dtype == "uint8":
        return True
    return spec.intensity_profile is not None and spec.intensity_profile.white_is_certain


def get_scale_factor(image: np.ndarray, spec: InputSpec) -> float:
    """Return the factor for `image`. If `adapt` did not see its storage type, it is judged alone."""
    factor = get_fixed_factor(spec, dtypes.get_storage_type(image))
    return factor or levels.get_model_level(spec) / resolve_level([summarize(image)], spec)


def get_fixed_factor(spec: InputSpec, storage_type: str) -> float | None:
    """Return the factor for every input of `storage_type`, or None if it depends on their values."""
    level = levels.get_input_level(spec, storage_type) or levels.get_known_levels(spec).get(storage_type)
    if level is None and storage_type == "uint8" and accepts_any_8_bit_input(spec):
        level = 255.0
    return level and levels.get_model_level(spec) / level


def resolve_level(summaries: Sequence[Summary], spec: InputSpec) -> float:
    """Return the white level of inputs of one storage type, or raise WhiteLevelError."""
    storage_type = summaries[0].storage_type
    explicit_level = levels.get_input_level(spec, storage_type)
    known_level = levels.get_known_levels(spec).get(storage_type)
    summaries = [summary for summary in summaries if summary.peak]
    if not summaries:  # black at every level
        return explicit_level or known_level or levels.get_model_level(spec)
    if explicit_level:
        if spec.dtype != "float32":  # negative values would be clipped
            _check_sign(summaries, spec)
        return explicit_level
    if storage_type == "uint8" and accepts_any_8_bit_input(spec):
        return known_level or 255.0
    if known_level and spec.intensity_profile is None:
        return _verify_by_moments(summaries, spec, known_level)

    _check_sign(summaries, spec)
    try:
        level = (
            _verify_by_profile(summaries, spec, known_level) if known_level else _infer_level(summaries, spec)
        )
    except WhiteLevelError:  # if a mix is the cause, no single white_level is the remedy
        for candidate in _list_candidates(summaries, spec):
            _check_peak_populations(summaries, spec, candidate)
        raise
    _check_peak_populations(summaries, spec, level)
    _check_quantization_levels(summaries, spec, level)
    return level


def _verify_by_profile(summaries: Sequence[Summary], spec: InputSpec, known_level: float) -> float:
    """For a storage type that the training set had. Dim images are never brightened for being dim."""
    fits = _is_plausible(summaries, spec, known_level)
    if _is_white_certain(spec):
        # The training images may lie on the same grid, so it counts only if its level fits no worse.
        grid_level = bit_depth.find_quantization_level(summaries)
        known_fit = _compute_fit(summaries, spec, known_level)
        if grid_level and _compute_fit(summaries, spec, grid_level) >= known_fit:
            return grid_level
        alternatives = [1.0, 255.0] if summaries[0].storage_type == "float32" and not fits else []
        saturation_level = bit_depth.find_saturation_level(summaries)
        saturated_count = sum(summary.maximum == saturation_level for summary in summaries)
        if saturation_level and (saturated_count > 1 or not fits):
            alternatives.insert(0, saturation_level)
        for level in alternatives:
            if _compute_fit(summaries, spec, level) >= _MIN_FIT:
                return level
    if not fits:
        raise _create_range_error(summaries, spec, known_level)
    return known_level


def _verify_by_moments(summaries: Sequence[Summary], spec: InputSpec, known_level: float) -> float:
    """For a spec that has only a mean and a standard deviation, which detect only gross differences."""
    storage_type = summaries[0].storage_type
    is_large_source = len(summaries) >= _MIN_SOURCE_SIZE
    if spec.dtype == "float32" and spec.white is not None:  # its moments may be those of transfer.source
        if storage_type == "uint8" or (summaries[0].is_file and not is_large_source):
            return known_level
        if is_large_source:
            _check_sign(summaries, spec)
        magnitude = max(max(summary.maximum, -summary.minimum) for summary in summaries)
        if spec.white / 100 < magnitude < spec.white * 10:
            return known_level
        if magnitude <= 255:
            _check_sign(summaries, spec)
            return 1.0 if magnitude <= 1 else 255.0
        raise _create_range_error(summaries, spec, known_level)

    mean, std = (np.mean(moments) * (spec.white or 1) for moments in (spec.mean, spec.std))
    if storage_type == "uint8" and spec.white is None and max(np.add(spec.mean, spec.std)) < 10:
        raise _create_range_error(summaries, spec, known_level)
    if is_large_source:
        factor = levels.get_model_level(spec) / known_level
        root_mean_squares = [np.sqrt(np.mean(np.square(s.sample, dtype=np.float64))) for s in summaries]
        ratio = factor * np.median(root_mean_squares) / np.hypot(mean, std)
        has_uniform_brightness = std < 0.7 * mean
        if ratio > 30 or (has_uniform_brightness and not 1 / 3 < ratio < 3):
            raise _create_range_error(summaries, spec, known_level)
    return known_level


def _infer_level(summaries: Sequence[Summary], spec: InputSpec) -> float:
    """For a storage type that the training set did not have."""
    is_certain = _is_white_certain(spec)
    quantization_level = bit_depth.find_quantization_level(summaries)
    if quantization_level and is_certain:
        return quantization_level
    candidates = [quantization_level] if quantization_level else _list_candidates(summaries, spec)
    if not is_certain and spec.dtype == "uint16":  # the training images may be dim ones of more bits
        model_level = levels.get_model_level(spec)
        ratios = [model_level / level for level in bit_depth.list_feasible_levels(model_level)]
        candidates = [level * ratio for ratio in ratios for level in candidates]
    plausible = _select_best_fitting(summaries, spec, candidates)

    if is_certain:
        saturation_level = bit_depth.find_saturation_level(summaries)
        if saturation_level in plausible:
            return saturation_level
        conventional_level = _find_conventional_level(summaries)
        if conventional_level and (conventional_level in plausible or not plausible):
            return conventional_level
    if len(plausible) == 1:
        return plausible[0]
    if not plausible:
        raise _create_range_error(summaries, spec, None)
    raise WhiteLevelError(
        f"{_describe_values(summaries)}, which fits several bit depths: set white_level (--white_level) to "
        + " or ".join(f"{level:.6g}" for level in sorted(plausible))
    )


def _list_candidates(summaries: Sequence[Summary], spec: InputSpec) -> list[float]:
    storage_type = summaries[0].storage_type
    if storage_type == "uint8":
        return [255.0]
    candidates = [bit_depth.find_saturation_level(summaries)]
    if storage_type == "uint16":
        candidates += bit_depth.list_feasible_levels(bit_depth.get_maximum(summaries))
    else:
        peak = max(summary.peak for summary in summaries)
        candidates += [level for level in (1.0, 255.0) if peak <= _MAX_OVERSHOOT * level]
        # Floats may be in the unit of 16-bit training images, if they are about as bright.
        profile = spec.intensity_profile
        if spec.dtype == "uint16" and (profile is None or peak >= _MIN_PEAK_RATIO * _get_peak_range(spec)[1]):
            candidates.append(levels.get_model_level(spec))
    return [level for level in candidates if level]


def _find_conventional_level(summaries: Sequence[Summary]) -> float | None:
    """Return the level that convention gives these values, even if they differ from the training images."""
    maximum = bit_depth.get_maximum(summaries)
    if summaries[0].storage_type == "uint16":
        each_needs_16_bits = min(summary.maximum for summary in summaries) > 16383 and maximum > 32767
        return 65535.0 if each_needs_16_bits else None
    if maximum <= 1:
        return 1.0
    return 255.0 if maximum <= 255 and bit_depth.is_integer_valued(summaries) else None


def _select_best_fitting(
    summaries: Sequence[Summary], spec: InputSpec, candidates: list[float]
) -> list[float]:
    fits = {level: _compute_fit(summaries, spec, level) for level in candidates}
    selected: list[float] = []
    for level, fit in fits.items():
        is_duplicate = any(abs(level / other - 1) < 0.01 for other in selected)
        is_best = fit >= max(fits.values()) - _FIT_TOLERANCE
        if is_best and not is_duplicate and _is_plausible(summaries, spec, level):
            selected.append(level)
    return selected


def _is_plausible(summaries: Sequence[Summary], spec: InputSpec, level: float) -> bool:
    """Return whether the inputs resemble the training images at `level`. One outlier is tolerated."""
    if len(summaries) <= 2:
        return _compute_fit(summaries, spec, level, include_outliers=True) > 0
    fit = _compute_fit(summaries, spec, level)
    return fit >= _MIN_FIT or round((1 - fit) * len(summaries)) <= 1


def _compute_fit(
    summaries: Sequence[Summary], spec: InputSpec, level: float, include_outliers: bool = False
) -> float:
    """Return the fraction of the inputs whose peaks, at `level`, lie in the range of the training peaks."""
    peaks = np.array([summary.peak for summary in summaries]) * levels.get_model_level(spec) / level
    return float(np.mean(is_in_peak_range(peaks, _get_peak_range(spec, include_outliers))))


def _get_peak_range(spec: InputSpec, include_outliers: bool = False) -> tuple[float, float]:
    if profile := spec.intensity_profile:
        return _select_range(profile.peaks, include_outliers)
    mean, std = (np.mean(moments) * (spec.white or 1) for moments in (spec.mean, spec.std))
    high = mean + 6 * std
    return max(mean - std, 0) * PEAK_MARGIN, min(high, levels.get_model_level(spec)) if spec.white else high


def _select_range(quantiles: Sequence[float], include_outliers: bool) -> tuple[float, float]:
    minimum, low, high, maximum = quantiles
    return (minimum, maximum) if include_outliers else (low, high)


def _is_white_certain(spec: InputSpec) -> bool:
    return spec.intensity_profile.white_is_certain if spec.intensity_profile else spec.white is not None


def _check_sign(summaries: Sequence[Summary], spec: InputSpec) -> None:
    """Reject signed inputs for a model of unsigned values, and the reverse. No factor converts them."""
    floor = np.median([summary.floor for summary in summaries])
    floors = spec.intensity_profile.floors if spec.intensity_profile else (0, 0, 1, 1)
    lowest_floor, highest_floor = _select_range(floors, include_outliers=len(summaries) <= 2)
    if floor < _SIGNED_FLOOR and lowest_floor > _UNSIGNED_FLOOR:
        cause = "had no negative values: pass the values before any normalization"
    elif floor > _UNSIGNED_FLOOR and highest_floor < 2 * _SIGNED_FLOOR:
        cause = "were signed: normalize the input as they were"
    else:
        return
    raise WhiteLevelError(
        f"{_describe_values(summaries)}, but the images that the model was trained on {cause}, "
        "since white_level corrects only a factor"
    )


def _check_peak_populations(summaries: Sequence[Summary], spec: InputSpec, level: float) -> None:
    if spec.white is None or (spec.legacy_decoding and spec.intensity_profile is None):
        return
    low, high = np.divide(_get_peak_range(spec, include_outliers=True), levels.get_model_level(spec))
    if mix := mixed_depths.find_mix(summaries, level, (low, high)):
        raise _create_mix_error(summaries, mix)


def _check_quantization_levels(summaries: Sequence[Summary], spec: InputSpec, level: float) -> None:
    if len(summaries) == 1 or not _is_white_certain(spec):
        return
    own_levels = [bit_depth.find_quantization_level([summary]) for summary in summaries]
    for own_level in own_levels:
        if own_level and own_level < level / 1.5:
            indices = [index for index, other in enumerate(own_levels) if other == own_level]
            raise _create_mix_error(summaries, mixed_depths.DepthMix(level, own_level, indices))


def _create_mix_error(summaries: Sequence[Summary], mix: mixed_depths.DepthMix) -> WhiteLevelError:
    return WhiteLevelError(
        f"{_describe_values(summaries)}, and mix {mix.describe(summaries)}: pass each bit depth separately, "
        f"or set white_level (--white_level, or data.white_level in training) to {mix.level:g} if they "
        "differ only in brightness"
    )


def _create_range_error(
    summaries: Sequence[Summary], spec: InputSpec, known_level: float | None
) -> WhiteLevelError:
    low, high = _get_peak_range(spec)
    model_level = levels.get_model_level(spec)
    same_unit = f", which is {known_level:g} if the unit is the same" if known_level else ""
    return WhiteLevelError(
        f"{_describe_values(summaries)}, but the model was trained on images that peak at {low:.4g} to "
        f"{high:.4g}: set white_level (--white_level, or data.white_level in training) to the input value "
        f"that corresponds to {model_level:g} in training{same_unit}"
    )


def _describe_values(summaries: Sequence[Summary]) -> str:
    minimum = min(summary.minimum for summary in summaries)
    type_name = _TYPE_NAMES[summaries[0].storage_type]
    return f"the {type_name} values range from {minimum:g} to {bit_depth.get_maximum(summaries):g}"
