"""Occlusion (Zeiler and Fergus 2014): how far the score falls when a patch of the input is covered."""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from cnn_jax import layers
from cnn_jax.console import bar
from cnn_jax.errors import UserError
from cnn_jax.interpret import incremental
from cnn_jax.interpret.net import Net, Shape, evenly, padded
from cnn_jax.interpret.targets import Aim
from cnn_jax.specs import format_shape

Sides = int | tuple[int, ...] | None
MOST_POSITIONS = 1_000_000


class Grid(NamedTuple):
    """The patches' places. The last along an axis may overhang the edge."""

    sides: Shape
    patch: Shape
    stride: Shape

    @classmethod
    def of(cls, sides: Shape, patch: Sides, stride: Sides) -> "Grid":
        """By default a seventh of the side, but 8 pixels on small images, in steps of half that or less."""
        usual = [max(side // 7, min(8, side // 3), 1) for side in sides]
        try:
            patches = np.broadcast_to(usual if patch is None else patch, len(sides))
            usual = np.maximum(np.minimum(patches // 2, np.array(sides) // 14), 1)
            strides = np.broadcast_to(usual if stride is None else stride, len(sides))
        except ValueError:
            raise UserError(
                f"A patch or a stride is one number, or one for each of {len(sides)} axes."
            ) from None
        if not ((strides >= 1) & (strides <= patches) & (patches <= sides)).all():
            raise UserError(
                f"Occlusion needs 1 <= stride <= patch <= the input's {format_shape(sides)}, but the stride "
                f"is {format_shape(tuple(strides))} and the patch {format_shape(tuple(patches))}."
            )
        grid = cls(sides, tuple(patches.astype(int).tolist()), tuple(strides.astype(int).tolist()))
        if (count := math.prod(grid.counts)) > MOST_POSITIONS:
            raise UserError(f"{count:,} patches are more than {MOST_POSITIONS:,}. Raise the stride.")
        return grid

    @property
    def counts(self) -> Shape:
        return tuple(
            math.ceil((side - patch) / stride) + 1 for side, patch, stride in zip(*self, strict=True)
        )

    def spread(self, values: Float[np.ndarray, "*counts"]) -> Float[np.ndarray, "*sides"]:
        """For each pixel, the mean over the patches that cover it."""
        for side, patch, stride in zip(*self, strict=True):
            sums, pixel = np.cumsum(np.insert(values, 0, 0, 0), 0, np.float64), np.arange(side)
            first, end = (
                np.maximum((pixel - patch) // stride + 1, 0),
                np.minimum(pixel // stride + 1, len(values)),
            )
            values = np.moveaxis(sums[end] - sums[first], 0, -1) / (end - first)
        return values


def scores(
    net: Net, x: np.ndarray, baseline: np.ndarray, aim: Aim, grid: Grid, batch_size: int | None
) -> np.ndarray:
    """Of one input, under each patch."""
    starts = np.indices(grid.counts).reshape(len(grid.counts), -1).T * grid.stride
    size = batch_size or evenly(len(starts), 3 * net.batch_size(None, len(starts), x.shape[1:]))
    found = []
    with bar("Covering patches", len(starts), unit=" patches") as progress:
        for chunk in np.split(starts, range(size, len(starts), size)):
            found.append(
                np.array(_scores(net, x, baseline, aim, padded(chunk, size), grid.patch))[: len(chunk)]
            )
            layers.release_abandoned_memory()
            progress.update(len(chunk))
    return np.concatenate(found).reshape(grid.counts)


@functools.partial(jax.jit, static_argnames="patch")
def _scores(net: Net, x: Array, baseline: Array, aim: Aim, starts: Array, patch: Shape) -> Array:
    return aim.scores(incremental.outputs(net.outputs, x, baseline, starts, patch))
