"""What a convolution computes, what it costs, and which changes of the image it follows.

Nothing is trained. Hand-made kernels are slid over a digit. A filter is equivariant to a change if changing
the image and then filtering gives the same map as filtering and then changing.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from scipy import ndimage

from cnn_jax import interpret, layers, plots

from .lab import Lab, main

CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "shift": lambda x: np.roll(x, (3, 4), (0, 1)),
    "rotation": np.rot90,
    "scale": lambda x: ndimage.zoom(x, (2, 2, 1), order=1),
    "brightness": lambda x: x / 2,
}


def responses(image: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """A map for each kernel, as (height, width, kernels)."""
    kernel = jnp.moveaxis(kernels, 0, -1)
    return np.asarray(layers.convolve(jnp.asarray(image[None]), kernel, padding="SAME")[0])


def layer(image: np.ndarray) -> np.ndarray:
    """The line detectors as a layer, with a bias and a ReLU."""
    return np.maximum(responses(image, interpret.line_detectors()) - 1, 0)


def measured(module: nn.Module, *shape: int) -> tuple[int, int]:
    """The side of a module's output, and its number of parameters."""
    y, variables = jax.eval_shape(module.init_with_output, jax.random.key(0), np.zeros((1, *shape)))
    return y.shape[1], sum(array.size for array in jax.tree.leaves(variables))


def run(lab: Lab) -> None:
    data = lab.data("mnist", train=10, validation=10, test=100)
    digit = np.pad(
        data["x_test"][data["y_test"] == 2][0].mean(-1, keepdims=True) / 255, [(6, 6), (6, 6), (0, 0)]
    )
    lab.setting = "One test digit, with a blank border. The scales do not differ."
    lines, bank = interpret.line_detectors(), interpret.gabor_bank(7, 4)
    lab.figures["kernels"] = plots.kernels(
        np.concatenate([np.pad(lines, [(0, 0), (2, 2), (2, 2), (0, 0)]), bank[:12]])
    )
    maps = {"digit": digit, "line detectors": layer(digit), "Gabor bank": responses(digit, bank[:10])}
    lab.figures["responses"] = plots.feature_maps(maps)

    sides = {
        "5x5 on 8x8": measured(layers.Conv(1, (5, 5), padding="VALID"), 8, 8, 1)[0],
        "with padding 2": measured(layers.Conv(1, (5, 5), padding=2), 8, 8, 1)[0],
        "and stride 2": measured(layers.Conv(1, (5, 5), 2, padding=2), 8, 8, 1)[0],
        "a 2x2 pool": layers.max_pool(jnp.zeros((1, 8, 8, 1)), (2, 2), (2, 2)).shape[1],
    }
    claim = "A side becomes (side + 2 padding - kernel) // stride + 1"
    lab.claim(claim, "4, 8, 4 and 4", sides, [*sides.values()] == [4, 8, 4, 4], ".0f")

    counts = {f"on {side}x{side}": measured(layers.Conv(128, (3, 3)), side, side, 64)[1] for side in (8, 224)}
    claim = "A 3x3 layer from 64 to 128 channels costs the same on any image"
    lab.claim(claim, "73,856 parameters", counts, set(counts.values()) == {73_856}, ",.0f")

    box = np.ones((1, 3, 3, 1))
    seen = responses(responses(np.pad([[[1.0]]], [(4, 4), (4, 4), (0, 0)]), box), box).round(3).any(1).sum()
    two = nn.Sequential([layers.Conv(1, (3, 3), use_bias=False) for _ in range(2)])
    stack = {"pixels seen": seen, "weights": measured(two, 9, 9, 1)[1]}
    lab.claim(
        "Two 3x3 kernels see as far as one 5x5",
        "5 pixels, with 18 weights for 25",
        stack,
        [*stack.values()] == [5, 18],
        ".0f",
    )

    heads = {
        "dense": measured(nn.Sequential([layers.flatten, layers.Dense(512, use_bias=False)]), 7, 7, 512)[1],
        "pooled": measured(
            nn.Sequential([layers.global_avg_pool, layers.Dense(10, use_bias=False)]), 7, 7, 512
        )[1],
    }
    claim = "On 7x7x512, pooling makes the head over 1,000 times smaller"
    lab.claim(claim, "12.8M weights against 5,120", heads, heads["dense"] > 1000 * heads["pooled"], ",.0f")

    errors = {}
    for name, change in CHANGES.items():
        first, second = layer(change(digit)), change(layer(digit))
        errors[name] = np.linalg.norm(first - second) / np.linalg.norm(second)
    shift, *others = errors.values()
    claim = "A layer is equivariant to a shift, and not to rotation, scale or brightness"
    lab.claim(claim, "the maps differ by 0 for a shift only", errors, shift < 1e-4 and min(others) > 0.1)


if __name__ == "__main__":
    main(run, "mnist")
