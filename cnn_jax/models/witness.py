"""Telling whether a user's module is still the one that was trained.

A checkpoint holds no code, and an edit such as tanh for ReLU leaves the name, the options and the weights'
shapes as they were. So it holds a few of the module's outputs on a fixed input, which such an edit changes.
"""

import functools
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from jaxtyping import Array

from cnn_jax import layers
from cnn_jax.errors import UserError
from cnn_jax.models import network

_EXAMPLES, _KEPT = 8, 32
_TOLERANCE = 0.01  # of the largest output, which allows for another backend's rounding


class Witness:
    def __init__(self, module: nn.Module, input_shape: tuple[int, ...]) -> None:
        x = np.sin(np.arange(_EXAMPLES * np.prod(input_shape), dtype=float) ** 1.5).astype(np.float32)

        def outputs(variables: network.Variables, train: bool, x: Any) -> Array:
            rngs = dict.fromkeys(("dropout", layers.SHARED_RNG), jax.random.key(0))
            with jax.default_matmul_precision("highest"):
                return network.apply(module, variables, x, train, rngs=rngs, mutable=list(variables))[0]

        def on_one_device(variables: network.Variables, train: bool) -> Array:
            mapped = jax.vmap(functools.partial(outputs, variables, train), axis_name=layers.BATCH_AXIS)
            return mapped(x.reshape(1, _EXAMPLES, *input_shape))[0].astype(np.float32)

        self._outputs = layers.jit_for_one_call(on_one_device, static_argnums=1)
        self._name = type(module).__name__

    def record(self, variables: network.Variables) -> dict[str, list[float]]:
        return {"inference": self._sample(variables, False), "training": self._sample(variables, True)}

    def agrees(self, variables: network.Variables, record: dict[str, list[float]], train: bool) -> bool:
        expected = np.array(record["training" if train else "inference"])
        try:
            found = self._sample(variables, train)
        except Exception:  # whatever the user's code raises on weights that are not its own
            return False
        return np.allclose(found, expected, 0, _TOLERANCE * np.abs(expected).max(), equal_nan=True)

    def refuse_probabilities(self, variables: network.Variables) -> None:
        outputs = np.asarray(self._outputs(variables, False))
        if outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, atol=0.01):
            raise UserError(f"{self._name} returns probabilities. Return logits: drop its last softmax.")

    def _sample(self, variables: network.Variables, train: bool) -> list[float]:
        return (
            np.asarray(self._outputs(variables, train))
            .reshape(_EXAMPLES, -1)[:, : _KEPT // _EXAMPLES]
            .ravel()
            .tolist()
        )
