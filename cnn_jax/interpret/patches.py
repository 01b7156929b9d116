"""The patches of a data set that excite each channel most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cnn_jax.errors import UserError
from cnn_jax.interpret.examples import Examples
from cnn_jax.interpret.net import Net, Trained
from cnn_jax.specs import DataSpec


@dataclass(frozen=True)
class TopPatches:
    """Of one layer. Each array starts (channels, count), from the strongest, with one patch of an example."""

    layer: str
    size: tuple[int, ...]  # the receptive field, or the input's side where that is less
    activations: np.ndarray = field(repr=False)
    places: np.ndarray = field(repr=False)  # in `examples`
    corners: np.ndarray = field(repr=False)  # of the patches in the network's input. They may overhang it
    centres: np.ndarray = field(repr=False)  # of the units there, and NaN for a layer that has no places
    examples: Examples = field(repr=False)
    spec: DataSpec = field(repr=False)

    def names(self, channel: int) -> list[str]:
        return [self.examples.name(place) for place in self.places[self._checked(channel)]]

    def cut(self, channel: int) -> np.ndarray:
        """A channel's patches, as (count, *size, channels) of plain pixels. Padding has the mean colour."""
        spec, corners = self.spec.input, self.corners[self._checked(channel)]
        pixels = self.examples.read(self.places[channel], self.spec).pixels
        patches = np.empty((len(pixels), *self.size, spec.shape[-1]), pixels.dtype)
        patches[...] = np.multiply(spec.mean, spec.white or 1)
        for patch, image, corner in zip(patches, pixels, corners, strict=True):
            first, end = (np.clip(edge, 0, spec.shape[:-1]) for edge in (corner, corner + self.size))
            patch[tuple(map(slice, first - corner, end - corner))] = image[tuple(map(slice, first, end))]
        return patches

    def _checked(self, channel: int) -> int:
        if not 0 <= channel < len(self.places):
            raise UserError(f"{self.layer} has the channels 0 to {len(self.places) - 1}, and no {channel}.")
        return channel


def top_patches(
    model: Trained, data: Any = None, layers: str | Sequence[str] | None = None, count: int = 8
) -> dict[str, TopPatches]:
    """For every channel of these layers, or of the stages, in one pass whose memory does not grow."""
    if count < 1:
        raise UserError(f"The number of patches must be at least 1, not {count}.")
    net, examples = Net.of(model), Examples.of(model, data)
    names, keys = net.named(layers, net.maps or net.stages)
    best = [np.empty((3, 0, net.shapes[key][-1])) for key in keys]  # the activation, the example and the unit
    for pixels, _, places in examples.batches(
        net.spec, net.batch_size(None, len(examples)), "Finding patches"
    ):
        for i, peaks in enumerate(_peaks(net, pixels, keys)):
            values, units = (np.asarray(array)[: len(places)] for array in peaks)
            both = np.concatenate([best[i], np.broadcast_arrays(values, places[:, None], units)], 1)
            best[i] = np.take_along_axis(both, np.argsort(-both[:1], 1, kind="stable")[:, :count], 1)

    found, sides = {}, net.spec.input.shape[:-1]
    for name, key, spans, (values, places, units) in zip(names, keys, net.reaches(keys), best, strict=True):
        size, corners, centres = list(sides), np.zeros((*units.T.shape, len(sides)), int), []
        if net.is_map(key):
            cells = net.shapes[key][:-1]
            for axis, unit in enumerate(np.unravel_index(units.T.astype(int), cells)):
                span = spans[axis] if spans else None
                if span and span.pixels < sides[axis]:
                    size[axis], corners[..., axis] = span.pixels, span.first(unit)
                centres.append(span.centre(unit) if span else (unit + 0.5) * sides[axis] / cells[axis] - 0.5)
        middle = np.stack(centres, -1) if centres else corners * np.nan
        found[name] = TopPatches(
            name, tuple(size), values.T, places.T.astype(int), corners, middle, examples, net.spec
        )
    return found


@jax.jit(static_argnums=2)
def _peaks(net: Net, pixels: Array, keys: tuple[str, ...]) -> list[tuple[Array, Array]]:
    """Of each example and channel: the largest activation, and the first unit that has it."""
    found = []
    for y in net.read(net.normalize(pixels), keys):
        y = y.reshape(len(y), units := math.prod(y.shape[1:-1]), -1)
        peak = y.max(1)
        found.append((peak, jnp.where(y == peak[:, None], jnp.arange(units)[:, None], units - 1).min(1)))
    return found
