"""BatchNorm's sums, two in one pass over a batch, where XLA would write each product out first."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad
from jaxtyping import Array, Float

from cnn_jax.layers.cpu.emit import Index, Register, View, constant, loop
from cnn_jax.layers.cpu.launch import launch
from cnn_jax.layers.cpu.primitive import primitive
from cnn_jax.layers.cpu.product import copy, vectors
from cnn_jax.layers.cpu.split import Split, divisor

Batch = Float[Array, "*batch c"]
Centre = Float[Array, " c"]
Pair = Float[Array, "2 c"]


def sums(a: Batch, x: Batch, centre: Centre) -> Pair:
    """For each channel, the sum of a and the sum of a * (x - centre)."""
    return jnp.stack([jnp.sum(terms, range(a.ndim - 1)) for terms in (a, a * (x - centre))])


def spread(pair: Pair, x: Batch, centre: Centre) -> Batch:
    """The transpose of `sums`."""
    return pair[0] + pair[1] * (x - centre)


def moments(x: Batch, centre: Centre) -> Pair:
    return sums(x - centre, x, centre)


def _tuned_sums(a: Batch | None, x: Batch, centre: Centre) -> Pair:
    """Without `a`, the moments."""
    channels, rows = x.shape[-1], math.prod(x.shape[:-1])
    height = divisor(rows, max(4096 // channels, 16))
    # One band, so that memory is read in order. A value takes as long to fetch as 40 FLOPs.
    split = Split.of(channels, rows // height, 40 * x.size, per_thread=4, banded=False)

    def body(task: Index, centre: View, x: View, other: View, shares: View, totals: View) -> None:
        copy(None, totals)
        for chunk in split.share(task, rows // height):
            for c, width in vectors(channels):
                middle, pair = centre[c].load(width), [Register(constant(0, width)) for _ in range(2)]
                for row in loop(height):
                    centred = x[chunk, row, c].load(width) - middle
                    term = centred if a is None else other[chunk, row, c].load(width)
                    pair[0].value += term
                    pair[1].value += term * centred
                for i in (0, 1):
                    totals[i, c].store(totals[i, c].load(width) + pair[i].value)
        copy(totals, shares[task])

    batches = [batch.reshape(-1, height, channels) for batch in (x, x if a is None else a)]
    return launch(body, split.tasks, [centre, *batches], (split.tasks, 2, channels), [(2, channels)]).sum(0)


def _pair_shape(x: Any, *_: Any) -> tuple[int, ...]:
    return 2, x.shape[-1]


moments_p = primitive("moments", moments, functools.partial(_tuned_sums, None), _pair_shape)
sums_p = primitive("sums", sums, _tuned_sums, _pair_shape)
spread_p = primitive("spread", spread, spread, lambda pair, x, centre: x.shape)


def _differentiate(linear: Primitive, stock: Callable[..., Array], transpose: Primitive) -> None:
    """Each is linear in its first argument. Only second derivatives need the others."""
    ad.defjvp(
        linear,
        lambda da, a, x, centre: linear.bind(da, x, centre),
        lambda dx, a, x, centre: jax.jvp(lambda x: stock(a, x, centre), (x,), (dx,))[1],
        lambda dc, a, x, centre: jax.jvp(lambda centre: stock(a, x, centre), (centre,), (dc,))[1],
    )
    ad.primitive_transposes[linear] = lambda cotangent, _, x, centre: [
        transpose.bind(ad.instantiate_zeros(cotangent), x, centre),
        None,
        None,
    ]


_differentiate(sums_p, sums, spread_p)
_differentiate(spread_p, spread, sums_p)
