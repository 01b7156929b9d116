"""Keeping ties in max pooling exact, so that a gradient in a flat part of an image does not follow rounding.

A pool sends its gradient to the first of equal values. Winograd's convolution rounds each place of a tile in
its own way, and so would pick the winner at random: harmless in training, but noise in a saliency map.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array

from cnn_jax.models import graph

_FLAT_SHARE = 0.02  # of an image's pixels
_PROBES = (0, 3), (1, 1), (3, 0), (3, 3)  # in each block of 4x4, which is flat if they equal its corner


def likely(images: np.ndarray) -> bool:
    """Whether an image has flat parts, as a digit's background or a drawing has and most photographs lack."""
    if images.ndim != 4 or min(images.shape[1:3]) < 4:
        return False
    corner = images[:, :-3:4, :-3:4]
    flat = np.all(
        [images[:, i::4, j::4][:, : corner.shape[1], : corner.shape[2]] == corner for i, j in _PROBES],
        (0, -1),
    )
    return bool(flat.mean((1, 2)).max() > _FLAT_SHARE)


def kept(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, with every convolution that comes before a max pool computed directly."""
    traced = graph.trace(function, x, differentiable=True)
    early = set(traced.up_to([node for node in traced.nodes if node.name == "reduce_window_max"]).nodes)

    def compute(node: graph.Node, arrays: list[Any]) -> Array:
        if node in early and node.name == "cnn_jax_conv":
            geometry = dataclasses.replace(node.eqn.params["geometry"], uniform=True)
            return node.eqn.primitive.bind(*arrays, **node.eqn.params | {"geometry": geometry})
        return node.compute(arrays)

    return traced.run(x, compute)[0]
