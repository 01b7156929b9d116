"""Guided backpropagation (Springenberg et al. 2015): only positive gradients go back through a rectifier.

Rectifiers are found in the traced computation, so it does not matter how a module spells them. One is an
elementwise function of a single array that has a corner, as ReLU does, or that lets the array gate itself, as
GELU and SiLU do. A lone tanh or sigmoid is none.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array

from cnn_jax.errors import UnsuitedError, listing
from cnn_jax.models import graph
from cnn_jax.models.graph import ELEMENTWISE, Graph, Node

_CORNERS = {"max", "min", "clamp", "gt", "ge", "lt", "le"}
_CURVES = {"tanh", "logistic", "erf", "erfc"}


def guided(function: Callable[[Array], Array], x: Array, kind: str) -> Array:
    """`function(x)`, with the guided rule as its derivative."""
    traced = graph.trace(function, x, differentiable=True)
    members = _rectifiers(traced)
    used = {node.name for node in traced.nodes if node.live}
    if hidden := used & {"scan", "while"}:
        raise UnsuitedError(
            f"Guided backpropagation cannot reach the layers in {kind}'s {listing(hidden)} loop."
        )
    if not members and (curves := sorted(used & _CURVES)):
        raise UnsuitedError(
            f"Guided backpropagation needs ReLU or its kin, and {kind} has only {listing(curves)}."
        )
    gated: dict[Node, Array] = {}

    def compute(node: Node, arrays: list[Any]) -> Array:
        if node in members:
            first, last = members[node]
            for i, source in enumerate(node.inputs):
                if source is first:
                    arrays[i] = gated[last] = gated[last] if last in gated else _gate(arrays[i])
        return node.compute(arrays)

    return traced.run(x, compute)[0]


@jax.custom_vjp
def _gate(x: Array) -> Array:
    return x


_gate.defvjp(lambda x: (x, None), lambda _, slope: (jnp.maximum(slope, 0),))


def _rectifiers(traced: Graph) -> dict[Node, tuple[Node, Node]]:
    """For each operation that is part of a rectifier, that rectifier's input and output."""
    # For each node, those through which all of its elementwise history passes, ending with itself.
    funnels = {traced.input: [traced.input]}
    members: dict[Node, tuple[Node, Node]] = {}
    for node in traced.nodes:
        if not node.live:
            continue
        shared = []
        if _operations(node) <= ELEMENTWISE:
            steps = zip(*(funnels[source] for source in node.sources), strict=False)
            shared = [step[0] for step in steps if len(set(step)) == 1]
        funnels[node] = [*shared, node]
        if shared and not _is_variance(shared[-1]):
            parts = _between(shared[-1], node)
            used = set().union(*map(_operations, parts))
            if used & _CORNERS or (used & _CURVES and len(parts) > 1):
                members |= dict.fromkeys(parts, (shared[-1], node))
    return members


def _operations(node: Node) -> set[str]:
    """Its own, or all those inside a function that has its own derivative, such as `relu`."""

    def inside(eqn: Any) -> set[str]:
        nested = [inner for jaxpr in jaxprs_in_params(eqn.params) for inner in jaxpr.eqns]
        return set().union(*map(inside, nested)) or {eqn.primitive.name}

    return inside(node.eqn) - {"broadcast_in_dim"} if "call_jaxpr" in node.params else {node.name}


def _between(first: Node, last: Node) -> set[Node]:
    return set() if last is first else {last}.union(*(_between(first, source) for source in last.sources))


def _is_variance(node: Node) -> bool:
    """Flax's normalisations clip E[x^2] - E[x]^2 at zero, which is no activation."""
    return node.name == "sub" and node.inputs[1].name == "square"
