"""Convolution."""

from collections.abc import Callable, Sequence
from typing import Any

from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from cnn_jax.layers import backend
from cnn_jax.layers.cpu.conv import conv_p
from cnn_jax.layers.cpu.geometry import Geometry

# He et al. 2015: the variance that keeps a signal's size through a ReLU.
he_init = nn.initializers.variance_scaling(2.0, "fan_in", "uniform")


def convolve(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "rows columns c_in_group o"],
    strides: Sequence[int] = (1, 1),
    padding: Any = "VALID",
) -> Float[Array, "n h2 w2 o"]:
    """A 2-D convolution with a kernel that you hold."""
    g = Geometry.of(x.shape, kernel.shape, strides, padding)
    if backend.suits_cpu_path(x, kernel) and (g.dense or g.depthwise) and g.ordinary:
        return conv_p.bind(x, kernel, geometry=g, result="y")
    return g.stock(x, kernel)


def _for_flax(x: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any) -> Array:
    """What `nn.Conv` calls in place of `lax.conv_general_dilated`. Its arrays are always channels last."""
    dilated = {*options["lhs_dilation"], *options["rhs_dilation"]} != {1}
    if x.ndim == 4 and not dilated and options["precision"] is None and backend.suits_cpu_path(x, kernel):
        return convolve(x, kernel, strides, padding)
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)


class Conv(nn.Conv):
    """`flax.linen.Conv`, with the same arguments and parameters, and faster on a CPU."""

    conv_general_dilated: Callable[..., Array] | None = _for_flax
