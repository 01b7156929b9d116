"""A network's first kernels, and the hand-made ones to set beside them."""

import math

import jax
import numpy as np
from jaxtyping import Float

from cnn_jax.errors import UnsuitedError
from cnn_jax.interpret.net import Net, Trained
from cnn_jax.models import graph, reach

Kernels = Float[np.ndarray, "count *size channels"]
LINES = ("horizontal", "vertical", "rising", "falling")


def first_kernels(model: Trained) -> Kernels:
    """Of the first convolution. A first dense layer gives each unit's weights in the shape of the input."""
    net = Net.of(model)
    shape = net.spec.input.shape

    def kernel(net: Net) -> jax.Array:
        traced = graph.trace(net.single, net.example)
        for node in traced.nodes:
            if node.live and node.name in (*reach.CONVOLUTIONS, "dot_general") and not node.inputs[1].live:
                (weights,) = traced.up_to([node.inputs[1]]).run(None)
                if node.name != "dot_general":
                    return weights
                if len(weights) == math.prod(shape):
                    return weights.reshape(*shape, -1)
                break
        raise UnsuitedError(f"The first layer of {net.kind} is neither a convolution nor dense on its input.")

    return np.moveaxis(np.array(jax.jit(kernel)(net)), -1, 0)


def line_detectors() -> Kernels:
    """A row of 2s between rows of -1s, in the directions of `LINES`."""
    row = np.outer([0, 1, 0], [1, 1, 1])
    return (3.0 * np.array([row, row.T, np.eye(3)[::-1], np.eye(3)]) - 1)[..., None]


def main_colour(kernel: Float[np.ndarray, "*size channels"]) -> tuple[np.ndarray, np.ndarray]:
    """The pattern and the mix of channels whose product is nearest to a kernel. The mix has length 1."""
    mix = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]).astype(float), full_matrices=False)[2][0]
    mix = mix if mix.sum() >= 0 else -mix
    return kernel @ mix, mix


def closest(wanted: Kernels, kernels: Kernels) -> tuple[np.ndarray, np.ndarray]:
    """For each grey kernel of `wanted`: the one of `kernels` that is most like it, and their cosine.

    Either sign counts, and any place within the larger kernel.
    """
    grey = kernels.sum(-1) / math.sqrt(kernels.shape[-1])
    size = wanted.shape[1:-1]
    grey = np.pad(grey, [(0, 0), *((max(a - b, 0),) * 2 for a, b in zip(size, grey.shape[1:], strict=True))])
    parts = np.lib.stride_tricks.sliding_window_view(grey, size, tuple(range(1, grey.ndim)))
    products = parts.reshape(len(kernels), -1, math.prod(size)) @ wanted.reshape(len(wanted), -1).T
    lengths = np.outer(*(np.linalg.norm(k.reshape(len(k), -1), axis=1) for k in (kernels, wanted)))
    cosines = np.abs(products).max(1) / np.where(lengths > 0, lengths, 1)
    return cosines.argmax(0), cosines.max(0)
