"""A checkpoint's outputs on a fixed input, which show whether code still computes the same function."""

import math

import jax
import numpy as np
from flax import linen as nn

from cnn_jax import layers
from cnn_jax.models import lora, network
from cnn_jax.specs import DataSpec, InputSpec
from cnn_jax.training.evaluate import forward

MAX_EXAMPLE_COUNT = 4
MAX_OUTPUT_COUNT = 8  # of each example
TOLERANCE = 0.01  # relative to the largest output, which allows for another backend's rounding


def create_batch(spec: InputSpec, batch_size: int) -> np.ndarray:
    """Return a deterministic pattern with the training data's mean, as preprocessed examples."""
    shape = min(batch_size, MAX_EXAMPLE_COUNT), *spec.shape
    pattern = np.sin(np.arange(math.prod(shape), dtype=np.float64) ** 1.5).reshape(shape)
    values = (pattern * spec.std + spec.mean) * (spec.white or 1)
    if np.dtype(spec.dtype).kind == "u":
        values = values.round().clip(0, np.iinfo(spec.dtype).max)
    return values.astype(spec.dtype)[np.arange(batch_size) % len(values)]


def sample_outputs(outputs: np.ndarray) -> list[list[float]]:
    rows = outputs[:MAX_EXAMPLE_COUNT].reshape(min(len(outputs), MAX_EXAMPLE_COUNT), -1)
    return rows[:, :: math.ceil(rows.shape[1] / MAX_OUTPUT_COUNT)].tolist()


def matches_outputs(
    module: nn.Module, variables: network.Variables, spec: DataSpec, expected: list[list[float]]
) -> bool:
    compute_outputs = layers.jit_for_one_call(forward(module, spec.input))
    try:
        outputs = compute_outputs(lora.merge(variables), create_batch(spec.input, len(expected)))
    except (jax.errors.JaxRuntimeError, MemoryError):
        raise
    except Exception:  # whatever edited code raises on variables that are not its own
        return False
    actual = np.array(sample_outputs(np.asarray(outputs)))
    tolerance = TOLERANCE * np.abs(expected).max()
    return actual.shape == np.shape(expected) and np.allclose(actual, expected, 0, tolerance, equal_nan=True)
