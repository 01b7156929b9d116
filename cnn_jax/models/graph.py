"""A traced computation as one flat list of operations, to be read or run in another way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax.extend import core

# Each value of the result follows from the values at the same place.
ELEMENTWISE = {
    *("add", "sub", "mul", "div", "neg", "max", "min", "abs", "sign", "clamp", "select_n"),
    *("exp", "expm1", "log", "log1p", "tanh", "logistic", "erf", "erfc"),
    *("sqrt", "rsqrt", "square", "pow", "integer_pow"),
    *("gt", "ge", "lt", "le", "eq", "ne", "and", "or", "not"),
    *("convert_element_type", "stop_gradient", "copy"),
}
RESIZE = "_resize"  # what jax.image.resize calls its jitted function, which is kept in one piece
_CALLS = ("jit", "closed_call", "remat2", "checkpoint")
_WITH_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")


@dataclass(eq=False)
class Node:
    """One array, or all the results of an `eqn` that has several. With no `eqn`, one of those or an input."""

    shape: tuple[int, ...]
    live: bool = False  # whether it depends on the input
    eqn: Any = None
    inputs: tuple["Node", ...] = ()
    value: Any = None  # if it is given, or else its place among the results

    @property
    def plain(self) -> Any:
        """The `eqn`, or if that chooses by platform, the operation that it stands for."""
        if self.eqn and self.eqn.params.get("branches_platforms"):
            return next(iter(self.eqn.params["branches"][-1].jaxpr.eqns[-1:]), self.eqn)
        return self.eqn

    @property
    def params(self) -> dict[str, Any]:
        return self.plain.params if self.eqn else {}

    @property
    def name(self) -> str:
        return self.params.get("name", self.plain.primitive.name) if self.eqn else ""

    @property
    def sources(self) -> list["Node"]:
        """The inputs that are live."""
        return [node for node in self.inputs if node.live]

    def compute(self, arrays: Sequence[Any]) -> Any:
        if self.eqn is None:
            return arrays[0][self.value] if self.inputs else self.value
        primitive = self.eqn.primitive
        with self.eqn.ctx.manager:
            result = primitive.bind(*arrays, **primitive.get_bind_params(self.eqn.params))
        return result[0] if primitive.multiple_results and len(result) == 1 else result


class Graph(NamedTuple):
    input: Node
    nodes: list[Node]  # in the order in which they run, and only those that the outputs need
    outputs: list[Node]

    def run(self, x: Any, compute: Callable[[Node, list[Any]], Any] = Node.compute) -> list[Any]:
        return self.run_from({self.input: x}, compute)

    def run_from(
        self, values: dict[Node, Any], compute: Callable[[Node, list[Any]], Any] = Node.compute
    ) -> list[Any]:
        """`values` holds whatever the nodes need from outside, and gains their results."""
        for node in self.nodes:
            values[node] = compute(node, [values[other] for other in node.inputs])
        return [values[node] for node in self.outputs]

    def up_to(self, outputs: list[Node]) -> "Graph":
        needed = set(outputs)
        for node in reversed(self.nodes):
            needed.update(node.inputs if node in needed else ())
        return Graph(self.input, [node for node in self.nodes if node in needed], outputs)


def trace(function: Callable[..., Any], x: Any, *others: Any, differentiable: bool = False) -> Graph:
    """Of `function(x, *others)`. If `differentiable`, functions with their own derivatives stay whole."""
    given = [Node(leaf.shape, value=leaf) for leaf in jax.tree.leaves(others)]
    first, nodes = Node(x.shape, live=True), list(given)
    opened = _CALLS if differentiable else _CALLS + _WITH_DERIVATIVES

    def constant(value: Any, var: Any) -> Node:
        nodes.append(Node(var.aval.shape, value=value))
        return nodes[-1]

    def add(closed: Any, inputs: list[Node]) -> list[Node]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        known |= {var: constant(value, var) for var, value in zip(jaxpr.constvars, constants, strict=True)}

        def look_up(variables: Sequence[Any]) -> list[Node]:
            return [constant(v.val, v) if isinstance(v, core.Literal) else known[v] for v in variables]

        for eqn in jaxpr.eqns:
            operands = look_up(eqn.invars)
            live = any(node.live for node in operands)
            if live and eqn.primitive.name in opened and eqn.params.get("name") != RESIZE:
                results = add(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], operands)
            elif len(eqn.outvars) == 1:
                nodes.extend(results := [Node(eqn.outvars[0].aval.shape, live, eqn, tuple(operands))])
            else:
                whole = Node((), live, eqn, tuple(operands))
                results = [Node(var.aval.shape, live, None, (whole,), i) for i, var in enumerate(eqn.outvars)]
                nodes.extend([whole, *results])
            known.update(zip(eqn.outvars, results, strict=True))
        return look_up(jaxpr.outvars)

    outputs = add(jax.make_jaxpr(function)(x, *others), [first, *given])
    return Graph(first, nodes, outputs).up_to(outputs)
