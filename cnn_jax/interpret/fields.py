"""Receptive fields: as the architecture allows them, and as the trained weights use them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cnn_jax.interpret.net import Net, Trained

_LEAST_DRAWS = 32
_NOISE_FLOOR = (
    1e-5  # of the largest gradient. Rounding in a convolution leaves less than this outside the field
)
_MASS = 0.95


@dataclass(frozen=True)
class Field:
    """Of a layer's middle unit. Sizes are in input pixels, for each axis."""

    computed: tuple[int, ...] | None  # padding included, and None for the whole input
    measured: tuple[int, ...]  # of the pixels that have any gradient
    effective: tuple[int, ...]  # of those that hold 95% of it (Luo et al. 2016)
    corner: tuple[int, ...]  # where the computed field starts
    gradient: np.ndarray = field(repr=False)  # its mean size at each pixel


def receptive_fields(model: Trained, layers: str | Sequence[str] | None = None) -> dict[str, Field]:
    """Of these layers, or of the stages. The gradient is that of random mixes of the channels, on noise."""
    net, rng = Net.of(model), np.random.default_rng(0)
    names, keys = net.named(layers, net.maps or net.stages)
    size, found = net.batch_size(None, _LEAST_DRAWS), {}
    noise = rng.standard_normal((_LEAST_DRAWS // size, size, *net.spec.input.shape), np.float32)
    for name, key, spans in zip(names, keys, net.reaches(keys), strict=True):
        gradient = np.zeros(net.spec.input.shape[:-1])
        for x in noise.astype(net.example.dtype):
            mixes = [rng.standard_normal((size, net.shapes[other][-1])) * (other == key) for other in keys]
            gradient += np.asarray(_gradient(net, x, keys, mixes)) / _LEAST_DRAWS
        gradient[gradient <= _NOISE_FLOOR * gradient.max()] = 0
        profiles = [
            np.moveaxis(gradient, axis, 0).reshape(side, -1).sum(1)
            for axis, side in enumerate(gradient.shape)
        ]
        corner = [span.first(cells // 2) for span, cells in zip(spans or (), net.shapes[key], strict=False)]
        found[name] = Field(
            tuple(span.pixels for span in spans or ()) or None,
            tuple(len(np.trim_zeros(profile)) for profile in profiles),
            tuple(map(_holding_most, profiles)),
            tuple(map(int, corner)) or (0,) * gradient.ndim,
            gradient,
        )
    return found


def middle_unit(y: Array) -> Array:
    """Of each example, as (examples, channels)."""
    return y[(slice(None), *(cells // 2 for cells in y.shape[1:-1]))]


@jax.jit(static_argnums=2)
def _gradient(net: Net, x: Array, keys: tuple[str, ...], mixes: list[Array]) -> Array:
    """One compiled function serves every layer, since the mixes of the others are zero."""
    _, pull = jax.vjp(lambda x: [middle_unit(y) for y in net.read(x, keys)], x)
    return jnp.abs(pull(mixes)[0]).sum((0, -1))


def _holding_most(profile: np.ndarray) -> int:
    if not profile.any():
        return 0
    first, last = np.searchsorted(profile.cumsum() / profile.sum(), [(1 - _MASS) / 2, (1 + _MASS) / 2])
    return int(last - first + 1)
