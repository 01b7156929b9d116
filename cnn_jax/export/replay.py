"""Handing a traced computation to jax2onnx, in the operations that it converts correctly.

While jax2onnx traces, it replaces the functions of JAX and Flax with stand-ins that do not take all of their
arguments. So the network is traced beforehand, and only its primitives are replayed under the converter.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flax import linen as nn
from jax import lax
from jax.extend import core

_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call", "remat2")


def replay(traced: Any, *arguments: Any) -> list[Any]:
    """The results of a jaxpr, with its calls inlined."""
    jaxpr = getattr(traced, "jaxpr", traced)
    known = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*getattr(traced, "consts", ()), *arguments], strict=True)
    )

    def look_up(variables: Sequence[Any]) -> list[Any]:
        return [var.val if isinstance(var, core.Literal) else known[var] for var in variables]

    for eqn in jaxpr.eqns:
        name, operands, aval = eqn.primitive.name, look_up(eqn.invars), eqn.outvars[0].aval
        if name in _CALLS:
            results = replay(eqn.params.get("jaxpr", eqn.params.get("call_jaxpr")), *operands)
        elif 0 in aval.shape:  # to ONNX's Reshape, a side of 0 means "as before"
            results = [None]
        else:
            result = _REWRITES.get(name, eqn.primitive.bind)(*operands, **eqn.params)
            results = result if eqn.primitive.multiple_results else [result]
        known.update(zip(eqn.outvars, results, strict=True))
    return look_up(jaxpr.outvars)


def _concatenate(*parts: Any, dimension: int) -> Any:
    return lax.concatenate([part for part in parts if part is not None], dimension)


def _stack(*parts: Any, axis: int) -> Any:
    return lax.concatenate([lax.expand_dims(part, [axis]) for part in parts], axis)


def _pad(x: Any, value: Any, *, padding_config: Sequence[tuple[int, int, int]]) -> Any:
    """The converter's own needs a batch of a fixed size."""
    for axis, (low, high, _) in enumerate(padding_config):
        before, after = (
            lax.broadcast_in_dim(value, (*x.shape[:axis], side, *x.shape[axis + 1 :]), ()) if side else None
            for side in (low, high)
        )
        x = _concatenate(before, x, after, dimension=axis)
    return x


def _pool(name: str, outside: float) -> Callable[..., Any]:
    """As a primitive, a pool becomes one over four axes, which ONNX Runtime refuses. Flax's converts well."""

    def pool(x: Any, *, window_dimensions: tuple, window_strides: tuple, padding: tuple, **_: Any) -> Any:
        x = _pad(x, np.array(outside, x.dtype), padding_config=[(low, high, 0) for low, high in padding])
        y = getattr(nn, name)(x, window_shape=window_dimensions[1:-1], strides=window_strides[1:-1])
        return y if name == "max_pool" else lax.mul(y, np.array(math.prod(window_dimensions), x.dtype))

    return pool


_REWRITES: dict[str, Callable[..., Any]] = {
    "concatenate": _concatenate,
    "pad": _pad,
    "stack": _stack,
    "reduce_window_max": _pool("max_pool", -np.inf),
    "reduce_window_sum": _pool("avg_pool", 0),
}
