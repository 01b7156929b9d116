"""Max pooling with a gradient made of selections, where XLA would scatter one value at a time."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad
from jaxtyping import Array, Float

from cnn_jax.layers.cpu.emit import Index, View, loop, select
from cnn_jax.layers.cpu.geometry import Geometry, pad
from cnn_jax.layers.cpu.launch import launch
from cnn_jax.layers.cpu.primitive import primitive
from cnn_jax.layers.cpu.product import copy, vectors
from cnn_jax.layers.cpu.split import Split


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def max_pool(x: Float[Array, "n h w c"], g: Geometry) -> Array:
    return functools.reduce(jnp.maximum, _parts(x, g, -np.inf))


@max_pool.defjvp
def _jvp(g: Geometry, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = max_pool(x, g)
    # The place of each window's maximum. A tie goes to the first, as in PyTorch and XLA.
    winners = jnp.zeros(y.shape, jnp.float32)
    for place, part in reversed(list(enumerate(_parts(x, g, -np.inf)))):
        winners = jnp.where(part == y, place, winners)
    return y, _route_p.bind(dx, lax.stop_gradient(winners), g=g, back=False)


def _parts(x: Array, g: Geometry, outside: float) -> list[Array]:
    """For each place in a window, the pixel at that place in every window."""
    x = pad(x, g.padding, outside)
    n, height, width, channels = np.subtract(x.shape, (0, g.size[0] - 1, g.size[1] - 1, 0)).tolist()
    return [
        lax.slice(x, (0, i, j, 0), (n, height + i, width + j, channels), (1, *g.strides, 1))
        for i, j in np.ndindex(g.size)
    ]


def _route(values: Array, winners: Array, *, g: Geometry, back: bool) -> Array:
    """Each window's value at its winner's place. With `back`, the transpose."""

    def pick(x: Array) -> Array:
        picks = [jnp.where(winners == place, part, 0) for place, part in enumerate(_parts(x, g, 0))]
        return functools.reduce(jnp.add, picks)

    return (
        jax.linear_transpose(pick, jax.ShapeDtypeStruct(g.x, values.dtype))(values)[0]
        if back
        else pick(values)
    )


def _tuned_route(values: Array, winners: Array, *, g: Geometry, back: bool) -> Array:
    if not back:
        return _route(values, winners, g=g, back=back)
    if g.size != g.strides:
        return _add_to_winners(values, winners, g).astype(values.dtype)
    # Windows that tile the image take one selection, which XLA fuses with the activation's gradient.
    places = np.arange(math.prod(g.size), dtype=np.float32).reshape(g.size[0], 1, g.size[1], 1)
    blocks = jnp.where(winners[:, :, None, :, None] == places, values[:, :, None, :, None], 0)
    image = blocks.reshape(g.x[0], g.sides[0] * g.size[0], -1, g.x[3])
    return pad(image, [(-g.padding[i][0], g.x[1 + i] + g.padding[i][0] - image.shape[1 + i]) for i in (0, 1)])


def _add_to_winners(dy: Array, winners: Array, g: Geometry) -> Array:
    split = Split.of(g.x[3], g.x[0], 40 * math.prod(g.x), per_thread=4, banded=False)

    def body(task: Index, dy: View, winners: View, dx: View, outside: View) -> None:
        for image in split.share(task, g.x[0]):
            copy(None, dx[image])
            for row in loop(g.sides[0]):
                for column in loop(g.sides[1]):
                    top, left = row * g.strides[0] - g.padding[0][0], column * g.strides[1] - g.padding[1][0]
                    pixels = dx[image].window(top, left, g.size, outside)
                    for c, width in vectors(g.x[3]):
                        value, winner = (view[image, row, column, c].load(width) for view in (dy, winners))
                        for place, (i, j) in enumerate(np.ndindex(g.size)):
                            won = select(winner.equals(place), value, 0)
                            pixels[i][j][c].store(pixels[i][j][c].load(width) + won)

    return launch(body, split.tasks, [dy, winners], g.x, [(1, g.x[3])])


def _transpose(cotangent: Array, _: Any, winners: Array, *, g: Geometry, back: bool) -> list[Array | None]:
    return [_route_p.bind(ad.instantiate_zeros(cotangent), winners, g=g, back=not back), None]


# A primitive, because the transpose that JAX would derive compiles to something ten times slower.
_route_p = primitive("route", _route, _tuned_route, lambda *_, g, back: g.x if back else g.y)
ad.defjvp(_route_p, lambda tangent, _, winners, **params: _route_p.bind(tangent, winners, **params), None)
ad.primitive_transposes[_route_p] = _transpose
