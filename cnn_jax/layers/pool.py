"""Pooling, and the other ways to shrink a feature map."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from cnn_jax.errors import TooSmallError
from cnn_jax.layers import backend
from cnn_jax.layers.cpu import pool as cpu_pool
from cnn_jax.layers.cpu.geometry import Geometry


def max_pool(
    inputs: Array,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
) -> Array:
    """`flax.linen.max_pool`, with the same arguments, and a much faster gradient on a CPU."""
    size, steps = tuple(window_shape), tuple(strides or (1,) * len(window_shape))

    def stock(x: Array) -> Array:
        return nn.max_pool(x, size, steps, padding)

    if inputs.ndim == 4 and len(size) == 2 and math.prod(size) <= 9 and backend.suits_cpu_path(inputs):
        g = Geometry.of(inputs.shape, (*size, 1, inputs.shape[3]), steps, padding)
        if g.ordinary:
            return lax.platform_dependent(inputs, cpu=lambda x: cpu_pool.max_pool(x, g), default=stock)
    return stock(inputs)


def adaptive_avg_pool(x: Float[Array, "n *space c"], size: int | Sequence[int]) -> Float[Array, "n *size c"]:
    """Average down, or repeat up, to `size` cells along each side, over the same windows as PyTorch."""
    if 0 in x.shape[1:-1]:
        raise TooSmallError(f"Nothing is left to pool in a map of shape {x.shape}.")
    for axis, cells in enumerate(np.broadcast_to(size, x.ndim - 2), 1):
        if x.shape[axis] != cells:
            weights = _averaging_matrix(x.shape[axis], cells).astype(x.dtype)
            x = jnp.moveaxis(jnp.tensordot(x, weights, (axis, 1)), -1, axis)
    return x


def pool_to_vector(x: Float[Array, "n *space c"], grid: int = 1) -> Float[Array, "n values"]:
    """Each example's map, averaged down to at most `grid` cells a side and flattened. 0 keeps every cell."""
    if grid == 1 and x.ndim > 2:
        return global_avg_pool(x)
    return flatten(adaptive_avg_pool(x, [min(side, grid or side) for side in x.shape[1:-1]]))


def global_avg_pool(x: Float[Array, "n *space c"]) -> Float[Array, "n c"]:
    return jnp.mean(x, range(1, x.ndim - 1))


def global_max_pool(x: Float[Array, "n *space c"]) -> Float[Array, "n c"]:
    return jnp.max(x, range(1, x.ndim - 1))


def flatten(x: Float[Array, "n *shape"]) -> Float[Array, "n values"]:
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


def _averaging_matrix(side: int, size: int) -> np.ndarray:
    cell, position = np.ogrid[:size, :side]
    inside = (position >= cell * side // size) & (position * size < (cell + 1) * side)
    return inside / inside.sum(1, keepdims=True)
