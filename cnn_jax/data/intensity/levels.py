"""The white levels that a spec defines. An input is multiplied by the model's level over its own."""

import math

import numpy as np

from cnn_jax.specs import InputSpec

STORAGE_TYPES = ("float32", "uint16", "uint8")


def get_model_level(spec: InputSpec) -> float:
    """Return the model's white level. Measurements have none, and use a power of 10 above their values."""
    if spec.white is not None:
        return spec.full_scale or spec.white
    magnitude = np.max(np.abs(spec.mean) + 3 * np.array(spec.std))
    return 10.0 ** math.ceil(math.log10(magnitude))


def get_known_levels(spec: InputSpec) -> dict[str, float]:
    """Return the white level of each storage type that needs no inference."""
    model_level = get_model_level(spec)
    if spec.white is None:
        return dict.fromkeys(STORAGE_TYPES, model_level) | dict(spec.white_levels)
    return dict(spec.white_levels) or {"uint8": 255.0} | {spec.dtype: model_level}


def get_explicit_level(white_level: float, storage_type: str) -> float | None:
    """Return the user's `white_level` if it is set, unless 8-bit images beside the others cannot have it."""
    if storage_type == "uint8" and not 1 < white_level <= 255:
        return None
    return white_level or None


def get_input_level(spec: InputSpec, storage_type: str) -> float | None:
    """Return the explicit white level for inputs of `storage_type`, if there is one."""
    if spec.white is None:  # measurements have one unit in every storage type
        return spec.input_white_level or None
    return get_explicit_level(spec.input_white_level, storage_type)
