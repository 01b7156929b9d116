"""The loss on a random plane through the weights (Li et al. 2018)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cnn_jax.errors import UserError
from cnn_jax.interpret import measure
from cnn_jax.interpret.examples import Examples
from cnn_jax.interpret.net import Net, Trained

MOST_POINTS = 201


@dataclass(frozen=True)
class Landscape:
    steps: np.ndarray  # along each direction. At 1, every filter has moved by its own length
    loss: np.ndarray  # (steps along the first direction, steps along the second)
    score: np.ndarray
    labelled: bool


def loss_landscape(
    model: Trained, data: Any = None, *, points: int = 15, span: float = 1.0, seed: int = 0
) -> Landscape:
    """On a grid of `points` a side. Biases and normalisations stay as they are."""
    if not 2 <= points <= MOST_POINTS or span <= 0:
        raise UserError(f"A landscape has from 2 to {MOST_POINTS} points a side, and a span above 0.")
    net, examples, rng = Net.of(model), Examples.of(model, data), np.random.default_rng(seed)
    plane = [jax.device_put(direction(net.variables["params"], rng)) for _ in range(2)]
    steps = np.linspace(-span, span, points)

    def trial(net: Net, pixels: Any, targets: Any, place: np.ndarray) -> tuple[Array, Any]:
        moved = net.variables | {"params": _moved(net.variables["params"], plane, place)}
        return measure.outputs(net.replace(variables=moved), pixels), targets

    found = measure.sweep(
        net, examples, trial, [np.array([a, b]) for a in steps for b in steps], "Moving weights"
    )
    return Landscape(steps, found.loss.reshape(points, -1), found.score.reshape(points, -1), found.labelled)


def direction(params: Any, rng: np.random.Generator) -> Any:
    """Random, with each filter as long as the network's own, so that a layer's scale plays no part."""

    def like(weights: Array) -> np.ndarray:
        if weights.ndim < 2:
            return np.zeros(weights.shape, weights.dtype)
        noise = rng.standard_normal((weights.size // weights.shape[-1], weights.shape[-1]), np.float32)
        lengths = np.linalg.norm(np.reshape(np.asarray(weights), noise.shape), axis=0)
        return (noise * (lengths / np.linalg.norm(noise, axis=0))).reshape(weights.shape)

    return jax.tree.map(like, params)


@jax.jit
def _moved(params: Any, plane: list[Any], place: Array) -> Any:
    return jax.tree.map(lambda w, u, v: jnp.asarray(w + place[0] * u + place[1] * v, w.dtype), params, *plane)
