"""Enlarging a feature map."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cnn_jax.layers import backend
from cnn_jax.layers.cpu.conv import conv_p
from cnn_jax.layers.cpu.geometry import Geometry


def upsample(
    x: Float[Array, "n h w c"], factor: int = 2, method: str = "nearest"
) -> Float[Array, "n h2 w2 c"]:
    """`jax.image.resize` by a whole factor, and faster on a CPU for "nearest" and "bilinear"."""
    n, height, width, channels = x.shape
    shape = n, height * factor, width * factor, channels

    def stock(x: Array) -> Array:
        return jax.image.resize(x, shape, method)

    def transposed_convolution(x: Array) -> Array:
        margin = factor // 2 if method == "bilinear" else 0
        distances = np.abs(np.arange(-margin, factor + margin) - (factor - 1) / 2) / factor
        weights = 1 - distances if margin else np.ones(factor)
        kernel = jnp.tile(np.outer(weights, weights).astype(x.dtype)[..., None, None], channels)
        g = Geometry.of(shape, kernel.shape, (factor, factor), [(margin, margin)] * 2)
        y = conv_p.bind(kernel, x, geometry=g, result="x")
        if not margin:
            return y
        # At the border a neighbour is missing, so the weights there sum to less than 1.
        rows, columns = (
            np.convolve(np.arange(side) % factor == 0, weights)[margin : margin + side] for side in shape[1:3]
        )
        return y * (1 / np.outer(rows, columns)[..., None]).astype(x.dtype)

    if method in ("nearest", "bilinear") and factor > 0 and backend.suits_cpu_path(x):
        return lax.platform_dependent(x, cpu=transposed_convolution, default=stock)
    return stock(x)
