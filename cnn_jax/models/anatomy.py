"""Each layer's shape, parameters, FLOPs and receptive field, read from the traced computation.

Nothing is computed and nothing is asked of the model, so this serves any Linen module.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from cnn_jax import layers
from cnn_jax.models import graph, network, reach


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str  # its class, the kind of pool, or "tap" for a named activation
    shape: tuple[int, ...]  # of its output, for one example
    parameters: int
    flops: int  # of convolutions and matrix products for one example, at two for each multiply-add
    receptive_field: tuple[int, ...] | None  # in input pixels, padding included; None for the whole input


def describe(module: nn.Module, variables: network.Variables, input_shape: tuple[int, ...]) -> list[Layer]:
    """The layers in the order in which they run. `variables` may be mere shapes."""
    marks: list[tuple[str, str, int]] = []

    def forward(x: jax.Array, variables: network.Variables) -> list[jax.Array]:
        outputs, seen = [], set()

        def record(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
            result, layer = call(*args, **kwargs), context.module
            if context.method_name == "__call__" and isinstance(result, jax.Array):
                own = [p for p in layer.variables.get("params", {}).values() if isinstance(p, jax.Array)]
                if own:  # a layer that is called twice has its parameters once
                    marks.append(
                        (
                            "/".join(layer.path),
                            type(layer).__name__,
                            0 if layer.path in seen else network.count(own),
                        )
                    )
                    outputs.append(result)
                    seen.add(layer.path)
            return result

        with nn.intercept_methods(record):
            last, collected = network.apply(module, variables, x, mutable=layers.ACTIVATIONS)
        taps = layers.by_name(collected.get(layers.ACTIVATIONS, {}))
        marks.extend((name, "tap", 0) for name in taps)
        return [last, *outputs, *taps.values()]

    traced = graph.trace(forward, jax.ShapeDtypeStruct((1, *input_shape), jnp.float32), variables)
    times, reaches = {node: time for time, node in enumerate(traced.nodes, 1)}, reach.of_nodes(traced)
    pools = [(node, ("", reach.POOLS[node.name], 0)) for node in traced.nodes if node.name in reach.POOLS]
    rows = [row for row in (*pools, *zip(traced.outputs[1:], marks, strict=True)) if row[0].live]

    result, counted = [], 0
    for node, (name, kind, parameters) in sorted(rows, key=lambda row: times.get(row[0], 0)):
        flops = sum(map(_flops, traced.nodes[counted : (counted := times.get(node, 0))]))
        field = tuple(span.pixels for span in reaches[node] or ()) or None
        result.append(Layer(name, kind, node.shape[1:], parameters, flops, field))
    return result


def _flops(node: graph.Node) -> int:
    if not node.live:
        return 0
    params, terms = node.params, 0
    if node.name in reach.CONVOLUTIONS:
        kernel = node.inputs[1].shape
        terms = (
            math.prod(kernel)
            // kernel[-1 if "geometry" in params else params["dimension_numbers"].rhs_spec[0]]
        )
    elif node.name == "dot_general":
        terms = math.prod(node.inputs[0].shape[axis] for axis in params["dimension_numbers"][0][0])
    return 2 * terms * math.prod(node.shape)
