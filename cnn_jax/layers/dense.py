"""The dense layer."""

from collections.abc import Callable
from typing import Any

from flax import linen as nn
from jax import lax
from jaxtyping import Array

from cnn_jax.layers import backend
from cnn_jax.layers.conv import convolve


def _for_flax(x: Array, kernel: Array, axes: Any, precision: Any = None, **options: Any) -> Array:
    """On each pixel of a map, a dense layer is a 1x1 convolution."""
    if x.ndim == 4 and precision is None and not any(options.values()) and backend.suits_cpu_path(x, kernel):
        return convolve(x, kernel[None, None])
    return lax.dot_general(x, kernel, axes, precision, **options)


class Dense(nn.Dense):
    """`flax.linen.Dense`, with the same arguments and parameters, and on a map faster on a CPU."""

    dot_general: Callable[..., Array] | None = _for_flax
