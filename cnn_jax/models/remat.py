"""Rematerialisation for any network: few activations are kept, and the rest computed again."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cnn_jax.models import graph, reach
from cnn_jax.models.graph import Graph, Node


def in_segments(function: Callable[[Array], Any], x: Array) -> Any:
    """`function(x)`, in segments of which only the inputs are kept (Chen et al. 2016)."""
    structure = []

    def flat(x: Array) -> list[Array]:
        leaves, tree = jax.tree.flatten(function(x))
        structure.append(tree)
        return leaves

    traced = graph.trace(flat, x, differentiable=True)
    values = {traced.input: x}
    for node in traced.nodes:
        if not node.live:
            values[node] = node.compute([values[other] for other in node.inputs])
    live = [node for node in traced.nodes if node.live]
    last_use = {other: i for i, node in enumerate(live) for other in node.inputs} | dict.fromkeys(
        traced.outputs, len(live)
    )

    for start, end in itertools.pairwise([0, *_cuts(live, last_use), len(live)]):
        nodes = live[start:end]
        segment = Graph(traced.input, nodes, [node for node in nodes if last_use[node] >= end])
        if end == len(live):  # its activations are needed at once, so nothing is gained by dropping them
            segment.run_from(values)
        else:
            values.update(zip(segment.outputs, _recomputed(segment, values), strict=True))
    return jax.tree.unflatten(structure[0], [values[node] for node in traced.outputs])


def _recomputed(segment: Graph, values: dict[Node, Any]) -> list[Array]:
    """`jax.checkpoint`, but XLA cannot start the second pass early, which on a CPU would undo the saving."""
    needed = dict.fromkeys(other for node in segment.nodes for other in node.inputs if other in values)
    given = [node for node in needed if isinstance(values[node], jax.core.Tracer)]
    fixed = {node: values[node] for node in needed if node not in given}

    def run(*arrays: Array) -> list[Array]:
        return segment.run_from(fixed | dict(zip(given, arrays, strict=True)))

    def backward(arrays: tuple[Array, ...], slopes: list[Array]) -> Any:
        arrived = 0 * max(slopes, key=lambda slope: slope.size).ravel()[0]
        maps = [
            node.live and jnp.issubdtype(x.dtype, jnp.floating) for node, x in zip(given, arrays, strict=True)
        ]
        waiting = (
            x + arrived.astype(x.dtype) if is_map else x for x, is_map in zip(arrays, maps, strict=True)
        )
        return jax.vjp(run, *waiting)[1](slopes)

    dropping = jax.custom_vjp(run)
    dropping.defvjp(lambda *arrays: (run(*arrays), arrays), backward)
    return dropping(*(values[node] for node in given))


def _cuts(nodes: list[Node], last_use: dict[Node, int]) -> list[int]:
    """Near even shares of the layers' outputs, where the fewest values are still needed."""
    sizes = np.array([math.prod(node.shape) for node in nodes])
    is_layer = np.array([node.name in (*reach.CONVOLUTIONS, "dot_general") for node in nodes])
    crossing = np.zeros(len(nodes) + 2)
    for i, node in enumerate(nodes):
        crossing[i + 1 : last_use[node] + 1] += sizes[i]
    count = math.ceil(1.5 * math.sqrt(is_layer.sum()))
    shares = sizes * is_layer / max((sizes * is_layer).sum(), 1) * count
    before = np.cumsum(shares) - shares
    # A cut goes just before a layer, and so never between an operation and its several results.
    near = (np.flatnonzero(is_layer & (np.abs(before - cut) <= 0.5)) for cut in range(1, count))
    return sorted({int(options[crossing[options].argmin()]) for options in near if len(options)} - {0})
