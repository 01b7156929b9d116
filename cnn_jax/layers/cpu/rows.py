"""LayerNorm and its derivative, each in one pass over the pixels, where XLA would make five."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad
from jaxtyping import Array, Float

from cnn_jax.layers.cpu import machine
from cnn_jax.layers.cpu.emit import Index, Register, Value, View, constant
from cnn_jax.layers.cpu.launch import launch
from cnn_jax.layers.cpu.primitive import primitive
from cnn_jax.layers.cpu.product import vectors
from cnn_jax.layers.cpu.split import Split

Batch = Float[Array, "*batch c"]
Row = Callable[[Index, int], Value]  # from a first channel and a width to those values


def normalize(x: Batch, pair: Float[Array, "2 c"], *, epsilon: float) -> Batch:
    """Each pixel's channels at mean 0 and variance 1, then times pair[1] plus pair[0]."""
    x = x - x.mean(-1, keepdims=True)
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon) * pair[1] + pair[0]


def project(dx: Batch, x: Batch, *, epsilon: float) -> Batch:
    """The derivative of `normalize` before its pair. As a linear function of dx, it is its own transpose."""
    return jax.jvp(lambda x: normalize(x, jnp.arange(2, dtype=x.dtype), epsilon=epsilon), (x,), (dx,))[1]


def _tuned_normalize(x: Batch, pair: Array, *, epsilon: float) -> Batch:
    def pixel(row: Index, x: View, pair: View) -> Row:
        unit, _ = _standardized(x[row], epsilon)
        return lambda c, n: unit(c, n) * pair[1, c].load(n) + pair[0, c].load(n)

    return _for_each_pixel(pixel, x, pair)


def _tuned_project(dx: Batch, x: Batch, *, epsilon: float) -> Batch:
    def pixel(row: Index, dx: View, x: View) -> Row:
        (unit, gain), d = _standardized(x[row], epsilon), dx[row]
        mean = _mean(lambda c, n: d[c].load(n), d.shape[0])
        along = _mean(lambda c, n: d[c].load(n) * unit(c, n), d.shape[0])
        return lambda c, n: (d[c].load(n) - mean.repeat(n) - unit(c, n) * along.repeat(n)) * gain.repeat(n)

    return _for_each_pixel(pixel, dx, x)


def _for_each_pixel(pixel: Callable[..., Row], *arrays: Array) -> Batch:
    *batch, channels = arrays[0].shape
    rows = math.prod(batch)
    split = Split.of(channels, rows, 40 * rows * channels, per_thread=4, banded=False)

    def body(task: Index, first: View, second: View, result: View) -> None:
        for row in split.share(task, rows):
            values = pixel(row, first, second)
            for c, width in vectors(channels):
                result[row, c].store(values(c, width))

    result = launch(
        body, split.tasks, [array.reshape(-1, channels) for array in arrays], (rows, channels), []
    )
    return result.reshape(arrays[0].shape).astype(arrays[0].dtype)


def _standardized(x: View, epsilon: float) -> tuple[Row, Value]:
    """A pixel's values at mean 0 and variance 1, and the factor that gave that variance."""
    mean = _mean(lambda c, n: x[c].load(n), x.shape[0])

    def centred(c: Index, n: int) -> Value:
        return x[c].load(n) - mean.repeat(n)

    gain = (_mean(lambda c, n: centred(c, n) * centred(c, n), x.shape[0]) + epsilon).inverse_root()
    return lambda c, n: centred(c, n) * gain.repeat(n), gain


def _mean(values: Row, channels: int) -> Value:
    totals = {
        width: Register(constant(0, width)) for width in (machine.LANES, channels % machine.LANES) if width
    }
    for c, width in vectors(channels):
        totals[width].value += values(c, width)
    first, *rest = (total.value.total() for total in totals.values())
    return sum(rest, first) * (1 / channels)


def _same_shape(x: Any, *_: Any, epsilon: float) -> tuple[int, ...]:
    return x.shape


normalize_p = primitive("layer_norm", normalize, _tuned_normalize, _same_shape)
project_p = primitive("layer_norm_derivative", project, _tuned_project, _same_shape)
ad.defjvp(
    project_p,
    lambda dd, dx, x, **p: project_p.bind(dd, x, **p),
    lambda dd, dx, x, **p: jax.jvp(lambda x: project(dx, x, **p), (x,), (dd,))[1],
)
ad.primitive_transposes[project_p] = lambda cotangent, _, x, **p: [
    project_p.bind(ad.instantiate_zeros(cotangent), x, **p),
    None,
]
