"""Single layers, forward and backward, on seeded random shapes."""

import functools
import statistics
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from benchmarks.flax_side import StockBatchNorm
from cnn_jax import layers

_SHAPES = 6  # for each kind of layer


def single_layers(turns: int) -> Iterator[dict[str, Any]]:
    layers.configure_process()  # for both sides
    for seed, kind in enumerate(_kinds(nn, 1, 1)):
        rng, gains = np.random.default_rng(seed), {}
        for _ in range(_SHAPES):
            batch, height, width, channels, features = np.exp(rng.uniform(_LOW, _HIGH)).astype(int).tolist()
            x = rng.standard_normal((batch, height, width, 3 if "stem" in kind else channels), np.float32)
            sides = [_both_ways(_kinds(library, channels, features)[kind], x) for library in (layers, nn)]
            times = [[min(timeit.repeat(side, number=1, repeat=2)) for side in sides] for _ in range(turns)]
            ours, stock = np.median(times, 0)
            gains["x".join(map(str, x.shape))] = stock / ours
        worst = min(gains, key=gains.__getitem__)
        mean = statistics.geometric_mean(gains.values())
        yield {"layer": kind, "geometric mean": f"{mean:.1f}x", "least": f"{gains[worst]:.1f}x", "at": worst}


_LOW, _HIGH = np.log([1, 7, 7, 4, 4]), np.log([48, 64, 64, 256, 256])


def _kinds(library: Any, channels: int, features: int) -> dict[str, Any]:
    def upsample(method: str) -> Callable[[jax.Array], jax.Array]:
        if library is layers:
            return functools.partial(layers.upsample, method=method)
        return lambda x: jax.image.resize(x, (len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3]), method)

    norm = layers.BatchNorm if library is layers else StockBatchNorm
    return {
        "conv 3x3": lambda x: library.Conv(features, (3, 3))(x),
        "conv 3x3, stride 2": lambda x: library.Conv(features, (3, 3), 2)(x),
        "conv 1x1": lambda x: library.Conv(features, (1, 1))(x),
        "stem 7x7, stride 2": lambda x: library.Conv(features, (7, 7), 2)(x),
        "depthwise 5x5": lambda x: library.Conv(channels, (5, 5), feature_group_count=channels)(x),
        "max pool 2x2": lambda x: library.max_pool(x, (2, 2), (2, 2)),
        "max pool 3x3, stride 2": lambda x: library.max_pool(x, (3, 3), (2, 2), "SAME"),
        "upsample, nearest": upsample("nearest"),
        "upsample, bilinear": upsample("bilinear"),
        "BatchNorm": lambda x: norm()(x, True),
    }


def _both_ways(layer: Callable[[jax.Array], jax.Array], x: np.ndarray) -> Callable[[], Any]:
    class One(nn.Module):
        __call__ = nn.compact(lambda self, x: layer(x))

    variables = layers.jit_for_one_call(One().init)(jax.random.key(0), x)

    @jax.jit
    def run(params: Any, x: jax.Array) -> Any:
        y, pull_back = jax.vjp(lambda p, x: One().apply(variables | p, x, mutable=True)[0], params, x)
        return pull_back(y)

    arguments = {"params": variables.get("params", {})}, jax.device_put(x)
    return lambda: jax.block_until_ready(run(*arguments))
