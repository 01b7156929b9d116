"""The attributions that come from derivatives, for a batch of normalised inputs."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cnn_jax import layers
from cnn_jax.data import views
from cnn_jax.interpret.guided import guided
from cnn_jax.interpret.net import Net, evenly
from cnn_jax.interpret.targets import Aim

_LEAST_CELLS = 4  # a side of the map that Grad-CAM takes by default


def cam_layer(net: Net, name: str | None) -> str:
    """By default the last of the coarsest maps that still tell places apart. In a U-Net, the bottom."""

    def coarsest(maps: list[str]) -> str:
        sides = {name: net.shapes[net.key(name)][:-1] for name in maps}
        fine = [name for name in maps if min(sides[name]) >= _LEAST_CELLS] or maps[:1]
        return min(reversed(fine), key=lambda name: math.prod(sides[name]))

    return net.map_key(name, "Grad-CAM", coarsest)


@functools.partial(jax.jit, static_argnames=("methods", "key"))
def at_input(net: Net, x: Array, index: Array, methods: tuple[str, ...], key: str) -> tuple[Aim, Array, dict]:
    """The aim, its scores, and those maps that need one pass back. XLA merges the passes forward."""
    outputs, pull = jax.vjp(net.outputs, x) if "saliency" in methods else (net.outputs(x), None)
    aim, maps = Aim.at(outputs, index, net.spec), {}
    slope = aim.slope(outputs)
    if pull:
        maps["saliency"] = jnp.abs(pull(slope)[0])
    if "guided_backprop" in methods:
        rule = functools.partial(guided, net.single, kind=net.kind)
        maps["guided_backprop"] = jax.vjp(lambda x: views.average(rule, x, net.spec.input), x)[1](slope)[0]
    if "grad_cam" in methods:
        maps["grad_cam"] = _grad_cam(net, x, key)[1](slope)
    return aim, aim.scores(outputs), maps


@jax.jit(static_argnums=3)
def cams(net: Net, pixels: Array, indices: Array, key: str) -> Array:
    """Grad-CAM for each row of `indices`, after one pass forward."""
    outputs, cam = _grad_cam(net, net.normalize(pixels), key)
    return jnp.stack([cam(Aim.at(outputs, index, net.spec).slope(outputs)) for index in indices])


def _grad_cam(net: Net, x: Array, key: str) -> tuple[Array, Callable[[Array], Array]]:
    """The outputs, and the function from a score's slope in them to its map, with the sign.

    Selvaraju et al. 2017: the layer's maps, each weighted by the mean of its gradient.
    """

    def nudged(nudge: Array) -> tuple[Array, Array]:
        outputs, found = net.run(x, lambda name, y: y + nudge if name == key else y)
        return outputs, found[key]

    nudge = jnp.zeros((len(x), *[1] * (x.ndim - 2), net.shapes[key][-1]), x.dtype)
    outputs, pull, maps = jax.vjp(nudged, nudge, has_aux=True)
    return outputs, lambda slope: (maps * pull(slope)[0]).sum(-1) / math.prod(maps.shape[1:-1])


def integrated(
    net: Net, x: np.ndarray, baseline: np.ndarray, aim: Aim, steps: int, batch_size: int | None
) -> np.ndarray:
    """Sundararajan et al. 2017, for one input: the gradient on the line from the baseline."""
    from scipy.special import roots_legendre

    size = batch_size or evenly(steps, net.batch_size(None, steps, x.shape[1:]))
    nodes, weights = (np.pad(a, (0, -steps % size)).reshape(-1, size) for a in roots_legendre(steps))
    total = np.zeros(x.shape[1:])
    for shares, widths in zip((nodes + 1) / 2, weights / 2, strict=True):
        total += np.asarray(_along_line(net, x, baseline, aim, shares, widths))
        layers.release_abandoned_memory()
    return total


@jax.jit
def _along_line(net: Net, x: Array, baseline: Array, aim: Aim, shares: Array, widths: Array) -> Array:
    outputs, pull = jax.vjp(
        net.outputs, baseline + jnp.expand_dims(shares, range(1, x.ndim)) * (x - baseline)
    )
    weighted = pull(aim.slope(outputs) * jnp.expand_dims(widths, range(1, outputs.ndim)))[0]
    return (x - baseline)[0] * weighted.sum(0)
