"""A network's outputs for many copies of one input, each with a patch of it covered.

A patch changes only the units whose receptive fields touch it. So the early layers are computed once for the
whole input, and for each copy only in a window. From a layer whose window fills most of the map, or which is
not known to act locally, the network runs as usual. The results are the same either way.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from cnn_jax import layers
from cnn_jax.models import graph, reach
from cnn_jax.models.graph import ELEMENTWISE, Node

_MOST_SHARE = 0.7  # of a map. Beyond it, cutting windows costs more than it saves


class Patched(NamedTuple):
    """A batch of maps that equal `base` outside a window."""

    base: Float[Array, "1 *space c"]
    values: Float[Array, "n *window c"]
    corners: Int[Array, "n axes"]

    def cut(self, corners: Any, sides: Sequence[int], outside: float = 0) -> Float[Array, "n *sides c"]:
        """Another window of each map, which may overhang its edge."""
        channels, count = self.base.shape[-1], len(self.values)
        parts = self.base, self.values, jnp.full(channels, outside, self.base.dtype)
        pixels = lax.optimization_barrier(jnp.concatenate([part.reshape(-1, channels) for part in parts]))
        in_base, at_base = _places(corners, sides, self.base.shape[1:-1])
        in_values, at_values = _places(corners - self.corners, sides, self.values.shape[1:-1])
        starts = self.base.size // channels + np.arange(count) * (self.values[0].size // channels)
        at_values += starts.reshape(-1, *[1] * len(sides))
        rows = jnp.where(in_values, at_values, jnp.where(in_base, at_base, len(pixels) - 1))
        return pixels.at[rows].get(mode="promise_in_bounds")

    def whole(self) -> Float[Array, "n *space c"]:
        def pasted(values: Array, corner: Array) -> Array:
            return lax.dynamic_update_slice(self.base[0], values, (*corner, jnp.zeros_like(corner[0])))

        return jax.vmap(pasted)(self.values, self.corners)


def outputs(
    network: Callable[[Array], Array],
    x: Array,
    baseline: Array,
    starts: Int[Array, "n axes"],
    patch: Sequence[int],
) -> Array:
    """For the one input `x`, with `baseline` in each of the patches that begin at `starts`."""
    traced = graph.trace(network, jax.ShapeDtypeStruct((len(starts), *x.shape[1:]), x.dtype))
    reaches = reach.of_nodes(traced)

    def window(node: Node) -> tuple[Array, list[int]]:
        """The corners and sides of what the patches can change."""
        corners, sides = [], []
        for axis, (span, length) in enumerate(zip(reaches[node] or (), node.shape[1:-1], strict=True)):
            start, size, jump = map(int, span)
            sides.append(min(length, (patch[axis] + size - 2) // jump + 1))
            corners.append(jnp.clip(-((start + size - 1 - starts[:, axis]) // jump), 0, length - sides[-1]))
        return jnp.stack(corners, 1), sides

    def compute(node: Node, arrays: list[Any]) -> Any:
        patched = [isinstance(array, Patched) for array in arrays]
        if any(patched) and sum(patched) == len(node.sources) and _is_local(node, reaches):
            corners, sides = window(node)
            if math.prod(sides) <= _MOST_SHARE * math.prod(node.shape[1:-1]):
                return (_slid if reach.windows(node) else _in_place)(node, arrays, corners, sides)
        return node.compute([array.whole() if isinstance(array, Patched) else array for array in arrays])

    corners, sides = window(traced.input)
    covered, _ = _places(corners - starts, sides, patch)
    old, new = (_constant(source).cut(corners, sides) for source in (x, jnp.broadcast_to(baseline, x.shape)))
    (result,) = traced.run(Patched(x, jnp.where(covered[..., None], new, old), corners), compute)
    return result.whole() if isinstance(result, Patched) else result


def _is_local(node: Node, reaches: dict[Node, reach.Reach]) -> bool:
    jumps = {tuple(span.jump for span in reaches[source] or ()) for source in node.sources}
    if node.name in ELEMENTWISE or node.name in reach.PER_PIXEL:
        return len(jumps) == 1 and all(source.shape == node.shape for source in node.sources)
    return reach.windows(node) is not None


def _in_place(node: Node, arrays: list[Any], corners: Array, sides: list[int]) -> Patched:
    bases, windows = [], []
    for array in arrays:
        if not isinstance(array, Patched) and jnp.ndim(array) == len(node.shape):
            array = array[:1]
            if math.prod(array.shape[1:-1]) > 1:
                array = _constant(jnp.broadcast_to(array, (1, *node.shape[1:])))
        if isinstance(array, Patched):
            same = array.values.shape[:-1] == (len(corners), *sides) and len(node.sources) == 1
            bases.append(array.base)
            windows.append(array.values if same else array.cut(corners, sides))
        else:
            bases.append(array)
            windows.append(array)
    return Patched(node.compute(bases), node.compute(windows), corners)


def _slid(node: Node, arrays: list[Any], corners: Array, sides: list[int]) -> Patched:
    """A convolution or a pool."""
    sizes, strides, before, after = np.transpose(reach.windows(node))  # type: ignore[arg-type]
    x = next(array for array in arrays if isinstance(array, Patched))

    def slide(values: Array, padding: Any) -> Array:
        if node.name == "cnn_jax_conv":
            return layers.convolve(values, arrays[1], strides, padding)
        if node.name == "reduce_window_max" and node.plain is not node.eqn:
            return layers.max_pool(values, sizes.tolist(), strides.tolist(), padding)
        if node.name in reach.POOLS:
            return node.plain.primitive.bind(
                values, **node.plain.params | {"padding": ((0, 0), *padding, (0, 0))}
            )
        return node.plain.primitive.bind(values, arrays[1], **node.plain.params | {"padding": padding})

    outside = -np.inf if node.name == "reduce_window_max" else 0
    seen = x.cut(corners * strides - before, ((np.array(sides) - 1) * strides + sizes).tolist(), outside)
    padding = tuple(zip(before.tolist(), after.tolist(), strict=True))
    return Patched(slide(x.base, padding), slide(seen, ((0, 0),) * len(sides)), corners)


def _constant(base: Array) -> Patched:
    """The same map for every copy."""
    axes = base.ndim - 2
    return Patched(base, base[(slice(1),) * (1 + axes)], jnp.zeros((1, axes), int))


def _places(corners: Any, sides: Sequence[int], shape: Sequence[int]) -> tuple[Array, Array]:
    """For each pixel of windows on a map of this shape: whether it is inside, and its flat index."""
    inside, index = [], 0
    for axis, steps in enumerate(np.ogrid[tuple(map(slice, sides))]):
        place = corners[:, axis].reshape(-1, *[1] * len(sides)) + steps
        inside.append((place >= 0) & (place < shape[axis]))
        index = index * shape[axis] + place
    return functools.reduce(jnp.logical_and, inside), jnp.asarray(index)
